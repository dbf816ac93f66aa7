/* Each case runs in a process of its own, since it forks threads and ends them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fenv.h>
#include <link.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/process/fork.h"
#include "lib/process/glibc.h"
#include "lib/process/machine.h"
#include "lib/process/prompt.h"
#include "lib/process/tasks.h"
#include "lib/process/threads.h"
#include "lib/process/waits.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { MOST_THREADS = 8 };

static threads_t threads = {.patience_seconds = 30};
static pthread_t started[MOST_THREADS];
static int started_count;
static sem_t ready, go;
static atomic_bool is_over;

static void check(bool holds, const char *condition, int line)
{
    if (!holds) {
        (void) dprintf(STDERR_FILENO, "line %d: %s\n", line, condition);
        _exit(1);
    }
}

static void start(void *(*work)(void *), void *argument)
{
    CHECK(0 == pthread_create(&started[started_count++], NULL, work, argument));
    CHECK(0 == sem_wait(&ready));
}

static void await_go(void)
{
    CHECK(0 == sem_post(&ready) && 0 == sem_wait(&go));
}

static void finish(void)
{
    is_over = true;
    for (int i = 0; i < started_count; i++) {
        CHECK(0 == sem_post(&go));
    }
    for (int i = 0; i < started_count; i++) {
        CHECK(0 == pthread_join(started[i], NULL));
    }
    started_count = 0;
}

static int status_of(pid_t child)
{
    int status = -1;
    return child == waitpid(child, &status, 0) ? status : -1;
}

/* Returns in the copy, with its threads running. The original ends as the copy does. */
static void move_to_copy(void)
{
    CHECK(threads_stop(&threads));
    const pid_t child = process_fork();
    if (0 != child) {
        threads_dismiss(&threads);
        _exit(0 != status_of(child));
    }
    (void) alarm(60);
    CHECK(0 == threads_revive(&threads));
    threads_resume(&threads);
}

static double seconds(void)
{
    struct timespec time;
    CHECK(0 == clock_gettime(CLOCK_MONOTONIC, &time));
    return (double) time.tv_sec + (double) time.tv_nsec * 1e-9;
}

static void *count_in_registers(void *unused)
{
    static __thread volatile double own;
    double sum = 0;
    uint64_t count = 0;

    own = 0.25;
    CHECK(0 == fesetround(FE_UPWARD) && 0 == sem_post(&ready));
    errno = EDOM;
    for (; !is_over; count++) {
        sum += own;
    }
    CHECK(4 * sum == (double) count && FE_UPWARD == fegetround() && EDOM == errno);
    return unused;
}

static void registers_and_variables_survive(void)
{
    start(count_in_registers, NULL);
    start(count_in_registers, NULL);
    for (int i = 0; i < 5; i++) {
        move_to_copy();
        CHECK(2 == threads.count);
    }
    finish();
}

static int last_cpu(void)
{
    cpu_set_t cpus;
    int cpu = CPU_SETSIZE - 1;

    CHECK(0 == sched_getaffinity(0, sizeof cpus, &cpus));
    while (!CPU_ISSET(cpu, &cpus)) {
        cpu--;
    }
    return cpu;
}

static void bind_to(int cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    CHECK(0 == sched_setaffinity(0, sizeof cpus, &cpus));
}

