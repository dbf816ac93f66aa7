/* Stands in front of libc's lock calls, so that a revived thread can release the locks that it held
 * under its former id; see lib/process/owners.h. An ordinary mutex goes straight through. */
#include <dlfcn.h>
#include <threads.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"

/* A thread must not get a new id between our correction and libc's comparison. */
static __thread volatile struct {
    bool is_under_way;
    pthread_mutex_t *awaited; /* NULL unless the call may block */
    bool is_looking_up;
} locking __attribute__((tls_model("initial-exec")));

bool locks_may_stop(bool is_in_call)
{
    return !locking.is_under_way || (is_in_call && NULL != locking.awaited);
}

/* The kernel looks for the owner of a mutex that inherits priority. */
void locks_on_revival(void)
{
    if (NULL != locking.awaited) {
        owners_correct_mutex(&program_threads.owners, locking.awaited);
    }
}

bool locks_set_aside_for(bool (*work)(void))
{
    const __typeof__(locking) interrupted = locking;

    locking.is_under_way = false;
    locking.awaited = NULL;
    const bool result = work();
    locking = interrupted;
    return result;
}

static void begin(pthread_mutex_t *mutex, bool may_block)
{
    locking.awaited = may_block ? mutex : NULL;
    locking.is_under_way = true;
    owners_correct_mutex(&program_threads.owners, mutex);
}

/* A thread that was revived while it waited has signed the mutex with its former id. */
static int end(int result)
{
    if (NULL != locking.awaited && 0 == result) {
        owners_correct_mutex(&program_threads.owners, locking.awaited);
    }
    locking.is_under_way = false;
    locking.awaited = NULL;
    return result;
}

static int do_nothing(void)
{
    return 0;
}

// clang-format off
#define EACH_CALL(act) \
    act(pthread_mutex_lock) act(pthread_mutex_trylock) act(pthread_mutex_timedlock) \
    act(pthread_mutex_clocklock) act(pthread_mutex_unlock) \
    act(pthread_cond_wait) act(pthread_cond_timedwait) act(pthread_cond_clockwait) \
    act(pthread_rwlock_rdlock) act(pthread_rwlock_wrlock) act(pthread_rwlock_unlock) \
    act(mtx_lock) act(mtx_trylock) act(mtx_timedlock) act(mtx_unlock) \
    act(cnd_wait) act(cnd_timedwait)
// clang-format on

#define DECLARE(name) void *(name);
static struct {
    EACH_CALL(DECLARE)
} originals;
static atomic_bool has_originals;

/* The dlsym of an old glibc finds the condition variables of before 2003. */
static void *find(const char *name)
{
    void *newer = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
    return NULL != newer ? newer : dlsym(RTLD_NEXT, name);
}

/* All are found at once and early, since a look-up takes locks itself. Another library's
 * constructor may get here before ours. */
__attribute__((constructor(101), noinline)) static void find_originals(void)
{
    if (!has_originals && !locking.is_looking_up) {
        locking.is_looking_up = true;
#define FIND(name) originals.name = find(#name);
        EACH_CALL(FIND)
        (void) dlerror();
        locking.is_looking_up = false;
        has_originals = true;
    }
}

/* During the look-up, an allocator's calls are skipped. No second thread has used a lock by then.
 */
static inline void *original_at(void *const *place)
{
    if (__builtin_expect(!has_originals, 0)) {
        find_originals();
    }
    return has_originals ? *place : (void *) do_nothing;
}

#define ORIGINAL(name) ((__typeof__(&(name))) original_at(&originals.name))

bool locks_try_kernel(void)
{
    thread.is_inside = true;
    const bool is_taken = 0 == ORIGINAL(pthread_mutex_trylock)(&kernel.lock);
    thread.is_inside = is_taken;
    return is_taken;
}

void locks_release_kernel(void)
{
    (void) ORIGINAL(pthread_mutex_unlock)(&kernel.lock);
    thread.is_inside = false;
}

