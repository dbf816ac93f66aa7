#include <pthread.h>
#include <string.h>

#include "lib/supervisor/process.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

/* Any of the steps may be NULL. */
typedef struct {
    const char *name;
    /* Runs in the worker before the fork. One that finds an obstacle must have changed nothing. */
    obstacle_t (*prepare)(protection_t *rank);
    /* Runs in the same worker afterwards, whether or not the snapshot was committed. */
    void (*resume)(protection_t *rank, bool committed);
    /* Runs, in place of `resume`, in each worker that the snapshot forks. */
    void (*restart)(protection_t *rank);
    /* The same in a process that is restored from the snapshot's image for a replay. */
    void (*rewind)(protection_t *rank);
} participant_t;

static void restart_counts(protection_t *rank)
{
    rank->recovering = true;
    rank->runs_freely = rank->page->must_cut_log;
    rank->restarted_at = rank->page->event;
    rank->page->calls = call_log_safe_points.calls;
}

static obstacle_t prepare_descriptors(protection_t *rank)
{
    pessimist.kernel->prepare_snapshot(rank->checkpoint, rank->is_saved);
    return OBSTACLE_NONE;
}

static void resume_descriptors(protection_t *rank, bool committed)
{
    (void) rank;
    pessimist.kernel->resume(committed);
}

void participants_give_up(const protection_t *rank, const char *unlogged)
{
    if (recovery_may_roll_back(rank)) {
        worker_demand_rollback(&rank->self, CAUSE_UNLOGGED, unlogged);
    }
    reprise_fatal("cannot recover, since the log lacks %s, which the program has used since its "
                  "snapshot. The job stops, and its files are as the rank left them.",
                  unlogged);
}

static void restart_descriptors(protection_t *rank)
{
    if (rank->runs_freely) {
        const char *problem = pessimist.kernel->roll_back();
        if (NULL != problem) {
            reprise_fatal("cannot go back with the other ranks: %s. The job stops.", problem);
        }
        return;
    }
    const char *unlogged = pessimist.kernel->restart();
    if (NULL != unlogged) {
        participants_give_up(rank, unlogged);
    }
}

/* A failure takes seconds, so the program then runs for much longer before the next try. */
static bool try_to_stop(protection_t *rank, bool (*stop)(void))
{
    enum { BACK_OFF = 100 };
    const uint64_t begun = process_now();

    if (begun < rank->stops_threads_from) {
        return false;
    }
    if (!stop()) {
        rank->stops_threads_from = begun + BACK_OFF * (process_now() - begun);
        return false;
    }
    return true;
}

void participants_freeze(protection_t *rank)
{
    rank->is_frozen =
        pessimist.kernel->shares_memory() && try_to_stop(rank, pessimist.kernel->freeze_threads);
}

void participants_thaw(protection_t *rank)
{
    if (rank->is_frozen) {
        rank->is_frozen = false;
        pessimist.kernel->resume_threads();
    }
}

/* A thread may have begun to share memory since the others were to be frozen. */
static obstacle_t prepare_threads(protection_t *rank)
{
    const bool is_drained = 0 != rank->checkpoint && KERNEL_LAST_CHECKPOINT != rank->checkpoint;

    if (!try_to_stop(rank, pessimist.kernel->stop_threads)) {
        return OBSTACLE_DEAF_THREAD;
    }
    if (is_drained && !rank->is_frozen && pessimist.kernel->shares_memory()) {
        pessimist.kernel->resume_threads();
        return OBSTACLE_PASSING;
    }
    return OBSTACLE_NONE;
}

static void resume_threads(protection_t *rank, bool committed)
{
    (void) rank, (void) committed;
    pessimist.kernel->resume_threads();
}

void participants_revive_threads(protection_t *rank)
{
    const int error = pessimist.kernel->revive_threads();

    (void) rank;
    if (0 != error) {
        reprise_fatal("cannot start the program's threads again: %s. Check the limits that "
                      "`ulimit -a` shows.",
                      strerror(error));
    }
}

static obstacle_t prepare_recycler(protection_t *rank)
{
    (void) rank;
    rollback_prepare_fork();
    return OBSTACLE_NONE;
}

static obstacle_t prepare_runtime(protection_t *rank)
{
    (void) rank;
    reprise_parts.pml->recovery.pause();
    host_pause();
    return OBSTACLE_NONE;
}

static void resume_runtime(protection_t *rank, bool committed)
{
    (void) rank, (void) committed;
    host_resume(false);
}

static void restart_runtime(protection_t *rank)
{
    (void) rank;
    host_resume(true);
}

