/* A signal that is sent to the keeper alone must be forwarded to the worker. One that is sent to
 * the process group, as by mpirun or a terminal, or to each process in turn, as by Slurm, must not:
 * the worker has its own copy. The keeper cannot tell which it got, so it has a witness, a child
 * that nobody has a reason to signal by itself. The keeper holds each signal for a moment, and
 * forwards it unless the witness reports the same one from the same sender.
 *
 * The snapshot would not do as the witness, as it may be replaced while a sender works through its
 * list of processes. The signals that it gets stay blocked, and its forks do not inherit them. */
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "lib/base/descriptors.h"
#include "lib/base/list.h"
#include "lib/process/fork.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

/* The longest that a sender is taken to need to get from one process of a rank to another. */
enum { BROADCAST_MICROSECONDS = 500000 };

typedef struct {
    int signal;
    pid_t sender;
} arrival_t;

typedef struct {
    reprise_list_t link;
    arrival_t arrival;
    uint64_t expiry;
} held_t;

struct signals {
    const protected_rank_t *self;
    int fd;
    struct event *timer;
    signals_owner_t owner;

    pid_t witness;
    int reports[2];
    /* The signals that only the keeper, and that only the witness, has had so far, oldest first. */
    reprise_list_t unwitnessed, unclaimed;

    pid_t worker;        /* It is 0 while none is running. */
    sigset_t received;   /* The keeper got these for the present worker. */
    unsigned owed[NSIG]; /* These wait for the next. */
    int fatal_signal;    /* It ended the last worker before the keeper had had it. */
    uint64_t fatal_at;
};

static _Noreturn void bear_witness(pid_t keeper, int reports)
{
    process_title_t title;
    siginfo_t info;
    sigset_t all;

    process_tie_to(keeper);
    process_disguise("reprise-witness", &title);
    (void) dup2(reports, 0);
    reprise_close_from(1);
    (void) sigfillset(&all);
    for (;;) {
        if (sigwaitinfo(&all, &info) > 0) {
            const arrival_t arrival = {info.si_signo, info.si_pid};
            (void) !write(0, &arrival, sizeof arrival);
        }
    }
}

static void start_witness(signals_t *signals)
{
    signals->witness = system_must(process_fork(), "fork");
    if (0 == signals->witness) {
        bear_witness(signals->self->keeper, signals->reports[1]);
    }
}

signals_t *signals_prepare(const protected_rank_t *self, const sigset_t *early)
{
    signals_t *signals = reprise_must_have(calloc(1, sizeof *signals));

    signals->self = self;
    signals->received = *early;
    reprise_list_init(&signals->unwitnessed);
    reprise_list_init(&signals->unclaimed);
    system_must(pipe2(signals->reports, O_CLOEXEC | O_NONBLOCK), "make a pipe");
    start_witness(signals);
    return signals;
}

static void forward(signals_t *signals, int signal)
{
    if (0 == signals->worker) {
        signals->owed[signal]++;
        return;
    }
    supervisor_trace(signals->self, TRACE_STEPS, "keeper: sends signal %d to the worker", signal);
    if (SIGKILL == signal) {
        signals->self->page->killed_at = process_now();
    } else {
        (void) sigaddset(&signals->received, signal);
    }
    (void) kill(signals->worker, signal);
}

static held_t *held_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, held_t, link);
}

static void hold(reprise_list_t *list, arrival_t arrival)
{
    held_t *held = reprise_must_have(malloc(sizeof *held));

    *held = (held_t){.arrival = arrival, .expiry = process_now() + BROADCAST_MICROSECONDS};
    reprise_list_append(list, &held->link);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): it cannot see that unlinking an item changes the list
static void drop(reprise_list_t *link)
{
    reprise_list_remove(link);
    free(held_at(link));
}

static bool drop_match(reprise_list_t *list, arrival_t arrival)
{
    REPRISE_LIST_FOREACH (link, list) {
        const arrival_t other = held_at(link)->arrival;
        if (other.signal == arrival.signal && other.sender == arrival.sender) {
            drop(link);
            return true;
        }
    }
    return false;
}

