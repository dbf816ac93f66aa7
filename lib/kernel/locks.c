/* Stands in front of libc's lock calls, so that a revived thread can release the locks that it held
 * under its former id; see lib/process/owners.h. An ordinary mutex goes straight through. */
#include <dlfcn.h>
#include <threads.h>

#include "lib/kernel/state.h"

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

/* In an old glibc the first look-up allocates, and the side heap's lock leads back here. Its dlsym
 * also finds the condition variables of before 2003. */
__attribute__((noinline)) static void *look_up(void *_Atomic *known, const char *name)
{
    if (locking.is_looking_up) {
        return (void *) do_nothing;
    }
    locking.is_looking_up = true;
    void *function = dlsym(RTLD_NEXT, name);
    if (function == dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5")) {
        void *newer = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
        function = NULL == newer ? function : newer;
    }
    (void) dlerror();
    locking.is_looking_up = false;
    *known = function;
    return function;
}

#define ORIGINAL(name)                                                                             \
    ({                                                                                             \
        static void *_Atomic known;                                                                \
        void *function = atomic_load_explicit(&known, memory_order_relaxed);                       \
        (__typeof__(&(name))) (NULL != function ? function : look_up(&known, #name));              \
    })

/* C11's mtx_t is a pthread_mutex_t. */
#define WRAP(name, may_block, parameters, ...)                                                     \
    REPRISE_EXPORT int name parameters                                                             \
    {                                                                                              \
        __typeof__(&(name)) original = ORIGINAL(name);                                             \
        if (!owners_matter_to((pthread_mutex_t *) mutex)) {                                        \
            return original(__VA_ARGS__);                                                          \
        }                                                                                          \
        begin((pthread_mutex_t *) mutex, may_block);                                               \
        return end(original(__VA_ARGS__));                                                         \
    }

typedef const struct timespec *deadline_t;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved

WRAP(pthread_mutex_lock, true, (pthread_mutex_t * mutex), mutex)
WRAP(pthread_mutex_trylock, false, (pthread_mutex_t * mutex), mutex)
WRAP(pthread_mutex_timedlock, true, (pthread_mutex_t * mutex, deadline_t time), mutex, time)
WRAP(pthread_mutex_unlock, false, (pthread_mutex_t * mutex), mutex)
WRAP(pthread_cond_wait, true, (pthread_cond_t * cond, pthread_mutex_t *mutex), cond, mutex)
WRAP(pthread_cond_timedwait, true, (pthread_cond_t * cond, pthread_mutex_t *mutex, deadline_t time),
     cond, mutex, time)
#if __GLIBC_PREREQ(2, 30)
WRAP(pthread_mutex_clocklock, true, (pthread_mutex_t * mutex, clockid_t clock, deadline_t time),
     mutex, clock, time)
WRAP(pthread_cond_clockwait, true,
     (pthread_cond_t * cond, pthread_mutex_t *mutex, clockid_t clock, deadline_t time), cond, mutex,
     clock, time)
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