static obstacle_t prepare_engine(protection_t *rank)
{
    rank->page->program_checkpoints = checkpoints_describe();
    return OBSTACLE_NONE;
}

static void resume_engine(protection_t *rank, bool committed)
{
    (void) rank;
    if (committed) {
        checkpoints_note_snapshot();
    }
}

static void restart_engine(protection_t *rank)
{
    checkpoints_note_snapshot();
    if (rank->runs_freely) {
        rollback_start_afresh();
        /* Nothing of the new history has left this process, so a death until here loses none. */
        rank->page->must_cut_log = false;
    } else {
        rollback_restart();
    }
}

static void restart_handshake(protection_t *rank)
{
    /* After the final barrier the peers may be gone, and the snapshot needs nothing of them. */
    if (!rank->page->released) {
        handshake_begin(&rank->handshake, !rank->runs_freely);
    }
}

/* Another rank may be copying shared memory back, which it does before it says that it runs. */
static void restart_shared_memory(protection_t *rank)
{
    if (rank->runs_freely && pessimist.kernel->shares_memory()) {
        recovery_report_running(rank);
        peers_await_resumed(rank);
    }
}

static obstacle_t prepare_signals(protection_t *rank)
{
    sigset_t all;

    (void) sigfillset(&all);
    (void) pthread_sigmask(SIG_SETMASK, &all, &rank->program_mask);
    return OBSTACLE_NONE;
}

static void restart_signals(protection_t *rank)
{
    (void) pthread_sigmask(SIG_SETMASK, &rank->program_mask, NULL);
}

static void resume_signals(protection_t *rank, bool committed)
{
    (void) committed;
    restart_signals(rank);
}

/* As with pthread_atfork, `prepare` runs from the last row up, and the rest from the first down. */
static const participant_t participants[] = {
    {"counts", .restart = restart_counts},
    {"descriptors", prepare_descriptors, resume_descriptors, restart_descriptors,
     rewind_descriptors},
    {"the debugger", .rewind = rewind_debugger},
    /* A thread that is left after the next two rows have stopped theirs is the program's. */
    {"the program's threads", prepare_threads, .resume = resume_threads},
    {"the log's thread", .prepare = prepare_recycler},
    {"Open MPI's threads", prepare_runtime, resume_runtime, restart_runtime, restart_runtime},
    /* The PML must be cut off before the engine posts its receives again, and the engine must have
     * read the log before the handshake can say what is in it. */
    {"connections", .restart = peers_disconnect_all, .rewind = rewind_disconnect},
    {"the engine", prepare_engine, resume_engine, restart_engine, rewind_engine},
    {"the handshake", .restart = restart_handshake, .rewind = rewind_reconnect},
    {"shared memory", .restart = restart_shared_memory},
    /* They may make logged calls at once. */
    {"the program's threads", .restart = participants_revive_threads,
     .rewind = participants_revive_threads},
    /* None of the program's handlers may run while any of the above is half done. */
    {"signals", prepare_signals, resume_signals, restart_signals, restart_signals},
};
enum { PARTICIPANT_COUNT = sizeof participants / sizeof *participants };

static void resume_from(protection_t *rank, int first, bool committed)
{
    for (int i = first; i < PARTICIPANT_COUNT; i++) {
        if (NULL != participants[i].resume) {
            participants[i].resume(rank, committed);
        }
    }
}

obstacle_t participants_prepare(protection_t *rank)
{
    for (int i = PARTICIPANT_COUNT - 1; i >= 0; i--) {
        const participant_t *one = &participants[i];
        const obstacle_t obstacle = NULL == one->prepare ? OBSTACLE_NONE : one->prepare(rank);
        if (OBSTACLE_NONE != obstacle) {
            supervisor_trace(&rank->self, TRACE_STEPS, "worker %u: no snapshot, because of %s",
                             rank->self.incarnation, one->name);
            resume_from(rank, i + 1, false);
            return obstacle;
        }
    }
    return OBSTACLE_NONE;
}

void participants_resume(protection_t *rank, bool committed)
{
    resume_from(rank, 0, committed);
}

void participants_restart(protection_t *rank)
{
    for (int i = 0; i < PARTICIPANT_COUNT; i++) {
        if (NULL != participants[i].restart) {
            supervisor_trace(&rank->self, TRACE_STEPS, "worker %u: restarts %s",
                             rank->self.incarnation, participants[i].name);
            participants[i].restart(rank);
        }
    }
}

void participants_rewind(protection_t *rank)
{
    for (int i = 0; i < PARTICIPANT_COUNT; i++) {
        if (NULL != participants[i].rewind) {
            participants[i].rewind(rank);
        }
    }
}
