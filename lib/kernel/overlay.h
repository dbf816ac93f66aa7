/* What the files of the overlay share, with each other and with routes.c. All paths are absolute,
 * and the caller frees those that are returned. */
#pragma once

#include <sys/stat.h>

#include "lib/kernel/files.h"

#pragma GCC visibility push(hidden)

static inline bool path_is_below(const char *path, const char *directory)
{
    const size_t length = strlen(directory);
    return 0 == strncmp(path, directory, length) && ('/' == path[length] || '\0' == path[length]);
}

/* Devices and the kernel's own files hold no results. */
static inline bool path_is_special(const char *path)
{
    return path_is_below(path, "/proc") || path_is_below(path, "/sys") ||
           (path_is_below(path, "/dev") && !path_is_below(path, "/dev/shm"));
}

/* The type of what has the name, or 0. */
static inline mode_t path_type(const char *path)
{
    struct stat status;
    return 0 == lstat(path, &status) ? status.st_mode & S_IFMT : 0;
}

/* links.c */

/* Which links count, besides the kernel's, such as /proc/self/cwd. */
typedef enum { LINKS_NONE, LINKS_REAL, LINKS_OVERLAID } links_view_t;

typedef struct {
    char *path; /* without links or dots; NULL if there are too many links */
    int links;
    bool has_absolute_link;
} followed_t;

/* `path` is relative to `base`, which has no links. */
followed_t links_follow(const char *base, const char *path, bool follows_last, links_view_t view);
/* The target of a real link, or NULL. */
char *links_read(const char *path);
/* The path of a descriptor's file or directory, or NULL. */
char *links_name_of(int fd);

/* overlay.c. The paths that these take have been through links_follow. */

/* What a call's file starts with in the upper directory. */
typedef enum {
    COPY_NOTHING,
    COPY_FILE,        /* the real one, if the name leads to an ordinary file */
    COPY_TARGET,      /* whatever the name leads to */
    COPY_NAME,        /* whatever has the name, even a link */
    COPY_UNLESS_LINK, /* the same, but for a link */
} copy_t;

/* What a name may be in the upper directory. */
enum { MAY_BE_FILE = 1, MAY_BE_DIRECTORY = 2 };

/* The program's working directory. */
const char *overlay_directory(void);
void overlay_enter(const char *directory);
/* The target of the link that the replay sees there, or NULL. */
char *overlay_read_link(const char *path);
/* Where a call finds a file that it leaves alone. */
char *overlay_place_to_read(const char *path);
/* If `original` is NULL, it is whatever the real file holds today. */
char *overlay_place_to_change(const char *path, copy_t copy, const original_t *original);
/* Whether overlay_skip has been called. */
bool overlay_has_skipped(void);
/* Whether the file at that place began with bytes that may not be its original's. */
bool overlay_is_unverified(const char *place);
/* Gives the path's file the name that says so, or the plain one. */
void overlay_set_unverified(const char *path, bool is_unverified);
/* Clears what a logged call cannot have found at that path, or on the way to it. If the name was a
 * link, `target` is its target, and otherwise NULL. */
void overlay_make_way(const char *path, unsigned may_be, const char *target);
void overlay_white_out(const char *path);

#pragma GCC visibility pop
