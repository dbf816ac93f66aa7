#pragma once

#include <pthread.h>
#include <signal.h>

/* As pthread_create, for a thread that none of the program's signals may come to. */
static inline int reprise_thread_start(pthread_t *thread, const char *name, void *(*work)(void *),
                                       void *argument)
{
    sigset_t all;
    sigset_t program_mask;
    (void) sigfillset(&all);
    (void) pthread_sigmask(SIG_SETMASK, &all, &program_mask);
    const int error = pthread_create(thread, NULL, work, argument);
    (void) pthread_sigmask(SIG_SETMASK, &program_mask, NULL);
    if (0 == error) {
        (void) pthread_setname_np(*thread, name);
    }
    return error;
}
