/* What ranks and keepers say to each other. A rank hands every letter to its keeper, and keepers
 * outlive failures, so letters between two ranks arrive in order, though perhaps at a later
 * incarnation than the one that they were meant for. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    /* From rank to rank. */
    LETTER_DETACHED,        /* the sender has stopped all traffic with the receiver */
    LETTER_UNFINISHED,      /* `numbers` is part of the receipt that follows */
    LETTER_RECEIPT,         /* `value` messages have arrived */
    LETTER_SNAPSHOT_WANTED, /* the sender's log is filling up */
    LETTER_MAY_TRIM,        /* the sender's snapshot holds the first `value` messages */

    /* To a keeper, from its own rank unless noted. */
    LETTER_SNAPSHOT_READY, /* from the snapshot, whose pid is `value` */
    LETTER_RUNNING,        /* since the time `value` */
    LETTER_CAUGHT_UP,      /* at the event `value` */
    LETTER_FINISHED,       /* in MPI_Finalize; `value` is 1 if its snapshot is there too */
    LETTER_OBSTRUCTED,     /* from any rank to keeper 0: `value` is an obstacle_t */
    LETTER_RESENT,         /* from any rank: `value` bytes go out again */
    LETTER_SUBTREE_STATE,  /* from a keeper: `value` is 1 if all ranks under it have finished */
    LETTER_RELEASE,        /* from a keeper: every rank has finished */
    LETTER_KILL,           /* from `reprise kill` */
} letter_kind_t;

/* Why a rank takes no snapshots. */
typedef enum { OBSTACLE_THREADS, OBSTACLE_PIPE, OBSTACLE_FORK, OBSTACLE_NONE } obstacle_t;

enum { LETTER_FIRST_FOR_KEEPER = LETTER_SNAPSHOT_READY, LETTER_MOST_NUMBERS = 512 };

typedef struct {
    uint32_t kind;
    int32_t from, to;
    uint32_t from_incarnation, to_incarnation;
    uint32_t count; /* of `numbers` */
    uint64_t value;
    uint64_t numbers[LETTER_MOST_NUMBERS];
} letter_t;

#define LETTER_HEAD_SIZE offsetof(letter_t, numbers)

static inline size_t letter_size(const letter_t *letter)
{
    return LETTER_HEAD_SIZE + letter->count * sizeof *letter->numbers;
}
