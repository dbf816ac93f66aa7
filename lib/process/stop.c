/* Stops the threads, and lets them go. threads.h has the overview. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "lib/base/text.h"
#include "lib/base/thread.h"
#include "lib/base/times.h"
#include "lib/process/glibc.h"
#include "lib/process/stopped.h"
#include "lib/process/waits.h"

enum {
    /* How long one pass waits for its answers, and how long a thread then has to move on. */
    ANSWER_NANOSECONDS = 5000000,
    PASS_GAP_NANOSECONDS = 20000,
    /* Each attempt gets this much more than the one before. */
    CHOOSY_PASSES = 4,
    PROBE_NANOSECONDS = 2000000,
    PATIENT_ATTEMPT = 100,
};

static machine_handler_t *_Atomic libc_handler;
static const threads_hooks_t *_Atomic prompt_hooks;
/* The hook may unblock the signal, but a revival would not find the context that it interrupted. */
static __thread volatile bool is_answering __attribute__((tls_model("initial-exec")));
/* Set while the thread probes the loader's locks. */
static __thread jmp_buf *volatile loader_probe __attribute__((tls_model("initial-exec")));

static bool is_function(machine_handler_t *handler)
{
    return (uintptr_t) handler > (uintptr_t) SIG_IGN;
}

/* Whether one of the program's handlers will run as ours returns. An EINTR is then its due. */
static bool has_signal_to_handle(const ucontext_t *context)
{
    uint64_t pending = 0;
    uint64_t blocked = 0;

    (void) RAW(SYS_rt_sigpending, (long) &pending, sizeof pending);
    memcpy(&blocked, &context->uc_sigmask, sizeof blocked);
    pending &= ~blocked & ~task_signal_bit(STOP_SIGNAL);
    for (int signal = 1; 0 != pending && signal < NSIG; signal++) {
        if (0 != (pending & task_signal_bit(signal)) && is_function(machine_handler(signal))) {
            return true;
        }
    }
    return false;
}

static void hide_interruption(const ucontext_t *context)
{
    if (machine_call_has_returned(context)) {
        (void) waits_take_stop();
        if (!has_signal_to_handle(context)) {
            waits_note_stop();
        }
    }
}

/* The end of a main thread would leave most of /proc/self unreadable, so that one only sleeps. */
static _Noreturn void end_quietly(void)
{
    const long tid = RAW(SYS_gettid, 0);

    /* The kernel would mark its robust mutexes as abandoned, also in memory that a copy shares. */
    (void) RAW(SYS_set_robust_list, 0, sizeof(struct robust_list_head));
    for (;;) {
        (void) RAW(tid == RAW(SYS_getpid, 0) ? SYS_ppoll : SYS_exit, 0);
    }
}

void stopped_wait(stopped_t *thread)
{
    stopped_await_change(thread, STOPPED_WAITS);
    if (STOPPED_ENDS == thread->state) {
        end_quietly();
    }
    hide_interruption(thread->context);
}

static bool is_in_call(const ucontext_t *context)
{
    return machine_call_was_interrupted(context) || machine_call_is_next(context);
}

static pthread_t handle_of(const stopped_t *thread)
{
    return (pthread_t) ((char *) thread->attributes.tid_field - glibc_layout()->tid_offset);
}

/* Returns whether the caller can now open and close streams. The list is whole at any system call
 * that its holder makes, and the lock is recursive, so it need only name another owner. */
static bool borrow_stream_list(threads_t *threads)
{
    glibc_stream_lock_t *lock = glibc_layout()->stream_list_lock;

    if (NULL == lock || 0 == lock->word || pthread_self() == lock->owner) {
        return true;
    }
    for (stopped_t *thread = threads->stopped; stopped_end(threads) != thread;
         thread = thread->next) {
        if (handle_of(thread) == lock->owner && is_in_call(thread->context)) {
            threads->lender = thread;
            lock->owner = pthread_self();
            return true;
        }
    }
    return false;
}

static void return_stream_list(threads_t *threads)
{
    if (NULL != threads->lender) {
        glibc_layout()->stream_list_lock->owner = handle_of(threads->lender);
        threads->lender = NULL;
    }
}

static void release(threads_t *threads, stopped_state_t state)
{
    stopped_t *thread = atomic_exchange(&threads->stopped, NULL);

    while (NULL != thread && stopped_end(threads) != thread) {
        stopped_t *next = thread->next;
        stopped_set_state(thread, state);
        thread = next;
    }
}

