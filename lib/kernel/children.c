/* The program's children run unlogged, and once. Their start and their end are logged, so a repeat
 * forks nothing. When a worker dies the keeper adopts its children, and passes on how they end. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <valgrind/valgrind.h>

#include "lib/kernel/callers.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/machine.h"
#include "lib/process/waits.h"

enum { MOST_CHILDREN = 1024, TURN_NANOSECONDS = 1000000, PATIENCE_TURNS = 1000 };

typedef struct {
    pid_t pid;      /* 0 in a free row */
    pid_t parent;   /* the process that really forked it, or 0 */
    bool has_ended; /* before a snapshot, with this status */
    int status;
} child_t;

static child_t children[MOST_CHILDREN];

/* libc's fork holds the allocator's locks around the system call, so nothing can be logged there.
 * The handlers of pthread_atfork consult the log before, and add to it afterwards. */
static __thread struct {
    bool is_under_way, is_answered;
    call_t call;
    long result;
} forking __attribute__((tls_model("initial-exec")));

static child_t *find_child(pid_t pid)
{
    for (child_t *child = children; child < children + MOST_CHILDREN; child++) {
        if (pid == child->pid) {
            return child;
        }
    }
    return NULL;
}

bool children_are_running(void)
{
    for (const child_t *child = children; child < children + MOST_CHILDREN; child++) {
        if (0 != child->pid && !child->has_ended) {
            return true;
        }
    }
    return false;
}

static void note_ends(unsigned patience);

/* A row may still have the id of a child that the kernel has reaped. */
static void add_child(long pid, pid_t parent)
{
    if (pid <= 0) {
        return;
    }
    if (NULL == find_child(0)) {
        note_ends(0);
    }
    child_t *row = find_child((pid_t) pid);
    if (NULL != row || NULL != (row = find_child(0))) {
        *row = (child_t){.pid = (pid_t) pid, .parent = parent};
    }
}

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

long children_call_in_spawn(call_t *call)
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
        add_child(child, kernel_real_pid());
    }
    return child;
}

static void note_started(long child)
{
    if (child > 0 && NULL == find_child((pid_t) child)) {
        add_child(child, 0);
    }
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
    mappings_note_fork();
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
        note_started(forking.result);
        kernel_unlock();
        errno = program_errno;
    }
}

static void in_child(void)
{
    forking.is_under_way = false;
    kernel.lock = (pthread_mutex_t) PTHREAD_MUTEX_INITIALIZER;
}

void children_start(void)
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
        note_started(forking.result);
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

bool children_clone(call_t *call, bool is_programs, long *result)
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
        mappings_note_lasting("a process that was started with clone");
        kernel_unlock();
        return false;
    } else {
        *result = is_programs ? clone_for_program(call) : clone_for_runtime(call);
    }
    return true;
}

void children_note_orphan(pid_t child, int status)
{
    const unsigned count = kernel.shared->orphan_count;

    kernel.shared->orphans[count % MOST_ORPHANS].pid = child;
    kernel.shared->orphans[count % MOST_ORPHANS].status = status;
    kernel.shared->orphan_count = count + 1;

    siginfo_t information = {.si_signo = SIGCHLD,
                             .si_code = WIFEXITED(status) ? CLD_EXITED : CLD_KILLED};
    information.si_pid = child;
    information.si_status = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
    signals_pass_on(&information);
}

static bool find_status(pid_t child, int *status)
{
    const unsigned count = kernel.shared->orphan_count;

    for (unsigned age = 1; age <= count && age <= MOST_ORPHANS; age++) {
        if (child == kernel.shared->orphans[(count - age) % MOST_ORPHANS].pid) {
            *status = kernel.shared->orphans[(count - age) % MOST_ORPHANS].status;
            return true;
        }
    }
    return false;
}

/* A restored rank may by chance have the id of the process that forked it. */
static bool is_own(const child_t *child, pid_t self)
{
    return self == child->parent &&
           (!child->has_ended || 0 == RAW(SYS_waitid, P_PID, child->pid, (long) &(siginfo_t){0},
                                          WEXITED | WNOHANG | WNOWAIT));
}

