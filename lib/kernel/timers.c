/* A fork inherits no timer, so each new worker makes the program's again, as they were at the split
 * or the snapshot. The kernel then gives them other ids, and the program keeps the ones it has. The
 * timer of ITIMER_REAL is in signals.c. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/tasks.h"

static const char phrase[] = "a POSIX timer";
static const int cpu_timers[] = {ITIMER_VIRTUAL, ITIMER_PROF};

enum { CPU_TIMERS = sizeof cpu_timers / sizeof *cpu_timers };
/* A negative clock has the complement of a process's or a thread's id above these bits. */
enum { CLOCK_KIND_BITS = 3, CLOCK_OF_THREAD = 4, OWN_CPU_CLOCK = -6 };

/* The signal of libc's thread for SIGEV_THREAD, whose first id libc keeps for good. */
enum { LIBC_TIMER_SIGNAL = 32 };

/* A thread that timers have named, now or earlier. */
typedef struct target {
    struct target *next;
    pid_t given, real;      /* the second is 0 once the thread has ended */
    const pid_t *tid_field; /* libc's, which a revival corrects */
    bool is_libcs;
} target_t;

typedef struct posix_timer {
    struct posix_timer *next;
    int given, real;
    clockid_t clock;
    struct sigevent event;
    const target_t *notified, *clocked; /* or NULL */
    bool is_set, is_absolute;
    /* As of the snapshot. */
    struct itimerspec left;
    int64_t saved_at;
    bool is_in_doubt;
} posix_timer_t;

static struct {
    posix_timer_t *all;
    target_t *targets;
    struct itimerval cpu_left[CPU_TIMERS];
} timers;

static bool is_zero(struct timespec time)
{
    return 0 == time.tv_sec && 0 == time.tv_nsec;
}

/* The result is never zero, which would disarm a timer. */
static struct timespec subtract(struct timespec time, int64_t nanoseconds)
{
    const int64_t part = time.tv_nsec - nanoseconds % REPRISE_NANOSECONDS + REPRISE_NANOSECONDS;
    const time_t less = nanoseconds / REPRISE_NANOSECONDS + 1 - part / REPRISE_NANOSECONDS;
    struct timespec result = {0, part % REPRISE_NANOSECONDS};

    if (__builtin_sub_overflow(time.tv_sec, less, &result.tv_sec)) {
        return time;
    }
    return result.tv_sec < 0 || is_zero(result) ? (struct timespec){0, 1} : result;
}

/* What the program sees, less what the kernel says. */
static int64_t shift_of(clockid_t clock)
{
    const struct timespec far = {INT32_MAX, 0};
    struct timespec shifted = far;

    steady_shift(OWN_CPU_CLOCK == clock ? CLOCK_PROCESS_CPUTIME_ID : clock, &shifted);
    return reprise_nanoseconds(shifted) - reprise_nanoseconds(far);
}

/* A deadline comes closer while the rank is away. A delay does not, nor does processor time. */
static int64_t time_for(const posix_timer_t *timer)
{
    return timer->is_absolute && timer->clock >= 0
               ? reprise_raw_clock(timer->clock) + shift_of(timer->clock)
               : 0;
}

static posix_timer_t **find(int given)
{
    posix_timer_t **link = &timers.all;

    while (NULL != *link && given != (*link)->given) {
        link = &(*link)->next;
    }
    return link;
}

static const target_t *target_of(pid_t tid, bool is_libcs)
{
    const bool is_live = 0 == RAW(SYS_tgkill, kernel_real_pid(), tid, 0);
    target_t *target = timers.targets;

    while (NULL != target &&
           (is_libcs ? !target->is_libcs : tid != (is_live ? target->real : target->given))) {
        target = target->next;
    }
    if (NULL == target) {
        const pid_t real = !is_live && kernel.pid == tid ? kernel_real_pid() : tid;
        target = log_must_have(malloc(sizeof *target));
        *target = (target_t){timers.targets, tid, real, NULL, is_libcs};
        timers.targets = target;
    }
    return target;
}

static clockid_t clock_of(pid_t owner, clockid_t kind)
{
    return (clockid_t) (~(unsigned) owner << CLOCK_KIND_BITS |
                        ((unsigned) kind & ((1 << CLOCK_KIND_BITS) - 1)));
}

