#include "ompi/mca/vprotocol/pessimist/recovery/core/keeper.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/recovery/core/barrier.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/descriptors.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/faults.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/history.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/input.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/output.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/post.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/process.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/system.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/undo.h"

static struct {
    const family_t *family;
    family_page_t *page;
    const keeper_settings_t *settings;
    struct event_base *base;
    struct event *snapshot_timer, *failure_timer;
    char *card_path, *pid_path, *replay_command;

    pid_t snapshot, retired; /* 0 if there is none */
    bool snapshot_is_final;
    bool worker_is_running;
    sigset_t received;    /* since the worker started */
    sigset_t undelivered; /* because there was no worker */
    uint64_t failures_drawn;
    int crash_signal;
    uint64_t crash_call;
    int exit_status;
} keeper;

static void replace_file(const char *path, const void *bytes, size_t length)
{
    char *draft = system_format("%s.new", path);
    const int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0 || write(fd, bytes, length) != (ssize_t) length || 0 != rename(draft, path)) {
        reprise_warn("cannot write %s: %s. `reprise kill` may not find this rank.", path,
                     strerror(errno));
    }
    (void) close(fd);
    free(draft);
}

static void retire(pid_t snapshot)
{
    if (0 != keeper.retired) {
        (void) waitpid(keeper.retired, NULL, 0);
    }
    keeper.retired = snapshot;
    if (0 != snapshot) {
        (void) kill(snapshot, SIGKILL);
    }
}

/* Ends as the worker did, whose wait status is given. */
static _Noreturn void leave(int status)
{
    output_drain();
    retire(keeper.snapshot);
    retire(0);
    (void) unlink(keeper.card_path);
    (void) unlink(keeper.pid_path);
    undo_remove_journals(keeper.settings->directory, keeper.family->rank);

    if (keeper.page->finalized) {
        keeper.settings->take_leave();
    }
    if (WIFSIGNALED(status)) {
        sigset_t fatal;
        (void) sigemptyset(&fatal);
        (void) sigaddset(&fatal, WTERMSIG(status));
        (void) prctl(PR_SET_DUMPABLE, 0); /* the worker's core file is the one to keep */
        (void) signal(WTERMSIG(status), SIG_DFL);
        (void) raise(WTERMSIG(status));
        (void) sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    }
    _exit(WEXITSTATUS(status));
}

static void want_snapshot(void)
{
    keeper.page->snapshot_wanted = true;
    keeper.page->attention = true;
}

static void order_snapshot(family_order_t order)
{
    (void) sigqueue(keeper.snapshot, FAMILY_SIGNAL, (union sigval){.sival_int = order});
}

static void commit_snapshot(const letter_t *letter)
{
    const pid_t previous = keeper.snapshot;

    if (letter->from_incarnation != keeper.page->incarnation) {
        retire((pid_t) letter->value);
        return;
    }
    output_mark_snapshot();
    input_mark_snapshot();
    history_note_snapshot();
    keeper.snapshot = (pid_t) letter->value;
    order_snapshot(FAMILY_COMMITTED);
    retire(previous);
    if (keeper.settings->snapshot_seconds > 0) {
        /* However short the period, the program gets most of the time. */
        const double taken = (double) (process_now() - keeper.page->snapshot_begun) / 1e6;
        system_set_timer(keeper.snapshot_timer, fmax(keeper.settings->snapshot_seconds, 4 * taken));
    }
}

static void inject_failure(void)
{
    if (keeper.worker_is_running) {
        keeper.page->killed_at = process_now();
        (void) kill(keeper.page->worker, SIGKILL);
    } else {
        (void) sigaddset(&keeper.undelivered, SIGKILL);
    }
}

static void welcome_worker(void)
{
    const pid_t worker = keeper.page->worker;
    char *text = system_format("%d\n", worker);

    keeper.worker_is_running = true;
    output_note_worker(worker);
    replace_file(keeper.pid_path, text, strlen(text));
    free(text);
    for (int signal = 1; signal < NSIG; signal++) {
        if (1 == sigismember(&keeper.undelivered, signal)) {
            (void) kill(worker, signal);
        }
    }
    (void) sigemptyset(&keeper.undelivered);
}

