#include "lib/supervisor/keeper.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/log/error.h"
#include "lib/log/paths.h"
#include "lib/process/fork.h"
#include "lib/process/memory.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "lib/undo/undo.h"

typedef struct {
    const protected_rank_t *self;
    const keeper_settings_t *settings;
    protocol_t protocol;
    transport_t *transport;
    signals_t *signals;
    schedule_t *schedule;
    save_plan_t *save_plan; /* Only the root has one. */
    saving_t *saving;
    failure_log_t *failures;
    output_t *output;
    room_t room;

    char *endpoint_path, *pid_path;
    pid_t discarded;    /* A snapshot that has been killed but not yet reaped, or 0. */
    unsigned rollbacks; /* As of the last restart. */
    bool has_committed;
    bool worker_has_exited;
    int exit_status;
} keeper_t;

static void replace_file(const char *path, const void *bytes, size_t length)
{
    const int error = log_replace_bytes(path, bytes, length);

    if (0 != error) {
        reprise_warn("cannot write %s: %s. `reprise kill` may not find this rank.", path,
                     strerror(error));
    }
}

/* Waits for the one before, so that dying snapshots and their memory cannot pile up. With a
 * `snapshot` of 0 it only waits. */
static void discard_snapshot(void *context, pid_t snapshot)
{
    keeper_t *keeper = context;

    if (0 != keeper->discarded) {
        (void) waitpid(keeper->discarded, NULL, 0);
    }
    keeper->discarded = snapshot;
    if (0 != snapshot) {
        saving_await_writer(keeper->saving, snapshot);
        (void) kill(snapshot, SIGKILL);
    }
}

/* Ends as the worker did, whose wait status is given. */
static _Noreturn void leave(keeper_t *keeper, int status)
{
    output_finish(keeper->output);
    failure_log_note_usage(keeper->failures, true);
    discard_snapshot(keeper, keeper->protocol.candidate.pid);
    discard_snapshot(keeper, keeper->protocol.snapshot.pid);
    discard_snapshot(keeper, 0);
    signals_close(keeper->signals);
    (void) unlink(keeper->pid_path);
    saving_close(keeper->saving, keeper->self->page->released && 0 == status);
    (void) unlink(keeper->endpoint_path);

    if (keeper->self->page->finalized || keeper->self->page->has_stopped) {
        keeper->settings->take_leave();
    }
    if (WIFSIGNALED(status)) {
        sigset_t fatal;
        (void) sigemptyset(&fatal);
        (void) sigaddset(&fatal, WTERMSIG(status));
        (void) prctl(PR_SET_DUMPABLE, 0); /* The worker's core file is the one to keep. */
        (void) signal(WTERMSIG(status), SIG_DFL);
        (void) raise(WTERMSIG(status));
        (void) sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    }
    _exit(WEXITSTATUS(status));
}

static void send_message(void *context, const control_message_t *message)
{
    const keeper_t *keeper = context;
    transport_send(keeper->transport, message);
}

static void check_room(keeper_t *keeper)
{
    const control_message_t message = {.kind = CONTROL_SHORT_OF_MEMORY,
                                       .from = keeper->self->rank,
                                       .to = 0,
                                       .value = room_shortage(&keeper->room)};
    if (0 != message.value) {
        transport_send(keeper->transport, &message);
    }
}

static uint64_t now(void *context)
{
    (void) context;
    return process_now();
}

static void wait_for_others(void *context, uint64_t patience_us)
{
    const keeper_t *keeper = context;
    schedule_wait_for_others(keeper->schedule, patience_us);
}

static uint64_t estimate_copy(void *context, pid_t snapshot)
{
    (void) context;
    return memory_copy_us(snapshot);
}

static void commit_snapshot(void *context, pid_t snapshot)
{
    keeper_t *keeper = context;

    if (0 != snapshot) {
        room_note_snapshot(&keeper->room, snapshot);
    }
    output_mark_snapshot(keeper->output);
    failure_log_note_snapshot(keeper->failures);
    saving_note_commit(keeper->saving, snapshot);
    keeper->has_committed = true;
}

