/* Scenes for test/engine.sh, on two ranks: logged SCENE [TWIST] */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { LONG_COUNT = 1 << 18 };

static const char *twist = "";
static int long_message[LONG_COUNT];
static bool expects_long_message;

static bool is(const char *name)
{
    return 0 == strcmp(twist, name);
}

static bool is_restarted(void)
{
    return counter("vprotocol_pessimist_restarts") > 0;
}

/* The requests outlive their datatype and their communicator, whose memory is used again. */
static void freed_objects(void)
{
    enum { COUNT = 50, ROUNDS = 20, OTHERS = 8 };
    int data[2 * COUNT];
    MPI_Datatype column;
    MPI_Datatype others[OTHERS];
    MPI_Comm comm;
    MPI_Request request;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    if (0 == world_rank()) {
        MPI_Send_init(data, 1, column, 1, 0, comm, &request);
    } else {
        MPI_Recv_init(data, 1, column, MPI_ANY_SOURCE, 0, comm, &request);
    }
    MPI_Type_free(&column);
    MPI_Comm_free(&comm);
    for (int i = 0; i < OTHERS; i++) {
        MPI_Type_contiguous(3 + i, MPI_CHAR, &others[i]);
        MPI_Type_commit(&others[i]);
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Comm_free(&comm);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 2 * COUNT; i++) {
            data[i] = 0 == world_rank() ? 1000 * round + i : -1;
        }
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; 1 == world_rank() && i < 2 * COUNT; i++) {
            CHECK(data[i] == (i % 2 ? -1 : 1000 * round + i));
        }
    }
    MPI_Request_free(&request);
}

/* Rank 1's receive completes inside MPI_Finalize, unless the twist is that nothing is sent. */
static void freed_receive(void)
{
    if (1 == world_rank()) {
        MPI_Request request;
        MPI_Irecv(long_message, LONG_COUNT, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
        MPI_Send(NULL, 0, MPI_INT, 0, 2, MPI_COMM_WORLD);
        expects_long_message = !is("unmatched");
        return;
    }
    for (int i = 0; i < LONG_COUNT; i++) {
        long_message[i] = i;
    }
    MPI_Recv(NULL, 0, MPI_INT, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!is("unmatched")) {
        (void) usleep(300000); /* This only makes it likely that rank 1 is in MPI_Finalize. */
        MPI_Send(long_message, LONG_COUNT, MPI_INT, 1, 1, MPI_COMM_WORLD);
    }
}

enum { WAIT, TEST, WAIT_ANY, TEST_ANY, WAIT_ALL, TEST_ALL, WAIT_SOME, TEST_SOME, COMPLETIONS };

static int complete_once(int how, MPI_Request *request, int *done, MPI_Status *status)
{
    int index = 0;
    *done = 1;
    switch (how) {
    case WAIT:
        return MPI_Wait(request, status);
    case TEST:
        return MPI_Test(request, done, status);
    case WAIT_ANY:
        return MPI_Waitany(1, request, &index, status);
    case TEST_ANY:
        return MPI_Testany(1, request, &index, done, status);
    case WAIT_ALL:
        return MPI_Waitall(1, request, status);
    case TEST_ALL:
        return MPI_Testall(1, request, done, status);
    case WAIT_SOME:
        return MPI_Waitsome(1, request, done, &index, status);
    default:
        return MPI_Testsome(1, request, done, &index, status);
    }
}

static int complete(int how, MPI_Request *request)
{
    MPI_Status status = {0};
    int result = MPI_SUCCESS;
    for (int done = 0; !done && MPI_SUCCESS == result;) {
        result = complete_once(how, request, &done, &status);
    }
    MPI_Error_class(result, &result);
    if (MPI_SUCCESS != result && how >= WAIT_ALL) {
        CHECK(MPI_ERR_IN_STATUS == result);
        MPI_Error_class(status.MPI_ERROR, &result);
    }
    return result;
}

static void persistent_errors(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int how = 0; how < COMPLETIONS; how++) {
        int data[4] = {100 + how};
        if (0 == world_rank()) {
            MPI_Send(data, 4, MPI_INT, 1, how, MPI_COMM_WORLD);
            MPI_Send(data, 2, MPI_INT, 1, how, MPI_COMM_WORLD);
            continue;
        }
        MPI_Request request;
        MPI_Recv_init(data, 2, MPI_INT, 0, how, MPI_COMM_WORLD, &request);
        MPI_Start(&request);
        CHECK(MPI_ERR_TRUNCATE == complete(how, &request));
        CHECK(MPI_REQUEST_NULL != request);
        data[0] = 0;
        MPI_Start(&request);
        CHECK(MPI_SUCCESS == complete(how, &request) && 100 + how == data[0]);
        MPI_Request_free(&request);
    }
}

/* The twist says what rank 1 does differently once it has restarted. */
static void exchange(void)
{
    for (int step = 0; step < 40; step++) {
        const bool differs = 5 == step && is_restarted();
        long_message[0] = differs && is("short");
        long_message[LONG_COUNT - 1] = differs && is("long");
        if (step % 2 == 0 || (differs && is("clock"))) {
            (void) time(NULL);
        }
        MPI_Sendrecv_replace(long_message, 5 == step && is("long") ? LONG_COUNT : 1, MPI_INT,
                             1 - world_rank(), differs && is("tag"), 1 - world_rank(), 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 1 survives a crash, and then waits for the file `stop`. */
static void stumble(void)
{
    if (1 == world_rank() && !is_restarted()) {
        (void) raise(SIGABRT);
    }
    if (1 == world_rank()) {
        (void) fclose(fopen("restarted", "w"));
        while (0 != access("stop", F_OK)) {
            (void) usleep(1000);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 0 sends short messages that nobody receives, until it is stuck, and a signal ends it. */
static void stuck_send(void)
{
    static char bytes[1024];
    for (int tag = 0; 0 == world_rank(); tag++) {
        FILE *file = fopen("tag", "w");
        (void) fprintf(file, "%d\n", tag);
        (void) fclose(file);
        (void) alarm(2);
        MPI_Send(bytes, sizeof bytes, MPI_CHAR, 1, tag, MPI_COMM_WORLD);
    }
    (void) pause();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"freed-objects", freed_objects},
                  {"freed-receive", freed_receive},
                  {"persistent-errors", persistent_errors},
                  {"exchange", exchange},
                  {"stumble", stumble},
                  {"stuck-send", stuck_send}};
    int provided = 0;

    twist = argc > 2 ? argv[2] : "";
    MPI_Init_thread(&argc, &argv, is("funneled") ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE,
                    &provided);
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        if (argc > 1 && 0 == strcmp(argv[1], scenes[i].name)) {
            scenes[i].play();
        }
    }
    CHECK(counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();

    for (int i = 0; expects_long_message && i < LONG_COUNT; i++) {
        if (long_message[i] != i) {
            (void) fprintf(stderr, "the freed receive lacks its data\n");
            return 1;
        }
    }
    return 0;
}
