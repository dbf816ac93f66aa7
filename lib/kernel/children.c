/* The program's children, and waiting for them. Their ends are logged. When a worker dies the
 * keeper adopts its children, and passes on how they end. */
#include <stdlib.h>
#include <sys/wait.h>

#include "lib/kernel/logging.h"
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
void children_add(long pid, pid_t parent)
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

void children_note_started(long child)
{
    if (child > 0 && NULL == find_child((pid_t) child)) {
        children_add(child, 0);
    }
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

bool children_is_own(pid_t pid)
{
    const child_t *child = 0 == pid ? NULL : find_child(pid);
    return NULL != child && is_own(child, kernel_real_pid());
}

bool children_has_ended(pid_t pid)
{
    const child_t *child = 0 == pid ? NULL : find_child(pid);
    return NULL != child && child->has_ended;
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