void threads_resume(threads_t *threads)
{
    return_stream_list(threads);
    release(threads, STOPPED_RESUMES);
}

void threads_resume_some(threads_t *threads, bool (*is_chosen)(uintptr_t thread_pointer))
{
    stopped_t *kept = stopped_end(threads);

    if (NULL != threads->lender && is_chosen(threads->lender->attributes.thread_pointer)) {
        return_stream_list(threads);
    }
    for (stopped_t *thread = threads->stopped; stopped_end(threads) != thread;) {
        stopped_t *next = thread->next;
        if (is_chosen(thread->attributes.thread_pointer)) {
            stopped_set_state(thread, STOPPED_RESUMES);
        } else {
            thread->next = kept;
            kept = thread;
        }
        thread = next;
    }
    threads->stopped = kept;
}

attributes_t *threads_find(threads_t *threads, pid_t tid)
{
    for (stopped_t *thread = threads->stopped; NULL != thread && stopped_end(threads) != thread;
         thread = thread->next) {
        if (tid == thread->attributes.tid) {
            return &thread->attributes;
        }
    }
    return tid == threads->caller.tid ? &threads->caller : NULL;
}

void threads_dismiss(threads_t *threads)
{
    threads->lender = NULL;
    release(threads, STOPPED_ENDS);
}

static bool is_in_avoided_code(const threads_t *threads, uintptr_t address)
{
    for (int i = 0; i < THREADS_MOST_LIBRARIES; i++) {
        if (address - threads->libraries[i].start < threads->libraries[i].size) {
            return threads->libraries[i].is_allocator || threads->avoids_libc;
        }
    }
    return false;
}

/* A thread that is running in libc may well hold a lock, and is soon out again. But one that spends
 * its life in memcpy is not, so this is only a preference, and the probe decides. */
static bool is_good_moment(const threads_t *threads, const ucontext_t *context)
{
    const bool is_calling = is_in_call(context);

    if (is_answering || (NULL != threads->hooks.may_stop && !threads->hooks.may_stop(is_calling))) {
        return false;
    }
    return is_calling || !is_in_avoided_code(threads, machine_program_counter(context));
}

static bool join_list(threads_t *threads, stopped_t *thread)
{
    thread->next = threads->stopped;
    while (NULL != thread->next &&
           !atomic_compare_exchange_weak(&threads->stopped, &thread->next, thread)) {
    }
    return NULL != thread->next;
}

/* The sanitizer would move the record off the stack, or leave marks below it. */
__attribute__((no_sanitize_address)) static void stop_here(threads_t *threads, ucontext_t *context)
{
    stopped_t self = {.threads = threads, .context = context, .saved_errno = errno};
    bool is_stopped = threads->is_asking && is_good_moment(threads, context);

    if (is_stopped) {
        attributes_save_own(&self.attributes);
        is_stopped = join_list(threads, &self);
    }
    threads->answers++;
    (void) RAW(SYS_futex, (long) &threads->answers, FUTEX_WAKE_PRIVATE, 1);
    if (is_stopped) {
        stopped_wait(&self);
    } else {
        hide_interruption(context);
    }
    errno = self.saved_errno;
}

static void answer_prompt(const threads_hooks_t *hooks, ucontext_t *context)
{
    const int saved_errno = errno;
    const uint64_t stop = task_signal_bit(STOP_SIGNAL);
    const bool was_answering = is_answering;

    is_answering = true;
    const bool is_copy = hooks->on_prompt(context);
    (void) RAW(SYS_rt_sigprocmask, SIG_BLOCK, (long) &stop, 0, sizeof stop);
    is_answering = was_answering;
    hide_interruption(context);
    if (is_copy && NULL != hooks->on_revival) {
        hooks->on_revival(context);
    }
    errno = saved_errno;
    if (is_copy) {
        machine_return_from_signal(context);
    }
}

static void leave_loader_probe(void)
{
    _longjmp(*loader_probe, 1);
}

/* The loader runs the program's code under its locks, and that may be waiting for the caller. So
 * letting the holder go is not enough, and the caller stops waiting. */
static void end_stuck_probe(threads_t *threads, ucontext_t *context)
{
    if (NULL == loader_probe) {
        threads_resume(threads);
    } else if (is_in_call(context)) {
        machine_divert(context, leave_loader_probe);
    }
}

