/* When the whole job rolls back, the program's descriptors go back too. One that is still the same
 * gets its old offset. The others are opened again by name, once lib/undo has put the files back. A
 * file that has no name is held open for that by a spare. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"

typedef struct {
    int fd;
    unsigned claim; /* tells this descriptor from later ones with its number */
    uint64_t opening;
    int flags, closes_on_exec;
    int64_t offset, size;
    int64_t modified; /* or 0, if a change might not show in it */
    bool has_digest, is_input;
    uint64_t digest;
    char *bytes;              /* of a small output, in place of the digest; or NULL */
    uint64_t identity, inode; /* of an ordinary file that is open for writing */
    mode_t mode;
    char *path, *locks;
    int spare; /* or -1 */
    bool is_directory, is_reopened;
} open_file_t;

typedef struct {
    open_file_t *items;
    size_t count;
    char *directory;
    mode_t mask;
} open_files_t;

/* File times move in ticks. */
enum { LONGEST_TICK_NANOSECONDS = 20000000 };
/* The job stands still for the digests. */
enum { MOST_DIGESTED = 64 << 20 };

static open_files_t committed, next;

static bool is_ordinary(fd_kind_t kind)
{
    return fd_kind_is_file(kind) || FD_INPUT == kind || FD_DEVICE == kind;
}

static const open_file_t *find_opening(const open_files_t *files, uint64_t opening)
{
    for (size_t i = 0; i < files->count; i++) {
        if (opening == files->items[i].opening) {
            return &files->items[i];
        }
    }
    return NULL;
}

int open_files_spare_of(const descriptor_t *descriptor)
{
    const open_file_t *file = find_opening(&committed, descriptor->opening);
    return NULL == file ? -1 : file->spare;
}

static int64_t settled_time(const struct stat *status)
{
    const int64_t modified = reprise_nanoseconds(status->st_mtim);
    struct timespec now = {0};

    (void) RAW(SYS_clock_gettime, CLOCK_REALTIME, (long) &now);
    return modified < reprise_nanoseconds(now) - LONGEST_TICK_NANOSECONDS ? modified : 0;
}

static bool is_untouched(const open_file_t *file, const struct stat *now)
{
    return file->size == now->st_size && 0 != file->modified &&
           undo_has_time(kernel.host.place.directory, now, file->modified);
}

static open_file_t describe(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    char path[PATH_MAX];
    open_file_t file = {.fd = fd,
                        .claim = kernel.shared->claims[fd],
                        .opening = descriptor->opening,
                        .flags = fcntl(fd, F_GETFL),
                        .closes_on_exec = 0 != fcntl(fd, F_GETFD) ? O_CLOEXEC : 0,
                        .spare = -1};

    if (is_ordinary(descriptor->kind)) {
        file.locks = file_locks_list(fd);
        file.offset = lseek(fd, 0, SEEK_CUR);
        struct stat status = {0};
        (void) fstat(fd, &status);
        file.is_directory = S_ISDIR(status.st_mode);
        if (descriptors_name(fd, path)) {
            file.path = log_format("%s", path);
            file.size = S_ISREG(status.st_mode) ? status.st_size : 0;
            file.modified = settled_time(&status);
            file.is_input = FD_INPUT == descriptor->kind && 0 != file.modified &&
                            file.modified < kernel.started;
            if (S_ISREG(status.st_mode) && descriptor_is_written(descriptor)) {
                file.identity = originals_identify(fd, "", &status);
                file.inode = status.st_ino;
                file.mode = status.st_mode;
            }
        } else if (NULL == find_opening(&next, file.opening)) {
            file.spare = (int) descriptors_copy_high(fd, true);
        }
    }
    return file;
}

void open_files_save(void)
{
    inputs_close_sources();
    next = (open_files_t){
        .items = log_must_have(calloc((size_t) descriptors_limit() + 1, sizeof *next.items)),
        .directory = getcwd(NULL, 0),
        .mask = umask(0)};
    (void) umask(next.mask);
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        if (FD_NONE != descriptors_at(fd)->kind) {
            const open_file_t file = describe(fd);
            next.items[next.count++] = file;
        }
    }
}

void open_files_settle(bool is_committed)
{
    const open_files_t loser = is_committed ? committed : next;

    committed = is_committed ? next : committed;
    for (size_t i = 0; i < loser.count; i++) {
        (void) close(loser.items[i].spare);
        free(loser.items[i].path);
        free(loser.items[i].locks);
        free(loser.items[i].bytes);
    }
    free(loser.items);
    free(loser.directory);
}

