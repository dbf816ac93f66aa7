/* Four ranks on two hosts send each other numbered messages of every size, and receive them by
 * wildcard. Each sender's must arrive whole and in order, whichever path they took. */
#include "check.h"

enum { RANKS = 4, MESSAGES = 120, MAX_COUNT = 1 << 18 };

static int count_of(int sender, int number)
{
    uint64_t state = (uint64_t) sender * MESSAGES + (uint64_t) number;
    const int bits = random_below(&state, 19);
    return 1 + random_below(&state, 1 << bits);
}

static void receive_next(int *expected)
{
    static int data[MAX_COUNT];
    MPI_Status status;
    int count = 0;
    MPI_Recv(data, MAX_COUNT, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);

    const int number = expected[status.MPI_SOURCE]++;
    CHECK(number == status.MPI_TAG);
    CHECK(count_of(status.MPI_SOURCE, number) == count);
    for (int i = 0; i < count; i++) {
        CHECK(data[i] == (number + i) * RANKS + status.MPI_SOURCE);
    }
}

int main(int argc, char **argv)
{
    static int pattern[MESSAGES + MAX_COUNT];
    static MPI_Request sends[MESSAGES * RANKS];
    int expected[RANKS] = {0};
    MPI_Init(&argc, &argv);
    CHECK(RANKS == world_size());
    const int rank = world_rank();

    for (int i = 0; i < MESSAGES + MAX_COUNT; i++) {
        pattern[i] = i * RANKS + rank;
    }
    for (int i = 0; i < MESSAGES * RANKS; i++) {
        const int number = i / RANKS;
        MPI_Isend(&pattern[number], count_of(rank, number), MPI_INT, i % RANKS, number,
                  MPI_COMM_WORLD, &sends[i]);
    }
    for (int i = 0; i < MESSAGES * RANKS; i++) {
        receive_next(expected);
    }
    MPI_Waitall(MESSAGES * RANKS, sends, MPI_STATUSES_IGNORE);

    CHECK(1 == counter("pml_custom_shm_peers"));
    CHECK(2 == counter("pml_custom_btl_peers") + counter("pml_custom_tcp_peers"));
    MPI_Finalize();
    return 0;
}
