/* Each keeper tells its parent whenever its subtree becomes finished or ceases to be. Once the
 * root's is finished, it orders the last checkpoint, whose commit releases the ranks. The news of a
 * death may still be on its way then, so the keepers look again as they take that checkpoint. */
#include "lib/base/invariant.h"
#include "lib/supervisor/protocol.h"

static void report(protocol_t *protocol, bool finished)
{
    protocol->barrier.reported = finished;
    if (protocol_is_root(protocol)) {
        checkpoint_consider_last(protocol);
    } else {
        round_tell_parent(protocol, CONTROL_SUBTREE_STATE, finished, NULL, 0);
    }
}

static void report_change(protocol_t *protocol)
{
    const barrier_t *barrier = &protocol->barrier;
    bool finished = barrier->finished;

    for (int branch = 0; branch < tree_child_count(protocol->self); branch++) {
        finished = finished && barrier->branch_finished[branch];
    }
    if (finished != barrier->reported && !protocol->self->page->released) {
        report(protocol, finished);
    }
}

void barrier_start(protocol_t *protocol)
{
    /* This says nothing new, but shows now, and not at the end, whether the parent is in reach. */
    report(protocol, false);
}

void barrier_set_finished(protocol_t *protocol, bool finished)
{
    protocol->barrier.finished = finished;
    report_change(protocol);
}

void barrier_note_subtree(protocol_t *protocol, int child, bool finished)
{
    REPRISE_ASSERT(child > 0 && tree_parent(child) == protocol->self->rank);
    protocol->barrier.branch_finished[child - tree_child(protocol->self->rank, 0)] = finished;
    report_change(protocol);
}
