#include "ompi/mca/common/reprise/lock.h"

#include <pthread.h>
#include <stdatomic.h>

static struct {
    pthread_mutex_t mutex;
    void *_Atomic owner; /* its thread pointer */
    unsigned depth;
    atomic_uint waiting;
} lock = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static bool is_own(void)
{
    return __builtin_thread_pointer() == atomic_load_explicit(&lock.owner, memory_order_relaxed);
}

static void note_taken(void)
{
    atomic_store_explicit(&lock.owner, __builtin_thread_pointer(), memory_order_relaxed);
    lock.depth++;
}

bool reprise_try_lock(void)
{
    if (!is_own() && 0 != pthread_mutex_trylock(&lock.mutex)) {
        return false;
    }
    note_taken();
    return true;
}

void reprise_lock(void)
{
    if (!reprise_try_lock()) {
        lock.waiting++;
        (void) pthread_mutex_lock(&lock.mutex);
        lock.waiting--;
        note_taken();
    }
}

/* Locking may have been turned on since the caller would have taken it. */
void reprise_unlock(void)
{
    if (is_own() && 0 == --lock.depth) {
        atomic_store_explicit(&lock.owner, NULL, memory_order_relaxed);
        (void) pthread_mutex_unlock(&lock.mutex);
    }
}

bool reprise_lock_is_wanted(void)
{
    return 0 != atomic_load_explicit(&lock.waiting, memory_order_relaxed);
}
