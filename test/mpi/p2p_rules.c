/* The corners of point-to-point semantics, between two ranks. */
#include <limits.h>

#include "test/mpi/p2p.h"

static const int sizes[] = {0, 1, 40, 41, 3000, 20000, 65536, 65537, 1500000};
static int rank, other;

static void truncation_stays_inside_the_buffer(int size, bool unexpected)
{
    unsigned char *bytes = 0 == rank ? new_pattern(size, size) : new_guarded(size);
    MPI_Request request = MPI_REQUEST_NULL;
    int later = 0 == rank ? size : -1;

    if (0 == rank) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Send(bytes, size, MPI_BYTE, other, 1, MPI_COMM_WORLD);
    } else {
        if (unexpected) {
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Probe(other, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Irecv(bytes, size / 2, MPI_BYTE, other, 1, MPI_COMM_WORLD, &request);
        if (!unexpected) {
            MPI_Barrier(MPI_COMM_WORLD);
        }
        CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) ==
              (0 == size ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
        CHECK(has_pattern(bytes, size, size / 2));
        CHECK(is_untouched(bytes + size / 2, size - size / 2 + 1));
    }
    MPI_Bcast(&later, 1, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(later == size);
    free(bytes);
}

/* Every start sends what the buffer holds then, although no earlier one has been received. */
static void a_restarted_buffered_send_is_fresh(int size)
{
    enum { STARTS = 5 };
    unsigned char *bytes = new_guarded(size);

    if (0 == rank) {
        int room = STARTS * (size + MPI_BSEND_OVERHEAD);
        void *space = malloc((size_t) room);
        MPI_Request request = MPI_REQUEST_NULL;

        MPI_Buffer_attach(space, room);
        MPI_Bsend_init(bytes, size, MPI_BYTE, other, 2, MPI_COMM_WORLD, &request);
        for (int start = 0; start < STARTS; start++) {
            memset(bytes, start, (size_t) size);
            CHECK(MPI_SUCCESS == MPI_Start(&request));
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Buffer_detach(&space, &room);
        free(space);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
        for (int start = 0; start < STARTS; start++) {
            MPI_Recv(bytes, size, MPI_BYTE, other, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(0 == size || (start == bytes[0] && 0 == memcmp(bytes, bytes + 1, size - 1)));
        }
    }
    free(bytes);
}

static void a_buffered_send_needs_room(void)
{
    enum { SIZE = 1 << 20 };
    unsigned char *bytes = new_guarded(SIZE);
    MPI_Request request = MPI_REQUEST_NULL;

    CHECK(MPI_ERR_BUFFER == class_of(MPI_Bsend(bytes, SIZE, MPI_BYTE, other, 3, MPI_COMM_WORLD)));
    CHECK(MPI_ERR_BUFFER ==
          class_of(MPI_Ibsend(bytes, SIZE, MPI_BYTE, other, 3, MPI_COMM_WORLD, &request)));
    MPI_Bsend_init(bytes, SIZE, MPI_BYTE, other, 3, MPI_COMM_WORLD, &request);
    CHECK(MPI_ERR_BUFFER == class_of(MPI_Start(&request)));
    MPI_Request_free(&request);
    free(bytes);
}

/* Shorter ones may do without the buffer. Just those that succeed must arrive. */
static void a_failed_buffered_send_never_arrives(void)
{
    enum { SIZE = 60000, SENDS = 40 };
    static int words[SIZE / sizeof(int)];
    bool was_sent[SENDS];

    for (int i = 0; i < SENDS; i++) {
        words[0] = i;
        was_sent[i] = MPI_SUCCESS == MPI_Bsend(words, SIZE, MPI_BYTE, other, 3, MPI_COMM_WORLD);
    }
    MPI_Sendrecv_replace(was_sent, SENDS, MPI_C_BOOL, other, 4, other, 4, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    for (int i = 0; i < SENDS; i++) {
        if (was_sent[i]) {
            MPI_Recv(words, SIZE, MPI_BYTE, other, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(i == words[0]);
        }
    }
}

static void a_synchronous_send_waits_for_its_match(int size, int partner)
{
    unsigned char *out = new_pattern(size, size);
    unsigned char *in = new_guarded(size);
    MPI_Request request = MPI_REQUEST_NULL;
    int done = 1;

    MPI_Issend(out, size, MPI_BYTE, partner, 4, MPI_COMM_WORLD, &request);
    MPI_Probe(partner, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(0 == done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(in, size, MPI_BYTE, partner, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, size, size));
    free(out);
    free(in);
}

static void a_freed_ready_send_still_arrives(int size)
{
    unsigned char *out = new_pattern(size, size);
    unsigned char *in = new_guarded(size);
    MPI_Request receive = MPI_REQUEST_NULL;
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Comm comm = MPI_COMM_NULL;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Irecv(in, size, MPI_BYTE, other, INT_MAX, comm, &receive);
    MPI_Barrier(comm);
    MPI_Irsend(out, size, MPI_BYTE, other, INT_MAX, comm, &send);
    MPI_Request_free(&send);
    MPI_Comm_free(&comm);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, size, size));
    MPI_Barrier(MPI_COMM_WORLD);
    free(out);
    free(in);
}

static bool was_cancelled(MPI_Request *request)
{
    MPI_Status status;
    int cancelled = -1;

    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return 0 != cancelled;
}

static void only_an_unmatched_receive_is_cancelled(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int value = -1;

    MPI_Recv_init(&value, 1, MPI_INT, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
    CHECK(was_cancelled(&request) && -1 == value);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Start(&request);
    MPI_Ssend(&rank, 1, MPI_INT, other, 5, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(!was_cancelled(&request) && other == value);
    MPI_Request_free(&request);
}

/* Small sends to two peers alternate with receives and with requests for MPI_PROC_NULL. */
static void startall_batches_by_peer(void)
{
    enum { EACH = 100, REQUESTS = 4 * EACH + 1 };
    const unsigned long long before = counter("pml_custom_batched_sends");
    MPI_Request requests[REQUESTS];
    int out[2 * EACH];
    int in[2 * EACH];

    for (int i = 0; i < 2 * EACH; i++) {
        MPI_Send_init(&out[i], 1, MPI_INT, (rank + i) % 2, i, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Recv_init(&in[i], 1, MPI_INT, (rank + i) % 2, i, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Send_init(out, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[4 * EACH]);
    for (int start = 0; start < 3; start++) {
        for (int i = 0; i < 2 * EACH; i++) {
            out[i] = 1000 * start + i;
        }
        MPI_Startall(REQUESTS, requests);
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
        CHECK(0 == memcmp(in, out, sizeof in));
    }
    for (int i = 0; i < REQUESTS; i++) {
        MPI_Request_free(&requests[i]);
    }
    CHECK(is_logged() || counter("pml_custom_batched_sends") - before > 5 * EACH);
}

static void intercommunicators_use_remote_ranks(void)
{
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Status status;
    int value = -1;

    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, other, 6, &inter);
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 7, &value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, inter,
                 &status);
    CHECK(other == value && 0 == status.MPI_SOURCE && 7 == status.MPI_TAG);
    MPI_Comm_free(&inter);
}

/* A message that nobody received must not turn up on the next user of its context id. */
static void a_freed_communicator_takes_its_messages(void)
{
    MPI_Comm comm = MPI_COMM_NULL;
    int found = 1;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Send(&rank, 1, MPI_INT, other, 8, comm);
    MPI_Probe(other, 8, comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
    CHECK(0 == found);
    MPI_Comm_free(&comm);
}

/* The acknowledgement may come at any point of MPI_Finalize, which destroys the communicator. */
static void a_freed_synchronous_send_outlasts_the_program(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    int value = -1;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (0 == rank) {
        MPI_Issend(&rank, 1, MPI_INT, other, 9, comm, &request);
        MPI_Request_free(&request);
    } else {
        MPI_Recv(&value, 1, MPI_INT, other, 9, comm, MPI_STATUS_IGNORE);
        CHECK(other == value);
    }
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    rank = world_rank();
    other = 1 - rank;

    for (int i = 0; i < COUNT_OF(sizes); i++) {
        truncation_stays_inside_the_buffer(sizes[i], false);
        truncation_stays_inside_the_buffer(sizes[i], true);
        a_restarted_buffered_send_is_fresh(sizes[i]);
        a_synchronous_send_waits_for_its_match(sizes[i], other);
        a_synchronous_send_waits_for_its_match(sizes[i], rank);
        a_freed_ready_send_still_arrives(sizes[i]);
    }
    a_buffered_send_needs_room();
    a_failed_buffered_send_never_arrives();
    only_an_unmatched_receive_is_cancelled();
    startall_batches_by_peer();
    intercommunicators_use_remote_ranks();
    a_freed_communicator_takes_its_messages();
    a_freed_synchronous_send_outlasts_the_program();
    return finalize_having_used_our_pml();
}
