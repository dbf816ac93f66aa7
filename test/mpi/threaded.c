/* threaded SCENE STEPS: a program whose threads are busy in some way at every MPI call. Rank 0
 * prints a line for each step, which depends on all that the threads of all ranks have computed. */
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { WORDS = 8192, MOST_HELPERS = 16 };

static uint64_t data[WORDS];
static int steps;
static atomic_bool is_over;
static pthread_t helpers[MOST_HELPERS];
static int helper_count;

static uint64_t mix(uint64_t one, uint64_t other)
{
    return (one ^ one >> 29) * 0x9e3779b97f4a7c15U + other;
}

/* The messages fill the log, which brings on snapshots. */
static void exchange(int step)
{
    const int size = world_size();
    uint64_t own = 0;
    uint64_t all = 0;

    MPI_Sendrecv_replace(data, WORDS, MPI_UINT64_T, (world_rank() + 1) % size, 0,
                         (world_rank() + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < WORDS; i++) {
        own = mix(own, data[i]);
    }
    data[step % WORDS] += (uint64_t) world_rank() + 1;
    MPI_Allreduce(&own, &all, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (0 == world_rank()) {
        (void) printf("%d %llx\n", step, (unsigned long long) all);
    }
}

static void start(void *(*work)(void *), uintptr_t argument)
{
    CHECK(0 == pthread_create(&helpers[helper_count++], NULL, work, (void *) argument));
}

static void join_helpers(void)
{
    is_over = true;
    for (int i = 0; i < helper_count; i++) {
        CHECK(0 == pthread_join(helpers[i], NULL));
    }
}

#ifdef _OPENMP
static __thread uint64_t private_sum;

static void compute_in_team(void)
{
#pragma omp for schedule(static)
    for (int i = 0; i < WORDS; i++) {
        private_sum = mix(private_sum, data[i] + (uint64_t) i);
        data[i] = private_sum;
    }
}

static void start_team(void)
{
#pragma omp parallel num_threads(3)
    compute_in_team();
}

static void between_regions(void)
{
    for (int step = 0; step < steps; step++) {
        start_team();
        exchange(step);
    }
}

/* The others are still computing while the master calls MPI. */
static void inside_region(void)
{
#pragma omp parallel num_threads(3)
    for (int step = 0; step < steps; step++) {
        compute_in_team();
#pragma omp master
        exchange(step);
        for (int i = 0; i < 20000; i++) {
            private_sum = mix(private_sum, 1);
        }
#pragma omp barrier
    }
}
#endif

typedef void multiply_t(int order, int transpose_a, int transpose_b, int m, int n, int k,
                        double alpha, const double *a, int lda, const double *b, int ldb,
                        double beta, double *c, int ldc);
static multiply_t *multiply;

/* OpenBLAS starts its threads as it loads. */
static void load_blas(void)
{
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    CHECK(NULL != library);
    ((void (*)(int)) dlsym(library, "openblas_set_num_threads"))(3);
    CHECK(0 != ((int (*)(void)) dlsym(library, "openblas_get_parallel"))());
    multiply = (multiply_t *) dlsym(library, "cblas_dgemm");
}

static void use_blas(void)
{
    enum { SIDE = 160, ROW_MAJOR = 101, AS_IT_IS = 111 };
    static double factor[SIDE * SIDE];
    static double product[SIDE * SIDE];

    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < SIDE * SIDE; i++) {
            factor[i] = (double) (mix(data[i % WORDS], (uint64_t) i) % 1000);
        }
        multiply(ROW_MAJOR, AS_IT_IS, AS_IT_IS, SIDE, SIDE, SIDE, 1, factor, SIDE, factor, SIDE, 0,
                 product, SIDE);
        for (int i = 0; i < SIDE * SIDE; i++) {
            data[i % WORDS] = mix(data[i % WORDS], (uint64_t) product[i]);
        }
        exchange(step);
    }
}

enum { PLAIN, RECURSIVE, CHECKED, ROBUST, INHERITING, WRITE_LOCK, C11, LOCK_KINDS };

static struct {
    pthread_mutex_t mutexes[WRITE_LOCK];
    pthread_rwlock_t rwlock;
    mtx_t c11;
    pthread_barrier_t all, holders;
} locks = {.rwlock = PTHREAD_RWLOCK_INITIALIZER};

