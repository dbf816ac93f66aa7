/* Persistent collectives, started together with a persistent send and receive, again and again. */
#include "test/mpi/check.h"

enum { COUNT = 20000, ROUNDS = 30, REQUESTS = 5 };

int main(int argc, char **argv)
{
    static int terms[COUNT];
    static int sums[COUNT];
    int news = 0;
    int token = 0;
    int passed = 0;
    MPI_Init(&argc, &argv);
    const int rank = world_rank();
    const int size = world_size();
    const int left = (rank + size - 1) % size;

    MPI_Request requests[REQUESTS];
    MPI_Recv_init(&passed, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Allreduce_init(terms, sums, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &requests[1]);
    MPI_Send_init(&token, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Bcast_init(&news, 1, MPI_INT, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[3]);
    MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &requests[4]);

    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++) {
            terms[i] = round + i + rank;
        }
        news = 0 == rank ? round : -1;
        token = round * size + rank;
        MPI_Startall(REQUESTS, requests);
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);

        CHECK(news == round);
        CHECK(passed == round * size + left);
        for (int i = 0; i < COUNT; i++) {
            CHECK(sums[i] == (round + i) * size + size * (size - 1) / 2);
        }
    }

    for (int i = 0; i < REQUESTS; i++) {
        MPI_Request_free(&requests[i]);
    }
    MPI_Finalize();
    return 0;
}
