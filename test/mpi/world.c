/* world SCENE [ARGUMENT]: ways in which a program meets the world outside MPI. Each scene goes
 * through STEPS steps with a barrier each, so that a kill can fall among them. What it learns goes
 * to the other ranks, and a restarted rank that learnt something else would be stopped. */
#include <aio.h>
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { STEPS = 20 };

static const char *argument = "";
static volatile sig_atomic_t caught;

/* Rank 0 prints the ranks' sum. */
static void tell(const char *what, uint64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (0 == world_rank()) {
        printf("%s %lu\n", what, value);
        (void) fflush(stdout);
    }
}

static void append(const char *path, const char *text)
{
    FILE *file = fopen(path, "a");
    CHECK(NULL != file && fputs(text, file) >= 0 && 0 == fclose(file));
}

static uint64_t read_word(const char *path)
{
    uint64_t word = 0;
    FILE *file = fopen(path, "r");
    CHECK(NULL != file && 1 == fread(&word, sizeof word, 1, file) && 0 == fclose(file));
    return word;
}

static uint64_t read_cycles(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t count = 0;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#endif
}

static void seeds(int step)
{
    static clock_t latest;
    static long latest_used;
    char name[] = "scratch-XXXXXX";
    struct timespec now;
    struct rusage used;
    struct statfs system;
    struct tms ticks;
    uint64_t word = 0;

    tell("urandom", read_word("/dev/urandom"));
    tell("pid", (uint64_t) getpid());
    CHECK(sizeof word == syscall(SYS_getrandom, &word, sizeof word, 0));
    tell("getrandom", word);
    tell("arc4random", arc4random());
    /* These take more than one file of the log. */
    for (int i = 0; i < 500; i++) {
        word = word * 31 + read_cycles();
    }
    tell("cycles", word);
    CHECK(TIME_UTC == timespec_get(&now, TIME_UTC) && 0 == getrusage(RUSAGE_SELF, &used));
    tell("timespec_get", (uint64_t) now.tv_nsec);
    const clock_t cpu = clock();
    const long user = used.ru_utime.tv_sec * 1000000 + used.ru_utime.tv_usec;
    CHECK(cpu >= latest && user >= latest_used);
    tell("clock", (uint64_t) (latest = cpu));
    tell("getrusage", (uint64_t) (latest_used = user));
    for (size_t i = 0; i < sizeof used; i++) {
        word = word * 31 + ((const uint8_t *) &used)[i];
    }
    tell("rusage", word);
    tell("times", (uint64_t) times(&ticks));
    CHECK(0 == statfs(".", &system) && NULL != getpwuid(getuid()));
    tell("statfs", system.f_bfree);
    CHECK(0 == close(mkstemp(name)) && 0 == unlink(name));
    memcpy(&word, name + strlen(name) - sizeof word, sizeof word);
    tell("mkstemp", word + (uint64_t) step);
}

