/* Origins leave MPI with their transfers to rank 0 half done, and stay away until ranks 0 and 1
 * have had an epoch with each other. Run it on 3 ranks or more, with little room between them. */
#include "test/mpi/rma.h"

/* Together these take less than an origin's credit, so no call waits for the target. */
enum { CELLS = 1000, GETS = 16, WRITES = 24, FIRST_AWAY = 2 };

static void raise_flag(int rank)
{
    char name[32];
    (void) snprintf(name, sizeof name, "flag.%d", rank);
    FILE *file = fopen(name, "w");
    CHECK(NULL != file && 0 == fclose(file));
}

static void await_flag(int rank)
{
    char name[32];
    (void) snprintf(name, sizeof name, "flag.%d", rank);
    while (0 != access(name, F_OK)) {
        usleep(1000);
    }
}

/* Each write replaces the one before and fetches it, which shows the order in which they ran. */
static void leave_midway(MPI_Win win)
{
    static long unwritten[GETS][CELLS];
    static long written[WRITES][CELLS];
    static long replaced[WRITES];
    const MPI_Aint mine = (MPI_Aint) world_rank() * CELLS;

    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Win_flush(0, win);
    signal_to(0);
    await_flag(0);
    for (int i = 0; i < GETS; i++) {
        unwritten[i][CELLS - 1] = -1;
        MPI_Get(unwritten[i], CELLS, MPI_LONG, 0, 0, CELLS, MPI_LONG, win);
    }
    for (int i = 0; i < WRITES; i++) {
        written[i][CELLS - 1] = i + 1;
        MPI_Fetch_and_op(NULL, &replaced[i], MPI_LONG, 0, mine + CELLS - 1, MPI_NO_OP, win);
        MPI_Accumulate(written[i], CELLS, MPI_LONG, 0, mine, CELLS, MPI_LONG, MPI_REPLACE, win);
    }
    raise_flag(world_rank());
    await_flag(1);
    MPI_Win_unlock(0, win);
    for (int i = 0; i < WRITES; i++) {
        CHECK(i == replaced[i] && 0 == unwritten[i % GETS][CELLS - 1]);
    }
}

static void count_twice(MPI_Win win, int rank)
{
    long found = -1;

    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    MPI_Accumulate(&(long){1}, 1, MPI_LONG, rank, CELLS, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_unlock(rank, win);
    MPI_Win_lock_all(0, win);
    MPI_Fetch_and_op(&(long){1}, &found, MPI_LONG, rank, CELLS, MPI_SUM, win);
    MPI_Win_unlock_all(win);
    CHECK(1 == found);
}

static void others_go_on(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, (size_t) world_size() * CELLS);

    if (0 == world_rank()) {
        for (int rank = FIRST_AWAY; rank < world_size(); rank++) {
            await_signal(rank);
        }
        raise_flag(0);
        for (int rank = FIRST_AWAY; rank < world_size(); rank++) {
            await_flag(rank);
        }
        signal_to(1);
        await_signal(1);
        count_twice(win, 1);
        signal_to(1);
    } else if (1 == world_rank()) {
        await_signal(0);
        count_twice(win, 0);
        signal_to(0);
        await_signal(0);
        raise_flag(1);
    } else {
        leave_midway(win);
    }
    free_window(win, memory);
}

int main(int argc, char **argv)
{
    static const rma_case_t cases[] = {{"others_go_on", others_go_on}, {0}};
    MPI_Init(&argc, &argv);
    CHECK(world_size() > FIRST_AWAY);
    return run_cases(cases, NULL);
}
