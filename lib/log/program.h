/* Which program this process runs. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

static inline const char *program_path(void)
{
    static char path[PATH_MAX];
    if ('\0' == path[0]) {
        /* Valgrind leaves the end of its own name behind what it returns. */
        const ssize_t length = readlink("/proc/self/exe", path, sizeof path - 1);
        path[length > 0 ? length : 0] = '\0';
    }
    return path;
}

/* By file name alone, so that a program can be moved, or rebuilt for debugging. */
static inline bool program_is(const char *path)
{
    const char *theirs = strrchr(path, '/');
    const char *ours = strrchr(program_path(), '/');
    return NULL == theirs || NULL == ours || 0 == strcmp(theirs, ours);
}
