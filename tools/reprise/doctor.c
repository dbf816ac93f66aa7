#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <mntent.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/error.h"
#include "lib/log/file.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/same_file.h"
#include "tools/reprise/verb.h"

enum { MOST_WORDS = 6 };

/* One launch of tools/doctor/job.c, which prints its own lines of the report. */
typedef struct {
    char *verb[MOST_WORDS];      /* with its options */
    char *arguments[MOST_WORDS]; /* the job's */
    int status;                  /* with which it should end */
    /* If not NULL, the line that reports a failure. The job's stderr is shown only after one. */
    const char *subject;
} trial_t;

static char *scratch;
static volatile sig_atomic_t interruption; /* the signal, or 0 */

static char *launcher(void)
{
    return 0 == access(REPRISE_MPIRUN, X_OK) ? REPRISE_MPIRUN : "mpirun";
}

/* The trials use the build's own launcher, but the user's jobs will use the first on PATH. */
static void report_launcher(void)
{
    const char *given = getenv("PATH");
    char *path = log_format("%s", NULL == given ? "" : given);
    bool is_found = false;

    printf("%-20s %s", "launcher", launcher());
    for (char *rest = path; !is_found && NULL != rest;) {
        char *mpirun = log_format("%s/mpirun", strsep(&rest, ":"));
        is_found = 0 == access(mpirun, X_OK);
        if (is_found && !is_same_file(mpirun, REPRISE_MPIRUN)) {
            printf("; BUT PATH HAS %s, which is not tried. If that is another Open MPI's, install "
                   "Reprise for it too",
                   mpirun);
        }
        free(mpirun);
    }
    printf("\n");
    free(path);
}

static void note_interruption(int signal_number)
{
    interruption = signal_number;
}

/* Outlasts an interruption, so that the trials' directory can be removed once the job has ended. A
 * terminal's SIGINT reaches the launcher too, and a second would cut its cleaning up short. */
static int await_status(pid_t child)
{
    int status = 0;
    pid_t ended = 0;

    while ((ended = waitpid(child, &status, 0)) < 0 && EINTR == errno) {
        if (SIGINT != interruption) {
            (void) kill(child, SIGTERM);
        }
    }
    if (0 != interruption) {
        die("interrupted.");
    }
    return child == ended && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static char **append(char **end, char *const *words)
{
    while (NULL != *words) {
        *end++ = *words++;
    }
    return end;
}

/* Returns the exit status, or -1. `errors` is a file for its stderr, or NULL. */
static int run_command(char *const *command, const char *errors)
{
    posix_spawn_file_actions_t actions;
    pid_t child = 0;

    (void) fflush(stdout);
    (void) posix_spawn_file_actions_init(&actions);
    if (NULL != errors) {
        (void) posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, errors,
                                                O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    }
    const int error = posix_spawnp(&child, command[0], &actions, NULL, command, environ);
    (void) posix_spawn_file_actions_destroy(&actions);
    if (0 != error) {
        die("cannot run %s: %s. Install Open MPI's launcher (Debian package openmpi-bin).",
            command[0], strerror(error));
    }
    return await_status(child);
}

static void copy_to_stderr(const char *path)
{
    FILE *file = fopen(path, "re");
    if (NULL != file) {
        for (int letter = fgetc(file); EOF != letter; letter = fgetc(file)) {
            (void) fputc(letter, stderr);
        }
        (void) fclose(file);
    }
}

static bool succeeds(trial_t trial)
{
    char *self = own_executable();
    char *job = installed_file("doctor-job");
    char *errors = NULL == trial.subject ? NULL : log_format("%s/stderr", scratch);
    char *const start[] = {launcher(),
                           "--allow-run-as-root",
                           "--oversubscribe",
                           "--bind-to",
                           "none",
                           "--stdin",
                           "none",
                           "--timeout",
                           "120",
                           "-n",
                           "2",
                           self,
                           NULL};
    char *command[sizeof start / sizeof *start + MOST_WORDS + MOST_WORDS] = {NULL};

    char **end = append(append(command, start), trial.verb);
    *end++ = job;
    (void) append(end, trial.arguments);
    const int status = run_command(command, errors);
    if (trial.status != status && NULL != errors) {
        copy_to_stderr(errors);
        printf("%-20s FAILED: `reprise %s` ended with status %d\n", trial.subject, trial.verb[0],
               status);
    }
    free(errors);
    free(job);
    free(self);
    return trial.status == status;
}

static bool resume_succeeds(char *log)
{
    char *file = log_format("%s/go-on", scratch);
    const bool succeeded =
        succeeds((trial_t){{"protect", log, "--force", "--stop-after=0.1"},
                           {"resume", file},
                           EX_TEMPFAIL,
                           "resume"}) &&
        0 == mkdir(file, S_IRWXU) &&
        succeeds((trial_t){{"resume", log}, {"resume", file}, EXIT_SUCCESS, "resume"});
    free(file);
    return succeeded;
}

static bool trials_succeed(void)
{
    char *log = log_format("-d%s/log", scratch);
    const bool succeeded = succeeds((trial_t){.verb = {"run"}}) &&
                           succeeds((trial_t){.verb = {"record", log}, .arguments = {"record"}}) &&
                           succeeds((trial_t){{"protect", log, "--force", "--kill-at=1:4"},
                                              {"recovery"},
                                              EXIT_SUCCESS,
                                              "recovery"}) &&
                           resume_succeeds(log);
    free(log);
    return succeeded;
}

/* The log directory, or else the nearest above it that exists. The caller frees it. */
static char *log_place(void)
{
    char *wanted = log_absolute_path(logging_directory);
    char *place = realpath(wanted, NULL);

    for (char *above = wanted; NULL == place; place = realpath(above, NULL)) {
        above = dirname(above);
    }
    free(wanted);
    return place;
}

/* The type of the mount that holds the place. A mount hides those listed before it. */
static char *file_system_of(const char *place)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    char *path = log_format("%s/", place);
    char *type = log_format("an unknown file system");

    for (const struct mntent *mount = NULL;
         NULL != mounts && NULL != (mount = getmntent(mounts));) {
        if (0 == strcmp(mount->mnt_dir, "/") ||
            (reprise_starts_with(path, mount->mnt_dir) && '/' == path[strlen(mount->mnt_dir)])) {
            free(type);
            type = log_format("%s", mount->mnt_type);
        }
    }
    if (NULL != mounts) {
        (void) endmntent(mounts);
    }
    free(path);
    return type;
}

