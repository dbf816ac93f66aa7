#include "ompi/mca/pml/custom/peer.h"

#include "opal/class/opal_hash_table.h"

#include "lib/base/report.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/pml_custom.h"

enum { EXPECTED_PEERS = 64 };

static opal_hash_table_t by_name;
static reprise_list_t peers;
static endpoint_t *endpoints; /* of the TCP link, by rank, once they can no longer be asked for */
static bool has_restarted;

void custom_peers_init(void)
{
    OBJ_CONSTRUCT(&by_name, opal_hash_table_t);
    opal_hash_table_init(&by_name, EXPECTED_PEERS);
    reprise_list_init(&peers);
}

void custom_peers_silence(void)
{
    REPRISE_LIST_FOREACH (link, &peers) {
        custom_peer_t *peer = REPRISE_CONTAINER_OF(link, custom_peer_t, all);
        peer->disconnected = true;
        custom_drop_replies(peer);
    }
}

void custom_peers_finalize(void)
{
    REPRISE_LIST_FOREACH (link, &peers) {
        custom_peer_t *peer = REPRISE_CONTAINER_OF(link, custom_peer_t, all);
        custom_shm_unmap(peer);
        custom_btl_forget(peer);
        custom_recovery_forget(peer);
        custom_drop_carried(peer);
        OBJ_RELEASE(peer->proc);
        free(peer);
    }
    OBJ_DESTRUCT(&by_name);
    custom_peers_set_endpoints(NULL);
}

reprise_list_t *custom_peers(void)
{
    return &peers;
}

size_t custom_full_credit(void)
{
    const size_t least = 2 * (size_t) CUSTOM_CREDIT_LUMP;
    const size_t share = custom.parameters.unexpected_limit / (size_t) ompi_proc_world_size();
    return share < least ? least : share;
}

uint64_t custom_name_of(const ompi_proc_t *proc)
{
    return (uint64_t) proc->super.proc_name.jobid << 32 | proc->super.proc_name.vpid;
}

const char *custom_peer_label(const custom_peer_t *peer)
{
    return OPAL_NAME_PRINT(peer->proc->super.proc_name);
}

static custom_peer_t *find(uint64_t name)
{
    void *peer = NULL;
    return OPAL_SUCCESS == opal_hash_table_get_value_uint64(&by_name, name, &peer) ? peer : NULL;
}

custom_peer_t *custom_peer_of(ompi_proc_t *proc)
{
    custom_peer_t *peer = find(custom_name_of(proc));
    if (NULL != peer) {
        return peer;
    }

    peer = reprise_must_have(calloc(1, sizeof *peer));
    reprise_list_t *const lists[] = {&peer->unfinished, &peer->replies,   &peer->backlog,
                                     &peer->streams,    &peer->busy,      &peer->waiting,
                                     &peer->in_flight,  &peer->btl.early, &peer->proxies};
    for (size_t i = 0; i < sizeof lists / sizeof(reprise_list_t *); i++) {
        reprise_list_init(lists[i]);
    }
    peer->next_resent = &peer->unfinished;
    peer->credit = custom_full_credit();
    peer->disconnected = peer->is_dormant = has_restarted;
    peer->proc = proc;
    OBJ_RETAIN(proc);
    reprise_list_append(&peers, &peer->all);
    if (OPAL_SUCCESS != opal_hash_table_set_value_uint64(&by_name, custom_name_of(proc), peer)) {
        reprise_out_of_memory();
    }
    return peer;
}

custom_peer_t *custom_peer_named(uint64_t name)
{
    custom_peer_t *peer = find(name);
    if (NULL != peer) {
        return peer;
    }
    const opal_process_name_t parts = {.jobid = (uint32_t) (name >> 32), .vpid = (uint32_t) name};
    return custom_peer_of(reprise_must_have(ompi_proc_for_name(parts)));
}

void custom_peer_take_route(custom_peer_t *peer, custom_route_t route)
{
    static const char *const names[] = {
        [CUSTOM_ROUTE_RING] = "a ring", [CUSTOM_ROUTE_BTL] = "a BTL", [CUSTOM_ROUTE_TCP] = "TCP"};

    peer->route = route;
    peer->eager_limit = reprise_min(peer->piece, custom.parameters.eager_limit);
    if (CUSTOM_ROUTE_RING == route) {
        peer->eager_limit = reprise_min(peer->eager_limit, CUSTOM_LONGEST_WHOLE);
    }
    CUSTOM_TRACE(INFO, "%s: connected by %s, in pieces of %zu bytes", custom_peer_label(peer),
                 names[route], peer->piece);
}

void custom_peers_route_world(void)
{
    const int size = ompi_comm_size(MPI_COMM_WORLD);
    endpoint_t *all = reprise_must_have(calloc((size_t) size, sizeof *all));

    for (int rank = 0; rank < size; rank++) {
        ompi_proc_t *proc = ompi_comm_peer_lookup(MPI_COMM_WORLD, rank);
        if (custom_shm_covers(proc) && custom_shm_connect(custom_peer_of(proc))) {
            custom_peer_take_route(custom_peer_of(proc), CUSTOM_ROUTE_RING);
        } else {
            custom_tcp_find_endpoint(proc, &all[rank]);
        }
    }
    custom_peers_set_endpoints(all);
}

void custom_peers_set_endpoints(endpoint_t *all)
{
    free(endpoints);
    endpoints = all;
}

void custom_peers_note_restart(void)
{
    has_restarted = true;
}

void custom_peer_connect(custom_peer_t *peer)
{
    REPRISE_ASSERT(CUSTOM_ROUTE_NONE == peer->route);
    if (NULL != endpoints) {
        custom_tcp_route(peer, &endpoints[peer->proc->super.proc_name.vpid]);
        custom_peer_take_route(peer, CUSTOM_ROUTE_TCP);
    } else if (custom_shm_connect(peer)) {
        custom_peer_take_route(peer, CUSTOM_ROUTE_RING);
    } else if (custom_shm_has_left(peer)) {
        /* MPI_Session_finalize waits for nobody, not even for those who owe it credit. */
        peer->disconnected = true;
        CUSTOM_TRACE(INFO, "%s: has finalized, so nothing is sent to it", custom_peer_label(peer));
    } else if (custom_tcp_reaches(peer->proc)) {
        endpoint_t endpoint;
        custom_tcp_find_endpoint(peer->proc, &endpoint);
        custom_tcp_route(peer, &endpoint);
        custom_peer_take_route(peer, CUSTOM_ROUTE_TCP);
    } else if (custom_btl_connect(peer)) {
        custom_peer_take_route(peer, CUSTOM_ROUTE_BTL);
    } else {
        reprise_fatal("neither shared memory nor a BTL reaches process %s. Add one that does, as "
                      "with --mca btl self,tcp; within a node TCP may also need --mca "
                      "btl_tcp_if_include lo.",
                      custom_peer_label(peer));
    }
}
