/* A fork inherits no timer, so each new worker makes the program's again, as they were at the split
 * or the snapshot. The kernel then gives them other ids, and the program keeps the ones it has. The
 * timer of ITIMER_REAL is in signals.c.
 *
 * A fork loses pending signals too. Only by taking one can a thread tell which timer has sent it.
 * That timer is then made to expire again, in the original and in each copy. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/pending.h"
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
    /* As of the snapshot, or of when the notified thread stopped for it. */
    struct itimerspec left;
    int64_t saved_at;
    bool is_due;       /* Its signal was pending, */
    int overrun;       /* for so many further expiries. */
    bool has_namesake; /* The same signal was pending for its thread from elsewhere. */
} posix_timer_t;

static struct {
    posix_timer_t *all;
    target_t *targets;
    struct itimerval cpu_left[CPU_TIMERS];
    atomic_bool is_busy;
    pending_t own_signals; /* at the snapshot; no log has those that the program sends itself */
} timers;

static const struct itimerspec never;

/* Threads that are stopping cannot take the kernel's lock. */
static void lock_timers(void)
{
    while (atomic_exchange(&timers.is_busy, true)) {
        (void) RAW(SYS_sched_yield, 0);
    }
}

static void unlock_timers(void)
{
    timers.is_busy = false;
}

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