/* As wait4 with WNOHANG, for the children that are the keeper's now. */
static long look_at_orphans(pid_t wanted, int *status, unsigned *misses)
{
    const pid_t self = kernel_real_pid();
    long result = -ECHILD;

    for (const child_t *child = children; child < children + MOST_CHILDREN; child++) {
        if (0 == child->pid || (wanted > 0 && wanted != child->pid) || kernel_is_replay() ||
            is_own(child, self)) {
            continue;
        }
        if (child->has_ended) {
            *status = child->status;
            return child->pid;
        }
        if (find_status(child->pid, status)) {
            return child->pid;
        }
        /* The keeper tells just after it has reaped. */
        if (-ESRCH != RAW(SYS_kill, child->pid, 0) || ++*misses < PATIENCE_TURNS) {
            result = 0;
        }
    }
    return result;
}

static int status_of(const siginfo_t *information)
{
    enum { CONTINUED = 0xffff };

    switch (information->si_code) {
    case CLD_EXITED:
        return W_EXITCODE(information->si_status, 0);
    case CLD_KILLED:
        return information->si_status;
    case CLD_DUMPED:
        return information->si_status | WCOREFLAG;
    case CLD_CONTINUED:
        return CONTINUED;
    default:
        return W_STOPCODE(information->si_status);
    }
}

static bool are_reaped_by_kernel(void)
{
    machine_action_t action = {0};

    (void) RAW(SYS_rt_sigaction, SIGCHLD, 0, (long) &action, sizeof action.mask);
    return (uintptr_t) SIG_IGN == (uintptr_t) action.handler || 0 != (action.flags & SA_NOCLDWAIT);
}

/* Returns false if the child has gone, and no wait will find it. The keeper tells just after it has
 * reaped, so this may spend some of `patience` on that. */
static bool note_end(child_t *child, unsigned *patience)
{
    if (kernel_real_pid() == child->parent) {
        siginfo_t ended = {0};
        const long result =
            RAW(SYS_waitid, P_PID, child->pid, (long) &ended, WEXITED | WNOHANG | WNOWAIT);
        child->has_ended = 0 != ended.si_pid;
        child->status = status_of(&ended);
        return -ECHILD != result;
    }
    if (-ESRCH != RAW(SYS_kill, child->pid, 0)) {
        return true;
    }
    if (are_reaped_by_kernel()) {
        return false;
    }
    for (; !(child->has_ended = find_status(child->pid, &child->status)) && *patience > 0;
         --*patience) {
        (void) RAW(SYS_nanosleep, (long) &(struct timespec){.tv_nsec = TURN_NANOSECONDS});
    }
    return child->has_ended;
}

static void note_ends(unsigned patience)
{
    for (child_t *child = children; child < children + MOST_CHILDREN; child++) {
        if (0 != child->pid && !child->has_ended && !note_end(child, &patience)) {
            child->pid = 0;
        }
    }
}

void children_note_ends(void)
{
    note_ends(PATIENCE_TURNS);
}

/* As wait4, but the child stays to be waited for again, in case we are killed before logging. */
static long look_at_children(const call_t *call, int options, int *status)
{
    const pid_t wanted = (pid_t) call->arguments[0];
    const int type = -1 == wanted ? P_ALL : P_PGID;
    const long group = 0 == wanted ? RAW(SYS_getpgid, 0) : labs(wanted);
    siginfo_t information = {0};
    const long result = RAW(SYS_waitid, wanted > 0 ? P_PID : type, group, (long) &information,
                            options | WEXITED | WNOWAIT, call->arguments[3]);

    *status = status_of(&information);
    return result < 0 ? result : information.si_pid;
}

static long await_child(call_t *call)
{
    const int options = (int) call->arguments[2];
    const struct timespec turn = {.tv_nsec = TURN_NANOSECONDS};
    unsigned misses = 0;
    long result = 0;
    int status = 0;

    for (;;) {
        const long orphan = look_at_orphans((pid_t) call->arguments[0], &status, &misses);
        result = orphan > 0
                     ? orphan
                     : look_at_children(call, options | (0 == orphan ? WNOHANG : 0), &status);
        result = 0 == orphan && -ECHILD == result ? 0 : result;
        if (0 != result || 0 != (options & WNOHANG)) {
            break;
        }
        if (-EINTR == waits_make(SYS_nanosleep, (long[6]){(long) &turn}) &&
            !signals_restart_calls()) {
            return -EINTR;
        }
    }
    if (result > 0 && 0 != call->arguments[1]) {
        *(int *) call->arguments[1] = status;
    }
    return result;
}

