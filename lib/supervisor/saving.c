/* Saves a checkpoint to disk. Once it is committed in memory, each snapshot forks a writer, which
 * syncs the rank's files and writes its image. Rounds go on meanwhile, so the outcomes go up the
 * keepers' tree in messages of their own. The root commits the save by replacing the index, and
 * sends that down the tree. Only then is the oldest image deleted. One save runs at a time.
 *
 * A recording is saved in the same way, and loses the log before its oldest image with that. So is
 * the last checkpoint of a protected job that has crashed for good. Both serve only replays. */
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

#include "lib/base/invariant.h"
#include "lib/image/image.h"
#include "lib/log/checkpoint.h"
#include "lib/log/interval.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "lib/undo/undo.h"

_Static_assert(sizeof(saved_index_t) <= CONTROL_MOST_NUMBERS * sizeof(uint64_t),
               "a control message holds the index");

struct saving {
    const protected_rank_t *self;
    const keeper_settings_t *settings;
    protocol_t *protocol;
    save_plan_t *plan; /* Only the root has one. */

    save_t requested; /* What this subtree has asked for since the last save. */
    saved_index_t index;
    program_checkpoints_t programs; /* As of the checkpoint in memory. */

    saved_checkpoint_t current; /* Its number is 0 between saves. */
    uint64_t begun_at;
    pid_t source; /* The snapshot, until its writer has ended. */
    int awaited;  /* The reports that are missing, this keeper's own included. */
    save_report_t report;

    /* These are about the save that follows a crash. */
    bool is_crash_due;    /* At the root: it waits for another save to end. */
    bool is_after_crash;  /* It has begun. */
    replay_start_t crash; /* Where a replay can start, once it has succeeded. */
};

static log_place_t place_of(const saving_t *saving)
{
    return (log_place_t){saving->settings->directory, saving->settings->job, saving->self->rank};
}

/* The image of checkpoint `undecided` stays too, unless that is 0. */
static void prune_images(const saving_t *saving, int rank, unsigned undecided)
{
    const saved_index_t *index = &saving->index;
    const log_place_t place = {saving->settings->directory, saving->settings->job, rank};
    char *images = saved_images_path(place.directory, place.rank);
    uint64_t kept[SAVED_MOST_KEPT + 2] = {undecided};
    size_t count = 0 != undecided;

    for (unsigned i = 0; i < index->count; i++) {
        kept[count++] = index->checkpoints[i].number;
    }
    if (0 != index->crash.number) {
        kept[count++] = index->crash.number;
    }
    interval_prune(&place, kept, count);
    (void) image_prune(images, kept, count, &(image_error_t){0});
    free(images);
}

static void prune(const saving_t *saving, unsigned undecided)
{
    const saved_index_t *index = &saving->index;
    const log_place_t place = place_of(saving);

    if (index->lacks_beginning) {
        interval_drop_earlier(&place, index->checkpoints[index->count - 1].number);
    }
    prune_images(saving, place.rank, undecided);
}

void saving_tidy_journals(const saving_t *saving)
{
    undo_needs_t needs = {.checkpoints = {saving->self->page->checkpoint},
                          .count = 1,
                          .first_program_checkpoint =
                              0 == saving->programs.oldest ? 1 : saving->programs.oldest};

    if (saving->settings->only_records) {
        return;
    }
    for (unsigned i = 0; i < saving->index.count; i++) {
        needs.checkpoints[needs.count++] = saving->index.checkpoints[i].number;
    }
    if (0 == saving->index.count && 0 == saving->programs.whole &&
        saving->settings->may_start_over) {
        needs.checkpoints[needs.count++] = 0;
    }
    if (0 != saving->current.number) {
        needs.checkpoints[needs.count++] = saving->current.number;
    }
    undo_discard(saving->settings->directory, &needs);
    if (protocol_is_root(saving->protocol)) {
        undo_merge(saving->settings->directory, &needs);
    }
}

static void end(saving_t *saving, const saved_index_t *index)
{
    const protected_rank_t *self = saving->self;

    round_tell_children(saving->protocol, CONTROL_SAVE_ENDED, 0, index, sizeof *index);
    saving->index = *index;
    saving->current.number = 0;
    saving->requested = SAVE_NONE;
    self->page->saved_checkpoint = 0 == index->count ? 0 : index->checkpoints[0].number;
    prune(saving, 0);
    saving_tidy_journals(saving);
}

