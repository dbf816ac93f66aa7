/* Traffic that is known exactly: rank R sends ten messages of R * 4000 bytes to rank 0, which takes
 * them from any source. With the argument "crash", the last rank then does. */
#include <signal.h>

#include "test/mpi/check.h"

enum { MESSAGES = 10, UNIT = 4000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    const int rank = world_rank();
    const int size = world_size();
    char *buffer = calloc((size_t) size, UNIT);
    CHECK(NULL != buffer);

    for (int i = 0; rank > 0 && i < MESSAGES; i++) {
        MPI_Send(buffer, rank * UNIT, MPI_BYTE, 0, i, MPI_COMM_WORLD);
    }
    for (int i = 0; 0 == rank && i < MESSAGES * (size - 1); i++) {
        MPI_Recv(buffer, size * UNIT, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    }
    if (argc > 1 && 0 == strcmp(argv[1], "crash") && rank == size - 1) {
        CHECK(0 == raise(SIGSEGV));
    }
    free(buffer);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
