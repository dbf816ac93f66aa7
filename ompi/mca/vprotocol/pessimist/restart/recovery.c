#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "ompi/communicator/communicator.h"

#include "lib/supervisor/faults.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "lib/supervisor/worker.h"
#include "lib/undo/descriptors.h"
#include "lib/undo/file_calls.h"
#include "lib/undo/mute.h"
#include "lib/undo/undo.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/peers.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"
#include "ompi/mca/vprotocol/pessimist/restart/settings.h"
#include "ompi/mca/vprotocol/pessimist/restart/snapshot.h"
#include "ompi/mca/vprotocol/pessimist/restart/trim.h"

static struct {
    family_page_t *page; /* NULL until the rank is protected */
    int listener;
    bool busy;       /* with letters or a snapshot; both can reach progress */
    bool recovering; /* not yet as far as an earlier incarnation */
    bool finished;   /* in MPI_Finalize, whose snapshot must be the last */
    uint64_t calls;
    uint64_t restarted_at;
    uint64_t next_fault;
    uint64_t next_stop; /* the event from which safe points have more to do */
} rank;

static void plan_next_stop(void)
{
    rank.next_stop = rank.recovering || rank.page->snapshot_wanted ? 0 : rank.next_fault;
}

static void plan_next_fault(void)
{
    const faults_t faults = {recovery_settings.kill_at, recovery_settings.kill_every,
                             recovery_settings.seed};
    rank.next_fault = faults_next(&faults, worker_family.rank, rank.page->faults_passed);
    plan_next_stop();
}

static void update_counters(void)
{
    recovery_counters = (recovery_counters_t){.restarts = worker_family.incarnation,
                                              .snapshots = rank.page->snapshots,
                                              .events_replayed = rank.page->events_replayed};
}

static int read_letters(void)
{
    letter_t letter;
    int count = 0;

    if (!atomic_load_explicit(&rank.page->attention, memory_order_relaxed) || rank.busy) {
        return 0;
    }
    rank.busy = true;
    rank.page->attention = false;
    for (; worker_receive(&letter); count++) {
        if (LETTER_SNAPSHOT_WANTED == letter.kind || LETTER_MAY_TRIM == letter.kind) {
            trim_receive(&letter);
        } else if (!rank.page->released) {
            peers_receive(&letter);
        }
    }
    rank.busy = false;
    plan_next_stop();
    return count;
}

static void restart(void)
{
    rank.recovering = true;
    rank.restarted_at = rank.page->event;
    rank.page->calls = rank.calls;
    if (!worker_is_repeating()) {
        mute_end();
    }
    peers_leave_all();
    rollback_restart();
    if (!rank.page->released) {
        peers_rejoin_all();
    }
    /* The last worker may have died between clearing the flag and reading its letters. */
    rank.page->attention = true;
    plan_next_fault();
    worker_tell(worker_family.rank, LETTER_RUNNING, process_now());
}

static snapshot_result_t take_snapshot(bool needed)
{
    const bool then_die = FAULT_IN_SNAPSHOT == rank.next_fault && rank.page->snapshots > 0;

    rank.busy = true;
    rank.page->snapshot_wanted = false;
    const snapshot_result_t result = snapshot_take(needed, then_die);
    if (SNAPSHOT_RESTARTED == result) {
        restart();
    }
    rank.busy = false;
    update_counters();
    return result;
}

static void catch_up(uint64_t event)
{
    rank.recovering = false;
    rank.page->events_replayed += event - rank.restarted_at;
    update_counters();
    worker_tell(worker_family.rank, LETTER_CAUGHT_UP, event);
}

static void attend(uint64_t event)
{
    if (rank.busy || rank.finished) {
        return;
    }
    (void) read_letters();
    if (!rank.recovering && rank.page->snapshot_wanted && SNAPSHOT_TAKEN == take_snapshot(true)) {
        trim_after_snapshot();
    }
    if (rank.recovering && !worker_is_repeating()) {
        mute_end();
        if (!rollback_is_replaying()) {
            catch_up(event);
        }
    }
    if (event >= rank.next_fault) {
        worker_die();
    }
    plan_next_stop();
}

