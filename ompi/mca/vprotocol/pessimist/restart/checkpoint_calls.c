/* The calls of reprise.h. A checkpoint and a restore have the same shape: the ranks meet, each does
 * its part, they agree on the outcome, and the log's position is noted. Those messages are logged
 * like any others and all are received before that position, so it is a cut with nothing in flight.
 * Whether a rank's own part succeeded is logged too, so that a replay gets the same answer. */
#include "lib/api/service.h"

#include "opal/mca/base/mca_base_pvar.h"

#include "lib/process/glibc.h"
#include "ompi/mca/common/reprise/counter.h"
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/restart/checkpoint.h"
#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"
#include "ompi/mca/vprotocol/pessimist/restart/restart.h"

typedef enum { SAVED, NOT_SAVED } save_outcome_t;

typedef struct {
    uint64_t lowest, highest;
} range_t;

static struct {
    bool has_begun;
    int number;     /* of the latest attempt */
    int previous;   /* the latest that is whole on all ranks */
    int before;     /* the one before that */
    int written;    /* the latest in which this rank has done its own part */
    range_t pinned; /* these two as of the last snapshot */
    bool windows_are_paused;
    bool has_epochs; /* on any rank */

    bool follows_tail;
    uint64_t restored_at;   /* in calls */
    bool has_placed_origin; /* A resumed job has stored where its log starts from. */
} checkpoints;

static bool is_inside_mpi(const char *call)
{
    int has_started = 0;
    int has_finished = 0;

    PMPI_Initialized(&has_started);
    PMPI_Finalized(&has_finished);
    if (!has_started || has_finished) {
        reprise_warn("call %s between MPI_Init and MPI_Finalize.", call);
    }
    return has_started && !has_finished;
}

static event_t mark(int tag, uint64_t value)
{
    return (event_t){.kind = EVENT_MARK, .tag = tag, .value = value};
}

static void reduce_over_ranks(void *values, int count, MPI_Datatype type, MPI_Op operation)
{
    if (MPI_SUCCESS !=
        PMPI_Allreduce(MPI_IN_PLACE, values, count, type, operation, MPI_COMM_WORLD)) {
        reprise_fatal("the ranks cannot agree on a checkpoint, because MPI_Allreduce failed.");
    }
}

static range_t range_over_ranks(uint64_t value)
{
    /* Some versions of Open MPI take the maximum of unsigned numbers as if they had a sign. */
    int64_t ends[2] = {-(int64_t) (value & INT64_MAX), (int64_t) (value & INT64_MAX)};
    reduce_over_ranks(ends, 2, MPI_INT64_T, MPI_MAX);
    return (range_t){(uint64_t) -ends[0], (uint64_t) ends[1]};
}

/* With an epoch open anywhere, a checkpoint fails, and a restore cannot repeat the log. */
static void pause_windows(void)
{
    const reprise_rma_engine_t *rma = reprise_parts.rma_engine;

    checkpoints.has_epochs = 0 != range_over_ranks(NULL != rma && !rma->is_idle()).highest;
    if (NULL != rma && !checkpoints.has_epochs) {
        rma->pause();
        checkpoints.windows_are_paused = true;
    }
}

static void resume_windows(void)
{
    if (checkpoints.windows_are_paused) {
        checkpoints.windows_are_paused = false;
        reprise_parts.rma_engine->resume();
    }
}

/* POSITION_HAS_EPOCHS or 0. */
static uint64_t window_flags(void)
{
    return NULL != reprise_parts.rma_engine && !checkpoints.windows_are_paused ? POSITION_HAS_EPOCHS
                                                                               : 0;
}

static void meet(int tag, int number)
{
    call_log_enter(mark(tag, (uint64_t) number));
    call_log_leave();

    const range_t calls = range_over_ranks(2 * (uint64_t) number + (uint64_t) tag);
    if (calls.lowest != calls.highest) {
        reprise_fatal("the ranks disagree on their checkpoints. All must call reprise_restore and "
                      "reprise_checkpoint together.");
    }
    pause_windows();
    /* Freed communicators must not hold ids that a resumed run would find unused. */
    slow_path_add(SLOW_SWEEP);
    comms_sweep();
}

/* True if the log has this rank's outcome. If not, the caller notes one. */
static bool recall_outcome(uint64_t *outcome)
{
    const event_t *next = call_log_peek();
    if (NULL == next) {
        return false;
    }
    if (EVENT_MARK != next->kind || MARK_TAG_OUTCOME != next->tag) {
        call_log_diverged(mark(MARK_TAG_OUTCOME, 0));
    }
    *outcome = next->value;
    call_log_advance();
    return true;
}

