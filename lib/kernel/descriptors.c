/* The table here is private memory, so it goes back with a restart, and the answered calls bring it
 * forward again. The real table is ahead of it until the rank has caught up.
 *
 * The runtime's descriptors are moved to high numbers. The program's numbers then follow from its
 * own calls alone, and the runtime never takes one that a repeating program believes to be open. */
#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/major.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"

/* Below FD_SETSIZE, in case the runtime uses select. */
enum { FIRST_HIGH = 768, STANDARD_COUNT = 3 };
enum { MOST_LINK_DIRECTORIES = 64 };

static struct {
    int first_high;
    int limit;
    int next_inherited;
    uint64_t openings;
    int outputs[STANDARD_COUNT];
    /* The latest in which the program has linked files, or renamed them after its first link. */
    char *link_directories[MOST_LINK_DIRECTORIES];
    unsigned link_directory_count;
} descriptors;

descriptor_t descriptor_table[MOST_DESCRIPTORS + 1];

int descriptors_limit(void)
{
    return descriptors.limit;
}

bool descriptors_is_high(int fd)
{
    return fd >= descriptors.first_high;
}

static int recorded_number(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    return FD_NONE == descriptor->kind ? fd : descriptor->recorded;
}

/* Threads that take turns get the same numbers, so a number alone does not tell their calls apart.
 */
uint32_t descriptors_key(const call_t *call, int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    const bool is_read = SYSCALL_POSITIONAL == call->syscall->effect &&
                         FD_FILE == descriptor->kind && !call_writes(call) &&
                         SYS_lseek != call->number;

    return (uint32_t) recorded_number(fd) + descriptor->opened_by +
           (is_read ? (uint32_t) descriptor->offset * 0x9e3779b1U : 0);
}

long descriptors_copy_high(int fd, bool closes_on_exec)
{
    const int command = closes_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD;
    long copy = RAW(SYS_fcntl, fd, command, descriptors.first_high);
    struct rlimit files;

    if (-EMFILE != copy || 0 != getrlimit(RLIMIT_NOFILE, &files)) {
        return copy;
    }
    files.rlim_cur = files.rlim_max;
    (void) setrlimit(RLIMIT_NOFILE, &files);
    /* Under a tight limit the range grows down, over numbers that the program has never had. */
    for (int first = descriptors.first_high;; first--) {
        copy = RAW(SYS_fcntl, fd, command, first);
        if (-EMFILE != copy || first <= STANDARD_COUNT || 0 != kernel.shared->claims[first - 1]) {
            descriptors.first_high = first;
            return copy;
        }
    }
}

static long lift(int fd)
{
    if (descriptors_is_high(fd)) {
        return fd;
    }
    const long high = descriptors_copy_high(fd, 0 != (RAW(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC));
    (void) RAW(SYS_close, fd);
    return high;
}

long descriptors_lift(const call_t *call, long result)
{
    if (result < 0 || call_names_its_copy(call)) {
        return result;
    }
    if (FDS_PAIR != call->syscall->fds) {
        return lift((int) result);
    }
    int *pair = call_pair(call);
    pair[0] = (int) lift(pair[0]);
    pair[1] = (int) lift(pair[1]);
    return pair[0] < 0 || pair[1] < 0 ? -EMFILE : result;
}

int descriptors_output(fd_kind_t kind)
{
    return descriptors.outputs[FD_STDOUT == kind ? STDOUT_FILENO : STDERR_FILENO];
}

void descriptors_save_outputs(void)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (descriptors.outputs[fd] > 0) {
            (void) RAW(SYS_close, descriptors.outputs[fd]);
        }
        descriptors.outputs[fd] = (int) descriptors_copy_high(fd, true);
    }
}

/* Such as /dev/stdout. */
static fd_kind_t output_named(const char *path)
{
    static const char *const out[] = {"/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"};
    static const char *const err[] = {"/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"};

    for (size_t i = 0; NULL != path && i < sizeof out / sizeof *out; i++) {
        if (0 == strcmp(path, out[i]) || 0 == strcmp(path, err[i])) {
            return descriptor_table[0 == strcmp(path, out[i]) ? 1 : 2].kind;
        }
    }
    return FD_NONE;
}

