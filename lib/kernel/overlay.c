/* A replay changes no real file. A file that it would change is first copied to an upper directory,
 * which all its ranks share, and from then on that copy stands for the file. A name that it removes
 * gets a whiteout, which hides the real one.
 *
 * The upper directory is the one given with --outputs, or else scratch that goes with the job.
 *
 * The real links are those of today, which the recorded run may have made or changed itself. So the
 * outputs follow only those that are older than the recording, and those that the replay makes. */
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
#include "lib/base/times.h"
#include "lib/base/tree.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/log/file.h"
#include "lib/log/info.h"

static struct {
    char *scratch;
    pid_t scratch_owner; /* the process that must remove it, or 0 */
    char *upper;
    bool has_outputs;
    char *home;      /* files below this directory go to the top of `upper` */
    char *directory; /* the working directory, which need not exist */
    int64_t began;   /* the time at which the recorded run was where the replay begins */
} overlay;

/* What a call's file starts with in the upper directory. */
typedef enum {
    COPY_NOTHING,
    COPY_FILE,   /* the real one, if the name leads to an ordinary file */
    COPY_TARGET, /* whatever the name leads to */
    COPY_NAME,   /* whatever has the name, even a link */
} copy_t;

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

/* The log has only the second. The birth of its file is more exact, unless that is a copy. */
static int64_t start_of_recording(void)
{
    log_info_t info;
    struct statx file = {0};

    if (!log_info_read_any(&info, kernel.host.place.directory, &(log_error_t){0})) {
        return INT64_MAX;
    }
    char *path = log_info_path(info.place.directory, info.place.rank);
    struct timespec start = {.tv_sec = info.started};
    (void) statx(AT_FDCWD, path, 0, STATX_BTIME, &file);
    if (file.stx_btime.tv_sec == start.tv_sec || file.stx_btime.tv_sec == start.tv_sec + 1) {
        start = (struct timespec){file.stx_btime.tv_sec, file.stx_btime.tv_nsec};
    }
    free(path);
    log_info_close(&info);
    return reprise_nanoseconds(start);
}

void overlay_start(const char *outputs, const char *directory)
{
    const char *inherited = getenv(OVERLAY_VARIABLE);

    (void) (NULL != directory && chdir(directory));
    overlay.directory =
        NULL == directory ? log_must_have(getcwd(NULL, 0)) : log_format("%s", directory);
    overlay.has_outputs = NULL != outputs && '\0' != *outputs;
    overlay.began = INT64_MAX;
    if (overlay.has_outputs) {
        overlay.began = 0 != open_files_time() ? open_files_time() : start_of_recording();
    }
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
    return '/' == *path ? log_format("%s", path) : log_format("%s/%s", base, path);
}

/* The type of what has the name, or 0. */
static mode_t type_of(const char *path)
{
    struct stat status;
    return 0 == lstat(path, &status) ? status.st_mode & S_IFMT : 0;
}

static bool exists(const char *path)
{
    return 0 != type_of(path);
}

/* /scratch/run goes below "scratch" with this ending, if the program has a link named "scratch". */
#define APART ".absolute"

static char *upper_of(const char *path)
{
    if (is_below(path, overlay.upper)) {
        return log_format("%s", path);
    }
    if (is_below(path, overlay.home)) {
        return log_format("%s%s", overlay.upper, path + strlen(overlay.home));
    }
    const char *rest = strchrnul(path + 1, '/');
    char *top = log_format("%s%.*s", overlay.upper, (int) (rest - path), path);
    char *apart = log_format("%s" APART, top);
    const bool is_apart = exists(apart) || (exists(top) && S_IFDIR != type_of(top));
    char *upper = log_format("%s%s", is_apart ? apart : top, rest);
    free(apart);
    free(top);
    return upper;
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

static void copy_up(const char *path, const char *upper, copy_t copy, int64_t size)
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
    if (COPY_NOTHING != copy && !exists(upper) && !is_whited_out(path) &&
        0 == fstatat(AT_FDCWD, path, &status, COPY_NAME == copy ? AT_SYMLINK_NOFOLLOW : 0)) {
        char target[PATH_MAX] = "";
        if (S_ISLNK(status.st_mode) && readlink(path, target, sizeof target - 1) > 0) {
            (void) !symlink(target, upper);
        } else if (S_ISDIR(status.st_mode) && COPY_FILE != copy) {
            (void) mkdir(upper, status.st_mode | S_IRWXU);
        } else if (S_ISREG(status.st_mode)) {
            status.st_mode |= COPY_FILE == copy ? S_IWUSR : 0;
            copy_file(path, upper, &status, size);
        }
    }
    free(real_parent);
    free(parent);
}