static void on_signal(int signal, siginfo_t *information, void *context)
{
    if (CODE_STOP == information->si_code) {
        stop_here(information->si_value.sival_ptr, context);
    } else if (CODE_PROBE_IS_STUCK == information->si_code) {
        end_stuck_probe(information->si_value.sival_ptr, context);
    } else if (CODE_PROMPT == information->si_code && NULL != prompt_hooks) {
        answer_prompt(prompt_hooks, context);
    } else if (is_function(libc_handler)) {
        libc_handler(signal, information, context);
    }
}

/* glibc installs its handler when it starts its first thread, which may be after ours. */
static void install_handler(void)
{
    machine_handler_t *present = machine_handler(STOP_SIGNAL);

    if (on_signal != present) {
        libc_handler = present;
        machine_set_handler(STOP_SIGNAL, on_signal);
    }
}

typedef struct {
    threads_t *threads;
    stopped_t *stopped; /* The list as it was before the pass. */
    unsigned running;
} pass_t;

static bool is_accounted_for(const pass_t *pass, pid_t task)
{
    const stopped_t *thread = pass->stopped;

    while (stopped_end(pass->threads) != thread && task != thread->attributes.tid) {
        thread = thread->next;
    }
    return stopped_end(pass->threads) != thread || task == pass->threads->caller.tid;
}

static void ask_to_stop(pid_t task, void *context)
{
    pass_t *pass = context;
    siginfo_t information = {.si_signo = STOP_SIGNAL, .si_code = CODE_STOP};
    uint64_t pending = 0;

    if (is_accounted_for(pass, task) || !task_pending_signals(task, &pending)) {
        return;
    }
    pass->running++;
    if (0 == (pending & task_signal_bit(STOP_SIGNAL))) {
        information.si_value.sival_ptr = pass->threads;
        (void) RAW(SYS_rt_tgsigqueueinfo, RAW(SYS_getpid, 0), task, STOP_SIGNAL,
                   (long) &information);
    }
}

/* A thread that is just ending never answers. */
static void await_answers(threads_t *threads, unsigned count)
{
    const struct timespec timeout = {.tv_nsec = ANSWER_NANOSECONDS};
    unsigned answers = 0;

    while ((answers = threads->answers) < count &&
           -ETIMEDOUT != RAW(SYS_futex, (long) &threads->answers, FUTEX_WAIT_PRIVATE, answers,
                             (long) &timeout)) {
    }
}

static size_t length_of_list(threads_t *threads, const stopped_t *thread)
{
    size_t length = 0;

    for (; stopped_end(threads) != thread; thread = thread->next) {
        length++;
    }
    return length;
}

static void count_task(pid_t task, void *context)
{
    pass_t *pass = context;
    pass->running += !is_accounted_for(pass, task) && task_pending_signals(task, &(uint64_t){0});
}

/* Signals each thread that is still running. Returns whether all were stopped before it began, so
 * that none can have started another. A listing can miss a thread while others are ending, hence
 * the second look. */
static bool make_pass(threads_t *threads)
{
    pass_t pass = {threads, threads->stopped, 0};

    if (NULL != threads->hooks.lock) {
        threads->hooks.lock();
    }
    threads->answers = 0;
    const bool is_done = tasks_visit(ask_to_stop, &pass) && 0 == pass.running &&
                         tasks_visit(count_task, &pass) && 0 == pass.running;
    await_answers(threads, pass.running);
    if (NULL != threads->hooks.unlock) {
        threads->hooks.unlock();
    }
    threads->count = length_of_list(threads, threads->stopped);
    if (threads->count < length_of_list(threads, pass.stopped) + pass.running) {
        (void) RAW(SYS_nanosleep, (long) &(struct timespec){0, PASS_GAP_NANOSECONDS});
    }
    return is_done;
}

static int stop_at_first(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) object, (void) size, (void) unused;
    return 1;
}

static void *do_nothing(void *unused)
{
    return unused;
}

static bool can_take_loader_locks(void)
{
    jmp_buf start;

    if (0 != _setjmp(start)) {
        loader_probe = NULL;
        return false;
    }
    loader_probe = &start;
    (void) dl_iterate_phdr(stop_at_first, NULL);
    (void) dladdr((void *) stop_at_first, &(Dl_info){0});
    loader_probe = NULL;
    return true;
}

static void take_other_locks(void)
{
    enum { TOO_LARGE_FOR_A_THREAD_CACHE = 40000 };
    void *volatile block = malloc(TOO_LARGE_FOR_A_THREAD_CACHE);
    FILE *stream = NULL == glibc_layout()->stream_list_lock ? fmemopen(NULL, 1, "w+") : NULL;
    pthread_t thread;

    free(block);
    if (NULL != stream) {
        (void) fclose(stream);
    }
    if (0 == reprise_thread_start(&thread, "reprise-probe", do_nothing, NULL)) {
        (void) pthread_join(thread, NULL);
    }
}

