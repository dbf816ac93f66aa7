/* A fork copies one thread. This library lets it hold them all:
 *
 *   1. threads_stop sends each other thread a signal. The kernel puts the thread's registers,
 *      signal mask and alternate stack in a frame on its stack. The handler adds a record of what
 *      else the kernel knows of it, and waits. The whole thread is now in the process's memory.
 *   2. The caller copies that memory, as with process_fork. Nothing here depends on how.
 *   3. In the original, threads_resume lets the handlers return, or threads_dismiss ends them.
 *   4. In a copy, threads_revive starts a new kernel thread on each record's stack and thread
 *      pointer. After threads_resume it returns from the old signal frame.
 *
 * A stopped thread holds none of the locks that the caller needs meanwhile: those of the allocator,
 * the loader and the cache of stacks. threads_stop proves this by taking them. If that blocks, it
 * lets all threads go and tries again. The lock on the list of streams is borrowed instead, since
 * a thread in fflush(NULL) holds it for as long as any other thread is blocked in stdio.
 *
 *   attributes.h   What the kernel knows of a thread that is not in a signal frame.
 *   owners.h       A revived thread has a new id, so the locks that it holds name the wrong owner.
 *   waits.h        Keeps the signal from cutting a sleep or a poll short.
 *   prompt.h       The same signal, to have a thread run a hook.
 *   tasks.h        The list of threads, from /proc.
 *   glibc.h        Where the C library keeps a thread's id and some locks, which it does not say.
 *   machine.h      All that depends on the processor.
 *   fork.h         A fork that runs no handlers of pthread_atfork.
 *   memory.h       Whether there is room for the copy, and whom the OOM killer takes if not.
 *
 * A prompt carries no argument, and nor does glibc's use of the signal. So two things are global:
 * the hooks that take prompts, and glibc's handler. All other state is passed in. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <ucontext.h>

#include "lib/process/attributes.h"
#include "lib/process/owners.h"

/* For a caller that has locks of its own. Any may be NULL. */
typedef struct {
    /* threads_stop holds this lock while it sends signals, and releases it between tries. */
    void (*lock)(void);
    void (*unlock)(void);
    /* Called in the handler. A thread that `is_in_call` is at a system call that has yet to have
     * its effect. One that may not stop is asked again. */
    bool (*may_stop)(bool is_in_call);
    /* Called in a revived thread, just before it returns to `context`. */
    void (*on_revival)(ucontext_t *context);
    /* Called in the handler for a prompt (prompt.h), with all signals blocked. It may unblock
     * this one and call threads_stop, and says whether it returns in a copy of the process. */
    bool (*on_prompt)(ucontext_t *context);
} threads_hooks_t;

enum { THREADS_MOST_LIBRARIES = 8 };

/* The caller sets the first two fields, and zeroes the rest. It must outlive all threads. */
typedef struct {
    threads_hooks_t hooks;
    double patience_seconds; /* threads_stop gives up after this long. */

    owners_t owners;
    size_t count;                    /* The number that threads_stop has stopped. */
    pid_t leader;                    /* The process's first thread, whose id is the process's. */
    attributes_t caller;             /* The thread that called it. */
    struct stopped *_Atomic stopped; /* A list. No thread can join it while it is NULL. */
    struct stopped *lender;          /* The one whose lock on the list of streams the caller has. */
    atomic_uint answers;
    atomic_bool is_asking; /* A request to stop that comes at another time is a late repeat. */
    atomic_bool avoids_libc;
    struct {
        uintptr_t start, size;
        bool is_allocator;               /* It has more locks than a probe could take. */
    } libraries[THREADS_MOST_LIBRARIES]; /* Code that may hold the locks named above. */
} threads_t;

/* Stops all threads but the caller's. Returns false, with all running, if one would not stop. */
bool threads_stop(threads_t *threads);

/* Called in a copy of the process, by the copy of the thread that called threads_stop. Returns 0,
 * or the errno of a thread that could not be started; the copy is then of no use.
 * The process's first thread is the same as in the original, so the caller may get another id. */
int threads_revive(threads_t *threads);

/* For a copy that will run on other processors: the original notes the caller's, with the threads
 * stopped. The copy translates all to its own before it revives them, and then binds the caller. */
void threads_note_cpus(threads_t *threads);
void threads_move(threads_t *threads);
void threads_move_caller(const threads_t *threads);

/* Lets the stopped or revived threads run. */
void threads_resume(threads_t *threads);

/* What has been saved of a stopped thread or of the caller, or NULL if none has that id. */
attributes_t *threads_find(threads_t *threads, pid_t tid);

/* Lets only the chosen ones run. The others stay stopped through the next threads_stop, unless that
 * fails. */
void threads_resume_some(threads_t *threads, bool (*is_chosen)(uintptr_t thread_pointer));

/* Ends the stopped threads, without running any of their code or releasing any of their locks. */
void threads_dismiss(threads_t *threads);