static uint64_t pml_count(const char *name)
{
    const mca_base_pvar_t *counter = NULL;
    int index = 0;

    if (OPAL_SUCCESS != mca_base_pvar_find_by_name(name, MCA_BASE_PVAR_CLASS_GENERIC, &index) ||
        OPAL_SUCCESS != mca_base_pvar_get(index, &counter)) {
        reprise_fatal("cannot read the counter %s. Please report this.", name);
    }
    return *(const reprise_counter_t *) counter->ctx;
}

/* The messages that this rank has sent, less those that it has received. */
static uint32_t own_balance(void)
{
    if (NULL == reprise_parts.pml) {
        return balance_tell();
    }
    /* The PML of a restarted rank has not seen what the dead incarnation sent. */
    const bool may_restart = mode_policy()->is_recoverable && !mode_policy()->only_records;
    uint64_t sent = may_restart ? 0 : pml_count("pml_custom_messages_sent");

    for (int receiver = 0; may_restart && receiver < pessimist.size; receiver++) {
        sent += sender_log_count(receiver);
    }
    return (uint32_t) (sent - pml_count("pml_custom_messages_received"));
}

/* The balances add up to the messages that no receive has taken, wherever those are. A tail may
 * give some ranks an earlier job's balances and end too soon for others, so each is logged with its
 * job, and the ranks count again until those agree. */
static uint32_t count_unreceived_messages(void)
{
    uint64_t logged = 0;
    range_t jobs;

    /* With an epoch open, the checkpoint fails anyway. */
    if (pessimist.format < 2 || checkpoints.has_epochs) {
        return 0;
    }
    do {
        if (!recall_outcome(&logged)) {
            logged = mode_policy()->writes_log ? pessimist.place.job << 32 | own_balance() : 0;
            call_log_note(mark(MARK_TAG_OUTCOME, logged));
        }
        jobs = range_over_ranks(logged >> 32);
    } while (jobs.lowest != jobs.highest);

    uint32_t sum = (uint32_t) logged;
    reduce_over_ranks(&sum, 1, MPI_UINT32_T, MPI_SUM);
    return sum;
}

/* No rank has gone on yet, so whatever is here was sent before the checkpoint. */
static bool has_unreceived_message(int number)
{
    for (size_t id = 0; id < comms_id_limit(); id++) {
        ompi_communicator_t *comm = comm_entries[id].comm;
        ompi_status_public_t status;
        int found = 0;
        if (NULL != comm_entries[id].world_ranks && !comm_entries[id].is_window) {
            pessimist.pml.pml_iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, &status);
        }
        if (found) {
            reprise_warn("checkpoint %d is not taken, because it would lose a message from rank %d "
                         "with tag %d. Receive every message before reprise_checkpoint.",
                         number, comms_world_rank(comm, status.MPI_SOURCE), status.MPI_TAG);
            return true;
        }
    }
    return false;
}

static bool would_lose_messages(int number, uint32_t unreceived)
{
    if (checkpoints.has_epochs) {
        if (0 == pessimist.place.rank) {
            reprise_warn("checkpoint %d is not taken, because an RMA epoch is open, and it could "
                         "lose operations that are under way. End the epoch on every rank before "
                         "reprise_checkpoint, as with MPI_Win_unlock_all, and open it again after.",
                         number);
        }
        return true;
    }
    if (0 != unreceived && 0 == pessimist.place.rank) {
        reprise_warn("checkpoint %d is not taken, because it would lose %" PRIu32 " message%s that "
                     "the ranks have sent and not received. Receive every message, even on a "
                     "communicator that is then freed, and complete every request before "
                     "reprise_checkpoint.",
                     number, unreceived, 1 == unreceived ? "" : "s");
    }
    return has_unreceived_message(number) || 0 != unreceived;
}

static save_outcome_t save(const regions_t *regions, int number)
{
    const checkpoint_t checkpoint = {
        .job = pessimist.place.job, .size = pessimist.size, .number = number, .regions = *regions};
    const bool are_files_safe = !mode_policy()->is_recoverable || pessimist.kernel->sync_files();
    const int cause =
        are_files_safe ? checkpoint_write(own_series(CHECKPOINT_MEMORY), &checkpoint) : errno;

    if (0 != cause) {
        reprise_warn("cannot write checkpoint %d in %s: %s. The job goes on, and the earlier "
                     "checkpoints remain.",
                     number, pessimist.place.directory, strerror(cause));
    }
    return 0 == cause ? SAVED : NOT_SAVED;
}

static uint64_t do_own_part(const regions_t *regions, int number)
{
    const uint32_t unreceived = count_unreceived_messages();
    uint64_t outcome = SAVED;
    const bool is_recalled = recall_outcome(&outcome);

    call_log_hold();
    if (!is_recalled) {
        if (mode_policy()->writes_log) {
            outcome = would_lose_messages(number, unreceived) ? NOT_SAVED : save(regions, number);
        }
        call_log_note(mark(MARK_TAG_OUTCOME, outcome));
    } else if (mode_policy()->writes_log && SAVED == outcome &&
               checkpoint_newest(own_series(CHECKPOINT_MEMORY)) < number) {
        /* The tail that a resume repeats may pass a checkpoint that did not become whole. */
        outcome = save(regions, number);
    }
    checkpoints.written = number;
    call_log_release();
    return outcome;
}

