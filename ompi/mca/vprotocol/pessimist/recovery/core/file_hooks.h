/* How the preloaded libreprise_files tells recovery of changes that the program is about to make to
 * files. It must be preloaded to come before the C library, so it cannot be part of the component.
 */
#pragma once

#include <stdbool.h>

#define FILE_HOOKS_LIBRARY "libreprise_files.so"
#define FILE_HOOKS_SYMBOL "reprise_file_hooks" /* a `const file_hooks_t *`, NULL at first */

typedef enum { CHANGE_APPEND, CHANGE_OVERWRITE, CHANGE_NAME } change_t;

typedef struct {
    /* `caller` is the code that asked. Returns true if an earlier incarnation has made this change
     * to a file that other ranks write too, so that making it again would destroy their work. */
    bool (*before_change)(int directory, const char *path, change_t change, const void *caller);
    /* Discards what is appended through `fd` until the rank has caught up. */
    void (*mute)(int fd);
} file_hooks_t;