static void receive(const letter_t *letter)
{
    switch (letter->kind) {
    case LETTER_SNAPSHOT_READY:
        commit_snapshot(letter);
        break;
    case LETTER_RUNNING:
        history_receive(letter);
        welcome_worker();
        break;
    case LETTER_CAUGHT_UP:
    case LETTER_RESENT:
        history_receive(letter);
        break;
    case LETTER_FINISHED:
        keeper.snapshot_is_final = 0 != letter->value;
        barrier_set_finished(true);
        break;
    case LETTER_SUBTREE_STATE:
    case LETTER_RELEASE:
        barrier_receive(letter);
        break;
    case LETTER_OBSTRUCTED:
        history_explain_obstacle(letter);
        break;
    case LETTER_KILL:
        inject_failure();
        break;
    default:
        break;
    }
}

/* SIGKILL comes from outside, so it says nothing about the place where it lands. */
static bool crashed_here_before(int signal)
{
    if (SIGKILL == signal) {
        return false;
    }
    const bool same = signal == keeper.crash_signal && keeper.page->calls == keeper.crash_call;
    keeper.crash_signal = signal;
    keeper.crash_call = keeper.page->calls;
    return same;
}

/* Returns why the rank must stay dead, or NULL. */
static const char *reason_to_give_up(int signal)
{
    if (crashed_here_before(signal)) {
        return "as it did before, so a restart would not help";
    }
    if (keeper.page->incarnation >= keeper.settings->most_restarts) {
        return "and has had all the restarts that --max-restarts allows";
    }
    if (0 == keeper.snapshot) {
        return "and its snapshot was killed too";
    }
    if (keeper.page->released && !keeper.snapshot_is_final) {
        return "after the other ranks had left, with no snapshot from as late as MPI_Finalize";
    }
    return NULL;
}

static _Noreturn void give_up(int status, const char *reason)
{
    history_save();
    reprise_warn("died of signal %d (%s) at event %" PRIu64 ", %s. %s\n   %s", WTERMSIG(status),
                 strsignal(WTERMSIG(status)), (uint64_t) keeper.page->event, reason,
                 keeper.page->trimmed ? "Snapshots have trimmed the log, so run the job under "
                                        "`reprise record`, and then debug this rank with"
                                      : "Debug it with",
                 keeper.replay_command);
    leave(status);
}

static void restart_worker(int status)
{
    family_page_t *page = keeper.page;
    const int signal = WTERMSIG(status);

    keeper.worker_is_running = false;
    output_roll_back();
    input_roll_back();
    history_note_failure(signal);
    const char *reason = reason_to_give_up(signal);
    if (NULL != reason) {
        give_up(status, reason);
    }
    reprise_warn("died of signal %d (%s) at event %" PRIu64 "; restarting from event %" PRIu64 ".",
                 signal, strsignal(signal), (uint64_t) page->event, history_snapshot_event());

    barrier_set_finished(keeper.snapshot_is_final);
    (void) sigemptyset(&keeper.received);
    page->most_calls = page->calls > page->most_calls ? page->calls : page->most_calls;
    page->event = history_snapshot_event();
    page->worker = 0;
    page->incarnation++;
    order_snapshot(FAMILY_RESTART);
    history_save();
}

static void on_worker_end(int status)
{
    post_collect();
    /* A signal from outside that ends the program is meant to end it. */
    if (WIFSIGNALED(status) && 1 != sigismember(&keeper.received, WTERMSIG(status))) {
        restart_worker(status);
        return;
    }
    keeper.worker_is_running = false;
    keeper.exit_status = status;
    (void) event_base_loopbreak(keeper.base);
}

static void on_snapshot_end(void)
{
    keeper.snapshot = 0;
    if (0 == keeper.page->worker) {
        give_up(SIGKILL, "and its snapshot could not restart it");
    }
    want_snapshot();
}

static void reap(void)
{
    int status = 0;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (child == keeper.page->worker) {
            on_worker_end(status);
        } else if (child == keeper.snapshot) {
            on_snapshot_end();
        } else if (child == keeper.retired) {
            keeper.retired = 0;
        }
    }
}

/* Terminals and launchers signal the whole process group, so the worker has had its own copy. */
static bool went_to_group(const struct signalfd_siginfo *info)
{
    if (SI_KERNEL == info->ssi_code) {
        return SIGALRM != info->ssi_signo;
    }
    return (pid_t) info->ssi_pid == getppid() && getpgrp() == getpid() &&
           NULL != getenv("OMPI_COMM_WORLD_SIZE");
}

static void forward(const struct signalfd_siginfo *info)
{
    const int signal = (int) info->ssi_signo;

    (void) sigaddset(&keeper.received, signal);
    if (!keeper.worker_is_running) {
        (void) sigaddset(&keeper.undelivered, signal);
    } else if (!went_to_group(info)) {
        (void) kill(keeper.page->worker, signal);
    }
}

