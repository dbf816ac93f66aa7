/* A caught signal is a determinant too. Our handler only notes it in shared memory, where a kill
 * cannot lose it. The program's handler runs at the next logged call or the next return from MPI,
 * and the log says where. If neither comes soon, a timer runs it wherever the program is.
 *
 * Signals that the program sends itself, and those of faults and profilers, go straight through. */
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>

#include "lib/kernel/callers.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/machine.h"

enum { LONGEST_DELAY_NANOSECONDS = 100000000, RETRY_NANOSECONDS = 1000000, FIRST_REALTIME = 34 };

static struct {
    machine_action_t actions[NSIG]; /* the program's */
    bool is_wrapped[NSIG];
    unsigned delivered[NSIG];
    unsigned received_at_snapshot[NSIG];
    atomic_bool may_be_due;
    bool interrupts_calls;
    int reserved;                 /* or 0 */
    machine_action_t if_released; /* what would be installed for that */

    int timer, timer_signal;
    pid_t timer_owner;
    volatile sig_atomic_t is_timer_set;

    /* The alarm, which a fork does not inherit. */
    uint64_t deadline;
    struct timeval interval;
    unsigned alarms_before;
} signals;

static uint64_t bit_of(int signal)
{
    return (uint64_t) 1 << (signal - 1);
}

static bool is_asynchronous(int signal)
{
    const uint64_t others = bit_of(SIGSEGV) | bit_of(SIGBUS) | bit_of(SIGFPE) | bit_of(SIGILL) |
                            bit_of(SIGTRAP) | bit_of(SIGSYS) | bit_of(SIGABRT) | bit_of(SIGPROF) |
                            bit_of(SIGVTALRM);
    return 0 == (others & bit_of(signal)) && (signal <= SIGSYS || signal >= FIRST_REALTIME);
}

static void set_timer(long nanoseconds)
{
    const struct itimerspec delay = {.it_value.tv_nsec = nanoseconds};
    signals.is_timer_set = 0 != nanoseconds;
    (void) RAW(SYS_timer_settime, signals.timer, 0, (long) &delay);
}

/* The timer borrows the signal, since any other might be the program's too. */
static void start_timer(int signal)
{
    const pid_t self = kernel_real_pid();

    if (self == signals.timer_owner && signals.is_timer_set) {
        return;
    }
    if (self != signals.timer_owner || signal != signals.timer_signal) {
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                                 .sigev_signo = signal,
                                 .sigev_value.sival_ptr = &signals};
        event._sigev_un._tid = kernel.main_thread;
        if (self == signals.timer_owner) {
            (void) RAW(SYS_timer_delete, signals.timer);
        }
        (void) RAW(SYS_timer_create, CLOCK_MONOTONIC, (long) &event, (long) &signals.timer);
        signals.timer_owner = self;
        signals.timer_signal = signal;
    }
    set_timer(LONGEST_DELAY_NANOSECONDS);
}

static void stop_timer(void)
{
    if (signals.is_timer_set && kernel_real_pid() == signals.timer_owner) {
        set_timer(0);
    }
}

static void run_handler(int signal, siginfo_t *information, void *context)
{
    const machine_action_t action = signals.actions[signal];

    if (!signals.is_wrapped[signal]) {
        return;
    }
    if (0 != (action.flags & SA_RESETHAND)) {
        (void) signals_set_action(&(call_t){.arguments = {signal, (long) &(machine_action_t){0}}});
    }
    const bool was_starting_mpi = thread.is_starting_mpi;
    thread.is_starting_mpi = false;
    action.handler(signal, information, context);
    thread.is_starting_mpi = was_starting_mpi;
    signals.interrupts_calls = 0 == (action.flags & SA_RESTART);
}

static bool is_pending(int signal)
{
    return signals.is_wrapped[signal] &&
           (int) (kernel.shared->signals_received[signal] - signals.delivered[signal]) > 0;
}

static const logged_t *next_logged(void)
{
    const logged_t *next = kernel_is_replay() || repeat_has_records() ? records_peek(0) : NULL;
    return NULL != next && KERNEL_SIGNAL == next->record->number ? next : NULL;
}

static void want_delivery(void)
{
    signals.may_be_due = true;
    if (thread.is_main && kernel.is_attached) {
        kernel.host.want_attention();
    }
}

