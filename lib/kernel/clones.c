/* Starts processes and threads. The program's children run unlogged, and once. Their start is
 * logged, so a repeat forks nothing. */
#include <sched.h>
#include <string.h>
#include <valgrind/valgrind.h>

#include "lib/kernel/callers.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/machine.h"

/* libc's fork holds the allocator's locks around the system call, so nothing can be logged there.
 * The handlers of pthread_atfork consult the log before, and add to it afterwards. */
static __thread struct {
    bool is_under_way, is_answered;
    call_t call;
    long result;
} forking __attribute__((tls_model("initial-exec")));

static void take_ticket(void *ticket)
{
    if (0 == *(const uint64_t *) ticket) {
        return;
    }
    if (!once_take(*(const uint64_t *) ticket)) {
        (void) RAW(SYS_exit_group, 0);
    }
    once_complete(&(call_t){.syscall = &(const syscall_t){0}}, kernel_real_pid());
}

/* A child of posix_spawn that cannot run its program stores the error in the structure that it was
 * given. The call's `content` has the word and its place. */
enum { SPAWN_WORDS = 64, PLACE_SHIFT = 32 };

static struct {
    const uint32_t *given;
    uint32_t before[SPAWN_WORDS];
    bool is_once;
} spawning;

static uint64_t spawn_change(void)
{
    for (uint64_t i = 0; i < SPAWN_WORDS; i++) {
        if (spawning.before[i] != spawning.given[i]) {
            return i << PLACE_SHIFT | spawning.given[i];
        }
    }
    return 0;
}

long clones_call_in_spawn(call_t *call)
{
    if (SYS_exit_group == call->number && spawning.is_once) {
        kernel.shared->intent.content = spawn_change();
    }
    if (!kernel_is_replay() || SYS_openat != call->number) {
        return call_make(call);
    }
    thread.is_spawning = false;
    const long result = overlay_make(call);
    thread.is_spawning = true;
    return result;
}

static long spawn(call_t *call, uint64_t ticket)
{
    spawning.given = machine_clone_argument(call->frame);
    spawning.is_once = 0 != ticket;
    memcpy(spawning.before, spawning.given, sizeof spawning.before);
    thread.is_spawning = true;
    const long child = rewrite_clone(call->frame, take_ticket, &ticket);
    thread.is_spawning = false;
    call->content = spawn_change();
    return child;
}

static long start_child(call_t *call)
{
    const bool is_once = kernel_is_protected() && NULL != call->make;
    if (is_once) {
        changes_note_irreversible("a command or a child process");
    }
    uint64_t ticket = is_once ? once_announce(call) : 0;
    const long child =
        0 != call->arguments[1] ? spawn(call, ticket) : reprise_syscall(SYS_clone, call->arguments);
    if (0 == child) {
        take_ticket(&ticket);
        kernel.role = kernel_is_replay() ? ROLE_CONFINED : ROLE_NONE;
    } else if (child > 0 && is_once) {
        once_await_completion((pid_t) child);
    }
    if (NULL != call->make) {
        children_add(child, kernel_real_pid());
    }
    return child;
}

static void before_fork(void)
{
    if (ROLE_RANK != kernel.role || thread.is_inside ||
        !callers_include_program(__builtin_return_address(0), __builtin_frame_address(0))) {
        return;
    }
    forking.call = (call_t){SYS_clone, .arguments = {SIGCHLD}};
    syscall_normalize(&forking.call);
    kernel_lock();
    descriptors_share();
    regions_note_fork();
    forking.is_answered = dispatch_answer(&forking.call, &forking.result);
    if (!forking.is_answered && once_recall(&forking.call, &forking.result)) {
        record_outcome(&forking.call, forking.result);
        forking.is_answered = true;
    }
    forking.is_under_way = true;
    kernel_unlock();
}

static void after_fork(void)
{
    if (forking.is_under_way) {
        const int program_errno = errno;
        forking.is_under_way = false;
        kernel_lock();
        if (!forking.is_answered && !kernel_is_replay()) {
            record_outcome(&forking.call, forking.result);
        }
        children_note_started(forking.result);
        kernel_unlock();
        errno = program_errno;
    }
}

