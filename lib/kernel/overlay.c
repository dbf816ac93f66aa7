/* A replay changes no real file. A file that it would change is first copied to an upper directory,
 * which all its ranks share, and from then on that copy stands for the file. A name that it removes
 * gets a whiteout, which hides the real one.
 *
 * The upper directory is the one given with --outputs, or else scratch that goes with the job. */
#include "lib/kernel/overlay.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/base/copy.h"
#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/file.h"

static struct {
    char *scratch;
    pid_t scratch_owner; /* the process that must remove it, or 0 */
    char *upper;
    bool has_outputs, is_alone, has_skipped;
    char *home;      /* files below this directory go to the top of `upper` */
    char *directory; /* the working directory, which need not exist */
    void *outputs;   /* a tree of the paths that this rank has changed */
} overlay;

/* The same on all ranks of one launch. */
static uint64_t name_job(void)
{
    const char *job = getenv("PMIX_NAMESPACE");
    const char *key = getenv("OMPI_MCA_orte_precondition_transports");

    if (NULL == job || overlay.is_alone) {
        return (uint64_t) kernel_real_pid();
    }
    return XXH3_64bits_withSeed(job, strlen(job), NULL == key ? 0 : XXH3_64bits(key, strlen(key)));
}

static bool is_marked(const char *mark, const char *job)
{
    char found[32] = "";
    return readlink(mark, found, sizeof found - 1) > 0 && 0 == strcmp(found, job);
}

/* Files that are there already would be taken for this replay's. The first rank to find none leaves
 * a mark, so that the others are not put off by what it writes. */
static void claim_outputs(void)
{
    char *mark = log_format("%s/.reprise-replay", overlay.upper);
    char *job = log_format("%016lx", name_job());
    struct dirent **entries = NULL;

    log_directory_create(overlay.upper);
    const int count = scandir(overlay.upper, &entries, NULL, NULL);
    if ((2 != count || 0 != symlink(job, mark)) && !is_marked(mark, job)) {
        log_stop("%s is not empty, or cannot be written. Give --outputs a new directory.",
                 overlay.upper);
    }
    for (int i = 0; i < count; i++) {
        free(entries[i]);
    }
    free((void *) entries);
    free(job);
    free(mark);
}

/* The launcher removes its directory when the job ends. */
static void choose_scratch(void)
{
    const char *session = getenv("PMIX_SERVER_TMPDIR");
    const char *temporary = getenv("TMPDIR");

    if (NULL != session && 0 == access(session, W_OK)) {
        overlay.scratch = log_format("%s/reprise-overlay-%u-%016lx", session, getuid(), name_job());
        return;
    }
    overlay.scratch =
        log_format("%s/reprise-overlay-XXXXXX", NULL == temporary ? "/tmp" : temporary);
    if (NULL == mkdtemp(overlay.scratch)) {
        log_stop("cannot make %s: %s. Set TMPDIR to a directory that can be written.",
                 overlay.scratch, strerror(errno));
    }
    overlay.scratch_owner = kernel_real_pid();
}

void overlay_start(const char *outputs, const char *directory)
{
    const char *inherited = getenv(OVERLAY_VARIABLE);
    const char *alone = getenv("OMPI_MCA_vprotocol_pessimist_rank");

    overlay.is_alone = NULL != alone && '-' != *alone;
    (void) (NULL != directory && chdir(directory));
    overlay.directory =
        NULL == directory ? log_must_have(getcwd(NULL, 0)) : log_format("%s", directory);
    overlay.has_outputs = NULL != outputs && '\0' != *outputs;
    if (NULL != inherited) {
        char *rest = log_format("%s", inherited);
        overlay.scratch = strsep(&rest, "\n");
        overlay.upper = strsep(&rest, "\n");
        overlay.home = rest;
        return;
    }
    choose_scratch();
    overlay.upper =
        overlay.has_outputs ? log_absolute_path(outputs) : log_format("%s/files", overlay.scratch);
    overlay.home = overlay.has_outputs ? log_format("%s", overlay.directory) : "";
    if (overlay.has_outputs) {
        claim_outputs();
        overlay.upper = log_must_have(realpath(overlay.upper, NULL));
    }
}

