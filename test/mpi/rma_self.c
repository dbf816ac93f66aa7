/* An atomic on the caller's own rank is complete when it returns. */
#include "test/mpi/rma.h"

/* An operation on all of these cells takes several batches, and more than one grant of credit. */
enum { CELLS = 100000 };

static long fetch_and_add(MPI_Win win, int rank, long amount)
{
    long before = -1;
    MPI_Fetch_and_op(&amount, &before, MPI_LONG, rank, 0, MPI_SUM, win);
    if (rank != world_rank()) {
        MPI_Win_flush(rank, win);
    }
    return before;
}

/* Each call sees the one before it, with no synchronization between them. */
static void use_every_atomic(MPI_Win win, const long *memory)
{
    static long ones[CELLS];
    static long fetched[CELLS];
    const int self = world_rank();
    const long last = memory[CELLS - 1];
    long found = -1;

    MPI_Accumulate(&(long){5}, 1, MPI_LONG, self, 0, 1, MPI_LONG, MPI_REPLACE, win);
    MPI_Accumulate(&(long){1}, 1, MPI_LONG, self, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Accumulate(&(long){1}, 1, MPI_LONG, self, 0, 1, MPI_LONG, MPI_SUM, win);
    CHECK(7 == memory[0] && 7 == fetch_and_add(win, self, 2));
    MPI_Compare_and_swap(&(long){20}, &(long){9}, &found, MPI_LONG, self, 0, win);
    CHECK(9 == found);
    MPI_Fetch_and_op(NULL, &found, MPI_LONG, self, 0, MPI_NO_OP, win);
    CHECK(20 == found);

    for (int i = 0; i < CELLS; i++) {
        ones[i] = 1;
    }
    MPI_Accumulate(ones, CELLS, MPI_LONG, self, 0, CELLS, MPI_LONG, MPI_SUM, win);
    MPI_Get_accumulate(ones, CELLS, MPI_LONG, fetched, CELLS, MPI_LONG, self, 0, CELLS, MPI_LONG,
                       MPI_SUM, win);
    CHECK(21 == fetched[0] && last + 1 == fetched[CELLS - 1] && last + 2 == memory[CELLS - 1]);
    CHECK(22 == fetch_and_add(win, self, 0));
}

static void every_epoch(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, CELLS);
    MPI_Group self = group_of(1, &(int){world_rank()});

    MPI_Win_fence(0, win);
    use_every_atomic(win, memory);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, world_rank(), 0, win);
    use_every_atomic(win, memory);
    MPI_Win_unlock(world_rank(), win);

    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    use_every_atomic(win, memory);
    MPI_Win_unlock_all(win);

    MPI_Win_post(self, 0, win);
    MPI_Win_start(self, 0, win);
    use_every_atomic(win, memory);
    MPI_Win_complete(win);
    MPI_Win_wait(win);

    /* Before the post, the window is not exposed, so the atomic has to wait in its batch. */
    MPI_Win_start(self, 0, win);
    MPI_Accumulate(&(long){1}, 1, MPI_LONG, world_rank(), 0, 1, MPI_LONG, MPI_SUM, win);
    CHECK(22 == memory[0]);
    MPI_Win_post(self, 0, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    CHECK(23 == memory[0]);

    MPI_Group_free(&self);
    free_window(win, memory);
}

static void add_one(MPI_Win win)
{
    MPI_Accumulate(&(long){1}, 1, MPI_LONG, world_rank(), 0, 1, MPI_LONG, MPI_SUM, win);
}

/* An atomic waits for the post that matches its own start, whatever other post is open. */
static void ahead_of_the_post(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    MPI_Group self = group_of(1, &(int){world_rank()});

    for (long round = 0; round < 2; round++) {
        MPI_Win_post(self, 0, win);
        MPI_Win_start(self, 0, win);
        MPI_Win_complete(win);
        MPI_Win_start(self, 0, win);
        add_one(win);
        MPI_Win_wait(win);
        CHECK(2 * round == *memory);
        MPI_Win_post(self, 0, win);
        add_one(win);
        CHECK(2 * round + 2 == *memory);
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    }

    /* Nor can it pass an earlier epoch that waits for its post. */
    MPI_Win_start(self, 0, win);
    MPI_Win_complete(win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    add_one(win);
    MPI_Win_post(self, 0, win);
    MPI_Win_wait(win);
    MPI_Win_unlock_all(win);
    CHECK(5 == *memory);

    MPI_Group_free(&self);
    free_window(win, memory);
}

/* All ranks draw tickets from rank 0, which draws too. No ticket may be drawn twice. */
static void against_other_origins(void)
{
    enum { DRAWS = 200 };
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    const long tickets = (long) DRAWS * world_size();
    long sum = 0;

    MPI_Win_lock_all(0, win);
    for (int i = 0; i < DRAWS; i++) {
        sum += fetch_and_add(win, 0, 1);
        MPI_Win_sync(win);
    }
    MPI_Win_unlock_all(win);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(tickets * (tickets - 1) / 2 == sum);
    free_window(win, memory);
}

static void outside_attached_memory(void)
{
    MPI_Win win = MPI_WIN_NULL;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_SHARED, world_rank(), 0, win);
    (void) fetch_and_add(win, world_rank(), 1);
    CHECK(MPI_ERR_RMA_RANGE == MPI_Win_flush(world_rank(), win));
    CHECK(MPI_SUCCESS == MPI_Win_unlock(world_rank(), win));
    free_window(win, NULL);
}

int main(int argc, char **argv)
{
    static const rma_case_t cases[] = {
        {"every_epoch", every_epoch},
        {"ahead_of_the_post", ahead_of_the_post},
        {"against_other_origins", against_other_origins},
        {"outside_attached_memory", outside_attached_memory},
        {0},
    };
    MPI_Init(&argc, &argv);
    return run_cases(cases, argv[1]);
}