static void in_child(void)
{
    forking.is_under_way = false;
    kernel.lock = (pthread_mutex_t) PTHREAD_MUTEX_INITIALIZER;
}

void clones_start(void)
{
    (void) pthread_atfork(before_fork, after_fork, in_child);
}

static long clone_for_program(call_t *call)
{
    uint32_t *given = 0 == call->arguments[1] ? NULL : machine_clone_argument(call->frame);

    call->make = start_child;
    kernel_lock();
    if (!forking.is_under_way) {
        descriptors_share();
        forking.result = dispatch_locked(call);
        children_note_started(forking.result);
        if (NULL != given && call->content >> PLACE_SHIFT > 0) {
            given[(call->content >> PLACE_SHIFT) % SPAWN_WORDS] = (uint32_t) call->content;
        }
    } else if (!forking.is_answered) {
        call->key = forking.call.key;
        forking.result = start_child(call);
    }
    kernel_unlock();
    return forking.result;
}

/* POSIX locks belong to the table, so the child must have the original. */
static long hand_over(call_t *call)
{
    const long child = call_make(call);

    if (child > 0) {
        (void) RAW(SYS_unshare, CLONE_FILES | CLONE_FS);
        kernel.role = ROLE_NONE;
        kernel.shared->is_handed_over = true;
    }
    while (0 == child && !kernel.shared->is_handed_over) {
        (void) sched_yield();
    }
    return child;
}

static long clone_for_runtime(call_t *call)
{
    /* Valgrind knows no such fork. */
    if (KERNEL_FORK_COPIES != thread.fork && !RUNNING_ON_VALGRIND) {
        call->arguments[0] |= CLONE_FILES | CLONE_FS;
    }
    if (KERNEL_FORK_HANDS_OVER == thread.fork) {
        return hand_over(call);
    }
    const long child = start_child(call);
    if (0 == child && KERNEL_FORK_SHARES == thread.fork) {
        kernel.role = ROLE_DORMANT;
    }
    return child;
}

/* The new thread's variables lie as far from its thread pointer as ours do from ours. */
static void note_thread(const call_t *call, uintptr_t thread_pointer, bool is_programs)
{
    enum { NAMES_PER_PARENT = 100003 };
    const uintptr_t offset = (uintptr_t) &thread - (uintptr_t) __builtin_thread_pointer();
    thread_state_t *child = (thread_state_t *) (thread_pointer + offset);

    child->is_runtime = !is_programs;
    if (is_programs) {
        kernel.has_threads = true;
    }
    /* A BLAS starts a thread for each processor that it finds, so those must not shift the names.
     */
    if (is_programs && !callers_are_blas(call->frame->resume)) {
        child->name = thread.name * NAMES_PER_PARENT + ++thread.children;
        if (kernel.is_attached) {
            kernel.host.on_thread();
        }
    }
}

bool clones_make(call_t *call, bool is_programs, long *result)
{
    enum { FLAGS_FIELD = 0, TLS_FIELD = 7 };
    const long *fields = (const long *) call->arguments[0];
    const bool is_clone3 = NEW_clone3 == call->number;
    const long flags = is_clone3 ? fields[FLAGS_FIELD] : call->arguments[0];

    if (0 != (flags & CLONE_THREAD)) {
        if (0 != (flags & CLONE_SETTLS)) {
            note_thread(
                call,
                (uintptr_t) (is_clone3 ? fields[TLS_FIELD] : call->arguments[CLONE_TLS_ARGUMENT]),
                is_programs);
        }
        return false;
    }
    if (is_clone3) {
        /* libc then uses clone. */
        *result = -ENOSYS;
    } else if (0 != call->arguments[1] && 0 == (flags & CLONE_VFORK)) {
        kernel_lock();
        regions_note_lasting("a process that was started with clone");
        kernel_unlock();
        return false;
    } else {
        *result = is_programs ? clone_for_program(call) : clone_for_runtime(call);
    }
    return true;
}
