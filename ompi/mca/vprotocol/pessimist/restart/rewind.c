/* A replay from a saved checkpoint. The image comes back to life as it does for a resume, but the
 * process makes no keeper and forks nothing, so a debugger that has started it stays with it. It
 * takes on a replay's policy, goes through the participants' steps, and returns from the safe point
 * at which the snapshot was taken.
 *
 * The checkpoint was drained. So each rank has the envelope of every message that was sent to it
 * before, and the ranks need only tell each other which of those are unfinished. */
#include "ompi_config.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include "ompi/proc/proc.h"

#include "lib/base/sizes.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/log/arrays.h"
#include "lib/supervisor/faults.h"
#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/breakpoint.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"
#include "ompi/mca/vprotocol/pessimist/engine/lock_order.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
#include "ompi/mca/vprotocol/pessimist/engine/payloads.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/host/host.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

#define PARAMETER(name) "vprotocol_pessimist_" name

/* What this process was restored with. The greeting is NULL in any other. */
static struct {
    saved_greeting_t *greeting;
    char **environment;
} launch;

static int rank_setting(const char *name)
{
    char *text = reprise_text_setting(launch.environment, name);
    const int rank = NULL == text ? -1 : (int) strtol(text, NULL, 10);

    free(text);
    return rank;
}

/* Open MPI still has the parameters of the recorded run. */
static void take_parameters(const protection_t *rank)
{
    pessimist_parameters_t *parameters = &pessimist.parameters;
    char **environment = launch.environment;
    char *patience = reprise_text_setting(environment, PARAMETER("patience"));

    parameters->mode = PESSIMIST_REPLAY;
    parameters->checkpoint = (int) rank->checkpoint;
    parameters->directory = reprise_text_setting(environment, PARAMETER("dir"));
    parameters->outputs = reprise_text_setting(environment, PARAMETER("outputs"));
    parameters->breakpoint = reprise_text_setting(environment, PARAMETER("break"));
    parameters->strict = reprise_flag_setting(environment, PARAMETER("strict"), false);
    parameters->alone = rank_setting(PARAMETER("rank"));
    parameters->payloads_for = rank_setting(PARAMETER("payloads_for"));
    const char *text = NULL == patience ? PESSIMIST_PATIENCE : patience;
    const char *expected = reprise_parse_time(text, &parameters->patience);
    if (NULL != expected) {
        reprise_fatal(REPRISE_UNITS_REFUSAL, PARAMETER("patience"), expected, text);
    }
    free(patience);
}

/* The calls that are under way find nothing to attend to, and no barrier to wait at. */
static void leave_protection(protection_t *rank)
{
    shared_page_t *page = rank->page;

    page->attention = false;
    page->wishes = WISH_NONE;
    page->snapshot_round = 0;
    page->wants_prompts = false;
    page->released = true;
    rank->next_fault = call_log_safe_points.next_stop = FAULT_NEVER;
    rank->recovering = false;
    rollback_abandon();
}

void rewind_begin(protection_t *rank, image_range_t message)
{
    launch.greeting = message.address;
    launch.environment = saved_greeting_environment(launch.greeting);
    leave_protection(rank);
    take_parameters(rank);
    mode_fix_policy(PESSIMIST_REPLAY, pessimist.parameters.alone >= 0, false);
    shared_windows_check_alone();
    sender_logs_resume();
    recording_load_for_image();
    breakpoint_set();
    /* Of the ranks that share memory, only one has it in its image. */
    if (mode_policy()->is_alone && '\0' != *pessimist.kernel->sharing_host() &&
        !launch.greeting->is_forced) {
        reprise_fatal("at checkpoint %u it had memory that other ranks may share, which its image "
                      "may lack. Replay the whole job under mpirun, with --break for a debugger. "
                      "--force goes on, perhaps with zeros there.",
                      rank->checkpoint);
    }
}

void rewind_descriptors(protection_t *rank)
{
    const char *unlogged = system_calls_rewind(launch.environment, &launch.greeting->exchange);

    if (NULL != unlogged) {
        reprise_warn("at checkpoint %u the program had %s, which the log cannot hold. The replay "
                     "may not be the recorded run.",
                     rank->checkpoint, unlogged);
    }
    launcher_change(launch.greeting->exchange);
}

static const char *restorer_path(void)
{
    char **variable = launch.environment;

    while (NULL != *variable && !reprise_starts_with(*variable, SAVED_RESTORER_VARIABLE "=")) {
        variable++;
    }
    return NULL == *variable ? NULL : strchr(*variable, '=') + 1;
}

