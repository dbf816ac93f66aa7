#include "ompi/mca/vprotocol/pessimist/engine/lock_order.h"

#include <pthread.h>

#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
#include "ompi/mca/vprotocol/pessimist/engine/standstill.h"

enum { MOST_UNWRITTEN = 1024, SPINS_BEFORE_NAP = 300, SECONDS_IDLE = 1 };

/* Locks that one thread takes in a row, with one result. */
typedef struct {
    actor_t *actor;
    int32_t result;
    uint32_t count;
} run_t;

static struct {
    pthread_mutex_t lock; /* it comes after the serializer's */
    atomic_bool has_ended;

    /* Noting takes only this file's lock, so that no thread waits for another's MPI call. */
    run_t unwritten[MOST_UNWRITTEN];
    atomic_size_t unwritten_count;

    run_t *runs; /* recorded ones */
    size_t place, count, capacity, taken_already;
    actor_t *_Atomic next; /* that of the run at `place`, or NULL if there is none to follow */
} order = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool continues(const run_t *run, const actor_t *actor, int result)
{
    return actor == run->actor && result == run->result && run->count < UINT32_MAX;
}

void lock_order_clear(void)
{
    order.place = order.count = order.taken_already = 0;
    order.next = NULL;
    if (mode_policy()->writes_log) {
        order.unwritten_count = 0;
    }
    /* A rank that is restored for a replay has taken those, and its recording wrote them later. */
    for (size_t i = 0; i < order.unwritten_count; i++) {
        order.taken_already += order.unwritten[i].count;
    }
}

void lock_order_add(const event_t *event)
{
    run_t *last = 0 == order.count ? NULL : &order.runs[order.count - 1];

    if (order.taken_already > 0) {
        order.taken_already--;
        return;
    }
    if (NULL != last && event->comm == last->actor->name &&
        continues(last, last->actor, event->peer)) {
        last->count++;
        return;
    }
    if (order.count == order.capacity) {
        order.capacity = 2 * order.capacity + 256;
        order.runs = reprise_must_have(reallocarray(order.runs, order.capacity, sizeof(run_t)));
    }
    order.runs[order.count++] = (run_t){actors_named(event->comm), event->peer, 1};
    order.next = order.runs[0].actor;
}

void lock_order_set_logged(bool is_logged)
{
    order.has_ended = !is_logged;
}

bool lock_order_is_followed(void)
{
    return NULL != order.next;
}

bool lock_order_is_kept(void)
{
    return !order.has_ended && (lock_order_is_followed() || mode_policy()->writes_log);
}

void lock_order_flush(void)
{
    if (0 == order.unwritten_count || !mode_policy()->writes_log) {
        return;
    }
    reprise_lock();
    (void) pthread_mutex_lock(&order.lock);
    for (size_t i = 0; i < order.unwritten_count && !order.has_ended; i++) {
        const run_t *run = &order.unwritten[i];
        for (uint32_t left = run->count; left > 0; left--) {
            event_writer_append(
                matches_writer(),
                (event_t){.kind = EVENT_LOCK, .comm = run->actor->name, .peer = run->result});
        }
    }
    order.unwritten_count = 0;
    (void) pthread_mutex_unlock(&order.lock);
    reprise_unlock();
}

static void give_up(const standstill_t *still)
{
    static bool has_warned;

    (void) pthread_mutex_lock(&order.lock);
    const actor_t *awaited = atomic_exchange(&order.next, NULL);
    (void) pthread_mutex_unlock(&order.lock);
    if (NULL != awaited) {
        divergence_in_data(&has_warned,
                           "after event %" PRIu64 ", thread %" PRIu32
                           " has not taken the lock that "
                           "it took next in the recording, so locks are now left to chance.%s",
                           call_log_events(), awaited->name,
                           still->idle > 0 ? ""
                                           : " If it only needs more time, raise "
                                             "vprotocol_pessimist_patience.");
    }
}

static bool must_wait(const actor_t *me)
{
    const actor_t *next = order.next;
    return NULL != next && me != next && !order.has_ended;
}

bool lock_order_await(int *result)
{
    actor_t *me = actors_self();

    for (unsigned spins = 0; must_wait(me); spins++) {
        if (spins >= SPINS_BEFORE_NAP) {
            me->is_at_lock = true;
            actors_nap();
            const standstill_t *still = standstill_watch();
            if (still->idle >= SECONDS_IDLE || standstill_is_long(still)) {
                give_up(still);
            }
        }
    }
    atomic_store_explicit(&me->is_at_lock, false, memory_order_relaxed);
    if (me != order.next) {
        return false;
    }
    *result = order.runs[order.place].result;
    return true;
}

/* The caller holds order.lock. */
static void pass(void)
{
    standstill_note_activity();
    if (0 == --order.runs[order.place].count) {
        actor_t *next = ++order.place < order.count ? order.runs[order.place].actor : NULL;
        order.next = next;
        if (NULL != next) {
            actors_wake(next);
        }
    }
}

/* The caller holds order.lock. False if there is no room. */
static bool remember(actor_t *me, int result)
{
    const size_t count = order.unwritten_count;

    if (count > 0 && continues(&order.unwritten[count - 1], me, result)) {
        order.unwritten[count - 1].count++;
    } else if (count < MOST_UNWRITTEN) {
        order.unwritten[count] = (run_t){me, result, 1};
        order.unwritten_count = count + 1;
    } else {
        return false;
    }
    return true;
}

void lock_order_note(int result)
{
    actor_t *me = actors_self();

    /* The thread may have been waiting for the lock when a checkpoint was saved. */
    (void) lock_order_await(&(int){0});
    for (bool is_noted = false; !is_noted;) {
        (void) pthread_mutex_lock(&order.lock);
        is_noted = true;
        if (me == order.next) {
            pass();
        } else if (NULL == order.next && mode_policy()->writes_log) {
            is_noted = remember(me, result);
        }
        (void) pthread_mutex_unlock(&order.lock);
        if (!is_noted) {
            lock_order_flush();
        }
    }
}