static void note_time_left(posix_timer_t *timer)
{
    (void) RAW(SYS_timer_gettime, timer->real, (long) &timer->left);
    timer->saved_at = time_for(timer);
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
    /* That thread may have stopped already. */
    if (0 == result && NULL != timer->notified) {
        note_time_left(timer);
        timer->is_due = timer->is_set && is_zero(timer->left.it_value);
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
    lock_timers();
    const long result = SYS_timer_create == call->number ? create(call) : use(call);
    unlock_timers();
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

/* A periodic timer that is due is set to a time in the past, which keeps its beat. */
static long arm(const posix_timer_t *timer)
{
    struct itimerspec next = timer->left;
    const int64_t away = time_for(timer) - timer->saved_at;
    int flags = TIMER_ABSTIME;

    if (timer->is_due && is_zero(next.it_value)) {
        next = (struct itimerspec){.it_value.tv_nsec = 1};
    } else if (timer->is_due && timer->clock >= 0 && next.it_interval.tv_sec < INT32_MAX) {
        const int64_t ago = (1 + (int64_t) timer->overrun) * reprise_nanoseconds(next.it_interval) -
                            reprise_nanoseconds(next.it_value);
        (void) RAW(SYS_clock_gettime, timer->clock, (long) &next.it_value);
        next.it_value = subtract(next.it_value, ago + away);
    } else {
        next.it_value = timer->is_due ? (struct timespec){0, 1} : subtract(next.it_value, away);
        flags = 0;
    }
    return RAW(SYS_timer_settime, timer->real, flags, (long) &next);
}

/* Who looks at which timers: each thread at its own, and the one that saves at all that remain. */
typedef struct {
    pid_t tid;
    bool saves;
    bool discards; /* the timers' signals, as they have been noted already */
} survey_t;

static bool is_covered(const posix_timer_t *timer, survey_t survey)
{
    const target_t *target = timer->notified;

    return (NULL != target && survey.tid == target->real) ||
           (survey.saves && (NULL == target || NULL == target->tid_field));
}

/* Whether the signal is from a timer's latest expiry. An older kernel keeps one that was sent
 * before the timer was set anew. */
static bool note_if_timers(const siginfo_t *signal, survey_t survey)
{
    posix_timer_t *timer = SI_TIMER == signal->si_code ? timers.all : NULL;

    while (NULL != timer && signal->si_timerid != timer->real) {
        timer = timer->next;
    }
    if (NULL == timer || timer->is_due || survey.discards) {
        return NULL != timer;
    }
    note_time_left(timer);
    const struct timespec left = timer->left.it_value;
    const struct timespec period = timer->left.it_interval;
    timer->is_due =
        left.tv_sec == period.tv_sec ? left.tv_nsec <= period.tv_nsec : left.tv_sec < period.tv_sec;
    timer->overrun = signal->si_overrun;
    if (timer->is_due) {
        (void) RAW(SYS_timer_settime, timer->real, 0, (long) &never);
    }
    return timer->is_due;
}

typedef struct {
    siginfo_t signal;
    bool is_threads;
} taken_t;

static bool take_signal(uint64_t wanted, survey_t survey, taken_t *taken)
{
    uint64_t own = 0;

    (void) task_pending_signals(survey.tid, &own);
    own &= wanted;
    taken->is_threads = 0 != own;
    return RAW(SYS_rt_sigtimedwait, (long) (0 == own && survey.saves ? &wanted : &own),
               (long) &taken->signal, (long) &never.it_value, sizeof own) > 0;
}

/* Takes the timers' signals, and leaves the others pending in their order. Returns which of those
 * are for this thread in particular. */
static uint64_t sift_signals(uint64_t wanted, survey_t survey)
{
    enum { MOST = 1 << 16 };
    uint64_t pending = 0;
    uint64_t kept = 0;
    size_t count = 0;

    (void) RAW(SYS_rt_sigpending, (long) &pending, sizeof pending);
    const long room = 0 == (pending & wanted)
                          ? -EAGAIN
                          : RAW(SYS_mmap, 0, MOST * sizeof(taken_t), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (syscall_failed(room)) {
        return 0;
    }
    taken_t *others = (taken_t *) room;
    while (count < MOST && take_signal(wanted, survey, &others[count])) {
        count += !note_if_timers(&others[count].signal, survey);
    }
    for (const taken_t *one = others; one < others + count; one++) {
        const int number = one->signal.si_signo;
        (void) (one->is_threads
                    ? RAW(SYS_rt_tgsigqueueinfo, kernel_real_pid(), survey.tid, number,
                          (long) &one->signal)
                    : RAW(SYS_rt_sigqueueinfo, survey.tid, number, (long) &one->signal));
        kept |= one->is_threads ? task_signal_bit(number) : 0;
    }
    (void) RAW(SYS_munmap, room, MOST * sizeof(taken_t));
    return kept;
}

static uint64_t signal_bit_of(const posix_timer_t *timer)
{
    return SIGEV_NONE == timer->event.sigev_notify ? 0 : task_signal_bit(timer->event.sigev_signo);
}

/* All signals must be blocked. The times come first, so that no expiry falls between the two looks.
 * Returns the timers' signals. */
static uint64_t look_at_timers(survey_t survey)
{
    uint64_t wanted = 0;

    for (posix_timer_t *timer = timers.all; NULL != timer; timer = timer->next) {
        if (is_covered(timer, survey)) {
            note_time_left(timer);
            timer->is_due = false;
            wanted |= signal_bit_of(timer);
        }
    }
    const uint64_t others = 0 == wanted ? 0 : sift_signals(wanted, survey);
    for (posix_timer_t *timer = timers.all; NULL != timer; timer = timer->next) {
        if (is_covered(timer, survey)) {
            timer->has_namesake = 0 != (others & signal_bit_of(timer));
            (void) (timer->is_due && arm(timer));
        }
    }
    return wanted;
}

void timers_on_stop(void)
{
    if (NULL != timers.targets) {
        lock_timers();
        (void) look_at_timers((survey_t){.tid = (pid_t) RAW(SYS_gettid, 0)});
        unlock_timers();
    }
}

static void save_own_signals(uint64_t of_timers)
{
    sigset_t others;

    (void) sigfillset(&others);
    for (int signal = 1; signal < NSIG; signal++) {
        (void) (0 != (of_timers & task_signal_bit(signal)) && sigdelset(&others, signal));
    }
    pending_copy_own(&timers.own_signals, &others, kernel.pid);
}

static void save_posix_timers(bool disarms)
{
    const pid_t self = (pid_t) RAW(SYS_gettid, 0);
    const uint64_t wanted = look_at_timers((survey_t){self, .saves = true});

    for (posix_timer_t *timer = timers.all; NULL != timer; timer = timer->next) {
        attributes_t *notified =
            NULL == timer->notified ? NULL : threads_find(&program_threads, timer->notified->real);
        timer->is_set = timer->is_due || !is_zero(timer->left.it_value);
        if (NULL != notified && timer->is_set && !timer->has_namesake) {
            notified->pending_signals &= ~signal_bit_of(timer);
        }
        (void) (disarms && RAW(SYS_timer_settime, timer->real, 0, (long) &never));
    }
    if (disarms) {
        (void) sift_signals(wanted, (survey_t){self, .saves = true, .discards = true});
    } else {
        save_own_signals(wanted);
    }
}

void timers_save(bool disarms)
{
    static const struct itimerval off;
    const uint64_t all = UINT64_MAX;
    uint64_t mask = 0;

    for (target_t *target = timers.targets; NULL != target; target = target->next) {
        const attributes_t *found = threads_find(&program_threads, target->real);
        target->tid_field = NULL == found ? NULL : found->tid_field;
    }
    for (int i = 0; i < CPU_TIMERS; i++) {
        (void) (disarms ? RAW(SYS_setitimer, cpu_timers[i], (long) &off, (long) &timers.cpu_left[i])
                        : RAW(SYS_getitimer, cpu_timers[i], (long) &timers.cpu_left[i]));
    }
    (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &all, (long) &mask, sizeof mask);
    save_posix_timers(disarms);
    signals_save();
    (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &mask, 0, sizeof mask);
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
        result = arm(timer);
    }
    if (0 != result) {
        log_stop("cannot restore %s of the program's: %s.", phrase, strerror((int) -result));
    }
}

void timers_restore(void)
{
    pending_put_back(&timers.own_signals);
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
