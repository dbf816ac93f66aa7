/* Threads on every rank send to the next rank at once, and compete for what comes from the last. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "test/mpi/p2p.h"

enum { THREADS = 4, MESSAGES = 250, LONGEST = 150000 };

static atomic_int times_received[THREADS * MESSAGES];

static int length_of(int tag)
{
    return 0 == tag % 25 ? LONGEST : tag * 13 % 9000;
}

static void receive_any(bool by_probe, unsigned char *bytes)
{
    MPI_Status status;
    if (by_probe) {
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
        MPI_Mrecv(bytes, LONGEST, MPI_BYTE, &message, &status);
    } else {
        MPI_Recv(bytes, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    }
    CHECK(bytes_in(&status) == length_of(status.MPI_TAG));
    CHECK(has_pattern(bytes, status.MPI_TAG, length_of(status.MPI_TAG)));
    times_received[status.MPI_TAG]++;
}

static void *exchange(void *first_tag)
{
    const int next = (world_rank() + 1) % world_size();
    unsigned char *in = new_guarded(LONGEST);

    for (int tag = *(int *) first_tag; tag < *(int *) first_tag + MESSAGES; tag++) {
        unsigned char *out = new_pattern(tag, length_of(tag));
        MPI_Request request = MPI_REQUEST_NULL;
        int index = 0;

        (0 == tag % 3 ? MPI_Issend : MPI_Isend)(out, length_of(tag), MPI_BYTE, next, tag,
                                                MPI_COMM_WORLD, &request);
        receive_any(0 == tag % 2, in);
        if (0 == tag % 5) {
            MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        } else {
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        free(out);
    }
    free(in);
    return NULL;
}

typedef struct {
    MPI_Comm comm;
    bool by_probe;
    atomic_bool started;
} waiter_t;

static void *wait_for_one(void *argument)
{
    waiter_t *waiter = argument;
    MPI_Comm comm = waiter->comm;
    int value = -1;

    waiter->started = true;
    if (waiter->by_probe) {
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Mprobe(1, 0, comm, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(&value, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
    }
    CHECK(1 == value);
    return NULL;
}

/* MPI has no way to tell that a thread is inside a call, but one that polls uses processor time. */
static void wait_until_polling(pthread_t thread, const waiter_t *waiter)
{
    enum { POLLING_NS = 5000000 };
    clockid_t clock = 0;
    long first = -1;

    CHECK(0 == pthread_getcpuclockid(thread, &clock));
    for (long now = 0; first < 0 || now - first < POLLING_NS; usleep(1000)) {
        const bool started = waiter->started;
        struct timespec used;
        CHECK(0 == clock_gettime(clock, &used));
        now = used.tv_sec * 1000000000 + used.tv_nsec;
        first = first < 0 && started ? now : first;
    }
}

static void a_blocked_call_outlives_its_communicator(bool by_probe)
{
    const int rank = world_rank();
    waiter_t waiter = {.by_probe = by_probe};
    pthread_t thread;

    MPI_Comm_dup(MPI_COMM_WORLD, &waiter.comm);
    if (0 == rank) {
        CHECK(0 == pthread_create(&thread, NULL, wait_for_one, &waiter));
        wait_until_polling(thread, &waiter);
        MPI_Comm_free(&waiter.comm);
        MPI_Barrier(MPI_COMM_WORLD);
        pthread_join(thread, NULL);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
        if (1 == rank) {
            MPI_Send(&rank, 1, MPI_INT, 0, 0, waiter.comm);
        }
        MPI_Comm_free(&waiter.comm);
    }
}

/* Also when it has failed before the wait, and although another receive never completes. */
static void waitall_reports_a_truncation(void)
{
    const int out[2] = {1, 2};
    int in[3] = {0};
    MPI_Request requests[3];
    MPI_Status statuses[3];

    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int i = 0; i < 3; i++) {
        MPI_Irecv(&in[i], 1, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]);
    }
    MPI_Ssend(out, 2, MPI_INT, 0, 1, MPI_COMM_SELF);
    MPI_Ssend(out, 1, MPI_INT, 0, 2, MPI_COMM_SELF);
    CHECK(MPI_ERR_IN_STATUS == MPI_Waitall(3, requests, statuses));
    CHECK(MPI_ERR_PENDING == statuses[0].MPI_ERROR && MPI_ERR_TRUNCATE == statuses[1].MPI_ERROR);
    CHECK(MPI_SUCCESS == statuses[2].MPI_ERROR && MPI_REQUEST_NULL == requests[2]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int first_tags[THREADS];
    int level = 0;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    CHECK(MPI_THREAD_MULTIPLE == level);
    for (int i = 0; i < THREADS; i++) {
        first_tags[i] = i * MESSAGES;
        CHECK(0 == pthread_create(&threads[i], NULL, exchange, &first_tags[i]));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (int tag = 0; tag < THREADS * MESSAGES; tag++) {
        CHECK(1 == times_received[tag]);
    }
    a_blocked_call_outlives_its_communicator(false);
    a_blocked_call_outlives_its_communicator(true);
    waitall_reports_a_truncation();
    return finalize_having_used_our_pml();
}
