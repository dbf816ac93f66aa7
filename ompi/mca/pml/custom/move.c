/* Taking the PML to a new launch, in a process that was restored from a disk image. Its requests
 * and queues are good, but its routes lead to the old launch, and Open MPI still describes that
 * one. So all that is known of the new launch comes from its environment and from the ranks' cards.
 */
#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/pml/custom/fabric.h"
#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/shm.h"
#include "ompi/mca/pml/custom/tcp.h"

typedef struct {
    custom_shm_address_t segment;
    endpoint_t endpoint;
} card_t;

_Static_assert(sizeof(card_t) <= sizeof(reprise_card_t), "the contract's card holds ours");

static void forget_routes(void)
{
    custom_tcp_close();
    custom.prefetching = NULL;
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        custom_peer_t *peer = REPRISE_CONTAINER_OF(link, custom_peer_t, all);
        if (peer->proc != ompi_proc_local()) {
            custom_shm_unmap(peer);
            peer->recv_ring = NULL;
            peer->route = CUSTOM_ROUTE_NONE;
            peer->shortcut_limit = 0;
            peer->disconnected = true;
            peer->generation = 0;
        }
    }
    custom.counters.shm_peers = custom.counters.tcp_peers = 0;
}

void custom_leave(char *const *environment, int node_ranks, reprise_card_t *own)
{
    const bool wants_rings = reprise_shared_memory_allowed(environment) &&
                             reprise_flag_setting(environment, "pml_custom_shared_memory", true);
    const bool is_crowded = reprise_flag_setting(environment, "mpi_oversubscribe", false);
    card_t card;

    REPRISE_ASSERT(custom_is_recoverable() && node_ranks > 0);
    custom_lock();
    forget_routes();
    custom_node_move((size_t) node_ranks);
    (void) opal_progress_set_yield_when_idle(
        reprise_flag_setting(environment, "mpi_yield_when_idle", is_crowded));
    custom_progress_init();
    custom_shm_replace(wants_rings, &card.segment);
    custom_tcp_open(environment, custom_fabric_spans_hosts(), &card.endpoint);
    custom_unlock();
    *own = (reprise_card_t){0};
    memcpy(own, &card, sizeof card);
}

static card_t card_of(const reprise_card_t *cards, int rank)
{
    card_t card;

    memcpy(&card, &cards[rank], sizeof card);
    return card;
}

static bool is_on_this_node(const reprise_card_t *cards, int rank)
{
    return !custom_fabric_spans_hosts() ||
           card_of(cards, rank).endpoint.host ==
               card_of(cards, ompi_comm_rank(MPI_COMM_WORLD)).endpoint.host;
}

void custom_arrive(const reprise_card_t *cards)
{
    const int own_rank = ompi_comm_rank(MPI_COMM_WORLD);
    const int size = ompi_comm_size(MPI_COMM_WORLD);
    endpoint_t *endpoints = reprise_must_have(calloc((size_t) size, sizeof *endpoints));
    size_t local_rank = 0;

    for (int rank = 0; rank < own_rank; rank++) {
        local_rank += is_on_this_node(cards, rank);
    }
    custom_lock();
    for (int rank = 0; rank < size; rank++) {
        const card_t card = card_of(cards, rank);
        endpoints[rank] = card.endpoint;
        if (rank != own_rank && 0 != card.segment.fifos && is_on_this_node(cards, rank)) {
            custom_peer_t *peer = custom_context_peer(ompi_mpi_comm_world.comm.c_pml_comm, rank);
            if (custom_shm_attach(peer, &card.segment, local_rank)) {
                custom_peer_take_route(peer, CUSTOM_ROUTE_RING);
            }
        }
    }
    custom_peers_set_endpoints(endpoints);
    custom_unlock();
}
