/* One-sided calls from several threads at once. 2 ranks. */
#include <pthread.h>

#include "test/mpi/rma.h"

enum { THREADS = 3, TURNS = 60, WIDE = 100000 };

static MPI_Win shared;
static MPI_Comm comms[THREADS];

static void in_threads(void *(*work)(void *index))
{
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) {
        CHECK(0 == pthread_create(&threads[i], NULL, work, (void *) i));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void *count(void *index)
{
    const int target = 1 - world_rank();
    long *ones = calloc(WIDE, sizeof(long));
    for (int i = 0; i < WIDE; i++) {
        ones[i] = 1;
    }

    for (long turn = 0, last = -1; turn < TURNS; turn++) {
        long old = 0;
        MPI_Request request = MPI_REQUEST_NULL;
        if (0 == turn % 10) {
            MPI_Accumulate(ones, WIDE, MPI_LONG, target, 1, WIDE, MPI_LONG, MPI_SUM, shared);
        }
        if (NULL == index) {
            MPI_Rget_accumulate(ones, 1, MPI_LONG, &old, 1, MPI_LONG, target, 0, 1, MPI_LONG,
                                MPI_SUM, shared, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Fetch_and_op(ones, &old, MPI_LONG, target, 0, MPI_SUM, shared);
            0 == turn % 2 ? MPI_Win_flush(target, shared) : MPI_Win_flush_local_all(shared);
        }
        CHECK(old > last);
        last = old;
    }
    MPI_Win_flush_all(shared);
    free(ones);
    return NULL;
}

static void one_window(void)
{
    long *memory = NULL;
    shared = window_of_longs(&memory, 1 + WIDE);
    MPI_Win_lock_all(0, shared);
    in_threads(count);
    MPI_Win_unlock_all(shared);
    MPI_Win_free(&shared);

    CHECK(THREADS * TURNS == memory[0]);
    for (int i = 1; i <= WIDE; i++) {
        CHECK(THREADS * TURNS / 10 == memory[i]);
    }
    free(memory);
}

static void *make_and_fence(void *index)
{
    for (long turn = 1; turn <= 6; turn++) {
        const bool alone = 0 == turn % 3;
        long cell = 0;
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Win win = MPI_WIN_NULL;
        MPI_Comm_split(comms[(intptr_t) index], alone ? world_rank() : 0, 0, &comm);
        MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, comm, &win);
        MPI_Comm_free(&comm);
        MPI_Win_fence(0, win);
        MPI_Put(&turn, 1, MPI_LONG, alone ? 0 : 1 - world_rank(), 0, 1, MPI_LONG, win);
        MPI_Win_fence(0, win);
        CHECK(turn == cell);
        MPI_Win_free(&win);
    }
    return NULL;
}

static void a_window_each(void)
{
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    in_threads(make_and_fence);
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_free(&comms[i]);
    }
}

static void *lock_own_part(void *win)
{
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Win_unlock(0, win);
    return NULL;
}

static void nest_around_another_threads_lock(MPI_Win win)
{
    pthread_t other;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    CHECK(0 == pthread_create(&other, NULL, lock_own_part, win));
    pthread_join(other, NULL);
    lock_own_part(win);
}

static void each_threads_locks_keep_their_order(void)
{
    check_lock_is_held_after(nest_around_another_threads_lock);
}

int main(int argc, char **argv)
{
    static const rma_case_t cases[] = {
        {"one_window", one_window},
        {"a_window_each", a_window_each},
        {"each_threads_locks_keep_their_order", each_threads_locks_keep_their_order},
        {0},
    };
    int level = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    CHECK(MPI_THREAD_MULTIPLE == level);
    return run_cases(cases, argv[1]);
}