static void addresses(int step)
{
    static void *grown;
    MPI_Win window;
    void *allocated = NULL;
    void *base = NULL;
    void *large = malloc(1 << 20);

    MPI_Alloc_mem(1000, MPI_INFO_NULL, &allocated);
    MPI_Win_allocate(5000, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    tell("small", (uintptr_t) malloc(24 + (size_t) step));
    tell("large", (uintptr_t) large);
    tell("grown", (uintptr_t) (grown = realloc(grown, (size_t) (step + 1) << 17)));
    tell("strdup", (uintptr_t) strdup("text"));
    tell("mmap", (uintptr_t) mmap(NULL, 9000, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    tell("MPI_Alloc_mem", (uintptr_t) allocated);
    tell("MPI_Win_allocate", (uintptr_t) base);
    MPI_Win_free(&window);
    MPI_Free_mem(allocated);
    free(large);
}

// NOLINTBEGIN(cert-env33-c): running commands is the point
static void commands(int step)
{
    static FILE *sink;
    char line[32] = "";
    pid_t child = 0;
    int status = 0;

    if (0 == step) {
        sink = popen("cat >>piped", "w");
    }
    CHECK(fprintf(sink, "step %d\n", step) > 0 && 0 == fflush(sink));
    if (STEPS - 1 == step) {
        CHECK(0 == pclose(sink));
    }
    if (0 != step % 7) {
        return;
    }
    tell("system", (uint64_t) WEXITSTATUS(system("echo once >>ran; exit 3")));
    FILE *source = popen("wc -l <ran", "r");
    CHECK(NULL != fgets(line, sizeof line, source) && 0 == pclose(source));
    tell("popen", strtoul(line, NULL, 10));
    CHECK(ENOENT == posix_spawn(&child, "/absent", NULL, NULL, (char *[]){line, NULL}, environ));
    if (0 == (child = fork())) {
        append("forked", "once\n");
        _exit(7);
    }
    CHECK(child == wait(&status) && 7 == WEXITSTATUS(status));
}
// NOLINTEND(cert-env33-c)

/* What _FORTIFY_SOURCE calls in place of openat. */
int fortified_openat(int directory, const char *path, int flags) __asm__("__openat_2");

/* libc makes these writes without going through its own `open` or `write`. */
static void roundabout(int step)
{
    struct aiocb request = {.aio_buf = "later\n", .aio_nbytes = 6};
    struct stat status;

    if (0 != step % 7) {
        return;
    }
    append("lines", "first\n");
    request.aio_fildes = fortified_openat(AT_FDCWD, "lines", O_WRONLY | O_APPEND);
    CHECK(dprintf(request.aio_fildes, "step %d\n", step) > 0 && 0 == aio_write(&request));
    while (EINPROGRESS == aio_error(&request)) {
        (void) aio_suspend((const struct aiocb *[]){&request}, 1, NULL);
    }
    CHECK(6 == aio_return(&request) && 0 == close(request.aio_fildes));
    CHECK(0 == stat("lines", &status));
    tell("size", (uint64_t) status.st_size);
}

static void catch_signal(int signal)
{
    caught += SIGALRM == signal ? 1 : 100;
}

/* The alarm comes in a sleep, in MPI, and in a loop that makes no call. */
static void signals(int step)
{
    const struct itimerval soon = {.it_value.tv_usec = 3000};
    const int before = caught;
    uint64_t turns = 0;

    CHECK(SIG_ERR != signal(SIGALRM, catch_signal) && SIG_ERR != signal(SIGUSR1, catch_signal));
    CHECK(0 == setitimer(ITIMER_REAL, &soon, NULL));
    for (; before == caught; turns++) {
        if (0 == step % 2) {
            (void) usleep(500);
        } else if (step > 1) {
            MPI_Sendrecv_replace(&turns, 1, MPI_UINT64_T, 0, 0, 0, 0, MPI_COMM_SELF,
                                 MPI_STATUS_IGNORE);
        }
    }
    CHECK(0 == raise(SIGUSR1) && 0 == kill(getpid(), SIGUSR1));
    tell("caught", (uint64_t) caught);
}

/* The lock is taken before MPI_Init. The test tries for it from outside. */
static void locks(int step)
{
    append("progress", "step\n");
    while (STEPS - 1 == step && 0 != access("release", F_OK)) {
        (void) usleep(10000);
    }
}

static int lock_holder, lock_prober;

/* A lock of each kind. The two ranges are ten bytes each. */
static void set_locks(int whole, short type, off_t start)
{
    struct flock range = {.l_type = type, .l_start = start, .l_len = 10};

    CHECK(0 == flock(lock_holder, whole) && 0 == fcntl(lock_holder, F_SETLK, &range));
    range.l_start += 10;
    CHECK(0 == fcntl(lock_holder, F_OFD_SETLK, &range));
}

static short lock_at(off_t place)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = place, .l_len = 1};

    CHECK(0 == fcntl(lock_prober, F_OFD_GETLK, &range));
    return range.l_type;
}

/* It trades the locks that it had in MPI_Init for others, and a rollback must trade them back. */
static void relocks(int step)
{
    if (0 == step) {
        CHECK(0 != flock(lock_prober, LOCK_SH | LOCK_NB));
        CHECK(F_WRLCK == lock_at(0) && F_WRLCK == lock_at(19) && F_UNLCK == lock_at(20));
        CHECK(F_UNLCK == lock_at(100) && F_UNLCK == lock_at(110));
        set_locks(LOCK_UN, F_UNLCK, 0);
        set_locks(LOCK_SH, F_RDLCK, 100);
    }
    tell("lock", (uint64_t) lock_at(100));
}

static void memory(int step)
{
    static long *shared;

    if (NULL == shared) {
        shared = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    }
    const int fd = open("input", O_RDONLY);
    const char *mapped = mmap(NULL, 8192, PROT_READ, step % 2 ? MAP_PRIVATE : MAP_SHARED, fd, 0);
    CHECK(MAP_FAILED != mapped && 0 == close(fd));
    tell("mapped", (uint64_t) (mapped[step] + ++*shared));
}

static void input(int step)
{
    static char block[1 << 16];
    uint64_t sum = 0;

    for (int i = 0; i < 16 && 0 == world_rank() && 1 == fread(block, sizeof block, 1, stdin); i++) {
        sum = sum * 3 + (uint64_t) block[step];
    }
    tell("stdin", sum);
}

static void large(int step)
{
    static char block[1 << 20];
    static int fd;
    uint64_t sum = 0;

    fd = 0 == step ? open("large", O_RDONLY) : fd;
    const off_t here = lseek(fd, 0, SEEK_CUR);
    const off_t share = lseek(fd, 0, SEEK_END) / STEPS;
    CHECK(here == lseek(fd, here, SEEK_SET));
    for (off_t done = 0; done < share; done += (off_t) sizeof block) {
        CHECK(sizeof block == read(fd, block, sizeof block));
        sum = sum * 3 + (uint64_t) block[5];
    }
    tell("large", sum);
}

static void unlogged(int step)
{
    if (STEPS / 2 != step) {
        return;
    }
    if (0 == strcmp(argument, "socket")) {
        const struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
        const int fd = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(0 == bind(fd, (const struct sockaddr *) &address, sizeof address) && 0 == close(fd));
    } else if (0 == strcmp(argument, "openat2")) {
        enum { OPENAT2 = 437 };
        const uint64_t how[3] = {O_WRONLY | O_CREAT, 0600};
        CHECK(0 == close((int) syscall(OPENAT2, AT_FDCWD, "opened", how, sizeof how)));
    } else {
        const int fd = open("mapped", O_RDWR | O_CREAT, 0600);
        CHECK(0 == ftruncate(fd, 1));
        char *byte = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);
        ++*byte;
        CHECK(0 == munmap(byte, 1) && 0 == close(fd));
    }
}