static void on_signals(int fd, short what, void *unused)
{
    struct signalfd_siginfo info;

    (void) what, (void) unused;
    while (read(fd, &info, sizeof info) == sizeof info) {
        if (SIGCHLD != info.ssi_signo && (pid_t) info.ssi_pid != getpid()) {
            forward(&info);
        }
    }
    reap();
}

static void on_snapshot_due(int fd, short what, void *unused)
{
    (void) fd, (void) what, (void) unused;
    if (keeper.page->event != history_snapshot_event()) {
        want_snapshot();
    }
    system_set_timer(keeper.snapshot_timer, keeper.settings->snapshot_seconds);
}

static void plan_failure(void)
{
    const double mean = keeper.settings->failure_seconds * keeper.family->size;
    system_set_timer(
        keeper.failure_timer,
        mean * faults_draw(keeper.settings->seed, keeper.family->rank, keeper.failures_drawn++));
}

static void on_failure_due(int fd, short what, void *unused)
{
    (void) fd, (void) what, (void) unused;
    inject_failure();
    plan_failure();
}

static char *describe_replay(void)
{
    char *command = NULL;
    size_t length = 0;
    FILE *line = reprise_must_have(open_memstream(&command, &length));

    (void) fputs(" reprise replay -d", line);
    process_quote(line, keeper.settings->directory);
    (void) fprintf(line, " --rank %d gdb --args", keeper.family->rank);
    process_quote_command(line);
    return reprise_must_have(0 == fclose(line) ? command : NULL);
}

static void allow_many_connections(void)
{
    struct rlimit files;
    if (0 == getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        (void) setrlimit(RLIMIT_NOFILE, &files);
    }
}

static _Noreturn void keep(const family_t *family, const keeper_settings_t *settings,
                           const sigset_t *signals)
{
    keeper.family = family;
    keeper.page = family->page;
    keeper.settings = settings;
    keeper.replay_command = describe_replay();
    keeper.card_path = system_format(CARD_PATH, settings->directory, family->rank);
    keeper.pid_path = system_format(CARD_PID_PATH, settings->directory, family->rank);
    process_disguise("reprise-keeper");
    descriptors_drop_connections();
    allow_many_connections();

    struct event_base *base = keeper.base = reprise_must_have(event_base_new());
    const int signal_fd = system_must(signalfd(-1, signals, SFD_NONBLOCK), "watch for signals");
    (void) system_watch(base, signal_fd, on_signals, NULL);
    keeper.snapshot_timer = reprise_must_have(evtimer_new(base, on_snapshot_due, NULL));
    keeper.failure_timer = reprise_must_have(evtimer_new(base, on_failure_due, NULL));
    if (settings->failure_seconds > 0) {
        plan_failure();
    }
    output_relay(base, settings->host, settings->process_name);
    input_relay(base);
    history_open(family, settings->directory);
    post_open(base, family, settings->listener, settings->cards, receive);
    barrier_open(family);
    replace_file(keeper.card_path, &settings->cards[family->rank], sizeof(card_t));

    (void) event_base_dispatch(base);
    while (keeper.page->released && post_is_sending()) {
        (void) event_base_loop(base, EVLOOP_ONCE);
    }
    leave(keeper.exit_status);
}

void keeper_split(family_t *family, const keeper_settings_t *settings)
{
    struct sigaction program_action;
    sigset_t program_mask;
    sigset_t all;
    int sockets[2];

    void *page =
        mmap(NULL, sizeof *family->page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    family->page = reprise_must_have(MAP_FAILED == page ? NULL : page);
    family->keeper = getpid();
    system_must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), "make a socket");
    family->keeper_socket = sockets[0];
    family->worker_socket = sockets[1];
    output_prepare();
    input_prepare();

    (void) sigfillset(&all);
    (void) sigprocmask(SIG_SETMASK, &all, &program_mask);
    (void) sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &program_action);
    system_must(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt processes");
    const pid_t worker = system_must(fork(), "fork");
    if (0 != worker) {
        family->page->worker = worker;
        keep(family, settings, &all);
    }

    process_tie_to(family->keeper);
    (void) close(family->keeper_socket);
    (void) close(settings->listener);
    output_redirect();
    input_redirect();
    (void) sigaction(SIGCHLD, &program_action, NULL);
    (void) sigprocmask(SIG_SETMASK, &program_mask, NULL);
}
