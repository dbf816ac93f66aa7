/* Origins take the locks of a few targets, in seeded interleavings, as osc/pt2pt has them do it.
 * Locks must exclude, nobody may deadlock, and no claim may be passed more than lock.h allows. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "ompi/mca/osc/pt2pt/core/lock.h"

enum { ORIGINS = 5, TARGETS = 3, RUNS = 300, MOVES = 2000, NOWHERE = -1 };

typedef struct {
    pt2pt_claim_t claims[TARGETS];
    enum { RESTING, SINGLE, ALL } epoch;
    int waits_at;
    int passed_by[ORIGINS]; /* how often, since it began to wait */
    long asked_at;
} origin_t;

static pt2pt_lock_t locks[TARGETS];
static origin_t origins[ORIGINS];
static unsigned short random_state[3];
static long now, overtakings;

static int random_below(int limit)
{
    return (int) (nrand48(random_state) % limit);
}

static void on_grant(int who, int target)
{
    const pt2pt_claim_t *claim = &origins[who].claims[target];
    assert_int_equal(claim->state, PT2PT_CLAIM_HELD);
    origins[who].waits_at = NOWHERE;

    for (origin_t *other = origins; other < origins + ORIGINS; other++) {
        const pt2pt_claim_t *theirs = &other->claims[target];
        if (theirs != claim && PT2PT_CLAIM_HELD == theirs->state) {
            assert_int_not_equal(claim->kind, PT2PT_CLAIM_EXCLUSIVE);
            assert_int_not_equal(theirs->kind, PT2PT_CLAIM_EXCLUSIVE);
        }
        if (other->waits_at == target && other->asked_at < origins[who].asked_at) {
            assert_int_equal(claim->kind, PT2PT_CLAIM_OVERTAKING);
            assert_int_equal(++other->passed_by[who], 1);
            overtakings++;
        }
    }
}

static void ask(int who, int target, pt2pt_claim_kind_t kind)
{
    origin_t *origin = &origins[who];
    origin->waits_at = target;
    origin->asked_at = now++;
    memset(origin->passed_by, 0, sizeof origin->passed_by);
    if (pt2pt_lock_acquire(&locks[target], &origin->claims[target], kind)) {
        on_grant(who, target);
    }
}

static void release_all(origin_t *origin)
{
    origin->epoch = RESTING;
    for (int target = 0; target < TARGETS; target++) {
        if (PT2PT_CLAIM_HELD == origin->claims[target].state) {
            pt2pt_lock_release(&locks[target], &origin->claims[target]);
        }
        for (pt2pt_claim_t *next = NULL; NULL != (next = pt2pt_lock_grant_next(&locks[target]));) {
            on_grant((int) ((size_t) ((char *) next - (char *) origins) / sizeof *origins), target);
        }
    }
}

static void begin_lock_all(int who)
{
    origin_t *origin = &origins[who];
    for (int target = 0; target < TARGETS; target++) {
        if (origin->claims[target].overtook) {
            origin->claims[target].overtook = false;
            origin->epoch = SINGLE;
            ask(who, target, PT2PT_CLAIM_SHARED);
            return;
        }
    }
    origin->epoch = ALL;
    ask(who, who % TARGETS, PT2PT_CLAIM_SHARED);
}

static void move(int who)
{
    origin_t *origin = &origins[who];
    const int target = random_below(TARGETS);
    if (RESTING == origin->epoch && 0 == random_below(2)) {
        begin_lock_all(who);
    } else if (RESTING == origin->epoch) {
        origin->epoch = SINGLE;
        ask(who, target, 0 == random_below(3) ? PT2PT_CLAIM_SHARED : PT2PT_CLAIM_EXCLUSIVE);
    } else if (ALL == origin->epoch && PT2PT_CLAIM_IDLE == origin->claims[target].state) {
        ask(who, target, PT2PT_CLAIM_OVERTAKING);
    } else {
        release_all(origin);
    }
}

static int someone_not_waiting(void)
{
    const int first = random_below(ORIGINS);
    for (int i = 0; i < ORIGINS; i++) {
        if (NOWHERE == origins[(first + i) % ORIGINS].waits_at) {
            return (first + i) % ORIGINS;
        }
    }
    fail_msg("deadlock at %ld", now);
    return first;
}

static void interleavings_are_safe_and_fair(void **state)
{
    (void) state;
    for (int run = 0; run < RUNS; run++) {
        for (int target = 0; target < TARGETS; target++) {
            pt2pt_lock_init(&locks[target]);
        }
        for (int who = 0; who < ORIGINS; who++) {
            origins[who] = (origin_t){.waits_at = NOWHERE};
        }
        for (int i = 0; i < MOVES; i++) {
            move(someone_not_waiting());
        }
    }
    assert_true(overtakings > RUNS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(interleavings_are_safe_and_fair)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
