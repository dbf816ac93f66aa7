#include "ompi/mca/osc/pt2pt/completion.h"

#include <stdlib.h>

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/errors.h"
#include "ompi/mca/osc/pt2pt/origin.h"

static bool is_reached(const void *subject)
{
    const pt2pt_goal_t *goal = subject;
    const pt2pt_origin_t *origin = &goal->peer->origin;
    return pt2pt_origin_has_reached(origin, goal->mark) && 0 == origin->transfers;
}

void pt2pt_await(pt2pt_goal_t goal)
{
    pt2pt_wait_until(is_reached, &goal);
}

uint32_t pt2pt_ask_all_of(pt2pt_peer_t *peer)
{
    pt2pt_wait_until(pt2pt_origin_has_none_pending, peer);
    return pt2pt_origin_ask(peer, 0);
}

void pt2pt_await_all_of(pt2pt_peer_t *peer)
{
    pt2pt_await((pt2pt_goal_t){peer, pt2pt_ask_all_of(peer)});
}

int pt2pt_take_status(pt2pt_peer_t *peer)
{
    const bool rejected = peer->origin.rejected;
    peer->origin.rejected = false;
    return rejected ? pt2pt_not_attached(peer) : OMPI_SUCCESS;
}

void pt2pt_party_gather(pt2pt_party_t *party, reprise_list_t *list, size_t link)
{
    size_t count = 0;
    for (const reprise_list_t *item = list->next; item != list; item = item->next) {
        count++;
    }
    party->goals = count <= sizeof party->few / sizeof *party->few
                       ? party->few
                       : reprise_must_have(calloc(count, sizeof *party->goals));
    party->count = 0;
    for (reprise_list_t *item = list->next; item != list; item = item->next) {
        party->goals[party->count++].peer = (pt2pt_peer_t *) (void *) ((char *) item - link);
    }
}

static bool is_settled(const pt2pt_origin_t *origin)
{
    return origin->acked == origin->sent && NULL == origin->batch && NULL == origin->pending &&
           0 == (origin->flags & PT2PT_LOCK_ANY);
}

int pt2pt_party_finish(pt2pt_party_t *party)
{
    int status = OMPI_SUCCESS;
    for (size_t i = 0; i < party->count; i++) {
        pt2pt_peer_t *peer = party->goals[i].peer;
        pt2pt_await(party->goals[i]);
        if (OMPI_SUCCESS != pt2pt_take_status(peer)) {
            status = MPI_ERR_RMA_RANGE;
        }
        if (is_settled(&peer->origin)) {
            pt2pt_delist(&peer->origin.in_touched);
        }
    }
    if (party->goals != party->few) {
        free(party->goals);
    }
    return status;
}
