/* Launches a protected job until it has finished. Only the log can tell that: Open MPI 5's mpirun
 * exits with 0 after it has lost a host. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/log/checkpoint.h"
#include "lib/log/info.h"
#include "lib/log/saved.h"
#include "lib/supervisor/process.h"
#include "lib/undo/journal.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/launcher.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/verb.h"

enum { STATUS_OF_SIGNAL = 128, GO_ON = -1 };

/* Both are longer than it takes keepers that are cut off from the rest to give up. */
enum { SILENT_SECONDS = 90, LEFTOVER_SECONDS = 120 };
enum { TURN_SECONDS = 2, GRACE_SECONDS = 20 };

static const char *directory = "reprise-log";
static const char *hostfile;
static const char *attempts_text = "3";

static const int relayed_signals[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
static volatile sig_atomic_t running_launcher, ending_signal;

/* What the log says of the job. */
typedef struct {
    saved_index_t index;
    int size;               /* of MPI_COMM_WORLD, or 0 if it has no log */
    int program_checkpoint; /* the newest of reprise.h's that all ranks have, or 0 */
    bool has_finished;
    int failure;              /* the status of a rank that failed after MPI_Finalize, or 0 */
    struct timespec ended_at; /* of that rank */
} job_t;

static sigset_t signal_set_of(int signal)
{
    sigset_t set;

    (void) sigemptyset(&set);
    (void) sigaddset(&set, signal);
    return set;
}

static void relay(int signal, siginfo_t *information, void *context)
{
    const int cause = errno;

    (void) context;
    if (SIGUSR1 != signal && SIGUSR2 != signal) {
        ending_signal = signal;
    }
    /* A terminal has sent it to the launcher too, which would take a second for an emergency. */
    if (0 != running_launcher && SI_KERNEL != information->si_code) {
        (void) kill(running_launcher, signal);
    }
    errno = cause;
}

/* Those that were ignored from the start, as under nohup, stay so. */
static void handle_signals(const struct sigaction *action)
{
    for (size_t i = 0; i < sizeof relayed_signals / sizeof *relayed_signals; i++) {
        struct sigaction earlier;
        if (0 == sigaction(relayed_signals[i], NULL, &earlier) && SIG_IGN != earlier.sa_handler) {
            (void) sigaction(relayed_signals[i], action, NULL);
        }
    }
}

static _Noreturn void become_launcher(char **command, bool has_lost_hosts, const sigset_t *mask)
{
    /* The job keeps its number of ranks, whatever slots are left. These are for 4.1 and 5.0. */
    if (has_lost_hosts) {
        (void) setenv("OMPI_MCA_rmaps_base_oversubscribe", "1", false);
        (void) setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe", false);
    }
    handle_signals(&(struct sigaction){.sa_handler = SIG_DFL});
    (void) sigprocmask(SIG_SETMASK, mask, NULL);
    exec_program(command);
}

/* The time of the job's latest undo_note_alive, by the file system's clock, or 0. */
static time_t last_sign_of_life(void)
{
    char *path = log_format(ALIVE_PATH, directory);
    /* Opening it makes NFS ask its server. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat alive = {0};

    if (fd >= 0) {
        (void) fstat(fd, &alive);
        (void) close(fd);
    }
    free(path);
    return alive.st_mtime;
}

/* Rank 0's keeper gives signs of life only until MPI_Finalize. */
static bool has_left_mpi(void)
{
    log_info_t info;

    if (!log_info_read(&info, directory, 0, &(log_error_t){0})) {
        return false;
    }
    log_info_close(&info);
    return log_info_is_finished(&info);
}

/* mpirun waits for a silent host as long as TCP does, so it is ended once the job has shown no life
 * for a while. Turns are counted, not time, since all of us may have been suspended. */
static siginfo_t await_launcher(pid_t launcher)
{
    const sigset_t children = signal_set_of(SIGCHLD);
    time_t latest = last_sign_of_life();
    siginfo_t end = {0};

    for (int silence = -1;
         0 == waitid(P_PID, launcher, &end, WEXITED | WNOHANG) && 0 == end.si_pid;) {
        if (sigtimedwait(&children, NULL, &(struct timespec){.tv_sec = TURN_SECONDS}) >= 0 ||
            EAGAIN != errno) {
            continue;
        }
        const time_t alive = last_sign_of_life();
        if (0 != alive && latest != alive) {
            latest = alive;
            silence = 0;
        } else if (silence >= 0 && !has_left_mpi()) {
            silence += TURN_SECONDS;
        }
        if (SILENT_SECONDS == silence) {
            note("the job has shown no life for %d s, so its launcher is ended.", silence);
            (void) kill(launcher, SIGTERM);
        } else if (SILENT_SECONDS + GRACE_SECONDS == silence) {
            (void) kill(launcher, SIGKILL);
        }
    }
    return end;
}

/* Returns its exit status, as a shell would. */
static int launch(launcher_t *launcher, unsigned ranks)
{
    words_t command = launcher_command(launcher, ranks);
    const sigset_t children = signal_set_of(SIGCHLD);
    siginfo_t end = {.si_code = CLD_KILLED};
    sigset_t all;
    sigset_t mask;

    (void) sigfillset(&all);
    (void) sigprocmask(SIG_SETMASK, &all, &mask);
    end.si_status = ending_signal;
    if (0 == ending_signal) {
        running_launcher = fork();
        if (running_launcher < 0) {
            die("cannot start %s: %s. Check the limits that `ulimit -a` shows.", command.items[0],
                strerror(errno));
        }
        if (0 == running_launcher) {
            become_launcher(command.items, 0 != launcher->lost.count, &mask);
        }
        (void) sigorset(&all, &mask, &children);
        (void) sigprocmask(SIG_SETMASK, &all, NULL);
        end = await_launcher(running_launcher);
        running_launcher = 0;
    }
    (void) sigprocmask(SIG_SETMASK, &mask, NULL);
    words_free(&command);
    return end.si_status + (CLD_EXITED == end.si_code ? 0 : STATUS_OF_SIGNAL);
}

static void find_failure(job_t *job)
{
    log_info_t info;

    for (int rank = 0;
         0 == job->failure && log_info_read(&info, directory, rank, &(log_error_t){0}); rank++) {
        char *path = log_info_path(directory, rank);
        struct stat file;
        job->size = info.size;
        if (LOG_ENDED_EXITED == info.ending && 0 == stat(path, &file)) {
            job->failure = info.ending_detail;
            job->ended_at = file.st_mtim;
        }
        free(path);
        log_info_close(&info);
    }
}

static checkpoint_series_t series_of(int rank)
{
    return (checkpoint_series_t){directory, rank, CHECKPOINT_MEMORY};
}

static int newest_program_checkpoint(int size)
{
    int lowest = checkpoint_newest(series_of(0));

    for (int rank = 1; rank < size && lowest > 0; rank++) {
        const int newest = checkpoint_newest(series_of(rank));
        lowest = newest < lowest ? newest : lowest;
    }
    return lowest;
}

static job_t read_job(void)
{
    job_t job = {.has_finished = saved_job_has_finished(directory)};
    log_error_t error;

    if (!saved_index_read(directory, &job.index, &error)) {
        die("%s", error.text);
    }
    find_failure(&job);
    /* A job that takes a finished one's place counts from 1 again. */
    job.program_checkpoint = job.has_finished ? 0 : newest_program_checkpoint(job.size);
    return job;
}

static bool has_new_image(const job_t *before, const job_t *after)
{
    return 0 != after->index.count &&
           (0 == before->index.count ||
            after->index.checkpoints[0].number > before->index.checkpoints[0].number);
}

/* A program may begin by saving again just what it has restored, and would do so in every launch.
 */
static bool has_new_program_checkpoint(const job_t *before, const job_t *after)
{
    const int earlier = before->program_checkpoint;
    const int later = after->program_checkpoint;
    bool is_repeat = later == earlier + 1;

    for (int rank = 0; is_repeat && rank < after->size; rank++) {
        is_repeat = checkpoints_are_equal(series_of(rank), earlier, later);
    }
    return later > earlier && !is_repeat;
}

static bool has_progressed(const job_t *before, const job_t *after)
{
    return has_new_image(before, after) || has_new_program_checkpoint(before, after);
}

/* Returns the status to exit with, or GO_ON. An ending that was there before the launch is not its
 * doing. MPI_Abort is no verdict: libraries call it on the signal that follows the loss of a host.
 */
static int judge(const job_t *before, const job_t *after, int status)
{
    if (after->has_finished) {
        return before->has_finished ? status : EXIT_SUCCESS;
    }
    if (after->index.has_stopped && (has_new_image(before, after) || SAVED_STATUS == status)) {
        return SAVED_STATUS;
    }
    if (0 != after->failure &&
        0 != memcmp(&before->ended_at, &after->ended_at, sizeof after->ended_at)) {
        return after->failure;
    }
    if (0 != ending_signal) {
        return STATUS_OF_SIGNAL + ending_signal;
    }
    if (0 == after->size && 0 == status) {
        note("the command has left no job in %s. Give `reprise protect` the same -d, in a "
             "directory that all hosts share.",
             directory);
        return EXIT_FAILURE;
    }
    return 0 == after->size && (STATUS_NOT_FOUND == status || STATUS_NOT_EXECUTABLE == status)
               ? status
               : GO_ON;
}

/* The loop needs no pause, since log_claim waits for some seconds itself. */
static bool await_no_job(unsigned seconds, log_error_t *error)
{
    const uint64_t deadline = process_now() + (uint64_t) seconds * 1000000;
    int claim = -1;

    while (!log_claim(directory, &claim, error)) {
        if (0 != ending_signal || process_now() >= deadline) {
            return false;
        }
    }
    if (claim >= 0) {
        (void) close(claim);
    }
    return true;
}

static int launch_until_done(launcher_t *launcher, int attempts)
{
    job_t before = read_job();
    size_t most_lost = 0;

    for (int in_vain = 0;;) {
        const int status = launch(launcher, before.index.size);
        (void) await_no_job(LEFTOVER_SECONDS, &(log_error_t){0});
        const job_t after = read_job();
        const int verdict = judge(&before, &after, status);
        if (GO_ON != verdict) {
            return verdict;
        }
        note("the launcher has ended with status %d, but the job has not finished.", status);
        launcher_find_lost_hosts(launcher);
        /* The loss of one more host accounts for a launch that got nowhere. */
        in_vain += launcher->lost.count <= most_lost;
        in_vain = has_progressed(&before, &after) ? 0 : in_vain;
        most_lost = launcher->lost.count > most_lost ? launcher->lost.count : most_lost;
        if (in_vain >= attempts) {
            note("giving up, as %d launch%s saved no new checkpoint. The lines above say why. If "
                 "failures come faster than checkpoints, shorten --save-every, or have the program "
                 "take its own more often.",
                 in_vain, 1 == in_vain ? "" : "es in a row");
            return 0 == status ? EXIT_FAILURE : status;
        }
        for (size_t i = 0; 0 == ending_signal && i < launcher->lost.count; i++) {
            note("host %s does not answer, and is left out.", launcher->lost.items[i]);
        }
        (void) sleep(0 == ending_signal ? (unsigned) in_vain : 0);
        if (0 == ending_signal) {
            note("launching again.");
        }
        before = after;
    }
}

static int supervise(char **command)
{
    const int attempts = (int) option_integer("--attempts", attempts_text, 1, INT_MAX);
    launcher_t launcher = launcher_open(command, hostfile);
    log_error_t error;

    directory = log_absolute_path(directory);
    if (!await_no_job(0, &error)) {
        die("%s", error.text);
    }
    /* Launchers pass these on to every rank. */
    parameter_set("vprotocol_pessimist_dir", directory);
    parameter_set("vprotocol_pessimist_may_resume", "1");
    (void) signal(SIGCHLD, SIG_DFL);
    handle_signals(&(struct sigaction){.sa_sigaction = relay, .sa_flags = SA_SIGINFO});

    const int status = launch_until_done(&launcher, attempts);
    launcher_close(&launcher);
    return status;
}

const verb_t supervise_verb = {
    .name = "supervise",
    .operands = "LAUNCHER [ARGUMENT...]",
    .summary = "launch a protected job again until it has finished",
    .description =
        "Runs a command that launches a job under `reprise protect`, with --resume\n"
        "implied. If the launcher ends before the job has, this runs it again, and the\n"
        "job goes on from its newest saved checkpoint. Hosts that no longer answer are\n"
        "left out of mpirun's --host and --hostfile. A job that was saved and stopped on\n"
        "purpose is not launched again, and the status is then 75.\n",
    .examples = "  reprise supervise -d log -- mpirun -n 4 reprise protect -d log ./app\n"
                "  reprise supervise -d log --hosts nodes -- mpirun -n 64 reprise protect ./app\n",
    .options =
        (const option_t[]){
            {.name = "dir",
             .letter = 'd',
             .argument = "DIR",
             .help = "the job's log directory (default: reprise-log)",
             .parameter = "vprotocol_pessimist_dir",
             .value = &directory},
            {.name = "hosts",
             .argument = "FILE",
             .help = "a hostfile, which mpirun is given without the hosts that are lost",
             .value = &hostfile},
            {.name = "attempts",
             .argument = "COUNT",
             .help = "give up after so many launches in a row save nothing (default: 3)",
             .value = &attempts_text},
            {0},
        },
    .takes_program = true,
    .run = supervise,
};