void signals_look_ahead(void)
{
    const logged_t *next = next_logged();

    if (NULL != next) {
        const int signal = (int) (next->record->result % NSIG);
        want_delivery();
        if (KERNEL_AT_ONCE == next->record->content && kernel_age(next->record) >= 0 &&
            signals.is_wrapped[signal]) {
            start_timer(signal);
        }
    }
}

static int take_logged(kernel_delivery_t place, siginfo_t *information)
{
    const logged_t *next = next_logged();
    const int32_t age = NULL == next ? -1 : kernel_age(next->record);

    if (age < 0 || (0 == age && KERNEL_BEFORE_CALL != place && place != next->record->content)) {
        return 0;
    }
    const int signal = (int) (next->record->result % NSIG);
    memcpy(information, next->record + 1, sizeof *information);
    signals.delivered[signal] += !kernel_is_replay();
    records_use(records_peek(0));
    repeat_advance();
    return signal;
}

static int take_new(kernel_delivery_t place, uint64_t blocked, siginfo_t *information)
{
    for (int signal = 1; signal < NSIG && !repeat_is_under_way(); signal++) {
        if (is_pending(signal) && 0 == (blocked & bit_of(signal))) {
            signals.delivered[signal]++;
            *information = kernel.shared->signal_information[signal];
            if (!kernel_is_replay()) {
                record_append(
                    (kernel_record_t){.number = KERNEL_SIGNAL, .result = signal, .content = place},
                    information, sizeof *information);
            }
            return signal;
        }
    }
    return 0;
}

/* Sees to it that whatever is left gets its turn. */
static void plan_next_delivery(void)
{
    signals.may_be_due = false;
    for (int signal = 1; signal < NSIG; signal++) {
        if (is_pending(signal)) {
            want_delivery();
            start_timer(signal);
        }
    }
    signals_look_ahead();
}

/* `logged_as` differs from `place` for a timer that has interrupted an MPI call. */
static void deliver(kernel_delivery_t place, kernel_delivery_t logged_as, uint64_t blocked,
                    void *context)
{
    for (;;) {
        siginfo_t information;
        uint64_t mask = 0;

        kernel_lock();
        int signal = take_logged(place, &information);
        signal = 0 != signal ? signal : take_new(logged_as, blocked, &information);
        if (0 != signal) {
            stop_timer();
        }
        plan_next_delivery();
        kernel_unlock();
        if (0 == signal) {
            return;
        }
        const machine_action_t *action = &signals.actions[signal];
        const uint64_t more =
            action->mask | (0 != (action->flags & SA_NODEFER) ? 0 : bit_of(signal));
        (void) RAW(SYS_rt_sigprocmask, SIG_BLOCK, (long) &more, (long) &mask, sizeof mask);
        run_handler(signal, &information, context);
        (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &mask, 0, sizeof mask);
    }
}

void signals_deliver(kernel_delivery_t place, bool takes_new)
{
    if (atomic_load_explicit(&signals.may_be_due, memory_order_relaxed) && thread.is_main) {
        uint64_t blocked = UINT64_MAX;
        ucontext_t context = {0};
        if (takes_new) {
            (void) RAW(SYS_rt_sigprocmask, SIG_BLOCK, 0, (long) &blocked, sizeof blocked);
        }
        deliver(place, place, blocked, &context);
    }
}

bool signals_may_be_due(void)
{
    return atomic_load_explicit(&signals.may_be_due, memory_order_relaxed);
}

/* A handler that prints must not run where a stream is half way through flushing its buffer. And a
 * call that waits for a signal needs it to come during the wait, which the timer sees to. */
void signals_deliver_before(const call_t *call)
{
    if (signals_may_be_due() && thread.is_main) {
        signals_deliver(KERNEL_BEFORE_CALL,
                        !call_awaits_signal(call) &&
                            (call->syscall->may_block ||
                             (NULL != call->frame && callers_call_directly(call->frame->resume))));
    }
}

/* The signal is counted here. The one that is sent only wakes the worker, as its timer would. */
void signals_pass_on(const siginfo_t *information)
{
    const int signal = information->si_signo;
    siginfo_t ended = {0};

    if (0 != (kernel.shared->signals_caught & bit_of(signal))) {
        kernel.shared->signal_information[signal] = *information;
        kernel.shared->signals_received[signal]++;
        if (0 == waitid(P_PID, (id_t) kernel.shared->worker, &ended, WEXITED | WNOHANG | WNOWAIT)) {
            (void) sigqueue(kernel.shared->worker, signal, (union sigval){.sival_ptr = &signals});
        }
    }
}

