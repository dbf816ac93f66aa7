/* Reports each call that may change a file by its path, and then makes it, unless an earlier
 * incarnation has. Then the call ends as it did that time. */
#undef _FORTIFY_SOURCE /* its inline open() would collide with ours */

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/undo/preload.h"

/* The C library's headers give parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

#define CALLER __builtin_return_address(0)

const file_hooks_t *reprise_file_hooks;

static file_state_t report(int directory, const char *path, change_t change, const void *caller)
{
    return NULL == reprise_file_hooks || NULL == path
               ? (file_state_t){0}
               : reprise_file_hooks->before_change(directory, path, change, caller);
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

static int succeed_if_existed(file_state_t file)
{
    return file.existed ? 0 : fail_with(ENOENT);
}

static file_state_t report_opening(const void *caller, int directory, const char *path, int flags)
{
    const bool changes = O_RDONLY != (flags & O_ACCMODE) || 0 != (flags & (O_CREAT | O_TRUNC));
    const bool appends = O_APPEND == (flags & (O_APPEND | O_TRUNC));
    file_state_t file = {0};

    if (NULL == reprise_file_hooks || NULL == path || 0 != (flags & (O_DIRECTORY | O_PATH))) {
        return file;
    }
    if (changes) {
        file = report(directory, path, appends ? CHANGE_APPEND : CHANGE_OVERWRITE, caller);
    }
    if (O_WRONLY != (flags & O_ACCMODE)) {
        reprise_file_hooks->before_reading(directory, path);
    }
    return file;
}

static int open_again(file_state_t file, int directory, const char *path, int flags)
{
    if (file.existed ? 0 != (flags & O_EXCL) : 0 == (flags & O_CREAT)) {
        return fail_with(file.existed ? EEXIST : ENOENT);
    }
    const int fd = NEXT(openat)(directory, path, flags & ~(O_CREAT | O_EXCL | O_TRUNC));
    if (fd < 0 && ENOENT == errno) {
        /* It has been renamed or removed since, and must not come back. */
        return reprise_file_hooks->open_sink();
    }
    if (fd >= 0 && 0 != (flags & O_APPEND)) {
        reprise_file_hooks->mute(fd);
    }
    return fd;
}

static int open_for(const void *caller, int directory, const char *path, int flags, mode_t mode)
{
    const file_state_t file = report_opening(caller, directory, path, flags);
    return file.is_done ? open_again(file, directory, path, flags)
                        : NEXT(openat)(directory, path, flags, mode);
}

static mode_t mode_among(va_list rest, int flags)
{
    return 0 != (flags & O_CREAT) || O_TMPFILE == (flags & O_TMPFILE) ? va_arg(rest, mode_t) : 0;
}

REPRISE_EXPORT int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return open_for(CALLER, AT_FDCWD, path, flags, mode);
}

REPRISE_EXPORT int openat(int directory, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return open_for(CALLER, directory, path, flags, mode);
}

/* What a fortified program calls in place of open() with two arguments. */
REPRISE_EXPORT int fortified_open(const char *path, int flags) __asm__("__open_2");
REPRISE_EXPORT int fortified_open64(const char *path, int flags) __asm__("__open64_2")
    SAME_AS(__open_2);

int fortified_open(const char *path, int flags)
{
    return open_for(CALLER, AT_FDCWD, path, flags, 0);
}

