/* Noting where the logger is at a checkpoint, and taking it back there. */
#pragma once

#include "lib/log/position.h"

/* Where this rank is now. Valid until the next call. Here and below, `flags` are a position's. */
position_t bookmark_here(int number, uint64_t checkpoint_job, uint64_t flags);

/* Stores the position, unless an earlier incarnation has, and has snapshots spare what follows. */
void bookmark_keep(const position_t *here);

/* Makes a replay go on from the source checkpoint. Ends the job if it cannot. */
void bookmark_seek(uint64_t flags);

/* Why a resume cannot repeat what the earlier recording has after the source checkpoint. */
typedef enum {
    TAIL_UNWANTED,
    TAIL_UNFIT,
    TAIL_UNSYNCED,
    TAIL_INCOMPLETE,
    TAIL_OBSTACLE_COUNT
} tail_obstacle_t;

/* A tail_obstacle_t, or else a higher number that names the earlier recording. */
uint64_t bookmark_judge_tail(uint64_t flags);

/* Repeats that tail from the kept position of the source checkpoint, and then records again. */
void bookmark_follow_tail(void);
