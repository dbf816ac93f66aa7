/* `reprise replay` preloads this to start from a saved checkpoint. It lets a debugger or a script
 * stand between the command and the program, and does nothing in those. In the program, it turns
 * the process into the image before any of its own code has run. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <valgrind/valgrind.h>

#include "lib/base/traced.h"
#include "lib/image/image.h"
#include "lib/log/info.h"
#include "lib/log/program.h"
#include "lib/log/saved.h"

#define PARAMETER(name) getenv("OMPI_MCA_vprotocol_pessimist_" name)

enum { CHECKPOINT, RANK, EXCHANGE, NODE_RANKS, IS_FORCED, FIELD_COUNT };

/* Any MPI program counts, but one with another path is refused unless forced: a debugger would read
 * that file's symbols, while the image has its own code. */
static bool is_recorded_program(const char *directory, int rank, bool is_forced)
{
    log_info_t info;
    log_error_t error;

    if (!log_info_read(&info, directory, rank, &error)) {
        log_stop("%s", error.text);
    }
    const char *recorded = info.texts[LOG_TEXT_PROGRAM].bytes;
    const bool is_it = program_is(recorded) || NULL != dlsym(RTLD_DEFAULT, "PMPI_Finalize");
    if (is_it && !is_forced && 0 != strcmp(recorded, program_path())) {
        log_stop("the checkpoint holds the program %s, and this is %s. Give that one. If this has "
                 "the same code, add --force.",
                 recorded, program_path());
    }
    log_info_close(&info);
    return is_it;
}

static _Noreturn void restore(const char *directory, const int order[FIELD_COUNT])
{
    saved_greeting_t greeting = {.exchange = order[EXCHANGE],
                                 .node_ranks = order[NODE_RANKS],
                                 .is_forced = order[IS_FORCED],
                                 .is_replay = true};
    image_restore_t request = {.directory = saved_images_path(directory, order[RANK]),
                               .number = (uint64_t) order[CHECKPOINT],
                               .spares_files = true};
    image_error_t error;

    if (RUNNING_ON_VALGRIND) {
        log_stop("valgrind cannot run a rank from a saved checkpoint. Record without --keep, and "
                 "replay from the beginning.");
    }
    if (reprise_is_traced()) {
        greeting.debugged_entry = getauxval(AT_ENTRY);
        greeting.debugged_loader = getauxval(AT_BASE);
    }
    request.message = saved_greeting_pack(greeting, &request.message_size);
    image_restore(&request, &error);
    log_stop("cannot replay rank %d from checkpoint %d: %s", order[RANK], order[CHECKPOINT],
             error.text);
}

/* The C library has yet to learn of the environment. */
__attribute__((constructor)) static void start(int count, char **arguments, char **environment)
{
    int order[FIELD_COUNT];

    (void) count, (void) arguments;
    environ = environment;
    char *text = getenv(SAVED_ORDER_VARIABLE);
    const char *directory = PARAMETER("dir");
    if (NULL == text || NULL == directory) {
        return;
    }
    for (int field = 0; field < FIELD_COUNT; field++) {
        order[field] = (int) strtol(text, &text, 10);
    }
    if (is_recorded_program(directory, order[RANK], 0 != order[IS_FORCED])) {
        restore(directory, order);
    }
    (void) dlerror();
}
