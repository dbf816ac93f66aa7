/* Cases that each need a job or settings of their own.   rma_limits CASE   2 ranks. */
#include <sys/resource.h>
#include <unistd.h>

#include "test/mpi/rma.h"

static const long one = 1;

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Ten million operations in an epoch that the target is slow to open. */
static void flood(void)
{
    enum { OPERATIONS = 10000000, MOST_KIB = 24 * 1024 };
    long *memory = NULL;
    long ignored = 0;
    MPI_Win win = window_of_longs(&memory, 2);
    const long before = peak_kib();

    for (int i = 0; i < 300 && 1 == world_rank(); i++) {
        MPI_Win_sync(win);
        usleep(1000);
    }
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    for (int i = 0; i < OPERATIONS / 2 && 0 == world_rank(); i++) {
        MPI_Accumulate(&one, 1, MPI_LONG, 1, 0, 1, MPI_LONG, MPI_SUM, win);
        MPI_Get(&ignored, 1, MPI_LONG, 1, 1, 1, MPI_LONG, win);
    }
    MPI_Win_fence(0, win);
    CHECK(0 == world_rank() || OPERATIONS / 2 == *memory);
    CHECK(!can_measure_memory() || peak_kib() - before < MOST_KIB);
    free_window(win, memory);
}

/* Rank 1 calls only `idle` until it sees the second of two epochs, which follows the first's end.
 * Ahead of each is a message that it receives only later. */
static void serve_during(void (*idle)(MPI_Win win))
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 2);

    if (0 == world_rank()) {
        await_signal(1);
        for (int i = 0; i < 2; i++) {
            signal_to(1);
            MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
            MPI_Accumulate(&one, 1, MPI_LONG, 1, 0, 1, MPI_LONG, MPI_SUM, win);
            MPI_Win_unlock(1, win);
        }
    } else {
        MPI_Win_lock_all(0, win);
        signal_to(0);
        while (2 != __atomic_load_n(memory, __ATOMIC_RELAXED)) {
            idle(win);
        }
        await_signal(0);
        await_signal(0);
        MPI_Win_unlock_all(win);
    }
    free_window(win, memory);
}

static void compute(MPI_Win win)
{
    (void) win;
    usleep(100);
}

static void sync_window(MPI_Win win)
{
    MPI_Win_sync(win);
}

static void flush_nothing(MPI_Win win)
{
    MPI_Win_flush_all(win);
}

static void put_to_self(MPI_Win win)
{
    MPI_Put(&one, 0, MPI_LONG, 1, 1, 0, MPI_LONG, win);
}

static void message_to_self(MPI_Win win)
{
    (void) win;
    MPI_Sendrecv(&one, 1, MPI_LONG, 0, 0, &(long){0}, 1, MPI_LONG, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
}

static void test_nothing(MPI_Win win)
{
    (void) win;
    MPI_Test(&(MPI_Request){MPI_REQUEST_NULL}, &(int){0}, MPI_STATUS_IGNORE);
}

static void quick_calls(void)
{
    serve_during(test_nothing);
    serve_during(sync_window);
    serve_during(flush_nothing);
    serve_during(put_to_self);
    serve_during(message_to_self);
}

static void no_calls(void)
{
    serve_during(compute);
}

static void early_read(void)
{
    long *memory = NULL;
    long seen = 0;
    MPI_Win win = window_of_longs(&memory, 1);
    *memory = 7;
    MPI_Win_fence(0, win);
    MPI_Get(&seen, 1, MPI_LONG, 1 - world_rank(), 0, 1, MPI_LONG, win);
    CHECK(7 == seen);
    MPI_Win_fence(0, win);
    free_window(win, memory);
}

/* These two end the job. */
static void put_outside_epoch(void)
{
    long *memory = NULL;
    MPI_Put(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window_of_longs(&memory, 1));
}

static void put_outside_window(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 3);
    MPI_Win_fence(0, win);
    MPI_Put(&one, 1, MPI_LONG, 1, 3, 1, MPI_LONG, win);
}

/* Prints which flavours of window are ours. */
static void selection(void)
{
    static const char *const flavours[] = {"create", "dynamic", "allocate", "shared"};
    for (int i = 0; i < 4; i++) {
        const unsigned long long before = counter("osc_pt2pt_windows");
        long *base = NULL;
        MPI_Win win = MPI_WIN_NULL;
        if (0 == i) {
            MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        } else if (1 == i) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        } else {
            (2 == i ? MPI_Win_allocate : MPI_Win_allocate_shared)(sizeof(long), 1, MPI_INFO_NULL,
                                                                  MPI_COMM_WORLD, &base, &win);
            MPI_Win_fence(0, win);
            MPI_Put(&one, 1, MPI_LONG, 1 - world_rank(), 0, 1, MPI_LONG, win);
            MPI_Win_fence(0, win);
            CHECK(1 == *base);
        }
        if (0 == world_rank() && counter("osc_pt2pt_windows") > before) {
            (void) printf("%s\n", flavours[i]);
            (void) fflush(stdout);
        }
        MPI_Win_free(&win);
    }
}

/* Put, accumulate and get of more than 2 GiB, which each rank must have to spare. */
static void huge(void)
{
    enum { LONGS = (1 << 28) + 1000 };
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, LONGS);

    if (0 == world_rank()) {
        for (long i = 0; i < LONGS; i++) {
            memory[i] = i;
        }
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Put(memory, LONGS, MPI_LONG, 1, 0, LONGS, MPI_LONG, win);
        MPI_Win_flush(1, win);
        MPI_Accumulate(memory, LONGS, MPI_LONG, 1, 0, LONGS, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush(1, win);
        MPI_Get(memory, LONGS, MPI_LONG, 1, 0, LONGS, MPI_LONG, win);
        MPI_Win_unlock(1, win);
    }
    MPI_Win_free(&win);
    for (long i = 0; i < LONGS; i++) {
        CHECK(2 * i == memory[i]);
    }
    free(memory);
}

int main(int argc, char **argv)
{
    static const rma_case_t cases[] = {
        {"flood", flood},
        {"quick_calls", quick_calls},
        {"no_calls", no_calls},
        {"selection", selection},
        {"huge", huge},
        {"early_read", early_read},
        {"put_outside_epoch", put_outside_epoch},
        {"put_outside_window", put_outside_window},
        {0},
    };
    MPI_Init(&argc, &argv);
    CHECK(2 == argc);
    return run_cases(cases, argv[1]);
}
