/* The lock on one process's part of a window. It is granted in the order of asking, so a stream of
 * shared locks cannot starve an exclusive one.
 *
 * There is one exception. MPI_Win_lock_all takes each lock only on first use, and so in no fixed
 * order: two such epochs, each queued behind an exclusive claim that waits for the other, would
 * deadlock. Their claims therefore overtake the queue whenever the lock is shared. An origin that
 * overtook someone queues once in the ordinary way before its next MPI_Win_lock_all, while it holds
 * nothing, so it overtakes no claim twice. */
#pragma once

#include "lib/base/list.h"

typedef enum {
    PT2PT_CLAIM_SHARED,
    PT2PT_CLAIM_EXCLUSIVE,
    PT2PT_CLAIM_OVERTAKING, /* shared as well */
} pt2pt_claim_kind_t;

/* One origin's standing with the lock. Begins zeroed. */
typedef struct {
    enum { PT2PT_CLAIM_IDLE, PT2PT_CLAIM_WAITING, PT2PT_CLAIM_HELD } state;
    pt2pt_claim_kind_t kind;
    bool overtook; /* for the caller to clear */
    reprise_list_t in_queue, in_overtakers;
} pt2pt_claim_t;

typedef struct {
    size_t holders;
    bool exclusive;
    reprise_list_t queue;
    reprise_list_t overtakers; /* those in the queue that may overtake */
} pt2pt_lock_t;

void pt2pt_lock_init(pt2pt_lock_t *lock);

/* Grants an idle claim, or queues it and returns false. */
bool pt2pt_lock_acquire(pt2pt_lock_t *lock, pt2pt_claim_t *claim, pt2pt_claim_kind_t kind);

void pt2pt_lock_release(pt2pt_lock_t *lock, pt2pt_claim_t *claim);

/* Grants a queued claim, if one can be. After a release, call it until it returns NULL. */
pt2pt_claim_t *pt2pt_lock_grant_next(pt2pt_lock_t *lock);
