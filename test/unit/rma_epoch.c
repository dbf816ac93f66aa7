/* Every sequence of synchronization calls up to a length, against MPI's rules as a reader would
 * apply them: by looking back over the calls that were accepted. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ompi/mca/osc/pt2pt/core/epoch.h"

typedef enum {
    OPERATE,
    FENCE,
    FENCE_NOPRECEDE,
    FENCE_NOSUCCEED,
    START,
    COMPLETE,
    POST,
    WAIT,
    LOCK,
    UNLOCK,
    LOCK_ALL,
    UNLOCK_ALL,
    CALLS,
} call_t;

enum { DEPTH = 8 };

static call_t history[DEPTH];

static bool make_call(pt2pt_epoch_t *epoch, call_t call)
{
    static const pt2pt_access_t accesses[CALLS] = {
        [START] = PT2PT_ACCESS_START,       [COMPLETE] = PT2PT_ACCESS_START,
        [LOCK] = PT2PT_ACCESS_LOCK,         [UNLOCK] = PT2PT_ACCESS_LOCK,
        [LOCK_ALL] = PT2PT_ACCESS_LOCK_ALL, [UNLOCK_ALL] = PT2PT_ACCESS_LOCK_ALL,
    };
    switch (call) {
    case OPERATE:
        return pt2pt_epoch_operate(epoch);
    case START:
    case LOCK:
    case LOCK_ALL:
        return pt2pt_epoch_open(epoch, accesses[call]);
    case COMPLETE:
    case UNLOCK:
    case UNLOCK_ALL:
        return pt2pt_epoch_close(epoch, accesses[call]);
    case POST:
        return pt2pt_epoch_post(epoch);
    case WAIT:
        return epoch->posted && !(epoch->posted = false);
    default:
        return pt2pt_epoch_fence(epoch, FENCE_NOPRECEDE == call, FENCE_NOSUCCEED == call);
    }
}

static bool is_unmatched(int length, call_t opening, call_t closing)
{
    int open = 0;
    for (int i = 0; i < length; i++) {
        open += (opening == history[i]) - (closing == history[i]);
    }
    return open > 0;
}

static bool is_allowed(int length, call_t call)
{
    int since = length; /* the last synchronization */
    while (since > 0 && OPERATE == history[since - 1]) {
        since--;
    }
    const bool fenced =
        since > 0 && (FENCE == history[since - 1] || FENCE_NOPRECEDE == history[since - 1]);
    const bool fence_used = fenced && since < length;
    const bool started = is_unmatched(length, START, COMPLETE);
    const bool posted = is_unmatched(length, POST, WAIT);
    const bool locked = is_unmatched(length, LOCK, UNLOCK);
    const bool all_locked = is_unmatched(length, LOCK_ALL, UNLOCK_ALL);
    const bool accessing = started || locked || all_locked;

    const bool allowed[CALLS] = {
        [OPERATE] = accessing || fenced,
        [FENCE] = !accessing && !posted,
        [FENCE_NOPRECEDE] = !accessing && !posted && !fence_used,
        [FENCE_NOSUCCEED] = !accessing && !posted,
        [START] = !accessing && !fence_used,
        [COMPLETE] = started,
        [POST] = !posted && !fence_used,
        [WAIT] = posted,
        [LOCK] = !started && !all_locked && !fence_used,
        [UNLOCK] = locked,
        [LOCK_ALL] = !accessing && !fence_used,
        [UNLOCK_ALL] = all_locked,
    };
    return allowed[call];
}

static void explore(pt2pt_epoch_t before, int length)
{
    for (call_t call = 0; call < CALLS && length < DEPTH; call++) {
        pt2pt_epoch_t after = before;
        const bool accepted = make_call(&after, call);
        assert_int_equal(accepted, is_allowed(length, call));
        if (accepted) {
            history[length] = call;
            explore(after, length + 1);
        } else {
            assert_true(after.access == before.access && after.locks == before.locks &&
                        after.posted == before.posted);
        }
    }
}

static void agrees_with_the_rules(void **state)
{
    (void) state;
    explore((pt2pt_epoch_t){0}, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_the_rules)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