static void *have_attributes(void *unused)
{
    static char stack[1 << 16];
    stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
    stack_t original;
    const int cpu = last_cpu();
    const int niceness = nice(1);
    cpu_set_t all_cpus;
    cpu_set_t cpus;
    sigset_t signals;
    char name[16];

    CHECK(0 == sched_getaffinity(0, sizeof all_cpus, &all_cpus));
    bind_to(cpu);
    CHECK(0 == sigfillset(&signals) && 0 == sigdelset(&signals, SIGUSR2));
    CHECK(0 == pthread_sigmask(SIG_SETMASK, &signals, NULL));
    CHECK(0 == sigaltstack(&alternate, &original));
    await_go();

    CHECK(0 == pthread_getname_np(pthread_self(), name, sizeof name));
    CHECK(0 == strcmp("fifteen letters", name));
    CHECK(0 == sched_getaffinity(0, sizeof cpus, &cpus) && 1 == CPU_COUNT(&cpus));
    CHECK(CPU_ISSET(cpu, &cpus) && niceness == getpriority(PRIO_PROCESS, 0));
    CHECK(0 == sigaltstack(&original, &alternate) && stack == alternate.ss_sp);
    CHECK(0 == pthread_sigmask(SIG_SETMASK, NULL, &signals));
    CHECK(sigismember(&signals, SIGTERM) && !sigismember(&signals, SIGUSR2));
    CHECK(SIGUSR1 == sigtimedwait(&signals, NULL, &(struct timespec){0}));
    /* libc answers from the area that rseq keeps up to date. */
    for (int i = 0; i <= cpu; i++) {
        if (CPU_ISSET(i, &all_cpus)) {
            bind_to(i);
            CHECK(i == sched_getcpu());
        }
    }
    return unused;
}

static void attributes_survive(void)
{
    start(have_attributes, NULL);
    CHECK(0 == pthread_setname_np(started[0], "fifteen letters"));
    CHECK(0 == pthread_kill(started[0], SIGUSR1));
    move_to_copy();
    move_to_copy();
    CHECK(0 == pthread_kill(started[0], 0));
    /* libc does this by sending each thread the signal that we have borrowed. */
    CHECK(0 == setgid(getgid()));
    finish();
}

