#include "ompi/mca/vprotocol/pessimist/recovery/core/undo.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/recovery/core/journal.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/system.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/writers.h"

typedef struct {
    journal_t journal;
    void *sized, *whole; /* trees of the paths that it has */
} generation_t;

typedef struct {
    int fd, original;
    struct stat sink;
} muted_t;

static struct {
    char *log_prefix;
    pid_t owner;
    /* The one in use, and the last snapshot's until the next has been committed. */
    generation_t generations[2];
    int current;
    bool repeating;
    muted_t *muted;
    size_t muted_count;
    pthread_mutex_t lock;
} undo = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Our own work on files passes through the hooks too. */
static _Thread_local bool busy;

bool undo_covers(const char *path)
{
    return !system_starts_with(path, undo.log_prefix) && !system_starts_with(path, "/dev/") &&
           !system_starts_with(path, "/proc/") && !system_starts_with(path, "/sys/");
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(one, other);
}

static bool is_private(const char *path)
{
    return system_starts_with(path, "/proc/self/");
}

static bool is_shared(const char *path)
{
    return !is_private(path) && writers_are_several(path);
}

void undo_keep(const char *path, change_t change)
{
    generation_t *generation = &undo.generations[undo.current];
    void **tree = CHANGE_APPEND == change ? &generation->sized : &generation->whole;

    if (NULL != tfind(path, tree, compare_paths) ||
        NULL != tfind(path, &generation->whole, compare_paths)) {
        return;
    }
    (void) reprise_must_have(tsearch(reprise_must_have(strdup(path)), tree, compare_paths));
    if (!is_private(path)) {
        writers_add_self(path);
    }
    if (!is_shared(path) && !journal_add(&generation->journal, path, CHANGE_APPEND != change)) {
        reprise_fatal("cannot keep a copy of %s in %s: %s. Make room there, or choose another "
                      "directory with -d.",
                      path, generation->journal.directory, strerror(errno));
    }
}

/* The absolute path of what the change would touch, or NULL. The caller frees it. */
static char *resolve(int directory, const char *path, change_t change)
{
    char *given = AT_FDCWD == directory || '/' == path[0]
                      ? system_format("%s", path)
                      : system_format("/proc/self/fd/%d/%s", directory, path);
    char *resolved = CHANGE_NAME == change ? NULL : realpath(given, NULL);

    if (NULL == resolved) {
        char *last = system_format("%s", given);
        char *parent = realpath(dirname(given), NULL);
        resolved = NULL == parent ? NULL : system_format("%s/%s", parent, basename(last));
        free(parent);
        free(last);
    }
    free(given);
    return resolved;
}

static bool can_be_journalled(const char *path)
{
    struct stat status;
    if (0 != lstat(path, &status)) {
        return ENOENT == errno;
    }
    return S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && 0 == access(path, R_OK));
}

/* Open MPI's files, those of MPI-IO above all, belong to the whole job. */
static bool is_open_mpi(const void *code)
{
    static const char *const prefixes[] = {"mca_", "libmca_", "libmpi.", "libopen-", "libpmix"};
    Dl_info library;
    const char *slash = 0 == dladdr(code, &library) ? NULL : strrchr(library.dli_fname, '/');

    for (size_t i = 0; NULL != slash && i < sizeof prefixes / sizeof *prefixes; i++) {
        if (system_starts_with(slash + 1, prefixes[i])) {
            return true;
        }
    }
    return false;
}

static bool before_change(int directory, const char *path, change_t change, const void *caller)
{
    const int error = errno;
    bool done = false;

    if (busy || getpid() != undo.owner) {
        return false;
    }
    busy = true;
    char *resolved = resolve(directory, path, change);
    if (NULL != resolved && undo_covers(resolved) && can_be_journalled(resolved)) {
        if (is_open_mpi(caller)) {
            writers_add_all(resolved);
        }
        (void) pthread_mutex_lock(&undo.lock);
        undo_keep(resolved, change);
        (void) pthread_mutex_unlock(&undo.lock);
        done = undo.repeating && is_shared(resolved);
    }
    free(resolved);
    busy = false;
    errno = error;
    return done;
}

