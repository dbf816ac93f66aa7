/* What stop.c and revive.c share. */
#pragma once

#include <sys/syscall.h>

#include "lib/process/machine.h"
#include "lib/process/prompt.h"
#include "lib/process/threads.h"

typedef enum { STOPPED_WAITS, STOPPED_IS_STARTING, STOPPED_RESUMES, STOPPED_ENDS } stopped_state_t;

/* It lies on the thread's stack, below its signal frame. Nothing further down is needed. */
typedef struct stopped {
    struct stopped *next;
    atomic_uint state; /* a stopped_state_t, and a futex */
    threads_t *threads;
    ucontext_t *context;
    int saved_errno;
    attributes_t attributes;
} stopped_t;

/* The end of the list, since NULL means that there is none. */
static inline stopped_t *stopped_end(threads_t *threads)
{
    return (stopped_t *) threads;
}

static inline void stopped_set_state(stopped_t *thread, stopped_state_t state)
{
    thread->state = state;
    (void) RAW(SYS_futex, (long) &thread->state, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

static inline void stopped_await_change(stopped_t *thread, stopped_state_t state)
{
    while (state == thread->state) {
        (void) RAW(SYS_futex, (long) &thread->state, FUTEX_WAIT_PRIVATE, state);
    }
}

/* The thread itself calls this. It returns when the thread is to run again. */
void stopped_wait(stopped_t *thread);
