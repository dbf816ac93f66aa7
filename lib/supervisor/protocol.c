#include "lib/supervisor/protocol.h"

#include <stdio.h>
#include <string.h>

#include "lib/base/invariant.h"

void protocol_start(protocol_t *protocol)
{
    protocol->round.order.round = FIRST_ROUND;
    barrier_start(protocol);
}

static void note_worker(protocol_t *protocol, worker_state_t state)
{
    const bool was_starting = WORKER_STARTING == protocol->worker;

    protocol->worker = state;
    if (STEP_STOP == round_step(protocol) && was_starting) {
        protocol->ops->kill_worker(protocol->context);
    } else if (STEP_MUSTER == round_step(protocol) && WORKER_RUNNING == state) {
        round_do_own_part(protocol);
    }
}

void protocol_receive(protocol_t *protocol, const control_message_t *message)
{
    outcome_t outcome = OUTCOME_DISTURBED;
    wish_t wish = WISH_NONE;
    cause_t cause;

    REPRISE_ASSERT(control_is_for_keeper(message));
    switch (message->kind) {
    case CONTROL_RUNNING:
        news_note_running(protocol);
        note_worker(protocol, 0 == message->from_incarnation ? WORKER_RUNNING : WORKER_RECOVERING);
        break;
    case CONTROL_CAUGHT_UP:
        note_worker(protocol, WORKER_RUNNING);
        break;
    case CONTROL_STANDING:
        checkpoint_note_standing(protocol, message->value);
        break;
    case CONTROL_DRAINED:
        checkpoint_note_drained(protocol, message->value);
        break;
    case CONTROL_SNAPSHOT_READY:
        checkpoint_consider(protocol, message);
        break;
    case CONTROL_DECLINED:
        checkpoint_note_declined(protocol, message->value);
        break;
    case CONTROL_FINISHED:
        REPRISE_ASSERT(message->from_incarnation == protocol->self->page->incarnation);
        barrier_set_finished(protocol, !round_rolls_back(protocol));
        break;
    case CONTROL_RESTARTED:
        news_spread_restart(protocol, message);
        break;
    case CONTROL_SUBTREE_RESUMED:
        news_note_resumed(protocol, message->value);
        break;
    case CONTROL_ALL_RESUMED:
        news_spread_all_resumed(protocol, message->value);
        break;
    case CONTROL_SUBTREE_STATE:
        barrier_note_subtree(protocol, message->from, 0 != message->value);
        break;
    case CONTROL_CHECKPOINT_WANTED:
        memcpy(&wish, message->numbers, sizeof wish);
        checkpoint_request(protocol, message->value, wish);
        break;
    case CONTROL_ROLLBACK_WANTED:
        memcpy(&cause, message->numbers, sizeof cause);
        rollback_request(protocol, message->value, &cause);
        break;
    case CONTROL_CRASHED:
        rollback_note_crash(protocol);
        break;
    case CONTROL_ORDER:
        round_receive_order(protocol, message);
        break;
    case CONTROL_REPORT:
        round_receive_report(protocol, message);
        break;
    case CONTROL_VETO:
        memcpy(&outcome, message->numbers, sizeof outcome);
        checkpoint_veto(protocol, message->value, outcome);
        break;
    default:
        break;
    }
}

static unsigned extend_streak(streak_t *streak, int signal, uint64_t call)
{
    if (signal != streak->signal || call != streak->call) {
        *streak = (streak_t){.signal = signal, .call = call};
    }
    return ++streak->count;
}

static unsigned count_crashed_history(protocol_t *protocol)
{
    const unsigned history = protocol->self->page->rollbacks + 1;

    protocol->crashed_histories += history != protocol->last_crashed_history;
    protocol->last_crashed_history = history;
    return protocol->crashed_histories;
}

/* Returns NULL if a restart may help. */
static const char *judge_failure(protocol_t *protocol, int signal, bool was_injected)
{
    const shared_page_t *page = protocol->self->page;

    if (protocol->never_restarts) {
        return "so the job stops";
    }
    if (SIGKILL != signal) {
        if (extend_streak(&protocol->crashes, signal, page->calls) >= MOST_SAME_CRASHES ||
            count_crashed_history(protocol) >= MOST_CRASHED_HISTORIES) {
            return "as it did before, so a restart would not help";
        }
    } else if (!was_injected &&
               extend_streak(&protocol->kills, signal, page->calls) >= MOST_SAME_KILLS) {
        return "at the same point time after time, so a restart would not help. Most likely it "
               "runs out of memory there: raise the limit, or run fewer ranks on each node";
    }
    if (protocol->failures++ >= protocol->most_restarts) {
        return "and has had all the restarts that --max-restarts allows";
    }
    /* A death during a later checkpoint waits for the round to end, but the first has no round. */
    return 0 == page->snapshots ? "and its snapshot was killed too" : NULL;
}

