/* Makes running threads of the records in a copy of the process. threads.h has the overview. */
#include <errno.h>
#include <stdlib.h>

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

static int start(stopped_t *thread, owner_t *change)
{
    attributes_t *attributes = &thread->attributes;

    thread->state = STOPPED_IS_STARTING;
    const long tid = machine_start_thread(begin_again, thread, attributes->thread_pointer,
                                          attributes->exit_word);
    if (tid < 0) {
        return (int) -tid;
    }
    *change = (owner_t){attributes->tid, (pid_t) tid};
    *attributes->tid_field = (pid_t) tid;
    owners_correct_robust(*change, attributes->robust_list);
    return 0;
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
        error = start(thread, changes++);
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
    changes[0] = (owner_t){threads->caller.tid, (pid_t) RAW(SYS_gettid, 0)};
    int error = start_all(threads, changes + 1);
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
