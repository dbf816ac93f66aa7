/* sharing SCENE [pauses]: ranks race over something that they share, and each prints a digest of
 * what it saw. With `pauses`, rank 0 stops three times, until the file go-N exists. */
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "include/reprise.h"
#include "test/mpi/check.h"

enum { ROUNDS = 40, MOST_RANKS = 8 };

static uint64_t digest;
static bool pauses;

static void see(uint64_t value)
{
    digest ^= value;
    digest = random_next(&digest);
    (void) sched_yield();
}

static bool has_pause(int round)
{
    return pauses && round > 0 && 0 == round % (ROUNDS / 4);
}

static void pause_in(int round)
{
    char name[16];
    int flag = 0;

    (void) printf("pause %d\n", round / (ROUNDS / 4));
    (void) fflush(stdout);
    (void) snprintf(name, sizeof name, "go-%d", round / (ROUNDS / 4));
    while (0 != access(name, F_OK)) {
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
        (void) usleep(1000);
    }
}

static void use_atomics(MPI_Win window, int round)
{
    const long own = world_rank() + 1;
    long seen = 0;

    MPI_Win_lock_all(0, window);
    MPI_Fetch_and_op(&own, &seen, MPI_LONG, 0, 1, MPI_SUM, window);
    MPI_Win_flush(0, window);
    see((uint64_t) seen);
    MPI_Accumulate(&own, 1, MPI_LONG, 0, 2, 1, MPI_LONG, MPI_REPLACE, window);
    see(0);
    MPI_Get_accumulate(NULL, 0, MPI_LONG, &seen, 1, MPI_LONG, 0, 2, 1, MPI_LONG, MPI_NO_OP, window);
    MPI_Win_flush(0, window);
    see((uint64_t) seen);
    MPI_Compare_and_swap(&(long){round + 1}, &(long){round}, &seen, MPI_LONG, 0, 3, window);
    MPI_Win_unlock_all(window);
    see((uint64_t) seen);
}

static void test_for_all(MPI_Win window)
{
    MPI_Group all = MPI_GROUP_NULL;
    int flag = 0;

    MPI_Win_get_group(window, &all);
    MPI_Win_post(all, 0, window);
    MPI_Win_start(all, 0, window);
    MPI_Win_complete(window);
    while (!flag) {
        MPI_Win_test(window, &flag);
        see((uint64_t) flag);
    }
    MPI_Group_free(&all);
}

/* Returns rank 0's cells. */
static long *share_cells(MPI_Win *window)
{
    MPI_Aint size = 0;
    long *cells = NULL;
    int unit = 0;

    MPI_Win_allocate_shared(4 * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &cells,
                            window);
    memset(cells, 0, 4 * sizeof(long));
    MPI_Win_shared_query(*window, 0, &size, &unit, &cells);
    return cells;
}

/* The other ranks then wait for shared locks, and get them together. */
static void pause_with_lock(MPI_Win window, int round)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == world_rank()) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == world_rank()) {
        pause_in(round);
        MPI_Win_unlock(0, window);
    }
}

