#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "ompi/communicator/communicator.h"

#include "lib/base/invariant.h"
#include "lib/supervisor/faults.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"
#include "ompi/mca/vprotocol/pessimist/restart/settings.h"

/* Open MPI's callbacks take no argument, so the process's one instance is here. */
static protection_t rank;

static void plan_next_stop(void)
{
    rank.next_stop = rank.recovering || rank.page->snapshot_wanted ? 0 : rank.next_fault;
}

static void plan_next_fault(void)
{
    const faults_t faults = {recovery_settings.kill_at, recovery_settings.kill_every,
                             recovery_settings.seed};
    rank.next_fault = faults_next(&faults, rank.self.rank, rank.page->faults_passed);
    plan_next_stop();
}

static void update_counters(void)
{
    recovery_counters = (recovery_counters_t){.restarts = rank.self.incarnation,
                                              .snapshots = rank.page->snapshots,
                                              .events_replayed = rank.page->events_replayed};
}

static int read_control_messages(void)
{
    control_message_t message;
    int count = 0;

    if (!atomic_load_explicit(&rank.page->attention, memory_order_relaxed) || rank.busy) {
        return 0;
    }
    rank.busy = true;
    rank.page->attention = false;
    for (; worker_receive(&rank.self, &message); count++) {
        if (CONTROL_SNAPSHOT_WANTED == message.kind || CONTROL_MAY_TRIM == message.kind) {
            trim_receive(rank.trim, &message);
        } else if (CONTROL_TOTAL_WANTED == message.kind || CONTROL_TOTAL == message.kind) {
            drain_receive(rank.drain, &message);
        } else if (!rank.page->released) {
            handshake_receive(&rank.handshake, &message);
        }
    }
    rank.busy = false;
    plan_next_stop();
    return count;
}

static void report_restart(void)
{
    /* The last worker may have died between clearing the flag and reading its messages. */
    rank.page->attention = true;
    plan_next_fault();
    worker_tell(&rank.self, rank.self.rank, CONTROL_RUNNING, process_now());
}

static snapshot_result_t take_snapshot(bool needed)
{
    const bool then_die = FAULT_IN_SNAPSHOT == rank.next_fault && rank.page->snapshots > 0;

    rank.busy = true;
    rank.page->snapshot_wanted = false;
    const snapshot_result_t result = snapshot_take(&rank, needed, then_die);
    if (SNAPSHOT_RESTARTED == result) {
        report_restart();
    }
    rank.busy = false;
    update_counters();
    return result;
}

static void catch_up(uint64_t event)
{
    REPRISE_ASSERT(rank.recovering);
    supervisor_trace(&rank.self, TRACE_STEPS, "worker %u: caught up at event %" PRIu64,
                     rank.self.incarnation, event);
    rank.recovering = false;
    rank.page->events_replayed += event - rank.restarted_at;
    update_counters();
    worker_tell(&rank.self, rank.self.rank, CONTROL_CAUGHT_UP, event);
}

static void attend(uint64_t event)
{
    if (rank.busy || rank.finished) {
        return;
    }
    (void) read_control_messages();
    if (!rank.recovering && rank.page->snapshot_wanted && SNAPSHOT_TAKEN == take_snapshot(true)) {
        trim_after_snapshot(rank.trim);
    }
    if (rank.recovering && !page_is_repeating(rank.page) && !rollback_is_replaying()) {
        catch_up(event);
    }
    if (event >= rank.next_fault) {
        worker_die(&rank.self);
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
    shared_page_t *page = rank.page;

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
        trim_note_growth(rank.trim, peer);
    }
}

void recovery_events_grew(uint64_t size)
{
    if (NULL != rank.page) {
        trim_note_events(rank.trim, size);
    }
}

void recovery_system_calls_grew(uint64_t size)
{
    if (NULL != rank.page) {
        trim_note_system_calls(rank.trim, size);
    }
}

bool recovery_is_repeating(void)
{
    return NULL != rank.self.page && page_is_repeating(rank.self.page);
}

/* Each moment has its fault once, whichever incarnation comes to it. */
void recovery_note_system_call(uint64_t moment)
{
    const uint64_t interval = recovery_settings.kill_syscalls;

    if (0 != interval && NULL != rank.trim && 0 == moment / KERNEL_MOMENTS % interval &&
        moment > rank.self.page->last_fatal_moment) {
        rank.self.page->last_fatal_moment = moment;
        worker_die_unplanned(&rank.self);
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
        worker_die(&rank.self);
    }
    worker_tell(&rank.self, rank.self.rank, CONTROL_FINISHED, SNAPSHOT_NOT_TAKEN != result);
}

static void die_at_exit(void)
{
    if (getpid() == rank.self.page->worker) {
        worker_die(&rank.self);
    }
}

void recovery_finish(uint64_t event)
{
    if (NULL == rank.page) {
        return;
    }
    shared_page_t *page = rank.page;

    recovery_safe_point(event);
    rank.finished = true;
    drain_finish(rank.drain);
    report_finished(event);
    while (!page->released) {
        reprise_wait_turn();
    }
    (void) opal_progress_unregister(read_control_messages);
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
    rank.self.verbosity = host_verbosity();
}

static void split_off_keeper(const char *directory, endpoint_t *endpoints)
{
    const keeper_settings_t settings = {
        .directory = directory,
        .host = ompi_process_info.nodename,
        .process_name = OPAL_NAME_PRINT(OPAL_PROC_MY_NAME),
        .listener = rank.listener,
        .endpoints = endpoints,
        .snapshot_seconds = recovery_settings.every,
        .failure_seconds = recovery_settings.mtbf,
        .seed = recovery_settings.seed,
        .most_restarts = recovery_settings.max_restarts,
        .drop_descriptors = pessimist.kernel->let_go,
        .note_orphan = pessimist.kernel->note_orphan,
        .take_leave = host_take_leave,
    };

    host_pause();
    if (!pessimist.kernel->stop_threads()) {
        reprise_fatal(
            "cannot protect this program, as one of its threads does not answer the signal "
            "to stop. Start that thread after MPI_Init, and see that /proc is mounted.");
    }
    rollback_abandon();
    pessimist.kernel->before_split();
    keeper_split(&rank.self, &settings);
    pessimist.kernel->after_split();
    rollback_adopt();
    host_resume(true);
    participants_revive_threads(&rank);
}

void recovery_start(const char *directory)
{
    char *absolute = reprise_must_have(realpath(directory, NULL));

    rank.self.rank = ompi_comm_rank(MPI_COMM_WORLD);
    rank.self.size = ompi_comm_size(MPI_COMM_WORLD);
    recovery_check_settings(rank.self.size);
    host_prepare(&rank.self);

    endpoint_t *endpoints = host_gather_endpoints();
    split_off_keeper(absolute, endpoints);
    free(endpoints);
    free(absolute);

    rank.page = rank.self.page;
    peers_open(&rank);
    rank.trim = trim_open(&rank.self, recovery_settings.log_limit);
    rank.drain = drain_open(&rank);
    (void) opal_progress_register(read_control_messages);
    plan_next_fault();

    const snapshot_result_t result = take_snapshot(true);
    if (SNAPSHOT_NOT_TAKEN == result) {
        reprise_fatal("cannot take its first snapshot. Allow four processes for each rank.");
    }
    if (SNAPSHOT_TAKEN == result) {
        worker_tell(&rank.self, rank.self.rank, CONTROL_RUNNING, 0);
    }
}