void recovery_note_call(void)
{
    if (NULL != rank.page) {
        atomic_store_explicit(&rank.page->calls, ++rank.calls, memory_order_relaxed);
    } else if (!rank.finished) {
        reprise_fatal("cannot protect a program that uses Sessions before MPI_Init. Call MPI_Init "
                      "first, or use `reprise record`.");
    }
}

void recovery_safe_point(uint64_t event)
{
    family_page_t *page = rank.page;

    if (NULL != page) {
        atomic_store_explicit(&page->event, event, memory_order_relaxed);
        if (event >= rank.next_stop ||
            atomic_load_explicit(&page->attention, memory_order_relaxed)) {
            attend(event);
        }
    }
}

void recovery_log_grew(int peer)
{
    if (NULL != rank.page) {
        trim_note_growth(peer);
    }
}

/* A snapshot from here needs nothing more from anyone, so with it the rank can be restarted even
 * after the others have left. It trims nothing, which leaves a short run's log whole. */
static void report_finished(uint64_t event)
{
    const snapshot_result_t result = take_snapshot(false);

    if (rank.recovering) {
        catch_up(event);
    }
    if (FAULT_IN_FINALIZE == rank.next_fault) {
        worker_die();
    }
    worker_tell(worker_family.rank, LETTER_FINISHED, SNAPSHOT_NOT_TAKEN != result);
}

static void die_at_exit(void)
{
    if (getpid() == worker_family.page->worker) {
        worker_die();
    }
}

void recovery_finish(uint64_t event)
{
    if (NULL == rank.page) {
        return;
    }
    family_page_t *page = rank.page;

    recovery_safe_point(event);
    rank.finished = true;
    report_finished(event);
    while (!page->released) {
        reprise_wait_turn();
    }
    (void) opal_progress_unregister(read_letters);
    host_skip_fences();
    page->finalized = true;
    rank.page = NULL;
    if (FAULT_AFTER_FINALIZE == rank.next_fault) {
        (void) atexit(die_at_exit);
    }
}

void recovery_publish(void)
{
    rank.listener = host_publish();
}

static void split_off_keeper(const char *directory, card_t *cards)
{
    const keeper_settings_t settings = {
        .directory = directory,
        .host = ompi_process_info.nodename,
        .process_name = OPAL_NAME_PRINT(OPAL_PROC_MY_NAME),
        .listener = rank.listener,
        .cards = cards,
        .snapshot_seconds = recovery_settings.every,
        .failure_seconds = recovery_settings.mtbf,
        .seed = recovery_settings.seed,
        .most_restarts = recovery_settings.max_restarts,
        .take_leave = host_take_leave,
    };

    host_pause();
    if (0 != process_shed_threads()) {
        reprise_fatal("cannot protect a program that has started threads of its own by the time "
                      "of MPI_Init. Call MPI_Init first, or for OpenMP set OMP_NUM_THREADS=1.");
    }
    rollback_abandon();
    keeper_split(&worker_family, &settings);
    rollback_adopt();
    host_resume(true);
    descriptors_spare_pipes();
}

void recovery_start(const char *directory)
{
    char *absolute = reprise_must_have(realpath(directory, NULL));

    worker_family.rank = ompi_comm_rank(MPI_COMM_WORLD);
    worker_family.size = ompi_comm_size(MPI_COMM_WORLD);
    recovery_check_settings(worker_family.size);
    host_prepare();

    card_t *cards = host_gather_cards();
    split_off_keeper(absolute, cards);
    undo_open(absolute, worker_family.rank, XXH64(cards[0].countersign, CARD_SECRET_SIZE, 0));
    file_calls_open();
    free(cards);
    free(absolute);

    rank.page = worker_family.page;
    peers_open();
    trim_open(recovery_settings.log_limit);
    (void) opal_progress_register(read_letters);
    plan_next_fault();

    const snapshot_result_t result = take_snapshot(true);
    if (SNAPSHOT_NOT_TAKEN == result) {
        reprise_fatal("cannot take its first snapshot. Allow three processes for each rank.");
    }
    if (SNAPSHOT_TAKEN == result) {
        worker_tell(worker_family.rank, LETTER_RUNNING, 0);
    }
}
