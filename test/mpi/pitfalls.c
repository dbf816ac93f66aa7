/* pitfalls SCENE [late]: ordinary programs that a logger of system calls easily gets wrong. Each
 * checks itself. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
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

/* The links that it leaves are not those that it wrote through. "old" leads to "store". */
static void changing_links(void)
{
    put("result", "first");
    CHECK(0 == rename("result", "result.1") && 0 == symlink("result.1", "result"));
    CHECK(0 == mkdir("one", 0700) && 0 == symlink("one", "latest"));
    put("latest/data", "1");
    CHECK(0 == mkdir("one/two", 0700) && 0 == unlink("latest"));
    CHECK(0 == symlink("one/two", "latest"));
    put("latest/data", "2");
    put("latest/../above", "3");
    put("old/data", "4");
    CHECK(1 == write(open("store/data", O_WRONLY | O_APPEND), "5", 1));
    put("plain", "6");
}

/* Each of these is a link to a directory at first, and then gives way to another. */
static void repointed_links(void)
{
    put("res/current/f", "1");
    CHECK(0 == unlink("res/current") && 0 == symlink("step2", "res/current"));
    put("res/current/f", "2");
    put("current/g", "3");
    CHECK(0 == symlink("res/step2", "next") && 0 == rename("next", "current"));
    put("current/g", "4");
    put("res/work/h", "5");
    CHECK(0 == unlink("res/work") && 0 == mkdir("res/work", 0700));
    put("res/work/h", "6");
}

/* Changes "real", to which "alias" leads, and others in roundabout ways. */
/* Each of these is a link to a file at first, and "second" leads through "chain". */
static void links_to_files(void)
{
    put("removed", "1");
    CHECK(0 == unlink("removed"));
    put("res/replaced", "2");
    put("res/draft", "3");
    CHECK(0 == rename("res/draft", "res/replaced"));
    CHECK(1 == write(open("second", O_WRONLY | O_APPEND), "4", 1));
    CHECK(0 == unlink("chain") && 0 == rename("second", "moved"));
    CHECK(0 == truncate("cut", 1) && 0 == unlink("cut"));
    const int fd = open("read", O_RDONLY);
    CHECK(0 == unlink("read") && 0 == fchmod(fd, 0604));
}

/* "opened", "entered" and "self" are links to "store" until they have been used. */
static void links_to_directories(void)
{
    const int directory = open("opened", O_RDONLY);

    CHECK(0 == unlink("opened"));
    CHECK(1 == write(openat(directory, "by-fd", O_WRONLY | O_CREAT, 0600), "5", 1));
    put("/proc/self/cwd/self/draft", "6");
    CHECK(0 == rename("self/draft", "self"));
    CHECK(0 == chdir("entered") && 0 == unlink("../entered"));
    put("by-cwd", "7");
}

static void vanishing_links(void)
{
    links_to_files();
    links_to_directories();
}

/* A replay does not run the command, so it still has what that took away. */
static void names_freed_by_command(void)
{
    char *real = realpath("real", NULL);

    CHECK(0 == symlink(real, "directory") && 0 == symlink("real/kept", "file"));
    CHECK(0 == mkdir("res", 0700) && 0 == mkdir("res/last", 0700));
    put("res/last/f", "1");
    // NOLINTNEXTLINE(cert-env33-c)
    CHECK(0 == system("rm directory file && mkdir directory && mv res/last res/first"));
    put("directory/kept", "2");
    put("file", "3");
    CHECK(0 == symlink("first", "res/last"));
    free(real);
}

/* A checkpoint is saved while it waits. */
static void name_lost_while_open(void)
{
    const int fd = creat("result", 0600);

    CHECK(1 == write(fd, "1", 1));
    while (0 != access("go", F_OK)) {
        pass_time();
        (void) usleep(10000);
    }
    CHECK(0 == rename("result", "result.1") && 1 == write(fd, "2", 1));
    CHECK(0 == symlink("result.1", "result"));
}

