#include "ompi/mca/osc/pt2pt/core/lock.h"

#include "lib/base/invariant.h"

void pt2pt_lock_init(pt2pt_lock_t *lock)
{
    *lock = (pt2pt_lock_t){0};
    reprise_list_init(&lock->queue);
    reprise_list_init(&lock->overtakers);
}

static bool is_shared(const pt2pt_lock_t *lock)
{
    return 0 != lock->holders && !lock->exclusive;
}

static bool has_room_for(const pt2pt_lock_t *lock, const pt2pt_claim_t *claim)
{
    return 0 == lock->holders || (is_shared(lock) && PT2PT_CLAIM_EXCLUSIVE != claim->kind);
}

static void grant(pt2pt_lock_t *lock, pt2pt_claim_t *claim)
{
    lock->holders++;
    lock->exclusive = PT2PT_CLAIM_EXCLUSIVE == claim->kind;
    claim->state = PT2PT_CLAIM_HELD;
}

bool pt2pt_lock_acquire(pt2pt_lock_t *lock, pt2pt_claim_t *claim, pt2pt_claim_kind_t kind)
{
    const bool first = reprise_list_is_empty(&lock->queue);
    const bool overtaking = PT2PT_CLAIM_OVERTAKING == kind;

    REPRISE_ASSERT(PT2PT_CLAIM_IDLE == claim->state);
    claim->kind = kind;
    if (first ? has_room_for(lock, claim) : overtaking && is_shared(lock)) {
        claim->overtook |= !first;
        grant(lock, claim);
        return true;
    }

    claim->state = PT2PT_CLAIM_WAITING;
    reprise_list_append(&lock->queue, &claim->in_queue);
    if (overtaking) {
        reprise_list_append(&lock->overtakers, &claim->in_overtakers);
    }
    return false;
}

void pt2pt_lock_release(pt2pt_lock_t *lock, pt2pt_claim_t *claim)
{
    REPRISE_ASSERT(PT2PT_CLAIM_HELD == claim->state && lock->holders > 0);
    lock->holders--;
    claim->state = PT2PT_CLAIM_IDLE;
}

pt2pt_claim_t *pt2pt_lock_grant_next(pt2pt_lock_t *lock)
{
    if (reprise_list_is_empty(&lock->queue)) {
        return NULL;
    }

    pt2pt_claim_t *claim = REPRISE_CONTAINER_OF(lock->queue.next, pt2pt_claim_t, in_queue);
    if (!has_room_for(lock, claim)) {
        if (!is_shared(lock) || reprise_list_is_empty(&lock->overtakers)) {
            return NULL;
        }
        claim = REPRISE_CONTAINER_OF(lock->overtakers.next, pt2pt_claim_t, in_overtakers);
        claim->overtook = true;
    }

    reprise_list_remove(&claim->in_queue);
    if (PT2PT_CLAIM_OVERTAKING == claim->kind) {
        reprise_list_remove(&claim->in_overtakers);
    }
    grant(lock, claim);
    return claim;
}