/* A replay of this recording, and a rank that restarts from MPI_Init, need the origin again. */
static void delete_before(int kept)
{
    for (checkpoint_part_t part = CHECKPOINT_MEMORY; part <= CHECKPOINT_POSITION; part++) {
        for (int number = kept; 0 != (number = checkpoint_before(own_series(part), number));) {
            const bool is_pinned = (uint64_t) number >= checkpoints.pinned.lowest &&
                                   (uint64_t) number <= checkpoints.pinned.highest;
            if (number != start_point.origin && !is_pinned) {
                checkpoint_delete(own_series(part), number);
            }
        }
    }
}

program_checkpoints_t checkpoints_describe(void)
{
    const int origin = start_point.memory.number;

    return (program_checkpoints_t){
        .oldest = (unsigned) (0 != checkpoints.before ? checkpoints.before : checkpoints.previous),
        .whole = (unsigned) checkpoints.previous,
        .written = (unsigned) (checkpoints.written > origin ? checkpoints.written : origin)};
}

void checkpoints_note_snapshot(void)
{
    checkpoints.pinned = (range_t){checkpoints.previous, checkpoints.written};
}

/* A resume must not take some ranks' files from the old history and others from the new. No rank
 * writes one before it has heard from all others, and they have done this by then. */
void checkpoints_roll_back(void)
{
    const int kept[] = {
        [CHECKPOINT_MEMORY] = checkpoints.written, [CHECKPOINT_POSITION] = checkpoints.previous};

    for (checkpoint_part_t part = CHECKPOINT_MEMORY; part <= CHECKPOINT_POSITION; part++) {
        for (int number = checkpoint_newest(own_series(part));
             number > kept[part] && number > start_point.memory.number;
             number = checkpoint_before(own_series(part), number)) {
            checkpoint_delete(own_series(part), number);
        }
    }
    /* The new history may reach reprise_restore at another place in the log. */
    if (0 != start_point.origin && !checkpoints.has_placed_origin) {
        checkpoint_delete(own_series(CHECKPOINT_POSITION), start_point.origin);
    }
}

static bool holds_what_was_restored(const regions_t *regions)
{
    for (size_t i = 0; i < regions->count; i++) {
        const region_t *region = &regions->items[i];
        const region_t *saved = checkpoint_region(&start_point.memory, region->id);
        if (NULL == saved || saved->size != region->size ||
            0 != memcmp(saved->address, region->address, saved->size)) {
            return false;
        }
    }
    return true;
}

/* A loop that checkpoints at its top goes on by asking for the very checkpoint that was restored,
 * while the log goes on from just after it. */
static bool is_restored_one_again(const regions_t *regions)
{
    if (!checkpoints.follows_tail || call_log_events() != checkpoints.restored_at) {
        return false;
    }
    const event_t *next = call_log_peek();
    checkpoints.follows_tail = false;
    return (NULL != next && EVENT_MARK != next->kind) || holds_what_was_restored(regions);
}

static int checkpoint(const regions_t *regions)
{
    if (!is_inside_mpi("reprise_checkpoint")) {
        return -1;
    }
    if (!checkpoints.has_begun && 0 != start_point.memory.number) {
        reprise_fatal("the program did not call reprise_restore before reprise_checkpoint, so it "
                      "cannot start from checkpoint %d. Add that call.",
                      start_point.memory.number);
    }
    checkpoints.has_begun = true;
    if (is_restored_one_again(regions)) {
        return checkpoints.number;
    }

    const int number = ++checkpoints.number;
    /* A resumed program does not write this again. */
    glibc_flush_output();
    meet(MARK_TAG_CHECKPOINT, number);
    recovery_note_program_checkpoint((unsigned) number);
    const bool is_whole = SAVED == range_over_ranks(do_own_part(regions, number)).highest;

    call_log_hold();
    comms_start_interval((uint64_t) number);
    if (mode_policy()->writes_log && is_whole) {
        const position_t here = checkpoint_position(number, pessimist.place.job, window_flags());
        checkpoint_keep_position(&here);
        delete_before(checkpoints.previous);
        checkpoints.before = checkpoints.previous;
        checkpoints.previous = number;
    } else if (mode_policy()->writes_log) {
        checkpoint_delete(own_series(CHECKPOINT_MEMORY), number);
    }
    call_log_release();
    resume_windows();
    if (!mode_is_replaying()) {
        slow_path_remove(SLOW_TAIL);
    }
    return is_whole ? number : -1;
}

