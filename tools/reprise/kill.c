#include <limits.h>

#include "lib/supervisor/control.h"
#include "lib/supervisor/exchange.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/keepers.h"
#include "tools/reprise/logging.h"

static const char *rank_text;

static int run(char **operands)
{
    (void) operands;
    if (NULL == rank_text) {
        usage_error("name the rank to kill with --rank.");
    }
    const int rank = (int) option_integer("--rank", rank_text, 0, INT_MAX);
    const control_message_t message = {.kind = CONTROL_KILL, .from = rank, .to = rank};

    if (!exchange_send(keeper_call(logging_directory, rank), &message, control_size(&message))) {
        die("the keeper of rank %d has hung up. The job is most likely ending.", rank);
    }
    return 0;
}

const verb_t kill_verb = {
    .name = "kill",
    .summary = "kill one rank of a protected job, to see it come back",
    .description = "Has the keeper of a rank send it SIGKILL. The job must be running under\n"
                   "`reprise protect`, and DIR must be visible from here.\n",
    .examples = "  reprise kill -d log --rank 2\n",
    .options =
        (const option_t[]){
            LOGGING_DIRECTORY_OPTION,
            {.name = "rank", .argument = "RANK", .help = "the rank to kill", .value = &rank_text},
            {0},
        },
    .run = run,
};
