/* Bad one-sided calls give the right error, change nothing, and leave the window usable. 2 ranks.
 */
#include "test/mpi/rma.h"

enum { LONGS = 200000, GUARD = 64 };

#define EXPECT(wanted, call) CHECK((wanted) == class_of(call))

static long ones[2 * LONGS], fetched[2 * LONGS];

static int class_of(int code)
{
    int class = MPI_SUCCESS;
    MPI_Error_class(code, &class);
    return class;
}

static int other(void)
{
    return 1 - world_rank();
}

static int put_one(MPI_Aint place, MPI_Win win)
{
    return MPI_Put(ones, 1, MPI_LONG, other(), place, 1, MPI_LONG, win);
}

static MPI_Datatype vector_of(int count, int stride)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(count, 1, stride, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

static void check_zero(const long *memory, size_t count)
{
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < count; i++) {
        CHECK(0 == memory[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

enum { OVERRUNS = 9 };

/* Accesses that reach just outside the LONGS longs at `base`; most begin inside. */
static int overrun(int which, MPI_Aint base, MPI_Aint unit, MPI_Win win)
{
    const MPI_Aint end = base + LONGS * unit;
    const int half = LONGS / 2 + 1;
    MPI_Datatype type = vector_of(7 == which ? 2 : half, 7 == which ? -1 : 2);
    int code = MPI_SUCCESS;

    switch (which) {
    case 0:
        code = put_one(end, win);
        break;
    case 1:
        code = MPI_Put(ones, LONGS, MPI_LONG, other(), base + unit, LONGS, MPI_LONG, win);
        break;
    case 2:
        code = MPI_Get(fetched, LONGS, MPI_LONG, other(), base + unit, LONGS, MPI_LONG, win);
        break;
    case 3:
        code = MPI_Accumulate(ones, LONGS + 1, MPI_LONG, other(), base, LONGS + 1, MPI_LONG,
                              MPI_SUM, win);
        break;
    case 4:
        code = MPI_Put(ones, half, MPI_LONG, other(), base, 1, type, win);
        break;
    case 5:
        code = MPI_Fetch_and_op(ones, fetched, MPI_LONG, other(), end, MPI_SUM, win);
        break;
    case 6:
        code = MPI_Compare_and_swap(ones, &fetched[1], fetched, MPI_LONG, other(), end, win);
        break;
    case 7:
        code = MPI_Put(ones, 2, MPI_LONG, other(), base, 1, type, win);
        break;
    default:
        code = put_one(INTPTR_MAX / 4 + 1, win); /* wraps to 0 when it is scaled */
    }
    MPI_Type_free(&type);
    return code;
}

static void expect_range_error(int from_call, int from_synchronization)
{
    EXPECT(MPI_ERR_RMA_RANGE, MPI_SUCCESS != from_call ? from_call : from_synchronization);
}

static void overrun_in_every_epoch(MPI_Aint base, MPI_Aint unit, MPI_Win win)
{
    MPI_Group group = group_of(1, (int[]){other()});
    for (int which = 0; which < OVERRUNS; which++) {
        MPI_Win_fence(0, win);
        int code = overrun(which, base, unit, win);
        expect_range_error(code, MPI_Win_fence(0, win));

        MPI_Win_post(group, 0, win);
        MPI_Win_start(group, 0, win);
        code = overrun(which, base, unit, win);
        expect_range_error(code, MPI_Win_complete(win));
        EXPECT(MPI_SUCCESS, MPI_Win_wait(win));
        MPI_Barrier(MPI_COMM_WORLD);

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other(), 0, win);
        code = overrun(which, base, unit, win);
        expect_range_error(code, MPI_Win_unlock(other(), win));

        MPI_Win_lock_all(0, win);
        code = overrun(which, base, unit, win);
        expect_range_error(code, MPI_Win_flush_all(win));
        EXPECT(MPI_SUCCESS, MPI_Get(fetched, 1, MPI_LONG, other(), base, 1, MPI_LONG, win));
        EXPECT(MPI_SUCCESS, MPI_Win_unlock_all(win));
    }
    MPI_Group_free(&group);
}

static void outside_created(void)
{
    long *memory = calloc(LONGS + 2 * GUARD, sizeof(long));
    MPI_Win win = MPI_WIN_NULL;
    MPI_Win_create(memory + GUARD, LONGS * sizeof(long), sizeof(long), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    overrun_in_every_epoch(0, 1, win);
    check_zero(memory, LONGS + 2 * GUARD);
    free_window(win, memory);
}

static MPI_Win dynamic_window(long *region, MPI_Aint *theirs)
{
    MPI_Win win = MPI_WIN_NULL;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, region, LONGS * sizeof(long));
    MPI_Get_address(region, theirs);
    MPI_Sendrecv_replace(theirs, 1, MPI_AINT, other(), 0, other(), 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    return win;
}

static void outside_dynamic(void)
{
    long *memory = calloc(LONGS + 2 * GUARD, sizeof(long));
    MPI_Aint base = 0;
    MPI_Win win = dynamic_window(memory + GUARD, &base);
    overrun_in_every_epoch(base, sizeof(long), win);

    for (int count = 1; count <= LONGS; count += LONGS - 1) {
        MPI_Request bad = MPI_REQUEST_NULL;
        MPI_Request good = MPI_REQUEST_NULL;
        MPI_Win_lock_all(0, win);
        MPI_Rget(fetched, count, MPI_LONG, other(), base - 1, count, MPI_LONG, win, &bad);
        MPI_Rget(fetched + LONGS, count, MPI_LONG, other(), base, count, MPI_LONG, win, &good);
        EXPECT(MPI_SUCCESS, MPI_Wait(&good, MPI_STATUS_IGNORE));
        EXPECT(MPI_ERR_RMA_RANGE, MPI_Wait(&bad, MPI_STATUS_IGNORE));
        EXPECT(MPI_ERR_RMA_RANGE, MPI_Win_unlock_all(win));
    }
    check_zero(memory, LONGS + 2 * GUARD);
    free_window(win, memory);
}

static void bad_regions(void)
{
    long *memory = calloc(LONGS, sizeof(long));
    MPI_Aint base = 0;
    MPI_Win win = dynamic_window(memory, &base);

    EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(win, memory + 1, sizeof(long)));
    EXPECT(MPI_ERR_BASE, MPI_Win_detach(win, memory + 1));
    EXPECT(MPI_SUCCESS, MPI_Win_detach(win, memory));
    MPI_Win_fence(0, win);
    EXPECT(MPI_SUCCESS, put_one(base, win));
    EXPECT(MPI_ERR_RMA_RANGE, MPI_Win_fence(0, win));
    check_zero(memory, LONGS);
    free_window(win, memory);
}

/* Each target is judged by its own size and unit. */
static void unequal_windows(void)
{
    long memory[4] = {0};
    MPI_Win win = MPI_WIN_NULL;
    MPI_Win_create(memory, (MPI_Aint) (0 == world_rank() ? sizeof(long) : sizeof memory),
                   0 == world_rank() ? 1 : sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, win);
    EXPECT(0 == world_rank() ? MPI_SUCCESS : MPI_ERR_RMA_RANGE, put_one(3, win));
    MPI_Win_fence(0, win);
    CHECK(0 == memory[0] && memory[3] == world_rank());
    free_window(win, NULL);
}

static void no_access_is_open(MPI_Win win)
{
    EXPECT(MPI_ERR_RMA_SYNC, put_one(0, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Get(fetched, LONGS, MPI_LONG, other(), 0, LONGS, MPI_LONG, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_unlock(other(), win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_flush(other(), win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_flush_local_all(win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_test(win, &(int){0}));
}

static void no_other_may_open(MPI_Win win, MPI_Group group)
{
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, other(), 0, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_start(group, 0, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
}

static void wrong_epoch(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, LONGS);
    MPI_Group group = group_of(1, (int[]){other()});
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    no_access_is_open(win);

    MPI_Win_fence(0, win);
    EXPECT(MPI_SUCCESS, put_one(1, win));
    no_other_may_open(win, group);
    EXPECT(MPI_SUCCESS, MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    no_access_is_open(win);

    MPI_Win_lock(MPI_LOCK_SHARED, other(), 0, win);
    EXPECT(MPI_SUCCESS, put_one(2, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Put(ones, 1, MPI_LONG, world_rank(), 0, 1, MPI_LONG, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_flush(world_rank(), win));
    EXPECT(MPI_ERR_RANK, MPI_Win_flush(2, win));
    no_other_may_open(win, group);
    EXPECT(MPI_SUCCESS, MPI_Win_unlock(other(), win));
    no_access_is_open(win);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_post(group, 0, win);
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_post(group, 0, win));
    MPI_Win_start(group, 0, win);
    EXPECT(MPI_SUCCESS, put_one(3, win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Put(ones, 1, MPI_LONG, world_rank(), 0, 1, MPI_LONG, win));
    no_other_may_open(win, group);
    EXPECT(MPI_SUCCESS, MPI_Win_complete(win));
    EXPECT(MPI_SUCCESS, MPI_Win_wait(win));
    no_access_is_open(win);
    CHECK(0 == memory[0] && 1 == memory[1] && 1 == memory[2] && 1 == memory[3]);

    MPI_Win_lock_all(0, win);
    no_other_may_open(win, group);
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_unlock(world_rank(), win));
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    EXPECT(MPI_SUCCESS, MPI_Win_unlock_all(win));
    MPI_Group_free(&group);
    free_window(win, memory);
}

static void bad_arguments(void)
{
    long *memory = NULL;
    MPI_Win win = window_of_longs(&memory, 4);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);

    EXPECT(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, ones, sizeof ones));
    MPI_Win_fence(0, win);
    EXPECT(MPI_ERR_TRUNCATE, MPI_Put(ones, 2, MPI_LONG, other(), 0, 1, MPI_LONG, win));
    EXPECT(MPI_ERR_TRUNCATE, MPI_Get(fetched, 1, MPI_LONG, other(), 0, 2, MPI_LONG, win));
    EXPECT(MPI_ERR_OP, MPI_Fetch_and_op(ones, fetched, MPI_DOUBLE, other(), 0, MPI_BXOR, win));
    MPI_Win_fence(0, win);
    check_zero(memory, 4);
    free_window(win, memory);
}

int main(int argc, char **argv)
{
    static const rma_case_t cases[] = {
        {"outside_created", outside_created},
        {"outside_dynamic", outside_dynamic},
        {"bad_regions", bad_regions},
        {"unequal_windows", unequal_windows},
        {"wrong_epoch", wrong_epoch},
        {"bad_arguments", bad_arguments},
        {0},
    };
    for (int i = 0; i < 2 * LONGS; i++) {
        ones[i] = 1;
    }
    MPI_Init(&argc, &argv);
    return run_cases(cases, argv[1]);
}