static posix_timer_t describe(clockid_t clock, const struct sigevent *event)
{
    posix_timer_t timer = {.clock = clock, .event = *event};

    if (CLOCK_PROCESS_CPUTIME_ID == clock || CLOCK_THREAD_CPUTIME_ID == clock) {
        timer.clock = OWN_CPU_CLOCK | (CLOCK_THREAD_CPUTIME_ID == clock ? CLOCK_OF_THREAD : 0);
    }
    const pid_t owner = ~(timer.clock >> CLOCK_KIND_BITS);
    if (timer.clock < 0 && 0 != (timer.clock & CLOCK_OF_THREAD)) {
        timer.clocked = target_of(0 == owner ? (pid_t) RAW(SYS_gettid, 0) : owner, false);
    } else if (timer.clock < 0 && kernel.pid == owner) {
        timer.clock = clock_of(0, timer.clock);
    }
    if (SIGEV_THREAD_ID == event->sigev_notify) {
        timer.notified = target_of(event->_sigev_un._tid, LIBC_TIMER_SIGNAL == event->sigev_signo);
    }
    return timer;
}

static long make(posix_timer_t *timer)
{
    const clockid_t clock =
        NULL == timer->clocked ? timer->clock : clock_of(timer->clocked->real, timer->clock);

    if (NULL != timer->notified) {
        timer->event._sigev_un._tid = timer->notified->real;
    }
    return RAW(SYS_timer_create, clock, (long) &timer->event, (long) &timer->real);
}

static void add(posix_timer_t timer)
{
    timer.next = timers.all;
    timers.all = memcpy(log_must_have(malloc(sizeof timer)), &timer, sizeof timer);
}

static long create(const call_t *call)
{
    const struct sigevent *event = (const struct sigevent *) call->arguments[1];
    int given = 0;

    while (NULL != *find(given)) {
        given++;
    }
    const struct sigevent usual = {
        .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGALRM, .sigev_value.sival_int = given};
    posix_timer_t timer = describe((clockid_t) call->arguments[0], NULL == event ? &usual : event);
    const long result = make(&timer);
    if (0 == result) {
        *(int *) call->arguments[2] = timer.given = given;
        add(timer);
    }
    return result;
}

static long set(posix_timer_t *timer, const call_t *call)
{
    const struct itimerspec *wanted = (const struct itimerspec *) call->arguments[2];
    const bool is_absolute = 0 != (call->arguments[1] & TIMER_ABSTIME);

    if (NULL == wanted) {
        return -EINVAL;
    }
    struct itimerspec real = *wanted;
    if (is_absolute && !is_zero(real.it_value) && 0 != shift_of(timer->clock)) {
        real.it_value = subtract(real.it_value, shift_of(timer->clock));
    }
    const long result =
        RAW(SYS_timer_settime, timer->real, call->arguments[1], (long) &real, call->arguments[3]);
    if (0 == result) {
        timer->is_set = !is_zero(real.it_value);
        timer->is_absolute = is_absolute;
    }
    return result;
}

static long use(const call_t *call)
{
    posix_timer_t **link = find((int) call->arguments[0]);
    posix_timer_t *timer = *link;

    if (NULL == timer) {
        return reprise_syscall(call->number, call->arguments);
    }
    if (SYS_timer_settime == call->number) {
        return set(timer, call);
    }
    const long result = RAW(call->number, timer->real, call->arguments[1]);
    if (SYS_timer_delete == call->number) {
        *link = timer->next;
        free(timer);
    }
    return result;
}

long timers_call(const call_t *call)
{
    kernel_lock();
    record_unlogged(phrase);
    const long result = SYS_timer_create == call->number ? create(call) : use(call);
    kernel_unlock();
    return result;
}

void timers_start(void)
{
    FILE *list = fopen("/proc/self/timers", "re");
    struct sigevent event = {0};
    char how[16];
    char whom[4];
    int id = 0;
    clockid_t clock = 0;

    while (NULL != list &&
           // NOLINTNEXTLINE(cert-err34-c): the kernel writes these numbers
           7 == fscanf(list, " ID: %d signal: %d/%p notify: %15[a-z]/%3[a-z].%d ClockID: %d", &id,
                       &event.sigev_signo, &event.sigev_value.sival_ptr, how, whom,
                       &event._sigev_un._tid, &clock)) {
        event.sigev_notify = 0 == strcmp(how, "none") ? SIGEV_NONE : SIGEV_SIGNAL;
        event.sigev_notify = 0 == strcmp(whom, "tid") ? SIGEV_THREAD_ID : event.sigev_notify;
        posix_timer_t timer = describe(clock, &event);
        timer.given = timer.real = id;
        timer.is_set = true;
        add(timer);
    }
    (void) (NULL != list && fclose(list));
}

