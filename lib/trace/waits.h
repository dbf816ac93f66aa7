/* What each rank was waiting for when its log ends, by the last stall that it noted. */
#pragma once

#include "lib/trace/regions.h"

/* One thing that a rank waits for. */
typedef struct {
    awaited_t what;             /* AWAITED_LOCK_CLAIMANT only among a wait's `locks` */
    int peer;                   /* or -1 for any member of `comm`, or any rank if that is NULL */
    const communicator_t *comm; /* or NULL */
    uint32_t comm_id;
    int tag; /* of a message; for a lock, the rank whose part of the window it is on */
} need_t;

typedef struct {
    bool is_waiting;
    uint64_t since, seen; /* nothing moved between those times, in nanoseconds since 1970 */
    unsigned flags;       /* STALL_NEEDS_ONE and its like */
    trace_region_t region;
    const communicator_t *comm; /* of the named call, or NULL */

    need_t *needs; /* at least one */
    size_t need_count;
    need_t *locks; /* the holders and claimants of its own locks */
    size_t lock_count;
} wait_t;

/* Returns one for each rank. */
wait_t *waits_read(const trace_t *trace);
void waits_free(wait_t *waits, int size);

/* The ranks that could meet a need. Some members may be the waiting rank itself. */
static inline int need_rank_count(const need_t *need, int size)
{
    if (AWAITED_OUTSIDE == need->what || need->peer >= 0) {
        return AWAITED_OUTSIDE != need->what;
    }
    return NULL == need->comm ? size : need->comm->size;
}

static inline int need_rank(const need_t *need, int index)
{
    if (need->peer >= 0) {
        return need->peer;
    }
    return NULL == need->comm ? index : need->comm->members[index];
}
