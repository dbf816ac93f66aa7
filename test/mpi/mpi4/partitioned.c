/* Partitioned sends around a ring, with the parts made ready in a random order, started often. */
#include "test/mpi/check.h"

enum { PARTS = 8, PART_COUNT = 5000, ROUNDS = 20 };

static int value_of(int sender, int round, int index)
{
    return (index * ROUNDS + round) * 64 + sender;
}

int main(int argc, char **argv)
{
    static int out[PARTS * PART_COUNT];
    static int in[PARTS * PART_COUNT];
    MPI_Init(&argc, &argv);
    const int rank = world_rank();
    const int left = (rank + world_size() - 1) % world_size();
    uint64_t seed = (uint64_t) rank;

    MPI_Request requests[2];
    MPI_Precv_init(in, PARTS, PART_COUNT, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &requests[0]);
    MPI_Psend_init(out, PARTS, PART_COUNT, MPI_INT, (rank + 1) % world_size(), 0, MPI_COMM_WORLD,
                   MPI_INFO_NULL, &requests[1]);

    for (int round = 0; round < ROUNDS; round++) {
        MPI_Startall(2, requests);
        const int shuffle = random_below(&seed, PARTS);
        for (int turn = 0; turn < PARTS; turn++) {
            const int part = turn ^ shuffle;
            for (int i = part * PART_COUNT; i < (part + 1) * PART_COUNT; i++) {
                out[i] = value_of(rank, round, i);
            }
            MPI_Pready(part, requests[1]);
        }
        for (int arrived = 0; !arrived;) {
            MPI_Parrived(requests[0], 0, &arrived);
        }
        CHECK(in[0] == value_of(left, round, 0));

        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < PARTS * PART_COUNT; i++) {
            CHECK(in[i] == value_of(left, round, i));
        }
    }

    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Finalize();
    return 0;
}
