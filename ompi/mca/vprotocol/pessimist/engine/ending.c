#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "lib/log/info.h"

static struct {
    char *path;
    pid_t rank;
    bool is_finalized;
    bool has_exited;
    int exit_status;
    volatile sig_atomic_t is_final; /* the launcher's signal that follows is only a consequence */
    struct sigaction earlier[NSIG];
} ending;

static void note(log_ending_t how, int detail)
{
    if (getpid() == ending.rank && !ending.is_final) {
        log_info_write_ending(ending.path, how, detail);
    }
}

static void note_exit(int status, void *unused)
{
    (void) unused;
    ending.has_exited = true;
    ending.exit_status = status;
    note(ending.is_finalized ? LOG_ENDED_EXITED : LOG_ENDED_EARLY, status);
}

/* Steps aside, so that the signal does what it would have done without us. */
static void note_signal(int signal, siginfo_t *information, void *context)
{
    (void) context;
    const int cause = errno;
    note(LOG_ENDED_SIGNALLED, signal);
    errno = cause;
    (void) sigaction(signal, &ending.earlier[signal], NULL);

    /* A faulting instruction runs again, and the next handler then sees the true address. */
    const bool is_fault = (SIGSEGV == signal || SIGBUS == signal) && information->si_code > 0;
    if (!is_fault) {
        (void) raise(signal);
    }
}

void ending_fail(const char *text)
{
    note(LOG_ENDED_LOG_FAILED, 0);
    reprise_fatal("%s", text);
}

void ending_watch(void)
{
    ending.path = log_info_path(pessimist.place.directory, pessimist.place.rank);
    ending.rank = getpid();
    log_on_write_failure = ending_fail;
    (void) on_exit(note_exit, NULL);

    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTERM, SIGINT};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction *earlier = &ending.earlier[signals[i]];
        /* A request to end that the program catches is not yet how it ends. */
        const bool is_request = SIGTERM == signals[i] || SIGINT == signals[i];
        if (0 == sigaction(signals[i], NULL, earlier) && SIG_IGN != earlier->sa_handler &&
            (!is_request || SIG_DFL == earlier->sa_handler)) {
            /* A system call is interrupted only if the earlier handler would have that. */
            const struct sigaction action = {.sa_sigaction = note_signal,
                                             .sa_flags = SA_SIGINFO | SA_ONSTACK |
                                                         (earlier->sa_flags & SA_RESTART)};
            (void) sigaction(signals[i], &action, NULL);
        }
    }
}

void ending_set_rank(pid_t process)
{
    ending.rank = process;
}

void ending_note_finalized(void)
{
    ending.is_finalized = true;
    note(ending.has_exited ? LOG_ENDED_EXITED : LOG_ENDED_FINALIZED, ending.exit_status);
}

void ending_note_starting(void)
{
    note(LOG_ENDED_EARLY, EXIT_FAILURE);
}

void ending_note_running(void)
{
    ending.is_finalized = false;
    note(LOG_ENDED_UNKNOWN, 0);
}

void ending_note_abort(int code)
{
    note(LOG_ENDED_ABORTED, code);
    ending.is_final = true;
}
