/* signalled [die]: meets the other ranks in barriers until the file `stop` exists, and adds a byte
 * to the file `usr1` or `rt` for each SIGUSR1 or SIGRTMIN. With `die`, rank 1 kills itself at the
 * same point in every incarnation. */
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/mpi/check.h"

/* A restart would roll back a file that was written through the C library. */
static void note(int signal)
{
    const char *name = SIGUSR1 == signal ? "usr1" : "rt";
    const long fd = syscall(SYS_openat, AT_FDCWD, name, O_WRONLY | O_CREAT | O_APPEND, 0600);

    (void) syscall(SYS_write, fd, "x", 1);
    (void) syscall(SYS_close, fd);
}

int main(int argc, char **argv)
{
    const struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};

    CHECK(0 == sigaction(SIGUSR1, &action, NULL) && 0 == sigaction(SIGRTMIN, &action, NULL));
    MPI_Init(&argc, &argv);
    for (int stop = 0; !stop;) {
        stop = 0 == world_rank() && 0 == access("stop", F_OK);
        (void) usleep(10000);
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        if (argc > 1 && 1 == world_rank()) {
            (void) raise(SIGKILL);
        }
    }
    (void) printf("rank %d: %llu restarts\n", world_rank(),
                  counter("vprotocol_pessimist_restarts"));
    return MPI_Finalize();
}