static bool sees_all_images(const saving_t *saving, save_report_t *report)
{
    bool is_seen = true;

    for (int rank = 0; is_seen && rank < saving->self->size; rank++) {
        char *images = saved_images_path(saving->settings->directory, rank);
        is_seen = 0 == access(images, F_OK);
        free(images);
        if (!is_seen) {
            (void) snprintf(report->failure, sizeof report->failure,
                            "Rank 0 cannot see the image of rank %d. Give -d a directory that all "
                            "hosts share, or add --save-every never.",
                            rank);
        }
    }
    return is_seen;
}

static void add_checkpoint(const saving_t *saving, saved_index_t *index, saved_checkpoint_t newest)
{
    const keeper_settings_t *settings = saving->settings;
    const unsigned recorded =
        0 == settings->kept_intervals ? SAVED_MOST_KEPT : settings->kept_intervals;

    saved_index_add(index, newest, settings->only_records ? recorded : SAVED_KEPT_TO_RESUME);
    index->has_stopped = protocol_is_halting(saving->protocol);
    index->is_recording = settings->only_records;
    index->lacks_beginning = index->count == settings->kept_intervals;
}

/* For the keeper of a job's first launch, which has the pid that the MPI program began with. */
static void report_any_wrapper(const char *directory)
{
    const char *launched = getenv(SAVED_LAUNCH_VARIABLE);

    if (NULL != launched && getpid() != strtol(launched, NULL, 10)) {
        saved_note_wrapper(directory);
        reprise_warn("only the MPI program is saved, and not the script or command that started "
                     "it. Its later lines will not run after a resume. To have them run, %s",
                     SAVED_WRAPPER_ADVICE);
    }
}

/* Leaves the index as it was, and the cause in the report, if it fails. */
static void commit(saving_t *saving, saved_index_t *index)
{
    save_report_t *report = &saving->report;
    saved_checkpoint_t newest = saving->current;
    saved_index_t next = *index;

    if ('\0' != *report->failure || !sees_all_images(saving, report)) {
        return;
    }
    newest.time = time(NULL);
    newest.duration_us = process_now() - saving->begun_at;
    newest.held = report->held;
    newest.written = report->written;
    next.job = saving->settings->job;
    next.size = (uint32_t) saving->self->size;
    if (saving->is_after_crash) {
        next.crash = newest;
    } else {
        add_checkpoint(saving, &next, newest);
    }
    if (0 == index->count && next.count > 0 && !next.is_recording) {
        report_any_wrapper(saving->settings->directory);
    }
    const int cause = saved_index_write(saving->settings->directory, &next);
    if (0 == cause) {
        *index = next;
        return;
    }
    /* It may have been replaced, and not synced. */
    (void) saved_index_write(saving->settings->directory, index);
    (void) snprintf(report->failure, sizeof report->failure,
                    "Its index cannot be written in %s: %s. Make room there.",
                    saving->settings->directory, strerror(cause));
}

static bool is_saved_already(const saving_t *saving)
{
    return saving->self->page->saved_checkpoint == saving->self->page->checkpoint;
}

static void end_after_crash(saving_t *saving, const save_report_t *report)
{
    const log_place_t place = place_of(saving);
    const unsigned checkpoint = saving->self->page->checkpoint;

    round_tell_children(saving->protocol, CONTROL_SAVED_FOR_REPLAY, 0, report, sizeof *report);
    if ('\0' == *report->failure && interval_is_logged(&place, checkpoint)) {
        saving->crash = (replay_start_t){checkpoint, report->lacks_messages};
    }
    protocol_note_saved_for_replay(saving->protocol);
}

static void conclude_after_crash(saving_t *saving)
{
    saved_index_t index = saving->index;

    if (!is_saved_already(saving)) {
        commit(saving, &index);
    }
    if ('\0' != *saving->report.failure) {
        reprise_warn("checkpoint %u is not saved. %s", saving->current.number,
                     saving->report.failure);
    }
    end(saving, &index);
    end_after_crash(saving, &saving->report);
}