static void deliver_in_handler(int signal, ucontext_t *context)
{
    uint64_t blocked = 0;

    if (thread.is_waiting) {
        thread.is_waiting = false;
        deliver(KERNEL_BEFORE_CALL, KERNEL_BEFORE_CALL, ~bit_of(signal), context);
        thread.is_waiting = true;
        return;
    }
    const bool is_in_program =
        callers_include_program((const void *) machine_program_counter(context), NULL);
    memcpy(&blocked, &context->uc_sigmask, sizeof blocked);
    deliver(KERNEL_AT_ONCE, is_in_program ? KERNEL_AT_ONCE : KERNEL_AFTER_MPI_CALL, blocked,
            context);
}

static void on_signal(int signal, siginfo_t *information, void *context)
{
    const bool is_timer = (SI_TIMER == information->si_code || SI_QUEUE == information->si_code) &&
                          &signals == information->si_value.sival_ptr;
    /* sigqueue names its sender itself, by the id that the program knows. */
    const bool is_own = information->si_code <= 0 && SI_TIMER != information->si_code &&
                        (kernel_real_pid() == information->si_pid ||
                         (SI_QUEUE == information->si_code && kernel.pid == information->si_pid));
    const bool is_on_other_thread = !thread.is_main && !thread.is_runtime;

    if (ROLE_RANK != kernel.role ||
        (!thread.is_inside && !is_timer && (is_own || is_on_other_thread))) {
        /* The handler may never return to the call. */
        const bool was_waiting = thread.is_waiting;
        thread.is_waiting = false;
        if (ROLE_RANK == kernel.role && !is_own) {
            kernel_lock();
            record_unlogged("a signal that another thread than the main one caught");
            kernel_unlock();
        }
        run_handler(signal, information, context);
        thread.is_waiting = was_waiting;
        return;
    }
    const int program_errno = errno;
    signals.interrupts_calls = false;
    if (is_timer) {
        signals.is_timer_set = false;
    } else {
        kernel.shared->signal_information[signal] = *information;
        kernel.shared->signals_received[signal]++;
    }
    if (thread.is_main && !thread.is_inside && (is_timer || thread.is_waiting)) {
        deliver_in_handler(signal, context);
    } else {
        want_delivery();
        start_timer(signal);
        if (is_timer) {
            set_timer(RETRY_NANOSECONDS);
        }
    }
    errno = program_errno;
}

bool signals_restart_calls(void)
{
    return !signals.interrupts_calls;
}

static long install(int signal, const machine_action_t *action, machine_action_t *old)
{
    if (signal != signals.reserved) {
        return RAW(SYS_rt_sigaction, signal, (long) action, (long) old, sizeof action->mask);
    }
    if (NULL != old) {
        *old = signals.if_released;
    }
    signals.if_released = NULL == action ? signals.if_released : *action;
    return 0;
}

void signals_reserve(int signal)
{
    const int earlier = signals.reserved;

    signals.reserved = 0;
    (void) (0 != earlier && install(earlier, &signals.if_released, NULL));
    (void) (0 != signal && install(signal, &(machine_action_t){.handler = (void *) SIG_IGN},
                                   &signals.if_released));
    signals.reserved = signal;
}

void signals_arrive(int64_t leap)
{
    for (int signal = 1; signal < NSIG; signal++) {
        kernel.shared->signals_received[signal] = signals.delivered[signal];
    }
    signals.timer_owner = 0;
    if (0 != signals.deadline) {
        const int64_t deadline = (int64_t) signals.deadline + leap;
        signals.deadline = deadline > 0 ? (uint64_t) deadline : 1;
    }
}

