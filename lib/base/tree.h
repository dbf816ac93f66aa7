#pragma once

#include <errno.h>
#include <ftw.h>
#include <stdio.h>

static inline int reprise_remove_entry(const char *path, const struct stat *status, int type,
                                       struct FTW *walk)
{
    (void) status, (void) type, (void) walk;
    return 0 == remove(path) || ENOENT == errno ? 0 : -1;
}

/* Removes a file, or a directory and all in it, following no link. Returns 0, or -1 with errno. */
static inline int reprise_remove_tree(const char *path)
{
    return nftw(path, reprise_remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
