/* traveller [NAP_US [stdin]]: a program for saving and resuming. It takes steps until there is a
 * file called `enough`, or calls MPI_Abort if there is one called `abort`.
 *
 * Each step uses a thread, a window, requests that were posted a step earlier, a new communicator,
 * and files of every kind. All that it reads back depends on every earlier step having had its
 * effect exactly once. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { LONG_WORDS = 40000, LINE = 16, LONGEST_PAUSE_SECONDS = 600 };

static int rank, size;
static long step;

static struct {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    long asked, done;
} helper = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
    MPI_Request requests[2];
    long outgoing[LONG_WORDS], incoming[LONG_WORDS];
    MPI_Win window;
    long *slots;
} ring;

static struct {
    int lines, shared, state, pipe[2];
    FILE *nameless;
    MPI_File parallel;
} files;

/* Nobody wakes it, so it gets on only if its deadlines come. */
static void *help(void *unused)
{
    CHECK(0 == pthread_mutex_lock(&helper.lock));
    while (helper.asked >= 0) {
        struct timespec deadline;
        CHECK(0 == clock_gettime(CLOCK_MONOTONIC, &deadline));
        deadline.tv_nsec += 500000;
        deadline.tv_sec += deadline.tv_nsec / 1000000000;
        deadline.tv_nsec %= 1000000000;
        helper.done = helper.asked;
        CHECK(0 == pthread_cond_broadcast(&helper.changed));
        (void) pthread_cond_timedwait(&helper.changed, &helper.lock, &deadline);
    }
    CHECK(0 == pthread_mutex_unlock(&helper.lock));
    return unused;
}

static void ask_helper(long value)
{
    CHECK(0 == pthread_mutex_lock(&helper.lock));
    helper.asked = value;
    while (value >= 0 && helper.done != value) {
        CHECK(0 == pthread_cond_wait(&helper.changed, &helper.lock));
    }
    CHECK(0 == pthread_mutex_unlock(&helper.lock));
}

static void start_helper(void)
{
    pthread_condattr_t attributes;

    CHECK(0 == pthread_condattr_init(&attributes));
    CHECK(0 == pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC));
    CHECK(0 == pthread_cond_init(&helper.changed, &attributes));
    CHECK(0 == pthread_create(&helper.thread, NULL, help, NULL));
}

static void post_messages(void)
{
    ring.outgoing[0] = ring.outgoing[LONG_WORDS - 1] = step * size + rank;
    MPI_Irecv(ring.incoming, LONG_WORDS, MPI_LONG, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
              &ring.requests[0]);
    MPI_Issend(ring.outgoing, LONG_WORDS, MPI_LONG, (rank + 1) % size, 0, MPI_COMM_WORLD,
               &ring.requests[1]);
}

static void finish_messages(void)
{
    const long expected = (step - 1) * size + (rank + size - 1) % size;

    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): post_messages has started them
    MPI_Waitall(2, ring.requests, MPI_STATUSES_IGNORE);
    CHECK(expected == ring.incoming[0] && expected == ring.incoming[LONG_WORDS - 1]);
}

static void communicate(void)
{
    const long one = 1;
    long before = 0;
    MPI_Comm half = MPI_COMM_NULL;
    int members = 0;

    finish_messages();
    post_messages();
    MPI_Fetch_and_op(&one, &before, MPI_LONG, (rank + 1) % size, 0, MPI_SUM, ring.window);
    MPI_Win_flush((rank + 1) % size, ring.window);
    CHECK(step - 1 == before);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Allreduce(&(int){1}, &members, 1, MPI_INT, MPI_SUM, half);
    CHECK((size + 1 - rank % 2) / 2 == members);
    MPI_Comm_free(&half);
}

static void count_in(int fd)
{
    long count = 0;

    CHECK(pread(fd, &count, sizeof count, 0) >= 0 && step - 1 == count);
    CHECK(sizeof step == pwrite(fd, &step, sizeof step, 0));
}

