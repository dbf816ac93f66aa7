/* Calls on open files. They differ from the C library's only for a shared file, in a replay. */
#undef _FORTIFY_SOURCE

#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/undo/preload.h"

/* The C library's headers give parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static bool is_written(int fd)
{
    return NULL != reprise_file_hooks && reprise_file_hooks->is_written(fd);
}

static ssize_t length_of(const struct iovec *pieces, int count)
{
    size_t length = 0;
    for (int i = 0; i < count; i++) {
        length += pieces[i].iov_len;
    }
    return (ssize_t) length;
}

static ssize_t pass_over(int fd, ssize_t length)
{
    return NEXT(lseek)(fd, length, SEEK_CUR) < 0 ? -1 : length;
}

REPRISE_EXPORT ssize_t write(int fd, const void *bytes, size_t length)
{
    return is_written(fd) ? pass_over(fd, (ssize_t) length) : NEXT(write)(fd, bytes, length);
}

REPRISE_EXPORT ssize_t writev(int fd, const struct iovec *pieces, int count)
{
    return is_written(fd) ? pass_over(fd, length_of(pieces, count))
                          : NEXT(writev)(fd, pieces, count);
}

REPRISE_EXPORT ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
    return is_written(fd) ? (ssize_t) length : NEXT(pwrite)(fd, bytes, length, offset);
}

REPRISE_EXPORT ssize_t pwritev(int fd, const struct iovec *pieces, int count, off_t offset)
{
    return is_written(fd) ? length_of(pieces, count) : NEXT(pwritev)(fd, pieces, count, offset);
}

REPRISE_EXPORT int ftruncate(int fd, off_t size)
{
    const bool is_done = NULL != reprise_file_hooks && reprise_file_hooks->is_truncated(fd);
    return is_done ? 0 : NEXT(ftruncate)(fd, size);
}

REPRISE_EXPORT int fstat(int fd, struct stat *status)
{
    const int result = NEXT(fstat)(fd, status);
    if (0 == result && S_ISREG(status->st_mode) && NULL != reprise_file_hooks) {
        status->st_size = reprise_file_hooks->settle_size(fd, status->st_size);
    }
    return result;
}

REPRISE_EXPORT off_t lseek(int fd, off_t offset, int whence)
{
    struct stat status;
    const bool is_from_end = SEEK_END == whence && NULL != reprise_file_hooks &&
                             0 == NEXT(fstat)(fd, &status) && S_ISREG(status.st_mode);
    const off_t size = is_from_end ? reprise_file_hooks->settle_size(fd, status.st_size) : 0;

    return is_from_end && size != status.st_size ? NEXT(lseek)(fd, size + offset, SEEK_SET)
                                                 : NEXT(lseek)(fd, offset, whence);
}

_Static_assert(sizeof(struct stat) == sizeof(struct stat64), "the large-file calls are the same");
REPRISE_EXPORT ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset)
    SAME_AS(pwrite);
REPRISE_EXPORT ssize_t pwritev64(int fd, const struct iovec *pieces, int count, off64_t offset)
    SAME_AS(pwritev);
REPRISE_EXPORT int ftruncate64(int fd, off64_t size) SAME_AS(ftruncate);
REPRISE_EXPORT off64_t lseek64(int fd, off64_t offset, int whence) SAME_AS(lseek);

REPRISE_EXPORT int fstat64(int fd, struct stat64 *status)
{
    return fstat(fd, (struct stat *) status);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
