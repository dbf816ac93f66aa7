#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log/file.h"
#include "lib/log/info.h"
#include "tools/reprise/alone.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/rewind.h"

static const char *rank_option = "-1";
static const char *checkpoint_option = "0";

static void read_own_info(log_info_t *info, int rank)
{
    log_error_t error = {0};
    if (log_info_read(info, logging_directory, rank, &error)) {
        return;
    }
    log_error_t ignored;
    if (LOG_MISSING == error.status && log_info_read(info, logging_directory, 0, &ignored) &&
        rank >= info->size) {
        die("%s was recorded with ranks 0 to %d, so there is no rank %d.", logging_directory,
            info->size - 1, rank);
    }
    die("%s", error.text);
}

/* A peer whose log is missing or damaged matters only if this rank asks for its messages. */
static placement_blob_t read_placement(int rank)
{
    log_info_t info;
    log_error_t ignored;
    if (!log_info_read(&info, logging_directory, rank, &ignored)) {
        return (placement_blob_t){0};
    }
    const log_text_t text = info.texts[LOG_TEXT_PLACEMENT];
    char *bytes = must_have(malloc(text.length + 1));
    memcpy(bytes, text.bytes, text.length + 1);
    log_info_close(&info);
    return (placement_blob_t){bytes, text.length};
}

/* Returns what alone_present_job does. */
static int present_job(int rank)
{
    const char *launched = getenv("OMPI_COMM_WORLD_SIZE");
    if (NULL != launched && 0 != strcmp(launched, "1")) {
        usage_error("each of the %s processes would run rank %d. With --rank, leave out mpirun.",
                    launched, rank);
    }

    log_info_t own;
    read_own_info(&own, rank);
    placement_blob_t *placements = must_have(calloc((size_t) own.size, sizeof *placements));
    for (int peer = 0; peer < own.size; peer++) {
        placements[peer] = read_placement(peer);
    }

    parameter_set("pml", "custom,v");
    const int lifeline = alone_present_job(rank, own.size, placements);
    for (int peer = 0; peer < own.size; peer++) {
        free((void *) placements[peer].bytes);
    }
    free(placements);
    log_info_close(&own);
    return lifeline;
}

static void settle_outputs(void)
{
    const char *outputs = parameter_get("vprotocol_pessimist_outputs");

    if (NULL != outputs) {
        parameter_set("vprotocol_pessimist_outputs", log_absolute_path(outputs));
    }
}

/* Has gdb show a stop at the program's call, and not deep inside it. */
static char **with_break_script(char **command)
{
    size_t count = 1;

    if (NULL == parameter_get("vprotocol_pessimist_break") ||
        0 != strcmp(basename(command[0]), "gdb")) {
        return command;
    }
    while (NULL != command[count]) {
        count++;
    }
    char **longer = (char **) must_have(calloc(count + 3, sizeof *longer));
    longer[0] = command[0];
    longer[1] = "-x";
    longer[2] = installed_file("break.gdb");
    memcpy((void *) &longer[3], (const void *) &command[1], (count - 1) * sizeof *longer);
    return longer;
}

static int replay(char **command)
{
    logging_prepare("replay");
    settle_outputs();

    const bool is_alone = 0 != strcmp(rank_option, "-1");
    const int rank =
        is_alone ? (int) option_integer("--rank", rank_option, 0, INT_MAX) : launched_rank();
    const unsigned wanted =
        (unsigned) option_integer("--checkpoint", checkpoint_option, 0, INT_MAX);
    const unsigned saved = rewind_choose(rank, wanted);
    const int lifeline = is_alone ? present_job(rank) : -1;
    if (0 != saved) {
        rewind_prepare(rank, saved, lifeline);
    }
    if (0 != saved && 0 == wanted && (is_alone || 0 == rank)) {
        note("%s has lost its beginning, so the replay starts from checkpoint %u, the oldest that "
             "it keeps.",
             logging_directory, saved);
    }
    exec_program(with_break_script(command));
}

static const option_t options[] = {
    LOGGING_DIRECTORY_OPTION,
    {.name = "rank",
     .argument = "RANK",
     .type = OPTION_INTEGER,
     .most = INT_MAX,
     .words = "-1",
     .help = "run only this rank, with no launcher, fed from the others' logs",
     .parameter = "vprotocol_pessimist_rank",
     .value = &rank_option},
    {.name = "checkpoint",
     .argument = "NUMBER",
     .type = OPTION_INTEGER,
     .most = INT_MAX,
     .help = "start from this checkpoint, a saved one or the program's own",
     .parameter = "vprotocol_pessimist_checkpoint",
     .value = &checkpoint_option},
    {.name = "break",
     .argument = "[RANK:]EVENT",
     .help = "stop in the debugger at this event, or wait for one there",
     .parameter = "vprotocol_pessimist_break"},
    {.name = "payloads-for",
     .argument = "RANK",
     .type = OPTION_INTEGER,
     .most = INT_MAX,
     .words = "-1",
     .help = "add this rank's messages to a recording without payloads",
     .parameter = "vprotocol_pessimist_payloads_for"},
    {.name = "outputs",
     .argument = "DIR",
     .help = "write the program's files under DIR (default: write none)",
     .parameter = "vprotocol_pessimist_outputs"},
    {.name = "strict",
     .help = "stop if a message's content differs from the recording",
     .parameter = "vprotocol_pessimist_strict"},
    {.name = "force",
     .help = "accept a program whose file name is not the recorded one",
     .parameter = "vprotocol_pessimist_force"},
    {0},
};

const verb_t replay_verb = {
    .name = "replay",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "repeat a recorded run exactly, as a whole job or one rank alone",
    .description =
        "Repeats the run that `reprise record` logged. If the program does something\n"
        "else, it is stopped and told what was recorded. Where the log ends, as after a\n"
        "crash, it runs on freely. PROGRAM may be a debugger with its own arguments.\n",
    .examples = "  mpirun -n 4 reprise replay -d log ./app\n"
                "  reprise replay -d log --rank 2 --break 120 gdb --args ./app\n"
                "  reprise replay -d log --rank 2 --checkpoint 7 gdb --args ./app\n"
                "  reprise replay -d log --rank 2 valgrind ./app\n",
    .options = options,
    .takes_program = true,
    .run = replay,
};
