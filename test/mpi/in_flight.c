/* in_flight: two ranks start a send of every kind to each other, and say "posted". None is received
 * until the file `go` exists. Then they check all, overwrite what they sent, say "received", and
 * poll until the file `stop` exists. */
#include <unistd.h>

#include "test/mpi/check.h"

/* The medium messages together are more than a sender has credit for. */
enum { LONG = 100000, MEDIUM = 8000, MEDIUM_COUNT = 40 };

typedef enum {
    RENDEZVOUS,
    SCATTERED,
    SYNCHRONOUS,
    BUFFERED,
    PERSISTENT,
    TO_SELF,
    FIRST_MEDIUM
} kind_t;
enum { KINDS = FIRST_MEDIUM + MEDIUM_COUNT };

static int sent[KINDS][LONG], put[LONG], window[LONG];

static int value(int rank, int kind, int index)
{
    return (rank * (KINDS + 1) + kind) * LONG + index;
}

static void fill(int *words, int kind)
{
    for (int i = 0; i < LONG; i++) {
        words[i] = value(world_rank(), kind, i);
    }
}

static void say_and_await(const char *word, const char *file)
{
    (void) printf("%s\n", word);
    (void) fflush(stdout);
    while (0 != access(file, F_OK)) {
        int found = 0;
        MPI_Iprobe(MPI_ANY_SOURCE, KINDS, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        (void) usleep(2000);
    }
}

static void post(int peer, MPI_Request *requests)
{
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype every_other = MPI_DATATYPE_NULL;

    MPI_Type_vector(LONG / 2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    for (int kind = 0; kind < KINDS; kind++) {
        fill(sent[kind], kind);
    }
    MPI_Isend(sent[RENDEZVOUS], LONG, MPI_INT, peer, RENDEZVOUS, world, &requests[RENDEZVOUS]);
    MPI_Isend(sent[SCATTERED], 1, every_other, peer, SCATTERED, world, &requests[SCATTERED]);
    MPI_Type_free(&every_other);
    MPI_Issend(sent[SYNCHRONOUS], 3, MPI_INT, peer, SYNCHRONOUS, world, &requests[SYNCHRONOUS]);
    MPI_Ibsend(sent[BUFFERED], LONG, MPI_INT, peer, BUFFERED, world, &requests[BUFFERED]);
    MPI_Send_init(sent[PERSISTENT], LONG, MPI_INT, peer, PERSISTENT, world, &requests[PERSISTENT]);
    MPI_Start(&requests[PERSISTENT]);
    MPI_Isend(sent[TO_SELF], LONG, MPI_INT, world_rank(), TO_SELF, world, &requests[TO_SELF]);
    for (int kind = FIRST_MEDIUM; kind < KINDS; kind++) {
        MPI_Isend(sent[kind], MEDIUM, MPI_INT, peer, kind, world, &requests[kind]);
    }
}

static void receive(int source, int kind)
{
    static int got[LONG];
    const int expected = SCATTERED == kind      ? LONG / 2
                         : SYNCHRONOUS == kind  ? 3
                         : kind >= FIRST_MEDIUM ? MEDIUM
                                                : LONG;
    MPI_Status status;
    int count = 0;

    MPI_Recv(got, LONG, MPI_INT, source, kind, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(expected == count);
    for (int i = 0; i < count; i++) {
        CHECK(value(source, kind, SCATTERED == kind ? 2 * i : i) == got[i]);
    }
}

int main(int argc, char **argv)
{
    static char attached[sizeof(int[LONG]) + MPI_BSEND_OVERHEAD];
    MPI_Request requests[KINDS + 1];
    MPI_Win win = MPI_WIN_NULL;
    int sum = 0;

    MPI_Init(&argc, &argv);
    CHECK(2 == world_size());
    const int rank = world_rank();
    const int peer = 1 - rank;

    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Win_create(window, sizeof window, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    fill(put, KINDS);
    MPI_Put(put, LONG, MPI_INT, peer, 0, LONG, MPI_INT, win);
    post(peer, requests);
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[KINDS]);
    say_and_await("posted", "go");

    for (int kind = KINDS - 1; kind >= 0; kind--) {
        receive(TO_SELF == kind ? rank : peer, kind);
    }
    MPI_Waitall(KINDS + 1, requests, MPI_STATUSES_IGNORE);
    MPI_Win_fence(0, win);
    for (int i = 0; i < LONG; i++) {
        CHECK(value(peer, KINDS, i) == window[i]);
    }
    CHECK(1 == sum);
    CHECK(counter("pml_custom_credit_stalls") > 0 || counter("vprotocol_pessimist_restarts") > 0);
    memset(sent, 0, sizeof sent);
    memset(put, 0, sizeof put);
    say_and_await("received", "stop");

    MPI_Request_free(&requests[PERSISTENT]);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
