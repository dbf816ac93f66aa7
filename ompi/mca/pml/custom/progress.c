#include "ompi/mca/pml/custom/progress.h"

#include <sched.h>
#include <time.h>

#include "ompi/mca/pml/custom/btl.h"
#include "ompi/mca/pml/custom/dump.h"
#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/inbox.h"
#include "ompi/mca/pml/custom/node.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/single_copy.h"

enum {
    /* A wait polls the rings itself, and gives the rest of Open MPI one turn in this many. */
    TURNS_PER_HOST_TURN = 64,
    TURNS_PER_BTL_TURN = 4,
    POLLS_PER_PATROL = 64,
    /* Calls that complete at once look at the BTLs this seldom, because that is a system call. */
    CALLS_PER_BTL_TURN = 16,

    /* Idle turns before a wait yields. Even a rank with its own core does, in case it is wrong. */
    PATIENCE = 4096,
    PATIENCE_WITH_THREADS = 128,
    /* A program that polls may be computing in between, so it yields seldom and never sleeps. */
    IDLE_POLLS_PER_YIELD = 256,
    YIELDS_BEFORE_SLEEP = 256,
    /* Only rings can wake a sleeper, so this bounds the delay for everything else. */
    SLEEP_STEP_NS = 10000,
    LONGEST_SLEEP_NS = 1000000,
};

/* Threads share these without the lock. A lost update only shifts a yield. */
static struct {
    unsigned turns, calls;
    unsigned idle; /* polls since anything happened */
    int host_waits;
    unsigned patience;
    bool oversubscribed;
} pace;

static inline unsigned bump(unsigned *counter)
{
    const unsigned value = __atomic_load_n(counter, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(counter, value, __ATOMIC_RELAXED);
    return value;
}

static inline unsigned patience(void)
{
    return opal_progress_yield_when_idle ? 0 : pace.patience;
}

static inline int poll_transports(int budget)
{
    if (!custom_try_lock()) {
        return 0;
    }
    int events = custom_read_rings(budget);
    if (OPAL_UNLIKELY(0 == custom_beat_pulse() % POLLS_PER_PATROL)) {
        custom_inboxes_patrol();
    }
    if (custom_btl_traffic.in_use) {
        events += custom_btl_poll();
    }
    events += custom_pump_busy_peers();
    if (OPAL_UNLIKELY(NULL != custom.warming) &&
        !custom_courier_warm(&custom.warming->shm.courier, &custom.warming->shm.writer)) {
        custom.warming = NULL;
    }

    const bool deferred = !reprise_list_is_empty(&custom.deferred);
    custom_unlock();
    return OPAL_UNLIKELY(deferred) ? events + custom_requests_end_deferred() : events;
}

static void dump_if_stuck(unsigned idle)
{
    static unsigned last_idle = UINT_MAX;
    static time_t idle_since; /* 0 once this stretch has been reported */

    custom_lock();
    /* Threads may report their counts out of order, so only a low one shows a fresh start. */
    if (idle <= last_idle && idle < patience() + IDLE_POLLS_PER_YIELD) {
        idle_since = time(NULL);
    } else if (0 != idle_since && time(NULL) - idle_since > custom.parameters.dump_after) {
        idle_since = 0;
        custom_dump(NULL, 0);
    }
    last_idle = idle;
    custom_unlock();
}

static void sleep_briefly(unsigned sleeps)
{
    custom_lock();
    /* A reader does not wake the writer that waits for room. */
    const bool blocked = !reprise_list_is_empty(&custom.busy_peers);
    const bool quiet = custom_inboxes_prepare_to_sleep();
    custom.counters.sleeps += quiet;
    custom_unlock();

    if (quiet) {
        const size_t longest = blocked ? LONGEST_SLEEP_NS / 8 : LONGEST_SLEEP_NS;
        custom_inboxes_sleep((long) reprise_min((size_t) sleeps * SLEEP_STEP_NS, longest));
        custom_lock();
        custom_inboxes_resume_watching();
        custom_unlock();
    }
}

/* Returns the number of idle polls in a row. */
static inline unsigned note_events(int events)
{
    if (0 == events) {
        return bump(&pace.idle);
    }
    __atomic_store_n(&pace.idle, 0, __ATOMIC_RELAXED);
    return 0;
}

static void rest(unsigned idle, bool may_sleep)
{
    const unsigned yields = idle - patience();
    if (may_sleep && pace.oversubscribed && yields > YIELDS_BEFORE_SLEEP) {
        sleep_briefly(yields - YIELDS_BEFORE_SLEEP);
    } else if (!opal_progress_yield_when_idle) {
        sched_yield();
    }
}

int custom_progress(void)
{
    const int events = poll_transports(CUSTOM_READ_MANY);
    const unsigned idle = note_events(events);

    if (idle > patience()) {
        const bool blocked = 0 != __atomic_load_n(&pace.host_waits, __ATOMIC_RELAXED);
        if (0 != custom.parameters.dump_after) {
            dump_if_stuck(idle);
        }
        if (blocked || 0 == idle % IDLE_POLLS_PER_YIELD) {
            rest(idle, blocked && !reprise_has_threads());
        }
    }
    return events;
}

static inline void turn(int budget)
{
    const unsigned period = !custom_btl_traffic.in_use        ? TURNS_PER_HOST_TURN
                            : 0 != custom_watch.watched_count ? TURNS_PER_BTL_TURN
                                                              : 1;
    int events = poll_transports(budget);
    if (OPAL_UNLIKELY(NULL != reprise_parts.rma_engine)) {
        /* The caller may be waiting for just what a tap took. The host's turn serves too. */
        events += custom.tapped ? 0 : reprise_rma_serve();
        custom.tapped = false;
    }

    const unsigned idle = note_events(events);
    if (OPAL_UNLIKELY(idle > patience())) {
        rest(idle, true);
        opal_progress();
    } else if (0 == (bump(&pace.turns) & (period - 1))) {
        opal_progress();
    }
}

void custom_wait_turn(void)
{
    turn(1);
}

/* It reads one packet at a time, so that a stream of messages stays in the ring for the receives
 * that follow, and is not copied aside as unexpected. */
void custom_wait_until_complete(const ompi_request_t *request)
{
    custom_single_copy_promise(custom_token_of(request));
    do {
        turn(1);
    } while (!reprise_is_complete(request));
    custom_single_copy_promise(CUSTOM_AWAITS_NOTHING);
}

void custom_bulk_wait_turn(void)
{
    turn(CUSTOM_READ_MANY);
}

void custom_poll_for_agent(void)
{
    if (custom.lending) { /* the agent is the caller, and whatever ran now could not wait */
        return;
    }
    if (custom_btl_traffic.in_use && 0 == bump(&pace.calls) % CALLS_PER_BTL_TURN) {
        opal_progress();
    }
    if (custom_try_lock()) {
        custom_read_rings(CUSTOM_READ_MANY);
        custom_unlock();
    }
    reprise_rma_serve();
}

void custom_note_host_wait(int change)
{
    __atomic_add_fetch(&pace.host_waits, change, __ATOMIC_RELAXED);
}

void custom_progress_init(void)
{
    pace.oversubscribed = custom_node_is_oversubscribed();
    pace.patience = pace.oversubscribed     ? 0
                    : reprise_has_threads() ? PATIENCE_WITH_THREADS
                                            : PATIENCE;
}