static void make_mutex(pthread_mutex_t *mutex, int type, int robustness, int protocol)
{
    pthread_mutexattr_t attributes;

    CHECK(0 == pthread_mutexattr_init(&attributes));
    CHECK(0 == pthread_mutexattr_settype(&attributes, type));
    CHECK(0 == pthread_mutexattr_setrobust(&attributes, robustness));
    CHECK(0 == pthread_mutexattr_setprotocol(&attributes, protocol));
    CHECK(0 == pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
    CHECK(0 == pthread_mutex_init(mutex, &attributes));
}

static void *hold_locks(void *abandoned)
{
    pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    pthread_mutex_t mutexes[4];

    make_mutex(&mutexes[0], PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_NONE);
    make_mutex(&mutexes[1], PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_NONE);
    make_mutex(&mutexes[2], PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT);
    make_mutex(&mutexes[3], PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_INHERIT);
    for (int i = 0; i < 4; i++) {
        CHECK(0 == pthread_mutex_lock(&mutexes[i]));
    }
    CHECK(0 == pthread_rwlock_wrlock(&lock) && 0 == pthread_mutex_lock(abandoned));
    await_go();

    for (int i = 0; i < 3; i++) {
        CHECK(owners_matter_to(&mutexes[i]) && EPERM == pthread_mutex_unlock(&mutexes[i]));
        owners_correct_mutex(&threads.owners, &mutexes[i]);
        CHECK(0 == pthread_mutex_unlock(&mutexes[i]));
    }
    CHECK(0 == pthread_mutex_unlock(&mutexes[3]));
    owners_correct_rwlock(&threads.owners, &lock);
    CHECK(0 == pthread_rwlock_unlock(&lock) && 0 == pthread_rwlock_trywrlock(&lock));
    return NULL;
}

static void locks_find_their_owners(void)
{
    pthread_mutex_t *shared = mmap(NULL, 2 * sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_t own = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

    make_mutex(&shared[0], PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE);
    make_mutex(&shared[1], PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE);
    CHECK(0 == pthread_mutex_lock(&own) && 0 == pthread_mutex_lock(&shared[1]));
    start(hold_locks, &shared[0]);
    for (int i = 0; i < 3; i++) {
        move_to_copy();
    }
    CHECK(EBUSY == pthread_mutex_trylock(&shared[0]));
    finish();
    CHECK(EOWNERDEAD == pthread_mutex_lock(&shared[0]) && 0 == pthread_mutex_unlock(&shared[1]));
    owners_correct_mutex(&threads.owners, &own);
    CHECK(0 == pthread_mutex_unlock(&own));
}

static void an_id_that_is_in_use_again_is_left_alone(void)
{
    pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

    CHECK(0 == pthread_mutex_lock(&mutex));
    CHECK(owners_rename(&threads.owners, &(owner_t){getpid(), getpid() + 1}, 1));
    owners_correct_mutex(&threads.owners, &mutex);
    CHECK(0 == pthread_mutex_unlock(&mutex));
}

static int linger(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) object, (void) size, (void) unused;
    for (volatile int i = 0; i < 50; i++) {
    }
    return 0;
}

static void *return_at_once(void *unused)
{
    return unused;
}

static void use_libc(uintptr_t part)
{
    pthread_t thread;

    if (0 == part) {
        void *volatile block = malloc(100000);
        free(block);
    } else if (1 == part) {
        CHECK(0 == fclose(fmemopen(NULL, 100, "w+")));
    } else if (2 == part) {
        (void) dl_iterate_phdr(linger, NULL);
    } else {
        CHECK(0 == pthread_create(&thread, NULL, return_at_once, NULL));
        CHECK(0 == pthread_join(thread, NULL));
    }
}

static void *keep_using_libc(void *part)
{
    CHECK(0 == sem_post(&ready));
    while (!is_over) {
        use_libc((uintptr_t) part);
        for (volatile int i = 0; i < 300; i++) {
        }
    }
    return NULL;
}

__attribute__((unused)) static void no_stopped_thread_holds_a_lock_of_libc(void)
{
    CHECK(1 == mallopt(M_ARENA_MAX, 1));
    for (uintptr_t part = 0; part < 4; part++) {
        is_over = false;
        start(keep_using_libc, (void *) part);
        start(keep_using_libc, (void *) part);
        for (int i = 0; i < 10; i++) {
            CHECK(threads_stop(&threads));
            use_libc(part);
            threads_resume(&threads);
        }
        move_to_copy();
        finish();
    }
}

static _Atomic pid_t waiter;

static bool is_never_chosen(uintptr_t thread_pointer)
{
    (void) thread_pointer;
    return false;
}

static void *flush_all(void *unused)
{
    waiter = (pid_t) RAW(SYS_gettid, 0);
    CHECK(0 == sem_post(&ready) && 0 == fflush(NULL));
    return unused;
}

static void a_thread_that_waits_in_stdio_lends_the_list_of_streams(void)
{
    FILE *stream = fmemopen(NULL, 100, "w+");

    CHECK(NULL != glibc_layout()->stream_list_lock);
    flockfile(stream);
    start(flush_all, NULL);
    while (TASK_BLOCKED != task_state(waiter)) {
    }
    CHECK(threads_stop(&threads));
    threads_resume_some(&threads, is_never_chosen);
    CHECK(0 == fclose(fmemopen(NULL, 100, "w+")) && threads_stop(&threads));
    CHECK(0 == fclose(fmemopen(NULL, 100, "w+")));
    threads_resume(&threads);
    move_to_copy();
    funlockfile(stream);
    finish();
    start(flush_all, NULL);
    finish();
}

static bool is_always_chosen(uintptr_t thread_pointer)
{
    (void) thread_pointer;
    return true;
}

static void *wait_for_go(void *unused)
{
    waiter = (pid_t) RAW(SYS_gettid, 0);
    await_go();
    return unused;
}

/* A thread that is slow to answer is asked twice. */
static void a_second_request_does_not_stop_a_thread_again(void)
{
    siginfo_t request = {.si_signo = STOP_SIGNAL, .si_code = CODE_STOP};

    request.si_value.sival_ptr = &threads;
    start(wait_for_go, NULL);
    CHECK(threads_stop(&threads));
    CHECK(0 == RAW(SYS_rt_tgsigqueueinfo, getpid(), waiter, STOP_SIGNAL, (long) &request));
    threads_resume_some(&threads, is_always_chosen);
    finish();
    threads_resume(&threads);
}

static void *hold_stream(void *stream)
{
    flockfile(stream);
    await_go();
    funlockfile(stream);
    return NULL;
}

static void flushing_passes_over_a_stream_that_is_being_read(void)
{
    char text[8] = "";
    FILE *output = fmemopen(text, sizeof text, "w");

    start(hold_stream, stdin);
    CHECK(EOF != fputs("word", output) && '\0' == *text);
    glibc_flush_output();
    CHECK(0 == strcmp("word", text));
    finish();
}

static int wait_in_loader(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) object, (void) size, (void) unused;
    await_go();
    return 1;
}

