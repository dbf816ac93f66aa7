/* What the three files of checkpoints share. checkpoint_calls.c has the calls of reprise.h,
 * resume.c chooses the checkpoint to start from, and checkpoint_log.c ties checkpoints to the log.
 */
#pragma once

#include "lib/log/position.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

/* The checkpoint that a resume or a replay starts from. */
typedef struct {
    checkpoint_t memory; /* its number is 0 if the run starts from the beginning */
    int origin;          /* the checkpoint that this recording began with, or 0 */
} start_point_t;

PESSIMIST_HIDDEN extern start_point_t start_point;

static inline checkpoint_series_t own_series(checkpoint_part_t part)
{
    return (checkpoint_series_t){pessimist.place.directory, pessimist.place.rank, part};
}

/* A position is the log's cursor as a checkpoint stores it, with what else must be the same to
 * replay from there. This is where the rank is now. Valid until the next call. Here and below,
 * `flags` are a position's. */
position_t checkpoint_position(int number, uint64_t checkpoint_job, uint64_t flags);

/* Stores the position, unless an earlier incarnation has, and has snapshots spare what follows. */
void checkpoint_keep_position(const position_t *here);

/* Makes a replay go on from the starting checkpoint. Ends the job if it cannot. */
void checkpoint_seek_start(uint64_t flags);

/* Why a resume cannot repeat what the earlier recording has after the starting checkpoint. */
typedef enum {
    TAIL_UNWANTED,
    TAIL_UNFIT,
    TAIL_UNSYNCED,
    TAIL_INCOMPLETE,
    TAIL_MOVED,
    TAIL_OBSTACLE_COUNT
} tail_obstacle_t;

/* A tail_obstacle_t, or else a higher number that names the earlier recording. */
uint64_t checkpoint_judge_tail(uint64_t flags);

/* Repeats that tail from the kept position of the starting checkpoint, and then records again. */
void checkpoint_follow_tail(void);