/* A debugger reads the whole list of libraries again when one is unloaded. */
void rewind_debugger(protection_t *rank)
{
    const saved_greeting_t *greeting = launch.greeting;

    (void) rank;
    if (0 == greeting->debugged_entry) {
        return;
    }
    if (getauxval(AT_ENTRY) != greeting->debugged_entry ||
        getauxval(AT_BASE) != greeting->debugged_loader) {
        reprise_warn("the checkpoint has the program at other addresses than the debugger expects. "
                     "Replay with --break and no debugger, and attach one then.");
    }
    void *library = dlopen(restorer_path(), RTLD_LAZY);
    if (NULL != library) {
        (void) dlclose(library);
    }
}

void rewind_disconnect(protection_t *rank)
{
    const reprise_pml_t *pml = reprise_parts.pml;
    const saved_greeting_t *greeting = launch.greeting;

    peers_share_memory(rank, greeting->exchange);
    if (mode_policy()->is_alone) {
        pml->recovery.leave(launch.environment, rank->self.size, &(reprise_card_t){0});
    } else {
        peers_move(rank, greeting->exchange, launch.environment, greeting->node_ranks);
    }
    pessimist.kernel->settle();
    pml->drain.note_checkpoint(!mode_policy()->is_alone);
    for (int peer = 0; peer < rank->self.size; peer++) {
        if (peer != rank->self.rank) {
            (void) pml->recovery.disconnect(peers_process(peer), sender_log_count(peer));
        }
    }
    if (mode_policy()->is_alone) {
        injection_rewind();
    }
}

void rewind_engine(protection_t *rank)
{
    const log_cursor_t snapshot = cursor_tell();

    (void) rank;
    /* Where the log has no more calls, the seek hands the PML all its messages at once. */
    matches_seek(snapshot.matches);
    requests_pin_posted();
    clock_set_logged(NULL != system_calls_preloaded());
    lock_order_set_logged(true);
    cursor_seek(&snapshot);
    injection_feed_posted();
    payloads_start();
    watchdog_start();
}

/* A message that its receiver has only in part. */
typedef struct {
    int64_t sender; /* or -1, in the rows that fill a list up */
    uint64_t number;
} unfinished_t;

static unfinished_t *list_unfinished(const protection_t *rank, uint32_t *count)
{
    unfinished_t *list = NULL;

    for (int peer = 0; peer < rank->self.size; peer++) {
        reprise_receive_state_t state = {0};
        if (peer != rank->self.rank) {
            reprise_parts.pml->recovery.receive_state(peers_process(peer), &state);
        }
        for (size_t i = 0; i < state.unfinished_count; i++) {
            list = grow_by_one(list, *count, sizeof *list);
            list[(*count)++] = (unfinished_t){peer, state.unfinished[i]};
        }
        free(state.unfinished);
    }
    return list;
}

/* Returns `*length` rows for each rank, which the caller frees. */
static unfinished_t *gather_unfinished(const protection_t *rank, uint32_t *length)
{
    const int exchange = launch.greeting->exchange;
    uint32_t count = 0;
    unfinished_t *own = list_unfinished(rank, &count);
    uint32_t *counts = peers_gather(rank, exchange, &count, sizeof count);

    *length = 1;
    for (int peer = 0; peer < rank->self.size; peer++) {
        *length = (uint32_t) reprise_max(*length, counts[peer]);
    }
    own = reprise_must_have(reallocarray(own, *length, sizeof *own));
    for (; count < *length; count++) {
        own[count] = (unfinished_t){.sender = -1};
    }
    unfinished_t *all = peers_gather(rank, exchange, own, *length * sizeof *own);
    free(counts);
    free(own);
    return all;
}

void rewind_reconnect(protection_t *rank)
{
    uint32_t length = 0;

    if (mode_policy()->is_alone) {
        return;
    }
    unfinished_t *all = gather_unfinished(rank, &length);
    uint64_t *numbers = reprise_must_have(calloc(length, sizeof *numbers));
    for (int peer = 0; peer < rank->self.size; peer++) {
        const unfinished_t *rows = all + (size_t) peer * length;
        reprise_receive_state_t theirs = {sender_log_count(peer), 0, numbers};
        for (uint32_t i = 0; i < length; i++) {
            if (rows[i].sender == rank->self.rank) {
                numbers[theirs.unfinished_count++] = rows[i].number;
            }
        }
        if (peer != rank->self.rank) {
            (void) reprise_parts.pml->recovery.reconnect(peers_process(peer), 1, &theirs,
                                                         theirs.arrived);
        }
    }
    free(numbers);
    free(all);
}

/* Open MPI's own barrier would wait for the recorded run's launcher. */
void rewind_finish(void)
{
    if (NULL != launch.greeting && !mode_policy()->is_alone) {
        launcher_await_all(pessimist.size);
        launcher_take_leave();
    }
}
