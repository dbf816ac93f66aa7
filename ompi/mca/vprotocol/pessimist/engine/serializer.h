/* Lets one thread at a time into the engine.
 *
 * While only the thread that started MPI makes calls, that costs one comparison. Otherwise a thread
 * holds the lock of common/reprise/lock.h for each whole call, but for the turns in which it waits.
 * So every stream stays well formed, and whoever is at a safe point has the PML to itself.
 *
 * `record` logs which thread makes each call; see turns.h. `protect` does not. Threads that take
 * turns in a fixed order repeat that order by themselves. Those that have once been inside MPI
 * together do not, and each change of thread is something unlogged from then on. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/mode.h"

typedef struct {
    void *sole_thread; /* its thread pointer, or NULL once threads take the lock */
    int depth;         /* call_log.c's count of the calls that the thread which has entered is in */
} serializer_state_t;

PESSIMIST_HIDDEN extern serializer_state_t serializer_state;

void serializer_enter_slowly(void);
void serializer_leave_slowly(void);

/* Called by the thread that starts MPI. */
void serializer_start(void);

/* From now on that thread takes the lock too. If it is the caller, and has entered `entries` times
 * without the lock, it has that afterwards. */
void serializer_start_locking(int entries);

static inline bool serializer_is_needed(void)
{
    return __builtin_expect(__builtin_thread_pointer() != serializer_state.sole_thread, 0);
}

/* These two nest. */
static inline void serializer_enter(void)
{
    if (serializer_is_needed()) {
        serializer_enter_slowly();
    }
}

static inline void serializer_leave(void)
{
    if (serializer_is_needed()) {
        serializer_leave_slowly();
    }
}

/* Whether the calling thread is between those two, once threads take the lock. */
bool serializer_is_entered(void);

/* One turn of a wait, during which other threads may enter. */
void serializer_wait_turn(void);
/* The same, with another way to wait. */
void serializer_let_in_during(void (*wait)(void));

/* Keeps the other threads out, for work that is no MPI call. Fails if one is in a call. */
bool serializer_exclude(void);
void serializer_readmit(void);
