/* All ranks go back to the checkpoint in four rounds: every worker is killed; every keeper makes
 * sure that its rank can go back; the files are put back; and every snapshot forks a worker. A
 * keeper that objects ends the job in the second round, when nothing has been touched.
 *
 * Keepers outlive their workers, and no worker runs between the first round and the last, so no
 * death can disturb a rollback. The first order follows any commit on its way down the tree, so all
 * keepers go back to the same checkpoint. It also aborts a checkpoint that is not yet committed.
 *
 * A job that is to be saved and stop halts: the first round commits the checkpoint instead, and no
 * worker takes a step beyond it. The keepers leave once it is on disk. If the save fails, the last
 * round starts the workers again.
 *
 * A crash that ends the job has only the first round. The checkpoint is then saved, so that it and
 * the log after it can be replayed. The request goes up the tree ahead of its rank's report, so the
 * root has it before it could begin the second round of any rollback. */
#include "lib/base/invariant.h"
#include "lib/supervisor/protocol.h"

/* A request that has crossed with the order to stop is met by that. */
void rollback_request(protocol_t *protocol, uint64_t after, const cause_t *cause)
{
    if (after != protocol->rollbacks || protocol->wants_rollback) {
        return;
    }
    /* The rank that asks has no worker, so it cannot have taken part in the last checkpoint. */
    REPRISE_ASSERT(!protocol->self->page->released && !round_rolls_back(protocol));
    protocol->wants_rollback = true;
    if (protocol_is_root(protocol)) {
        protocol->round.order.cause = *cause;
        round_begin(protocol, STEP_STOP);
    } else {
        round_tell_parent(protocol, CONTROL_ROLLBACK_WANTED, after, cause, sizeof *cause);
    }
}

void rollback_note_crash(protocol_t *protocol)
{
    if (protocol->has_crash) {
        return;
    }
    protocol->has_crash = true;
    if (!protocol_is_root(protocol)) {
        round_tell_parent(protocol, CONTROL_CRASHED, 0, NULL, 0);
    } else if (!round_rolls_back(protocol) && !page_is_ending(protocol->self->page)) {
        protocol->round.order.cause = (cause_t){.kind = CAUSE_DEATH};
        round_begin(protocol, STEP_STOP);
    }
}

void rollback_begin_halt(protocol_t *protocol)
{
    protocol->step_after_halt = STEP_STOP;
    protocol->round.order.cause = (cause_t){.kind = CAUSE_SAVED};
    round_begin(protocol, STEP_STOP);
}

static void stop(protocol_t *protocol)
{
    if (NULL != protocol->last_words && protocol_is_halting(protocol)) {
        protocol->ops->give_up(protocol->context, protocol->last_words);
        return;
    }
    /* The worker may have died in a checkpoint, whose end this order has taken the place of. */
    if (NULL != protocol->last_words) {
        rollback_note_crash(protocol);
    }
    if (protocol_is_halting(protocol)) {
        protocol->ops->kill_worker(protocol->context);
        checkpoint_commit(protocol);
    }
    protocol->rollbacks++;
    protocol->wants_rollback = false;
    /* The first worker must be left to take its first snapshot. */
    if (FIRST_ROUND != protocol->self->page->snapshot_round) {
        checkpoint_abandon(protocol);
    }
    barrier_set_finished(protocol, false);

    /* One that is starting is killed as soon as it runs. */
    if (WORKER_DEAD == protocol->worker) {
        round_do_own_part(protocol);
    } else if (WORKER_STARTING != protocol->worker) {
        protocol->ops->kill_worker(protocol->context);
    }
}

static void check(protocol_t *protocol)
{
    if (0 == protocol->snapshot.pid) {
        protocol->ops->give_up(protocol->context, "and its snapshot was killed too");
    } else {
        protocol->ops->check_rollback(protocol->context);
        round_do_own_part(protocol);
    }
}

static void resume(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;

    /* How far dead incarnations got says nothing about the history that begins now. */
    page->calls = 0;
    page->most_calls = 0;
    page->rollbacks = protocol->rollbacks;
    page->must_cut_log = true;
    protocol->cause.kind = CAUSE_NONE;
    news_await_workers(protocol);
    protocol_restart(protocol);
}

void rollback_obey(protocol_t *protocol)
{
    REPRISE_ASSERT(STEP_STOP == round_step(protocol) || WORKER_DEAD == protocol->worker);
    if (STEP_STOP == round_step(protocol)) {
        stop(protocol);
    } else if (STEP_CHECK == round_step(protocol)) {
        check(protocol);
    } else if (STEP_RESUME == round_step(protocol)) {
        resume(protocol);
    } else {
        protocol->ops->restore_files(protocol->context);
        round_do_own_part(protocol);
    }
}

static step_t next_step(const protocol_t *protocol)
{
    if (protocol_is_halting(protocol)) {
        return protocol->step_after_halt;
    }
    if (STEP_STOP == round_step(protocol)) {
        return STEP_CHECK;
    }
    return STEP_CHECK == round_step(protocol) ? STEP_RESTORE : STEP_RESUME;
}

void rollback_conclude(protocol_t *protocol)
{
    const step_t step = next_step(protocol);

    if (protocol->has_crash && !protocol_is_halting(protocol)) {
        protocol->ops->save_for_replay(protocol->context);
        return;
    }
    if (STEP_STOP != step) {
        round_begin(protocol, step);
    }
    if (STEP_RESUME == step) {
        protocol->ops->note_outcome(protocol->context, OUTCOME_DISTURBED, (cost_t){0});
    }
}

void protocol_note_saved(protocol_t *protocol, bool is_saved)
{
    if (protocol_is_halting(protocol)) {
        protocol->step_after_halt = is_saved ? STEP_LEAVE : STEP_RESUME;
        if (0 == protocol->round.awaited) {
            rollback_conclude(protocol);
        }
    }
}

void protocol_start_restored(protocol_t *protocol, unsigned checkpoint, snapshot_t snapshot)
{
    shared_page_t *page = protocol->self->page;

    protocol_start(protocol);
    page->decided_round = FIRST_ROUND;
    page->checkpoint = checkpoint;
    page->snapshots = 1;
    page->trimmed = true;
    protocol->round.order.cause.kind = CAUSE_SAVED;
    protocol->rollbacks = 1;
    protocol->snapshot = snapshot;
    protocol->worker = WORKER_DEAD;
    resume(protocol);
}
