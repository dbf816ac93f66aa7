#include <stddef.h>
#include <string.h>

#include "lib/log/saved.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"

static const char *save_every = "auto";
static const char *keep = "0";

static int record(char **command)
{
    logging_prepare("record");
    if (0 != strcmp(keep, "0") ||
        (0 != strcmp(save_every, "auto") && 0 != strcmp(save_every, "never"))) {
        protect_prepare_transports();
    }
    exec_program(command);
}

static const option_t options[] = {
    LOGGING_DIRECTORY_OPTION,
    {.name = "no-payloads",
     .help = "leave out the messages; a rank alone then needs replay --payloads-for",
     .parameter = "vprotocol_pessimist_payloads",
     .flag_value = "0"},
    {.name = "save-every",
     .argument = "TIME",
     .type = OPTION_TIME,
     .words = "auto,never",
     .help = "save a checkpoint this often, for replays to start from",
     .parameter = "vprotocol_pessimist_save_every",
     .value = &save_every},
    {.name = "keep",
     .argument = "COUNT",
     .type = OPTION_INTEGER,
     .most = SAVED_MOST_KEPT,
     .help = "keep only so many checkpoints, and the log since the oldest",
     .parameter = "vprotocol_pessimist_keep",
     .value = &keep},
    {.name = "force",
     .help = "overwrite an earlier recording",
     .parameter = "vprotocol_pessimist_force"},
    {0},
};

const verb_t record_verb = {
    .name = "record",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "run a program, and log all that MPI leaves to chance",
    .description = "Runs one rank of PROGRAM, and logs its wildcard matches, polls, one-sided\n"
                   "operations, clock readings and messages, so that `reprise replay` can repeat\n"
                   "the run. The log survives a crash. Put this between the launcher and the\n"
                   "program.\n",
    .examples = "  mpirun -n 4 reprise record -d log ./app\n"
                "  mpirun -n 4 reprise record -d log --force --no-payloads ./app    # a small log\n"
                "  mpirun -n 4 reprise record -d log --force --save-every 5m --keep 2 ./app\n",
    .options = options,
    .takes_program = true,
    .run = record,
};
