/* The program's descriptors, as of the place that it has reached. */
#pragma once

#include <sys/stat.h>

#include "lib/kernel/state.h"
#include "lib/undo/undo.h"

#pragma GCC visibility push(hidden)

/* The numbers are part of the log format. */
typedef enum {
    FD_NONE,     /* closed, or the runtime's */
    FD_FILE,     /* a file or directory */
    FD_APPEND,   /* a file whose writes go to its end */
    FD_STREAM,   /* a pipe or terminal, which gives each byte once */
    FD_DEVICE,   /* such as /dev/null and /dev/urandom */
    FD_INPUT,    /* a large file that is only read; see inputs.c */
    FD_STDOUT,   /* the launcher's; writes are not logged, and the keeper shows them once */
    FD_STDERR,   /* the same */
    FD_IDLE,     /* a socket or the like, that nothing has been done with */
    FD_UNLOGGED, /* the same, once something has */
    FD_OVERLAY,  /* a replay opened it, and its recording did not */
} fd_kind_t;

typedef struct {
    fd_kind_t kind;
    int recorded;       /* its number in the log */
    int flags;          /* of the call that opened it */
    uint32_t opened_by; /* that call's key */
    bool is_stand_in;   /* in a replay, the real descriptor only holds the number */
    bool is_stdin;      /* the launcher's, or a copy */
    char *path;         /* absolute; known in a replay, and for FD_INPUT */
    int64_t offset;
    bool knows_offset; /* it is the real one: only plain calls on this descriptor have moved that */
    struct input *input;
    bool has_written; /* for preserved.c */

    uint64_t opening; /* copies have the same */
    bool has_copies;  /* or has had */
    /* These are for changes.c. */
    undo_file_t *undo, *undo_inode;
    unsigned undo_interval, pipe_interval;
} descriptor_t;

/* The `content` of a call that opens a file has its kind in the low byte, and then its size. */
enum { CONTENT_KIND_BITS = 8 };

static inline fd_kind_t content_kind(uint64_t content)
{
    return (fd_kind_t) (content & ((1 << CONTENT_KIND_BITS) - 1));
}

extern descriptor_t descriptor_table[MOST_DESCRIPTORS + 1];

/* Never NULL. The kind is FD_NONE for a number that is out of range. */
static inline descriptor_t *descriptors_at(int fd)
{
    return &descriptor_table[(unsigned) fd < MOST_DESCRIPTORS ? fd : MOST_DESCRIPTORS];
}

static inline bool fd_kind_is_output(fd_kind_t kind)
{
    return FD_STDOUT == kind || FD_STDERR == kind;
}

static inline bool fd_kind_is_file(fd_kind_t kind)
{
    return FD_FILE == kind || FD_APPEND == kind;
}

static inline bool descriptor_is_written(const descriptor_t *descriptor)
{
    return fd_kind_is_file(descriptor->kind) && O_RDONLY != (descriptor->flags & O_ACCMODE);
}

/* Takes over what is open when logging starts. */
void descriptors_start(void);
/* No descriptor of the program's is as high. */
int descriptors_limit(void);
bool descriptors_is_high(int fd);
uint32_t descriptors_key(const call_t *call, int fd);
/* A path that the file has now. False if it has none, or none that can be found. */
bool descriptors_name(int fd, char path[PATH_MAX]);
/* Replaces a path that the file has or had by another that it has. It looks beside that one, and
 * where the program has made links. */
bool descriptors_find_other_name(const struct stat *file, char path[PATH_MAX]);
/* A phrase for when that fails. */
#define UNKNOWN_NAME "an open file that is left with a name in an unknown directory"
/* The `content` for a descriptor that `call` has just made. */
uint64_t descriptors_classify(const call_t *call, int fd, bool *is_directory);
/* Brings the table up to date with a call that has been made or answered. */
void descriptors_apply(const call_t *call, long result);
/* A child is about to share them. */
void descriptors_share(void);
/* The real offset, or an error. */
int64_t descriptors_offset(int fd);
/* Notes in shared memory whose the call's new descriptors are. */
void descriptors_claim(const call_t *call, long result);
/* A copy among the runtime's descriptors, out of the program's way; or an error. */
long descriptors_copy_high(int fd, bool closes_on_exec);
/* Moves the call's new descriptors there, and returns its new result. */
long descriptors_lift(const call_t *call, long result);
/* Our own copy of the launcher's stream of that kind. */
int descriptors_output(fd_kind_t kind);
void descriptors_save_outputs(void);
/* Calls `visit` for each descriptor that is really open. */
void descriptors_visit(void (*visit)(int fd));

#pragma GCC visibility pop
