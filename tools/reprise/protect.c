#include "tools/reprise/protect.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log/error.h"
#include "lib/undo/file_hooks.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"
#include "tools/reprise/parameters.h"

static struct {
    const char *every, *log_limit, *max_restarts, *kill_every, *mtbf, *seed;
} given;

/* Open MPI reads a malformed number as 0 without a word. */
static void check_seconds(const char *option, const char *text)
{
    char *end = NULL;
    if (NULL != text && (!(strtod(text, &end) >= 0) || end == text || '\0' != *end)) {
        usage_error("%s takes a number of seconds, not \"%s\".", option, text);
    }
}

static void check_size(const char *option, const char *text)
{
    const char *unit = NULL == text ? "" : text + strspn(text, "0123456789");
    if (unit == text || strlen(unit) > 1 || NULL == strchr("kKmMgG", *unit)) {
        usage_error("%s takes a size such as 500M or 2G, not \"%s\".", option, text);
    }
}

static void check_count(const char *option, const char *text, long long most)
{
    if (NULL != text) {
        (void) option_integer(option, text, 0, most);
    }
}

/* Only btl/tcp can reconnect, and the others start threads that a fork would lose. */
static void exclude_other_btls(void)
{
    static const char others[] = "ofi,openib,portals4,smcuda,uct,ugni,usnic";
    const char *list = parameter_get("btl");

    if (NULL == list || '\0' == *list) {
        parameter_set("btl", log_format("^%s", others));
    } else if ('^' == *list) {
        parameter_set("btl", log_format("%s,%s", list, others));
    }
}

void protect_prepare(void)
{
    check_seconds("--every", given.every);
    check_seconds("--mtbf", given.mtbf);
    check_size("--log-limit", given.log_limit);
    check_count("--max-restarts", given.max_restarts, INT_MAX);
    check_count("--kill-every", given.kill_every, LLONG_MAX);
    check_count("--seed", given.seed, LLONG_MAX);

    logging_prepare("protect");
    exclude_other_btls();
    preload_library(FILE_HOOKS_LIBRARY);
}

static int protect(char **command)
{
    protect_prepare();
    exec_program(command);
}

const option_t protect_options[] = {
    LOGGING_DIRECTORY_OPTION,
    {.name = "every",
     .argument = "SECONDS",
     .help = "take a snapshot this often (default: only when a log fills up)",
     .parameter = "vprotocol_pessimist_every",
     .value = &given.every},
    {.name = "log-limit",
     .argument = "SIZE",
     .help = "take snapshots to keep each rank's log below this (default: 1G)",
     .parameter = "vprotocol_pessimist_log_limit",
     .value = &given.log_limit},
    {.name = "max-restarts",
     .argument = "COUNT",
     .help = "end the job when one rank needs more (default: 100)",
     .parameter = "vprotocol_pessimist_max_restarts",
     .value = &given.max_restarts},
    {.name = "strict",
     .help = "end the job if a restarted rank sends other data than before",
     .parameter = "vprotocol_pessimist_strict"},
    {.name = "force",
     .help = "overwrite an earlier recording",
     .parameter = "vprotocol_pessimist_force"},
    {.name = "kill-at",
     .argument = "RANK:WHEN,...",
     .help = "inject faults; WHEN is an event, snapshot, finalize or exit",
     .parameter = "vprotocol_pessimist_kill_at"},
    {.name = "kill-every",
     .argument = "EVENTS",
     .help = "kill each rank at random, this many events apart on average",
     .parameter = "vprotocol_pessimist_kill_every",
     .value = &given.kill_every},
    {.name = "mtbf",
     .argument = "SECONDS",
     .help = "kill some rank at random, this often on average",
     .parameter = "vprotocol_pessimist_mtbf",
     .value = &given.mtbf},
    {.name = "seed",
     .argument = "NUMBER",
     .help = "the seed for --kill-every and --mtbf (default: 1)",
     .parameter = "vprotocol_pessimist_seed",
     .value = &given.seed},
    {0},
};

const verb_t protect_verb = {
    .name = "protect",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "run a program so that killed ranks come back",
    .description = "Runs one rank of PROGRAM. If the rank is killed, it restarts from its last\n"
                   "snapshot and replays its log, while the other ranks keep their state. Put\n"
                   "this between the launcher and the program.\n",
    .examples = "  mpirun -n 4 reprise protect -d log --every 60 ./app\n"
                "  mpirun -n 4 reprise protect -d log --force --mtbf 2 ./app    # an experiment\n",
    .options = protect_options,
    .takes_program = true,
    .run = protect,
};