long children_wait(call_t *call)
{
    int *wanted_status = (int *) call->arguments[1];
    int status = 0;

    call->make = await_child;
    call->arguments[1] = (long) &status;
    const long result = dispatch(call);
    if (result <= 0) {
        return result;
    }
    kernel_lock();
    child_t *child = find_child((pid_t) result);
    if (NULL == child || kernel_real_pid() == child->parent) {
        (void) RAW(SYS_wait4, result, 0, call->arguments[2] | WNOHANG);
    }
    if (NULL != child && (WIFEXITED(status) || WIFSIGNALED(status))) {
        child->pid = 0;
    }
    kernel_unlock();
    if (NULL != wanted_status) {
        *wanted_status = status;
    }
    return result;
}

bool children_wait_plainly(const call_t *call, long *result)
{
    call_t plain = {SYS_wait4, .arguments = {(pid_t) call->arguments[1]}};

    if (P_PID != (int) call->arguments[0] || 0 != call->arguments[2] ||
        WEXITED != (int) call->arguments[3]) {
        return false;
    }
    syscall_normalize(&plain);
    const long child = children_wait(&plain);
    *result = child < 0 ? child : 0;
    return true;
}

static const child_t *named_child(const call_t *call)
{
    return 0 == (pid_t) call->arguments[0] ? NULL : find_child((pid_t) call->arguments[0]);
}

static bool names_own_child(const call_t *call)
{
    const child_t *child = named_child(call);
    return NULL != child && is_own(child, kernel_real_pid());
}

/* A process id from the log, or that of a child that has ended, may be a stranger's by now. */
static long kill_no_stranger(call_t *call)
{
    const child_t *child = named_child(call);

    if (NULL != child && child->has_ended) {
        return 0;
    }
    return !kernel_is_replay() || names_own_child(call) || 0 == call->arguments[1]
               ? reprise_syscall(SYS_kill, call->arguments)
               : -ESRCH;
}

long children_kill(call_t *call)
{
    if (kernel.pid == (pid_t) call->arguments[0]) {
        return RAW(SYS_kill, kernel_real_pid(), call->arguments[1]);
    }
    call->make = kill_no_stranger;
    return dispatch(call);
}

static bool is_keeper(pid_t pid)
{
    char path[32];
    char name[32] = "";

    (void) snprintf(path, sizeof path, "/proc/%d/comm", pid);
    const long fd = RAW(SYS_openat, AT_FDCWD, (long) path, O_RDONLY | O_CLOEXEC);
    (void) RAW(SYS_read, fd, (long) name, sizeof name - 1);
    (void) RAW(SYS_close, fd);
    return 0 == strcmp(name, "reprise-keeper\n");
}

/* The id that another rank has told this one is its keeper's, whose memory is stale. In a replay or
 * a resumed job it is that of a process in another launch. */
static bool may_name_wrong_memory(const call_t *call)
{
    if (names_own_child(call)) {
        return false;
    }
    return kernel_is_replay() || (kernel_is_protected() && (kernel.pid != RAW(SYS_getppid, 0) ||
                                                            is_keeper((pid_t) call->arguments[0])));
}

static long reach(call_t *call)
{
    const int index = call_find(call, ARG_PID);
    long arguments[6];

    memcpy(arguments, call->arguments, sizeof arguments);
    if (kernel.pid == (pid_t) arguments[index]) {
        arguments[index] = kernel_real_pid();
    } else if (call_reaches_memory(call) && may_name_wrong_memory(call)) {
        return -EPERM;
    }
    return reprise_syscall(call->number, arguments);
}

long children_reach(call_t *call)
{
    if (call_reaches_memory(call) && kernel_real_pid() == (pid_t) call->arguments[0]) {
        return call_make(call);
    }
    call->make = reach;
    return call_reaches_memory(call) && kernel.pid == (pid_t) call->arguments[0] ? reach(call)
                                                                                 : dispatch(call);
}