void protocol_restart(protocol_t *protocol)
{
    shared_page_t *page = protocol->self->page;

    REPRISE_ASSERT(WORKER_DEAD == protocol->worker);
    if (0 == protocol->snapshot.pid) {
        protocol->ops->give_up(protocol->context, "and its snapshot was killed too");
        return;
    }
    protocol->worker = WORKER_STARTING;
    page->event = protocol->snapshot.event;
    page->incarnation++;
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: has the snapshot fork incarnation %u",
                     page->incarnation);
    protocol->ops->restart(protocol->context, protocol->snapshot.pid);
}

void protocol_recover(protocol_t *protocol)
{
    const bool is_released = protocol->self->page->released;

    if (NULL != protocol->last_words && is_released) {
        protocol->ops->give_up(protocol->context, protocol->last_words);
    } else if (NULL != protocol->last_words) {
        rollback_note_crash(protocol);
    } else if (is_released && !protocol->snapshot_is_final) {
        protocol->ops->give_up(
            protocol->context,
            "after the other ranks had left, with no snapshot from as late as MPI_Finalize");
    } else if (is_released || CAUSE_NONE == protocol->cause.kind) {
        protocol_restart(protocol);
    } else {
        rollback_request(protocol, protocol->rollbacks, &protocol->cause);
    }
}

bool protocol_is_failure(const protocol_t *protocol, int signal, bool was_injected)
{
    const bool was_meant =
        STEP_STOP == round_step(protocol) || CAUSE_NONE != protocol->self->page->cause.kind;
    return SIGKILL != signal || was_injected || !was_meant;
}

static void note_cause(protocol_t *protocol, int signal)
{
    shared_page_t *page = protocol->self->page;
    cause_t *cause = &protocol->cause;

    *cause = page->cause;
    page->cause.kind = CAUSE_NONE;
    if (CAUSE_NONE == cause->kind && protocol->always_rolls_back) {
        cause->kind = CAUSE_DEATH;
        (void) snprintf(cause->text, sizeof cause->text, "signal %d", signal);
    }
    cause->rank = protocol->self->rank;
}

/* Until the first checkpoint, a replay can start from the beginning. */
static bool is_worth_saving(const protocol_t *protocol, int signal)
{
    const shared_page_t *page = protocol->self->page;

    return protocol->saves_crashes && SIGKILL != signal && page->checkpoint > 0 &&
           !page->released && !protocol_is_halting(protocol);
}

void protocol_note_saved_for_replay(protocol_t *protocol)
{
    if (NULL != protocol->last_words) {
        protocol->ops->give_up(protocol->context, protocol->last_words);
    }
}

void protocol_worker_died(protocol_t *protocol, int signal, bool was_injected)
{
    shared_page_t *page = protocol->self->page;
    const char *reason = protocol_is_failure(protocol, signal, was_injected)
                             ? judge_failure(protocol, signal, was_injected)
                             : NULL;
    if (NULL != reason && !is_worth_saving(protocol, signal)) {
        protocol->ops->give_up(protocol->context, reason);
        return;
    }
    protocol->last_words = reason;
    note_cause(protocol, signal);
    protocol->worker = WORKER_DEAD;
    protocol->has_died_since_muster |= protocol->round.is_done;
    page->worker = 0;
    page->most_calls = page->calls > page->most_calls ? page->calls : page->most_calls;
    barrier_set_finished(protocol, false);

    if (round_rolls_back(protocol)) {
        if (NULL != reason) {
            rollback_note_crash(protocol);
        }
        round_do_own_part(protocol);
    } else if (!round_takes_snapshots(protocol)) {
        protocol_recover(protocol);
    } else {
        /* The order that ends the round says which checkpoint to recover from. */
        if (!protocol->round.is_done) {
            checkpoint_abandon(protocol);
        }
        checkpoint_veto(protocol, protocol->round.order.round, OUTCOME_DISTURBED);
    }
}

bool protocol_child_died(protocol_t *protocol, pid_t child)
{
    const shared_page_t *page = protocol->self->page;

    if (child == protocol->candidate.pid) {
        protocol->candidate.pid = 0;
        checkpoint_veto(protocol, protocol->round.order.round, OUTCOME_DISTURBED);
        return true;
    }
    if (child != protocol->snapshot.pid) {
        return false;
    }
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: the snapshot has died");
    protocol->snapshot.pid = 0;
    if (WORKER_STARTING == protocol->worker && 0 == page->worker) {
        protocol->ops->give_up(protocol->context, "and its snapshot could not restart it");
    } else {
        checkpoint_request(protocol, page->checkpoint, WISH_NOW);
    }
    return true;
}
