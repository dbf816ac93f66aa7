/* The program that image.c saves. Each scenario sets something up, saves, and checks in the
 * restored process that it is still there. */
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/image/image.h"
#include "lib/process/fork.h"
#include "lib/process/threads.h"
#include "test/random.h"
#include "test/unit/image_subject.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { PAGE = 4096, LARGEST_PAGE = 64 << 10, WRITABLE = PROT_READ | PROT_WRITE };

static image_result_t result;
static const char *argument;
/* What the writer's calls of one number lead to, unless the second is 0. */
static unsigned faulty_call, fault;

static void check(bool holds, const char *condition, int line)
{
    if (!holds) {
        (void) dprintf(STDERR_FILENO, "image_subject.c:%d: %s\n", line, condition);
        _exit(1);
    }
}

static void write_file(const char *path, const void *bytes, size_t size)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK((ssize_t) size == write(file, bytes, size));
    (void) close(file);
}

static size_t read_file(const char *path, void *bytes, size_t size)
{
    const int file = open(path, O_RDONLY);
    const ssize_t length = read(file, bytes, size);
    CHECK(length >= 0 && 0 == close(file));
    return (size_t) length;
}

static image_treatment_t treat(const image_mapping_t *mapping, void *unused)
{
    (void) unused;
    if (reprise_ends_with(mapping->path, "blank")) {
        return IMAGE_BLANK;
    }
    if (reprise_ends_with(mapping->path, "by-path")) {
        return IMAGE_BY_PATH;
    }
    return reprise_ends_with(mapping->path, "own") ? IMAGE_COPY : IMAGE_USUAL;
}