static void lock(int kind)
{
    if (WRITE_LOCK == kind) {
        CHECK(0 == pthread_rwlock_wrlock(&locks.rwlock));
    } else {
        CHECK(0 == (C11 == kind ? mtx_lock(&locks.c11) : pthread_mutex_lock(&locks.mutexes[kind])));
    }
}

static void unlock(int kind)
{
    if (WRITE_LOCK == kind) {
        CHECK(0 == pthread_rwlock_unlock(&locks.rwlock));
    } else {
        CHECK(0 ==
              (C11 == kind ? mtx_unlock(&locks.c11) : pthread_mutex_unlock(&locks.mutexes[kind])));
    }
}

static void check_ownership(int kind)
{
    if (RECURSIVE == kind || C11 == kind) {
        lock(kind);
        unlock(kind);
    } else if (WRITE_LOCK == kind) {
        CHECK(EDEADLK == pthread_rwlock_wrlock(&locks.rwlock));
    } else if (PLAIN != kind) {
        CHECK(EDEADLK == pthread_mutex_lock(&locks.mutexes[kind]));
    }
}

/* Two threads take turns at each lock. At every MPI call one holds it and the other waits for it.
 */
static void *take_turns(void *role)
{
    const int kind = (int) (uintptr_t) role / 2;

    for (int step = 0; step < steps; step++) {
        const bool is_first = (uintptr_t) role % 2 == (uintptr_t) step % 2;
        if (is_first) {
            lock(kind);
        }
        (void) pthread_barrier_wait(&locks.all);
        if (is_first) {
            (void) pthread_barrier_wait(&locks.holders);
            check_ownership(kind);
        } else {
            lock(kind);
        }
        data[kind] = mix(data[kind], (uintptr_t) role);
        unlock(kind);
    }
    return NULL;
}

static pthread_mutex_t held_throughout = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

static void take_locks(void)
{
    for (int kind = 0; kind < WRITE_LOCK; kind++) {
        pthread_mutexattr_t attributes;
        const int type = RECURSIVE == kind ? PTHREAD_MUTEX_RECURSIVE : PTHREAD_MUTEX_ERRORCHECK;
        (void) pthread_mutexattr_init(&attributes);
        (void) pthread_mutexattr_settype(&attributes, PLAIN == kind ? PTHREAD_MUTEX_NORMAL : type);
        (void) pthread_mutexattr_setrobust(&attributes, ROBUST == kind);
        (void) pthread_mutexattr_setprotocol(&attributes, INHERITING == kind);
        CHECK(0 == pthread_mutex_init(&locks.mutexes[kind], &attributes));
    }
    CHECK(thrd_success == mtx_init(&locks.c11, mtx_plain | mtx_recursive));
    CHECK(0 == pthread_barrier_init(&locks.all, NULL, 2 * LOCK_KINDS + 1));
    CHECK(0 == pthread_barrier_init(&locks.holders, NULL, LOCK_KINDS + 1));
    CHECK(0 == pthread_mutex_lock(&held_throughout));
    for (uintptr_t role = 0; role < 2 * LOCK_KINDS; role++) {
        start(take_turns, role);
    }
    (void) pthread_barrier_wait(&locks.all);
}

static void hold_locks(void)
{
    for (int step = 0; step < steps; step++) {
        if (step > 0) {
            (void) pthread_barrier_wait(&locks.all);
        }
        exchange(step);
        (void) pthread_barrier_wait(&locks.holders);
    }
    CHECK(0 == pthread_mutex_unlock(&held_throughout));
}

static void *return_at_once(void *unused)
{
    return unused;
}

enum { SLEEPS, POLLS, AWAITS_SEMAPHORE, ALLOCATES, STARTS_THREADS, CHORE_KINDS };

static void do_chore(uintptr_t kind)
{
    struct timespec deadline;
    sem_t never;
    pthread_t child;

    if (SLEEPS == kind) {
        CHECK(0 == usleep(3000));
    } else if (POLLS == kind) {
        CHECK(0 == poll(NULL, 0, 3));
    } else if (AWAITS_SEMAPHORE == kind) {
        CHECK(0 == sem_init(&never, 0, 0) && 0 == clock_gettime(CLOCK_REALTIME, &deadline));
        deadline = (struct timespec){.tv_sec = deadline.tv_sec + 1};
        CHECK(0 != sem_timedwait(&never, &deadline) && ETIMEDOUT == errno);
    } else if (ALLOCATES == kind) {
        for (size_t size = 1; size < 300000; size += 100) {
            void *volatile block = malloc(size);
            free(block);
        }
        CHECK(0 == usleep(100));
    } else {
        CHECK(0 == pthread_create(&child, NULL, return_at_once, NULL));
        CHECK(0 == pthread_join(child, NULL) && 0 == usleep(200));
    }
}

