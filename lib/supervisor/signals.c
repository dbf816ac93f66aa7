#include "lib/supervisor/signals.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "lib/supervisor/system.h"

static struct {
    int fd;
    void (*reap)(void);
    pid_t worker;         /* 0 while none is running */
    sigset_t received;    /* for the present worker */
    sigset_t undelivered; /* because there was none */
} signals;

/* Terminals and launchers signal the whole process group, so the worker has had its own copy. */
static bool went_to_group(const struct signalfd_siginfo *info)
{
    if (SI_KERNEL == info->ssi_code) {
        return SIGALRM != info->ssi_signo;
    }
    return (pid_t) info->ssi_pid == getppid() && getpgrp() == getpid() &&
           NULL != getenv("OMPI_COMM_WORLD_SIZE");
}

static void forward(const struct signalfd_siginfo *info)
{
    const int signal = (int) info->ssi_signo;

    (void) sigaddset(&signals.received, signal);
    if (0 == signals.worker) {
        (void) sigaddset(&signals.undelivered, signal);
    } else if (!went_to_group(info)) {
        (void) kill(signals.worker, signal);
    }
}

static void collect(void)
{
    struct signalfd_siginfo info;

    while (read(signals.fd, &info, sizeof info) == sizeof info) {
        if (SIGCHLD != info.ssi_signo && (pid_t) info.ssi_pid != getpid()) {
            forward(&info);
        }
    }
}

static void on_signals(int fd, short what, void *unused)
{
    (void) fd, (void) what, (void) unused;
    collect();
    signals.reap();
}

void signals_relay(struct event_base *base, void (*reap)(void))
{
    sigset_t all;

    (void) sigfillset(&all);
    signals.fd = system_must(signalfd(-1, &all, SFD_NONBLOCK), "watch for signals");
    signals.reap = reap;
    (void) system_watch(base, signals.fd, on_signals, NULL);
}

void signals_note_worker(pid_t worker)
{
    signals.worker = worker;
    for (int signal = 1; signal < NSIG; signal++) {
        if (1 == sigismember(&signals.undelivered, signal)) {
            (void) kill(worker, signal);
        }
    }
    (void) sigemptyset(&signals.undelivered);
}

bool signals_note_end(int signal)
{
    signals.worker = 0;
    collect(); /* a signal to the group may have ended the worker before we read our copy */

    const bool was_received = 1 == sigismember(&signals.received, signal);
    (void) sigandset(&signals.received, &signals.received, &signals.undelivered);
    return was_received;
}

bool signals_kill_worker(void)
{
    if (0 == signals.worker) {
        (void) sigaddset(&signals.undelivered, SIGKILL);
        return false;
    }
    (void) kill(signals.worker, SIGKILL);
    return true;
}
