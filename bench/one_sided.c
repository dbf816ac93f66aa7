/* One-sided operations by rank 0 on a created window, while rank 1 waits in MPI. */
#include <string.h>

#include "bench/bench.h"

typedef void (*operation_t)(long size);

static const int64_t one = 1;

static void put(long size)
{
    MPI_Put(outgoing, (int) size, MPI_BYTE, peer, 0, (int) size, MPI_BYTE, window);
}

static void get(long size)
{
    MPI_Get(outgoing, (int) size, MPI_BYTE, peer, 0, (int) size, MPI_BYTE, window);
}

static void accumulate(long size)
{
    (void) size;
    MPI_Accumulate(&one, 1, MPI_INT64_T, peer, 0, 1, MPI_INT64_T, MPI_SUM, window);
}

static void fetch_and_add(long size)
{
    (void) size;
    MPI_Fetch_and_op(&one, outgoing, MPI_INT64_T, peer, 0, MPI_SUM, window);
}

/* Returns what the first word of the target's window grew by. It starts as `outgoing` does. */
static int64_t in_one_epoch(long laps, long size, operation_t operation, int per_flush)
{
    int64_t before = 0;
    int64_t after = 0;

    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
    stamp_lines(outgoing, size, laps);
    memcpy(&before, outgoing, sizeof before);
    put(sizeof before);
    MPI_Win_flush(peer, window);
    for (long lap = 0; lap < laps; lap++) {
        for (int i = 0; i < per_flush; i++) {
            operation(size);
        }
        MPI_Win_flush(peer, window);
    }
    MPI_Get(&after, 1, MPI_INT64_T, peer, 0, 1, MPI_INT64_T, window);
    MPI_Win_unlock(peer, window);
    return after - before;
}

static long passive(long laps, long size, operation_t operation, int per_flush)
{
    const long operations = laps * per_flush;
    if (0 == rank) {
        check_equal(in_one_epoch(laps, size, operation, per_flush),
                    put == operation || get == operation ? 0 : operations);
    }
    return operations;
}

static long put_flush(long laps, long size)
{
    return passive(laps, size, put, 1);
}

static long get_flush(long laps, long size)
{
    return passive(laps, size, get, 1);
}

static long fetch_flush(long laps, long size)
{
    return passive(laps, size, fetch_and_add, 1);
}

static long put_rate(long laps, long size)
{
    return passive(laps, size, put, WINDOW);
}

static long accumulate_rate(long laps, long size)
{
    return passive(laps, size, accumulate, WINDOW);
}

static long lock_put_unlock(long laps, long size)
{
    for (long lap = 0; 0 == rank && lap < laps; lap++) {
        stamp_lines(outgoing, size, lap);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
        put(size);
        MPI_Win_unlock(peer, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (1 == rank) {
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
        check_lines(incoming, size, laps - 1);
        MPI_Win_unlock(rank, window);
    }
    return laps;
}

static long put_fence(long laps, long size)
{
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    for (long lap = 0; lap < laps; lap++) {
        stamp_lines(outgoing, size, lap);
        put(size);
        MPI_Win_fence(lap + 1 == laps ? MPI_MODE_NOSUCCEED : 0, window);
    }
    check_lines(incoming, size, laps - 1);
    return laps;
}

const pattern_t one_sided_patterns[] = {
    {"put-flush", put_flush, 8, 1 << 20, 16},
    {"get-flush", get_flush, 8, 1 << 20, 16},
    {"fetch-and-add", fetch_flush, 8, 8, 2},
    {"put-rate", put_rate, 8, 8, 2},
    {"accumulate-rate", accumulate_rate, 8, 8, 2},
    {"lock-put-unlock", lock_put_unlock, 8, 8, 2},
    {"put-fence", put_fence, 8, 8, 2},
    {0},
};