/* The path of a descriptor's file or directory, or NULL. The caller frees it. */
static char *name_of(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    char path[PATH_MAX];

    if (descriptor->is_stand_in) {
        const bool is_file = fd_kind_is_file(descriptor->kind) || FD_INPUT == descriptor->kind;
        return is_file && NULL != descriptor->path ? log_format("%s", descriptor->path) : NULL;
    }
    return descriptors_name(fd, path) && (S_IFREG == type_of(path) || S_IFDIR == type_of(path))
               ? log_format("%s", path)
               : NULL;
}

/* Some of the kernel's links lead to ordinary files. The standard streams stay what they are. */
static char *read_special_link(const char *path)
{
    static const char *const tables[] = {"/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"};

    if (0 == strcmp(path, "/proc/self/cwd")) {
        return log_format("%s", overlay.directory);
    }
    if (0 == strcmp(path, "/proc/self/root")) {
        return log_format("/");
    }
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        char *end = NULL;
        const long fd =
            reprise_starts_with(path, tables[i]) ? strtol(path + strlen(tables[i]), &end, 10) : 0;
        if (fd > STDERR_FILENO && '\0' == *end) {
            return name_of((int) fd);
        }
    }
    return NULL;
}

static bool is_new_link(const char *path)
{
    struct stat real;

    return 0 == lstat(path, &real) && S_ISLNK(real.st_mode) &&
           reprise_nanoseconds(real.st_ctim) >= overlay.began;
}

/* The target of the link that the replay sees there, or NULL. The caller frees it. */
static char *read_link(const char *path, bool is_for_output)
{
    if (is_special(path)) {
        return read_special_link(path);
    }
    char *upper = upper_of(path);
    char target[PATH_MAX] = "";

    if (exists(upper)) {
        (void) !readlink(upper, target, sizeof target - 1);
    } else if (S_IFLNK == type_of(path) && !is_whited_out(path) &&
               !(is_for_output && is_new_link(path))) {
        (void) !readlink(path, target, sizeof target - 1);
    }
    free(upper);
    return '\0' == *target ? NULL : log_format("%s", target);
}

/* We follow links ourselves, since one in the upper directory may lead back to a real file. This
 * takes the path over, and the caller frees the result. That is NULL if there are too many. */
static char *follow_links(char *path, bool follows_last, bool is_for_output)
{
    enum { MOST_LINKS = 40 };
    char *done = log_format("/");
    int links = 0;

    for (const char *next = path; links <= MOST_LINKS && '\0' != *(next += strspn(next, "/"));) {
        const size_t length = strcspn(next, "/");
        char *longer = normalize(log_format("%s/%.*s", done, (int) length, next));
        next += length;
        const bool is_last = '\0' == next[strspn(next, "/")];
        char *target = !is_last || follows_last ? read_link(longer, is_for_output) : NULL;
        if (NULL == target) {
            free(done);
            done = longer;
            continue;
        }
        char *rest = log_format("%s%s", target, next);
        if ('/' == *target) {
            done[1] = '\0';
        }
        free(path);
        next = path = rest;
        links++;
        free(target);
        free(longer);
    }
    free(path);
    if (links > MOST_LINKS) {
        free(done);
        return NULL;
    }
    return done;
}

/* Where a call finds a file that it leaves alone. The caller frees it. */
static char *place_to_read(const char *path)
{
    char *upper = upper_of(path);
    const mode_t real = is_whited_out(path) ? 0 : type_of(path);

    /* The real directory has more to list than its copy. */
    if (is_special(path) || S_IFDIR == real || (0 != real && !exists(upper))) {
        free(upper);
        return log_format("%s", path);
    }
    return upper;
}

static char *place_to_change(const char *path, copy_t copy, int64_t size)
{
    if (is_special(path)) {
        return log_format("%s", path);
    }
    char *upper = upper_of(path);
    copy_up(path, upper, copy, size);
    return upper;
}

void overlay_change_directory(const call_t *call)
{
    char *directory = SYS_chdir == call->number ? overlay_absolute(AT_FDCWD, call_path(call))
                                                : overlay_absolute((int) call->arguments[0], ".");
    directory = follow_links(directory, true, true);
    if (NULL == directory) {
        log_stop("cannot follow the program into a directory, as the links to it form a loop. Put "
                 "them back as they were.");
    }
    char *real = place_to_read(directory);
    (void) !chdir(real);
    free(real);
    free(overlay.directory);
    overlay.directory = directory;
}