const char *open_files_copy_nameless(void)
{
    const char *loss = NULL;

    for (const open_file_t *file = next.items; file < next.items + next.count; file++) {
        const char *own = file->spare < 0 ? NULL : carried_save_file(file->spare);
        struct stat status;
        /* The copy would get the writes that are meant for that name. */
        if (O_RDONLY != (file->flags & O_ACCMODE) && 0 == fstat(file->spare, &status) &&
            status.st_nlink > 0) {
            own = UNKNOWN_NAME;
        }
        loss = NULL == own ? loss : own;
    }
    return loss;
}

/* Of as many bytes as the file had at the snapshot. False if they cannot be read. */
static bool take_digest(const open_file_t *file, uint64_t *digest)
{
    enum { PIECE = 256 << 10 };
    const int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char *bytes = log_must_have(malloc(PIECE));
    int64_t left = file->size;

    *digest = 0;
    for (; left > 0; left -= PIECE) {
        const ssize_t length = left < PIECE ? left : PIECE;
        if (length != read(fd, bytes, (size_t) length)) {
            break;
        }
        *digest = XXH3_64bits_withSeed(bytes, (size_t) length, *digest);
    }
    free(bytes);
    (void) close(fd);
    return left <= 0;
}

static char *read_bytes(const open_file_t *file)
{
    const int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char *bytes = log_must_have(malloc((size_t) file->size));

    if (file->size != read(fd, bytes, (size_t) file->size)) {
        free(bytes);
        bytes = NULL;
    }
    (void) close(fd);
    return bytes;
}

static bool has_output_so_far(const open_file_t *file)
{
    return descriptor_is_written(descriptors_at(file->fd)) && file->size > 0 &&
           file == find_opening(&next, file->opening);
}

static void take_digests(void *unused)
{
    int64_t room = MOST_DIGESTED;

    (void) unused;
    for (open_file_t *file = next.items; file < next.items + next.count; file++) {
        if (has_output_so_far(file) && file->size <= room) {
            room -= file->size;
            file->bytes = file->size < SMALLEST_INPUT ? read_bytes(file) : NULL;
            file->has_digest = NULL == file->bytes && take_digest(file, &file->digest);
        }
    }
}

void open_files_take_digests(void)
{
    file_locks_spare(take_digests, NULL);
}

void open_files_list(unsigned checkpoint)
{
    FILE *list =
        undo_list_open_files(kernel.host.place.directory, checkpoint, kernel.host.place.rank);

    for (const open_file_t *file = next.items; NULL != list && file < next.items + next.count;
         file++) {
        if (NULL != file->path) {
            (void) fprintf(list, "%" PRId64 " %s%c", file->size, file->path, '\0');
        }
    }
    (void) (NULL != list && fclose(list));
}

const char *open_files_find_shortened(void)
{
    static call_text_t problem;
    struct stat status;

    for (const open_file_t *file = next.items; file < next.items + next.count; file++) {
        if (NULL != file->path && 0 == stat(file->path, &status) && status.st_size < file->size) {
            (void) snprintf(problem.text, sizeof problem.text,
                            "%s is shorter than the program left it. Put it back, or add --force",
                            file->path);
            return problem.text;
        }
    }
    return NULL;
}

void open_files_arrive(void)
{
    for (size_t i = 0; i < committed.count; i++) {
        (void) close(committed.items[i].spare);
        committed.items[i].spare = -1;
    }
    for (open_file_t *file = next.items; file < next.items + next.count; file++) {
        /* It may have been copied to this host. */
        file->is_input = false;
        if (FD_STREAM == descriptors_at(file->fd)->kind) {
            (void) fcntl(file->fd, F_SETFD, 0 != file->closes_on_exec ? FD_CLOEXEC : 0);
            kernel.shared->is_programs[file->fd] = true;
            kernel.shared->claims[file->fd] = file->claim;
        }
    }
}

const char *open_files_directory(void)
{
    return next.directory;
}

static original_t original_of(const open_file_t *file)
{
    struct stat status = {0};
    uint64_t digest = 0;
    const bool is_there = file->has_digest
                              ? take_digest(file, &digest) && digest == file->digest
                              : 0 == stat(file->path, &status) && is_untouched(file, &status);

    /* What was appended before the checkpoint is not appended again. */
    return (original_t){file->size,
                        file->identity,
                        {file->modified, file->inode, file->mode, .interval = UINT32_MAX},
                        file->bytes,
                        .is_there = is_there};
}

/* The output begins with as much of the real file as the program had at the snapshot. It is opened
 * at once, as its name may be another file's by the first write. */
static void begin_output(const open_file_t *file)
{
    call_t open = {.number = SYS_openat,
                   .arguments = {AT_FDCWD, (long) file->path,
                                 (file->flags & (O_ACCMODE | O_APPEND)) | O_CREAT, 0666}};
    const original_t original = original_of(file);

    syscall_normalize(&open);
    const int fd = (int) overlay_mirror(&open, &original);
    if (fd >= 0) {
        (void) dup3(fd, file->fd, file->closes_on_exec);
        (void) close(fd);
        descriptors_at(file->fd)->is_stand_in = false;
    }
}

