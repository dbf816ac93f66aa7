/* libreprise_files: reports each call that may change a file, and then makes it. Writes need no
 * report, since the file was reported when it was opened. */
#undef _FORTIFY_SOURCE /* its inline open() would collide with ours */

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ompi/mca/common/reprise/export.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/file_hooks.h"

/* The C library's headers give parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

#define NEXT(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))
#define CALLER __builtin_return_address(0)
#define SAME_AS(function) __attribute__((alias(#function)))

REPRISE_EXPORT const file_hooks_t *reprise_file_hooks;

static bool is_done(int directory, const char *path, change_t change, const void *caller)
{
    return NULL != reprise_file_hooks && NULL != path &&
           reprise_file_hooks->before_change(directory, path, change, caller);
}

static int open_for(const void *caller, int directory, const char *path, int flags, mode_t mode)
{
    const bool changes = O_RDONLY != (flags & O_ACCMODE) || 0 != (flags & (O_CREAT | O_TRUNC));
    const bool appends = O_APPEND == (flags & (O_APPEND | O_TRUNC));
    const bool done = changes && O_TMPFILE != (flags & O_TMPFILE) &&
                      is_done(directory, path, appends ? CHANGE_APPEND : CHANGE_OVERWRITE, caller);
    const int fd = NEXT(openat)(directory, path, done ? flags & ~(O_TRUNC | O_EXCL) : flags, mode);

    if (done && fd >= 0 && 0 != (flags & O_APPEND)) {
        reprise_file_hooks->mute(fd);
    }
    return fd;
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

static FILE *open_stream_for(const void *caller, const char *path, const char *mode, FILE *reused)
{
    const bool appends = 'a' == mode[0];
    const bool done = ('r' != mode[0] || NULL != strchr(mode, '+')) &&
                      is_done(AT_FDCWD, path, appends ? CHANGE_APPEND : CHANGE_OVERWRITE, caller);

    if (done && 'w' == mode[0] && 0 == access(path, F_OK)) {
        mode = "r+";
    }
    FILE *stream = NULL == reused ? NEXT(fopen)(path, mode) : NEXT(freopen)(path, mode, reused);
    if (done && appends && NULL != stream) {
        reprise_file_hooks->mute(fileno(stream));
    }
    return stream;
}

REPRISE_EXPORT FILE *fopen(const char *path, const char *mode)
{
    return open_stream_for(CALLER, path, mode, NULL);
}

REPRISE_EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    return open_stream_for(CALLER, path, mode, stream);
}

REPRISE_EXPORT int truncate(const char *path, off_t size)
{
    return is_done(AT_FDCWD, path, CHANGE_OVERWRITE, CALLER) ? 0 : NEXT(truncate)(path, size);
}

static int rename_for(const void *caller, int from_directory, const char *from, int to_directory,
                      const char *to)
{
    const bool source_done = is_done(from_directory, from, CHANGE_NAME, caller);
    const bool target_done = is_done(to_directory, to, CHANGE_NAME, caller);

    if (target_done && !source_done) {
        return NEXT(unlinkat)(from_directory, from, 0);
    }
    return target_done ? 0 : NEXT(renameat)(from_directory, from, to_directory, to);
}

REPRISE_EXPORT int rename(const char *from, const char *to)
{
    return rename_for(CALLER, AT_FDCWD, from, AT_FDCWD, to);
}

REPRISE_EXPORT int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    return rename_for(CALLER, from_directory, from, to_directory, to);
}

REPRISE_EXPORT int unlink(const char *path)
{
    return is_done(AT_FDCWD, path, CHANGE_NAME, CALLER) ? 0 : NEXT(unlink)(path);
}

REPRISE_EXPORT int unlinkat(int directory, const char *path, int flags)
{
    return is_done(directory, path, CHANGE_NAME, CALLER) ? 0
                                                         : NEXT(unlinkat)(directory, path, flags);
}

REPRISE_EXPORT int remove(const char *path)
{
    return is_done(AT_FDCWD, path, CHANGE_NAME, CALLER) ? 0 : NEXT(remove)(path);
}

REPRISE_EXPORT int mkdir(const char *path, mode_t mode)
{
    return is_done(AT_FDCWD, path, CHANGE_NAME, CALLER) ? 0 : NEXT(mkdir)(path, mode);
}

REPRISE_EXPORT int rmdir(const char *path)
{
    return is_done(AT_FDCWD, path, CHANGE_NAME, CALLER) ? 0 : NEXT(rmdir)(path);
}

_Static_assert(sizeof(off_t) == sizeof(off64_t), "the large-file calls are the same calls");
REPRISE_EXPORT int open64(const char *path, int flags, ...) SAME_AS(open);
REPRISE_EXPORT int openat64(int directory, const char *path, int flags, ...) SAME_AS(openat);
REPRISE_EXPORT int creat64(const char *path, mode_t mode) SAME_AS(creat);
REPRISE_EXPORT FILE *fopen64(const char *path, const char *mode) SAME_AS(fopen);
REPRISE_EXPORT FILE *freopen64(const char *path, const char *mode, FILE *stream) SAME_AS(freopen);
REPRISE_EXPORT int truncate64(const char *path, off64_t size) SAME_AS(truncate);

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