/* A real descriptor for a stand-in's file, or -1 with errno set. */
static int open_for(const descriptor_t *descriptor)
{
    const bool is_written = O_RDONLY != (descriptor->flags & O_ACCMODE);
    const int flags = (descriptor->flags & ~(O_TRUNC | O_EXCL | O_CREAT)) | O_CLOEXEC;
    char *path = follow_links(log_format("%s", descriptor->path), true, is_written);

    if (NULL == path) {
        errno = ELOOP;
        return -1;
    }
    char *place = is_written ? place_to_change(path, COPY_TARGET, INT64_MAX) : place_to_read(path);
    const int file =
        open(place, flags | (is_written && O_TMPFILE != (flags & O_TMPFILE) ? O_CREAT : 0), 0666);
    free(place);
    free(path);
    return file;
}

void overlay_materialize(int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);

    if (NULL == descriptor->path || FD_STREAM == descriptor->kind ||
        FD_OVERLAY == descriptor->kind) {
        return;
    }
    if (descriptor->is_stand_in) {
        const int file = open_for(descriptor);
        if (file < 0) {
            log_stop("the replay has left its recording and needs %s: %s. Put the file back, or "
                     "replay the recorded build with the recorded arguments.",
                     descriptor->path, strerror(errno));
        }
        (void) dup3(file, fd, descriptor->flags & O_CLOEXEC);
        (void) close(file);
        descriptor->is_stand_in = false;
    }
    (void) lseek(fd, replay_offset(descriptor), SEEK_SET);
}

static bool removes_first_path(const call_t *call)
{
    return call_unlinks(call) || OLD_rmdir == call->number || call_renames(call);
}

static bool needs_contents(const call_t *call)
{
    return !call_unlinks(call) &&
           (SYS_openat != call->number || 0 == (call->arguments[2] & O_TRUNC));
}

/* Whether the call gives that name to something, other than by opening it. */
static bool makes_name(const call_t *call, int index)
{
    switch (call->number) {
    // clang-format off
    case OLD_mkdir: case SYS_mkdirat: case OLD_mknod: case SYS_mknodat:
    case OLD_symlink: case SYS_symlinkat:
        // clang-format on
        return true;
    default:
        return (call_links(call) || call_renames(call)) && !call_exchanges(call) &&
               index != call_find(call, ARG_CHANGED_PATH);
    }
}

/* What has a name today may be the work of the logged call itself, or of a later one. */
static copy_t choose_copy(const call_t *call, int index, const char *path, bool is_logged)
{
    if (is_logged && SYS_openat == call->number) {
        return O_TMPFILE == (call->arguments[2] & O_TMPFILE) ? COPY_TARGET : COPY_FILE;
    }
    if (call_follows_link_at(call, index)) {
        return COPY_TARGET;
    }
    return is_logged && (is_new_link(path) || makes_name(call, index) || call_unlinks(call) ||
                         OLD_rmdir == call->number)
               ? COPY_NOTHING
               : COPY_NAME;
}

/* A directory at the top may hold files that go by their full paths. */
static void move_apart(const char *upper)
{
    const bool is_top = strrchr(upper, '/') == upper + strlen(overlay.upper);
    char *apart = log_format("%s%s", upper, is_top ? APART : "");

    for (int number = 1; exists(apart); number++) {
        free(apart);
        apart = log_format("%s.earlier-%d", upper, number);
    }
    (void) rename(upper, apart);
    free(apart);
}

/* Whether the call's success shows that no directory had that name. `source` is where it finds its
 * first path, if this is the second. */
static bool excludes_directory(const call_t *call, int index, const char *source)
{
    if (call_unlinks(call)) {
        return OLD_unlink == call->number || 0 == (call->arguments[2] & AT_REMOVEDIR);
    }
    if (!makes_name(call, index) || OLD_mkdir == call->number || SYS_mkdirat == call->number) {
        return false;
    }
    return !call_renames(call) || (NULL != source && exists(source) && S_IFDIR != type_of(source));
}

/* Clears what the logged call cannot have found. A link there was removed by a command, which the
 * replay has not run. A directory has what was written through a link that was passed over. */
static void make_way(const call_t *call, int index, const char *upper, const char *source)
{
    const mode_t type = type_of(upper);

    if (S_IFLNK == type && makes_name(call, index) && !call_renames(call)) {
        (void) unlink(upper);
    } else if (S_IFDIR == type && excludes_directory(call, index, source)) {
        move_apart(upper);
    }
}

