/* A checkpoint is one snapshot of each rank, taken by a two-phase commit. Each worker stands still
 * from a safe point until the root has decided. So no snapshot holds a message, or has seen a write
 * to a file, that comes after its sender's snapshot. No worker forks until all have drained their
 * connections, so each earlier message is in the snapshot of its receiver or of its sender, and a
 * checkpoint needs nothing from any log.
 *
 * A keeper that has reported a snapshot cannot know which checkpoint stands until the next order.
 * It keeps both snapshots until then, and puts off the restart of a worker that dies meanwhile. Any
 * keeper may veto the round, but the root heeds that only if it has not yet committed.
 *
 * The snapshots of MPI_Init are checkpoint 0. No rank has received anything by then, so each keeper
 * commits its own at once. */
#include <inttypes.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"
#include "lib/supervisor/protocol.h"

static void let_worker_go(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;

    page->decided_round = page->snapshot_round;
    protocol->ops->wake_worker(protocol->context);
}

static void commit_candidate(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;
    const pid_t previous = protocol->snapshot.pid;

    protocol->snapshot = protocol->candidate;
    protocol->candidate = (snapshot_t){0};
    page->snapshots++;
    page->committed_round = page->snapshot_round;
    supervisor_trace(protocol->self, TRACE_STEPS,
                     "keeper: commits a snapshot at event %" PRIu64 " as checkpoint %u",
                     protocol->snapshot.event, page->checkpoint);
    protocol->ops->commit_snapshot(protocol->context, protocol->snapshot.pid);
    let_worker_go(protocol);
    if (0 != previous) {
        protocol->ops->discard_snapshot(protocol->context, previous);
    }
}

void checkpoint_abandon(protocol_t *protocol)
{
    let_worker_go(protocol);
    if (0 != protocol->candidate.pid) {
        protocol->ops->discard_snapshot(protocol->context, protocol->candidate.pid);
        protocol->candidate = (snapshot_t){0};
    }
}

void checkpoint_commit(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;

    page->checkpoint++;
    protocol->wish = WISH_NONE;
    protocol->wishes = 0;
    protocol->crashed_histories = 0;
    protocol->kills = (streak_t){0};
    commit_candidate(protocol);
    if (0 == protocol->snapshot.pid) {
        checkpoint_request(protocol, page->checkpoint, WISH_NOW);
    }
}

/* No rollback of the job can follow, so a rank may do without its part of this checkpoint. */
static void release(protocol_t *protocol)
{
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: every rank has reached MPI_Finalize");
    protocol->self->page->released = true;
    protocol->snapshot_is_final = 0 != protocol->candidate.pid;
    if (protocol->snapshot_is_final) {
        commit_candidate(protocol);
    } else {
        let_worker_go(protocol);
    }
}

static void call_worker(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;

    protocol->standing_since = 0;
    page->is_last_round = STEP_LAST_SNAPSHOT == round_step(protocol);
    page->accepts_loss = protocol->round.order.accepts_loss;
    page->is_saved_round = SAVE_NONE != protocol->round.order.save;
    page->snapshot_round = (uint32_t) protocol->round.order.round;
    page->attention = true;
}

static bool can_take_part(const protocol_t *protocol)
{
    if (WORKER_RUNNING != protocol->worker) {
        return false;
    }
    /* A peer that had the order sooner may have drained its messages into the dead worker. */
    if (STEP_DRAIN == round_step(protocol)) {
        return !protocol->has_died_since_muster;
    }
    return STEP_SNAPSHOT == round_step(protocol) || protocol->barrier.finished;
}

static void take_part(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;

    if (!can_take_part(protocol)) {
        checkpoint_veto(protocol, protocol->round.order.round, OUTCOME_DISTURBED);
    } else if (STEP_SNAPSHOT == round_step(protocol)) {
        REPRISE_ASSERT(page_wants_snapshot(page));
        page->drained_round = page->snapshot_round;
        protocol->ops->wake_worker(protocol->context);
    } else {
        call_worker(protocol);
    }
}

void checkpoint_obey(protocol_t *protocol, step_t previous)
{
    if (STEP_MUSTER == round_step(protocol)) {
        protocol->has_died_since_muster = false;
        if (WORKER_RUNNING == protocol->worker) {
            round_do_own_part(protocol);
        }
        return;
    }
    if (round_takes_snapshots(protocol)) {
        take_part(protocol);
        return;
    }
    if (STEP_ABORT == round_step(protocol)) {
        checkpoint_abandon(protocol);
    } else if (STEP_LAST_SNAPSHOT == previous) {
        release(protocol);
    } else {
        checkpoint_commit(protocol);
    }
    if (WORKER_DEAD == protocol->worker) {
        protocol_recover(protocol);
    }
}

static void decide(protocol_t *protocol, outcome_t outcome)
{
    const cost_t cost = round_cost(protocol);

    if (OUTCOME_COMMITTED == outcome && SAVE_AND_STOP == protocol->round.order.save) {
        rollback_begin_halt(protocol);
    } else {
        round_begin(protocol, OUTCOME_COMMITTED == outcome ? STEP_COMMIT : STEP_ABORT);
    }
    if (!protocol->self->page->released) {
        protocol->ops->note_outcome(protocol->context, outcome, cost);
        checkpoint_consider_last(protocol);
    }
}

