#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/tree.h"
#include "lib/log/error.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/verb.h"

static char *launcher(void)
{
    return 0 == access(REPRISE_MPIRUN, X_OK) ? REPRISE_MPIRUN : "mpirun";
}

/* Runs tools/doctor/job.c under the verb. It prints its own lines of the report. */
static bool job_succeeds(char *verb, char *option)
{
    char *self = own_executable();
    char *job = installed_file("doctor-job");
    char *command[] = {launcher(),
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
                       verb,
                       option,
                       job,
                       verb,
                       NULL};

    (void) fflush(stdout);
    pid_t child = 0;
    int status = 0;
    const int error = posix_spawnp(&child, command[0], NULL, NULL, command, environ);
    if (0 != error) {
        die("cannot run %s: %s. Install Open MPI's launcher (Debian package openmpi-bin).",
            command[0], strerror(error));
    }
    free(job);
    free(self);
    return child == waitpid(child, &status, 0) && WIFEXITED(status) && 0 == WEXITSTATUS(status);
}

static bool recorded_job_succeeds(void)
{
    char *directory = make_scratch_directory();
    char *option = log_format("-d%s/log", directory);
    const bool succeeded = job_succeeds("record", option);
    (void) reprise_remove_tree(directory);
    free(option);
    free(directory);
    return succeeded;
}

static int doctor(char **operands)
{
    (void) operands;
    char *components = installed_file(".");
    parameters_open();
    printf("%-20s %s, built for Open MPI %s\n", "reprise", REPRISE_VERSION, REPRISE_OMPI_VERSION);
    printf("%-20s %s\n", "components", components);
    printf("%-20s %s\n", "launcher", launcher());
    free(components);

    if (!job_succeeds("run", "--") || !recorded_job_succeeds()) {
        die("this installation does not work as it should; the lines above say why.");
    }
    printf("Reprise works here.\n");
    return EXIT_SUCCESS;
}

const verb_t doctor_verb = {
    .name = "doctor",
    .summary = "launch a small job and report what works here",
    .description =
        "Launches two ranks with your MCA settings, first plainly and then recording.\n"
        "Reports which of our components ran, and whether shared memory and single copy\n"
        "are usable. Fails if a component did not run.\n",
    .examples = "  reprise doctor\n",
    .run = doctor,
};
