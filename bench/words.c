/* Messages of one word: rates, collectives, and matching in deep queues. */
#include <stdbool.h>

#include "bench/bench.h"

enum { DEEPEST = 65536 };

static MPI_Request requests[DEEPEST];

static int64_t *word(unsigned char *buffer, long index)
{
    return (int64_t *) buffer + index;
}

static void fill_words(long count, long lap)
{
    for (long i = 0; 0 == rank && i < count; i++) {
        *word(outgoing, i) = lap + i;
    }
}

static void check_words(long count, long lap)
{
    for (long i = 0; 1 == rank && i < count; i++) {
        check_equal(*word(incoming, i), lap + i);
    }
}

/* Word `index` goes from rank 0 to rank 1, with its index as the tag. */
static void start_word(long index, bool persistent)
{
    if (0 == rank) {
        (persistent ? MPI_Send_init : MPI_Isend)(word(outgoing, index), 1, MPI_INT64_T, peer,
                                                 (int) index, MPI_COMM_WORLD, &requests[index]);
    } else {
        (persistent ? MPI_Recv_init : MPI_Irecv)(word(incoming, index), 1, MPI_INT64_T, peer,
                                                 (int) index, MPI_COMM_WORLD, &requests[index]);
    }
}

static long wildcard(long laps, long size)
{
    for (int64_t lap = 0; lap < 2 * laps; lap++) {
        if (lap % 2 == rank) {
            MPI_Send(&lap, (int) size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(incoming, (int) size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            check_equal(*word(incoming, 0), lap);
        }
    }
    return 2 * laps;
}

static long persistent(long laps, long size)
{
    (void) size;
    for (long i = 0; i < WINDOW; i++) {
        start_word(i, true);
    }
    for (long lap = 0; lap < laps; lap++) {
        fill_words(WINDOW, lap);
        MPI_Startall(WINDOW, requests);
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        check_words(WINDOW, lap);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (long i = 0; i < WINDOW; i++) {
        MPI_Request_free(&requests[i]);
    }
    return laps * WINDOW;
}

static long allreduce(long laps, long size)
{
    (void) size;
    for (int64_t lap = 0; lap < laps; lap++) {
        int64_t sum = 0;
        MPI_Allreduce(&lap, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
        check_equal(sum, 2 * lap);
    }
    return laps;
}

/* One rank starts all of its operations in order, and then the other in a shuffled order. */
static long match_deeply(long laps, long depth, int first_rank)
{
    const long odd_step = 40503;

    for (long lap = 0; lap < laps; lap++) {
        fill_words(depth, lap);
        for (long i = 0; first_rank == rank && i < depth; i++) {
            start_word(i, false);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        for (long i = 0; first_rank != rank && i < depth; i++) {
            start_word(i * odd_step % depth, false);
        }
        MPI_Waitall((int) depth, requests, MPI_STATUSES_IGNORE);
        check_words(depth, lap);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return laps * depth;
}

static long posted(long laps, long depth)
{
    return match_deeply(laps, depth, 1);
}

static long unexpected(long laps, long depth)
{
    return match_deeply(laps, depth, 0);
}

const pattern_t small_patterns[] = {
    {"wildcard", wildcard, 8, 8, 2},
    {"persistent", persistent, 8, 8, 2},
    {"allreduce", allreduce, 8, 8, 2},
    {0},
};

const pattern_t matching_patterns[] = {
    {"posted", posted, 64, DEEPEST, 4},
    {"unexpected", unexpected, 64, DEEPEST, 4},
    {0},
};