static void indirect_names(void)
{
    char *outside = realpath("../outside", NULL);
    char *top = strndup(outside + 1, strcspn(outside + 1, "/"));
    char name[64];

    CHECK(0 == linkat(AT_FDCWD, "alias", AT_FDCWD, "hard", AT_SYMLINK_FOLLOW));
    put("hard", "1");
    put("/proc/self/cwd/by-cwd", "2");
    (void) snprintf(name, sizeof name, "/dev/fd/%d/by-fd", open(".", O_RDONLY));
    put(name, "3");
    CHECK(0 == fchmod(open("read", O_RDONLY), 0604));
    put("../outside/before", "4");
    CHECK(0 == symlink(outside, top) && 0 == chdir(top));
    put("after", "5");
    free(top);
    free(outside);
}

/* The recording stops early in the list, which takes several calls of getdents. */
static void long_listing(void)
{
    DIR *directory = opendir("many");
    const struct dirent *entry = NULL;

    CHECK(NULL != directory);
    for (int count = 0; (is_late || count < 10) && NULL != (entry = readdir(directory)); count++) {
        CHECK(count < 10000 && puts(entry->d_name) >= 0);
    }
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

/* Leaves "abcdefg" in the file. */
static void shared_offsets(void)
{
    const int fd = open("shared", O_RDWR | O_CREAT, 0600);
    const int copy = dup(fd);
    char letter = 0;

    CHECK(1 == write(fd, "?", 1) && 1 == write(copy, "b", 1) && 1 == write(fd, "c", 1));
    CHECK(1 == pwritev2(fd, &(struct iovec){"d", 1}, 1, -1, 0) && 1 == write(fd, "e", 1));
    CHECK(1 == preadv2(fd, &(struct iovec){&letter, 1}, 1, 0, 0) && 1 == write(fd, "f", 1));
    CHECK(0 == fcntl(copy, F_SETFL, O_APPEND) && 0 == lseek(fd, 0, SEEK_SET));
    CHECK(1 == write(fd, "g", 1));
    CHECK(0 == fcntl(copy, F_SETFL, 0) && 0 == lseek(copy, 0, SEEK_SET) && 1 == write(fd, "a", 1));
}

/* For a rollback. */
static void end_of_appending(void)
{
    const int fd = open("ledger", O_RDWR | O_APPEND);
    char letter = 0;

    CHECK(1 == pread(fd, &letter, 1, 0) && 'o' == letter);
    CHECK(0 == fcntl(dup(fd), F_SETFL, 0) && 3 == write(fd, "new", 3));
}

/* For a rollback, which allows a file's time to be 20 ms off. */
static void rename_while_open(void)
{
    const int fd = creat("draft", 0600);

    CHECK(2 == write(fd, "ab", 2) && 0 == rename("draft", "final") && 0 == usleep(100000));
    CHECK(2 == write(fd, "cd", 2));
}

/* For a rollback. With "late", the old log is removed while it is still open. */
static void rotate_logs(void)
{
    const int fd = open("run.log", O_WRONLY | O_APPEND);

    CHECK(1 == write(fd, "a", 1) && 0 == rename("run.log.1", "run.log.2"));
    CHECK(0 == rename("run.log", "run.log.1") && 1 == write(fd, "b", 1));
    put("run.log", "new");
    /* The unlinking asks for a checkpoint, so nothing may come between that and the kill. */
    const bool has_restarted = counter("vprotocol_pessimist_restarts") > 0;
    CHECK(!is_late || 0 == unlink("run.log.1"));
    CHECK(has_restarted || 0 == raise(SIGKILL));
    CHECK(1 == write(fd, "c", 1));
}

/* If MOMENT has this value, waits for a checkpoint. */
static void pause_at(const char *moment)
{
    const char *wanted = getenv("MOMENT");
    const unsigned long long before = counter("vprotocol_pessimist_snapshots");

    CHECK(NULL != wanted);
    while (0 == strcmp(moment, wanted) && before == counter("vprotocol_pessimist_snapshots") &&
           0 == counter("vprotocol_pessimist_restarts")) {
        pass_time();
    }
}

/* For a rollback. It adds 1 to each digit of "draft", which becomes FINAL meanwhile. */
static void link_while_open(void)
{
    const char *final = getenv("FINAL");
    const int fd = open("draft", O_RDWR);
    char digits[4];

    CHECK(NULL != final && 0 == link("draft", final));
    pause_at("linked");
    for (int i = 0; i < 4; i++) {
        if (2 == i) {
            CHECK(0 == unlink("draft"));
            pause_at("unlinked");
        }
        const int through = 1 == i % 2 ? open(final, O_RDWR) : fd;
        CHECK(4 == pread(through, digits, 4, 0));
        digits[i]++;
        CHECK(1 == pwrite(through, &digits[i], 1, i));
    }
    CHECK(0 == usleep(100000) && 1 == pwrite(fd, "a", 1, 4));
    CHECK(counter("vprotocol_pessimist_restarts") > 0 || 0 == raise(SIGKILL));
    CHECK(1 == pwrite(fd, "b", 1, 5));
}

/* For a rollback. `raise` asks for the thread's id and then for the pid, before it signals. */
static void signals_to_itself(void)
{
    const unsigned long long before = counter("vprotocol_pessimist_snapshots");

    while (before == counter("vprotocol_pessimist_snapshots") &&
           0 == counter("vprotocol_pessimist_restarts")) {
        for (int i = 0; i < 1000; i++) {
            CHECK(0 == raise(SIGWINCH));
        }
        CHECK(0 == access(".", F_OK));
    }
    CHECK(counter("vprotocol_pessimist_restarts") > 0 || 0 == raise(SIGKILL));
}

enum { COPIED_WORDS = 50000 };

/* Returns the number of the next word. */
static int expect_words(int from, int next)
{
    int words[1024];

    for (ssize_t size; (size = read(from, words, sizeof words)) > 0;) {
        for (size_t i = 0; i < (size_t) size / sizeof *words; i++) {
            CHECK(next++ == words[i]);
        }
    }
    return next;
}

static void copies_into_full_pipe(void)
{
    static int words[COPIED_WORDS];
    const int fd = open("words", O_RDWR | O_CREAT, 0600);
    int wide[2];
    int narrow[2];
    off_t offset = 0;

    for (int i = 0; i < COPIED_WORDS; i++) {
        words[i] = i;
    }
    CHECK(sizeof words == pwrite(fd, words, sizeof words, 0) && 0 == pipe2(narrow, O_NONBLOCK));
    CHECK(0 == pipe(wide) && fcntl(wide[1], F_SETPIPE_SZ, sizeof words) > 0);
    CHECK(sizeof words == write(wide[1], words, sizeof words) && 0 == close(wide[1]));
    for (int way = 0; way < 3; way++) {
        for (int next = 0; next < COPIED_WORDS; next = expect_words(narrow[0], next)) {
            CHECK(0 < (2 == way ? splice(wide[0], NULL, narrow[1], NULL, sizeof words, 0)
                                : sendfile(narrow[1], fd, way ? &offset : NULL, sizeof words)));
        }
    }
}

static void read_of_nothing(void)
{
    int ends[2];

    CHECK(0 == pipe(ends) && 0 == read(ends[0], ends, 0));
}

/* For a kill after a snapshot. The pages are writable, readable, neither, and replaced. */
static void guarded_memory(void)
{
    const size_t page = (size_t) getpagesize();
    char *pages = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    CHECK(0 == mprotect(pages + page, page, PROT_READ));
    CHECK(0 == mprotect(pages + 2 * page, page, PROT_NONE));
    CHECK(MAP_FAILED !=
          mmap(pages + 3 * page, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    while (counter("vprotocol_pessimist_snapshots") < 2) {
        pass_time();
    }
    CHECK(0 == mprotect(pages, 3 * page, PROT_READ | PROT_WRITE));
    CHECK(0 == pages[0]++ && 0 == pages[page]++ && 0 == pages[2 * page]++);
    CHECK(counter("vprotocol_pessimist_restarts") > 0 || 0 == raise(SIGKILL));
}

static atomic_int calls_back;

static void call_back(union sigval value)
{
    calls_back += value.sival_int;
}

static void note_signal(int signal)
{
    caught = signal;
}

static void await_snapshot(void)
{
    const unsigned long long before = counter("vprotocol_pessimist_snapshots");

    while (before == counter("vprotocol_pessimist_snapshots") &&
           0 == counter("vprotocol_pessimist_restarts")) {
        pass_time();
    }
}

static void die_once_after_snapshot(void)
{
    await_snapshot();
    CHECK(counter("vprotocol_pessimist_restarts") > 0 || 0 == raise(SIGKILL));
}

static timer_t ticker, watchdog;
static struct sigevent by_thread = {
    .sigev_notify = SIGEV_THREAD, .sigev_notify_function = call_back, .sigev_value.sival_int = 1};

static void start_timers(void)
{
    CHECK(SIG_ERR != signal(SIGUSR1, note_signal) && SIG_ERR != signal(SIGVTALRM, SIG_IGN));
    CHECK(0 ==
          timer_create(CLOCK_MONOTONIC,
                       &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1},
                       &ticker));
    CHECK(0 == timer_create(CLOCK_REALTIME, &by_thread, &watchdog));
    CHECK(0 == timer_settime(ticker, 0, &(struct itimerspec){{0, 20000000}, {0, 20000000}}, NULL));
    CHECK(0 == timer_settime(watchdog, 0, &(struct itimerspec){.it_value.tv_sec = 1000}, NULL));
    CHECK(0 == setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = 1000}, NULL));
}

