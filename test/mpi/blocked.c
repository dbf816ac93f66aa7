/* Signals that are blocked and pending when MPI_Init is called are still pending afterwards, each
 * once, in their order and with their values. With an argument, only the caught one is checked,
 * since sigtimedwait brings on a checkpoint. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { QUEUED = 3 };

static volatile sig_atomic_t caught;

static void count(int signal)
{
    (void) signal;
    caught++;
}

static sigset_t only(int signal)
{
    sigset_t set;
    CHECK(0 == sigemptyset(&set) && 0 == sigaddset(&set, signal));
    return set;
}

static void set_mask(int how, int signal)
{
    const sigset_t set = only(signal);
    CHECK(0 == pthread_sigmask(how, &set, NULL));
}

static bool take(int signal, siginfo_t *information)
{
    const sigset_t set = only(signal);
    return signal == sigtimedwait(&set, information, &(struct timespec){0});
}

/* The first is for the main thread alone, and the second for any. */
static void *take_on_other_thread(void *unused)
{
    CHECK(!take(SIGUSR1, NULL) && take(SIGCHLD, NULL) && !take(SIGCHLD, NULL));
    return unused;
}

int main(int argc, char **argv)
{
    const int signals[] = {SIGUSR1, SIGUSR2, SIGCHLD, SIGRTMIN};
    siginfo_t information;
    pthread_t other;

    CHECK(SIG_ERR != signal(SIGUSR2, count));
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        set_mask(SIG_BLOCK, signals[i]);
    }
    CHECK(0 == raise(SIGUSR1) && 0 == raise(SIGUSR2) && 0 == kill(getpid(), SIGCHLD));
    for (int i = 0; i < QUEUED; i++) {
        CHECK(0 == sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = i}));
    }
    MPI_Init(&argc, &argv);

    CHECK(0 == caught);
    set_mask(SIG_UNBLOCK, SIGUSR2);
    if (argc > 1) {
        CHECK(counter("vprotocol_pessimist_snapshots") > 0);
        MPI_Finalize();
        return 1 == caught ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    CHECK(1 == caught);
    for (int i = 0; i < QUEUED; i++) {
        CHECK(take(SIGRTMIN, &information) && i == information.si_value.sival_int);
    }
    CHECK(0 == pthread_create(&other, NULL, take_on_other_thread, NULL));
    CHECK(0 == pthread_join(other, NULL));
    CHECK(take(SIGUSR1, NULL) && !take(SIGUSR1, NULL) && !take(SIGRTMIN, NULL));

    CHECK(counter("vprotocol_pessimist_snapshots") > 0);
    return MPI_Finalize();
}
