#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"

#include <sched.h>
#include <stdatomic.h>

#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/actors.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/engine/turns.h"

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
    if (mode_policy()->is_recoverable && !mode_policy()->only_records) {
        pessimist.observer.on_unlogged(
            "the order in which several threads were inside MPI at once");
    } else if (mode_is_replaying() && !turns_are_taken()) {
        reprise_fatal("several threads are inside MPI at once, and this recording lacks their "
                      "order. Make it with `reprise record`, which logs that.");
    }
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
    if (turns_are_taken()) {
        turns_note_release();
    }
    mine.depth = serializer_state.depth;
    serializer_state.depth = 0;
    reprise_unlock();
    if (reprise_lock_is_wanted()) {
        (void) sched_yield();
    }
}

/* The program keeps its threads apart, but cannot keep this one from a safe point that a signal
 * brings on in the first. */
static void use_lock(void)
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

static void note_presence(bool is_in_mpi)
{
    if (turns_are_taken()) {
        atomic_store_explicit(&actors_self()->is_in_mpi, is_in_mpi, memory_order_relaxed);
    }
}

void serializer_enter_slowly(void)
{
    if (!takes_lock() && mode_policy()->is_recoverable) {
        use_lock();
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
        note_presence(true);
        acquire();
    }
}

void serializer_start_locking(int entries)
{
    const bool is_sole = !serializer_is_needed();

    use_lock();
    if (is_sole) {
        mine.depth = serializer_state.depth;
        for (int entry = 0; entry < entries; entry++) {
            serializer_enter_slowly();
        }
    }
}

void serializer_leave_slowly(void)
{
    if (0 == mine.entries) {
        return;
    }
    threads.inside -= 0 == --mine.entries;
    if (0 == --mine.locked_entries) {
        note_presence(0 != mine.entries);
        release();
    }
}

void serializer_let_in_during(void (*wait)(void))
{
    const unsigned entries = mine.locked_entries;

    if (0 == entries) {
        wait();
        return;
    }
    mine.locked_entries = 0;
    release();
    wait();
    acquire();
    mine.locked_entries = entries;
}

void serializer_wait_turn(void)
{
    serializer_let_in_during(reprise_wait_turn);
}

bool serializer_is_entered(void)
{
    return 0 != mine.entries;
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
