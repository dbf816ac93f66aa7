/* timed SCENARIO: runs whose timeline, or whose standstill, `reprise inspect` must explain. Those
 * that hang or are slow take three ranks. */
#include <unistd.h>

#include "test/mpi/check.h"

enum {
    TAG = 7,
    ROUNDS = 5,
    LONG_ROUNDS = 150,
    CHATTER_ROUNDS = 10000,
    LONG = 1 << 20,
    NAP_US = 20000
};

static int rank, next;
static char buffer[2][LONG], ballast[LONG];
static const char *twist = "";

static void receive_from(int source, MPI_Comm comm)
{
    MPI_Recv(buffer[0], 8, MPI_BYTE, source, TAG, comm, MPI_STATUS_IGNORE);
}

static MPI_Win make_window(void)
{
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(buffer[1], 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    return window;
}

/* Rank 1 naps before each round, so the others wait for it in the broadcast. */
static void mixed(void)
{
    MPI_Comm reversed = MPI_COMM_NULL;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int sum = 0;

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &reversed);
    MPI_Win window = make_window();
    for (int round = 0; round < ROUNDS; round++) {
        if (1 == rank) {
            usleep(NAP_US);
        }
        if (0 == strcmp(twist, "reduce")) {
            MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 1, MPI_COMM_WORLD);
        }
        MPI_Bcast(&sum, 1, MPI_INT, 1, MPI_COMM_WORLD);
        MPI_Irecv(buffer[0], 100, MPI_BYTE, MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(buffer[1], 100, MPI_BYTE, next, TAG, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, reversed);
        MPI_Ibarrier(MPI_COMM_WORLD, &requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
        MPI_Put(&sum, 1, MPI_INT, next, 0, 1, MPI_INT, window);
        MPI_Win_unlock(next, window);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&reversed);
}

/* Each message's length tells it from its neighbours. The receives are posted a round ahead on even
 * ranks and a round late on odd ones, so a checkpoint finds both receives and messages unmatched.
 */
static void pipeline(void)
{
    const int previous = (rank + world_size() - 1) % world_size();
    const int lead = 0 == rank % 2 ? 1 : -1;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};

    for (int round = -1; round <= LONG_ROUNDS; round++) {
        const int wanted = round + lead;
        if (wanted >= 0 && wanted < LONG_ROUNDS) {
            MPI_Irecv(buffer[wanted % 2], wanted + 1, MPI_BYTE, previous, TAG, MPI_COMM_WORLD,
                      &requests[wanted % 2]);
        }
        if (round >= 0 && round < LONG_ROUNDS) {
            MPI_Send(&buffer[1][LONG / 2], round + 1, MPI_BYTE, next, TAG, MPI_COMM_WORLD);
        }
        if (ROUNDS == round) { /* which can fill a log enough to ask for a checkpoint */
            MPI_Sendrecv_replace(ballast, LONG, MPI_BYTE, next, 0, previous, 0, MPI_COMM_WORLD,
                                 MPI_STATUS_IGNORE);
        }
        usleep(NAP_US / 4);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&requests[(wanted + 2 + (lead > 0)) % 2], MPI_STATUS_IGNORE);
    }
}

/* Each rank's events fill more than a chunk of OTF2. */
static void chatter(void)
{
    for (int round = 0; round < CHATTER_ROUNDS; round++) {
        MPI_Sendrecv(buffer[1], 1, MPI_BYTE, rank, TAG, buffer[0], 1, MPI_BYTE, rank, TAG,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0's first receive is a decoy, for which it does not wait. */
static void ring(void)
{
    MPI_Request requests[2];
    MPI_Status status;

    if (0 == rank) {
        MPI_Irecv(buffer[0], 8, MPI_BYTE, 2, TAG + 1, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(buffer[1], LONG, MPI_BYTE, 1, TAG + 2, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(1, &requests[1], &status);
    } else if (1 == rank) {
        MPI_Ssend(buffer[0], 8, MPI_BYTE, 2, TAG + 3, MPI_COMM_WORLD);
    } else {
        receive_from(0, MPI_COMM_WORLD);
    }
}

/* Ranks 0 and 2 can hear only from each other. Rank 1 is busy, and no way out for them. */
static void wildcard(void)
{
    MPI_Comm half = MPI_COMM_NULL;

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    if (1 == rank) {
        pause();
    }
    receive_from(MPI_ANY_SOURCE, half);
}

static void collective(void)
{
    MPI_Request request = MPI_REQUEST_NULL;

    if (0 == rank) {
        MPI_Allreduce(MPI_IN_PLACE, buffer[0], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    } else if (1 == rank) {
        MPI_Ibarrier(MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void hold_lock(int target, MPI_Win window)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
    MPI_Get(buffer[0], 1, MPI_BYTE, target, 0, 1, MPI_BYTE, window);
    MPI_Win_flush(target, window);
}

/* Ranks 0 and 1 take the locks on ranks 1 and 2 in opposite orders. */
static void locks(void)
{
    MPI_Win window = make_window();

    if (rank < 2) {
        hold_lock(2 - rank, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank < 2) {
        hold_lock(1 + rank, window);
    }
    MPI_Win_free(&window);
}

/* Ranks 0 and 1 would wait for each other, but that rank 2 can still answer rank 0. */
static void slow(void)
{
    if (2 == rank) {
        pause();
    }
    receive_from(0 == rank ? MPI_ANY_SOURCE : 0, MPI_COMM_WORLD);
}

/* Rank 0's last call waited long for rank 1, which now waits for rank 0, which is busy. */
static void turns(void)
{
    if (0 == rank) {
        receive_from(1, MPI_COMM_WORLD);
        pause();
    } else if (1 == rank) {
        usleep(1700000);
        MPI_Send(buffer[0], 8, MPI_BYTE, 0, TAG, MPI_COMM_WORLD);
        receive_from(0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"mixed", mixed},       {"pipeline", pipeline},     {"ring", ring},
                     {"wildcard", wildcard}, {"collective", collective}, {"locks", locks},
                     {"slow", slow},         {"turns", turns},           {"chatter", chatter}};
    size_t chosen = 0;

    MPI_Init(&argc, &argv);
    rank = world_rank();
    next = (rank + 1) % world_size();
    twist = argc > 2 ? argv[2] : "";
    while (0 != strcmp(argv[1], scenarios[chosen].name)) {
        CHECK(++chosen < sizeof scenarios / sizeof *scenarios);
    }
    scenarios[chosen].run();
    MPI_Finalize();
    return EXIT_SUCCESS;
}