static void replace_marker(void)
{
    char names[2][32];
    struct stat status;

    (void) snprintf(names[0], sizeof names[0], "marker-%d-%ld", rank, step - 1);
    (void) snprintf(names[1], sizeof names[1], "marker-%d-%ld", rank, step);
    CHECK(0 != stat(names[1], &status));
    CHECK(1 == step ? 0 == close(creat(names[1], 0600)) : 0 == rename(names[0], names[1]));
}

static void use_files(void)
{
    char line[3 * LINE];
    long echo = 0;

    (void) snprintf(line, sizeof line, "%3d %11ld\n", rank, step);
    CHECK(LINE == write(files.lines, line, LINE) && LINE == write(files.shared, line, LINE));
    CHECK(step * LINE == lseek(files.lines, 0, SEEK_END));
    count_in(files.state);
    count_in(fileno(files.nameless));
    if (0 == step % 8) {
        MPI_File_write_at(files.parallel, ((step / 8 - 1) * size + rank) * LINE, line, LINE,
                          MPI_CHAR, MPI_STATUS_IGNORE);
    }
    replace_marker();
    if (files.pipe[1] > 0 && 0 == access("echo", F_OK)) {
        CHECK(sizeof step == write(files.pipe[1], &step, sizeof step));
        CHECK(sizeof echo == read(files.pipe[0], &echo, sizeof echo) && step == echo);
    }
}

static void open_files(void)
{
    char name[32];

    (void) snprintf(name, sizeof name, "lines-%d", rank);
    files.lines = open(name, O_WRONLY | O_CREAT, 0600);
    (void) snprintf(name, sizeof name, "state-%d", rank);
    files.state = open(name, O_RDWR | O_CREAT, 0600);
    files.shared = open("shared", O_WRONLY | O_CREAT | O_APPEND, 0600);
    files.nameless = tmpfile();
    CHECK(NULL != files.nameless && 0 == pipe(files.pipe));
    CHECK(MPI_SUCCESS == MPI_File_open(MPI_COMM_WORLD, "parallel", MPI_MODE_CREATE | MPI_MODE_RDWR,
                                       MPI_INFO_NULL, &files.parallel));
}

/* The input is the steps' numbers, in lines of eight bytes. */
static void read_input(void)
{
    char line[9] = "";

    for (ssize_t done = 0, part = 0; done < 8; done += part) {
        part = read(STDIN_FILENO, line + done, (size_t) (8 - done));
        CHECK(part > 0);
    }
    CHECK(step == strtol(line, NULL, 10));
}

static bool goes_on(void)
{
    int has_enough = 0 == rank && 0 == access("enough", F_OK);

    if (size - 1 == rank && 0 == access("abort", F_OK)) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    }
    MPI_Bcast(&has_enough, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return !has_enough;
}

static void check_clock(void)
{
    static double latest;
    const double now = MPI_Wtime();

    CHECK(now >= latest && now - latest < LONGEST_PAUSE_SECONDS);
    latest = now;
}

int main(int argc, char **argv)
{
    const long nap = argc > 1 ? strtol(argv[1], NULL, 10) : 0;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    rank = world_rank();
    size = world_size();
    start_helper();
    open_files();
    MPI_Win_allocate(sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD,
                     (void *) &ring.slots, &ring.window);
    *ring.slots = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, ring.window);
    post_messages();
    for (step = 1; goes_on(); step++) {
        check_clock();
        ask_helper(step);
        communicate();
        use_files();
        if (0 == rank) {
            if (argc > 2) {
                read_input();
            }
            printf("step %ld\n", step);
            CHECK(0 == fflush(stdout));
        }
        CHECK(0 == usleep((useconds_t) nap));
    }
    finish_messages();
    ask_helper(-1);
    CHECK(0 == pthread_join(helper.thread, NULL));
    MPI_Win_unlock_all(ring.window);
    MPI_Win_free(&ring.window);
    MPI_File_close(&files.parallel);
    CHECK(counter("vprotocol_pessimist_events") > 0 && counter("pml_custom_messages_sent") > 0);
    MPI_Finalize();
    CHECK(LINE == dprintf(files.shared, "%3d %11s\n", rank, "end"));
    if (0 == rank) {
        printf("took %ld steps\n", step - 1);
    }
    return 0;
}
