/* Each keeper tells its parent whenever its subtree becomes finished or ceases to be. Once the
 * root's is finished, a release goes down the tree. Keepers do not die with their workers, so no
 * step is ever repeated. */
#include "lib/base/invariant.h"
#include "lib/supervisor/protocol.h"

static bool has_branch(const protocol_t *protocol, int branch)
{
    return branch < TREE_BRANCHES &&
           tree_child(protocol->self->rank, branch) < protocol->self->size;
}

static void tell(protocol_t *protocol, int rank, control_kind_t kind, bool value)
{
    const control_message_t message = {
        .kind = kind, .from = protocol->self->rank, .to = rank, .value = value};
    protocol->ops->send(protocol->context, &message);
}

static void report(protocol_t *protocol, bool finished)
{
    protocol->barrier.reported = finished;
    if (0 != protocol->self->rank) {
        tell(protocol, tree_parent(protocol->self->rank), CONTROL_SUBTREE_STATE, finished);
    } else if (finished) {
        tell(protocol, 0, CONTROL_RELEASE, true);
    }
}

static void report_change(protocol_t *protocol)
{
    const barrier_t *barrier = &protocol->barrier;
    bool finished = barrier->finished;

    for (int branch = 0; has_branch(protocol, branch); branch++) {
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

void barrier_release(protocol_t *protocol)
{
    REPRISE_ASSERT(!protocol->self->page->released);
    supervisor_trace(protocol->self, TRACE_STEPS, "keeper: every rank has reached MPI_Finalize");
    protocol->self->page->released = true;
    for (int branch = 0; has_branch(protocol, branch); branch++) {
        tell(protocol, tree_child(protocol->self->rank, branch), CONTROL_RELEASE, true);
    }
}
