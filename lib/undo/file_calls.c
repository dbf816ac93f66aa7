#include "lib/undo/file_calls.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/log/error.h"
#include "lib/supervisor/system.h"
#include "lib/undo/descriptors.h"
#include "lib/undo/mute.h"
#include "lib/undo/undo.h"
#include "lib/undo/writers.h"

static const shared_page_t *page;

/* Our own work on files passes through the hooks too. */
static _Thread_local bool busy;
static _Thread_local int program_errno;
static _Thread_local file_hints_t hints;

void file_calls_hint(file_hints_t given)
{
    hints = given;
}

void file_calls_ignore(bool are_ignored)
{
    busy = are_ignored;
}

static bool enter(void)
{
    if (busy || getpid() != page->worker) {
        return false;
    }
    busy = true;
    program_errno = errno;
    return true;
}

static void leave(char *path)
{
    free(path);
    errno = program_errno;
    busy = false;
}

/* The absolute path, or NULL. The caller frees it. */
static char *resolve(int directory, const char *path, bool follows_link)
{
    char *given = AT_FDCWD == directory || '/' == path[0]
                      ? log_format("%s", path)
                      : log_format("/proc/self/fd/%d/%s", directory, path);
    char *resolved = follows_link ? realpath(given, NULL) : NULL;

    if (NULL == resolved) {
        char *last = log_format("%s", given);
        char *parent = realpath(dirname(given), NULL);
        resolved = NULL == parent ? NULL : log_format("%s/%s", parent, basename(last));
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

static bool is_open_mpi(const void *code)
{
    static const char *const prefixes[] = {"mca_",     "libmca_", "libmpi.",
                                           "libopen-", "libpmix", NULL};
    Dl_info library;
    const char *slash = 0 == dladdr(code, &library) ? NULL : strrchr(library.dli_fname, '/');

    return NULL != slash && reprise_starts_with_any(slash + 1, prefixes);
}

/* Open MPI's files, those of MPI-IO above all, are shared before any other rank shows it. */
static bool is_born_shared(const char *path, change_t change, const void *caller)
{
    if (CHANGE_NAME_SHARED == change) {
        return true;
    }
    return is_open_mpi(caller) && !hints.is_for_one_rank &&
           (CHANGE_REMOVE != change || !writers_are_any(path));
}

static file_state_t judge(const char *path, change_t change)
{
    const bool exists = 0 == access(path, F_OK);
    int64_t existed = exists;
    const bool is_recalled = undo_recall(path, FINDING_EXISTENCE, &existed);
    /* Of what the dead rank did after its last call, only this shows for certain. */
    const bool was_removed = CHANGE_REMOVE == change && existed && !exists;
    const bool was_done = page_is_repeating(page) ? is_recalled || exists : was_removed;
    const bool is_shared = writers_are_several(path);

    return (file_state_t){is_shared, is_shared && was_done, 0 != existed};
}

static file_state_t before_change(int directory, const char *given, change_t change,
                                  const void *caller)
{
    file_state_t state = {0};

    if (undo_is_in_log(given) || !enter()) {
        return state;
    }
    char *path = resolve(directory, given, CHANGE_APPEND == change || CHANGE_OVERWRITE == change);
    if (NULL != path && undo_covers(path) && can_be_journalled(path)) {
        if (is_born_shared(path, change, caller)) {
            writers_add_all(path);
        }
        undo_keep(path, change);
        state = judge(path, change);
    }
    leave(path);
    return state;
}

static void before_reading(int directory, const char *given)
{
    if (!hints.is_write_only && !undo_is_in_log(given) && enter()) {
        char *path = resolve(directory, given, true);
        if (NULL != path && undo_has_kept(path)) {
            writers_note_reading_back(path);
        }
        leave(path);
    }
}

static bool is_truncated(int fd)
{
    if (!page_is_repeating(page) || !enter()) {
        return false;
    }
    char *path = descriptors_name_of(fd);
    const bool is_done = NULL != path && writers_are_several(path);
    leave(path);
    return is_done;
}

/* What the rank may read back, it has to write again. Other threads keep no step with the calls. */
static bool is_written(int fd)
{
    if (!page_is_repeating(page) || gettid() != getpid() || !enter()) {
        return false;
    }
    char *path = descriptors_name_of(fd);
    const bool is_done = NULL != path && writers_are_several(path) && !writers_self_reads(path);
    leave(path);
    return is_done;
}

static off_t settle_size(int fd, off_t size)
{
    if (!enter()) {
        return size;
    }
    const int flags = fcntl(fd, F_GETFL);
    const bool writes_by_offset = O_RDONLY != (flags & O_ACCMODE) && 0 == (flags & O_APPEND);
    char *path = writes_by_offset ? descriptors_name_of(fd) : NULL;
    int64_t earlier = size;

    if (NULL != path && undo_recall(path, FINDING_SIZE, &earlier) && writers_are_several(path)) {
        size = earlier;
    }
    leave(path);
    return size;
}

void file_calls_open(const shared_page_t *shared_page)
{
    static const file_hooks_t hooks = {before_change, before_reading,  is_written,    is_truncated,
                                       settle_size,   mute_descriptor, mute_open_sink};
    const file_hooks_t **slot = dlsym(RTLD_DEFAULT, FILE_HOOKS_SYMBOL);

    if (NULL == slot) {
        reprise_fatal("files cannot be rolled back, as " FILE_HOOKS_LIBRARY " is not preloaded. "
                      "Start the program with `reprise protect`, and leave LD_PRELOAD as it is.");
    }
    page = shared_page;
    *slot = &hooks;
}
