/* What an image holds of the program's descriptors that cannot be opened again by name. A file
 * without a name is copied, an empty pipe of the program's own is made anew, and the new launch's
 * stdin takes the place of the old. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/copy.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"
#include "lib/log/saved.h"

typedef struct {
    int fd;
    ino_t pipe;  /* or 0 */
    int flags;   /* of F_GETFL */
    void *copy;  /* a mapping of a scratch file, which the image takes in */
    size_t size; /* of a file without a name; `fd` is then its spare */
} carried_t;

static struct {
    carried_t *items;
    size_t count;
} carried;

static void add(carried_t item)
{
    carried.items =
        log_must_have(reallocarray(carried.items, carried.count + 1, sizeof *carried.items));
    carried.items[carried.count++] = item;
}

/* A descriptor for a new file without a name, or -1. */
static int make_scratch_file(void)
{
    char *path = log_format(SAVED_DIRECTORY "-XXXXXX", kernel.host.place.directory);
    const int fd = mkostemp(path, O_CLOEXEC);

    (void) unlink(path);
    free(path);
    return fd;
}

/* The worker will go on writing to the file while the image is written. */
static bool copy_file(int spare)
{
    char path[32];
    struct stat status = {0};
    const int scratch = make_scratch_file();

    /* The program may have opened it only for writing. */
    (void) snprintf(path, sizeof path, "/proc/self/fd/%d", spare);
    const int flags = fcntl(spare, F_GETFL);
    const int source = O_WRONLY == (flags & O_ACCMODE) ? open(path, O_RDONLY | O_CLOEXEC) : spare;
    (void) fstat(spare, &status);
    const off_t offset =
        reprise_copy_bytes(source, 0, scratch, 0, INT64_MAX) ? lseek(scratch, 0, SEEK_CUR) : 0;
    void *copy = offset != status.st_size || 0 == offset
                     ? MAP_FAILED
                     : mmap(NULL, (size_t) offset, PROT_READ, MAP_SHARED, scratch, 0);
    const bool is_copied = MAP_FAILED != copy || 0 == status.st_size;
    add((carried_t){spare, 0, flags, MAP_FAILED == copy ? NULL : copy,
                    MAP_FAILED == copy ? 0 : (size_t) offset});
    (void) close(scratch);
    (void) (source != spare && close(source));
    return is_copied;
}

static bool is_stdin(const descriptor_t *descriptor)
{
    return FD_STREAM == descriptor->kind && descriptor->is_stdin;
}

static bool has_other_end(const carried_t *end)
{
    for (const carried_t *other = carried.items; other < carried.items + carried.count; other++) {
        if (other->pipe == end->pipe && (other->flags & O_ACCMODE) != (end->flags & O_ACCMODE)) {
            return true;
        }
    }
    return false;
}

static const char *save_pipe(int fd)
{
    struct stat status = {0};
    int unread = 0;

    if (0 != fstat(fd, &status) || !S_ISFIFO(status.st_mode)) {
        return "a terminal or a socket that is open";
    }
    add((carried_t){.fd = fd, .pipe = status.st_ino, .flags = fcntl(fd, F_GETFL)});
    return 0 == ioctl(fd, FIONREAD, &unread) && 0 == unread ? NULL : "what is in a pipe";
}

const char *carried_save_file(int spare)
{
    return copy_file(spare) ? NULL : "a file without a name, for whose copy there was no room";
}

const char *carried_save(void)
{
    const char *loss = NULL;

    for (int fd = 0; fd < descriptors_limit(); fd++) {
        const descriptor_t *descriptor = descriptors_at(fd);
        const char *own = NULL;
        if (FD_IDLE == descriptor->kind || FD_UNLOGGED == descriptor->kind) {
            own = "a socket or a device that is open";
        } else if (FD_STREAM == descriptor->kind && !is_stdin(descriptor)) {
            own = save_pipe(fd);
        }
        loss = NULL == own ? loss : own;
    }
    for (const carried_t *one = carried.items; one < carried.items + carried.count; one++) {
        loss = 0 == one->pipe || has_other_end(one) ? loss : "a pipe to another process";
    }
    return loss;
}

void carried_discard(void)
{
    for (size_t i = 0; i < carried.count; i++) {
        (void) munmap(carried.items[i].copy, carried.items[i].size);
    }
    free(carried.items);
    carried.items = NULL;
    carried.count = 0;
}

bool carried_hold(uintptr_t address)
{
    for (size_t i = 0; i < carried.count; i++) {
        if (address - (uintptr_t) carried.items[i].copy < carried.items[i].size) {
            return true;
        }
    }
    return false;
}

static void put_at(const carried_t *item, int fd)
{
    (void) dup2(fd, item->fd);
    (void) fcntl(item->fd, F_SETFL, item->flags);
}

static bool restore_file(const carried_t *item)
{
    const int fd = make_scratch_file();
    size_t done = 0;

    for (ssize_t part = 1; done < item->size && part > 0; done += part > 0 ? (size_t) part : 0) {
        part = write(fd, (const char *) item->copy + done, item->size - done);
    }
    put_at(item, fd);
    return 0 == close(fd) && done == item->size;
}

/* Only the first of a pipe's descriptors makes it, and gives all of them their ends. */
static bool restore_pipe(const carried_t *first)
{
    int ends[2];

    for (const carried_t *earlier = carried.items; earlier < first; earlier++) {
        if (earlier->pipe == first->pipe) {
            return true;
        }
    }
    if (0 != pipe2(ends, O_CLOEXEC)) {
        return false;
    }
    for (const carried_t *one = first; one < carried.items + carried.count; one++) {
        if (one->pipe == first->pipe) {
            put_at(one, ends[O_RDONLY == (one->flags & O_ACCMODE) ? 0 : 1]);
        }
    }
    return 0 == close(ends[0]) && 0 == close(ends[1]);
}

bool carried_restore(void)
{
    bool is_restored = true;

    for (const carried_t *one = carried.items; one < carried.items + carried.count; one++) {
        is_restored = is_restored && (0 == one->pipe ? restore_file(one) : restore_pipe(one));
    }
    carried_discard();
    return is_restored;
}

uint64_t carried_stdin_read(void)
{
    int64_t most = 0;

    for (int fd = 0; fd < descriptors_limit(); fd++) {
        if (is_stdin(descriptors_at(fd)) && descriptors_at(fd)->offset > most) {
            most = descriptors_at(fd)->offset;
        }
    }
    return (uint64_t) most;
}

void carried_restore_stdin(int input)
{
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        (void) (is_stdin(descriptors_at(fd)) && dup2(input, fd));
    }
}
