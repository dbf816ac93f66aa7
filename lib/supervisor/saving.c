/* Saves a checkpoint to disk. Once it is committed in memory, each snapshot forks a writer, which
 * syncs the rank's files and writes its image. Rounds go on meanwhile, so the outcomes go up the
 * keepers' tree in messages of their own. The root commits the save by replacing the index, and
 * sends that down the tree. Only then is the oldest image deleted. One save runs at a time. */
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"
#include "lib/image/image.h"
#include "lib/log/checkpoint.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "lib/undo/undo.h"

struct saving {
    const protected_rank_t *self;
    const keeper_settings_t *settings;
    protocol_t *protocol;
    transport_t *transport;
    save_plan_t *plan; /* Only the root has one. */

    save_t requested; /* What this subtree has asked for since the last save. */
    saved_index_t index;
    program_checkpoints_t programs; /* As of the checkpoint in memory. */

    saved_checkpoint_t current; /* Its number is 0 between saves. */
    uint64_t begun_at;
    pid_t source; /* The snapshot, until its writer has ended. */
    int awaited;  /* The reports that are missing, this keeper's own included. */
    save_report_t report;
};

static void tell(const saving_t *saving, int rank, control_kind_t kind, const void *details,
                 size_t size)
{
    control_message_t message = {.kind = kind, .from = saving->self->rank, .to = rank};

    control_put_details(&message, details, size);
    transport_send(saving->transport, &message);
}

static void prune(const saving_t *saving)
{
    char *images = saved_images_path(saving->settings->directory, saving->self->rank);
    uint64_t kept[SAVED_MOST_KEPT];

    for (unsigned i = 0; i < saving->index.count; i++) {
        kept[i] = saving->index.checkpoints[i].number;
    }
    (void) image_prune(images, kept, saving->index.count, &(image_error_t){0});
    free(images);
}

void saving_tidy_journals(const saving_t *saving)
{
    undo_needs_t needs = {.checkpoints = {saving->self->page->checkpoint},
                          .count = 1,
                          .first_program_checkpoint =
                              0 == saving->programs.oldest ? 1 : saving->programs.oldest};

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

    for (int branch = 0; branch < TREE_BRANCHES && tree_child(self->rank, branch) < self->size;
         branch++) {
        tell(saving, tree_child(self->rank, branch), CONTROL_SAVE_ENDED, index, sizeof *index);
    }
    saving->index = *index;
    saving->current.number = 0;
    saving->requested = SAVE_NONE;
    self->page->saved_checkpoint = 0 == index->count ? 0 : index->checkpoints[0].number;
    prune(saving);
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

/* Leaves the index as it was, and the cause in the report, if it fails. */
static void commit(saving_t *saving, saved_index_t *index)
{
    save_report_t *report = &saving->report;
    saved_index_t next = {.job = saving->settings->job,
                          .size = (uint32_t) saving->self->size,
                          .count = (uint32_t) reprise_min(index->count + 1, SAVED_MOST_KEPT),
                          .has_stopped = protocol_is_halting(saving->protocol),
                          .checkpoints = {saving->current, index->checkpoints[0]}};

    if ('\0' != *report->failure || !sees_all_images(saving, report)) {
        return;
    }
    next.checkpoints[0].time = time(NULL);
    next.checkpoints[0].duration_us = process_now() - saving->begun_at;
    next.checkpoints[0].held = report->held;
    next.checkpoints[0].written = report->written;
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
        conclude(saving);
    } else {
        tell(saving, tree_parent(saving->self->rank), CONTROL_SAVE_REPORT, sum, sizeof *sum);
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

void saving_note_commit(saving_t *saving, pid_t snapshot)
{
    const protected_rank_t *self = saving->self;
    shared_page_t *page = self->page;
    const save_t kind = saving->protocol->round.order.save;

    saving->programs = page->program_checkpoints;
    if (SAVE_NONE == kind || page->released) {
        return;
    }
    REPRISE_ASSERT(0 == saving->current.number);
    page->outlives_launch = true;
    saving->current = (saved_checkpoint_t){.number = page->checkpoint,
                                           .program_checkpoint = saving->programs.whole};
    saving->begun_at = process_now();
    saving->report = (save_report_t){0};
    saving->awaited = 1;
    for (int branch = 0; branch < TREE_BRANCHES; branch++) {
        saving->awaited += tree_child(self->rank, branch) < self->size;
    }
    if (NULL != saving->plan) {
        save_plan_note_begin(saving->plan, kind);
    }
    /* A writer that gets to its end replaces this. */
    page->save_report = (save_report_t){0};
    (void) snprintf(page->save_report.failure, sizeof page->save_report.failure,
                    "The process that saves rank %d was killed, or could not be started.",
                    self->rank);
    saving->source = snapshot;
    page->has_no_writer = 0 == snapshot;
    (void) (0 != snapshot && kill(snapshot, SAVE_SIGNAL));
}

void saving_roll_back(const saving_t *saving)
{
    checkpoint_delete_after(saving->settings->directory, saving->self->rank,
                            (int) saving->programs.written);
}

void saving_poll(saving_t *saving)
{
    if (atomic_exchange(&saving->self->page->has_no_writer, false)) {
        end_own_part(saving);
    }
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
    const int rank = saving->self->rank;

    if (NULL != saving->plan) {
        save_plan_want(saving->plan, kind);
    } else if (kind > saving->requested) {
        saving->requested = kind;
        transport_send(saving->transport, &(control_message_t){.kind = CONTROL_SAVE_WANTED,
                                                               .from = rank,
                                                               .to = tree_parent(rank),
                                                               .value = kind});
    }
}

void saving_receive(saving_t *saving, const control_message_t *message)
{
    const void *details = message->numbers;

    if (CONTROL_SAVE_REPORT == message->kind) {
        add_report(saving, details);
    } else if (CONTROL_SAVE_ENDED == message->kind) {
        end(saving, details);
    } else if (message->value <= SAVE_AND_STOP) {
        saving_request(saving, (save_t) message->value);
    }
}

saving_t *saving_open(protocol_t *protocol, const keeper_settings_t *settings,
                      transport_t *transport, save_plan_t *plan)
{
    saving_t *saving = reprise_must_have(malloc(sizeof *saving));
    shared_page_t *page = protocol->self->page;

    *saving = (saving_t){.self = protocol->self,
                         .settings = settings,
                         .protocol = protocol,
                         .transport = transport,
                         .plan = plan};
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

void saving_close(const saving_t *saving, bool has_finished)
{
    const pid_t writer = saving->self->page->writer;

    if (0 != writer) {
        (void) kill(writer, SIGKILL);
        (void) waitpid(writer, NULL, 0);
    }
    if (has_finished) {
        finish_job(saving);
    }
}
