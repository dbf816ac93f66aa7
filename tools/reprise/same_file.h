#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* False if either path leads nowhere. */
static inline bool is_same_file(const char *path, const char *other_path)
{
    struct stat one;
    struct stat other;
    return 0 == stat(path, &one) && 0 == stat(other_path, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}