void open_files_stand_in(void)
{
    const int input = (int) descriptors_copy_high(STDIN_FILENO, true);
    const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    const int stand_in = (int) descriptors_copy_high(null, true);

    (void) close(null);
    for (const open_file_t *file = next.items; file < next.items + next.count; file++) {
        descriptor_t *descriptor = descriptors_at(file->fd);
        if (fd_kind_is_output(descriptor->kind)) {
            (void) dup3(descriptors_output(descriptor->kind), file->fd, file->closes_on_exec);
            continue;
        }
        descriptor->is_stand_in = !descriptor->is_stdin;
        (void) dup3(descriptor->is_stdin ? input : stand_in, file->fd, file->closes_on_exec);
        if (NULL == file->path || descriptor->is_stdin) {
            continue;
        }
        if (NULL == descriptor->path) {
            descriptor->path = log_format("%s", file->path);
        }
        if (file->is_directory) {
            listings_resume(descriptor, file->offset);
        }
        if (overlay_has_outputs() && O_RDONLY != (file->flags & O_ACCMODE)) {
            begin_output(file);
        }
    }
    (void) close(stand_in);
    (void) close(input);
}

static bool is_still_open(const open_file_t *file)
{
    struct stat opened;
    struct stat named;

    return kernel.shared->is_programs[file->fd] && file->claim == kernel.shared->claims[file->fd] &&
           (NULL == file->path || (0 == fstat(file->fd, &opened) && 0 == stat(file->path, &named) &&
                                   opened.st_ino == named.st_ino));
}

/* A new descriptor for it, or an error. Copies must share their offset again. */
static long open_again(const open_file_t *file)
{
    const fd_kind_t kind = descriptors_at(file->fd)->kind;
    const open_file_t *first = find_opening(&committed, file->opening);

    for (const open_file_t *other = committed.items; other < committed.items + committed.count;
         other++) {
        if (other->opening == file->opening && (!other->is_reopened || other < file)) {
            return descriptors_copy_high(other->fd, true);
        }
    }
    if (fd_kind_is_output(kind) || first->spare >= 0) {
        return descriptors_copy_high(first->spare >= 0 ? first->spare : descriptors_output(kind),
                                     true);
    }
    /* What a pipe held is lost, and the user has said to go on. */
    const long fd =
        RAW(SYS_openat, AT_FDCWD, (long) (NULL == file->path ? "/dev/null" : file->path),
            file->flags & ~(O_NOFOLLOW | O_TMPFILE));
    const long high = fd < 0 ? fd : descriptors_copy_high((int) fd, true);
    (void) RAW(SYS_close, fd);
    return high;
}

/* Going on in another version of a large input would give the program a mixture of the two. */
static bool is_other_input(const open_file_t *file)
{
    struct stat status;
    return file->is_input && 0 == stat(file->path, &status) && !is_untouched(file, &status);
}

static void close_if_later(int fd)
{
    if (fd < MOST_DESCRIPTORS && kernel.shared->is_programs[fd] &&
        FD_NONE == descriptors_at(fd)->kind) {
        kernel.shared->is_programs[fd] = false;
        (void) close(fd);
    }
}

const char *open_files_restore(void)
{
    static call_text_t problem;
    open_file_t *const end = committed.items + committed.count;

    descriptors_visit(close_if_later);
    for (open_file_t *file = committed.items; file < end; file++) {
        file->is_reopened = !is_still_open(file);
    }
    for (const open_file_t *file = committed.items; file < end; file++) {
        if (file->is_reopened && is_other_input(file)) {
            (void) snprintf(problem.text, sizeof problem.text,
                            "cannot read on in %s, which has changed since it was read",
                            file->path);
            return problem.text;
        }
        if (file->is_reopened) {
            const long fd = open_again(file);
            if (fd < 0) {
                (void) snprintf(problem.text, sizeof problem.text, "cannot open %s again: %s",
                                file->path, strerror((int) -fd));
                return problem.text;
            }
            kernel.shared->is_programs[file->fd] = true;
            kernel.shared->claims[file->fd]++;
            (void) dup3((int) fd, file->fd, file->closes_on_exec);
            (void) close((int) fd);
        }
        if (is_ordinary(descriptors_at(file->fd)->kind)) {
            (void) fcntl(file->fd, F_SETFL, file->flags);
            (void) lseek(file->fd, file->offset, SEEK_SET);
            file_locks_release(file->fd);
        }
    }
    for (const open_file_t *file = committed.items; file < end; file++) {
        file_locks_take(file->fd, file->locks);
    }
    (void) umask(committed.mask);
    return NULL == committed.directory || 0 == chdir(committed.directory)
               ? NULL
               : "cannot return to its working directory";
}