void overlay_confine_children(void)
{
    char *value = log_format("%s\n%s\n%s", overlay.scratch, overlay.upper, overlay.home);
    (void) setenv(OVERLAY_VARIABLE, value, true);
    free(value);
}

bool overlay_has_outputs(void)
{
    return overlay.has_outputs;
}

void overlay_finish(void)
{
    if (kernel_real_pid() == overlay.scratch_owner) {
        (void) reprise_remove_tree(overlay.scratch);
    }
}

static bool exists(const char *path)
{
    return 0 != path_type(path);
}

/* /scratch/run goes below "scratch" with this ending, if the program has a link named "scratch". */
#define APART ".absolute"

/* An output has this ending in place of its name, if its original could not be had. */
#define UNVERIFIED ".reprise-unverified"

static char *plain_upper_of(const char *path)
{
    if (path_is_below(path, overlay.upper)) {
        return log_format("%s", path);
    }
    if (path_is_below(path, overlay.home)) {
        return log_format("%s%s", overlay.upper, path + strlen(overlay.home));
    }
    const char *rest = strchrnul(path + 1, '/');
    char *top = log_format("%s%.*s", overlay.upper, (int) (rest - path), path);
    char *apart = log_format("%s" APART, top);
    const bool is_apart = exists(apart) || (exists(top) && S_IFDIR != path_type(top));
    char *upper = log_format("%s%s", is_apart ? apart : top, rest);
    free(apart);
    free(top);
    return upper;
}

static char *upper_of(const char *path)
{
    char *plain = plain_upper_of(path);
    char *marked = log_format("%s" UNVERIFIED, plain);
    const bool is_marked = !exists(plain) && exists(marked);

    free(is_marked ? plain : marked);
    return is_marked ? marked : plain;
}

bool overlay_is_unverified(const char *place)
{
    return reprise_ends_with(place, UNVERIFIED);
}

void overlay_set_unverified(const char *path, bool is_unverified)
{
    char *plain = plain_upper_of(path);
    char *marked = log_format("%s" UNVERIFIED, plain);

    (void) rename(is_unverified ? plain : marked, is_unverified ? marked : plain);
    free(marked);
    free(plain);
}

static char *whiteout_of(const char *path)
{
    return log_format("%s/removed-%016lx", overlay.scratch, XXH3_64bits(path, strlen(path)));
}

static bool is_whited_out(const char *path)
{
    char *whiteout = whiteout_of(path);
    const bool is_there = exists(whiteout);
    free(whiteout);
    return is_there;
}