static bool is_signal_pending(const posix_timer_t *timer)
{
    uint64_t pending = 0;

    if (NULL != timer->notified) {
        (void) task_pending_signals(timer->notified->real, &pending);
    } else {
        (void) RAW(SYS_rt_sigpending, (long) &pending, sizeof pending);
    }
    return SIGEV_NONE != timer->event.sigev_notify &&
           0 != (pending & task_signal_bit(timer->event.sigev_signo));
}

static bool shares_signal(const posix_timer_t *timer)
{
    for (const posix_timer_t *other = timers.all; NULL != other; other = other->next) {
        if (other != timer && other->is_set && other->notified == timer->notified &&
            other->event.sigev_signo == timer->event.sigev_signo) {
            return true;
        }
    }
    return false;
}

/* A fork loses the timer's signal too if that is pending, so the copy then expires at once. */
static void save(posix_timer_t *timer, bool disarms)
{
    static const struct itimerspec never;

    (void) (disarms ? RAW(SYS_timer_settime, timer->real, 0, (long) &never, (long) &timer->left)
                    : RAW(SYS_timer_gettime, timer->real, (long) &timer->left));
    timer->saved_at = time_for(timer);
    timer->is_in_doubt = false;
    if (!timer->is_set || !is_signal_pending(timer)) {
        return;
    }
    attributes_t *notified =
        NULL == timer->notified ? NULL : threads_find(&program_threads, timer->notified->real);
    if (NULL != notified) {
        notified->pending_signals &= ~task_signal_bit(timer->event.sigev_signo);
    }
    if (is_zero(timer->left.it_value)) {
        timer->left.it_value.tv_nsec = 1;
        timer->is_in_doubt = shares_signal(timer);
    }
}

void timers_save(bool disarms)
{
    static const struct itimerval never;

    for (target_t *target = timers.targets; NULL != target; target = target->next) {
        const attributes_t *found = threads_find(&program_threads, target->real);
        target->tid_field = NULL == found ? NULL : found->tid_field;
    }
    for (posix_timer_t *timer = timers.all; NULL != timer; timer = timer->next) {
        save(timer, disarms);
    }
    for (posix_timer_t *timer = timers.all; NULL != timer; timer = timer->next) {
        timer->is_set = !is_zero(timer->left.it_value);
    }
    for (int i = 0; i < CPU_TIMERS; i++) {
        (void) (disarms
                    ? RAW(SYS_setitimer, cpu_timers[i], (long) &never, (long) &timers.cpu_left[i])
                    : RAW(SYS_getitimer, cpu_timers[i], (long) &timers.cpu_left[i]));
    }
    signals_save();
}

const char *timers_unlogged(void)
{
    const posix_timer_t *timer = timers.all;

    while (NULL != timer && !timer->is_set) {
        timer = timer->next;
    }
    return NULL == timer ? NULL : phrase;
}

static bool has_ended(const target_t *target)
{
    return NULL != target && 0 == target->real;
}

static void restore(posix_timer_t *timer)
{
    if (has_ended(timer->notified) || has_ended(timer->clocked)) {
        timer->event.sigev_notify = SIGEV_NONE;
        timer->notified = NULL;
    }
    long result = make(timer);
    if (0 == result && timer->is_set) {
        struct itimerspec left = timer->left;
        left.it_value = subtract(left.it_value, time_for(timer) - timer->saved_at);
        result = RAW(SYS_timer_settime, timer->real, 0, (long) &left);
    }
    if (0 != result || timer->is_in_doubt) {
        log_stop("cannot restore %s of the program's: %s.", phrase,
                 0 != result ? strerror((int) -result)
                             : "the signal that it shares with another was pending");
    }
}

void timers_restore(void)
{
    for (target_t *target = timers.targets; NULL != target; target = target->next) {
        target->real = NULL == target->tid_field ? 0 : *target->tid_field;
    }
    for (posix_timer_t *timer = timers.all; NULL != timer; timer = timer->next) {
        restore(timer);
    }
    for (int i = 0; i < CPU_TIMERS; i++) {
        (void) RAW(SYS_setitimer, cpu_timers[i], (long) &timers.cpu_left[i]);
    }
}
