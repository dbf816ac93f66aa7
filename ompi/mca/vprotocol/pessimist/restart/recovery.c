#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "ompi/communicator/communicator.h"
#include "ompi/proc/proc.h"

#include "lib/base/invariant.h"
#include "lib/supervisor/faults.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"
#include "ompi/mca/vprotocol/pessimist/host/host.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"
#include "ompi/mca/vprotocol/pessimist/restart/settings.h"

/* Open MPI's callbacks take no argument, so the process's one instance is here. */
static protection_t rank;
static safe_points_t *const safe_points = &call_log_safe_points;

static void plan_next_stop(void)
{
    const bool has_work =
        rank.recovering || 0 != rank.page->wishes || page_wants_snapshot(rank.page);
    safe_points->next_stop = has_work ? 0 : rank.next_fault;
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
    if (!atomic_load_explicit(&rank.page->attention, memory_order_relaxed) || rank.busy) {
        return 0;
    }
    rank.busy = true;
    const int count = peers_read_messages(&rank);
    rank.busy = false;
    plan_next_stop();
    return count;
}

/* A replay that starts from a saved checkpoint gets here too, and must leave the log alone. */
static bool has_time_to_spare(void)
{
    enum { LEAST_IDLE_POLLS = 2048 };

    return reprise_parts.pml->wait.idle_polls() > LEAST_IDLE_POLLS && mode_policy()->writes_log &&
           !serializer_is_needed() && !rank.busy && !rank.recovering && !rank.finished &&
           !call_log_is_held();
}

/* The PML's own waits, and those with no logged call under way, have no safe point but this. */
static int progress(void)
{
    const shared_page_t *page = rank.page;

    if (NULL != page && has_time_to_spare()) {
        trim_use_idle_time(rank.trim);
    }
    if (NULL == page || (0 != safe_points->next_stop && !slow_path_has(SLOW_IN_PML) &&
                         !atomic_load_explicit(&page->attention, memory_order_relaxed))) {
        return 0;
    }
    serializer_enter();
    const int count = NULL == rank.page ? 0 : read_control_messages();
    if ((0 == safe_points->next_stop || slow_path_has(SLOW_IN_PML)) && !rank.busy) {
        call_log_offer_safe_point();
    }
    serializer_leave();
    return count;
}

void recovery_allow_prompt(void)
{
    if (NULL != rank.self.page) {
        const bool is_useful = NULL != rank.page && !rank.is_standing && !rank.finished;
        rank.self.page->prompted_thread = is_useful ? pessimist.kernel->prompted_thread() : 0;
    }
}

static void set_standing(bool is_standing)
{
    rank.is_standing = is_standing;
    recovery_allow_prompt();
}

void recovery_report_running(protection_t *protection)
{
    const protected_rank_t *self = &protection->self;

    if (protection->reported_incarnation != self->incarnation) {
        protection->reported_incarnation = self->incarnation;
        worker_tell(self, self->rank, CONTROL_RUNNING, process_now());
    }
}

static void report_restart(void)
{
    /* The last worker may have died between clearing the flag and reading its messages. */
    rank.page->attention = true;
    rank.page->wants_prompts = true;
    plan_next_fault();
    recovery_report_running(&rank);
}

