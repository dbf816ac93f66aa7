/* Packets over the TCP link's connections. A link holds a buffer only while bytes wait in it, so a
 * rank with many peers uses the same few, which stay in the cache. */
#include "ompi/mca/pml/custom/tcp.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "lib/base/syscall.h"
#include "ompi/mca/common/reprise/modex.h"
#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/pml_custom.h"

#define ENDPOINT_KEY "reprise.pml.tcp"

enum {
    /* The most that one call writes, which also bounds a packet. A buffer takes two of these. */
    FRAGMENT_SIZE = 128 << 10,
    PIECE = 64 << 10,
    /* The beginning of a packet is moved to the front of its buffer if it is no longer than this.
     */
    LONGEST_MOVE = 4096,
    /* Then the other links get their turn. */
    MOST_READS = 8,
    /* A rank that has only rings is called if some peer cannot open its segment. */
    POLLS_PER_IDLE_POLL = 128,
};

/* Each begins with a pointer to the next. */
static void *spare_buffers;

static void take_buffer(custom_tcp_queue_t *queue)
{
    if (NULL == spare_buffers) {
        queue->bytes = reprise_must_have(malloc(2 * (size_t) FRAGMENT_SIZE));
    } else {
        queue->bytes = spare_buffers;
        spare_buffers = *(void **) spare_buffers;
    }
}

static void empty(custom_tcp_queue_t *queue)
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
    peer->piece = PIECE;
    custom_traffic.in_use = true;
    custom.counters.tcp_peers++;
}

void custom_tcp_connect(custom_peer_t *peer)
{
    endpoint_t endpoint;

    if (!reprise_modex_fetch(peer->proc, ENDPOINT_KEY, &endpoint, sizeof endpoint)) {
        reprise_fatal("rank %u is not protected. Put the same `reprise protect` before the program "
                      "of every rank.",
                      peer->proc->super.proc_name.vpid);
    }
    custom_tcp_route(peer, &endpoint);
}

/* This may run while the link's input is being handled, so it leaves a broken connection for the
 * next read to find. */
bool custom_tcp_flush(custom_peer_t *peer)
{
    custom_tcp_link_t *link = peer->tcp;
    custom_tcp_queue_t *out = &link->out;

    if (NULL == out->bytes) {
        return true;
    }
    if (link->is_full || CUSTOM_TCP_OPEN != link->state) {
        return false;
    }
    const long written = RAW(SYS_sendto, link->socket.fd, (long) (out->bytes + out->start),
                             (long) (out->end - out->start), MSG_NOSIGNAL);
    if (written > 0) {
        out->start += (size_t) written;
        custom_traffic.moved++;
    }
    if (out->start < out->end) {
        custom_tcp_await_room(link, true);
        return false;
    }
    empty(out);
    peer->fragments_gone = ++peer->fragments_sent;
    custom_finish_in_flight(peer);
    return true;
}

void *custom_tcp_reserve(custom_peer_t *peer, size_t least, size_t *size)
{
    custom_tcp_link_t *link = peer->tcp;
    custom_tcp_queue_t *out = &link->out;

    if (OPAL_UNLIKELY(CUSTOM_TCP_OPEN != link->state)) {
        if (CUSTOM_TCP_IDLE == link->state) {
            custom_tcp_call(link);
        }
        return NULL;
    }
    if (out->end + custom_packet_size(least) > FRAGMENT_SIZE && !custom_tcp_flush(peer)) {
        return NULL;
    }
    if (NULL == out->bytes) {
        take_buffer(out);
    }
    *size = reprise_min(*size, custom_payload_room(FRAGMENT_SIZE - out->end));
    return out->bytes + out->end + sizeof(custom_packet_t);
}

void custom_tcp_commit(custom_peer_t *peer, const custom_packet_t *packet)
{
    custom_tcp_queue_t *out = &peer->tcp->out;
    out->end += custom_packet_enclose(out->bytes + out->end, packet);
}

/* Handles the packets that are whole, and returns how much to read next. */
static size_t handle_packets(custom_peer_t *peer, custom_tcp_queue_t *in)
{
    size_t size = 0;

    while (in->end - in->start >= sizeof(custom_packet_t)) {
        custom_packet_t packet;
        memcpy(&packet, in->bytes + in->start, sizeof packet);
        size = custom_packet_size(packet.size);
        REPRISE_ASSERT(size <= FRAGMENT_SIZE);
        if (in->end - in->start < size) {
            break;
        }
        custom_receive_packet(peer, &packet, in->bytes + in->start + sizeof packet);
        in->start += size;
    }

    const size_t held = in->end - in->start;
    if (held > LONGEST_MOVE && 0 != in->start) {
        return size - held;
    }
    memmove(in->bytes, in->bytes + in->start, 0 == in->start ? 0 : held);
    in->start = 0;
    in->end = held;
    return FRAGMENT_SIZE - held;
}

static void read_link(custom_tcp_link_t *link)
{
    custom_peer_t *peer = link->socket.peer;
    custom_tcp_queue_t *in = &link->in;

    if (NULL == in->bytes) {
        take_buffer(in);
    }
    size_t wanted = handle_packets(peer, in);
    for (int reads = 0; reads < MOST_READS; reads++) {
        const long got =
            RAW(SYS_recvfrom, link->socket.fd, (long) (in->bytes + in->end), (long) wanted);
        if (got <= 0) {
            if (-EAGAIN != got) {
                custom_tcp_note_broken(link, (int) -got);
            }
            break;
        }
        const bool is_all = (size_t) got < wanted;
        in->end += (size_t) got;
        custom_traffic.moved++;
        wanted = handle_packets(peer, in);
        if (is_all) {
            break;
        }
    }
    if (in->start == in->end) {
        empty(in);
    }
}

int custom_tcp_progress(void)
{
    static unsigned idle_polls;
    custom_tcp_event_t events[CUSTOM_TCP_MOST_EVENTS];

    if (!custom_try_lock()) {
        return 0;
    }
    const bool is_due = custom_traffic.in_use || 0 == ++idle_polls % POLLS_PER_IDLE_POLL;
    const int count = is_due ? custom_tcp_poll(events) : 0;
    for (const custom_tcp_event_t *event = events; event < events + count; event++) {
        if (event->has_room) {
            custom_tcp_await_room(event->link, false);
            custom_progress_sends(event->link->socket.peer);
        }
        if (event->has_input) {
            read_link(event->link);
        }
    }
    custom_unlock();
    return count;
}

void custom_tcp_reset(custom_peer_t *peer)
{
    if (NULL != peer->tcp) {
        custom_tcp_hang_up(peer->tcp);
        empty(&peer->tcp->out);
        empty(&peer->tcp->in);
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
    (void) opal_progress_register(custom_tcp_progress);
}

void custom_tcp_init(void)
{
    endpoint_t own;

    custom_tcp_open(NULL, custom_node_ranks() < (size_t) ompi_proc_world_size(), &own);
    (void) reprise_modex_publish(ENDPOINT_KEY, &own, sizeof own);
}

void custom_tcp_close(void)
{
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
    custom_traffic.in_use = false;
}