static void conclude(saving_t *saving)
{
    const unsigned number = saving->current.number;
    const char *failure = saving->report.failure;
    saved_index_t index = saving->index;

    if ('\0' != *saving->report.loss && !saving->protocol->accepts_loss) {
        save_plan_put_off(saving->plan);
        end(saving, &index);
        protocol_note_saved(saving->protocol, false);
        return;
    }
    commit(saving, &index);
    if ('\0' == *failure && '\0' != *saving->report.loss) {
        reprise_warn("checkpoint %u cannot hold %s. Only --force will resume the job from it.",
                     number, saving->report.loss);
    }
    save_plan_note_end(saving->plan, number, failure);
    if ('\0' != *failure) {
        reprise_warn("checkpoint %u is not saved. %s The job goes on.", number, failure);
    } else if (index.has_stopped) {
        reprise_warn(
            "checkpoint %u is saved in %s, and the job stops. Go on with `reprise resume`, "
            "or with `reprise protect --resume`.",
            number, saving->settings->directory);
    }
    end(saving, &index);
    protocol_note_saved(saving->protocol, '\0' == *failure);
}

static void add_report(saving_t *saving, const save_report_t *report)
{
    save_report_t *sum = &saving->report;

    REPRISE_ASSERT(0 != saving->current.number && saving->awaited > 0);
    sum->held += report->held;
    sum->written += report->written;
    sum->lacks_messages |= report->lacks_messages;
    if ('\0' == *sum->failure) {
        memcpy(sum->failure, report->failure, sizeof sum->failure);
    }
    if ('\0' == *sum->loss) {
        memcpy(sum->loss, report->loss, sizeof sum->loss);
    }
    /* Once the job is released, other keepers may have left. */
    if (0 != --saving->awaited || saving->self->page->released) {
        return;
    }
    if (protocol_is_root(saving->protocol)) {
        (saving->is_after_crash ? conclude_after_crash : conclude)(saving);
    } else {
        round_tell_parent(saving->protocol, CONTROL_SAVE_REPORT, 0, sum, sizeof *sum);
    }
}

static void end_own_part(saving_t *saving)
{
    shared_page_t *page = saving->self->page;

    saving->source = 0;
    page->has_no_writer = false;
    page->writer = 0;
    add_report(saving, &page->save_report);
}

static void begin(saving_t *saving)
{
    const protected_rank_t *self = saving->self;

    REPRISE_ASSERT(0 == saving->current.number);
    saving->current = (saved_checkpoint_t){.number = self->page->checkpoint,
                                           .program_checkpoint = saving->programs.whole};
    saving->begun_at = process_now();
    saving->report = (save_report_t){0};
    saving->awaited = 1 + tree_child_count(self);
}

static void start_writer(saving_t *saving, pid_t snapshot)
{
    shared_page_t *page = saving->self->page;

    /* A writer that gets to its end replaces this. */
    page->save_report = (save_report_t){0};
    (void) snprintf(page->save_report.failure, sizeof page->save_report.failure,
                    "The process that saves rank %d was killed, or could not be started.",
                    saving->self->rank);
    saving->source = snapshot;
    page->has_no_writer = 0 == snapshot;
    if (0 != snapshot) {
        (void) kill(snapshot, SAVE_SIGNAL);
    }
}

void saving_note_commit(saving_t *saving, pid_t snapshot)
{
    shared_page_t *page = saving->self->page;
    const save_t kind = saving->protocol->round.order.save;

    saving->programs = page->program_checkpoints;
    /* The order to muster for the first save may come before the snapshot of MPI_Init. */
    if (SAVE_NONE == kind || 0 == page->checkpoint || page->released) {
        return;
    }
    page->outlives_launch = !saving->settings->only_records;
    begin(saving);
    if (NULL != saving->plan) {
        save_plan_note_begin(saving->plan, kind);
    }
    start_writer(saving, snapshot);
}

static void begin_after_crash(saving_t *saving)
{
    shared_page_t *page = saving->self->page;

    round_tell_children(saving->protocol, CONTROL_SAVE_FOR_REPLAY, 0, NULL, 0);
    saving->is_after_crash = true;
    page->saves_for_replay = true;
    begin(saving);
    saving->report.lacks_messages = page->lacks_messages;
    if (is_saved_already(saving)) {
        add_report(saving, &(save_report_t){0});
    } else {
        start_writer(saving, saving->protocol->snapshot.pid);
    }
}

void saving_for_replay(saving_t *saving)
{
    reprise_warn("a rank has crashed for good. Before the job stops, it saves checkpoint %u for "
                 "debugging.",
                 saving->self->page->checkpoint);
    saving->is_crash_due = true;
}

replay_start_t saving_replay_start(const saving_t *saving)
{
    const shared_page_t *page = saving->self->page;

    if (!saving->settings->only_records) {
        return saving->crash;
    }
    /* A sole checkpoint may yet be replaced, and a replay finds it without its number. */
    return (replay_start_t){1 == saving->settings->kept_intervals ? 0 : page->saved_checkpoint,
                            page->lacks_messages};
}

