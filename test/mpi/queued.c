/* A signal that the program queues for itself is caught once: at once, or when it is unblocked. */
#include <signal.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { PAUSES = 100 };

static volatile sig_atomic_t caught;

static void count(int signal)
{
    (void) signal;
    caught++;
}

int main(int argc, char **argv)
{
    sigset_t set;

    /* Open MPI's threads inherit this mask. */
    CHECK(0 == sigemptyset(&set) && 0 == sigaddset(&set, SIGRTMIN));
    CHECK(0 == sigprocmask(SIG_BLOCK, &set, NULL));
    MPI_Init(&argc, &argv);
    CHECK(SIG_ERR != signal(SIGRTMIN, count) && 0 == sigprocmask(SIG_UNBLOCK, &set, NULL));
    CHECK(0 == sigqueue(getpid(), SIGRTMIN, (union sigval){0}) && 1 == caught);

    CHECK(0 == sigprocmask(SIG_BLOCK, &set, NULL));
    CHECK(0 == sigqueue(getpid(), SIGRTMIN, (union sigval){0}));
    for (int i = 0; i < PAUSES; i++) {
        (void) usleep(2000);
        MPI_Sendrecv_replace(NULL, 0, MPI_BYTE, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
    CHECK(1 == caught && counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();
    return 0 == sigprocmask(SIG_UNBLOCK, &set, NULL) && 2 == caught ? EXIT_SUCCESS : EXIT_FAILURE;
}
