/* Every completion call reports a failed persistent receive, which keeps its handle. Two ranks. */
#include "test/mpi/p2p.h"

typedef enum { WAIT, TEST, WAITANY, TESTANY, WAITALL, TESTALL, WAITSOME, TESTSOME, CALLS } call_t;

enum { REQUESTS = 3, ROOM = 2 };

static int handled;

static void count_error(MPI_Comm *comm, int *error, ...)
{
    (void) comm, (void) error;
    handled++;
}

/* One call. Returns how many requests it completed, and gives their indices. */
static int complete(call_t call, MPI_Request *requests, int next, int *indices,
                    MPI_Status *statuses, int *result)
{
    int done = 1;
    indices[0] = next;
    switch (call) {
    case WAIT:
        *result = MPI_Wait(&requests[next], statuses);
        return 1;
    case TEST:
        *result = MPI_Test(&requests[next], &done, statuses);
        return done;
    case WAITANY:
        *result = MPI_Waitany(REQUESTS, requests, indices, statuses);
        return 1;
    case TESTANY:
        *result = MPI_Testany(REQUESTS, requests, indices, &done, statuses);
        return done;
    case WAITSOME:
        *result = MPI_Waitsome(REQUESTS, requests, &done, indices, statuses);
        return done;
    case TESTSOME:
        *result = MPI_Testsome(REQUESTS, requests, &done, indices, statuses);
        return done;
    default:
        *result = WAITALL == call ? MPI_Waitall(REQUESTS, requests, statuses)
                                  : MPI_Testall(REQUESTS, requests, &done, statuses);
        for (int i = 0; i < REQUESTS; i++) {
            indices[i] = i;
        }
        return done ? REQUESTS : 0;
    }
}

/* `too_long` has a bit for each message that does not fit its receive. */
static void receive_round(call_t call, MPI_Request *requests, unsigned too_long, bool has_statuses)
{
    MPI_Probe(0, REQUESTS - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(MPI_SUCCESS == MPI_Startall(REQUESTS, requests));

    unsigned completed = 0;
    for (int count = 0; count < REQUESTS;) {
        MPI_Status statuses[REQUESTS] = {0};
        int indices[REQUESTS];
        int result = MPI_SUCCESS;
        const int handled_before = handled;
        const int done = complete(call, requests, count, indices,
                                  has_statuses ? statuses : MPI_STATUSES_IGNORE, &result);
        bool any_failed = false;
        for (int i = 0; i < done; i++, count++) {
            const bool failed = 0 != (too_long >> indices[i] & 1);
            any_failed |= failed;
            completed |= 1U << indices[i];
            CHECK(!has_statuses || indices[i] == statuses[i].MPI_TAG);
            if (has_statuses && call >= WAITALL && MPI_SUCCESS != result) {
                CHECK(class_of(statuses[i].MPI_ERROR) == (failed ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
            }
        }
        const int error = call >= WAITALL ? MPI_ERR_IN_STATUS : MPI_ERR_TRUNCATE;
        CHECK(class_of(result) == (any_failed ? error : MPI_SUCCESS));
        CHECK(handled == handled_before + any_failed);
    }
    CHECK((1U << REQUESTS) - 1 == completed);
}

static void try_call(call_t call, bool has_statuses)
{
    static const unsigned rounds[] = {1, 0, 6, 7, 0, 4};
    int data[REQUESTS][2 * ROOM] = {0};
    MPI_Request requests[REQUESTS];

    for (int i = 0; 1 == world_rank() && i < REQUESTS; i++) {
        MPI_Recv_init(data[i], ROOM, MPI_INT, 0, i, MPI_COMM_WORLD, &requests[i]);
    }
    for (int round = 0; round < COUNT_OF(rounds); round++) {
        if (0 == world_rank()) {
            for (int i = 0; i < REQUESTS; i++) {
                data[i][0] = 10 * round + i;
                MPI_Send(data[i], ROOM << (rounds[round] >> i & 1), MPI_INT, 1, i, MPI_COMM_WORLD);
            }
        } else {
            receive_round(call, requests, rounds[round], has_statuses);
            for (int i = 0; i < REQUESTS; i++) {
                CHECK(MPI_REQUEST_NULL != requests[i] && 10 * round + i == data[i][0]);
            }
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    /* The last round failed too, and the program's own free must still work. */
    for (int i = 0; 1 == world_rank() && i < REQUESTS; i++) {
        CHECK(MPI_SUCCESS == MPI_Request_free(&requests[i]) && MPI_REQUEST_NULL == requests[i]);
    }
}

int main(int argc, char **argv)
{
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;

    MPI_Init(&argc, &argv);
    CHECK(2 == world_size());
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
    for (call_t call = WAIT; call < CALLS; call++) {
        try_call(call, true);
        try_call(call, false);
    }
    CHECK(counter("pml_custom_messages_received") > 0);
    return MPI_Finalize();
}
