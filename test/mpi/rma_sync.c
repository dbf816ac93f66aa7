/* What synchronization promises, and what it costs in messages. 4 ranks. */
#include <unistd.h>

#include "test/mpi/rma.h"

static const long one = 1;

static long fetch(int rank, MPI_Aint place, MPI_Op op, MPI_Win win)
{
    long old = 0;
    MPI_Fetch_and_op(&one, &old, MPI_LONG, rank, place, op, win);
    MPI_Win_flush(rank, win);
    return old;
}

static void exclusive_locks_exclude(void)
{
    enum { TURNS = 50 };
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        if (0 == world_rank()) {
            const long old = *memory;
            MPI_Win_sync(win);
            *memory = old + 1;
        } else {
            const long next = fetch(0, 0, MPI_NO_OP, win) + 1;
            MPI_Put(&next, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
            MPI_Win_flush_local(0, win);
        }
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(0 != world_rank() || TURNS * world_size() == read_own(win, memory));
    free_window(win, memory);
}

/* Readers keep the lock for as long as another comes to share it, so it is free only if a waiting
 * writer holds newcomers back. They stop once they have seen its write. */
static void starve_a_writer(bool by_lock_all)
{
    enum { PATIENCE = 30 };
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 2);

    if (1 != world_rank()) {
        await_signal(1);
    }
    if (0 == world_rank()) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        memory[1] = 1;
        MPI_Win_unlock(0, win);
    }
    for (long turn = 0, written = 0; 0 != world_rank() && 0 == written; turn++) {
        by_lock_all ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        const long ticket = fetch(0, 0, MPI_SUM, win);
        if (1 == world_rank() && 0 == turn) {
            signal_to(0);
            signal_to(2);
            signal_to(3);
        }
        for (int i = 0; i < PATIENCE && fetch(0, 0, MPI_NO_OP, win) == ticket + 1; i++) {
            usleep(1000);
        }
        written = fetch(0, 1, MPI_NO_OP, win);
        by_lock_all ? MPI_Win_unlock_all(win) : MPI_Win_unlock(0, win);
        CHECK(turn < 2000);
    }
    free_window(win, memory);
}

static void locks_are_fair(void)
{
    starve_a_writer(false);
    starve_a_writer(true);
}

/* Ranks 0 and 1 each hold their own lock and want the other's, where 2 and 3 are queued. */
static void lock_all_passes_queued_writers(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    const int me = world_rank();

    if (me < 2) {
        MPI_Win_lock_all(0, win);
        signal_to(me + 2);
        await_signal(2);
        await_signal(3);
        CHECK(0 == fetch(1 - me, 0, MPI_NO_OP, win));
        signal_to(1 - me);
        await_signal(1 - me);
        MPI_Win_unlock_all(win);
    } else {
        await_signal(me - 2);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, me - 2, 0, win);
        MPI_Put(&one, 1, MPI_LONG, me - 2, 0, 1, MPI_LONG, win);
        MPI_Win_flush_local(me - 2, win);
        signal_to(0);
        signal_to(1);
        MPI_Win_unlock(me - 2, win);
    }
    free_window(win, memory);
}

/* All lock in one order, and use the locks in different ones. */
static void nested_locks_keep_their_order(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    const int first = world_rank() % 2;
    for (int turn = 0; turn < 30; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        const long count = fetch(first, 0, MPI_SUM, win);
        CHECK(count == fetch(1 - first, 0, MPI_SUM, win));
        MPI_Win_unlock(1, win);
        MPI_Win_unlock(0, win);
    }
    free_window(win, memory);
}

static void lock_and_flush(MPI_Win win)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Win_flush(1, win);
}

static void lock_and_flush_all(MPI_Win win)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Win_flush_local_all(win);
    MPI_Win_flush_all(win);
}

static void flushes_take_the_lock(void)
{
    check_lock_is_held_after(lock_and_flush);
    check_lock_is_held_after(lock_and_flush_all);
}

/* Rank 1 gets many epochs ahead of rank 0, whose window must change only when it is exposed. */
static void origins_may_run_ahead(void)
{
    enum { EPOCHS = 20, FENCES = 70000 };
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    MPI_Group partner = group_of(1, (int[]){world_rank() ^ 1});

    for (long epoch = 1; epoch <= EPOCHS && 1 == world_rank(); epoch++) {
        MPI_Win_start(partner, 0, win);
        MPI_Put(&epoch, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
        MPI_Win_complete(win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (long epoch = 1; epoch <= EPOCHS && 0 == world_rank(); epoch++) {
        CHECK(epoch - 1 == *memory);
        MPI_Win_post(partner, 0, win);
        MPI_Win_wait(win);
    }

    for (int i = 0; i < FENCES; i++) {
        *memory = -1;
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    }
    MPI_Put(&one, 1, MPI_LONG, world_rank() ^ 1, 0, 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    CHECK(1 == *memory);
    MPI_Group_free(&partner);
    free_window(win, memory);
}

static void check_messages_since(unsigned long long *before, unsigned long long wanted)
{
    const unsigned long long now = counter("osc_pt2pt_messages");
    CHECK(now - *before == wanted);
    *before = now;
}

static void count_an_origins_messages(MPI_Win win, unsigned long long *messages)
{
    static long values[1 << 16];

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    for (int i = 0; i < 500; i++) {
        MPI_Put(&one, 1, MPI_LONG, 1, 2 * i, 1, MPI_LONG, win);
    }
    MPI_Win_unlock(1, win);
    check_messages_since(messages, 1);

    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Get(values, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
    MPI_Win_flush_local(1, win);
    MPI_Win_flush_all(win);
    MPI_Win_unlock_all(win);
    check_messages_since(messages, 1);

    const unsigned long long transfers = counter("osc_pt2pt_direct_transfers");
    MPI_Win_lock_all(0, win);
    MPI_Put(values, 1 << 16, MPI_LONG, 1, 0, 1 << 16, MPI_LONG, win);
    MPI_Win_unlock_all(win);
    CHECK(transfers + 1 == counter("osc_pt2pt_direct_transfers"));
}

static void messages_are_few(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1 << 16);
    unsigned long long messages = counter("osc_pt2pt_messages");

    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    check_messages_since(&messages, 0);
    MPI_Put(&one, 1, MPI_LONG, (world_rank() + 1) % 4, 0, 1, MPI_LONG, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_messages_since(&messages, 2);

    const unsigned long long served = counter("osc_pt2pt_batches_served");
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == world_rank()) {
        count_an_origins_messages(win, &messages);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(world_rank() < 2 || served == counter("osc_pt2pt_batches_served"));
    MPI_Barrier(MPI_COMM_WORLD);
    free_window(win, memory);
}

int main(int argc, char **argv)
{
    static const rma_case_t cases[] = {
        {"exclusive_locks_exclude", exclusive_locks_exclude},
        {"locks_are_fair", locks_are_fair},
        {"lock_all_passes_queued_writers", lock_all_passes_queued_writers},
        {"nested_locks_keep_their_order", nested_locks_keep_their_order},
        {"flushes_take_the_lock", flushes_take_the_lock},
        {"origins_may_run_ahead", origins_may_run_ahead},
        {"messages_are_few", messages_are_few},
        {0},
    };
    MPI_Init(&argc, &argv);
    CHECK(4 == world_size());
    return run_cases(cases, argv[1]);
}
