/* A replay changes no real file. A file that it would change is first copied to an upper directory,
 * which all its ranks share, and from then on that copy stands for the file. A name that it removes
 * gets a whiteout, which hides the real one.
 *
 * The upper directory is the one given with --outputs, or else scratch that goes with the job. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/copy.h"
#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/log/file.h"

static struct {
    char *scratch;
    pid_t scratch_owner; /* the process that must remove it, or 0 */
    char *upper;
    bool has_outputs;
    char *home;      /* files below this directory go to the top of `upper` */
    char *directory; /* the working directory, which need not exist */
} overlay;

/* The same on all ranks of one launch. */
static uint64_t name_job(void)
{
    const char *job = getenv("PMIX_NAMESPACE");
    const char *key = getenv("OMPI_MCA_orte_precondition_transports");
    const char *alone = getenv("OMPI_MCA_vprotocol_pessimist_rank");

    if (NULL == job || (NULL != alone && '-' != *alone)) {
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

/* Removes ".", ".." and doubled slashes, without asking the file system. */
static char *normalize(char *path)
{
    char *end = path;
    for (const char *next = path; '\0' != *(next += strspn(next, "/"));) {
        const size_t length = strcspn(next, "/");
        if (2 == length && 0 == strncmp(next, "..", 2)) {
            while (end > path && '/' != *--end) {
            }
        } else if (1 != length || '.' != *next) {
            *end++ = '/';
            end = (char *) memmove(end, next, length) + length;
        }
        next += length;
    }
    *(end == path ? end + 1 : end) = '\0';
    return path;
}

static bool is_below(const char *path, const char *directory)
{
    const size_t length = strlen(directory);
    return 0 == strncmp(path, directory, length) && ('/' == path[length] || '\0' == path[length]);
}

char *overlay_absolute(int directory, const char *path)
{
    const char *base = AT_FDCWD == directory ? overlay.directory : descriptors_at(directory)->path;
    char real[PATH_MAX];

    if (NULL == base) {
        (void) descriptors_name(directory, real);
        base = real;
    }
    return normalize(log_format("%s/%s", '/' == *path ? "" : base, path));
}

static char *upper_of(const char *path)
{
    if (is_below(path, overlay.upper)) {
        return log_format("%s", path);
    }
    return log_format("%s%s", overlay.upper,
                      is_below(path, overlay.home) ? path + strlen(overlay.home) : path);
}

static char *whiteout_of(const char *path)
{
    return log_format("%s/removed-%016lx", overlay.scratch, XXH3_64bits(path, strlen(path)));
}

static bool exists(const char *path)
{
    struct stat status;
    return 0 == lstat(path, &status);
}

static bool is_whited_out(const char *path)
{
    char *whiteout = whiteout_of(path);
    const bool is_there = exists(whiteout);
    free(whiteout);
    return is_there;
}

static void white_out(const char *path)
{
    char *whiteout = whiteout_of(path);
    log_directory_create(overlay.scratch);
    (void) close(open(whiteout, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    free(whiteout);
}

/* Devices and the kernel's own files hold no results. */
static bool is_special(const char *path)
{
    return is_below(path, "/proc") || is_below(path, "/sys") ||
           (is_below(path, "/dev") && !is_below(path, "/dev/shm"));
}

/* Of the ranks that copy a file at once, the first wins. */
static void copy_file(const char *path, const char *upper, const struct stat *status, int64_t size)
{
    char *draft = log_format("%s.draft-%d", upper, kernel_real_pid());
    const int from = open(path, O_RDONLY | O_CLOEXEC);
    const int to = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, status->st_mode);

    /* A file that cannot be read is copied as an empty one. */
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

static void copy_up(const char *path, const char *upper, int64_t size)
{
    char *parent = log_format("%s", upper);
    char *real_parent = log_format("%s", path);
    struct stat status;

    *strrchr(parent, '/') = '\0';
    strrchr(real_parent, '/')[1] = '\0';
    /* The recorded run's directories may be gone, and its outputs are wanted all the same. */
    if (overlay.has_outputs || exists(real_parent)) {
        log_directory_create(parent);
    }
    if (!exists(upper) && !is_whited_out(path) && 0 == lstat(path, &status)) {
        char target[PATH_MAX] = "";
        if (readlink(path, target, sizeof target - 1) > 0) {
            (void) !symlink(target, upper);
        } else if (S_ISDIR(status.st_mode)) {
            (void) mkdir(upper, status.st_mode | S_IRWXU);
        } else if (S_ISREG(status.st_mode)) {
            copy_file(path, upper, &status, size);
        }
    }
    free(real_parent);
    free(parent);
}

/* The target of the link that the replay sees there, or NULL. The caller frees it. */
static char *read_link(const char *path)
{
    char *upper = upper_of(path);
    char target[PATH_MAX] = "";

    (void) !readlink(exists(upper) || is_whited_out(path) ? upper : path, target,
                     sizeof target - 1);
    free(upper);
    return '\0' == *target ? NULL : log_format("%s", target);
}

/* We follow links ourselves, since one in the upper directory may lead back to a real file. This
 * takes the path over, and the caller frees the result. */
static char *follow_links(char *path, bool follows_last)
{
    enum { MOST_LINKS = 40 };
    int links = 0;

    for (char *end = path; '\0' != *end && links < MOST_LINKS;) {
        char *start = end;
        end = strchrnul(start + 1, '/');
        char *prefix = log_format("%.*s", (int) (end - path), path);
        const bool may_be_link = !is_special(prefix) && ('\0' != *end || follows_last);
        char *target = may_be_link ? read_link(prefix) : NULL;
        if (NULL != target) {
            const int kept = '/' == *target ? 0 : (int) (start - path);
            char *expanded = normalize(log_format("%.*s/%s%s", kept, path, target, end));
            free(path);
            end = path = expanded;
            links++;
        }
        free(target);
        free(prefix);
    }
    return path;
}

/* Where a call finds the file. The caller frees it. */
static char *resolve(const char *path, bool is_changed, int64_t size)
{
    char *upper = upper_of(path);
    struct stat status;
    const bool is_real = 0 == lstat(path, &status) && !is_whited_out(path);

    if (is_changed && !is_special(path)) {
        copy_up(path, upper, size);
        return upper;
    }
    /* The real directory has more to list than its copy. */
    if (is_special(path) || (is_real && (S_ISDIR(status.st_mode) || !exists(upper)))) {
        free(upper);
        return log_format("%s", path);
    }
    return upper;
}

void overlay_change_directory(const call_t *call)
{
    char *directory = SYS_chdir == call->number ? overlay_absolute(AT_FDCWD, call_path(call))
                                                : overlay_absolute((int) call->arguments[0], ".");
    directory = follow_links(directory, true);
    char *real = resolve(directory, false, 0);

    (void) !chdir(real);
    free(real);
    free(overlay.directory);
    overlay.directory = directory;
}

void overlay_materialize(int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);

    if (NULL == descriptor->path || FD_STREAM == descriptor->kind ||
        FD_OVERLAY == descriptor->kind) {
        return;
    }
    if (descriptor->is_stand_in) {
        const bool is_written = O_RDONLY != (descriptor->flags & O_ACCMODE);
        descriptor->path = follow_links(descriptor->path, true);
        char *path = resolve(descriptor->path, is_written, INT64_MAX);
        const int flags = (descriptor->flags & ~(O_TRUNC | O_EXCL | O_CREAT)) | O_CLOEXEC;
        const int file = open(
            path, flags | (is_written && O_TMPFILE != (flags & O_TMPFILE) ? O_CREAT : 0), 0666);
        if (file < 0) {
            log_stop("the replay has left its recording and needs %s: %s. Put the file back, or "
                     "replay the recorded build with the recorded arguments.",
                     descriptor->path, strerror(errno));
        }
        (void) dup3(file, fd, descriptor->flags & O_CLOEXEC);
        (void) close(file);
        free(path);
        descriptor->is_stand_in = false;
    }
    (void) lseek(fd, descriptor->offset, SEEK_SET);
}

static bool removes_first_path(const call_t *call)
{
    return OLD_unlink == call->number || SYS_unlinkat == call->number ||
           OLD_rmdir == call->number || call_renames(call);
}

static bool needs_contents(const call_t *call)
{
    return OLD_unlink != call->number && SYS_unlinkat != call->number &&
           (SYS_openat != call->number || 0 == (call->arguments[2] & O_TRUNC));
}

static bool needs_real_file(const call_t *call)
{
    return FDS_CLOSES != call->syscall->fds && FDS_COPIES != call->syscall->fds;
}

static long make_redirected(call_t *call, int64_t size)
{
    call_t redirected = *call;
    char *paths[2] = {NULL};
    char *resolved[2] = {NULL};
    int count = 0;

    for (int i = 0; i < 6; i++) {
        const argument_t argument = call->syscall->arguments[i];
        const char *path = (const char *) call->arguments[i];
        if (argument_is_fd(argument) && needs_real_file(call)) {
            overlay_materialize((int) call->arguments[i]);
        } else if (argument_is_path(argument) && count < 2 && NULL != path && '\0' != *path) {
            paths[count] = follow_links(overlay_absolute(call_directory(call, i), path),
                                        call_follows_link(call));
            resolved[count] = resolve(paths[count], ARG_CHANGED_PATH == argument.kind,
                                      needs_contents(call) ? size : 0);
            redirected.arguments[i] = (long) resolved[count++];
        } else if (argument_is_path(argument)) {
            overlay_materialize(call_fd(call));
        }
    }
    const bool may_block = call->syscall->may_block || SYSCALL_UNKNOWN == call->syscall->effect ||
                           (SYSCALL_POSITIONAL == call->syscall->effect && kernel.has_threads);
    const long result = may_block ? record_wait(&redirected) : call_make(&redirected);
    if (0 == result && removes_first_path(call) && NULL != paths[0]) {
        white_out(paths[0]);
    }
    for (int i = 0; i < count; i++) {
        free(paths[i]);
        free(resolved[i]);
    }
    return result;
}

long overlay_make(call_t *call, int64_t size)
{
    if (SYS_getcwd == call->number) {
        const size_t length = strlen(overlay.directory) + 1;
        if (length > (size_t) call->arguments[1]) {
            return -ERANGE;
        }
        memcpy((void *) call->arguments[0], overlay.directory, length);
        return (long) length;
    }
    const long result = make_redirected(call, size);
    if (0 == result && (SYS_chdir == call->number || SYS_fchdir == call->number)) {
        overlay_change_directory(call);
    }
    return result;
}