/* Freed communicators and one-sided steps make events at moments of their own choosing. */
static void events(int step)
{
    static int exposed;
    MPI_Request request;
    MPI_Comm copy;
    MPI_Win window;

    if (0 != step % 5) {
        return;
    }
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Ibarrier(copy, &request);
    MPI_Comm_free(&copy);
    for (int turn = 0; turn < 2; turn++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Accumulate(&step, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        (void) !access("absent", F_OK);
        MPI_Wait(&request, MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
        (void) !access("absent", F_OK);
    }
    MPI_Win_free(&window);
    tell("sum", (uint64_t) exposed);
}

static void *write_line(void *path)
{
    append(path, "line\n");
    return NULL;
}

static void threads(int step)
{
    pthread_t others[2];

    (void) step;
    CHECK(0 == pthread_create(&others[0], NULL, write_line, "first"));
    CHECK(0 == pthread_create(&others[1], NULL, write_line, "second"));
    (void) write_line("main");
    CHECK(0 == pthread_join(others[0], NULL) && 0 == pthread_join(others[1], NULL));
}

/* With an argument, it stands for a build that prints more. */
static void results(int step)
{
    char name[32];
    const uint64_t given = read_word("input");

    (void) snprintf(name, sizeof name, "results/%d", world_rank());
    if (0 == step && 0 == world_rank()) {
        CHECK(0 == mkdir("results", 0700) && 0 == rename("old", "older"));
    }
    tell("given", given);
    append(name, "result\n");
    if (0 == world_rank()) {
        append("history", "step\n");
    }
    if ('\0' != *argument) {
        append("notes", "note\n");
        (void) fprintf(stderr, "debug %d\n", step);
        CHECK(0 != step ||
              0 == system("echo changed >input; rm -f history")); // NOLINT(cert-env33-c)
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*step)(int step);
    } scenes[] = {{"seeds", seeds},     {"addresses", addresses},  {"commands", commands},
                  {"signals", signals}, {"locks", locks},          {"memory", memory},
                  {"input", input},     {"large", large},          {"unlogged", unlogged},
                  {"threads", threads}, {"events", events},        {"results", results},
                  {"relocks", relocks}, {"roundabout", roundabout}};
    size_t scene = 0;

    while (0 != strcmp(argv[1], scenes[scene].name)) {
        scene++;
    }
    argument = argc > 2 ? argv[2] : "";
    if (locks == scenes[scene].step) {
        CHECK(0 == lockf(open("locked", O_RDWR | O_CREAT, 0600), F_LOCK, 0));
    }
    if (relocks == scenes[scene].step) {
        lock_holder = open("locked", O_RDWR | O_CREAT, 0600);
        lock_prober = open("locked", O_RDWR);
        set_locks(LOCK_EX, F_WRLCK, 0);
    }
    MPI_Init(&argc, &argv);
    for (int step = 0; step < STEPS; step++) {
        scenes[scene].step(step);
        MPI_Sendrecv_replace(&step, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(counter("vprotocol_pessimist_events") >= STEPS);
    return MPI_Finalize();
}