static void note_witnessed(signals_t *signals, arrival_t arrival)
{
    if (!drop_match(&signals->unwitnessed, arrival)) {
        hold(&signals->unclaimed, arrival);
    }
    /* The kernel merges ordinary signals that are pending, so one report may stand for several. */
    while (arrival.signal < SIGRTMIN && drop_match(&signals->unwitnessed, arrival)) {
    }
}

static void note_received(signals_t *signals, arrival_t arrival)
{
    const bool killed_last_worker = arrival.signal == signals->fatal_signal &&
                                    process_now() - signals->fatal_at < BROADCAST_MICROSECONDS;
    const bool was_witnessed = drop_match(&signals->unclaimed, arrival);

    (void) sigaddset(&signals->received, arrival.signal);
    /* During a restart there is no worker that could have had a copy of its own. */
    if (0 == signals->self->page->worker || killed_last_worker) {
        forward(signals, arrival.signal);
    } else if (!was_witnessed) {
        hold(&signals->unwitnessed, arrival);
    }
}

static void collect(signals_t *signals)
{
    const uint64_t now = process_now();
    struct signalfd_siginfo info;
    arrival_t arrival;

    while (read(signals->fd, &info, sizeof info) == sizeof info) {
        if (signals->owner.own_signal == (int) info.ssi_signo) {
            signals->owner.take_own_signal(signals->owner.context);
        } else if (SIGCHLD != info.ssi_signo && (pid_t) info.ssi_pid != signals->self->keeper) {
            note_received(signals, (arrival_t){(int) info.ssi_signo, (pid_t) info.ssi_pid});
        }
    }
    while (read(signals->reports[0], &arrival, sizeof arrival) == sizeof arrival) {
        note_witnessed(signals, arrival);
    }
    REPRISE_LIST_FOREACH (link, &signals->unwitnessed) {
        if (held_at(link)->expiry <= now) {
            forward(signals, held_at(link)->arrival.signal);
            drop(link);
        }
    }
    REPRISE_LIST_FOREACH (link, &signals->unclaimed) {
        if (held_at(link)->expiry <= now) {
            drop(link);
        }
    }
    if (!reprise_list_is_empty(&signals->unwitnessed) ||
        !reprise_list_is_empty(&signals->unclaimed)) {
        system_set_timer(signals->timer, BROADCAST_MICROSECONDS / 10e6);
    }
}
// NOLINTEND(clang-analyzer-unix.Malloc)

static void on_activity(int fd, short what, void *argument)
{
    signals_t *signals = argument;

    (void) fd, (void) what;
    collect(signals);
    signals->owner.reap(signals->owner.context);
}

void signals_relay(signals_t *signals, struct event_base *base, signals_owner_t owner)
{
    sigset_t all;

    (void) sigfillset(&all);
    signals->fd = system_must(signalfd(-1, &all, SFD_NONBLOCK), "watch for signals");
    signals->owner = owner;
    signals->timer = reprise_must_have(evtimer_new(base, on_activity, signals));
    (void) system_watch(base, signals->fd, on_activity, signals);
    (void) system_watch(base, signals->reports[0], on_activity, signals);
}

void signals_note_worker(signals_t *signals, pid_t worker)
{
    signals->worker = worker;
    if (0 != signals->owed[SIGKILL]) {
        /* Any other signal would die with this worker, so those wait for the next. */
        signals->owed[SIGKILL] = 0;
        forward(signals, SIGKILL);
        return;
    }
    for (int signal = 1; signal < NSIG; signal++) {
        for (; signals->owed[signal] > 0; signals->owed[signal]--) {
            forward(signals, signal);
        }
    }
}

bool signals_note_worker_end(signals_t *signals, int signal)
{
    signals->worker = 0;
    /* A signal to the whole group may have ended the worker before the keeper read its own copy. */
    collect(signals);

    const bool was_received = 0 != signal && 1 == sigismember(&signals->received, signal);
    (void) sigemptyset(&signals->received);
    signals->fatal_signal = signal;
    signals->fatal_at = process_now();
    return was_received;
}

void signals_note_child_end(signals_t *signals, pid_t child)
{
    if (child == signals->witness) {
        start_witness(signals);
    }
}

void signals_kill_worker(signals_t *signals)
{
    forward(signals, SIGKILL);
}

void signals_close(signals_t *signals)
{
    (void) kill(signals->witness, SIGKILL);
    (void) waitpid(signals->witness, NULL, 0);
}
