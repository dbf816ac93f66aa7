/* What the one-sided tests share. */
#pragma once

#include <unistd.h>

#include "test/mpi/check.h"

typedef struct {
    const char *name;
    void (*run)(void);
} rma_case_t;

/* A created window of zeroed longs. */
static inline MPI_Win window_of_longs(long **memory, size_t count)
{
    MPI_Win win = MPI_WIN_NULL;
    *memory = calloc(count, sizeof(long));
    CHECK(NULL != *memory);
    MPI_Win_create(*memory, (MPI_Aint) (count * sizeof(long)), sizeof(long), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &win);
    return win;
}

static inline void free_window(MPI_Win win, void *memory)
{
    CHECK(MPI_SUCCESS == MPI_Win_free(&win));
    free(memory);
}

/* One of this process's own longs, read under a lock. */
static inline long read_own(MPI_Win win, const long *cell)
{
    MPI_Win_lock(MPI_LOCK_SHARED, world_rank(), 0, win);
    const long value = *cell;
    MPI_Win_unlock(world_rank(), win);
    return value;
}

static inline void signal_to(int rank)
{
    MPI_Send(NULL, 0, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
}

static inline void await_signal(int rank)
{
    MPI_Recv(NULL, 0, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* `take` leaves rank 0 sure that it holds rank 1's exclusive lock, which rank 1 then asks for. */
static inline void check_lock_is_held_after(void (*take)(MPI_Win win))
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 1);
    if (0 == world_rank()) {
        take(win);
        signal_to(1);
        usleep(20000); /* time for rank 1 to get in, if it can */
        MPI_Put(&(long){1}, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
        MPI_Win_unlock(1, win);
    } else if (1 == world_rank()) {
        await_signal(0);
        CHECK(1 == read_own(win, memory));
    }
    free_window(win, memory);
}

static inline MPI_Group group_of(int count, const int *ranks)
{
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, ranks, &group);
    MPI_Group_free(&world);
    return group;
}

/* Runs the case that `name` names, or with NULL all of them, and finalizes. The list ends with an
 * empty entry. Each must make a window of ours. */
static inline int run_cases(const rma_case_t *cases, const char *name)
{
    int count = 0;
    for (const rma_case_t *one = cases; NULL != one->name; one++) {
        if (NULL == name || 0 == strcmp(name, one->name)) {
            const unsigned long long windows = counter("osc_pt2pt_windows");
            if (0 == world_rank()) {
                (void) fprintf(stderr, "%s\n", one->name);
            }
            one->run();
            CHECK(counter("osc_pt2pt_windows") > windows);
            count++;
        }
    }
    CHECK(count > 0);
    return MPI_Finalize();
}