REPRISE_EXPORT int creat(const char *path, mode_t mode)
{
    return open_for(CALLER, AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

static int flags_of(const char *mode)
{
    const int one_way = 'r' == mode[0] ? O_RDONLY : O_WRONLY;
    return (NULL != strchr(mode, '+') ? O_RDWR : one_way) |
           ('w' == mode[0] ? O_CREAT | O_TRUNC : 0) | ('a' == mode[0] ? O_CREAT | O_APPEND : 0) |
           (NULL != strchr(mode, 'x') ? O_EXCL : 0);
}

static FILE *move_stream(FILE *stream, int fd)
{
    stream = NEXT(freopen)("/dev/null", "r+", stream);
    if (NULL != stream) {
        (void) dup2(fd, fileno(stream));
    }
    (void) close(fd);
    return stream;
}

static FILE *open_stream_again(file_state_t file, const char *path, const char *mode, FILE *reused)
{
    const int flags = flags_of(mode);
    const int fd = open_again(file, AT_FDCWD, path, flags & ~O_APPEND);

    if (fd < 0) {
        return NULL;
    }
    if (0 != (flags & O_APPEND)) {
        (void) fcntl(fd, F_SETFL, O_APPEND);
        (void) lseek(fd, 0, SEEK_END);
    }
    FILE *stream = NULL == reused ? fdopen(fd, mode) : move_stream(reused, fd);
    if (NULL != stream &&
        (0 != (flags & O_APPEND) || reprise_file_hooks->is_written(fileno(stream)))) {
        reprise_file_hooks->mute(fileno(stream));
    }
    return stream;
}

static FILE *open_stream_for(const void *caller, const char *path, const char *mode, FILE *reused)
{
    const file_state_t file = report_opening(caller, AT_FDCWD, path, flags_of(mode));

    if (file.is_done) {
        return open_stream_again(file, path, mode, reused);
    }
    return NULL == reused ? NEXT(fopen)(path, mode) : NEXT(freopen)(path, mode, reused);
}

REPRISE_EXPORT FILE *fopen(const char *path, const char *mode)
{
    return open_stream_for(CALLER, path, mode, NULL);
}

REPRISE_EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    return open_stream_for(CALLER, path, mode, stream);
}

REPRISE_EXPORT int mkostemps(char *path, int suffix_length, int flags)
{
    const int fd = NEXT(mkostemps)(path, suffix_length, flags);
    if (fd >= 0 && NULL != reprise_file_hooks) {
        (void) report(AT_FDCWD, path, CHANGE_CREATED, CALLER);
        reprise_file_hooks->before_reading(AT_FDCWD, path);
    }
    return fd;
}

REPRISE_EXPORT int mkstemps(char *path, int suffix_length)
{
    return mkostemps(path, suffix_length, 0);
}

REPRISE_EXPORT int mkostemp(char *path, int flags)
{
    return mkostemps(path, 0, flags);
}

REPRISE_EXPORT int mkstemp(char *path)
{
    return mkostemps(path, 0, 0);
}

REPRISE_EXPORT char *mkdtemp(char *path)
{
    char *made = NEXT(mkdtemp)(path);
    (void) report(AT_FDCWD, made, CHANGE_CREATED, CALLER);
    return made;
}

REPRISE_EXPORT int truncate(const char *path, off_t size)
{
    const file_state_t file = report(AT_FDCWD, path, CHANGE_OVERWRITE, CALLER);
    return file.is_done ? succeed_if_existed(file) : NEXT(truncate)(path, size);
}

static int rename_for(const void *caller, int from_directory, const char *from, int to_directory,
                      const char *to)
{
    const file_state_t source = report(from_directory, from, CHANGE_REMOVE, caller);
    const file_state_t target =
        report(to_directory, to, source.is_shared ? CHANGE_NAME_SHARED : CHANGE_NAME, caller);

    if (source.is_done) {
        return succeed_if_existed(source);
    }
    return target.is_done ? NEXT(unlinkat)(from_directory, from, 0)
                          : NEXT(renameat)(from_directory, from, to_directory, to);
}

REPRISE_EXPORT int rename(const char *from, const char *to)
{
    return rename_for(CALLER, AT_FDCWD, from, AT_FDCWD, to);
}

REPRISE_EXPORT int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    return rename_for(CALLER, from_directory, from, to_directory, to);
}

static int unlink_for(const void *caller, int directory, const char *path, int flags)
{
    const file_state_t file = report(directory, path, CHANGE_REMOVE, caller);
    return file.is_done ? succeed_if_existed(file) : NEXT(unlinkat)(directory, path, flags);
}

REPRISE_EXPORT int unlink(const char *path)
{
    return unlink_for(CALLER, AT_FDCWD, path, 0);
}

REPRISE_EXPORT int unlinkat(int directory, const char *path, int flags)
{
    return unlink_for(CALLER, directory, path, flags);
}

REPRISE_EXPORT int rmdir(const char *path)
{
    return unlink_for(CALLER, AT_FDCWD, path, AT_REMOVEDIR);
}

REPRISE_EXPORT int remove(const char *path)
{
    const file_state_t file = report(AT_FDCWD, path, CHANGE_REMOVE, CALLER);
    return file.is_done ? succeed_if_existed(file) : NEXT(remove)(path);
}

REPRISE_EXPORT int mkdir(const char *path, mode_t mode)
{
    const file_state_t file = report(AT_FDCWD, path, CHANGE_NAME, CALLER);
    if (file.is_done) {
        return file.existed ? fail_with(EEXIST) : 0;
    }
    return NEXT(mkdir)(path, mode);
}

_Static_assert(sizeof(off_t) == sizeof(off64_t), "the large-file calls are the same calls");
REPRISE_EXPORT int open64(const char *path, int flags, ...) SAME_AS(open);
REPRISE_EXPORT int openat64(int directory, const char *path, int flags, ...) SAME_AS(openat);
REPRISE_EXPORT int creat64(const char *path, mode_t mode) SAME_AS(creat);
REPRISE_EXPORT FILE *fopen64(const char *path, const char *mode) SAME_AS(fopen);
REPRISE_EXPORT FILE *freopen64(const char *path, const char *mode, FILE *stream) SAME_AS(freopen);
REPRISE_EXPORT int mkstemp64(char *path) SAME_AS(mkstemp);
REPRISE_EXPORT int mkostemp64(char *path, int flags) SAME_AS(mkostemp);
REPRISE_EXPORT int mkstemps64(char *path, int suffix_length) SAME_AS(mkstemps);
REPRISE_EXPORT int mkostemps64(char *path, int suffix_length, int flags) SAME_AS(mkostemps);
REPRISE_EXPORT int truncate64(const char *path, off64_t size) SAME_AS(truncate);

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