/* Where the call finds the path at `index`. The caller frees it. */
static char *place_of(const call_t *call, int index, const char *path, const char *source,
                      int64_t size, bool is_logged)
{
    if (ARG_CHANGED_PATH != call->syscall->arguments[index].kind) {
        return place_to_read(path);
    }
    char *place = place_to_change(path, choose_copy(call, index, path, is_logged),
                                  needs_contents(call) ? size : 0);
    if (is_logged && !is_special(path)) {
        make_way(call, index, place, source);
    }
    return place;
}

/* A descriptor that only reads is one of the real file, and yet can change its attributes or link
 * it. For such a one, this gives a descriptor of the copy, or -1, and returns true. */
static bool open_copy(int fd, int *copy)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    char *path = O_RDONLY == (descriptor->flags & O_ACCMODE) ? name_of(fd) : NULL;

    if (NULL == path) {
        return false;
    }
    path = follow_links(path, true, true);
    char *place = NULL == path ? NULL : place_to_change(path, COPY_TARGET, INT64_MAX);
    *copy = NULL == place ? -1 : open(place, O_RDONLY | O_CLOEXEC);
    free(place);
    free(path);
    return true;
}

static bool needs_real_file(const call_t *call)
{
    return FDS_CLOSES != call->syscall->fds && FDS_COPIES != call->syscall->fds;
}

/* A call whose arguments name the overlay's files, and what it holds for that. */
typedef struct {
    call_t call;
    char *paths[2], *places[2];
    int count;
    int copy; /* or -1 */
} redirected_t;

static void redirect_descriptor(redirected_t *to, int index, bool is_changed)
{
    const int fd = (int) to->call.arguments[index];

    if (is_changed && !call_writes(&to->call) && open_copy(fd, &to->copy)) {
        to->call.arguments[index] = to->copy;
    } else {
        overlay_materialize(fd);
    }
}

/* False if a path has too many links. */
static bool redirect(redirected_t *to, const call_t *call, int64_t size, bool is_logged)
{
    for (int i = 0; i < 6; i++) {
        const argument_t argument = call->syscall->arguments[i];
        const bool is_changed = 0 != (argument.kind & (ARG_CHANGED_FD | ARG_CHANGED_PATH));
        const char *given = (const char *) call->arguments[i];
        if (argument_is_fd(argument) && needs_real_file(call)) {
            redirect_descriptor(to, i, is_changed);
        } else if (argument_is_path(argument) && to->count < 2 && NULL != given && '\0' != *given) {
            char *path = follow_links(overlay_absolute(call_directory(call, i), given),
                                      call_follows_link_at(call, i), is_changed);
            if (NULL == path) {
                return false;
            }
            to->paths[to->count] = path;
            to->places[to->count] = place_of(call, i, path, to->places[0], size, is_logged);
            to->call.arguments[i] = (long) to->places[to->count++];
        } else if (argument_is_path(argument) && 1 == i && call_fd(call) >= 0) {
            redirect_descriptor(to, 0, is_changed);
        }
    }
    return true;
}

static long make_redirected(const call_t *call, int64_t size, bool is_logged)
{
    redirected_t to = {*call, .copy = -1};
    const bool may_block = call->syscall->may_block || SYSCALL_UNKNOWN == call->syscall->effect ||
                           (SYSCALL_POSITIONAL == call->syscall->effect && kernel.has_threads);
    long result = -ELOOP;

    if (redirect(&to, call, size, is_logged)) {
        result = may_block ? record_wait(&to.call) : call_make(&to.call);
    }
    const bool is_gone = is_logged && -ENOENT == result;
    /* The recorded run has moved the real file, most likely to where this call does. */
    if (is_gone && 2 == to.count && !is_new_link(to.paths[1])) {
        free(place_to_change(to.paths[1], COPY_NAME, size));
    }
    if ((0 == result || is_gone) && removes_first_path(call) && to.count > 0) {
        white_out(to.paths[0]);
    }
    for (int i = 0; i < to.count; i++) {
        free(to.paths[i]);
        free(to.places[i]);
    }
    (void) (to.copy >= 0 && close(to.copy));
    return result;
}

long overlay_mirror(call_t *call, int64_t size)
{
    return make_redirected(call, size, true);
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
    const long result = make_redirected(call, size, false);
    if (0 == result && (SYS_chdir == call->number || SYS_fchdir == call->number)) {
        overlay_change_directory(call);
    }
    return result;
}
