/* Where the thread that started MPI answers the prompts of lib/process/prompt.h. Mostly it does so
 * where the signal finds it. But a program that only reads files or clocks is nearly always in the
 * kernel or in this library, where it cannot. So a prompt that it misses stays due, and it sends
 * itself another between two such calls. */
#include <valgrind/valgrind.h>

#include "lib/kernel/callers.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/glibc.h"
#include "lib/process/machine.h"
#include "lib/process/prompt.h"
#include "lib/process/tasks.h"

atomic_bool prompts_are_due;

static struct {
    const pid_t *tid;
    uintptr_t lowest, highest; /* where its stack pointer leaves room for a snapshot */
    volatile bool is_between_calls;
} prompted;

void prompts_attach(void)
{
    enum { ROOM = 256 << 10 };
    pthread_attr_t attributes;
    void *stack = NULL;
    size_t size = 0;

    /* Under valgrind no system call is intercepted, so the program would see EINTR. */
    if (KERNEL_PROTECT == kernel.host.mode && !RUNNING_ON_VALGRIND && NULL != glibc_layout() &&
        0 == pthread_getattr_np(pthread_self(), &attributes)) {
        attributes_t own;
        attributes_save_own(&own);
        prompted.tid = own.tid_field;
        (void) pthread_attr_getstack(&attributes, &stack, &size);
        (void) pthread_attr_destroy(&attributes);
        prompted.lowest = (uintptr_t) stack + ROOM;
        prompted.highest = (uintptr_t) stack + size;
    }
}

pid_t prompts_thread(void)
{
    return NULL == prompted.tid ? 0 : *prompted.tid;
}

/* Between two calls, the thread is where it would be if the next one blocked. */
static bool may_attend(const ucontext_t *context, bool is_between_calls)
{
    const bool is_blocked = is_between_calls || machine_call_was_blocked(context);
    const uintptr_t stack = (uintptr_t) __builtin_frame_address(0);

    return ROLE_RANK == kernel.role && thread.is_main && !thread.is_inside && !thread.is_spawning &&
           program_threads.hooks.may_stop(is_blocked) && stack >= prompted.lowest &&
           stack < prompted.highest && callers_leave_runtime_free(context, is_blocked);
}

bool prompts_answer(ucontext_t *context)
{
    const bool was_waiting = thread.is_waiting;
    const bool is_between_calls = prompted.is_between_calls;
    bool is_restarted = false;

    prompted.is_between_calls = false;
    if (may_attend(context, is_between_calls)) {
        thread.is_waiting = false;
        is_restarted = locks_set_aside_for(kernel.host.on_prompt);
        thread.is_waiting = was_waiting;
    } else if (!is_between_calls) {
        prompts_make_due();
    }
    if (ROLE_RANK == kernel.role) {
        kernel.host.on_prompt_end();
    }
    return is_restarted;
}

/* An allocator of the program's own may read the clock while it holds a lock. */
void prompts_make_due(void)
{
    prompts_are_due = NULL != prompted.tid && !callers_have_own_allocator();
}

/* The logger may be taking a snapshot, which must not find the signal pending. */
static bool is_signal_blocked(void)
{
    uint64_t blocked = 0;

    (void) RAW(SYS_rt_sigprocmask, SIG_BLOCK, 0, (long) &blocked, sizeof blocked);
    return 0 != (blocked & task_signal_bit(STOP_SIGNAL));
}

/* A snapshot needs stdio's list of streams. Another thread may hold that while it waits for a
 * stream that this one has locked. */
static bool may_hold_up_stdio(const call_t *call)
{
    return kernel.has_threads && NULL != call &&
           !callers_use_wrapper(call->frame->resume, call->syscall->name);
}

/* `raise` calls getpid once it has the thread's id, which is another after a restart. */
static bool may_hold_thread_id(const call_t *call)
{
    return NULL != call && SYS_getpid == call->number;
}

void prompts_send_due(const call_t *call)
{
    if (ROLE_RANK != kernel.role || !thread.is_main || !kernel_is_protected() ||
        may_hold_thread_id(call) || is_signal_blocked()) {
        return;
    }
    prompts_are_due = false;
    if (!may_hold_up_stdio(call)) {
        prompted.is_between_calls = true;
        prompt_send(kernel_real_pid(), *prompted.tid);
        prompted.is_between_calls = false;
    }
}