static void *do_chores(void *kind)
{
    sigset_t all;

    CHECK(0 == sigfillset(&all) && 0 == pthread_sigmask(SIG_BLOCK, &all, NULL));
    while (!is_over) {
        do_chore((uintptr_t) kind);
    }
    return NULL;
}

static int pipe_ends[2];
static sem_t has_read;

/* At each snapshot this waits in a call whose outcome a restart finds in the log. */
static void *read_pipe(void *unused)
{
    for (int step = 0; step < steps; step++) {
        uint64_t word = 0;
        CHECK(sizeof word == read(pipe_ends[0], &word, sizeof word));
        data[1] = mix(data[1], word);
        CHECK(0 == sem_post(&has_read));
    }
    return unused;
}

static void start_reader(void)
{
    CHECK(0 == pipe(pipe_ends) && 0 == sem_init(&has_read, 0, 0));
    start(read_pipe, 0);
}

static void start_chores(void)
{
    start_reader();
    for (uintptr_t kind = 0; kind < CHORE_KINDS; kind++) {
        start(do_chores, kind);
    }
}

static void feed_pipe(void)
{
    for (int step = 0; step < steps; step++) {
        exchange(step);
        CHECK(sizeof *data == write(pipe_ends[1], data, sizeof *data) && 0 == sem_wait(&has_read));
    }
}

static void *ring_later(void *has_rung)
{
    CHECK(0 == sleep(7));
    *(atomic_bool *) has_rung = true;
    return NULL;
}

/* A restarted rank computes for longer than a repeat waits for a thread that has gone astray. The
 * time is kept by another thread, whose sleep is not logged. */
static void feed_pipe_late(void)
{
    static atomic_bool has_rung;

    if (counter("vprotocol_pessimist_restarts") > 0) {
        start(ring_later, (uintptr_t) &has_rung);
        while (!has_rung) {
        }
    }
    feed_pipe();
}

static void only_exchange(void)
{
    for (int step = 0; step < steps; step++) {
        exchange(step);
    }
}

/* Only a bare system call can block the signal that stops threads. */
static void *ignore_signals(void *unused)
{
    const uint64_t all = UINT64_MAX;

    CHECK(0 == syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all));
    CHECK(0 == sem_post(&has_read));
    while (!is_over) {
        CHECK(0 == usleep(1000));
    }
    return unused;
}

static void start_deaf_thread(void)
{
    CHECK(0 == sem_init(&has_read, 0, 0));
    start(ignore_signals, 0);
    CHECK(0 == sem_wait(&has_read));
    only_exchange();
}

static void grow(void)
{
    enum { SIZE = 64 << 20 };
    static char *volatile block;

    CHECK(NULL != (block = malloc(SIZE)));
    memset(block, 1, SIZE);
    only_exchange();
}

typedef struct {
    const char *name;
    void (*before_mpi)(void);
    void (*run)(void);
} scene_t;

static const scene_t scenes[] = {
#ifdef _OPENMP
    {"regions", NULL, between_regions},     {"inside", start_team, inside_region},
#endif
    {"blas", load_blas, use_blas},          {"locks", take_locks, hold_locks},
    {"chores", start_chores, feed_pipe},    {"elsewhere", NULL, only_exchange},
    {"deaf", NULL, start_deaf_thread},      {"large", NULL, grow},
    {"late", start_reader, feed_pipe_late},
};

static void *play(void *argument)
{
    const scene_t *scene = argument;
    int level = 0;

    if (NULL != scene->before_mpi) {
        scene->before_mpi();
    }
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    scene->run();
    join_helpers();
    CHECK(counter("pml_custom_messages_sent") > 0);
    MPI_Finalize();
    return NULL;
}

int main(int argc, char **argv)
{
    const scene_t *scene = scenes;
    pthread_t other;

    CHECK(3 == argc);
    steps = (int) strtol(argv[2], NULL, 10);
    while (0 != strcmp(scene->name, argv[1])) {
        CHECK(++scene < scenes + sizeof scenes / sizeof *scenes);
    }
    if (0 == strcmp("elsewhere", scene->name)) {
        CHECK(0 == pthread_create(&other, NULL, play, (void *) scene));
        CHECK(0 == pthread_join(other, NULL));
    } else {
        (void) play((void *) scene);
    }
    return 0;
}
