#include "lib/process/pending.h"

#include <stdlib.h>
#include <sys/syscall.h>

#include "lib/process/machine.h"
#include "lib/process/tasks.h"

typedef struct pending_signal {
    siginfo_t information;
    bool is_threads;
} pending_signal_t;

/* Linux hands out a thread's own before its process's. */
static bool take(int signal, pending_signal_t *taken)
{
    const uint64_t wanted = task_signal_bit(signal);
    const struct timespec at_once = {0};
    uint64_t own = 0;

    (void) task_pending_signals((pid_t) RAW(SYS_gettid, 0), &own);
    taken->is_threads = 0 != (own & wanted);
    return signal == RAW(SYS_rt_sigtimedwait, (long) &wanted, (long) &taken->information,
                         (long) &at_once, sizeof wanted);
}

static void take_all(int signal, pending_t *pending)
{
    for (;;) {
        pending_signal_t *items = reallocarray(pending->items, pending->count + 1, sizeof *items);
        pending->items = NULL == items ? pending->items : items;
        if (NULL == items || !take(signal, &items[pending->count])) {
            return;
        }
        pending->count++;
        (void) sigaddset(&pending->numbers, signal);
    }
}

pending_t pending_take(const sigset_t *wanted)
{
    pending_t pending = {.process = (pid_t) RAW(SYS_getpid, 0)};
    uint64_t waiting = 0;

    (void) sigemptyset(&pending.numbers);
    (void) RAW(SYS_rt_sigpending, (long) &waiting, sizeof waiting);
    for (int signal = 1; signal < NSIG; signal++) {
        if (0 != (waiting & task_signal_bit(signal)) && 1 == sigismember(wanted, signal)) {
            take_all(signal, &pending);
        }
    }
    return pending;
}

static bool is_own(const pending_t *pending, const siginfo_t *signal)
{
    const int code = signal->si_code;
    return (SI_USER == code || SI_TKILL == code || SI_QUEUE == code) &&
           pending->process == signal->si_pid;
}

/* Only a signal to the caller's own id may keep its origin, so that id also names the process. */
static void send_again(const pending_t *pending)
{
    const pid_t process = (pid_t) RAW(SYS_getpid, 0);
    const pid_t self = (pid_t) RAW(SYS_gettid, 0);

    for (size_t i = 0; i < pending->count; i++) {
        siginfo_t one = pending->items[i].information;
        if (is_own(pending, &one)) {
            one.si_pid = process;
        }
        (void) (pending->items[i].is_threads
                    ? RAW(SYS_rt_tgsigqueueinfo, process, self, one.si_signo, (long) &one)
                    : RAW(SYS_rt_sigqueueinfo, self, one.si_signo, (long) &one));
    }
}

void pending_put_back(pending_t *pending)
{
    send_again(pending);
    free(pending->items);
    *pending = (pending_t){0};
}

void pending_copy_own(pending_t *pending, const sigset_t *wanted, pid_t alias)
{
    const pending_t all = pending_take(wanted);

    send_again(&all);
    free(pending->items);
    *pending = (pending_t){.items = all.items, .process = all.process};
    for (size_t i = 0; i < all.count; i++) {
        const siginfo_t *one = &all.items[i].information;
        if (is_own(&all, one) || (SI_QUEUE == one->si_code && alias == one->si_pid)) {
            (void) sigaddset(&pending->numbers, one->si_signo);
            pending->items[pending->count++] = all.items[i];
        }
    }
}
