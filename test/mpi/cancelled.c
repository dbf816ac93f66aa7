/* Rank 0 cancels receives whose fate the other ranks know. Rank 1 has completed a synchronous send,
 * which also shows that its earlier message was matched, and word of that has come by way of
 * rank 2. So those cancels must fail, even if rank 0 is restarted before the file `go` exists. Rank
 * 3 sends nothing, and a receive from it must be cancelled. */
#include <unistd.h>

#include "test/mpi/check.h"

enum { CANCELLER, SENDER, MESSENGER, SILENT, RANKS };

static void say(const char *line)
{
    CHECK(puts(line) >= 0 && 0 == fflush(stdout));
}

static bool cancel(MPI_Request *request)
{
    MPI_Status status;
    int is_cancelled = 0;

    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

static void receive_and_cancel(bool is_persistent)
{
    static const int sources[] = {SENDER, SENDER, SILENT, CANCELLER, MPI_ANY_SOURCE};
    enum { COUNT = sizeof sources / sizeof *sources };
    MPI_Request requests[COUNT];
    int values[COUNT] = {0};

    for (int i = 0; i < COUNT; i++) {
        if (is_persistent) {
            MPI_Recv_init(&values[i], 1, MPI_INT, sources[i], 0, MPI_COMM_WORLD, &requests[i]);
            MPI_Start(&requests[i]);
        } else {
            MPI_Irecv(&values[i], 1, MPI_INT, sources[i], 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Recv(NULL, 0, MPI_INT, MESSENGER, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    say("ready");
    while (0 != access("go", F_OK)) {
        (void) usleep(5000);
    }
    say("cancelling");
    for (int i = 0; i < COUNT; i++) {
        const bool is_matched = SENDER == sources[i];
        CHECK(is_matched != cancel(&requests[i]));
        CHECK((is_matched ? i + 1 : 0) == values[i]);
        if (is_persistent) {
            MPI_Request_free(&requests[i]);
        }
    }
}

int main(int argc, char **argv)
{
    CHECK(2 == argc);
    MPI_Init(&argc, &argv);
    CHECK(RANKS == world_size());
    if (CANCELLER == world_rank()) {
        receive_and_cancel(0 == strcmp(argv[1], "persistent"));
    } else if (SENDER == world_rank()) {
        MPI_Send(&(int){1}, 1, MPI_INT, CANCELLER, 0, MPI_COMM_WORLD);
        MPI_Ssend(&(int){2}, 1, MPI_INT, CANCELLER, 0, MPI_COMM_WORLD);
        MPI_Send(NULL, 0, MPI_INT, MESSENGER, 1, MPI_COMM_WORLD);
    } else if (MESSENGER == world_rank()) {
        MPI_Recv(NULL, 0, MPI_INT, SENDER, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_INT, CANCELLER, 1, MPI_COMM_WORLD);
    }
    (void) printf("%llu restarts\n", counter("vprotocol_pessimist_restarts"));
    MPI_Finalize();
    return 0;
}
