/* All ranks go back to the checkpoint in four rounds: every worker is killed; every keeper makes
 * sure that its rank can go back; the files are put back; and every snapshot forks a worker. A
 * keeper that objects ends the job in the second round, when nothing has been touched.
 *
 * Keepers outlive their workers, and no worker runs between the first round and the last, so no
 * death can disturb a rollback. The first order follows any commit on its way down the tree, so all
 * keepers go back to the same checkpoint. It also aborts a checkpoint that is not yet committed. */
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

static void stop(protocol_t *protocol)
{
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
    } else if (protocol->ops->may_roll_back(protocol->context)) {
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
    } else if (protocol->ops->restore_files(protocol->context)) {
        round_do_own_part(protocol);
    }
}

void rollback_conclude(protocol_t *protocol)
{
    if (STEP_RESTORE != round_step(protocol)) {
        round_begin(protocol, STEP_STOP == round_step(protocol) ? STEP_CHECK : STEP_RESTORE);
        return;
    }
    round_begin(protocol, STEP_RESUME);
    protocol->ops->note_outcome(protocol->context, OUTCOME_DISTURBED, (cost_t){0});
}
