/* Choosing, polling and closing the TCP link. A link holds a buffer only while bytes wait in it, so
 * a rank with many peers uses the same few, which stay in the cache. */
#include "ompi/mca/pml/custom/tcp.h"

#include "lib/base/times.h"
#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/common/reprise/compat.h"
#include "ompi/mca/common/reprise/modex.h"
#include "ompi/mca/pml/custom/fabric.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/pml_custom.h"

#define ENDPOINT_KEY "reprise.pml.tcp"

enum {
    /* A rank that has used only rings may be called yet. */
    POLLS_PER_IDLE_POLL = 128,
    /* With one connection, reading it saves asking epoll first. */
    POLLS_PER_SOLE_EPOLL = 16,
};

static bool is_open, serves_node;

/* Each begins with a pointer to the next. */
static void *spare_buffers;

void custom_tcp_take_buffer(custom_tcp_queue_t *queue)
{
    if (NULL == spare_buffers) {
        queue->bytes = reprise_must_have(malloc(2 * (size_t) CUSTOM_TCP_FRAGMENT));
    } else {
        queue->bytes = spare_buffers;
        spare_buffers = *(void **) spare_buffers;
    }
}

void custom_tcp_empty(custom_tcp_queue_t *queue)
{
    if (NULL != queue->bytes) {
        *(void **) (void *) queue->bytes = spare_buffers;
        spare_buffers = queue->bytes;
    }
    *queue = (custom_tcp_queue_t){0};
}

void custom_tcp_route(custom_peer_t *peer, const endpoint_t *endpoint)
{
    custom_tcp_link_of(peer)->endpoint = *endpoint;
    peer->piece = CUSTOM_TCP_SHORTEST_LENT;
    custom_traffic.in_use = true;
    custom.counters.tcp_peers++;
}

bool custom_tcp_reaches(ompi_proc_t *proc)
{
    endpoint_t endpoint;

    return is_open && proc->super.proc_name.jobid == OPAL_PROC_MY_NAME.jobid &&
           (serves_node || !OPAL_PROC_ON_LOCAL_NODE(proc->super.proc_flags)) &&
           reprise_modex_fetch(proc, ENDPOINT_KEY, &endpoint, sizeof endpoint) &&
           0 != endpoint.port;
}

void custom_tcp_find_endpoint(ompi_proc_t *proc, endpoint_t *endpoint)
{
    if (!reprise_modex_fetch(proc, ENDPOINT_KEY, endpoint, sizeof *endpoint) ||
        0 == endpoint->port) {
        reprise_fatal("rank %u is not protected. Put the same `reprise protect` before the program "
                      "of every rank.",
                      proc->super.proc_name.vpid);
    }
}

static int handle_events(void)
{
    custom_tcp_event_t events[CUSTOM_TCP_MOST_EVENTS];
    const int count = custom_tcp_poll(events);

    for (const custom_tcp_event_t *event = events; event < events + count; event++) {
        if (event->has_room) {
            custom_tcp_await_room(event->link, false);
            custom_progress_sends(event->link->socket.peer);
        }
        if (event->has_input) {
            (void) custom_tcp_read(event->link);
        }
    }
    return count;
}

/* A program may poll only once a second, so time counts too. */
static bool epoll_is_due(unsigned polls_per_epoll)
{
    static unsigned polls;
    static int64_t latest_tick;
    const int64_t now = reprise_clock(CLOCK_MONOTONIC_COARSE);

    if (++polls < polls_per_epoll && now == latest_tick) {
        return false;
    }
    polls = 0;
    latest_tick = now;
    return true;
}

int custom_tcp_progress(void)
{
    int count = 0;

    if (!custom_try_lock()) {
        return 0;
    }
    custom_tcp_link_t *sole = custom_tcp_sole_link();
    custom_tcp_end_burst();
    if (NULL != sole && !sole->is_full && !epoll_is_due(POLLS_PER_SOLE_EPOLL)) {
        count = custom_tcp_read(sole);
    } else if (custom_traffic.in_use || epoll_is_due(POLLS_PER_IDLE_POLL)) {
        count = handle_events();
    }
    custom_unlock();
    return count;
}

void custom_tcp_reset(custom_peer_t *peer)
{
    if (NULL != peer->tcp) {
        custom_tcp_hang_up(peer->tcp);
        custom_tcp_empty(&peer->tcp->out);
        custom_tcp_empty(&peer->tcp->in);
        peer->tcp->lent.iov_len = 0;
        peer->tcp->inflow.size = 0;
    }
}

static void reset_all(void)
{
    REPRISE_LIST_FOREACH (item, custom_peers()) {
        custom_peer_t *peer = REPRISE_CONTAINER_OF(item, custom_peer_t, all);
        custom_tcp_reset(peer);
        if (NULL != peer->tcp) {
            custom_tcp_drop_early_call(peer->tcp);
        }
    }
}

void custom_tcp_restart(void)
{
    custom_lock();
    reset_all();
    custom_tcp_watch_afresh();
    custom_unlock();
}

void custom_tcp_open(char *const *environment, bool spans_hosts, endpoint_t *own)
{
    custom_tcp_listen(environment, spans_hosts, own);
    is_open = true;
    (void) opal_progress_register(custom_tcp_progress);
}

/* Sessions begin and end with no barrier, so a peer could find an endpoint that is out of date. */
static bool replaces_btl(bool spans_hosts, bool has_rings)
{
    serves_node = !custom_bml_has_shared_memory();
    return custom.parameters.tcp_link && reprise_is_starting_world() && custom_fabric_is_tcp() &&
           (spans_hosts || (serves_node && !has_rings)) &&
           reprise_can_listen_beside_btl(spans_hosts);
}

void custom_tcp_init(bool has_rings)
{
    const bool spans_hosts = custom_fabric_spans_hosts();
    endpoint_t own = {0};

    if (custom_is_recoverable() || replaces_btl(spans_hosts, has_rings)) {
        custom_tcp_open(NULL, spans_hosts, &own);
    }
    (void) reprise_modex_publish(ENDPOINT_KEY, &own, sizeof own);
}

void custom_tcp_close(void)
{
    if (!is_open) {
        return;
    }
    is_open = false;
    custom_tcp_pause();
    (void) opal_progress_unregister(custom_tcp_progress);
    reset_all();
    REPRISE_LIST_FOREACH (item, custom_peers()) {
        custom_peer_t *peer = REPRISE_CONTAINER_OF(item, custom_peer_t, all);
        free(peer->tcp);
        peer->tcp = NULL;
    }
    while (NULL != spare_buffers) {
        void *buffer = spare_buffers;
        spare_buffers = *(void **) buffer;
        free(buffer);
    }
    custom_tcp_stop_listening();
    custom_traffic.in_use = custom_traffic.has_btl;
}
