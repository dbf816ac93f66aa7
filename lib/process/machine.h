/* What stopping and reviving a thread need of the processor. Each has a file, such as x86_64.c. */
#pragma once

#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

#include "lib/base/syscall.h"

typedef void machine_handler_t(int signal, siginfo_t *information, void *context);

/* The kernel's struct sigaction. */
typedef struct {
    machine_handler_t *handler;
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
} machine_action_t;

/* Unlike sigaction, these two accept the signals that libc keeps for itself. The handler runs with
 * all signals blocked, and the calls that it interrupts are restarted where the kernel can. */
void machine_set_handler(int signal, machine_handler_t *handler);

static inline machine_handler_t *machine_handler(int signal)
{
    machine_action_t action = {0};
    (void) RAW(SYS_rt_sigaction, signal, 0, (long) &action, sizeof action.mask);
    return action.handler;
}

uintptr_t machine_thread_pointer(void);
/* The word that libc puts before the abort handlers of its restartable sequences. */
uint32_t machine_rseq_signature(void);

uintptr_t machine_program_counter(const ucontext_t *context);
/* Where a function that has called no other would return to, or 0 if that is on the stack. */
uintptr_t machine_link_register(const ucontext_t *context);
/* Whether a system call has just returned EINTR. */
bool machine_call_was_interrupted(const ucontext_t *context);
/* Whether the next instruction is a system call, as it is for one that will be restarted. */
bool machine_call_is_next(const ucontext_t *context);
/* Whether a system call has just returned, with any result. */
bool machine_call_has_returned(const ucontext_t *context);
/* Whether the signal has found the thread asleep in a system call. */
bool machine_call_was_blocked(const ucontext_t *context);
/* Makes the context go on in a function that never returns. */
void machine_divert(ucontext_t *context, void (*function)(void));

enum {
    MACHINE_THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                           CLONE_SYSVSEM | CLONE_SETTLS | CLONE_CHILD_CLEARTID
};

/* Starts a thread of this process, which runs `function` on the stack below `argument` and must not
 * return. The kernel zeroes `exit_word` when the thread ends. Returns its id, or an error. */
long machine_start_thread(void (*function)(void *), void *argument, uintptr_t thread_pointer,
                          pid_t *exit_word);
/* Has the calling thread go on as one that machine_start_thread starts. */
_Noreturn void machine_become_thread(void (*function)(void *), void *argument,
                                     uintptr_t thread_pointer, pid_t *exit_word);
/* Returns from the signal whose frame holds `context`, which another thread may have received. */
_Noreturn void machine_return_from_signal(ucontext_t *context);
