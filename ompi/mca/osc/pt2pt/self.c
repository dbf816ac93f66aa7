/* Atomics on the caller's own rank complete before they return, as with Open MPI's components. MPI
 * does not promise that, but programs rely on it. */
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include "ompi/mca/osc/pt2pt/channel.h"
#include "ompi/mca/osc/pt2pt/completion.h"
#include "ompi/mca/osc/pt2pt/origin.h"

/* Whether the open batch would be the next to run, with no lock to wait for. */
static bool is_next_to_run(const pt2pt_origin_t *origin)
{
    return NULL != origin->batch && origin->acked == origin->sent &&
           0 == (origin->flags & PT2PT_LOCK_ANY);
}

/* Acts as both origin and target of the open batch, with no message between them. The engine's lock
 * keeps it atomic against the batches of other origins. */
static void run_open_batch(pt2pt_peer_t *self)
{
    pt2pt_origin_t *origin = &self->origin;
    pt2pt_target_t *target = &self->target;

    REPRISE_ASSERT(reprise_list_is_empty(&target->backlog) && 0 == target->transfers);
    pt2pt_apply(self, origin->batch->body, (size_t) (origin->next - origin->batch->body));
    pt2pt_counters.batches_served++;
    pt2pt_message_free(origin->batch);
    pt2pt_origin_close_batch(origin);

    pt2pt_message_t *reply = NULL != target->reply ? target->reply : pt2pt_message_new();
    reply->header = (pt2pt_header_t){.flags = PT2PT_REPLY | target->news, .seq = origin->acked};
    target->reply = NULL;
    target->news &= ~PT2PT_REJECTED;
    pt2pt_origin_take_reply(self, &reply->header, reply->length);
    pt2pt_message_free(reply);
}

void pt2pt_complete_own_atomic(pt2pt_peer_t *self)
{
    /* Recordings of format 1 hold the messages and steps of atomics that waited in a batch. */
    if (!pt2pt_has_format(2)) {
        return;
    }
    if (pt2pt_awaits_own_post(self)) {
        self->origin.series.type = NULL; /* one that joined it would not come here */
    } else if (is_next_to_run(&self->origin)) {
        run_open_batch(self);
    } else {
        pt2pt_await_all_of(self);
    }
}
