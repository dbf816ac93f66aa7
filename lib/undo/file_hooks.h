/* How the preloaded libreprise_files tells recovery of what the program is about to do to files. It
 * must be preloaded to come before the C library, so it cannot be part of the component. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define FILE_HOOKS_LIBRARY "libreprise_files.so"
#define FILE_HOOKS_SYMBOL "reprise_file_hooks" /* a `const file_hooks_t *`, NULL at first */

typedef enum {
    CHANGE_APPEND,
    CHANGE_OVERWRITE,
    CHANGE_NAME,        /* the name is about to get another file, or its first */
    CHANGE_NAME_SHARED, /* the same, and that file is shared */
    CHANGE_REMOVE,      /* the name is about to lose its file */
    CHANGE_CREATED,     /* the file has just been made, under a name not known before */
} change_t;

typedef struct {
    bool is_shared; /* other ranks write the file too */
    bool is_done;   /* by an earlier incarnation; doing it again would destroy their work */
    bool existed;   /* when the change was first made */
} file_state_t;

typedef struct {
    /* `caller` is the code that asked. */
    file_state_t (*before_change)(int directory, const char *path, change_t change,
                                  const void *caller);
    void (*before_reading)(int directory, const char *path);

    /* Whether an earlier incarnation has done the same to a shared file, and that must stand. */
    bool (*is_written)(int fd);
    bool (*is_truncated)(int fd);
    /* The size that the program is to see, of an ordinary file whose true one is `size`. */
    off_t (*settle_size)(int fd, off_t size);

    /* See mute.h. */
    void (*mute)(int fd);
    int (*open_sink)(void);
} file_hooks_t;