/* The worker need not stand still for this. */
static void follow_up_commit(keeper_t *keeper)
{
    keeper->has_committed = false;
    saving_tidy_journals(keeper->saving);
    failure_log_note_usage(keeper->failures, false);
    check_room(keeper);
    /* Nothing will restart from it, and it would come to hold a copy of all the worker's memory. */
    if (keeper->settings->only_records) {
        discard_snapshot(keeper, keeper->protocol.snapshot.pid);
        keeper->protocol.snapshot.pid = 0;
    }
}

static void wake_worker(void *context)
{
    const keeper_t *keeper = context;
    (void) syscall(SYS_futex, &keeper->self->page->decided_round, FUTEX_WAKE, 1);
}

static void kill_worker(void *context)
{
    const keeper_t *keeper = context;
    const pid_t worker = keeper->self->page->worker;

    /* The pid of one that has exited by itself may be another process's by now. */
    if (0 != worker && !keeper->worker_has_exited) {
        (void) kill(worker, SIGKILL);
    }
}

static void restart(void *context, pid_t snapshot)
{
    keeper_t *keeper = context;
    const bool is_alone = keeper->rollbacks == keeper->self->page->rollbacks;

    keeper->rollbacks = keeper->self->page->rollbacks;
    output_roll_back(keeper->output);
    (void) kill(snapshot, RESTART_SIGNAL);
    failure_log_announce_restart(keeper->failures, keeper->protocol.snapshot.event,
                                 is_alone ? NULL : &keeper->protocol.round.order.cause);
}

static void object(keeper_t *keeper, const char *objection)
{
    output_drain(keeper->output);
    failure_log_explain_objection(keeper->failures, &keeper->protocol.round.order.cause, objection,
                                  keeper->settings->is_forced);
    if (!keeper->settings->is_forced) {
        leave(keeper, W_EXITCODE(EXIT_FAILURE, 0));
    }
}

static void check_rollback(void *context)
{
    keeper_t *keeper = context;
    log_error_t error;

    keeper->settings->end_helper();
    const char *effect = keeper->settings->irreversible(keeper->self->page->checkpoint);
    if (NULL != effect) {
        char *objection = log_format("this rank cannot take back %s.", effect);
        object(keeper, objection);
        free(objection);
    }
    if (!undo_check(keeper->settings->directory, keeper->self->page->checkpoint, &error)) {
        object(keeper, error.text);
    }
}

static void restore_files(void *context)
{
    keeper_t *keeper = context;
    log_error_t error;

    saving_roll_back(keeper->saving);
    if (!undo_roll_back(keeper->settings->directory, keeper->self->page->checkpoint,
                        keeper->self->page->outlives_launch, &error)) {
        reprise_warn("cannot put the job's files back: %s The job stops.", error.text);
        leave(keeper, W_EXITCODE(EXIT_FAILURE, 0));
    }
}

static _Noreturn void give_up(void *context, const char *reason)
{
    keeper_t *keeper = context;
    const int signal = failure_log_last_signal(keeper->failures);

    output_finish(keeper->output);
    failure_log_explain_loss(keeper->failures, reason, saving_replay_start(keeper->saving));
    leave(keeper, W_EXITCODE(0 == signal ? EXIT_FAILURE : 0, signal));
}

static void stop_job(void *context)
{
    keeper_t *keeper = context;

    keeper->self->page->has_stopped = true;
    keeper->worker_has_exited = true;
    keeper->exit_status = W_EXITCODE(SAVED_STATUS, 0);
}

static void save_and_stop(void *context)
{
    const keeper_t *keeper = context;
    saving_request(keeper->saving, SAVE_AND_STOP);
}

static void save_for_replay(void *context)
{
    const keeper_t *keeper = context;
    saving_for_replay(keeper->saving);
}

static void want_checkpoint(void *context, wish_t wish)
{
    const keeper_t *keeper = context;

    if (WISH_SOON == wish) {
        save_plan_note_effect(keeper->save_plan);
    }
    schedule_plan_checkpoint(keeper->schedule);
}

static void note_outcome(void *context, outcome_t outcome, cost_t cost)
{
    const keeper_t *keeper = context;

    if (OUTCOME_COMMITTED == outcome) {
        failure_log_note_cost(keeper->failures, cost);
    }
    schedule_note_outcome(keeper->schedule, outcome, cost);
    save_plan_pursue(keeper->save_plan);
}