static void expect_timers(void)
{
    const int before = calls_back;
    struct itimerspec left;
    struct itimerval cpu_left;
    timer_t brief;

    CHECK(0 == timer_gettime(watchdog, &left) && left.it_value.tv_sec > 800);
    CHECK(0 == getitimer(ITIMER_VIRTUAL, &cpu_left) && cpu_left.it_value.tv_sec > 800);
    CHECK(0 == timer_create(CLOCK_MONOTONIC, &by_thread, &brief));
    CHECK(0 == timer_settime(brief, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL));
    for (caught = 0; !caught || before == calls_back;) {
        (void) usleep(1000);
    }
    CHECK(0 == timer_delete(brief));
}

/* They were started before MPI_Init. With "late", the job is saved instead of killed. */
static void timers(void)
{
    expect_timers();
    await_snapshot();
    if (!is_late) {
        die_once_after_snapshot();
    }
    while (is_late && 0 != access("go", F_OK)) {
        pass_time();
    }
    expect_timers();
    const int before = calls_back;
    CHECK(0 == timer_settime(watchdog, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL));
    while (before == calls_back) {
        (void) usleep(1000);
    }
    CHECK(0 == timer_delete(ticker) && 0 == timer_delete(watchdog));
}

/* Timers that share a blocked signal. Their values are bits. */
enum { TAKEN = 1, EXPIRED = 2, ALSO_EXPIRED = 4, PERIODIC = 8, RUNNING = 16, QUEUED = 32 };

