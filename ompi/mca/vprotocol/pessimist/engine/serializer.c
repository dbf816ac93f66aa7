#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"

#include <sched.h>
#include <stdatomic.h>

#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

serializer_state_t serializer_state;

static struct {
    atomic_uint inside; /* threads that have entered, or wait to */
    atomic_bool have_overlapped;
    const void *latest; /* the thread that had the lock last */
} threads;

static __thread struct {
    unsigned entries;
    unsigned locked_entries; /* those since the latest wait began */
    int depth;
} mine;

void serializer_start(void)
{
    serializer_state.sole_thread = reprise_has_threads() ? NULL : __builtin_thread_pointer();
}

static void note_unlogged(void)
{
    if (!mode_policy()->is_recoverable) {
        reprise_fatal(
            "several threads are inside MPI at once, in an order that cannot be logged. "
            "Let one thread make the MPI calls, or use `reprise protect` or `reprise run`.");
    }
    pessimist.observer.on_unlogged("the order in which several threads were inside MPI at once");
}

static void acquire(void)
{
    reprise_lock();
    serializer_state.depth = mine.depth;
    if (&mine != threads.latest && threads.have_overlapped) {
        note_unlogged();
    }
    threads.latest = &mine;
}

/* A thread that polls would take the lock again before a sleeper has woken up. */
static void release(void)
{
    mine.depth = serializer_state.depth;
    serializer_state.depth = 0;
    reprise_unlock();
    if (reprise_lock_is_wanted()) {
        (void) sched_yield();
    }
}

/* The program keeps its threads apart, but cannot keep this one from a safe point that a signal
 * brings on in the first. */
static void start_locking(void)
{
    reprise_lock();
    reprise_use_locks();
    serializer_state.sole_thread = NULL;
    reprise_unlock();
}

static bool takes_lock(void)
{
    return NULL == serializer_state.sole_thread;
}

void serializer_enter_slowly(void)
{
    if (!takes_lock() && mode_policy()->is_recoverable) {
        start_locking();
    }
    if (!takes_lock()) {
        return;
    }
    /* This comes before the lock, which a replay may hold while it waits for what cannot come. */
    if (0 == mine.entries++ && threads.inside++ > 0) {
        threads.have_overlapped = true;
        note_unlogged();
    }
    if (0 == mine.locked_entries++) {
        acquire();
    }
}

void serializer_leave_slowly(void)
{
    if (0 == mine.entries) {
        return;
    }
    threads.inside -= 0 == --mine.entries;
    if (0 == --mine.locked_entries) {
        release();
    }
}

void serializer_wait_turn(void)
{
    const unsigned entries = mine.locked_entries;

    if (0 == entries) {
        reprise_wait_turn();
        return;
    }
    mine.locked_entries = 0;
    release();
    reprise_wait_turn();
    acquire();
    mine.locked_entries = entries;
}

bool serializer_exclude(void)
{
    if (!reprise_try_lock()) {
        return false;
    }
    if (0 != threads.inside) {
        reprise_unlock();
        return false;
    }
    return true;
}

void serializer_readmit(void)
{
    reprise_unlock();
}