static void welcome_worker(const keeper_t *keeper)
{
    const pid_t worker = keeper->self->page->worker;
    char *text = log_format("%d\n", worker);

    room_note_worker(worker);
    output_note_worker(keeper->output, worker);
    replace_file(keeper->pid_path, text, strlen(text));
    free(text);
    signals_note_worker(keeper->signals, worker);
}

static void receive(void *context, const control_message_t *message)
{
    keeper_t *keeper = context;

    switch (message->kind) {
    case CONTROL_RUNNING:
        failure_log_receive(keeper->failures, message);
        welcome_worker(keeper);
        protocol_receive(&keeper->protocol, message);
        break;
    case CONTROL_CAUGHT_UP:
        failure_log_receive(keeper->failures, message);
        protocol_receive(&keeper->protocol, message);
        break;
    case CONTROL_RESENT:
        failure_log_receive(keeper->failures, message);
        break;
    case CONTROL_OBSTRUCTED:
        failure_log_explain_obstacle(keeper->failures, message);
        break;
    case CONTROL_SHORT_OF_MEMORY:
        failure_log_explain_shortage(keeper->failures, message);
        break;
    case CONTROL_SAVE_WANTED:
    case CONTROL_SAVE_REPORT:
    case CONTROL_SAVE_ENDED:
    case CONTROL_SAVE_FOR_REPLAY:
    case CONTROL_SAVED_FOR_REPLAY:
        saving_receive(keeper->saving, message);
        break;
    case CONTROL_KILL:
        signals_kill_worker(keeper->signals);
        break;
    default:
        protocol_receive(&keeper->protocol, message);
        break;
    }
}

static void on_worker_end(keeper_t *keeper, int status)
{
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    /* A signal that was sent to the rank, and not to its worker alone, is meant to end it. */
    if (signals_note_worker_end(keeper->signals, signal) || 0 == signal) {
        keeper->worker_has_exited = true;
        keeper->exit_status = status;
        return;
    }
    const uint64_t killed_at = atomic_exchange(&keeper->self->page->killed_at, 0);
    const bool is_failure = protocol_is_failure(&keeper->protocol, signal, 0 != killed_at);
    output_drain(keeper->output);
    failure_log_add(keeper->failures, is_failure ? signal : 0, killed_at,
                    keeper->protocol.snapshot.event);
    protocol_worker_died(&keeper->protocol, signal, 0 != killed_at);
}

static void reap(void *context)
{
    keeper_t *keeper = context;
    int status = 0;

    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        /* What the child said must be acted on before its death is. */
        transport_collect(keeper->transport);
        if (saving_note_child_end(keeper->saving, child)) {
            continue;
        }
        if (child == keeper->self->page->worker) {
            on_worker_end(keeper, status);
        } else if (child == keeper->discarded) {
            keeper->discarded = 0;
        } else if (!protocol_child_died(&keeper->protocol, child)) {
            signals_note_child_end(keeper->signals, child);
            keeper->settings->note_orphan(child, status);
        }
    }
}

/* After MPI_Finalize, a process needs no launcher. */
static void on_launcher_lost(int fd, short what, void *context)
{
    keeper_t *keeper = context;

    (void) fd, (void) what;
    if (keeper->worker_has_exited) {
        leave(keeper, keeper->exit_status);
    }
    if (!keeper->self->page->finalized) {
        kill_worker(keeper);
        leave(keeper, W_EXITCODE(EXIT_FAILURE, 0));
    }
}

static void allow_many_connections(void)
{
    struct rlimit files;
    if (0 == getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        (void) setrlimit(RLIMIT_NOFILE, &files);
    }
}

static void start_protocol(keeper_t *keeper, pid_t child)
{
    const restored_t *restored = keeper->settings->restored;
    shared_page_t *page = keeper->self->page;

    if (NULL == restored) {
        protocol_start(&keeper->protocol);
        return;
    }
    page->event = restored->event;
    failure_log_add(keeper->failures, 0, 0, restored->event);
    protocol_start_restored(&keeper->protocol, restored->index.checkpoints[0].number,
                            (snapshot_t){child, restored->event});
}