static void race_over(MPI_Win window, long *cells)
{
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        const long before = cells[0]++;
        MPI_Win_unlock(0, window);
        see((uint64_t) before);
        if (has_pause(round)) {
            pause_with_lock(window, round);
        }
        use_atomics(window, round);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void window(void)
{
    MPI_Win window = MPI_WIN_NULL;
    long *cells = share_cells(&window);

    race_over(window, cells);
    test_for_all(window);
    CHECK(ROUNDS * world_size() == cells[0]);
    MPI_Win_free(&window);
}

static void pointer(void)
{
    const int rank = world_rank();
    MPI_File file = MPI_FILE_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Offset position = 0;
    int counts[MOST_RANKS] = {0};
    int value = 0;

    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    for (int round = 0; round < ROUNDS; round += 2) {
        if (has_pause(round) && 0 == rank) {
            pause_in(round);
        }
        MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
        see(0);
        MPI_File_iwrite_shared(file, &rank, 1, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_File_get_position_shared(file, &position);
        see((uint64_t) position);
    }
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    for (int round = 0; round <= ROUNDS; round++) {
        MPI_File_read_shared(file, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
        counts[value % MOST_RANKS]++;
        see((uint64_t) value);
    }
    MPI_File_close(&file);
    MPI_Allreduce(MPI_IN_PLACE, counts, MOST_RANKS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(ROUNDS + 1 == counts[rank]);
}

/* The scenes below take one checkpoint, which a resume starts from. */
static bool is_resumed(void)
{
    CHECK(0 == reprise_protect(0, &digest, sizeof digest));
    return reprise_restore() > 0;
}

static void resumed_window(void)
{
    MPI_Win window = MPI_WIN_NULL;
    long *cells = share_cells(&window);

    CHECK(0 != world_rank() || 0 == reprise_protect(1, cells, 4 * sizeof *cells));
    if (!is_resumed()) {
        race_over(window, cells);
        CHECK(1 == reprise_checkpoint());
    }
    race_over(window, cells);
    MPI_Win_free(&window);
}

static void resumed_pointer(void)
{
    MPI_File file = MPI_FILE_NULL;
    MPI_Offset position = 0;

    MPI_File_open(MPI_COMM_WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_APPEND,
                  MPI_INFO_NULL, &file);
    if (!is_resumed()) {
        MPI_File_write_shared(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE);
        CHECK(1 == reprise_checkpoint());
    }
    MPI_File_get_position_shared(file, &position);
    CHECK(world_size() == position);
    MPI_File_close(&file);
}

static void *take_turns(void *name)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

    for (int round = 0; round < ROUNDS; round++) {
        (void) pthread_mutex_lock(&mutex);
        see(NULL == name);
        (void) pthread_mutex_unlock(&mutex);
        (void) usleep(100);
    }
    return NULL;
}

static void resumed_threads(void)
{
    pthread_t second;

    CHECK(is_resumed() || 1 == reprise_checkpoint());
    CHECK(0 == pthread_create(&second, NULL, take_turns, "second"));
    (void) take_turns(NULL);
    CHECK(0 == pthread_join(second, NULL));
}

static void expect_unsupported(int error)
{
    MPI_Error_class(error, &error);
    CHECK(MPI_ERR_UNSUPPORTED_OPERATION == error);
}

/* The job is run without osc/pt2pt. */
static void refusals(void)
{
    MPI_Comm other = MPI_COMM_WORLD;
    MPI_Win window = MPI_WIN_NULL;
    void *base = NULL;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    expect_unsupported(MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                                      &other, MPI_ERRCODES_IGNORE));
    CHECK(MPI_COMM_NULL == other);
    expect_unsupported(MPI_Comm_spawn_multiple(1, (char *[]){"true"}, MPI_ARGVS_NULL, (int[]){1},
                                               (MPI_Info[]){MPI_INFO_NULL}, 0, MPI_COMM_WORLD,
                                               &other, MPI_ERRCODES_IGNORE));
    expect_unsupported(MPI_Comm_accept("", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other));
    expect_unsupported(MPI_Comm_connect("", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other));
    expect_unsupported(MPI_Comm_join(-1, &other));
    CHECK(MPI_SUCCESS != MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window));
    MPI_Barrier(MPI_COMM_WORLD);
}

/* The job is protected, and uses ROMIO. */
static void refused_pointer(void)
{
    MPI_File file = MPI_FILE_NULL;

    MPI_File_open(MPI_COMM_WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    expect_unsupported(MPI_File_write_shared(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"window", window},
                  {"pointer", pointer},
                  {"resumed-window", resumed_window},
                  {"resumed-pointer", resumed_pointer},
                  {"resumed-threads", resumed_threads},
                  {"refusals", refusals},
                  {"refused-pointer", refused_pointer}};
    size_t scene = 0;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &(int){0});
    CHECK(argc >= 2 && world_size() <= MOST_RANKS);
    pauses = argc > 2;
    while (0 != strcmp(argv[1], scenes[scene].name)) {
        CHECK(++scene < sizeof scenes / sizeof *scenes);
    }
    scenes[scene].play();
    (void) printf("rank %d: %llx after %llu events\n", world_rank(), (unsigned long long) digest,
                  counter("vprotocol_pessimist_events"));
    return MPI_Finalize();
}