/* C11's mtx_t is a pthread_mutex_t. The first function keeps an ordinary one's way short. */
#define WRAP(name, may_block, parameters, ...)                                                     \
    __attribute__((noinline)) static int name##_with_care parameters                               \
    {                                                                                              \
        __typeof__(&(name)) original = ORIGINAL(name);                                             \
        if (!owners_matter_to((pthread_mutex_t *) mutex)) {                                        \
            return original(__VA_ARGS__);                                                          \
        }                                                                                          \
        begin((pthread_mutex_t *) mutex, may_block);                                               \
        return end(original(__VA_ARGS__));                                                         \
    }                                                                                              \
    REPRISE_EXPORT int name parameters                                                             \
    {                                                                                              \
        return has_originals && !owners_matter_to((pthread_mutex_t *) mutex)                       \
                   ? ((__typeof__(&(name))) originals.name)(__VA_ARGS__)                           \
                   : name##_with_care(__VA_ARGS__);                                                \
    }

typedef const struct timespec *deadline_t;

/* libc has no call that tells this. */
static clockid_t clock_of(const pthread_cond_t *cond)
{
    enum { MONOTONIC_BIT = 2 };
    return 0 != (cond->__data.__wrefs & MONOTONIC_BIT) ? CLOCK_MONOTONIC : CLOCK_REALTIME;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved

WRAP(pthread_mutex_lock, true, (pthread_mutex_t * mutex), mutex)
WRAP(pthread_mutex_trylock, false, (pthread_mutex_t * mutex), mutex)
WRAP(pthread_mutex_timedlock, true, (pthread_mutex_t * mutex, deadline_t time), mutex, time)
WRAP(pthread_mutex_unlock, false, (pthread_mutex_t * mutex), mutex)
WRAP(pthread_cond_wait, true, (pthread_cond_t * cond, pthread_mutex_t *mutex), cond, mutex)
WRAP(pthread_cond_timedwait, true, (pthread_cond_t * cond, pthread_mutex_t *mutex, deadline_t time),
     cond, mutex, steady_deadline(clock_of(cond), time))
#if __GLIBC_PREREQ(2, 30)
WRAP(pthread_mutex_clocklock, true, (pthread_mutex_t * mutex, clockid_t clock, deadline_t time),
     mutex, clock, steady_deadline(clock, time))
WRAP(pthread_cond_clockwait, true,
     (pthread_cond_t * cond, pthread_mutex_t *mutex, clockid_t clock, deadline_t time), cond, mutex,
     clock, steady_deadline(clock, time))
#endif
WRAP(mtx_lock, true, (mtx_t * mutex), mutex)
WRAP(mtx_trylock, false, (mtx_t * mutex), mutex)
WRAP(mtx_timedlock, true, (mtx_t * mutex, deadline_t time), mutex, time)
WRAP(mtx_unlock, false, (mtx_t * mutex), mutex)
WRAP(cnd_wait, true, (cnd_t * cond, mtx_t *mutex), cond, mutex)
WRAP(cnd_timedwait, true, (cnd_t * cond, mtx_t *mutex, deadline_t time), cond, mutex, time)

REPRISE_EXPORT int pthread_rwlock_unlock(pthread_rwlock_t *lock)
{
    __typeof__(&pthread_rwlock_unlock) original = ORIGINAL(pthread_rwlock_unlock);

    locking.is_under_way = true;
    owners_correct_rwlock(&program_threads.owners, lock);
    return end(original(lock));
}

/* These two compare the owner only to return EDEADLK. */
REPRISE_EXPORT int pthread_rwlock_rdlock(pthread_rwlock_t *lock)
{
    owners_correct_rwlock(&program_threads.owners, lock);
    return ORIGINAL(pthread_rwlock_rdlock)(lock);
}

REPRISE_EXPORT int pthread_rwlock_wrlock(pthread_rwlock_t *lock)
{
    owners_correct_rwlock(&program_threads.owners, lock);
    return ORIGINAL(pthread_rwlock_wrlock)(lock);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
