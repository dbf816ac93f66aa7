/* pitfalls SCENE [late]: ordinary programs that a logger of system calls easily gets wrong. Each
 * checks itself. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/mpi/check.h"

static bool is_late;
static FILE *journal;
static volatile sig_atomic_t caught;

static void pass_time(void)
{
    for (int i = 0; i < 20; i++) {
        MPI_Sendrecv_replace(&i, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
}

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    CHECK(NULL != file && fputs(text, file) >= 0 && 0 == fclose(file));
}

static void *expect_own_name(void *name)
{
    char letter = 0;

    (void) usleep(is_late == ('a' == *(char *) name) ? 100000 : 0);
    const int fd = open(name, O_RDONLY);
    CHECK(1 == read(fd, &letter, 1) && letter == *(char *) name && 0 == close(fd));
    return NULL;
}

static void threads_in_another_order(void)
{
    pthread_t others[2];

    put("a", "a");
    put("b", "b");
    CHECK(0 == pthread_create(&others[0], NULL, expect_own_name, "a"));
    CHECK(0 == pthread_create(&others[1], NULL, expect_own_name, "b"));
    CHECK(0 == pthread_join(others[0], NULL) && 0 == pthread_join(others[1], NULL));
}

static void links_and_copies(void)
{
    char *target = realpath("real", NULL);
    off_t offset = 0;

    CHECK(0 == symlink(target, "link"));
    put("link", "text");
    CHECK(4 == sendfile(creat("copy", 0600), open("link", O_RDONLY), &offset, 9));
    free(target);
}

static void *write_to_fifo(void *unused)
{
    put("fifo", "x");
    return unused;
}

static void fifo_between_threads(void)
{
    pthread_t writer;

    CHECK(0 == mkfifo("fifo", 0600) && 0 == pthread_create(&writer, NULL, write_to_fifo, NULL));
    CHECK('x' == fgetc(fopen("fifo", "r")) && 0 == pthread_join(writer, NULL));
}

// NOLINTBEGIN(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): programs do this
static void print_tick(int signal)
{
    caught = fputs("tick\n", journal) >= 0 && 0 == fflush(journal) ? signal : 0;
}
// NOLINTEND(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c)

static void handler_that_prints(void)
{
    struct stat status;

    journal = fopen("journal", "w");
    CHECK(SIG_ERR != signal(SIGALRM, print_tick));
    CHECK(0 == setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL));
    for (const double start = MPI_Wtime(); MPI_Wtime() < start + 0.01;) {
    }
    CHECK(fputs("step\n", journal) >= 0 && 0 == fflush(journal));
    pass_time();
    CHECK(caught && 0 == stat("journal", &status) && 10 == status.st_size);
}

static void reap(int signal)
{
    caught = waitpid(-1, NULL, WNOHANG) > 0 ? signal : caught;
}

static void child_in_the_background(void)
{
    CHECK(SIG_ERR != signal(SIGCHLD, reap));
    CHECK(0 == system("true") && 0 == usleep(300000)); // NOLINT(cert-env33-c)
    if (0 == fork()) {
        _exit(usleep(500000));
    }
    pass_time();
    while (!caught) {
        (void) usleep(1000);
    }
}

static void mapped_files(void)
{
    put("mapped", "old");
    const int fd = open("mapped", O_RDONLY);
    char *own = mmap(NULL, 3, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(0 == madvise(own, 3, MADV_DONTNEED) && 'o' == *own);
    CHECK(MAP_FAILED != mmap(NULL, 3, PROT_READ, MAP_SHARED, fd, 0) && 0 == usleep(20000));
    put("mapped", "new");
}

static void restart_file(void)
{
    CHECK('o' == fgetc(fopen("restart", "r")));
    put("restart", "new");
}

/* For --kill-syscalls 1. In every other incarnation, a limit on the file's size cuts each append
 * short at the end of a page, just as a kill can. The file is longer than any of the log's. */
static void cut_appends(void)
{
    enum { START = 64 << 20, RECORDS = 30, UNCUT = 20, LENGTH = 6000, PAGE = 4096 };
    static char written[RECORDS][LENGTH];
    static char found[sizeof written + 1];
    const int fd = open("appended", O_WRONLY | O_CREAT | O_APPEND, 0600);
    struct rlimit usual;

    CHECK(0 == getrlimit(RLIMIT_FSIZE, &usual) && 0 == ftruncate(fd, START));
    for (int i = 0; i < RECORDS; i++) {
        struct rlimit limit = usual;
        for (int j = 0; j < LENGTH; j++) {
            written[i][j] = (char) (i + j % 251);
        }
        if (i >= UNCUT && 1 == counter("vprotocol_pessimist_restarts") % 2) {
            limit.rlim_cur = (START + (rlim_t) i * LENGTH + PAGE) / PAGE * PAGE;
        }
        CHECK(0 == setrlimit(RLIMIT_FSIZE, &limit));
        CHECK(LENGTH == write(fd, written[i], LENGTH));
        CHECK(0 == setrlimit(RLIMIT_FSIZE, &usual));
    }
    CHECK(sizeof written == pread(open("appended", O_RDONLY), found, sizeof found, START));
    CHECK(0 == memcmp(written, found, sizeof written));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"order", threads_in_another_order},
                  {"links", links_and_copies},
                  {"fifo", fifo_between_threads},
                  {"handler", handler_that_prints},
                  {"child", child_in_the_background},
                  {"mapped", mapped_files},
                  {"appends", cut_appends},
                  {"restart", restart_file}};
    size_t scene = 0;

    while (0 != strcmp(argv[1], scenes[scene].name)) {
        scene++;
    }
    is_late = argc > 2;
    MPI_Init(&argc, &argv);
    scenes[scene].play();
    pass_time();
    CHECK(counter("vprotocol_pessimist_events") > 0);
    return MPI_Finalize();
}
