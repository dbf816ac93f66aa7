/* Messages of every size. */
#include <pthread.h>

#include "bench/bench.h"

static void bounce(long laps, long size, int count, MPI_Datatype type, int tag)
{
    unsigned char *out = outgoing + (size_t) tag * LARGEST_MESSAGE;
    unsigned char *in = incoming + (size_t) tag * LARGEST_MESSAGE;

    for (long lap = 0; lap < 2 * laps; lap++) {
        if (lap % 2 == rank) {
            stamp_lines(out, size, lap);
            MPI_Send(out, count, type, peer, tag, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, count, type, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check_lines(in, size, lap);
        }
    }
}

static long latency(long laps, long size)
{
    bounce(laps, size, (int) size, MPI_BYTE, 0);
    return 2 * laps;
}

/* Every other double. */
static long strided(long laps, long size)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;

    MPI_Type_vector((int) (size / (long) sizeof(double)), 1, 2, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    bounce(laps, 2 * size - (long) sizeof(double), 1, type, 0);
    MPI_Type_free(&type);
    return 2 * laps;
}

static long exchange(long laps, long size)
{
    for (long lap = 0; lap < laps; lap++) {
        stamp_lines(outgoing, size, lap);
        MPI_Sendrecv(outgoing, (int) size, MPI_BYTE, peer, 0, incoming, (int) size, MPI_BYTE, peer,
                     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_lines(incoming, size, lap);
    }
    return laps;
}

/* A whole window, or as many as fit side by side in the receiver's buffer. */
static int messages_in_flight(long size)
{
    return size * WINDOW <= LARGEST_MESSAGE ? WINDOW : (int) (LARGEST_MESSAGE / size);
}

/* Many messages in flight one way, whose data neither side touches in between. */
static long stream(long laps, long size)
{
    const int count = messages_in_flight(size);
    MPI_Request requests[WINDOW];

    stamp_lines(outgoing, size, laps);
    for (long lap = 0; lap < laps; lap++) {
        for (int i = 0; i < count; i++) {
            if (0 == rank) {
                MPI_Isend(outgoing, (int) size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
            } else {
                MPI_Irecv(incoming + i * size, (int) size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                          &requests[i]);
            }
        }
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    check_lines(0 == rank ? outgoing : incoming + (count - 1) * size, size, laps);
    return laps * count;
}

/* The same both ways at once. The sender's data stays in its receiver's cache. */
static long both_ways(long laps, long size)
{
    const int count = messages_in_flight(size);
    MPI_Request requests[2 * WINDOW];

    stamp_lines(outgoing, size, laps);
    for (long lap = 0; lap < laps; lap++) {
        for (int i = 0; i < count; i++) {
            MPI_Irecv(incoming + i * size, (int) size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        for (int i = count; i < 2 * count; i++) {
            MPI_Isend(outgoing, (int) size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    }
    check_lines(incoming + (count - 1) * size, size, laps);
    return laps * count;
}

/* Its data is untouched in between too. */
static long all_to_all(long laps, long size)
{
    stamp_lines(outgoing + peer * size, size, laps);
    for (long lap = 0; lap < laps; lap++) {
        MPI_Alltoall(outgoing, (int) size, MPI_BYTE, incoming, (int) size, MPI_BYTE,
                     MPI_COMM_WORLD);
    }
    check_lines(incoming + peer * size, size, laps);
    return laps;
}

typedef struct {
    long laps, size;
} work_t;

static void *second_thread(void *argument)
{
    const work_t *work = argument;
    bounce(work->laps, work->size, (int) work->size, MPI_BYTE, 1);
    return NULL;
}

static long two_threads(long laps, long size)
{
    /* So many that starting the thread does not count. */
    const work_t work = {laps * (size < 1 << 16 ? 64 : 1), size};
    pthread_t thread;

    check_equal(pthread_create(&thread, NULL, second_thread, (void *) &work), 0);
    latency(work.laps, size);
    pthread_join(thread, NULL);
    return 4 * work.laps;
}

const pattern_t size_patterns[] = {
    {"latency", latency, 0, LARGEST_MESSAGE, 2},
    {"stream", stream, 0, LARGEST_MESSAGE, 2},
    {"exchange", exchange, 0, LARGEST_MESSAGE, 2},
    {"both-ways", both_ways, 8, 1 << 20, 2},
    {"all-to-all", all_to_all, 8, 1 << 20, 2},
    {"strided", strided, 16, LARGEST_MESSAGE, 4},
    {0},
};

/* Few sizes, because every byte goes to disk. */
const pattern_t logging_patterns[] = {
    {"latency", latency, 8, 1 << 20, 16},
    {"stream", stream, 8, 8, 2},
    {0},
};

const pattern_t thread_patterns[] = {
    {"one-thread", latency, 1, LARGEST_MESSAGE, 8},
    {"two-threads", two_threads, 1, LARGEST_MESSAGE, 8},
    {0},
};
