#include <stddef.h>

#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"

static int record(char **command)
{
    logging_prepare("record");
    exec_program(command);
}

static const option_t options[] = {
    LOGGING_DIRECTORY_OPTION,
    {.name = "no-payloads",
     .help = "leave out the messages; only the whole job can then be replayed",
     .parameter = "vprotocol_pessimist_payloads",
     .flag_value = "0"},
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
                "  mpirun -n 4 reprise record -d log --force --no-payloads ./app    # a long run\n",
    .options = options,
    .takes_program = true,
    .run = record,
};