void saving_roll_back(const saving_t *saving)
{
    checkpoint_delete_after(saving->settings->directory, saving->self->rank,
                            (int) saving->programs.written);
}

void saving_poll(saving_t *saving)
{
    shared_page_t *page = saving->self->page;

    do {
        if (atomic_exchange(&page->has_no_writer, false)) {
            end_own_part(saving);
        }
        if (saving->is_crash_due && 0 == saving->current.number) {
            saving->is_crash_due = false;
            begin_after_crash(saving);
        }
    } while (page->has_no_writer);
}

void saving_await_writer(const saving_t *saving, pid_t snapshot)
{
    shared_page_t *page = saving->self->page;

    while (snapshot == saving->source && 0 == page->writer && !page->has_no_writer) {
        siginfo_t ended = {0};
        (void) usleep(100);
        (void) waitid(P_PID, (id_t) snapshot, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (0 != ended.si_pid && 0 == page->writer) {
            page->has_no_writer = true;
        }
    }
}

bool saving_note_child_end(saving_t *saving, pid_t child)
{
    const pid_t writer = saving->self->page->writer;

    if (child == (0 == writer ? saving->source : writer)) {
        end_own_part(saving);
    }
    return child == writer;
}

void saving_request(saving_t *saving, save_t kind)
{
    if (NULL != saving->plan) {
        save_plan_want(saving->plan, kind);
    } else if (kind > saving->requested) {
        saving->requested = kind;
        round_tell_parent(saving->protocol, CONTROL_SAVE_WANTED, kind, NULL, 0);
    }
}

void saving_receive(saving_t *saving, const control_message_t *message)
{
    const void *details = message->numbers;

    if (CONTROL_SAVE_REPORT == message->kind) {
        add_report(saving, details);
    } else if (CONTROL_SAVE_ENDED == message->kind) {
        end(saving, details);
    } else if (CONTROL_SAVE_FOR_REPLAY == message->kind) {
        begin_after_crash(saving);
    } else if (CONTROL_SAVED_FOR_REPLAY == message->kind) {
        end_after_crash(saving, details);
    } else if (message->value <= SAVE_AND_STOP) {
        saving_request(saving, (save_t) message->value);
    }
}

saving_t *saving_open(protocol_t *protocol, const keeper_settings_t *settings, save_plan_t *plan)
{
    saving_t *saving = reprise_must_have(malloc(sizeof *saving));
    shared_page_t *page = protocol->self->page;

    *saving = (saving_t){
        .self = protocol->self, .settings = settings, .protocol = protocol, .plan = plan};
    if (NULL != settings->restored) {
        saving->index = settings->restored->index;
        saving->programs = page->program_checkpoints = settings->restored->programs;
        page->saved_checkpoint = saving->index.checkpoints[0].number;
    }
    return saving;
}

/* The checkpoints must stay until the last rank's results are safe without them. */
static void finish_job(const saving_t *saving)
{
    const char *directory = saving->settings->directory;

    if (!saving->self->page->outlives_launch ||
        (saving->settings->sync_files() &&
         saved_note_rank_finished(directory, saving->self->rank, saving->self->size) &&
         saved_note_job_finished(directory))) {
        undo_discard_all(directory, true);
    }
}

/* The root may yet commit an image that a keeper has reported, unless the job is released: the news
 * of a commit would have come before that. Otherwise only the root knows that it never will. */
static void abandon_save(const saving_t *saving)
{
    const bool is_root = protocol_is_root(saving->protocol);
    const bool is_released = saving->self->page->released;
    const bool is_undecided = !is_root && !is_released && 0 == saving->awaited;

    prune(saving, is_undecided ? saving->current.number : 0);
    if (is_root && !is_released && 0 != saving->current.number) {
        for (int rank = 1; rank < saving->self->size; rank++) {
            prune_images(saving, rank, 0);
        }
    }
}

void saving_close(const saving_t *saving, bool has_finished)
{
    const pid_t writer = saving->self->page->writer;

    if (0 != writer) {
        (void) kill(writer, SIGKILL);
        (void) waitpid(writer, NULL, 0);
    }
    if (saving->settings->only_records) {
        abandon_save(saving);
    } else if (has_finished) {
        finish_job(saving);
    }
}
