/* Joins lib/process, which stops and revives the program's threads, to the logging of their calls.
 */
#include <semaphore.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/next.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/machine.h"
#include "lib/process/waits.h"

/* While this is set, no thread that gets our signal can be holding the lock. */
static atomic_bool is_locked_for_stop;

static void lock_for_stop(void)
{
    kernel_lock();
    is_locked_for_stop = true;
}

static void unlock_after_stop(void)
{
    is_locked_for_stop = false;
    kernel_unlock();
}

/* A call that has had its effect must be logged before the snapshot. */
static bool may_stop(bool is_in_call)
{
    const bool may = thread.is_waiting
                         ? is_in_call && !thread.is_inside
                         : (!thread.is_inside || is_locked_for_stop) && locks_may_stop(is_in_call);

    if (may) {
        timers_on_stop();
    }
    return may;
}

static void start_call_over(void)
{
    siglongjmp(*thread.start_of_call, 1);
}

/* The log may have the outcome of the call that the thread was waiting in. One that has moved some
 * of its bytes must not move them again. */
static void on_revival(ucontext_t *context)
{
    locks_on_revival();
    steady_on_revival();
    if (thread.is_main) {
        kernel.main_thread = (pid_t) RAW(SYS_gettid, 0);
    }
    if (thread.is_waiting && !waits_are_half_done()) {
        machine_divert(context, start_call_over);
    }
}

threads_t program_threads = {
    .hooks = {lock_for_stop, unlock_after_stop, may_stop, on_revival, prompts_answer},
    .patience_seconds = 5};

bool program_threads_stop(void)
{
    const bool is_stopped = threads_stop(&program_threads);

    /* A library may have started some before we were loaded. */
    if (program_threads.count > 0) {
        kernel.has_threads = true;
    }
    return is_stopped;
}

static bool is_runtimes(uintptr_t thread_pointer)
{
    const uintptr_t offset = (uintptr_t) &thread - machine_thread_pointer();
    return ((const thread_state_t *) (thread_pointer + offset))->is_runtime;
}

bool program_threads_freeze(void)
{
    if (!kernel.has_threads) {
        return true;
    }
    if (!threads_stop(&program_threads)) {
        return false;
    }
    threads_resume_some(&program_threads, is_runtimes);
    return true;
}

void program_threads_resume(void)
{
    threads_resume(&program_threads);
}

int program_threads_revive(void)
{
    const int error = threads_revive(&program_threads);

    if (thread.is_main) {
        kernel.main_thread = (pid_t) RAW(SYS_gettid, 0);
    }
    if (0 == error) {
        timers_restore();
        threads_resume(&program_threads);
    }
    return error;
}

bool program_threads_could_interrupt(const call_t *call)
{
    if (thread.is_runtime || (thread.is_main && !kernel.has_threads && !kernel_is_protected())) {
        return false;
    }
    const fd_kind_t kind = descriptors_at(call_fd(call))->kind;
    return waits_include(call->frame->number) || FD_UNLOGGED == kind || fd_kind_is_output(kind);
}

/* No futex call comes to dispatch.c, and only these two functions pass its EINTR on. */

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved

static bool was_only_stopped(int result)
{
    return waits_take_stop() && 0 != result && EINTR == errno;
}

REPRISE_EXPORT int sem_timedwait(sem_t *semaphore, const struct timespec *deadline)
{
    int result = 0;

    (void) waits_take_stop();
    while (was_only_stopped(result = NEXT(sem_timedwait)(semaphore, deadline))) {
    }
    return result;
}

#if __GLIBC_PREREQ(2, 30)
REPRISE_EXPORT int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    int result = 0;

    (void) waits_take_stop();
    deadline = steady_deadline(clock, deadline);
    while (was_only_stopped(result = NEXT(sem_clockwait)(semaphore, clock, deadline))) {
    }
    return result;
}
#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
