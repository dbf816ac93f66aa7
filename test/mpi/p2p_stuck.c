/* Ranks wait for a message that rank 0 sends only once the file `go` exists. Meanwhile rank 1 has a
 * send that nobody receives. Each rank writes its pid to the file `pid.RANK`. */
#include <unistd.h>

#include "test/mpi/p2p.h"

int main(int argc, char **argv)
{
    MPI_Request send = MPI_REQUEST_NULL;
    char name[32];
    int value = 0;

    MPI_Init(&argc, &argv);
    if (1 == world_rank()) {
        MPI_Issend(&value, 1, MPI_INT, 2, 11, MPI_COMM_WORLD, &send);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    (void) snprintf(name, sizeof name, "pid.%d", world_rank());
    FILE *file = fopen(name, "w");
    CHECK(NULL != file && fprintf(file, "%d\n", getpid()) > 0 && 0 == fclose(file));

    if (0 == world_rank()) {
        while (0 != access("go", F_OK)) {
            usleep(10000);
        }
        for (int rank = 1; rank < world_size(); rank++) {
            MPI_Send(NULL, 0, MPI_INT, rank, 12, MPI_COMM_WORLD);
        }
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, 12, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (2 == world_rank()) {
        MPI_Recv(&value, 1, MPI_INT, 1, 11, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    return finalize_having_used_our_pml();
}