static snapshot_result_t take_snapshot(uint32_t round, bool needed)
{
    const bool then_die = FAULT_IN_SNAPSHOT == rank.next_fault && rank.page->snapshots > 0;

    rank.busy = true;
    const snapshot_result_t result = snapshot_take(&rank, round, needed, then_die);
    if (SNAPSHOT_RESTARTED == result) {
        report_restart();
    }
    if (SNAPSHOT_NOT_TAKEN != result) {
        rank.lacks_resends = SNAPSHOT_RESTARTED == result && !rank.runs_freely;
    }
    if (SNAPSHOT_TAKEN == result && !rank.has_resends) {
        /* No rank recovers during a checkpoint. */
        rank.page->wants_prompts = false;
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

/* The last checkpoint needs nothing more from anyone, so with it the rank can be restarted even
 * after the others have left. It trims nothing, which leaves a short run's log whole. */
static void join_checkpoint(void)
{
    const uint32_t round = rank.page->snapshot_round;
    const bool is_last = rank.page->is_last_round;

    rank.checkpoint = is_last ? KERNEL_LAST_CHECKPOINT : rank.page->checkpoint + 1;
    rank.is_saved = rank.page->is_saved_round;
    rank.accepts_loss = rank.page->accepts_loss;
    if (is_last) {
        (void) take_snapshot(round, false);
    } else if (rollback_is_replaying()) {
        /* A rollback could not cut the log in the middle of the tail that a resumed job repeats. */
        worker_decline(&rank.self, round);
    } else if (quiesce_begin(&rank, round)) {
        quiesce_end(&rank, take_snapshot(round, true));
    }
}

static void attend(uint64_t event)
{
    if (rank.busy) {
        return;
    }
    (void) read_control_messages();
    if (0 != rank.page->wishes) {
        const unsigned wishes = atomic_exchange(&rank.page->wishes, 0);
        if ((WISH_SOON | WISH_NOW) == wishes) {
            worker_request_checkpoint(&rank.self, WISH_SOON);
        }
        quiesce_request(&rank, 0 != (wishes & WISH_NOW) ? WISH_NOW : WISH_SOON);
    }
    if (!rank.recovering && page_wants_snapshot(rank.page) && !shared_windows_are_being_made()) {
        set_standing(true);
        participants_freeze(&rank);
        join_checkpoint();
        participants_thaw(&rank);
        set_standing(false);
    }
    if (rank.recovering && !page_is_repeating(rank.page) && !rollback_is_replaying()) {
        catch_up(event);
    }
    if (event >= rank.next_fault && !rank.finished) {
        worker_die(&rank.self);
    }
    plan_next_stop();
}

void recovery_note_call(void)
{
    if (NULL != rank.page) {
        atomic_store_explicit(&rank.page->calls, ++safe_points->calls, memory_order_relaxed);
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
        if (event >= safe_points->next_stop ||
            atomic_load_explicit(&page->attention, memory_order_relaxed)) {
            attend(event);
        }
    }
}

/* A peer that recovers needs the messages in this rank's log, which flow only while the PML turns.
 * If they did flow, the next prompt should come soon. */
static void serve_peers(void)
{
    enum { LONGEST_IDLE_US = 200, LONGEST_US = 20000 };
    const uint64_t begun = process_now();
    uint64_t active_at = begun;

    rank.busy = true;
    call_log_hold();
    for (uint64_t now = begun; now < active_at + LONGEST_IDLE_US && now < begun + LONGEST_US;) {
        const int events = peers_turn(&rank);
        now = process_now();
        active_at = 0 == events ? active_at : now;
    }
    call_log_release();
    rank.busy = false;
    plan_next_stop();
    if (begun != active_at) {
        rank.page->attention = true;
    }
}

bool recovery_answer_prompt(void)
{
    const unsigned incarnation = rank.self.incarnation;

    if (!serializer_exclude()) {
        return false;
    }
    if (NULL != rank.page && !rank.busy && call_log_is_idle()) {
        safe_points->next_stop = 0;
        call_log_offer_safe_point();
        if (rank.page->wants_prompts) {
            serve_peers();
        }
    }
    serializer_readmit();
    /* A replay that starts here is a new process too. */
    return incarnation != rank.self.incarnation || !mode_policy()->is_recoverable;
}

void recovery_note_unlogged(const char *phrase)
{
    const shared_page_t *page = rank.self.page;

    /* The last snapshot needs no log. */
    if (NULL == page || page->released) {
        return;
    }
    if (rank.recovering && !rank.runs_freely) {
        participants_give_up(&rank, phrase);
    }
    pessimist.kernel->note_unlogged(phrase);
}

bool recovery_admits_log_growth(uint64_t bytes)
{
    return NULL == rank.page || trim_admits_growth(rank.trim, bytes);
}

void recovery_log_grew(int peer, uint64_t length)
{
    if (NULL != rank.page) {
        trim_note_growth(rank.trim, peer, length);
    }
}

void recovery_note_program_checkpoint(unsigned number)
{
    if (NULL != rank.page) {
        rank.page->outlives_launch = true;
    }
    pessimist.kernel->note_program_checkpoint(number);
}

bool recovery_events_grew(uint64_t size)
{
    return NULL != rank.page && trim_note_events(rank.trim, size);
}

bool recovery_system_calls_grew(uint64_t size)
{
    return NULL != rank.page && trim_note_system_calls(rank.trim, size);
}

void recovery_want_checkpoint(void)
{
    if (NULL != rank.page) {
        page_want_checkpoint(rank.page, WISH_SOON);
    }
}

/* The PML is calling, so the handshake must wait until the worker next reads its messages. */
void recovery_want_peer(ompi_proc_t *peer)
{
    if (NULL == rank.page) {
        reprise_fatal("cannot reach rank %u while Open MPI shuts down, since a restart has parted "
                      "the two. Free all communicators and windows before MPI_Finalize.",
                      peer->super.proc_name.vpid);
    }
    worker_tell(&rank.self, rank.self.rank, CONTROL_PEER_WANTED, peer->super.proc_name.vpid);
}

void recovery_await_resends(int sender)
{
    REPRISE_ASSERT(call_log_is_held());
    if (rank.lacks_resends && sender != rank.self.rank && !rank.self.page->released) {
        peers_await_resends(&rank, sender);
        plan_next_stop();
    }
}

void recovery_note_pending_resend(void)
{
    rank.has_resends = true;
}

bool recovery_is_repeating(void)
{
    return NULL != rank.self.page && page_is_repeating(rank.self.page);
}

/* Each moment has its fault once, whichever incarnation comes to it. */
bool recovery_note_system_call(uint64_t moment)
{
    const uint64_t interval = recovery_settings.kill_syscalls;

    if (0 != interval && NULL != rank.trim && 0 == moment / KERNEL_MOMENTS % interval &&
        moment > rank.self.page->last_fatal_moment) {
        rank.self.page->last_fatal_moment = moment;
        worker_die_unplanned(&rank.self);
    }
    return 0 != interval;
}

bool recovery_may_roll_back(const protection_t *protection)
{
    return ROLLBACK_RANK != recovery_settings.rollback && !protection->self.page->released;
}

void recovery_diverged(const char *reason)
{
    if (recovery_may_roll_back(&rank) && !pessimist.parameters.strict) {
        worker_demand_rollback(&rank.self, CAUSE_DIFFERENCE, reason);
    }
    reprise_fatal("%s\n"
                  "This rank was restarted and did not repeat itself, but the other ranks have "
                  "acted on what it did before. The job stops, since its result could be wrong. %s",
                  reason,
                  rank.self.page->released
                      ? "They have left MPI_Finalize, so it is too late for all to go back."
                      : "Without --strict and --rollback rank, all ranks would go back instead.");
}

/* Checkpoints go on meanwhile, so any turn of this wait may return in a new incarnation. */
static void await_release(uint64_t event)
{
    for (int64_t reported = -1; !rank.page->released;) {
        if (reported == rank.self.incarnation) {
            reprise_wait_turn();
            continue;
        }
        reported = rank.self.incarnation;
        if (rank.recovering) {
            catch_up(event);
        }
        if (FAULT_IN_FINALIZE == rank.next_fault) {
            worker_die(&rank.self);
        }
        worker_tell(&rank.self, rank.self.rank, CONTROL_FINISHED, 0);
    }
    if (rank.recovering) {
        catch_up(event);
    }
}

static void die_at_exit(void)
{
    if (getpid() == rank.self.page->worker) {
        worker_die(&rank.self);
    }
}

static void note_exit(int status, void *unused)
{
    (void) unused;
    rank.exits_well = 0 == status;
}

/* A session that is never finalized must not let the rank leave while a peer may need its log. As a
 * destructor this follows the program's handlers for exit, which may yet use the session. */
__attribute__((destructor)) static void finish_at_exit(void)
{
    if (rank.exits_well && NULL != rank.page && getpid() == rank.page->worker) {
        sessions_abandon();
    }
}

void recovery_note_finalize(void)
{
    if (NULL != rank.self.page) {
        host_skip_fences();
        (void) on_exit(note_exit, NULL);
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
    recovery_allow_prompt();
    drain_finish(rank.drain);
    await_release(event);
    (void) opal_progress_unregister(progress);
    page->finalized = true;
    rank.page = NULL;
    safe_points->next_stop = 0;
    if (FAULT_AFTER_FINALIZE == rank.next_fault) {
        (void) atexit(die_at_exit);
    }
}

void recovery_publish(void)
{
    rank.listener = host_publish();
    rank.self.verbosity = host_verbosity();
}

void recovery_start(const char *directory)
{
    rank.directory = reprise_must_have(realpath(directory, NULL));
    rank.self.rank = ompi_comm_rank(MPI_COMM_WORLD);
    rank.self.size = ompi_comm_size(MPI_COMM_WORLD);
    recovery_check_settings(rank.self.size);
    host_prepare();
    split_at_start(&rank);

    rank.trim = trim_open(&rank.self);
    rank.page = rank.self.page;
    safe_points->attention = &rank.page->attention;
    safe_points->shown_calls = &rank.page->calls;
    safe_points->shown_event = &rank.page->event;
    peers_open(&rank);
    rank.drain = drain_open(&rank);
    (void) opal_progress_register(progress);
    plan_next_fault();

    rank.is_saved = pessimist.parameters.may_resume;
    const snapshot_result_t result = take_snapshot(FIRST_ROUND, true);
    if (SNAPSHOT_NOT_TAKEN == result) {
        reprise_fatal("cannot take its first snapshot. Allow four processes for each rank.");
    }
    if (SNAPSHOT_TAKEN == result) {
        worker_tell(&rank.self, rank.self.rank, CONTROL_RUNNING, 0);
    }
    recovery_allow_prompt();
}
