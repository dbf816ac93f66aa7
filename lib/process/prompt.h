/* A prompt has a thread run the hook `on_prompt` of threads.h, wherever it is.
 * Its process must have called threads_stop before. The thread's system calls see no EINTR if they
 * go through waits.h. */
#pragma once

#include <signal.h>
#include <sys/syscall.h>

#include "lib/base/syscall.h"

/* glibc uses this signal to change the ids of all threads, and so lets no program block it. */
enum { STOP_SIGNAL = 33 };

/* glibc sends its own signals with another code. */
enum { CODE_STOP = SI_QUEUE, CODE_PROBE_IS_STUCK = SI_TIMER, CODE_PROMPT = SI_MESGQ };

static inline void prompt_send(pid_t process, pid_t task)
{
    const siginfo_t information = {.si_signo = STOP_SIGNAL, .si_code = CODE_PROMPT};
    (void) RAW(SYS_rt_tgsigqueueinfo, process, task, STOP_SIGNAL, (long) &information);
}
