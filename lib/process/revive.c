/* Makes running threads of the records in a copy of the process. threads.h has the overview. */
#include <errno.h>
#include <stdlib.h>

#include "lib/process/fork.h"
#include "lib/process/stopped.h"

static void begin_again(void *argument)
{
    stopped_t *self = argument;

    attributes_restore(&self->attributes);
    stopped_set_state(self, STOPPED_WAITS);
    stopped_wait(self);
    if (NULL != self->threads->hooks.on_revival) {
        self->threads->hooks.on_revival(self->context);
    }
    errno = self->saved_errno;
    machine_return_from_signal(self->context);
}

static owner_t note_started(const attributes_t *attributes, pid_t tid)
{
    const owner_t change = {attributes->tid, tid};

    *attributes->tid_field = tid;
    owners_correct_robust(change, attributes->robust_list);
    return change;
}

static int start(stopped_t *thread, owner_t *change)
{
    const attributes_t *attributes = &thread->attributes;

    thread->state = STOPPED_IS_STARTING;
    const long tid = machine_start_thread(begin_again, thread, attributes->thread_pointer,
                                          attributes->exit_word);
    if (tid < 0) {
        return (int) -tid;
    }
    *change = note_started(attributes, (pid_t) tid);
    return 0;
}

/* The new thread's stack is below the record, as machine_start_thread wants it. */
typedef struct {
    char stack[16 << 10];
    struct move {
        stopped_t *leader;
        attributes_t caller;
        stack_t signal_stack;
        ucontext_t context;
    } record;
} move_t;

__attribute__((no_sanitize_address)) static void go_on_as_caller(void *argument)
{
    const struct move *move = argument;

    stopped_await_change(move->leader, STOPPED_IS_STARTING);
    process_take_over(&move->caller);
    attributes_restore(&move->caller);
    (void) RAW(SYS_sigaltstack, (long) &move->signal_stack);
    (void) setcontext(&move->context);
}

/* The thread that forks is the first of the copy, and most of /proc/self is unreadable once the
 * first has ended. So this kernel thread goes on as the original's first, and the caller returns in
 * a new one. */
__attribute__((no_sanitize_address)) static int hand_back(stopped_t *leader)
{
    const attributes_t *attributes = &leader->attributes;
    volatile bool has_moved = false;
    move_t room = {.record.leader = leader};
    struct move *move = &room.record;

    attributes_save_own(&move->caller);
    attributes_save_shared(&move->caller);
    move->caller.pending_signals = 0;
    (void) RAW(SYS_sigaltstack, 0, (long) &move->signal_stack);
    (void) getcontext(&move->context);
    if (has_moved) {
        return 0;
    }
    has_moved = true;
    leader->state = STOPPED_IS_STARTING;
    const long tid = machine_start_thread(go_on_as_caller, move, move->caller.thread_pointer,
                                          move->caller.exit_word);
    if (tid < 0) {
        return (int) -tid;
    }
    attributes_release(&move->caller);
    (void) note_started(attributes, move->caller.tid);
    machine_become_thread(begin_again, leader, attributes->thread_pointer, attributes->exit_word);
}

/* A new thread has its creator's signal mask until it returns from the signal frame. */
static int start_all(threads_t *threads, owner_t *changes)
{
    const uint64_t all = UINT64_MAX;
    uint64_t mask = 0;
    int error = 0;

    (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &all, (long) &mask, sizeof mask);
    for (stopped_t *thread = threads->stopped; 0 == error && stopped_end(threads) != thread;
         thread = thread->next) {
        if (threads->leader == thread->attributes.tid) {
            *changes++ = (owner_t){threads->leader, (pid_t) RAW(SYS_gettid, 0)};
            error = hand_back(thread);
        } else {
            error = start(thread, changes++);
        }
    }
    (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &mask, 0, sizeof mask);
    return error;
}

int threads_revive(threads_t *threads)
{
    owner_t *changes = calloc(threads->count + 1, sizeof *changes);

    if (NULL == changes) {
        return ENOMEM;
    }
    int error = start_all(threads, changes + 1);
    changes[0] = (owner_t){threads->caller.tid, (pid_t) RAW(SYS_gettid, 0)};
    if (0 == error && !owners_rename(&threads->owners, changes, threads->count + 1)) {
        error = ENOMEM;
    }
    free(changes);
    for (stopped_t *thread = threads->stopped; 0 == error && stopped_end(threads) != thread;
         thread = thread->next) {
        stopped_await_change(thread, STOPPED_IS_STARTING);
    }
    return error;
}