/* Reports on the log directory, and makes the trials' directory on its file system if it can. */
static void examine_log_directory(void)
{
    char *place = log_place();
    char *type = file_system_of(place);
    struct statvfs space = {0};

    (void) statvfs(place, &space);
    printf("%-20s %s, on %s with %.1f GiB free", "log directory", logging_directory, type,
           (double) space.f_bavail * (double) space.f_frsize / (1 << 30));
    if (0 == strcmp(type, "tmpfs") || 0 == strcmp(type, "ramfs")) {
        printf("; that is memory, so what is saved there is lost with the host");
    }
    scratch = log_format("%s/reprise.XXXXXX", place);
    if (NULL == mkdtemp(scratch)) {
        const char *reason = strerror(errno);
        if (NULL != parameter_get("vprotocol_pessimist_dir")) {
            printf("\n");
            die("cannot make a directory in %s: %s. Name another with -d.", place, reason);
        }
        printf("; CANNOT BE WRITTEN (%s), so name another with -d", reason);
        free(scratch);
        scratch = make_scratch_directory();
    }
    printf("\n");
    free(type);
    free(place);
}

static void remove_scratch(void)
{
    (void) reprise_remove_tree(scratch);
}

static int doctor(char **operands)
{
    (void) operands;
    char *components = installed_file(".");
    parameters_open();
    printf("%-20s %s, built for Open MPI %s\n", "reprise", REPRISE_VERSION, REPRISE_OMPI_VERSION);
    printf("%-20s %s\n", "components", components);
    report_launcher();
    free(components);
    const struct sigaction noting = {.sa_handler = note_interruption};
    (void) sigaction(SIGINT, &noting, NULL);
    (void) sigaction(SIGTERM, &noting, NULL);
    (void) sigaction(SIGHUP, &noting, NULL);
    examine_log_directory();
    (void) atexit(remove_scratch);

    if (!trials_succeed()) {
        die("this installation does not work as it should; the lines above say why.");
    }
    printf("Reprise works here.\n");
    return EXIT_SUCCESS;
}

const verb_t doctor_verb = {
    .name = "doctor",
    .summary = "launch a small job and report what works here",
    .description =
        "Launches two ranks with your MCA settings: plainly, recording, with a rank that\n"
        "is killed, and to be saved and resumed. Reports which of our components ran,\n"
        "what carries messages on a host and between hosts, and DIR's file system, where\n"
        "it keeps its logs meanwhile. Fails if a component, the recovery or the resume\n"
        "does not work.\n",
    .examples = "  reprise doctor\n"
                "  reprise doctor -d /scratch/log\n",
    .options = (const option_t[]){LOGGING_DIRECTORY_OPTION, {0}},
    .run = doctor,
};
