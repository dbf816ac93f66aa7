#include "ompi/mca/pml/custom/progress.h"

#include <sched.h>
#include <time.h>

#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/pml_custom.h"
#include "ompi/mca/pml/custom/recv_ring.h"
#include "ompi/mca/pml/custom/single_copy.h"

enum {
    /* A wait polls the rings itself, and gives the rest of Open MPI one turn in this many. */
    TURNS_PER_OPAL_TURN = 64,
    /* That turn would delay a message. So a wait for one leaves most of them out, until it has been
       idle for so many polls. */
    MESSAGE_TURNS_PER_OPAL_TURN = 1024,
    MESSAGE_PATIENCE = 256,
    TURNS_PER_BTL_TURN = 4,
    POLLS_PER_FALLBACK = 64,
    IDLE_POLLS_PER_RMA = 16,
    /* Calls that complete at once look at the BTLs this seldom, because that is a system call. */
    CALLS_PER_BTL_TURN = 16,

    /* Idle turns before a wait yields. Even a rank that seems to have its own core yields in the
       end, since it may share the core with a process that we do not know of. */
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
    int stock_waits;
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

__attribute__((always_inline)) static inline int move_packets(custom_budget_t budget)
{
    int events = custom_read_rings(budget);
    if (OPAL_UNLIKELY(0 == custom_heartbeat() % POLLS_PER_FALLBACK)) {
        custom_recv_rings_fallback_poll();
    }
    if (custom_traffic.in_use) {
        events += custom_btl_poll();
    }
    return events + custom_progress_busy_peers();
}

int custom_poll_quietly(void)
{
    /* What this finds is counted below, as traffic that has moved. */
    (void) custom_tcp_progress();
    custom_lock();
    const int events = move_packets(CUSTOM_READ_MANY);
    custom.has_answered_flush = false;
    custom_unlock();
    return events;
}

__attribute__((always_inline)) static inline int poll_transports(custom_budget_t budget)
{
    if (!custom_try_lock()) {
        return 0;
    }
    int events = move_packets(budget);
    /* A peer that stands for a checkpoint first has not got this rank any further. */
    if (OPAL_UNLIKELY(custom.has_answered_flush) && 0 != events) {
        custom.has_answered_flush = false;
        events = 0;
    }
    if (OPAL_UNLIKELY(NULL != custom.prefetching) &&
        !custom_adaptive_copy_prefetch(&custom.prefetching->shm.copier,
                                       &custom.prefetching->shm.writer)) {
        custom.prefetching = NULL;
    }

    const bool deferred = !reprise_list_is_empty(&custom.deferred);
    custom_unlock();
    return OPAL_UNLIKELY(deferred) ? events + custom_requests_end_deferred() : events;
}

static void dump_if_stuck(unsigned idle)
{
    static unsigned last_idle = UINT_MAX;
    static time_t idle_since; /* 0 once this idle period has been reported */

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
    const bool quiet = custom_recv_rings_prepare_to_sleep();
    custom.counters.sleeps += quiet;
    custom_unlock();

    if (quiet) {
        const size_t longest = blocked ? LONGEST_SLEEP_NS / 8 : LONGEST_SLEEP_NS;
        custom_recv_rings_sleep((long) reprise_min((size_t) sleeps * SLEEP_STEP_NS, longest));
        custom_lock();
        custom_recv_rings_resume_polling();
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
        const bool blocked = 0 != __atomic_load_n(&pace.stock_waits, __ATOMIC_RELAXED);
        if (0 != custom.parameters.dump_after) {
            dump_if_stuck(idle);
        }
        if (blocked || 0 == idle % IDLE_POLLS_PER_YIELD) {
            rest(idle, blocked && !reprise_has_threads());
        }
    }
    return events;
}

static inline unsigned turns_per_opal_turn(bool is_for_message, unsigned idle)
{
    if (!custom_traffic.in_use) {
        return is_for_message && idle < MESSAGE_PATIENCE ? MESSAGE_TURNS_PER_OPAL_TURN
                                                         : TURNS_PER_OPAL_TURN;
    }
    return 0 != custom_poll_set.count ? TURNS_PER_BTL_TURN : 1;
}

__attribute__((always_inline)) static inline void turn(custom_budget_t budget, bool is_for_message)
{
    int events = poll_transports(budget);
    if (OPAL_UNLIKELY(NULL != reprise_parts.rma_engine)) {
        /* A handler may have delivered just what the caller waits for, so the RMA engine does not
         * delay its return. Nor does it slow every idle poll, unless a logger has steps to replay.
         * opal_progress serves the engine too. */
        const bool may_have_work =
            0 != events || NULL != reprise_parts.logger ||
            0 == __atomic_load_n(&pace.idle, __ATOMIC_RELAXED) % IDLE_POLLS_PER_RMA;
        events += may_have_work && !custom.am_delivered ? reprise_rma_serve() : 0;
        custom.am_delivered = false;
    }

    const unsigned idle = note_events(events);
    if (OPAL_UNLIKELY(idle > patience())) {
        rest(idle, true);
        opal_progress();
    } else if (0 == (bump(&pace.turns) & (turns_per_opal_turn(is_for_message, idle) - 1))) {
        opal_progress();
    }
}

void custom_wait_turn(void)
{
    turn(CUSTOM_READ_ONE, false);
}

void custom_message_wait_turn(void)
{
    turn(CUSTOM_READ_ONE, true);
}

/* It reads one packet at a time, so that a stream of messages stays in the ring for the receives
 * that follow, and is not copied aside as unexpected. */
void custom_wait_until_complete(const ompi_request_t *request)
{
    /* The second type marks a blocking call's request. */
    const bool is_for_message =
        OMPI_REQUEST_PML == request->req_type || OMPI_REQUEST_NULL == request->req_type;

    custom_single_copy_promise(custom_token_of(request));
    do {
        turn(CUSTOM_READ_ONE, is_for_message);
    } while (!reprise_is_complete(request));
    custom_single_copy_promise(CUSTOM_AWAITS_NOTHING);
}

void custom_bulk_wait_turn(void)
{
    turn(CUSTOM_READ_EXPECTED, false);
}

void custom_poll_for_rma(void)
{
    /* A handler is the caller, so the RMA engine is busy and no ring may be read. */
    if (custom.in_am_handler) {
        return;
    }
    if (custom_traffic.in_use && 0 == bump(&pace.calls) % CALLS_PER_BTL_TURN) {
        opal_progress();
    }
    if (custom_try_lock()) {
        custom_read_rings(CUSTOM_READ_MATCHED);
        /* Under a logger, the engine's receives complete through callbacks. */
        const bool deferred = !reprise_list_is_empty(&custom.deferred);
        custom_unlock();
        if (OPAL_UNLIKELY(deferred)) {
            custom_requests_end_deferred();
        }
    }
    reprise_rma_serve();
}

unsigned custom_idle_polls(void)
{
    return __atomic_load_n(&pace.idle, __ATOMIC_RELAXED);
}

void custom_note_stock_wait(int change)
{
    __atomic_add_fetch(&pace.stock_waits, change, __ATOMIC_RELAXED);
}

void custom_progress_init(void)
{
    pace.oversubscribed = custom_node_is_oversubscribed();
    pace.patience = pace.oversubscribed     ? 0
                    : reprise_has_threads() ? PATIENCE_WITH_THREADS
                                            : PATIENCE;
}