static void mute(int fd)
{
    muted_t muted = {.fd = fd, .original = fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    /* A file of its own, so that we can tell later whether `fd` has been closed meanwhile. */
    const int sink = open(undo.log_prefix, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    (void) fstat(system_must(sink, "make a temporary file"), &muted.sink);
    (void) dup2(sink, fd);
    (void) close(sink);

    (void) pthread_mutex_lock(&undo.lock);
    size_t index = 0;
    while (index < undo.muted_count && undo.muted[index].fd != fd) {
        index++;
    }
    if (index < undo.muted_count) {
        (void) close(undo.muted[index].original);
    } else {
        undo.muted = reprise_must_have(reallocarray(undo.muted, ++undo.muted_count, sizeof muted));
    }
    undo.muted[index] = muted;
    (void) pthread_mutex_unlock(&undo.lock);
}

void undo_mute_if_shared(int fd, const char *path)
{
    if (is_shared(path)) {
        mute(fd);
    }
}

void undo_catch_up(void)
{
    undo.repeating = false;
    while (undo.muted_count > 0) {
        const muted_t *muted = &undo.muted[--undo.muted_count];
        struct stat status;
        if (0 == fstat(muted->fd, &status) && system_is_same_file(&status, &muted->sink)) {
            (void) dup2(muted->original, muted->fd);
        }
        (void) close(muted->original);
    }
}

static void reset(generation_t *generation)
{
    tdestroy(generation->sized, free);
    tdestroy(generation->whole, free);
    generation->sized = generation->whole = NULL;
    if (!journal_reset(&generation->journal)) {
        reprise_fatal("cannot create %s: %s. Make room there, or choose another directory with -d.",
                      generation->journal.directory, strerror(errno));
    }
}

void undo_begin_snapshot(void)
{
    busy = true;
    undo.current = !undo.current;
    reset(&undo.generations[undo.current]);
}

void undo_end_snapshot(bool committed)
{
    undo.current = committed ? undo.current : !undo.current;
    reset(&undo.generations[!undo.current]);
    busy = false;
}

void undo_roll_back(void)
{
    if (!journal_roll_back(&undo.generations[undo.current].journal, is_shared)) {
        reprise_fatal("cannot put its files back as they were at the snapshot: %s. Nothing else "
                      "may change them while the job runs.",
                      strerror(errno));
    }
    undo.owner = getpid();
    undo.repeating = true;
}

void undo_open(const char *directory, int rank, uint64_t job)
{
    static const file_hooks_t hooks = {before_change, mute};
    const file_hooks_t **slot = dlsym(RTLD_DEFAULT, FILE_HOOKS_SYMBOL);
    char *shared = system_format("%s/writers", directory);
    char *own = system_format("%s/rank-%d/undo", directory, rank);

    if (NULL == slot) {
        reprise_fatal("files cannot be rolled back, as " FILE_HOOKS_LIBRARY " is not preloaded. "
                      "Start the program with `reprise protect`, and leave LD_PRELOAD as it is.");
    }
    (void) mkdir(shared, 0700);
    (void) mkdir(own, 0700);
    writers_open(shared, rank, job);
    for (int i = 0; i < 2; i++) {
        undo.generations[i].journal.directory = system_format("%s/%d", own, i);
    }
    undo.log_prefix = system_format("%s/", directory);
    undo.owner = getpid();
    *slot = &hooks;
    free(own);
    free(shared);
}

void undo_remove_journals(const char *directory, int rank)
{
    char *own = system_format("rank-%d/undo", rank);
    glob_t others;

    if (0 == chdir(directory)) {
        journal_remove_tree(own);
        if (GLOB_NOMATCH == glob("rank-*/undo", GLOB_NOSORT, NULL, &others)) {
            journal_remove_tree("writers");
        }
        globfree(&others);
    }
    free(own);
}