static void *list_libraries(void *unused)
{
    (void) dl_iterate_phdr(wait_in_loader, NULL);
    return unused;
}

static void it_gives_up_on_a_thread_that_waits_in_the_loader(void)
{
    threads.patience_seconds = 0.05;
    CHECK(threads_stop(&threads));
    threads_resume(&threads);
    start(list_libraries, NULL);
    CHECK(!threads_stop(&threads));
    finish();
    CHECK(threads_stop(&threads));
}

static void *copy_for_ever(void *unused)
{
    static char bytes[1 << 24];

    CHECK(0 == sem_post(&ready));
    while (!is_over) {
        memmove(bytes + 64, bytes, sizeof bytes - 64);
    }
    return unused;
}

static void a_thread_that_never_leaves_libc_stops(void)
{
    start(copy_for_ever, NULL);
    move_to_copy();
    finish();
}

static atomic_int waits_over;

static void *wait_a_while(void *kind)
{
    struct timespec time = {.tv_nsec = 200000000};
    struct epoll_event event;
    const struct {
        long number, arguments[6];
    } calls[] = {
#if defined(__x86_64__)
        {SYS_poll, {0, 0, 200}},
        {SYS_select, {0, 0, 0, 0, (long) &(struct timeval){.tv_usec = 200000}}},
#else
        {SYS_ppoll, {0, 0, (long) &time}},
        {SYS_pselect6, {0, 0, 0, 0, (long) &time}},
#endif
        {SYS_nanosleep, {(long) &time}},
        {SYS_clock_nanosleep, {CLOCK_REALTIME, 0, (long) &time, (long) &time}},
        {SYS_epoll_pwait, {epoll_create1(0), (long) &event, 1, 200}}
    };
    const double begun = seconds();

    CHECK(0 == sem_post(&ready) && waits_include(calls[(uintptr_t) kind].number));
    CHECK(0 == waits_make(calls[(uintptr_t) kind].number, calls[(uintptr_t) kind].arguments));
    CHECK(seconds() - begun >= 0.199);
    waits_over++;
    return NULL;
}

/* A wait that began anew at each stop would never end here. */
static void waits_last_as_long_as_asked(void)
{
    for (uintptr_t kind = 0; kind < 5; kind++) {
        start(wait_a_while, (void *) kind);
    }
    move_to_copy();
    while (waits_over < 5) {
        CHECK(threads_stop(&threads));
        threads_resume(&threads);
        (void) usleep(5000);
    }
    finish();
}

static void ignore(int signal)
{
    (void) signal;
}

static void *await_signal(void *unused)
{
    CHECK(0 == sem_post(&ready) && -EINTR == waits_make(SYS_ppoll, (long[6]){0}));
    waits_over++;
    return unused;
}

static bool only_in_call(bool is_in_call)
{
    return is_in_call;
}

static void a_signal_of_the_program_still_interrupts(void)
{
    CHECK(SIG_ERR != signal(SIGUSR1, ignore));
    start(await_signal, NULL);
    threads.hooks.may_stop = only_in_call;
    while (0 == waits_over) {
        (void) usleep(10000);
        CHECK(threads_stop(&threads));
        CHECK(0 == threads.count || 0 == pthread_kill(started[0], SIGUSR1));
        threads_resume(&threads);
    }
    finish();
}

static void *block_every_signal(void *unused)
{
    const uint64_t all = UINT64_MAX;

    CHECK(0 == RAW(SYS_rt_sigprocmask, SIG_BLOCK, (long) &all, 0, sizeof all));
    await_go();
    CHECK(0 == RAW(SYS_rt_sigprocmask, SIG_UNBLOCK, (long) &all, 0, sizeof all));
    return unused;
}