void checkpoint_conclude(protocol_t *protocol)
{
    if (STEP_MUSTER == round_step(protocol)) {
        round_begin(protocol, STEP_DRAIN);
    } else if (STEP_DRAIN == round_step(protocol)) {
        round_begin(protocol, STEP_SNAPSHOT);
    } else {
        decide(protocol, OUTCOME_COMMITTED);
    }
}

void checkpoint_veto(protocol_t *protocol, uint64_t round, outcome_t outcome)
{
    if (round != protocol->round.order.round || protocol->round.is_vetoed) {
        return;
    }
    REPRISE_ASSERT(round_takes_snapshots(protocol));
    protocol->round.is_vetoed = true;
    if (protocol_is_root(protocol)) {
        decide(protocol, outcome);
    } else {
        round_tell_parent(protocol, CONTROL_VETO, round, &outcome, sizeof outcome);
    }
}

static bool is_awaited(const protocol_t *protocol, uint64_t round)
{
    const shared_page_t *page = protocol->self->page;
    return round == page->snapshot_round && page_wants_snapshot(page) && !protocol->round.is_done;
}

void checkpoint_note_standing(protocol_t *protocol, uint64_t round)
{
    if (is_awaited(protocol, round)) {
        protocol->standing_since = protocol->ops->now(protocol->context);
        protocol->ops->wait_for_others(protocol->context, protocol->round.order.patience_us);
    }
}

void checkpoint_note_drained(protocol_t *protocol, uint64_t round)
{
    if (is_awaited(protocol, round)) {
        round_do_own_part(protocol);
    }
}

void checkpoint_consider(protocol_t *protocol, const control_message_t *message)
{
    const shared_page_t *page = protocol->self->page;
    const pid_t snapshot = (pid_t) message->value;
    round_t *round = &protocol->round;

    if (FIRST_ROUND == message->numbers[0]) {
        protocol->candidate = (snapshot_t){snapshot, page->event};
        commit_candidate(protocol);
        return;
    }
    /* The round was aborted, or the worker died while it forked. */
    if (!is_awaited(protocol, message->numbers[0])) {
        protocol->ops->discard_snapshot(protocol->context, snapshot);
        return;
    }
    protocol->candidate = (snapshot_t){snapshot, page->event};
    if (0 == round->first_stop || protocol->standing_since < round->first_stop) {
        round->first_stop = protocol->standing_since;
    }
    round->most_copy_us =
        reprise_max(round->most_copy_us, protocol->ops->estimate_copy(protocol->context, snapshot));
    round_do_own_part(protocol);
}

void checkpoint_note_declined(protocol_t *protocol, uint64_t round)
{
    if (!is_awaited(protocol, round)) {
        return;
    }
    if (STEP_LAST_SNAPSHOT == round_step(protocol)) {
        round_do_own_part(protocol);
    } else {
        checkpoint_abandon(protocol);
        checkpoint_veto(protocol, protocol->round.order.round, OUTCOME_DECLINED);
    }
}

void protocol_lose_patience(protocol_t *protocol)
{
    if (STEP_DRAIN == round_step(protocol) && 0 != protocol->standing_since) {
        checkpoint_veto(protocol, protocol->round.order.round, OUTCOME_LATE);
    }
}

/* A request that has crossed with a commit is met by that. The less urgent wish goes to the root
 * even after the other, since it calls for a save too. */
void checkpoint_request(protocol_t *protocol, uint64_t after, wish_t wish)
{
    const shared_page_t *page = protocol->self->page;

    if (after != page->checkpoint || 0 != (wish & protocol->wishes) || page->released) {
        return;
    }
    protocol->wishes |= wish;
    protocol->wish = wish > protocol->wish ? wish : protocol->wish;
    if (protocol_is_root(protocol)) {
        protocol->ops->want_checkpoint(protocol->context, wish);
    } else {
        round_tell_parent(protocol, CONTROL_CHECKPOINT_WANTED, after, &wish, sizeof wish);
    }
}

static bool is_free(const protocol_t *protocol)
{
    return protocol_is_root(protocol) && round_step(protocol) < STEP_LEAVE &&
           !protocol->self->page->released;
}

void protocol_begin_checkpoint(protocol_t *protocol, uint64_t patience_us)
{
    if (is_free(protocol)) {
        protocol->round.order.patience_us = patience_us;
        protocol->round.order.save = protocol->wanted_save;
        protocol->round.order.accepts_loss = protocol->accepts_loss;
        round_begin(protocol, STEP_MUSTER);
    }
}

void checkpoint_consider_last(protocol_t *protocol)
{
    if (is_free(protocol) && protocol->barrier.reported) {
        protocol->round.order.save = SAVE_NONE;
        round_begin(protocol, STEP_LAST_SNAPSHOT);
    }
}