static fd_kind_t kind_of_device(dev_t device)
{
    const unsigned number = major(device);
    if (MEM_MAJOR == number) {
        return FD_DEVICE;
    }
    const bool is_terminal = TTY_MAJOR == number || TTYAUX_MAJOR == number ||
                             number - UNIX98_PTY_SLAVE_MAJOR < UNIX98_PTY_MAJOR_COUNT;
    return is_terminal ? FD_STREAM : FD_IDLE;
}

static uint64_t classify(int fd, int flags, bool *is_directory)
{
    struct stat status = {0};
    if (RAW(SYS_fstat, fd, (long) &status) < 0) {
        return FD_NONE;
    }
    *is_directory = S_ISDIR(status.st_mode);
    switch (status.st_mode & S_IFMT) {
    case S_IFIFO:
    case S_IFSOCK:
        return FD_STREAM;
    case S_IFCHR:
        return kind_of_device(status.st_rdev);
    case S_IFREG:
        break;
    default:
        return FD_FILE;
    }
    if (O_RDONLY != (flags & O_ACCMODE)) {
        moving_note_written(fd, status.st_dev);
    }
    fd_kind_t kind = 0 != (flags & O_APPEND) ? FD_APPEND : FD_FILE;
    if (0 == (flags & (O_ACCMODE | O_PATH | O_DIRECT)) &&
        inputs_is_large(status.st_size, reprise_nanoseconds(status.st_mtim))) {
        kind = FD_INPUT;
    }
    return kind | (uint64_t) status.st_size << CONTENT_KIND_BITS;
}

static int flags_of(const call_t *call)
{
    return SYS_openat == call->number ? (int) call->arguments[2] : O_RDWR;
}

uint64_t descriptors_classify(const call_t *call, int fd, bool *is_directory)
{
    if (SYSCALL_UNKNOWN == call->syscall->effect) {
        return FD_UNLOGGED;
    }
    if (SYSCALL_UNLOGGED_SOURCE == call->syscall->effect) {
        return FD_IDLE;
    }
    if (FDS_PAIR == call->syscall->fds) {
        return FD_STREAM;
    }
    const fd_kind_t named = output_named(call_path(call));
    return fd_kind_is_output(named) ? named : classify(fd, flags_of(call), is_directory);
}

static void put(int fd, descriptor_t descriptor)
{
    if (fd >= MOST_DESCRIPTORS) {
        regions_note_lasting("more than 65536 open files");
        return;
    }
    free(descriptor_table[fd].path);
    descriptor_table[fd] = descriptor;
    descriptors.limit = fd < descriptors.limit ? descriptors.limit : fd + 1;
}

static void apply_open(const call_t *call, int fd)
{
    const bool needs_path = NULL != call_path(call) && kernel_is_replay();

    put(fd, (descriptor_t){.kind = content_kind(call->content),
                           .recorded = fd,
                           .knows_offset = FD_FILE == content_kind(call->content),
                           .opened_by = call->key,
                           .opening = ++descriptors.openings,
                           .pipe_interval = FDS_PAIR == call->syscall->fds ? changes_interval() : 0,
                           .flags = flags_of(call),
                           .path = needs_path ? overlay_path(call, 1) : NULL});
}

static void apply_copy(const call_t *call, int fd)
{
    descriptor_t *original = descriptors_at((int) call->arguments[0]);

    original->knows_offset = false;
    original->has_copies = true;
    descriptor_t copy = *original;

    if (fd != (int) call->arguments[0]) {
        copy.recorded = call_names_its_copy(call) ? recorded_number(fd) : fd;
        copy.path = NULL == copy.path ? NULL : log_format("%s", copy.path);
        put(fd, copy);
    }
}

/* Copies of a descriptor have one offset, and one O_APPEND. */
static void update_copies(const descriptor_t *changed)
{
    for (descriptor_t *copy = descriptor_table; copy < descriptor_table + descriptors.limit;
         copy++) {
        if (changed->opening == copy->opening) {
            copy->offset = changed->offset;
            copy->flags = (copy->flags & ~O_APPEND) | (changed->flags & O_APPEND);
            copy->kind = fd_kind_is_file(copy->kind) ? changed->kind : copy->kind;
        }
    }
}

