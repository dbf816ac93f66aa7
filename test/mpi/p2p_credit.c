/* A rank that only sends takes back its credit, and so waits for no receive while the receiver
 * holds little. Run it on 2 ranks with 256 KiB of credit. */
#include <unistd.h>

#include "test/mpi/p2p.h"

/* A round is less than the half of the credit that a receiver never keeps back. */
enum { LENGTH = 4096, ROUND = 24, ROUNDS = 8 };

typedef enum { BY_SEND, BY_START, BY_STARTALL, WAYS } way_t;

static void send_round(way_t way, const unsigned char *out, MPI_Request *requests)
{
    if (BY_STARTALL == way) {
        MPI_Startall(ROUND, requests);
        MPI_Waitall(ROUND, requests, MPI_STATUSES_IGNORE);
        return;
    }
    for (int i = 0; i < ROUND; i++) {
        if (BY_SEND == way) {
            MPI_Send(out, LENGTH, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Start(&requests[i]);
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        }
    }
}

static void send_all(void)
{
    unsigned char *out = new_pattern(1, LENGTH);
    MPI_Request requests[ROUND];

    for (int i = 0; i < ROUND; i++) {
        MPI_Send_init(out, LENGTH, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
    }
    for (int round = 0; round < WAYS * ROUNDS; round++) {
        send_round((way_t) (round / ROUNDS), out, requests);
        CHECK(0 == counter("pml_custom_credit_stalls"));
        while (0 != unlink("received")) {
            usleep(1000);
        }
    }
    for (int i = 0; i < ROUND; i++) {
        MPI_Request_free(&requests[i]);
    }
    free(out);
}

static void receive_all(void)
{
    unsigned char in[LENGTH];

    for (int round = 0; round < WAYS * ROUNDS; round++) {
        for (int i = 0; i < ROUND; i++) {
            MPI_Recv(in, LENGTH, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(has_pattern(in, 1, LENGTH));
        }
        FILE *file = fopen("received", "w");
        CHECK(NULL != file && 0 == fclose(file));
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    (0 == world_rank() ? send_all : receive_all)();
    return finalize_having_used_our_pml();
}