static size_t saved_size(int id)
{
    const region_t *saved = checkpoint_region(&start_point.memory, id);
    return NULL == saved ? 0 : saved->size;
}

static void require_size(int id, size_t protected_size)
{
    if (saved_size(id) != protected_size) {
        reprise_fatal("checkpoint %d has %zu bytes with id %d, but the program protects %zu. "
                      "Resume with the same input, or ask reprise_saved_size first.",
                      start_point.memory.number, saved_size(id), id, protected_size);
    }
}

static void fill(const regions_t *regions)
{
    const regions_t *saved = &start_point.memory.regions;

    for (size_t i = 0; i < regions->count; i++) {
        require_size(regions->items[i].id, regions->items[i].size);
    }
    /* Both are in order of id, and all that is protected is saved. */
    for (size_t i = 0; i < saved->count; i++) {
        const region_t *region = &saved->items[i];
        if (i < regions->count && regions->items[i].id == region->id) {
            memcpy(regions->items[i].address, region->address, region->size);
        } else {
            require_size(region->id, 0);
        }
    }
}

/* Whether every rank can repeat the same earlier recording's tail. */
static bool agree_on_tail(void)
{
    static const char *const reasons[TAIL_OBSTACLE_COUNT] = {
        [TAIL_UNWANTED] = "as asked",
        [TAIL_UNFIT] = "because an RMA epoch is open, or the communicators or windows differ",
        [TAIL_UNSYNCED] = "because a machine may have died before it stored all of the log",
        [TAIL_INCOMPLETE] = "because not all of that is left",
        [TAIL_MOVED] = "because that depends on where a shared file pointer was",
    };
    uint64_t verdict = TAIL_UNWANTED;
    const bool is_recalled = recall_outcome(&verdict);

    if (!is_recalled) {
        verdict = mode_policy()->writes_log ? checkpoint_judge_tail(window_flags()) : verdict;
        call_log_note(mark(MARK_TAG_OUTCOME, verdict));
    }
    const range_t verdicts = range_over_ranks(verdict);
    const bool is_blocked = verdicts.lowest < TAIL_OBSTACLE_COUNT;
    const bool is_agreed = !is_blocked && verdicts.lowest == verdicts.highest;

    if (mode_policy()->writes_log && 0 == pessimist.place.rank) {
        reprise_warn("resuming from checkpoint %d%s the log after it%s%s.", start_point.origin,
                     is_agreed ? ", and repeating" : " without repeating", is_agreed ? "" : ", ",
                     is_agreed ? "" : reasons[is_blocked ? verdicts.lowest : TAIL_INCOMPLETE]);
    }
    return is_agreed;
}

static void begin_recording_at_origin(void)
{
    const uint64_t flags =
        POSITION_IS_ORIGIN | window_flags() | (checkpoints.follows_tail ? POSITION_LACKS_TAIL : 0);
    const position_t here = checkpoint_position(start_point.origin, start_point.memory.job, flags);

    checkpoint_keep_position(&here);
    checkpoints.has_placed_origin = true;
    if (checkpoints.follows_tail) {
        slow_path_add(SLOW_TAIL);
        checkpoint_follow_tail();
    }
}

static int restore(const regions_t *regions)
{
    if (!is_inside_mpi("reprise_restore")) {
        return -1;
    }
    if (checkpoints.has_begun) {
        reprise_warn("call reprise_restore only once, and before any reprise_checkpoint.");
        return -1;
    }
    checkpoints.has_begun = true;
    checkpoints.number = checkpoints.previous = start_point.memory.number;

    meet(MARK_TAG_RESTORE, start_point.origin);
    if (pessimist.parameters.resume) {
        log_forget_act(pessimist.place.directory);
    }
    checkpoints.follows_tail = 0 != start_point.origin && agree_on_tail();
    if (0 == checkpoints.number) {
        resume_windows();
        return 0;
    }

    recovery_note_program_checkpoint((unsigned) checkpoints.number);
    call_log_hold();
    fill(regions);
    comms_start_interval((uint64_t) checkpoints.number);
    if (mode_policy()->writes_log) {
        begin_recording_at_origin();
    } else if (checkpoints.number != start_point.origin) {
        checkpoint_seek_start(window_flags());
        checkpoints.follows_tail = true;
    }
    call_log_release();
    resume_windows();

    checkpoints.restored_at = call_log_events();
    if (checkpoints.follows_tail) {
        divergence_set_advice(
            " After reprise_restore, the program must make the calls that it made "
            "after that checkpoint. If it does not, resume it with --no-replay.");
    }
    return checkpoints.number;
}

REPRISE_EXPORT const checkpoint_service_t reprise_checkpoint_service_1 = {checkpoint, restore,
                                                                          saved_size};