void overlay_white_out(const char *path)
{
    char *whiteout = whiteout_of(path);
    log_directory_create(overlay.scratch);
    (void) close(open(whiteout, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    free(whiteout);
}

/* Of the ranks that copy a file at once, the first wins. It is empty if `from` is -1. */
static void copy_file(int from, const char *path, const char *upper, mode_t mode, int64_t size)
{
    char *draft = log_format("%s.draft-%d", upper, kernel_real_pid());
    const int to = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);

    if (to < 0 || (from >= 0 && !reprise_copy_bytes(from, 0, to, 0, size))) {
        log_stop("cannot copy %s to %s for the replay: %s. Make room there, or name another "
                 "directory with --outputs.",
                 path, upper, strerror(errno));
    }
    (void) !link(draft, upper);
    (void) unlink(draft);
    (void) close(from);
    (void) close(to);
    free(draft);
}

static int open_real(const char *path)
{
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/* The program may read the file too, so it gets today's bytes. */
static void copy_unverified(const char *path, const char *upper, mode_t mode, int64_t size)
{
    char *marked = log_format("%s" UNVERIFIED, upper);
    const char *cause = "the log has no copy, and the file has changed or gone";
    const char *remedy = "Put the file back as it was then, with its time";

    if (!kernel.host.has_stream) {
        cause = "a recording of format 1 has no files";
        remedy = "Record the program again";
    } else if (overlay.has_skipped && UNKNOWN_SIZE == size) {
        cause = "the replay has skipped to a checkpoint";
        remedy = "Replay from the start";
    }
    kernel_warn("cannot tell what %s held when the recorded run came to it: %s. So its output "
                "begins with today's bytes, and gets the ending " UNVERIFIED ". %s.",
                path, cause, remedy);
    copy_file(S_IFREG == path_type(path) ? open_real(path) : -1, path, marked, mode,
              UNKNOWN_SIZE == size ? INT64_MAX : size);
    free(marked);
}

/* Ranks may know different originals of a file, and only one may choose its name. */
static void copy_original(const char *path, mode_t mode, const original_t *original)
{
    char *name =
        log_format("%s/.reprise-lock-%016lx", overlay.upper, XXH3_64bits(path, strlen(path)));
    const int lock = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    while (0 != flock(lock, LOCK_EX) && EINTR == errno) {
    }
    char *upper = upper_of(path);
    if (!exists(upper)) {
        const int64_t size =
            overlay.is_alone ? original->size : originals_size_before_appends(original);
        const int from = 0 == size ? -1 : originals_open(original, path);
        if (from >= 0 || 0 == size) {
            copy_file(from, path, upper, mode, size);
        } else {
            copy_unverified(path, upper, mode, size);
        }
    }
    (void) unlink(name);
    (void) close(lock);
    free(upper);
    free(name);
}

/* Copies what has the name today. */
static void copy_real(const char *path, const char *upper, copy_t copy, const original_t *original)
{
    const bool follows = COPY_FILE == copy || COPY_TARGET == copy;
    struct stat status;

    if (is_whited_out(path) ||
        0 != fstatat(AT_FDCWD, path, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW)) {
        return;
    }
    const mode_t mode = status.st_mode | (COPY_FILE == copy ? S_IWUSR : 0);
    char *target = COPY_NAME == copy ? links_read(path) : NULL;
    if (NULL != target) {
        (void) !symlink(target, upper);
        free(target);
    } else if (S_ISDIR(mode) && COPY_FILE != copy) {
        (void) mkdir(upper, mode | S_IRWXU);
    } else if (S_ISREG(mode) && NULL == original) {
        copy_file(open_real(path), path, upper, mode, INT64_MAX);
    } else if (S_ISREG(mode) && 0 == original->size) {
        copy_file(-1, path, upper, mode, 0);
    } else if (S_ISREG(mode)) {
        copy_original(path, mode, original);
    }
}

static void copy_up(const char *path, const char *upper, copy_t copy, const original_t *original)
{
    char *parent = log_format("%s", upper);
    char *real_parent = log_format("%s", path);

    *strrchr(parent, '/') = '\0';
    strrchr(real_parent, '/')[1] = '\0';
    /* The recorded run's directories may be gone, and its outputs are wanted all the same. */
    if (overlay.has_outputs || exists(real_parent)) {
        log_directory_create(parent);
    }
    free(real_parent);
    free(parent);
    if (COPY_NOTHING == copy || exists(upper)) {
        return;
    }
    if (NULL != original && (original->size > 0 || 0 != original->identity)) {
        const mode_t mode = 0 == original->identity ? 0666 : original->facts.mode;
        copy_original(path, mode | (COPY_FILE == copy ? S_IWUSR : 0), original);
    } else {
        copy_real(path, upper, copy, original);
    }
}

char *overlay_read_link(const char *path)
{
    char *upper = upper_of(path);
    char *target = NULL;

    if (exists(upper)) {
        target = links_read(upper);
    } else if (!is_whited_out(path)) {
        target = links_read(path);
    }
    free(upper);
    return target;
}

char *overlay_place_to_read(const char *path)
{
    char *upper = upper_of(path);
    const mode_t real = is_whited_out(path) ? 0 : path_type(path);

    /* The real directory has more to list than its copy. */
    if (path_is_special(path) || S_IFDIR == real || (0 != real && !exists(upper))) {
        free(upper);
        return log_format("%s", path);
    }
    return upper;
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(one, other);
}

static void mark_skipped(const void *node, VISIT visit, int depth)
{
    const char *path = *(const char *const *) node;
    char *upper = plain_upper_of(path);

    (void) depth;
    if ((leaf == visit || postorder == visit) && S_IFREG == path_type(upper)) {
        overlay_set_unverified(path, true);
        kernel_warn(
            "the output for %s lacks whatever was written to it between reprise_restore and the "
            "checkpoint, so it gets the ending " UNVERIFIED ". Replay from the start.",
            path);
    }
    free(upper);
}

void overlay_skip(void)
{
    overlay.has_skipped = true;
    twalk(overlay.outputs, mark_skipped);
}

bool overlay_has_skipped(void)
{
    return overlay.has_skipped;
}

char *overlay_place_to_change(const char *path, copy_t copy, const original_t *original)
{
    if (path_is_special(path)) {
        return log_format("%s", path);
    }
    if (overlay.has_outputs && NULL == tfind(path, &overlay.outputs, compare_paths)) {
        (void) log_must_have(tsearch(log_format("%s", path), &overlay.outputs, compare_paths));
    }
    char *upper = upper_of(path);
    copy_up(path, upper, copy, original);
    free(upper);
    return upper_of(path);
}

const char *overlay_directory(void)
{
    return overlay.directory;
}

void overlay_enter(const char *directory)
{
    char *real = overlay_place_to_read(directory);

    (void) !chdir(real);
    free(real);
    free(overlay.directory);
    overlay.directory = log_format("%s", directory);
}

/* The command that freed the name may have moved the output, so that is kept. A directory at the
 * top may also hold files that go by their full paths. */
static void set_aside(const char *upper, mode_t type)
{
    const bool is_top = strrchr(upper, '/') == upper + strlen(overlay.upper);
    char *aside = log_format("%s%s", upper, is_top && S_IFDIR == type ? APART : "");

    for (int number = 1; exists(aside); number++) {
        free(aside);
        aside = log_format("%s.earlier-%d", upper, number);
    }
    (void) rename(upper, aside);
    free(aside);
}

/* A link must go, or the call would follow it, perhaps to a real file. */
static void clear(const char *upper, unsigned may_be)
{
    const mode_t type = path_type(upper);

    if (S_IFLNK == type) {
        (void) unlink(upper);
    } else if (0 != type && 0 == (may_be & (S_IFDIR == type ? MAY_BE_DIRECTORY : MAY_BE_FILE))) {
        set_aside(upper, type);
    }
}

static void put_link(const char *path, const char *upper, const char *target)
{
    char *present = links_read(upper);

    if (NULL == present || 0 != strcmp(present, target)) {
        clear(upper, 0);
        copy_up(path, upper, COPY_NOTHING, NULL);
        (void) !symlink(target, upper);
    }
    free(present);
}

/* What is in the way was removed by a command, which the replay has not run. */
void overlay_make_way(const char *path, unsigned may_be, const char *target)
{
    if (path_is_special(path)) {
        return;
    }
    char *upper = upper_of(path);
    for (char *slash = upper + strlen(overlay.upper);
         '\0' != *slash && NULL != (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        clear(upper, MAY_BE_DIRECTORY);
        *slash = '/';
    }
    if (NULL != target) {
        put_link(path, upper, target);
    } else if (0 != strcmp(upper, overlay.upper)) {
        clear(upper, may_be);
    }
    free(upper);
}