static void expire(int signal, pid_t tid, int value)
{
    struct sigevent event = {.sigev_notify = 0 == tid ? SIGEV_SIGNAL : SIGEV_THREAD_ID,
                             .sigev_signo = signal,
                             .sigev_value.sival_int = value};
    const struct itimerspec when = {{PERIODIC == value ? 1000 : 0, 0},
                                    {RUNNING == value ? 1000 : 0, 1}};
    timer_t timer;

    event._sigev_un._tid = tid;
    CHECK(0 == timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(0 == timer_settime(timer, 0, &when, NULL));
    for (struct itimerspec left = when; 0 == left.it_value.tv_sec && left.it_value.tv_nsec > 0;) {
        CHECK(0 == timer_gettime(timer, &left));
    }
}

/* Returns the signal's value, or 0 if it does not come in time. */
static int take_value(int signal, time_t seconds)
{
    sigset_t set;
    siginfo_t information;

    CHECK(0 == sigemptyset(&set) && 0 == sigaddset(&set, signal));
    return sigtimedwait(&set, &information, &(struct timespec){seconds, 0}) < 0
               ? 0
               : information.si_value.sival_int;
}

static void make_pending(int signal, pid_t tid)
{
    expire(signal, tid, TAKEN);
    CHECK(TAKEN == take_value(signal, 10));
    for (int value = EXPIRED; value <= RUNNING; value *= 2) {
        expire(signal, tid, value);
    }
}

static void expect_pending(int signal)
{
    const int values = take_value(signal, 10) + take_value(signal, 10) + take_value(signal, 10);
    CHECK(EXPIRED + ALSO_EXPIRED + PERIODIC == values && 0 == take_value(signal, 0));
}

static pthread_t receiver;
static atomic_bool has_made_pending, may_receive;

static void *receive_later(void *unused)
{
    make_pending(SIGRTMIN, (pid_t) syscall(SYS_gettid));
    for (has_made_pending = true; !may_receive;) {
        (void) sched_yield();
    }
    expect_pending(SIGRTMIN);
    return unused;
}

static void start_pending_timers(void)
{
    sigset_t set;

    CHECK(0 == sigemptyset(&set) && 0 == sigaddset(&set, SIGALRM) &&
          0 == sigaddset(&set, SIGRTMIN));
    CHECK(0 == pthread_sigmask(SIG_BLOCK, &set, NULL));
    make_pending(SIGALRM, 0);
    CHECK(0 == pthread_create(&receiver, NULL, receive_later, NULL));
    while (!has_made_pending) {
        (void) sched_yield();
    }
}

/* With "late", it is not killed, and the snapshot must leave another sender's signal too. */
static void pending_timers(void)
{
    if (is_late) {
        expire(SIGRTMIN, 0, RUNNING);
        CHECK(0 == sigqueue(getpid(), SIGRTMIN, (union sigval){QUEUED}));
        await_snapshot();
        CHECK(QUEUED == take_value(SIGRTMIN, 10));
    } else {
        die_once_after_snapshot();
    }
    expect_pending(SIGALRM);
    may_receive = true;
    CHECK(0 == pthread_join(receiver, NULL));
}

/* The job is saved while it waits. The kernel reaps the first child, and nobody the second. */
static void ended_children(void)
{
    int status = 0;

    CHECK(SIG_ERR != signal(SIGCHLD, SIG_IGN));
    if (0 == fork()) {
        _exit(0);
    }
    CHECK(wait(NULL) < 0 && SIG_ERR != signal(SIGCHLD, SIG_DFL));
    const pid_t child = fork();
    if (0 == child) {
        _exit(7);
    }
    while (0 != access("go", F_OK)) {
        pass_time();
    }
    CHECK(child == wait(&status) && 7 == WEXITSTATUS(status));
}

static void own_and_other_pids(void)
{
    static int value;
    int copy = 0;
    int rank = 0;
    pid_t pids[2];
    const pid_t self = getpid();
    const struct iovec here = {&copy, sizeof copy};
    const struct iovec there = {&value, sizeof value};

    value = 1;
    CHECK(sizeof copy == process_vm_readv(self, &here, 1, &there, 1, 0) && 1 == copy++);
    CHECK(sizeof copy == process_vm_writev(self, &here, 1, &there, 1, 0) &&
          2 == *(volatile int *) &value);
    CHECK(0 == sched_setscheduler(self, SCHED_BATCH, &(struct sched_param){0}));
    CHECK(SCHED_BATCH == sched_getscheduler(0));
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allgather(&self, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
    CHECK(process_vm_readv(pids[1 - rank], &here, 1, &there, 1, 0) < 0 && EPERM == errno);
}

/* A pipe of packets shows where each write ended. */
static void pieces_stay_together(void)
{
    char bytes[8];
    int ends[2];

    CHECK(0 == pipe2(ends, O_DIRECT));
    CHECK(5 == writev(ends[1], (struct iovec[]){{"ab", 2}, {NULL, 0}, {"cde", 3}}, 3));
    CHECK(5 == read(ends[0], bytes, sizeof bytes) && 0 == memcmp(bytes, "abcde", 5));
}

enum { BY_PIPE, BY_WRITEV, BY_SENDMSG, BY_RECVMSG, WAYS, THIRD = 100000 };

static struct {
    int ends[2];
    pthread_t thread;
} transfers[WAYS];
static int sent[3 * THIRD];

static void *transfer_at_once(void *which)
{
    static int received[3 * THIRD];
    const intptr_t way = (intptr_t) which;
    const int fd = transfers[way].ends[1];
    int *words = BY_RECVMSG == way ? received : sent;
    struct iovec pieces[] = {
        {words, sizeof sent / 3}, {NULL, 0}, {words + THIRD, sizeof sent / 3 * 2}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 3};

    if (BY_RECVMSG == way) {
        CHECK(sizeof sent == recvmsg(fd, &message, MSG_WAITALL));
        CHECK(0 == memcmp(sent, received, sizeof sent));
    } else {
        CHECK(sizeof sent ==
              (BY_SENDMSG == way ? sendmsg(fd, &message, 0) : writev(fd, pieces, 3)));
    }
    CHECK(0 == close(fd));
    return NULL;
}

static void start_transfers(void)
{
    for (int i = 0; i < 3 * THIRD; i++) {
        sent[i] = i;
    }
    for (intptr_t way = 0; way < WAYS; way++) {
        int *ends = transfers[way].ends;
        CHECK(0 == (BY_PIPE == way ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)));
        CHECK(BY_RECVMSG != way || sizeof *sent == write(ends[0], sent, sizeof *sent));
        CHECK(0 == pthread_create(&transfers[way].thread, NULL, transfer_at_once, (void *) way));
    }
}

/* They have been blocked since before MPI_Init. */
static void blocked_transfers(void)
{
    const ssize_t rest = sizeof sent - sizeof *sent;

    await_snapshot();
    for (int way = 0; way < WAYS; way++) {
        const int fd = transfers[way].ends[0];
        CHECK(BY_RECVMSG == way ? rest == write(fd, sent + 1, rest)
                                : 3 * THIRD == expect_words(fd, 0));
        CHECK(0 == pthread_join(transfers[way].thread, NULL));
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"timers", timers},
                  {"pending", pending_timers},
                  {"ended", ended_children},
                  {"pids", own_and_other_pids},
                  {"pieces", pieces_stay_together},
                  {"blocked", blocked_transfers},
                  {"order", threads_in_another_order},
                  {"links", links_and_copies},
                  {"relinked", changing_links},
                  {"repointed", repointed_links},
                  {"vanishing", vanishing_links},
                  {"freed", names_freed_by_command},
                  {"lost", name_lost_while_open},
                  {"indirect", indirect_names},
                  {"listing", long_listing},
                  {"fifo", fifo_between_threads},
                  {"handler", handler_that_prints},
                  {"child", child_in_the_background},
                  {"mapped", mapped_files},
                  {"appends", cut_appends},
                  {"offsets", shared_offsets},
                  {"ledger", end_of_appending},
                  {"renamed", rename_while_open},
                  {"rotated", rotate_logs},
                  {"linked", link_while_open},
                  {"raised", signals_to_itself},
                  {"full", copies_into_full_pipe},
                  {"nothing", read_of_nothing},
                  {"guarded", guarded_memory},
                  {"restart", restart_file}};
    size_t scene = 0;

    while (0 != strcmp(argv[1], scenes[scene].name)) {
        scene++;
    }
    is_late = argc > 2;
    if (timers == scenes[scene].play) {
        start_timers();
    } else if (pending_timers == scenes[scene].play) {
        start_pending_timers();
    } else if (blocked_transfers == scenes[scene].play) {
        start_transfers();
    }
    MPI_Init(&argc, &argv);
    scenes[scene].play();
    pass_time();
    CHECK(counter("vprotocol_pessimist_events") > 0);
    return MPI_Finalize();
}
