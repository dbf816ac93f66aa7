/* Calls that act on a process by its id, which must reach the one that the program means. */
#include <stdio.h>
#include <string.h>

#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"

/* A process id from the log, or that of a child that has ended, may be a stranger's by now. */
static long kill_no_stranger(call_t *call)
{
    if (children_has_ended((pid_t) call->arguments[0])) {
        return 0;
    }
    return !kernel_is_replay() || children_is_own((pid_t) call->arguments[0]) ||
                   0 == call->arguments[1]
               ? reprise_syscall(SYS_kill, call->arguments)
               : -ESRCH;
}

long pids_kill(call_t *call)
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
    if (children_is_own((pid_t) call->arguments[0])) {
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

long pids_reach(call_t *call)
{
    if (call_reaches_memory(call) && kernel_real_pid() == (pid_t) call->arguments[0]) {
        return call_make(call);
    }
    call->make = reach;
    return call_reaches_memory(call) && kernel.pid == (pid_t) call->arguments[0] ? reach(call)
                                                                                 : dispatch(call);
}