long signals_set_action(call_t *call)
{
    const int signal = (int) call->arguments[0];
    const machine_action_t *wanted = (const machine_action_t *) call->arguments[1];
    machine_action_t *old = (machine_action_t *) call->arguments[2];

    if (signal < 1 || signal >= NSIG || !is_asynchronous(signal)) {
        return call_make(call);
    }
    const machine_action_t previous = signals.actions[signal];
    machine_action_t installed = {0};
    if (NULL != wanted) {
        installed = signals.actions[signal] = *wanted;
        signals.is_wrapped[signal] = (uintptr_t) wanted->handler > (uintptr_t) SIG_IGN &&
                                     callers_is_program_code((const void *) wanted->handler);
        if (signals.is_wrapped[signal]) {
            installed.handler = on_signal;
            installed.flags = (installed.flags | SA_SIGINFO) & ~(unsigned long) SA_RESETHAND;
            kernel.shared->signals_caught |= bit_of(signal);
            signals.may_be_due = true;
        } else if (ROLE_RANK == kernel.role) {
            kernel.shared->signals_caught &= ~bit_of(signal);
            if (signal == signals.timer_signal) {
                stop_timer();
            }
        }
    }
    const long result = install(signal, NULL == wanted ? NULL : &installed, old);
    if (0 == result && NULL != old && on_signal == old->handler) {
        *old = previous;
    }
    return result;
}

void signals_save(void)
{
    for (int signal = 1; signal < NSIG; signal++) {
        signals.received_at_snapshot[signal] = kernel.shared->signals_received[signal];
    }
}

/* A signal may come before the repeat has got to where the program installs its handler. */
void signals_restart(void)
{
    const struct sigaction action = {.sa_sigaction = on_signal,
                                     .sa_flags = SA_SIGINFO | SA_RESTART};

    for (int signal = 1; signal < NSIG; signal++) {
        if (0 != (kernel.shared->signals_caught & bit_of(signal)) && !signals.is_wrapped[signal]) {
            (void) sigaction(signal, &action, NULL);
        }
    }
}

/* A signal from outside must be handled again. Those that the undone history brought about must
 * not. */
void signals_roll_back(void)
{
    static const int own[] = {SIGALRM, SIGCHLD, SIGPIPE};

    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        kernel.shared->signals_received[own[i]] = signals.delivered[own[i]];
    }
    for (int signal = 1; signal < NSIG; signal++) {
        if (SI_TIMER == kernel.shared->signal_information[signal].si_code) {
            kernel.shared->signals_received[signal] = signals.received_at_snapshot[signal];
        }
    }
    signals_catch_up();
}

static long set_alarm(call_t *call)
{
    const long result = reprise_syscall(call->number, call->arguments);
    struct itimerval left = {0};

    (void) RAW(SYS_getitimer, ITIMER_REAL, (long) &left);
    const uint64_t delay = (uint64_t) left.it_value.tv_sec * REPRISE_NANOSECONDS +
                           (uint64_t) left.it_value.tv_usec * 1000;
    call->content = 0 == delay ? 0 : (uint64_t) reprise_raw_clock(CLOCK_MONOTONIC) + delay;
    return result;
}

long signals_set_timer(call_t *call)
{
    const bool is_alarm = OLD_alarm == call->number;
    const struct itimerval *wanted = is_alarm ? NULL : (struct itimerval *) call->arguments[1];
    const struct timeval interval = NULL == wanted ? (struct timeval){0} : wanted->it_interval;
    const bool is_repeated = repeat_has_records();

    if (!is_alarm && ITIMER_REAL != (int) call->arguments[0]) {
        return call_make(call);
    }
    signals.deadline = 0;
    call->make = set_alarm;
    const long result = dispatch(call);
    signals.deadline = call->content;
    signals.interval = interval;
    signals.alarms_before = signals.delivered[SIGALRM];
    if (is_repeated && !repeat_has_records()) {
        signals_catch_up();
    }
    return result;
}

void signals_catch_up(void)
{
    const bool has_rung = kernel.shared->signals_received[SIGALRM] != signals.alarms_before;
    const uint64_t time = (uint64_t) reprise_raw_clock(CLOCK_MONOTONIC);
    const uint64_t left = signals.deadline > time + 1000 ? signals.deadline - time : 1000;
    struct itimerval alarm = {
        signals.interval,
        {(time_t) (left / REPRISE_NANOSECONDS), (long) (left % REPRISE_NANOSECONDS / 1000)}};

    if (has_rung) {
        alarm.it_value = signals.interval;
    }
    if (0 != signals.deadline) {
        (void) RAW(SYS_setitimer, ITIMER_REAL, (long) &alarm);
    }
    want_delivery();
}
