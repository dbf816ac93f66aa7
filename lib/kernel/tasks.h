/* The program's threads, its children, its timers and its signals. */
#pragma once

#include "lib/kernel/state.h"
#include "lib/process/threads.h"

#pragma GCC visibility push(hidden)

/* threads.c */

extern threads_t program_threads;
bool program_threads_stop(void);
bool program_threads_freeze(void);
void program_threads_resume(void);
int program_threads_revive(void);
/* Whether the signal that stops threads could cut the call short. */
bool program_threads_could_interrupt(const call_t *call);

/* prompts.c */

/* Called by the thread that starts MPI, which will take the prompts. */
void prompts_attach(void);
pid_t prompts_thread(void);
/* The hook of threads_hooks_t. */
bool prompts_answer(ucontext_t *context);
void prompts_make_due(void);
void prompts_send_due(const call_t *call);

extern atomic_bool prompts_are_due;

/* Before one of the program's system calls, or with NULL after a reading. A snapshot may be taken
 * here. */
static inline void prompts_take_due(const call_t *call)
{
    if (atomic_load_explicit(&prompts_are_due, memory_order_relaxed)) {
        prompts_send_due(call);
    }
}

/* locks.c has its share of the hooks in threads_hooks_t. */

bool locks_may_stop(bool is_in_call);
void locks_on_revival(void);
/* As kernel_lock and kernel_unlock, but with no wait, and no wrapper on the way to libc. */
bool locks_try_kernel(void);
void locks_release_kernel(void);
/* Calls `work` from a signal handler, as if the thread were in no lock call. */
bool locks_set_aside_for(bool (*work)(void));

/* clones.c */

void clones_start(void);
/* False if the call is to be made where it stands. */
bool clones_make(call_t *call, bool is_programs, long *result);
/* A call from a child of posix_spawn. */
long clones_call_in_spawn(call_t *call);

/* pids.c */

long pids_kill(call_t *call);
/* Makes process_vm_readv, or another call that cannot be logged and takes a process id. */
long pids_reach(call_t *call);

/* children.c */

/* `parent` is the process that has really forked it. The second is for one that the log may give.
 */
void children_add(long pid, pid_t parent);
void children_note_started(long child);
/* Whether this very process has forked it. */
bool children_is_own(pid_t pid);
/* Whether a snapshot has found it ended. */
bool children_has_ended(pid_t pid);
long children_wait(call_t *call);
/* False unless the `waitid` only reaps one child, as posix_spawn's does. */
bool children_wait_plainly(const call_t *call, long *result);
/* Before a snapshot, which then knows how each has ended that the program has yet to wait for. */
void children_note_ends(void);
bool children_are_running(void);
void children_note_orphan(pid_t child, int status);

/* timers.c */

/* Takes over the timers that the program has made so far. */
void timers_start(void);
long timers_call(const call_t *call);
/* Called by each thread that is about to stop, with all signals blocked. */
void timers_on_stop(void);
/* Before a fork. The threads are stopped during these two. */
void timers_save(bool disarms);
void timers_restore(void);
/* A phrase if one was running at the snapshot, or NULL. */
const char *timers_unlogged(void);

/* signals.c */

long signals_set_action(call_t *call);
long signals_set_timer(call_t *call);
/* Runs the handlers that the log has at such a place, and perhaps those of new signals. The lock
 * must not be held. */
void signals_deliver(kernel_delivery_t place, bool takes_new);
void signals_deliver_before(const call_t *call);
bool signals_may_be_due(void);
/* For the keeper: the signal is the worker's, whichever incarnation takes it. */
void signals_pass_on(const siginfo_t *information);
/* Whether the handler that last interrupted this thread asks for calls to go on. */
bool signals_restart_calls(void);
void signals_look_ahead(void);
void signals_save(void);
void signals_restart(void);
void signals_roll_back(void);
void signals_catch_up(void);
void signals_reserve(int signal);
/* The monotonic clock has leapt that far, and no signal is pending. */
void signals_arrive(int64_t leap);

#pragma GCC visibility pop
