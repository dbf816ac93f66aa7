#include "tools/reprise/logging.h"

#include <limits.h>
#include <stddef.h>
#include <string.h>

#include "lib/base/units.h"
#include "lib/log/error.h"
#include "lib/log/saved.h"
#include "lib/net/listener.h"
#include "lib/supervisor/process.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/slurm.h"

const char *protected_command = "";
static const char *rollback = "auto";

/* A protected job has a TCP link of its own, and some BTLs start threads that a fork would lose.
 * All that counts of the user's list is whether it allows shared memory. */
static void exclude_network_btls(void)
{
    static const char networks[] = "ofi,openib,portals4,smcuda,tcp,uct,ugni,usnic";
    const char *list = parameter_get("btl");

    if (NULL != list && '^' == *list) {
        parameter_set("btl", log_format("%s,%s", list, networks));
    } else if (NULL == list || list_has(list, "vader") || list_has(list, "sm")) {
        parameter_set("btl", log_format("^%s", networks));
    } else {
        parameter_set("btl", "self");
    }
}

/* Without btl/tcp nothing reads its parameters from Open MPI's files, and a rank that is resumed
 * from disk reads none at all. */
void protect_prepare_transports(void)
{
    static const char *const names[] = {LISTENER_PARAMETERS, "pml_custom_shared_memory",
                                        "mpi_yield_when_idle"};

    exclude_network_btls();
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        parameter_export(names[i]);
    }
}

static void export_command(char **command)
{
    char *text = NULL;
    size_t length = 0;
    FILE *line = must_have(open_memstream(&text, &length));

    for (; NULL != *command; command++) {
        process_quote(line, *command);
    }
    protected_command = (char *) must_have(0 == fclose(line) ? text : NULL) + 1;
    set_variable(SAVED_COMMAND_VARIABLE, protected_command);
}

void protect_prepare(char **command)
{
    if (0 != strcmp(rollback, "auto") && 0 != strcmp(rollback, "rank") &&
        0 != strcmp(rollback, "job")) {
        usage_error(REPRISE_UNITS_REFUSAL, "--rollback", "auto, rank or job", rollback);
    }
    slurm_plan_stop(logging_directory);
    logging_prepare("protect");
    export_command(command);
    protect_prepare_transports();
}

static int protect(char **command)
{
    protect_prepare(command);
    if (parameter_is_true("vprotocol_pessimist_may_resume") && continue_saved_job(true)) {
        parameter_set("vprotocol_pessimist_resume", "1");
    }
    exec_program(command);
}

const option_t protect_options[] = {
    LOGGING_DIRECTORY_OPTION,
    {.name = "every",
     .argument = "TIME",
     .type = OPTION_TIME,
     .words = "auto",
     .help = "take a checkpoint this often (default: for 1% of the run)",
     .parameter = "vprotocol_pessimist_every"},
    {.name = "save-every",
     .argument = "TIME",
     .type = OPTION_TIME,
     .words = "auto,never",
     .help = "save a checkpoint to disk this often, or never (default: 15m or less often)",
     .parameter = "vprotocol_pessimist_save_every"},
    {.name = "save-on",
     .argument = "SIGNAL",
     .type = OPTION_SIGNAL,
     .help = "on this signal, save the job and end it with status 75",
     .parameter = "vprotocol_pessimist_save_on"},
    {.name = "stop-after",
     .argument = "TIME",
     .type = OPTION_TIME,
     .words = "never",
     .help = "the same, this long after the launch (default: for Slurm's limit)",
     .parameter = "vprotocol_pessimist_stop_after"},
    {.name = "resume",
     .help = "continue DIR's job, start if it has none, and exit 0 if it has finished",
     .parameter = "vprotocol_pessimist_may_resume"},
    {.name = "rollback",
     .argument = "WHO",
     .help = "who goes back: rank, job or auto (the default)",
     .parameter = "vprotocol_pessimist_rollback",
     .value = &rollback},
    {.name = "log-limit",
     .argument = "SIZE",
     .type = OPTION_SIZE,
     .help = "keep each rank's log below this (default: 1G)",
     .parameter = "vprotocol_pessimist_log_limit"},
    {.name = "max-restarts",
     .argument = "COUNT",
     .type = OPTION_INTEGER,
     .most = INT_MAX,
     .help = "end the job when one rank needs more (default: 100)",
     .parameter = "vprotocol_pessimist_max_restarts"},
    {.name = "strict",
     .help = "end the job if a rank differs from its log, and do not roll back",
     .parameter = "vprotocol_pessimist_strict"},
    {.name = "force",
     .help = "overwrite an earlier recording; roll back despite lasting effects",
     .parameter = "vprotocol_pessimist_force"},
    {.name = "kill-at",
     .argument = "RANK:WHEN,...",
     .help = "inject faults; WHEN is an event, snapshot, finalize or exit",
     .parameter = "vprotocol_pessimist_kill_at"},
    {.name = "kill-every",
     .argument = "EVENTS",
     .type = OPTION_INTEGER,
     .most = LLONG_MAX,
     .help = "kill each rank at random, this many events apart on average",
     .parameter = "vprotocol_pessimist_kill_every"},
    {.name = "kill-syscalls",
     .argument = "COUNT",
     .type = OPTION_INTEGER,
     .most = LLONG_MAX,
     .help = "kill before, in and after one of every COUNT system calls",
     .parameter = "vprotocol_pessimist_kill_syscalls"},
    {.name = "mtbf",
     .argument = "TIME",
     .type = OPTION_TIME,
     .help = "kill some rank at random, this often on average",
     .parameter = "vprotocol_pessimist_mtbf"},
    {.name = "seed",
     .argument = "NUMBER",
     .type = OPTION_INTEGER,
     .most = LLONG_MAX,
     .help = "the seed for --kill-every and --mtbf (default: 1)",
     .parameter = "vprotocol_pessimist_seed"},
    {0},
};

const verb_t protect_verb = {
    .name = "protect",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "run a program so that killed ranks come back",
    .description =
        "Runs one rank of PROGRAM. If the rank is killed, it restarts from its last\n"
        "snapshot and replays its log, while the other ranks keep their state. If it\n"
        "does not repeat itself, all ranks roll back to the last checkpoint.\n"
        "Some checkpoints are saved to disk, and a later launch can go on from those on\n"
        "any hosts. Put this between the launcher and the program.\n\n"
        "A TIME is like 90 (seconds), 5m, 1.5h, 1h30m, 00:30:00 or 1-12:00:00. A SIZE is\n"
        "like 500M, 1.5G or 2GiB, in powers of 1024.\n",
    .examples = "  mpirun -n 4 reprise protect -d log --every 5m ./app\n"
                "  mpirun -n 4 reprise protect -d log --resume --stop-after 23h ./app\n"
                "  mpirun -n 4 reprise protect -d log --force --mtbf 2 ./app    # an experiment\n",
    .options = protect_options,
    .takes_program = true,
    .run = protect,
};