/* Takes and releases each lock that the caller may need while the threads are stopped. If one of
 * them has it, a timer ends the wait, and this returns false. */
static bool probe(threads_t *threads, int64_t nanoseconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                             .sigev_signo = STOP_SIGNAL,
                             .sigev_value.sival_ptr = threads};
    const struct timespec delay = {nanoseconds / REPRISE_NANOSECONDS,
                                   nanoseconds % REPRISE_NANOSECONDS};
    const struct itimerspec ticks = {delay, delay};
    int timer = 0;

    event._sigev_un._tid = threads->caller.tid;
    if (0 != RAW(SYS_timer_create, CLOCK_MONOTONIC, (long) &event, (long) &timer)) {
        return false;
    }
    (void) RAW(SYS_timer_settime, timer, 0, (long) &ticks);
    const bool is_loader_free = can_take_loader_locks();
    if (is_loader_free) {
        take_other_locks();
    }
    (void) RAW(SYS_timer_delete, timer);
    return is_loader_free && NULL != threads->stopped;
}

static int note_library(struct dl_phdr_info *object, size_t size, void *context)
{
    static const char *const libc[] = {"/libc.", "/libc-", "/libpthread", "/ld-", "/libasan", NULL};
    static const char *const allocators[] = {"/libjemalloc", "/libtcmalloc", "/libmimalloc",
                                             "/libtbbmalloc", NULL};
    const char *name = strrchr(object->dlpi_name, '/');
    threads_t *threads = context;
    int row = 0;

    (void) size;
    while (row < THREADS_MOST_LIBRARIES - 1 && 0 != threads->libraries[row].size) {
        row++;
    }
    for (int i = 0; NULL != name && i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (PT_LOAD == segment->p_type && 0 != (segment->p_flags & PF_X) &&
            (reprise_starts_with_any(name, libc) || reprise_starts_with_any(name, allocators))) {
            threads->libraries[row].start = object->dlpi_addr + segment->p_vaddr;
            threads->libraries[row].size = segment->p_memsz;
            threads->libraries[row].is_allocator = reprise_starts_with_any(name, allocators);
        }
    }
    return 0;
}

static bool attempt(threads_t *threads, unsigned number, int64_t deadline)
{
    bool is_done = false;

    if (NULL == threads->stopped) {
        threads->stopped = stopped_end(threads);
    }
    threads->is_asking = true;
    for (unsigned pass = 0;
         !is_done && (0 == pass || reprise_raw_clock(CLOCK_MONOTONIC) < deadline); pass++) {
        threads->avoids_libc = pass < number * CHOOSY_PASSES;
        is_done = make_pass(threads);
    }
    threads->is_asking = false;
    if (is_done && (0 == threads->count || (probe(threads, (int64_t) number * PROBE_NANOSECONDS) &&
                                            borrow_stream_list(threads)))) {
        return true;
    }
    threads_resume(threads);
    return false;
}

bool threads_stop(threads_t *threads)
{
    const int64_t deadline = reprise_raw_clock(CLOCK_MONOTONIC) +
                             (int64_t) (threads->patience_seconds * REPRISE_NANOSECONDS);

    if (NULL == glibc_layout()) {
        return false;
    }
    if (0 == threads->libraries[0].size) {
        (void) dl_iterate_phdr(note_library, threads);
    }
    attributes_save_own(&threads->caller);
    threads->leader = (pid_t) RAW(SYS_getpid, 0);
    if (NULL != threads->hooks.on_prompt) {
        prompt_hooks = &threads->hooks;
    }
    install_handler();
    /* A failed attempt lets all threads run. So if some are to stay stopped, only one is made, and
     * that is patient. */
    const bool has_stopped = NULL != threads->stopped;
    for (unsigned number = has_stopped ? PATIENT_ATTEMPT : 1; !attempt(threads, number, deadline);
         number++) {
        if (has_stopped || reprise_raw_clock(CLOCK_MONOTONIC) >= deadline) {
            return false;
        }
    }
    for (stopped_t *thread = threads->stopped; stopped_end(threads) != thread;
         thread = thread->next) {
        attributes_save_shared(&thread->attributes);
        /* A second request to stop would come without its argument. */
        thread->attributes.pending_signals &= ~task_signal_bit(STOP_SIGNAL);
    }
    return true;
}