static void inject_fault(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, faulty_call, 0, 1), BPF_STMT(BPF_RET | BPF_K, fault),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    CHECK(0 == setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    CHECK(0 == prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(0 == prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* Returns only in a restored process. */
static void save(uint64_t number)
{
    static image_progress_t progress;
    const image_request_t request = {.directory = STORE,
                                     .number = number,
                                     .has_previous = number > 0,
                                     .previous = number - 1,
                                     .label = LABEL,
                                     .label_size = sizeof LABEL,
                                     .progress = &progress,
                                     .treat = treat};
    sigset_t all;
    sigset_t former;
    int status = 0;

    CHECK(0 == sigfillset(&all) && 0 == sigprocmask(SIG_SETMASK, &all, &former));
    const pid_t writer = process_fork();
    if (0 != writer) {
        CHECK(writer == waitpid(writer, &status, 0));
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : SUBJECT_WAS_KILLED);
    }
    if (0 != fault) {
        inject_fault();
    }
    switch (image_save(&request, &result)) {
    case IMAGE_FAILED:
        write_file("error", result.error.text, strlen(result.error.text));
        _exit(SUBJECT_COULD_NOT_SAVE);
    case IMAGE_SAVED:
        CHECK(progress.total > result.held / 2 && progress.done == progress.total);
        _exit(SUBJECT_IS_WELL);
    case IMAGE_RESTORED:
        CHECK(0 == sigprocmask(SIG_SETMASK, &former, NULL));
    }
}

static char *map_memory(size_t size, int flags)
{
    char *bytes = mmap(NULL, size, WRITABLE, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(MAP_FAILED != bytes);
    return bytes;
}

static bool is_all(const char *bytes, char value, size_t size)
{
    return value == bytes[0] && 0 == memcmp(bytes, bytes + 1, size - 1);
}

/* ---- What the kernel knows ---- */

static char signal_stack[1 << 16];
static char *volatile handled_at;
static __thread int thread_local_value;

static void handle(int signal)
{
    (void) signal;
    handled_at = __builtin_frame_address(0);
}

static int recurse(int depth)
{
    volatile char frame[PAGE];
    frame[0] = 1;
    return 0 == depth ? 0 : recurse(depth - 1) + frame[0];
}

static void check_clocks(void)
{
    struct timespec before;
    struct timespec fine;
    struct timespec coarse;
    struct timespec after;
    struct timeval day;

    CHECK(0 == syscall(SYS_clock_gettime, CLOCK_REALTIME_COARSE, &before));
    CHECK(0 == clock_gettime(CLOCK_REALTIME, &fine) && 0 == gettimeofday(&day, NULL));
    CHECK(0 == clock_gettime(CLOCK_REALTIME_COARSE, &coarse));
    const time_t seconds[] = {fine.tv_sec, coarse.tv_sec, day.tv_sec, time(NULL)};
    CHECK(0 == syscall(SYS_clock_gettime, CLOCK_REALTIME, &after));
    for (size_t i = 0; i < sizeof seconds / sizeof *seconds; i++) {
        CHECK(before.tv_sec <= seconds[i] && seconds[i] <= after.tv_sec);
    }
}

static void check_processor_number(void)
{
    for (int cpu = 0; cpu < 4; cpu++) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        CHECK(0 != sched_setaffinity(0, sizeof one, &one) || cpu == sched_getcpu());
    }
}

static void *join_main_thread(void *main_thread)
{
    CHECK(0 == pthread_join(*(pthread_t *) main_thread, NULL));
    _exit(SUBJECT_IS_WELL);
}

static pthread_mutex_t *lock_robust_mutex(void)
{
    pthread_mutex_t *mutex = (void *) map_memory(PAGE, MAP_SHARED);
    pthread_mutexattr_t robust;

    CHECK(0 == pthread_mutexattr_init(&robust));
    CHECK(0 == pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST));
    CHECK(0 == pthread_mutex_init(mutex, &robust) && 0 == pthread_mutex_lock(mutex));
    return mutex;
}

static void keep_state(void)
{
    static const char *const files[] = {"/proc/self/cmdline", "/proc/self/environ",
                                        "/proc/self/auxv", "/proc/self/comm"};
    static char contents[5][PAGE];
    static pthread_t self;
    const stack_t stack = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
    const struct sigaction action = {.sa_handler = handle, .sa_flags = SA_ONSTACK};
    pthread_mutex_t *mutex = lock_robust_mutex();
    pthread_t joiner;

    CHECK(0 == sigaltstack(&stack, NULL) && 0 == sigaction(SIGUSR1, &action, NULL));
    CHECK(SIG_ERR != signal(SIGUSR2, SIG_IGN) && 0 == fesetround(FE_UPWARD));
    CHECK(-1 != personality(PER_LINUX | ADDR_NO_RANDOMIZE | SHORT_INODE) || EPERM == errno);
    const int persona = personality(UINT32_MAX);
    (void) umask(0023);
    for (int i = 0; i < 4; i++) {
        (void) read_file(files[i], contents[i], PAGE);
    }
    thread_local_value = 7;
    const uintptr_t heap_end = (uintptr_t) syscall(SYS_brk, 0);

    save(0);
    CHECK(sizeof MESSAGE == result.message.size && 0 == strcmp(MESSAGE, result.message.address));
    CHECK(fcntl(RESTORERS_DESCRIPTOR, F_GETFD) >= 0);
    for (int i = 0; i < 4; i++) {
        const size_t size = read_file(files[i], contents[4], PAGE);
        CHECK(size > 0 && 0 == memcmp(contents[i], contents[4], size));
    }
    CHECK(7 == thread_local_value && FE_UPWARD == fegetround());
    CHECK(0023 == umask(0) && persona == personality(UINT32_MAX));
    CHECK(heap_end == (uintptr_t) syscall(SYS_brk, 0) && heap_end == (uintptr_t) sbrk(1 << 20));
    memset((void *) heap_end, 1, 1 << 20);
    CHECK(1000 == recurse(1000));
    CHECK(0 == raise(SIGUSR2) && 0 == raise(SIGUSR1));
    CHECK(handled_at > signal_stack && handled_at < signal_stack + sizeof signal_stack);
    CHECK(0 == pthread_mutex_unlock(mutex));
    check_clocks();
    check_processor_number();

    self = pthread_self();
    CHECK(0 == pthread_create(&joiner, NULL, join_main_thread, &self));
    (void) syscall(SYS_exit, 1);
}

/* The vDSO differs from the restorer's in a byte that has no meaning, as if of another kernel. */
static void move_to_other_kernel(void)
{
    unsigned char *vdso = (unsigned char *) getauxval(AT_SYSINFO_EHDR);
    const int memory = open("/proc/self/mem", O_WRONLY);
    static char maps[1 << 16];

    CHECK(1 == pwrite(memory, "x", 1, (off_t) vdso + EI_PAD));
    for (uint64_t number = 0; number < 2; number++) {
        save(number);
        check_clocks();
        check_processor_number();
        FILE *file = fopen("/proc/self/maps", "r");
        while (NULL != fgets(maps, sizeof maps, file) && NULL == strstr(maps, "[vdso]")) {
        }
        CHECK(!feof(file) && strtoul(maps, NULL, 16) != (uintptr_t) vdso && 0 == fclose(file));
    }
}

/* ---- Mappings ---- */

/* The file has two pages of that letter, and the mapping has three. */
static char *map_file(const char *path, char letter, int protection, int flags)
{
    static char bytes[2 * LARGEST_PAGE];

    write_file(path, memset(bytes, letter, sizeof bytes), 2 * (size_t) getpagesize());
    const int file = open(path, O_RDWR);
    char *mapped = mmap(NULL, 3 * (size_t) getpagesize(), protection, flags, file, 0);
    CHECK(MAP_FAILED != mapped && 0 == close(file));
    return mapped;
}

static bool can_read(const char *address)
{
    int ends[2];
    CHECK(0 == pipe(ends));
    const bool is_read = 1 == write(ends[1], address, 1);
    CHECK(0 == close(ends[0]) && 0 == close(ends[1]));
    return is_read;
}

static bool is_shared_with_child(char *bytes)
{
    const pid_t child = fork();
    if (0 == child) {
        *bytes = '!';
        _exit(0);
    }
    CHECK(child == waitpid(child, NULL, 0));
    return '!' == *bytes;
}

static void keep_mappings(void)
{
    const size_t vast = (size_t) 1 << 32;
    char *data = map_file("data", 'a', WRITABLE, MAP_PRIVATE);
    char *by_path = map_file("by-path", 'b', WRITABLE, MAP_PRIVATE);
    char *deleted = map_file("deleted", 'c', PROT_READ, MAP_PRIVATE);
    char *shared_file = map_file("shared file", 'd', WRITABLE, MAP_SHARED);
    char *blank = map_file("blank", 'e', WRITABLE, MAP_SHARED);
    char *segment = map_file("segment-own", 'f', WRITABLE, MAP_SHARED);
    char *shared = memset(map_memory(getpagesize(), MAP_SHARED), 'g', getpagesize());
    char *hidden = memset(map_memory(getpagesize(), MAP_PRIVATE), 'h', getpagesize());
    char *sparse = map_memory(vast, MAP_PRIVATE | MAP_NORESERVE);
    char *zeroes = memset(map_memory(64 << 20, MAP_PRIVATE), 0, 64 << 20);

    data[0] = sparse[vast / 2] = 'z';
    memset(by_path, 0, getpagesize());
    CHECK(0 == unlink("deleted") && 0 == mprotect(hidden, getpagesize(), PROT_NONE));
    for (uint64_t number = 0; number < 2; number++) {
        save(number);
        CHECK('z' == data[0] && is_all(data + 1, 'a', 2 * getpagesize() - 1));
        CHECK(is_all(by_path, 0, getpagesize()) &&
              is_all(by_path + getpagesize(), 'b', getpagesize()));
        CHECK(0 == madvise(deleted, getpagesize(), MADV_DONTNEED) &&
              is_all(deleted, 'c', 2 * (size_t) getpagesize()));
        CHECK(is_all(blank, 0, 3 * (size_t) getpagesize()) &&
              is_all(segment, 'f', 2 * (size_t) getpagesize()));
        CHECK(!is_shared_with_child(blank) && !is_shared_with_child(segment));
        CHECK(is_all(shared + 1, 'g', getpagesize() - 1) && is_shared_with_child(shared));
        *shared = 'g';
        CHECK('z' == sparse[vast / 2] && 0 == sparse[vast - 1] && is_all(zeroes, 0, 64 << 20));
        CHECK(!can_read(hidden));
        shared_file[0] = (char) ('0' + number);
    }
    CHECK(0 == mprotect(hidden, getpagesize(), PROT_READ) && is_all(hidden, 'h', getpagesize()));
    CHECK(1 == read_file("shared file", data, 1) && '1' == data[0]);
}

/* As if another host had replaced a library of our own build. */
static void lose_code(void)
{
    CHECK(0 == mprotect(map_file("library-own", 'a', PROT_READ, MAP_PRIVATE), getpagesize(),
                        PROT_READ | PROT_EXEC));
    CHECK(0 == truncate("library-own", 0));
    save(0);
}

/* ---- Threads ---- */

enum { THREAD_COUNT = 4 };

static threads_t threads = {.patience_seconds = 30};
static sem_t ready, go;
static atomic_bool is_over;

/* The odd ones are stopped in the midst of their sums, or in the vDSO. */
static void *work(void *index)
{
    double sum = 0;
    uint64_t count = 0;
    struct timespec time;

    thread_local_value = (int) (intptr_t) index;
    CHECK(0 == sem_post(&ready));
    CHECK(1 == thread_local_value % 2 || 0 == sem_wait(&go));
    for (; !is_over; count++) {
        sum += 0.5;
        CHECK(1 == thread_local_value || 0 == clock_gettime(CLOCK_MONOTONIC, &time));
    }
    CHECK(2 * sum == (double) count && (intptr_t) index == thread_local_value);
    return malloc(1);
}

static void *save_among_threads(void *unused)
{
    CHECK(threads_stop(&threads));
    save(0);
    CHECK(0 == threads_revive(&threads));
    threads_resume(&threads);
    is_over = true;
    for (int i = 0; i < THREAD_COUNT; i++) {
        CHECK(0 == sem_post(&go));
    }
    return unused;
}

/* The thread that saves is not the main one. */
static void keep_threads(void)
{
    pthread_t started[THREAD_COUNT + 1];

    CHECK(0 == sem_init(&ready, 0, 0) && 0 == sem_init(&go, 0, 0));
    for (intptr_t i = 0; i < THREAD_COUNT; i++) {
        CHECK(0 == pthread_create(&started[i], NULL, work, (void *) i) && 0 == sem_wait(&ready));
    }
    CHECK(0 == pthread_create(&started[THREAD_COUNT], NULL, save_among_threads, NULL));
    for (int i = 0; i <= THREAD_COUNT; i++) {
        void *block = NULL;
        CHECK(0 == pthread_join(started[i], &block) && (NULL == block) == (THREAD_COUNT == i));
        free(block);
    }
}

/* ---- A chain of saves ---- */

/* A page becomes zero, compressible or random. */
static void fill(uint64_t *page, uint64_t *seed)
{
    const int words = (int[]){0, 40, PAGE / 8, PAGE / 8}[random_below(seed, 4)];

    memset(page, 0, PAGE);
    for (int i = 0; i < words; i++) {
        page[i] = random_next(seed);
    }
}

/* Mostly a few pages change, so that packs pile up, and now and then a third of them do. */
static void change(char *pages, uint64_t number)
{
    uint64_t seed = 1000 * strtoul(argument, NULL, 10) + number;
    const int count = number > 40 && 0 == number % 3 ? CHAIN_PAGES / 2 : 4;

    for (int i = 0; i < (0 == number ? CHAIN_PAGES : count); i++) {
        const size_t page = (size_t) (0 == number ? i : random_below(&seed, CHAIN_PAGES));
        fill((void *) (pages + page * PAGE), &seed);
    }
}

/* Each restored process checks its memory against the seed, changes it, and saves the next image.
 */
static void make_chain(void)
{
    const size_t size = (size_t) CHAIN_PAGES * PAGE;
    char *pages = map_memory(size, MAP_PRIVATE);

    for (uint64_t number = 0; number < UINT64_MAX; number++) {
        change(pages, number);
        save(number);
        char *expected = map_memory(size, MAP_PRIVATE);
        for (uint64_t earlier = 0; earlier <= number; earlier++) {
            change(expected, earlier);
        }
        CHECK(0 == memcmp(expected, pages, size) && 0 == munmap(expected, size));
    }
}

static void save_plainly(void)
{
    save(strtoul(argument, NULL, 10));
}

/* Its second save finds that it may write no more than 64 KiB. */
static void outgrow_limit(void)
{
    const struct rlimit limit = {64 << 10, 64 << 10};

    save(0);
    change(map_memory((size_t) CHAIN_PAGES * PAGE, MAP_PRIVATE), 0);
    CHECK(0 == setrlimit(RLIMIT_FSIZE, &limit));
    save(1);
}

/* The call that the argument numbers fails, as on NFS when the quota is used up. */
static void meet_failure(void)
{
    faulty_call = (unsigned) strtoul(argument, NULL, 10);
    fault = SECCOMP_RET_ERRNO | EDQUOT;
    save(1);
}

/* The same, with so much memory that the save must wait for a sync before it has written all. */
static void meet_failure_midway(void)
{
    enum { WORDS = 9 << 20 };
    uint64_t *words = (void *) map_memory(WORDS * sizeof *words, MAP_PRIVATE);
    uint64_t seed = 1;

    for (int i = 0; i < WORDS; i++) {
        words[i] = random_next(&seed);
    }
    meet_failure();
    seed = 1;
    for (int i = 0; i < WORDS; i++) {
        CHECK(random_next(&seed) == words[i]);
    }
}

static void meet_death(void)
{
    faulty_call = (unsigned) strtoul(argument, NULL, 10);
    fault = SECCOMP_RET_KILL_PROCESS;
    save(1);
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"state", keep_state},       {"kernel", move_to_other_kernel},
                     {"mappings", keep_mappings}, {"threads", keep_threads},
                     {"chain", make_chain},       {"plain", save_plainly},
                     {"limit", outgrow_limit},    {"lost", lose_code},
                     {"failure", meet_failure},   {"midway", meet_failure_midway},
                     {"death", meet_death}};

    argument = count > 2 ? arguments[2] : "0";
    for (size_t i = 0; count > 1 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (0 == strcmp(arguments[1], scenarios[i].name)) {
            scenarios[i].run();
            return SUBJECT_IS_WELL;
        }
    }
    return 1;
}
