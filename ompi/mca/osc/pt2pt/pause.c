#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include "ompi/mca/osc/pt2pt/inbox.h"

/* Oldest first. Making a window is collective, so no two ranks wait for each other in this order.
 */
static reprise_list_t windows = {&windows, &windows};

static pt2pt_window_t *window_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, pt2pt_window_t, in_windows);
}

void pt2pt_pause_enlist(pt2pt_window_t *window)
{
    if (reprise_list_is_empty(&windows) && !pt2pt_engine_has_handles()) {
        pt2pt_engine_start_afresh();
    }
    reprise_list_append(&windows, &window->in_windows);
}

bool pt2pt_is_idle(void)
{
    REPRISE_LIST_FOREACH (link, &windows) {
        pt2pt_epoch_t trial = window_at(link)->epoch;
        if (!pt2pt_epoch_fence(&trial, true, true)) {
            return false;
        }
    }
    return true;
}

void pt2pt_pause(void)
{
    pt2pt_enter();
    REPRISE_LIST_FOREACH (link, &windows) {
        pt2pt_trace(window_at(link), "pause for a checkpoint");
        pt2pt_quiesce(window_at(link));
        pt2pt_inbox_close(window_at(link));
    }
    pt2pt_leave(OMPI_SUCCESS);
}

void pt2pt_resume(void)
{
    pt2pt_enter();
    pt2pt_engine_start_afresh();
    REPRISE_LIST_FOREACH (link, &windows) {
        pt2pt_trace(window_at(link), "resume");
        pt2pt_window_forget_peers(window_at(link));
        pt2pt_inbox_open(window_at(link));
    }
    pt2pt_leave(OMPI_SUCCESS);
}

static void visit_peer(const pt2pt_peer_t *peer, reprise_rma_visitor_t *visit)
{
    if (peer->origin.asked != peer->origin.acked) {
        visit(peer->window->comm, peer->rank, REPRISE_RMA_UNANSWERED);
    }
    if (PT2PT_CLAIM_IDLE != peer->target.claim.state) {
        visit(peer->window->comm, peer->rank,
              PT2PT_CLAIM_HELD == peer->target.claim.state ? REPRISE_RMA_HOLDS_LOCK
                                                           : REPRISE_RMA_WANTS_LOCK);
    }
}

void pt2pt_visit_peers(reprise_rma_visitor_t *visit)
{
    REPRISE_LIST_FOREACH (link, &windows) {
        const pt2pt_window_t *window = window_at(link);
        for (int rank = 0; rank < window->size; rank++) {
            if (NULL != window->peers[rank]) {
                visit_peer(window->peers[rank], visit);
            }
        }
    }
}