static void note_link_directory(const call_t *call, int index)
{
    const int base = call_directory(call, index);
    const char *path = (const char *) call->arguments[index];
    char *given = AT_FDCWD == base || '/' == *path ? log_format("%s", path)
                                                   : log_format("/proc/self/fd/%d/%s", base, path);
    char *directory = realpath(dirname(given), NULL);

    free(given);
    for (int i = 0; i < MOST_LINK_DIRECTORIES && NULL != directory; i++) {
        const char *known = descriptors.link_directories[i];
        if (NULL != known && 0 == strcmp(known, directory)) {
            free(directory);
            return;
        }
    }
    if (NULL != directory) {
        const unsigned oldest = descriptors.link_directory_count++ % MOST_LINK_DIRECTORIES;
        free(descriptors.link_directories[oldest]);
        descriptors.link_directories[oldest] = directory;
    }
}

static void apply_other(const call_t *call, long result)
{
    descriptor_t *descriptor = descriptors_at(call_fd(call));

    file_locks_note(call);
    if (call_sets_flags(call) && fd_kind_is_file(descriptor->kind)) {
        descriptor->flags = (descriptor->flags & ~O_APPEND) | ((int) call->arguments[2] & O_APPEND);
        descriptor->kind = 0 != (call->arguments[2] & O_APPEND) ? FD_APPEND : FD_FILE;
        descriptor->knows_offset = false;
    } else if (SYS_lseek == call->number) {
        descriptor->offset = result;
    } else if (call_links(call) || (call_renames(call) && descriptors.link_directory_count > 0)) {
        const int first = call_find(call, ARG_CHANGED_PATH);
        note_link_directory(call, first);
        note_link_directory(call, 2 * first + 1);
    } else if (call_moves_offset(call)) {
        descriptor->offset += result;
        descriptor->knows_offset &= SYS_read == call->number || SYS_write == call->number;
    }
    if (descriptor->has_copies) {
        update_copies(descriptor);
    }
}

void descriptors_apply(const call_t *call, long result)
{
    /* Linux closes the descriptor even if it reports an error. */
    if (FDS_CLOSES == call->syscall->fds) {
        put((int) call->arguments[0], (descriptor_t){.kind = FD_NONE});
    } else if (result < 0) {
        return;
    } else if (FDS_OPENS == call->syscall->fds) {
        apply_open(call, (int) result);
    } else if (FDS_PAIR == call->syscall->fds) {
        apply_open(call, call_pair(call)[0]);
        apply_open(call, call_pair(call)[1]);
    } else if (FDS_COPIES == call->syscall->fds) {
        apply_copy(call, (int) result);
    } else {
        apply_other(call, result);
    }
}

void descriptors_share(void)
{
    inputs_share();
    for (int fd = 0; fd < descriptors.limit; fd++) {
        descriptor_table[fd].knows_offset = false;
    }
}

int64_t descriptors_offset(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    return descriptor->knows_offset ? descriptor->offset : RAW(SYS_lseek, fd, 0, SEEK_CUR);
}

static void claim(long fd)
{
    if ((unsigned long) fd < MOST_DESCRIPTORS) {
        kernel.shared->is_programs[fd] = true;
        kernel.shared->claims[fd]++;
    }
}

void descriptors_claim(const call_t *call, long result)
{
    if (FDS_PAIR == call->syscall->fds && 0 == result) {
        claim(call_pair(call)[0]);
        claim(call_pair(call)[1]);
    } else if (FDS_OPENS == call->syscall->fds || FDS_COPIES == call->syscall->fds) {
        claim(result);
    }
}

void descriptors_visit(void (*visit)(int fd))
{
    struct dirent **entries = NULL;
    const int count = scandir("/proc/thread-self/fd", &entries, NULL, versionsort);

    if (count < 0) {
        log_stop("cannot read /proc/self/fd: %s. Logging needs /proc; mount it.", strerror(errno));
    }
    /* The list has scandir's own descriptor, whose number `visit` may use again. */
    int *fds = log_must_have(calloc((size_t) count, sizeof *fds));
    int open_count = 0;
    for (int i = 0; i < count; i++) {
        fds[open_count] = (int) strtol(entries[i]->d_name, NULL, 10);
        open_count += '.' != entries[i]->d_name[0] && RAW(SYS_fcntl, fds[open_count], F_GETFD) >= 0;
        free(entries[i]);
    }
    for (int i = 0; i < open_count; i++) {
        visit(fds[i]);
    }
    free(fds);
    free((void *) entries);
}

