/* absent SCENE: rank 1 makes no MPI call until the file `go` exists, and spends that time as SCENE
 * says. Rank 0 meanwhile holds long messages from it, and waits for it. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/syscall.h"
#include "test/mpi/check.h"

enum { MESSAGES = 4, WORDS = 1 << 18 };

/* The log must not see this, or a repeat would have to ask as often. */
static bool may_go(void)
{
    return 0 == RAW(SYS_faccessat, AT_FDCWD, (long) "go", F_OK);
}

/* The sum lives in a register, which neither a signal nor a restart may upset. */
static void compute(void)
{
    double sum = 0;

    for (int64_t count = 1; 0 != count % (1 << 20) || !may_go(); count++) {
        sum += 0.5;
        CHECK(sum == (double) count / 2);
    }
}

static void copy(void)
{
    static char blocks[2][8 << 20];
    void *(*volatile copier)(void *, const void *, size_t) = memcpy;

    while (!may_go()) {
        blocks[0][sizeof *blocks - 1]++;
        copier(blocks[1], blocks[0], sizeof *blocks);
        CHECK(blocks[0][sizeof *blocks - 1] == blocks[1][sizeof *blocks - 1]);
    }
}

static void allocate(void)
{
    for (uint64_t random = 1; 0 != random_below(&random, 1000) || !may_go();) {
        void *volatile block = malloc(random_below(&random, 1 << 18));
        free(block);
    }
}

static double seconds_now(void)
{
    struct timespec now = {0};

    CHECK(0 == RAW(SYS_clock_gettime, CLOCK_MONOTONIC, (long) &now));
    return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

static void sleep_in_turns(void)
{
    const struct timespec turn = {.tv_nsec = 100000000};
    sem_t never;

    CHECK(0 == sem_init(&never, 0, 0));
    while (!may_go()) {
        struct timespec deadline = {0};
        const double begun = seconds_now();
        CHECK(0 == RAW(SYS_clock_gettime, CLOCK_REALTIME, (long) &deadline));
        deadline.tv_sec += (deadline.tv_nsec + turn.tv_nsec) / 1000000000;
        deadline.tv_nsec = (deadline.tv_nsec + turn.tv_nsec) % 1000000000;
        CHECK(-1 == sem_timedwait(&never, &deadline) && ETIMEDOUT == errno);
        CHECK(seconds_now() - begun >= 0.099);
        CHECK(0 == nanosleep(&turn, NULL));
        CHECK(0 == poll(NULL, 0, 100));
    }
}

/* The test holds the lock until it has made `go`. */
static void await_lock(void)
{
    const int fd = open("lock", O_RDWR);

    CHECK(0 == flock(fd, LOCK_SH));
    CHECK(may_go());
}

/* It calls MPI although the program has not asked for threads, as many do. */
static void *call_and_compute(void *unused)
{
    MPI_Iprobe(0, 0, MPI_COMM_SELF, &(int){0}, MPI_STATUS_IGNORE);
    compute();
    return unused;
}

static void join(void)
{
    pthread_t thread;

    CHECK(0 == pthread_create(&thread, NULL, call_and_compute, NULL));
    CHECK(0 == pthread_join(thread, NULL));
}

static ssize_t read_when_allowed(void *cookie, char *bytes, size_t size)
{
    (void) size;
    CHECK(0 == sem_post(cookie));
    await_lock();
    *bytes = '!';
    return 1;
}

static void *flush_all(void *is_reading)
{
    while (0 != sem_wait(is_reading)) {
    }
    CHECK(0 == fflush(NULL) && may_go());
    return NULL;
}

/* The other thread holds libc's list of streams, and waits for the stream that this one reads. */
static void read_stream(void)
{
    sem_t is_reading;
    pthread_t thread;
    FILE *stream =
        fopencookie(&is_reading, "r", (cookie_io_functions_t){.read = read_when_allowed});

    CHECK(0 == sem_init(&is_reading, 0, 0));
    CHECK(0 == pthread_create(&thread, NULL, flush_all, &is_reading));
    CHECK('!' == fgetc(stream) && 0 == pthread_join(thread, NULL) && 0 == fclose(stream));
}

static void stay_away(const char *name)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"compute", compute},      {"copy", copy},       {"allocate", allocate},
                  {"sleep", sleep_in_turns}, {"lock", await_lock}, {"join", join},
                  {"stdio", read_stream}};

    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        if (0 == strcmp(name, scenes[i].name)) {
            scenes[i].play();
        }
    }
    CHECK(may_go());
}

int main(int argc, char **argv)
{
    static uint64_t message[WORDS];

    MPI_Init(&argc, &argv);
    CHECK(2 == argc && 2 == world_size());
    for (uint64_t i = 0; i < MESSAGES; i++) {
        if (1 == world_rank()) {
            message[WORDS - 1] = i;
            MPI_Send(message, WORDS, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(message, WORDS, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(i == message[WORDS - 1]);
        }
    }
    (void) printf("rank %d has the messages\n", world_rank());
    (void) fflush(stdout);
    if (1 == world_rank()) {
        stay_away(argv[1]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(counter("vprotocol_pessimist_snapshots") > 0);
    (void) printf("rank %d is done\n", world_rank());
    return MPI_Finalize();
}
