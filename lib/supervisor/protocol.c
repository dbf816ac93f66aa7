#include "lib/supervisor/protocol.h"

#include <inttypes.h>

#include "lib/base/invariant.h"

static const char too_late[] =
    "after the other ranks had left, with no snapshot from as late as MPI_Finalize";

void protocol_start(protocol_t *protocol)
{
    barrier_start(protocol);
}

static void consider_snapshot(protocol_t *protocol, const control_message_t *message)
{
    shared_page_t *page = protocol->self->page;
    const pid_t previous = protocol->snapshot;

    /* Its worker died while taking it, and the rank has restarted from the one before. */
    if (message->from_incarnation != page->incarnation) {
        protocol->ops->discard_snapshot(protocol->context, (pid_t) message->value);
        return;
    }
    protocol->snapshot = (pid_t) message->value;
    protocol->snapshot_event = page->event;
    page->snapshots++;
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: commits a snapshot at event %" PRIu64,
                     protocol->snapshot_event);
    protocol->ops->commit_snapshot(protocol->context, protocol->snapshot);
    if (0 != previous) {
        protocol->ops->discard_snapshot(protocol->context, previous);
    }
}

void protocol_receive(protocol_t *protocol, const control_message_t *message)
{
    REPRISE_ASSERT(control_is_for_keeper(message));
    switch (message->kind) {
    case CONTROL_SNAPSHOT_READY:
        consider_snapshot(protocol, message);
        break;
    case CONTROL_FINISHED:
        REPRISE_ASSERT(message->from_incarnation == protocol->self->page->incarnation);
        protocol->snapshot_is_final = 0 != message->value;
        barrier_set_finished(protocol, true);
        break;
    case CONTROL_SUBTREE_STATE:
        barrier_note_subtree(protocol, message->from, 0 != message->value);
        break;
    case CONTROL_RELEASE:
        barrier_release(protocol);
        /* The news of this rank's rollback crossed with the release, so no peer will serve it. */
        if (!protocol->barrier.finished) {
            protocol->ops->give_up(protocol->context, too_late);
        }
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

/* Returns NULL if the rank may restart. */
static const char *reason_to_give_up(protocol_t *protocol, int signal, bool was_injected)
{
    const shared_page_t *page = protocol->self->page;

    if (SIGKILL != signal) {
        if (extend_streak(&protocol->crashes, signal, page->calls) >= MOST_SAME_CRASHES) {
            return "as it did before, so a restart would not help";
        }
    } else if (!was_injected &&
               extend_streak(&protocol->kills, signal, page->calls) >= MOST_SAME_KILLS) {
        return "at the same point time after time, so a restart would not help. Most likely it "
               "runs out of memory there: raise the limit, or run fewer ranks on each node";
    }
    if (page->incarnation >= protocol->most_restarts) {
        return "and has had all the restarts that --max-restarts allows";
    }
    if (0 == protocol->snapshot) {
        return "and its snapshot was killed too";
    }
    return page->released && !protocol->snapshot_is_final ? too_late : NULL;
}

void protocol_worker_died(protocol_t *protocol, int signal, bool was_injected)
{
    shared_page_t *page = protocol->self->page;
    const char *reason = reason_to_give_up(protocol, signal, was_injected);

    if (NULL != reason) {
        protocol->ops->give_up(protocol->context, reason);
        return;
    }
    barrier_set_finished(protocol, protocol->snapshot_is_final);
    page->most_calls = page->calls > page->most_calls ? page->calls : page->most_calls;
    page->event = protocol->snapshot_event;
    page->worker = 0;
    page->incarnation++;
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: has the snapshot fork incarnation %u",
                     page->incarnation);
    protocol->ops->restart(protocol->context, protocol->snapshot);
}

void protocol_snapshot_died(protocol_t *protocol)
{
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: the snapshot has died");
    protocol->snapshot = 0;
    if (0 == protocol->self->page->worker) {
        protocol->ops->give_up(protocol->context, "and its snapshot could not restart it");
    } else {
        page_want_snapshot(protocol->self->page);
    }
}