static _Noreturn void keep(keeper_t *keeper, pid_t child)
{
    static const protocol_ops_t ops = {
        send_message,     now,         wait_for_others, estimate_copy,   commit_snapshot,
        discard_snapshot, wake_worker, kill_worker,     restart,         check_rollback,
        restore_files,    give_up,     stop_job,        want_checkpoint, note_outcome,
        save_for_replay};
    const protected_rank_t *self = keeper->self;
    const keeper_settings_t *settings = keeper->settings;
    process_title_t title;

    keeper->endpoint_path = log_path(settings->directory, self->rank, LOG_NAME_KEEPER);
    keeper->pid_path = log_path(settings->directory, self->rank, LOG_NAME_PID);
    keeper->failures = failure_log_open(self, settings->directory);
    keeper->protocol =
        (protocol_t){.self = self,
                     .ops = &ops,
                     .context = keeper,
                     .most_restarts = settings->most_restarts,
                     .always_rolls_back = settings->always_rolls_back,
                     .never_restarts = settings->only_records,
                     .saves_crashes = !settings->only_records && 0 != settings->save_seconds};
    process_disguise("reprise-keeper", &title);
    settings->drop_descriptors();
    allow_many_connections();

    struct event_base *base = reprise_must_have(event_base_new());
    const int launcher = settings->find_launcher();
    if (launcher >= 0) {
        lifeline_watch(base, launcher, on_launcher_lost, keeper);
    }
    signals_relay(keeper->signals, base,
                  (signals_owner_t){reap, settings->save_signal, save_and_stop, keeper});
    keeper->schedule = schedule_open(base, &keeper->protocol, settings, keeper->signals);
    output_relay(keeper->output, base, settings);
    keeper->transport = transport_open(base, self, settings, receive, keeper);
    prompter_t *prompter = prompter_open(base, self->page);
    keeper->save_plan = 0 == self->rank ? save_plan_open(base, &keeper->protocol, settings) : NULL;
    keeper->saving = saving_open(&keeper->protocol, settings, keeper->save_plan);
    start_protocol(keeper, child);
    replace_file(keeper->endpoint_path, &settings->endpoints[self->rank], sizeof(endpoint_t));

    /* The keepers below this one must have the last order before it may go. */
    while (!keeper->worker_has_exited ||
           (page_is_ending(self->page) && transport_is_sending(keeper->transport))) {
        (void) event_base_loop(base, EVLOOP_ONCE);
        prompter_review(prompter);
        saving_poll(keeper->saving);
        if (keeper->has_committed) {
            follow_up_commit(keeper);
        }
    }
    leave(keeper, keeper->exit_status);
}

void keeper_split(protected_rank_t *self, const keeper_settings_t *settings)
{
    keeper_t keeper = {
        .self = self, .settings = settings, .room = {.self = self, .settings = settings}};
    struct sigaction program_action;
    sigset_t program_mask;
    sigset_t all;
    int sockets[2];

    void *page = mmap(self->page, sizeof *self->page, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | (NULL == self->page ? 0 : MAP_FIXED), -1, 0);
    self->page = reprise_must_have(MAP_FAILED == page ? NULL : page);
    self->page->outlives_launch = settings->may_start_over || NULL != settings->restored;
    self->page->saves_for_replay = settings->only_records;
    self->incarnation = 0;
    self->page->snapshot_round = FIRST_ROUND;
    self->keeper = getpid();
    system_must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), "make a socket");
    self->keeper_socket = sockets[0];
    self->worker_socket = sockets[1];
    keeper.output = output_prepare();

    (void) sigfillset(&all);
    (void) sigprocmask(SIG_SETMASK, &all, &program_mask);
    (void) sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &program_action);
    system_must(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt processes");
    const pid_t child = system_must(process_fork(), "fork");
    if (0 != child) {
        self->page->worker = NULL == settings->restored ? child : 0;
        keeper.signals = signals_prepare(self, &settings->early_signals);
        keep(&keeper, child);
    }

    process_tie_to(self->keeper);
    (void) close(self->keeper_socket);
    (void) close(settings->listener);
    output_redirect(keeper.output);
    free(keeper.output);
    (void) sigaction(SIGCHLD, &program_action, NULL);
    (void) sigprocmask(SIG_SETMASK, &program_mask, NULL);
}