static bool find_name_in(const char *directory, const struct stat *file, char path[PATH_MAX])
{
    DIR *names = NULL == directory ? NULL : opendir(directory);
    bool is_found = false;

    for (const struct dirent *entry;
         NULL != names && !is_found && NULL != (entry = readdir(names));) {
        char other[PATH_MAX];
        struct stat status;
        is_found = entry->d_ino == file->st_ino &&
                   snprintf(other, sizeof other, "%s/%s", '\0' == directory[1] ? "" : directory,
                            entry->d_name) < PATH_MAX &&
                   0 != strcmp(other, path) && 0 == lstat(other, &status) &&
                   status.st_ino == file->st_ino && status.st_dev == file->st_dev;
        if (is_found) {
            memcpy(path, other, strlen(other) + 1);
        }
    }
    (void) (NULL != names && closedir(names));
    return is_found;
}

bool descriptors_find_other_name(const struct stat *file, char path[PATH_MAX])
{
    char *beside = log_format("%s", path);
    bool is_found = find_name_in(dirname(beside), file, path);

    for (int i = 0; i < MOST_LINK_DIRECTORIES && !is_found; i++) {
        is_found = find_name_in(descriptors.link_directories[i], file, path);
    }
    free(beside);
    return is_found;
}

bool descriptors_name(int fd, char path[PATH_MAX])
{
    char link[32];
    struct stat status;

    (void) snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
    /* Another link may remain to a file whose name has gone. */
    return length > 0 && 0 == fstat(fd, &status) && status.st_nlink > 0 &&
           (0 == access(path, F_OK) ||
            (S_ISREG(status.st_mode) && descriptors_find_other_name(&status, path)));
}

static bool is_under(const char *path, const char *variable)
{
    const char *directory = getenv(variable);
    return NULL != directory && '\0' != *directory && reprise_starts_with(path, directory);
}

/* If logging starts only in MPI_Init, the runtime has files open too. */
static bool may_be_programs(int fd, const char *path)
{
    static const char *const system_paths[] = {"/dev/", "/proc/", "/sys/", "/memfd:", NULL};
    struct stat status;

    return 0 == fstat(fd, &status) && S_ISREG(status.st_mode) &&
           !reprise_starts_with_any(path, system_paths) && !is_under(path, "PMIX_SERVER_TMPDIR");
}

static void adopt(int fd)
{
    char path[PATH_MAX];

    (void) descriptors_name(fd, path);
    if (fd >= STANDARD_COUNT && !may_be_programs(fd, path)) {
        return;
    }
    const int flags = fcntl(fd, F_GETFL);
    /* With no call that opened it, a large file cannot be named in the log. */
    descriptor_t descriptor = {.kind = content_kind(classify(fd, flags | O_RDWR, &(bool){false})),
                               .recorded = fd < STANDARD_COUNT ? fd : descriptors.next_inherited++,
                               .flags = flags,
                               .is_stdin = STDIN_FILENO == fd,
                               .opening = ++descriptors.openings};
    if (STDOUT_FILENO == fd || STDERR_FILENO == fd) {
        descriptor.kind = STDOUT_FILENO == fd ? FD_STDOUT : FD_STDERR;
    } else if (fd >= STANDARD_COUNT) {
        descriptor.path = log_format("%s", path);
        descriptor.offset = lseek(fd, 0, SEEK_CUR);
        descriptor.is_stand_in = kernel_is_replay();
    }
    put(fd, descriptor);
    claim(fd);
}

void descriptors_start(void)
{
    struct rlimit files;

    descriptors.first_high = FIRST_HIGH;
    if (0 == getrlimit(RLIMIT_NOFILE, &files) && files.rlim_cur / 4 * 3 < FIRST_HIGH) {
        descriptors.first_high = (int) files.rlim_cur / 4 * 3;
    }
    descriptors.next_inherited = MOST_DESCRIPTORS;
    descriptors_visit(adopt);
    descriptors_save_outputs();
}