static void it_gives_up_on_a_thread_that_does_not_answer(void)
{
    threads.patience_seconds = 0.05;
    start(count_in_registers, NULL);
    start(block_every_signal, NULL);
    CHECK(!threads_stop(&threads));
    finish();
}

static jmp_buf escape;

static void leave_call(void)
{
    longjmp(escape, 1);
}

static void divert(ucontext_t *context)
{
    machine_divert(context, leave_call);
}

static void *sleep_until_diverted(void *unused)
{
    if (0 == setjmp(escape)) {
        CHECK(0 == sem_post(&ready));
        for (;;) {
            (void) pause();
        }
    }
    return unused;
}

static void a_revived_thread_can_be_diverted(void)
{
    threads.hooks = (threads_hooks_t){.may_stop = only_in_call, .on_revival = divert};
    start(sleep_until_diverted, NULL);
    move_to_copy();
    finish();
}

static void *move_and_end(void *main_thread)
{
    move_to_copy();
    CHECK(0 == sem_post(&go) && 0 == pthread_join(*(pthread_t *) main_thread, NULL));
    _exit(0);
}

__attribute__((unused)) static void any_thread_may_stop_the_main_one(void)
{
    static pthread_t self;

    self = pthread_self();
    CHECK(0 == pthread_create(&started[0], NULL, move_and_end, &self) && 0 == sem_wait(&go));
    pthread_exit(NULL);
}

static int move_while_loading(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) object, (void) size, (void) unused;
    move_to_copy();
    return 1 + dl_iterate_phdr(linger, NULL);
}

static void the_caller_keeps_the_locks_of_the_loader(void)
{
    CHECK(1 == dl_iterate_phdr(move_while_loading, NULL));
    start(keep_using_libc, (void *) 2);
    finish();
}

static void a_sibling_goes_to_the_parent(void)
{
    _Atomic pid_t *sibling =
        mmap(NULL, sizeof *sibling, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const pid_t child = process_fork();

    if (0 == child) {
        const pid_t forked = process_fork_sibling(sibling);
        _exit((0 == forked ? getpid() : forked) != *sibling ||
              0 != pthread_kill(pthread_self(), 0));
    }
    CHECK(0 == status_of(child) && 0 == status_of(*sibling));
}

static void run_apart(void **state)
{
    const pid_t child = fork();

    if (0 == child) {
        (void) alarm(60);
        (void) signal(SIGSEGV, SIG_DFL);
        CHECK(0 == sem_init(&ready, 0, 0) && 0 == sem_init(&go, 0, 0));
        ((void (*)(void)) * state)();
        _exit(0);
    }
    assert_int_equal(0, status_of(child));
}

#define CASE(function) ((struct CMUnitTest){#function, run_apart, NULL, NULL, (void *) (function)})

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(registers_and_variables_survive),
        CASE(attributes_survive),
        CASE(locks_find_their_owners),
        CASE(an_id_that_is_in_use_again_is_left_alone),
#ifndef __SANITIZE_ADDRESS__ /* It has its own allocator and locks, and cannot join a main thread. \
                              */
        CASE(any_thread_may_stop_the_main_one),
        CASE(no_stopped_thread_holds_a_lock_of_libc),
#endif
        CASE(a_thread_that_waits_in_stdio_lends_the_list_of_streams),
        CASE(a_second_request_does_not_stop_a_thread_again),
        CASE(flushing_passes_over_a_stream_that_is_being_read),
        CASE(it_gives_up_on_a_thread_that_waits_in_the_loader),
        CASE(a_thread_that_never_leaves_libc_stops),
        CASE(waits_last_as_long_as_asked),
        CASE(a_signal_of_the_program_still_interrupts),
        CASE(it_gives_up_on_a_thread_that_does_not_answer),
        CASE(a_revived_thread_can_be_diverted),
        CASE(the_caller_keeps_the_locks_of_the_loader),
        CASE(a_sibling_goes_to_the_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
