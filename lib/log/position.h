/* Where a rank's log stood at a checkpoint, and what else must be the same to replay from there. */
#pragma once

#include "lib/log/checkpoint.h"

/* The tag of an EVENT_MARK. The first two have the checkpoint's number as their value. */
enum { MARK_TAG_CHECKPOINT, MARK_TAG_RESTORE, MARK_TAG_OUTCOME };

enum {
    POSITION_IS_ORIGIN = 1,  /* the recording began by restoring this checkpoint */
    POSITION_HAS_EPOCHS = 2, /* an RMA epoch was open, whose state no checkpoint holds */
    POSITION_LACKS_TAIL = 4, /* the earlier recording's is still being copied */
    POSITION_HAS_MOVES = 8,  /* the log counts a shared file pointer from an earlier place */
};

typedef struct {
    uint64_t calls, receives, matches, readings; /* how many came before */
    uint64_t checkpoint_job;                     /* tells it from others of its number */
    uint64_t boot;                               /* tells this boot of this machine from others */
    uint64_t flags;
} position_head_t;

typedef struct {
    uint64_t context;
    uint32_t id;
    int32_t collective_tag; /* the next for a nonblocking collective */
} position_comm_t;

typedef struct {
    position_head_t head;
    const position_comm_t *comms; /* those that exist, by id */
    size_t comm_count;
    const uint64_t *sent; /* how many messages, by receiver */

    checkpoint_t file; /* its job, size and number are filled in for writing too */
} position_t;

/* Returns 0 or an errno value. */
int position_write(const char *directory, int rank, const position_t *position);

bool position_read(const char *directory, int rank, int number, position_t *position,
                   log_error_t *error);
void position_close(position_t *position);

/* Whether the same communicators exist, and no RMA epoch is open. */
bool position_fits(const position_t *one, const position_t *other);
