#include "lib/supervisor/keeper.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/log/error.h"
#include "lib/supervisor/barrier.h"
#include "lib/supervisor/history.h"
#include "lib/supervisor/input.h"
#include "lib/supervisor/output.h"
#include "lib/supervisor/post.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/schedule.h"
#include "lib/supervisor/signals.h"
#include "lib/supervisor/system.h"
#include "lib/undo/descriptors.h"
#include "lib/undo/undo.h"

static struct {
    const family_t *family;
    family_page_t *page;
    const keeper_settings_t *settings;
    struct event_base *base;
    char *card_path, *pid_path;

    pid_t snapshot, retired; /* 0 if there is none */
    bool snapshot_is_final;
    int exit_status;
} keeper;

static void replace_file(const char *path, const void *bytes, size_t length)
{
    char *draft = log_format("%s.new", path);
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
    schedule_note_snapshot();
}

static void welcome_worker(void)
{
    const pid_t worker = keeper.page->worker;
    char *text = log_format("%d\n", worker);

    output_note_worker(worker);
    replace_file(keeper.pid_path, text, strlen(text));
    free(text);
    signals_note_worker(worker);
}

static _Noreturn void give_up(const char *reason)
{
    history_explain_loss(reason);
    leave(W_EXITCODE(0, history_last_signal()));
}

static const char too_late[] =
    "after the other ranks had left, with no snapshot from as late as MPI_Finalize";

static void release(const letter_t *letter)
{
    barrier_receive(letter);
    /* The news of a rollback has crossed with this, and nobody will serve the replay. */
    if (!barrier_is_finished()) {
        give_up(too_late);
    }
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
        barrier_receive(letter);
        break;
    case LETTER_RELEASE:
        release(letter);
        break;
    case LETTER_OBSTRUCTED:
        history_explain_obstacle(letter);
        break;
    case LETTER_KILL:
        schedule_failure();
        break;
    default:
        break;
    }
}

/* Returns why the rank must stay dead, or NULL. */
static const char *reason_to_give_up(int signal)
{
    if (history_repeats_crash(signal)) {
        return "as it did before, so a restart would not help";
    }
    if (keeper.page->incarnation >= keeper.settings->most_restarts) {
        return "and has had all the restarts that --max-restarts allows";
    }
    if (0 == keeper.snapshot) {
        return "and its snapshot was killed too";
    }
    return keeper.page->released && !keeper.snapshot_is_final ? too_late : NULL;
}

static void restart_worker(int signal)
{
    family_page_t *page = keeper.page;

    output_roll_back(SIGKILL != signal);
    input_roll_back();
    history_note_failure(signal);
    const char *reason = reason_to_give_up(signal);
    if (NULL != reason) {
        give_up(reason);
    }
    history_announce_restart();

    barrier_set_finished(keeper.snapshot_is_final);
    page->most_calls = page->calls > page->most_calls ? page->calls : page->most_calls;
    page->event = history_snapshot_event();
    page->worker = 0;
    page->incarnation++;
    order_snapshot(FAMILY_RESTART);
    history_save();
}

static void on_worker_end(int status)
{
    /* A signal from outside that ends the program is meant to end it. */
    const bool was_meant = signals_note_end(WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    if (WIFSIGNALED(status) && !was_meant) {
        restart_worker(WTERMSIG(status));
        return;
    }
    keeper.exit_status = status;
    (void) event_base_loopbreak(keeper.base);
}

static void on_snapshot_end(void)
{
    keeper.snapshot = 0;
    if (0 == keeper.page->worker) {
        give_up("and its snapshot could not restart it");
    }
    family_want_snapshot(keeper.page);
}

static void reap(void)
{
    int status = 0;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        post_collect(); /* what it said before it ended */
        if (child == keeper.page->worker) {
            on_worker_end(status);
        } else if (child == keeper.snapshot) {
            on_snapshot_end();
        } else if (child == keeper.retired) {
            keeper.retired = 0;
        }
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

static _Noreturn void keep(const family_t *family, const keeper_settings_t *settings)
{
    keeper.family = family;
    keeper.page = family->page;
    keeper.settings = settings;
    keeper.card_path = log_format(CARD_PATH, settings->directory, family->rank);
    keeper.pid_path = log_format(CARD_PID_PATH, settings->directory, family->rank);
    history_open(family, settings->directory);
    process_disguise("reprise-keeper");
    descriptors_let_go();
    allow_many_connections();

    struct event_base *base = keeper.base = reprise_must_have(event_base_new());
    signals_relay(base, reap);
    schedule_open(base, family, settings);
    output_relay(base, settings->host, settings->process_name);
    input_relay(base);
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
        keep(family, settings);
    }

    process_tie_to(family->keeper);
    (void) close(family->keeper_socket);
    (void) close(settings->listener);
    output_redirect();
    input_redirect();
    (void) sigaction(SIGCHLD, &program_action, NULL);
    (void) sigprocmask(SIG_SETMASK, &program_mask, NULL);
}
