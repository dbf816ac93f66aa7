#include <stdlib.h>

#include "lib/log/checkpoint.h"
#include "lib/log/error.h"
#include "lib/log/info.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"
#include "tools/reprise/parameters.h"

/* A kill may have come just as an earlier resume had moved the recording aside. */
static uint32_t recorded_flags(void)
{
    char *earlier = log_format(EARLIER_RECORDING, logging_directory);
    log_info_t info;
    log_error_t error;
    log_error_t ignored;

    if (!log_info_read_any(&info, logging_directory, &error) &&
        !log_info_read_any(&info, earlier, &ignored)) {
        die("%s", error.text);
    }
    log_info_close(&info);
    free(earlier);
    return info.flags;
}

static int resume(char **command)
{
    const uint32_t flags = recorded_flags();

    if (0 != (flags & LOG_IS_RECOVERABLE)) {
        protect_prepare();
    } else {
        logging_prepare("record");
    }
    parameter_default("vprotocol_pessimist_payloads", 0 != (flags & LOG_HAS_PAYLOADS) ? "1" : "0");
    parameter_set("vprotocol_pessimist_resume", "1");
    exec_program(command);
}

static const option_t options[] = {
    LOGGING_DIRECTORY_OPTION,
    {.name = "no-replay",
     .help = "run freely from the checkpoint, without repeating the log after it",
     .parameter = "vprotocol_pessimist_resume_replays",
     .flag_value = "0"},
    {.name = "force",
     .help = "accept a program whose file name is not the recorded one",
     .parameter = "vprotocol_pessimist_force"},
    {0},
};

const verb_t resume_verb = {
    .name = "resume",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "go on from the newest checkpoint, after the whole job was lost",
    .description = "Restores the newest checkpoint that is whole on all ranks, repeats what the\n"
                   "log has after it, and runs on, recorded or protected as before. The program\n"
                   "takes its checkpoints with the calls in reprise.h. The options of\n"
                   "`reprise protect` apply only to a job that was protected.\n",
    .examples = "  mpirun -n 4 reprise resume -d log ./app\n",
    .options = options,
    .inherited_options = protect_options,
    .takes_program = true,
    .run = resume,
};
