#include "ompi/mca/pml/custom/outbound.h"

#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/pml_custom.h"
#include "ompi/mca/pml/custom/put.h"
#include "ompi/mca/pml/custom/single_copy.h"

enum {
    /* Longer messages gain nothing from sharing a packet. */
    LONGEST_BATCHED = 248,
    LONGEST_BATCH = 512,
    /* Nor do these from sharing a write to a socket. */
    LONGEST_GATHERED = 4096,
};

typedef struct {
    reprise_list_t link;
    custom_packet_t packet;
    char payload[];
} custom_reply_t;

/* Room for one packet's payload, on either route. */
typedef struct {
    char *bytes;
    size_t size;
} room_t;

static int packets_written;

static inline room_t reserve(custom_peer_t *peer, size_t least, size_t most, size_t following)
{
    room_t room = {.size = most};
    if (CUSTOM_ROUTE_RING == peer->route) {
        room.size = reprise_min(most, peer->piece);
        room.bytes = custom_ring_reserve(&peer->shm.writer, room.size);
    } else {
        const bool several = peer->backlog.next != peer->backlog.prev;
        room.bytes =
            custom_network_reserve(peer, least, &room.size,
                                   several && most < peer->piece ? peer->piece - most : following);
    }
    return room;
}

bool custom_send_at_once(custom_peer_t *peer, custom_envelope_t envelope,
                         const custom_buffer_t *buffer)
{
    if (NULL != buffer->packer ||
        !custom_send_shortcut(peer, envelope, buffer, CUSTOM_ADAPTIVE_COPY_MIN - 1)) {
        return false;
    }
    custom_shm_notify(&peer->shm);
    return true;
}

/* Copies the send's next bytes, and returns how many. */
static inline size_t fill(custom_peer_t *peer, custom_request_t *request, size_t offset, char *to,
                          size_t size)
{
    custom_buffer_t *buffer = &request->buffer;
    if (size < CUSTOM_ADAPTIVE_COPY_MIN || NULL != buffer->packer ||
        CUSTOM_ROUTE_RING != peer->route) {
        return custom_buffer_read(buffer, offset, to, size);
    }
    custom_adaptive_copy_write(&peer->shm.copier, to, buffer->bytes + offset, size);
    peer->shm.copier.prefetch_distance = reprise_min(buffer->length, peer->piece);
    custom.prefetching = peer;
    custom_heartbeat();
    return size;
}

__attribute__((always_inline)) static inline void commit(custom_peer_t *peer,
                                                         const custom_packet_t *packet, room_t room)
{
    if (CUSTOM_ROUTE_RING == peer->route) {
        custom_ring_publish(&peer->shm.writer, packet, room.size);
        if (room.size > CUSTOM_SLOT_PAYLOAD && packet->size < CUSTOM_ADAPTIVE_COPY_MIN) {
            custom_ring_prefetch_payload(&peer->shm.writer, packet->size);
        }
        custom_shm_notify(&peer->shm);
    } else {
        custom_network_commit(peer, packet);
    }
    packets_written++;
}

static bool write_packet(custom_peer_t *peer, const custom_packet_t *packet, const void *payload,
                         size_t following)
{
    const size_t size = packet->size;
    const room_t room = reserve(peer, size, size, following);
    if (NULL == room.bytes) {
        return false;
    }
    custom_copy(room.bytes, payload, size);
    commit(peer, packet, room);
    return true;
}

static inline void finish(custom_request_t *request)
{
    reprise_list_remove(&request->link);
    if (OPAL_UNLIKELY(NULL != request->send.peer->owed)) {
        custom_recovery_note_sent(request);
    }
    custom_request_finish(request);
}

/* The transport has all of the send's data. Its fragment may not have left yet, and would stay if
 * the program went on to compute, so the send lasts until it is gone. */
static inline void all_written(custom_request_t *request)
{
    custom_peer_t *peer = request->send.peer;

    if (request->send.unmatched) {
        custom_move_send(request, &peer->waiting);
    } else if (CUSTOM_ROUTE_RING != peer->route) {
        request->send.last_fragment = peer->fragments_sent;
        custom_move_send(request, &peer->in_flight);
    } else {
        finish(request);
    }
}

void custom_finish_in_flight(custom_peer_t *peer)
{
    while (!reprise_list_is_empty(&peer->in_flight) &&
           custom_request_at(peer->in_flight.next)->send.last_fragment < peer->fragments_gone) {
        finish(custom_request_at(peer->in_flight.next));
    }
}

bool custom_has_pending_sends(const custom_peer_t *peer)
{
    return !reprise_list_is_empty(&peer->backlog) || !reprise_list_is_empty(&peer->streams) ||
           !reprise_list_is_empty(&peer->waiting) || !reprise_list_is_empty(&peer->in_flight);
}

/* Writes the send's next packet of data, and returns its size, or 0 for lack of room. */
static inline size_t write_piece(custom_peer_t *peer, custom_request_t *request, size_t most)
{
    const custom_send_t *send = &request->send;

    /* The match of a synchronous send could complete it while its buffer is still lent. */
    if (CUSTOM_ROUTE_TCP == peer->route && most >= CUSTOM_TCP_SHORTEST_LENT && !send->unmatched &&
        NULL == request->buffer.packer) {
        const size_t size =
            custom_tcp_lend(peer, send->receiver_token, request->buffer.bytes + send->offset, most);
        packets_written += 0 != size;
        return size;
    }
    const room_t room = reserve(peer, reprise_min(most, CUSTOM_SMALLEST_PIECE), most, 0);
    if (NULL == room.bytes) {
        return 0;
    }
    const size_t size = fill(peer, request, send->offset, room.bytes, room.size);
    const custom_packet_t packet = {
        .token = send->receiver_token, .size = (uint32_t) size, .kind = CUSTOM_DATA};
    commit(peer, &packet, room);
    return size;
}

static bool write_data(custom_peer_t *peer, custom_request_t *request)
{
    custom_send_t *send = &request->send;
    const size_t piece = CUSTOM_ROUTE_RING != peer->route
                             ? SIZE_MAX
                             : custom_adaptive_copy_piece(peer->shm.copier.stores, send->end);

    while (send->offset < send->end) {
        const size_t size =
            write_piece(peer, request, reprise_min(send->end - send->offset, piece));
        if (0 == size) {
            return false;
        }
        send->offset += size;
    }
    if (!send->unmatched) {
        custom_single_copy_close_offer(request);
    }
    all_written(request);
    return true;
}

static bool write_by_put(custom_peer_t *peer, custom_request_t *request)
{
    if (request->send.offset < request->send.end) {
        return custom_put_continue(request);
    }
    const custom_packet_t done = {
        .token = request->send.receiver_token, .size = CUSTOM_PUT_HEAD, .kind = CUSTOM_PUT_DONE};
    if (!write_packet(peer, &done, request->buffer.bytes, 0)) {
        return false;
    }
    custom_put_release(request);
    all_written(request);
    return true;
}

/* Whether one packet can carry the send whole, now. */
static inline bool is_small(const custom_peer_t *peer, const custom_request_t *request)
{
    const size_t length = request->buffer.length;
    return 0 == request->send.flags && length <= peer->eager_limit &&
           custom_charge(length) <= peer->credit &&
           !(CUSTOM_ROUTE_RING == peer->route &&
             custom_adaptive_copy_splits(&peer->shm.copier, length));
}

static inline void write_whole(custom_peer_t *peer, custom_request_t *request, char *to)
{
    REPRISE_ASSERT(custom_charge(request->buffer.length) <= peer->credit);
    fill(peer, request, 0, to, request->buffer.length);
    peer->credit -= custom_charge(request->buffer.length);
    request->send.unmatched = false;
}

static bool write_small(custom_peer_t *peer, custom_request_t *request)
{
    const size_t length = request->buffer.length;
    const custom_packet_t packet = {
        .envelope = request->send.envelope, .size = (uint32_t) length, .kind = CUSTOM_EAGER};
    const room_t room = reserve(peer, length, length, 0);
    if (NULL == room.bytes) {
        return false;
    }
    write_whole(peer, request, room.bytes);
    commit(peer, &packet, room);
    all_written(request);
    return true;
}

/* The send at `link` of the backlog, if it can be in a batch for this context; otherwise NULL. */
static inline custom_request_t *batchable(custom_peer_t *peer, reprise_list_t *link,
                                          uint64_t context)
{
    if (link == &peer->backlog) {
        return NULL;
    }
    custom_request_t *request = custom_request_at(link);
    return request->buffer.length <= LONGEST_BATCHED && request->send.envelope.context == context &&
                   is_small(peer, request)
               ? request
               : NULL;
}

static bool write_batch(custom_peer_t *peer, custom_request_t *request)
{
    custom_packet_t packet = {.envelope = request->send.envelope, .kind = CUSTOM_BATCH};
    const room_t room = reserve(peer, custom_batch_entry_size(LONGEST_BATCHED), LONGEST_BATCH, 0);
    if (NULL == room.bytes) {
        return false;
    }

    size_t used = 0;
    do {
        const custom_batch_entry_t entry = {request->send.envelope.tag,
                                            (uint32_t) request->buffer.length};
        memcpy(room.bytes + used, &entry, sizeof entry);
        write_whole(peer, request, room.bytes + used + sizeof entry);
        used += custom_batch_entry_size(entry.length);
        all_written(request);
        custom.counters.batched_sends++;
        request = batchable(peer, peer->backlog.next, packet.envelope.context);
    } while (NULL != request &&
             used + custom_batch_entry_size(request->buffer.length) <= room.size);

    packet.size = (uint32_t) used;
    commit(peer, &packet, room);
    return true;
}

static bool write_rts(custom_peer_t *peer, custom_request_t *request)
{
    custom_send_t *send = &request->send;
    const size_t length = request->buffer.length;
    const bool wants_eager =
        length <= custom.parameters.eager_limit && 0 == (send->flags & CUSTOM_RESENT);
    const bool eager = wants_eager && custom_charge(length) <= peer->credit;
    const custom_rts_t rts = {
        .length = length,
        .token = custom_token_of(request),
        .address = eager ? 0 : custom_single_copy_address(request),
        .number = send->number,
        .flags = send->flags | (eager ? 0 : CUSTOM_RENDEZVOUS) |
                 (NULL == request->buffer.packer ? CUSTOM_CONTIGUOUS : 0),
    };
    const custom_packet_t packet = {
        .envelope = send->envelope, .size = sizeof rts, .kind = CUSTOM_RTS};

    if (!write_packet(peer, &packet, &rts, eager ? sizeof packet + length : 0)) {
        return false;
    }
    send->rts_sent = true;
    send->unmatched = 0 != (rts.flags & (CUSTOM_SYNCHRONOUS | CUSTOM_RENDEZVOUS));
    send->offset = 0;
    send->end = eager ? length : 0;
    send->receiver_token = 0;
    send->put = NULL;
    if (eager) {
        peer->credit -= custom_charge(length);
    } else {
        custom_single_copy_note_offer(request, 0 != rts.address && peer->proc != ompi_proc_local());
        custom.counters.rendezvous_sends++;
        custom.counters.credit_stalls += wants_eager;
    }
    return true;
}

/* Moves at least the first send out of the backlog, or returns false for lack of room. */
static inline bool write_first(custom_peer_t *peer)
{
    custom_request_t *request = custom_request_at(peer->backlog.next);

    if (!request->send.rts_sent && is_small(peer, request)) {
        const uint64_t context = request->send.envelope.context;
        /* While resending, the message that comes next is in the sender log and not next in the
         * backlog, so neighbours there must not share a batch. */
        return NULL != batchable(peer, request->link.next, context) &&
                       peer->resend_next >= peer->resend_end &&
                       NULL != batchable(peer, &request->link, context)
                   ? write_batch(peer, request)
                   : write_small(peer, request);
    }
    return (request->send.rts_sent || write_rts(peer, request)) && write_data(peer, request);
}

static bool write_replies(custom_peer_t *peer)
{
    REPRISE_LIST_FOREACH (link, &peer->replies) {
        custom_reply_t *reply = REPRISE_CONTAINER_OF(link, custom_reply_t, link);
        if (!write_packet(peer, &reply->packet, reply->payload, 0)) {
            return false;
        }
        reprise_list_remove(link);
        free(reply);
    }
    return true;
}

static bool write_backlog(custom_peer_t *peer)
{
    for (;;) {
        if (OPAL_UNLIKELY(peer->resend_next < peer->resend_end)) {
            custom_recovery_refill(peer);
        }
        if (reprise_list_is_empty(&peer->backlog)) {
            return true;
        }
        if (!write_first(peer)) {
            return false;
        }
    }
}

static bool write_streams(custom_peer_t *peer)
{
    while (!reprise_list_is_empty(&peer->streams) && 0 == peer->drain.token) {
        custom_request_t *request = custom_request_at(peer->streams.next);
        if (!(NULL == request->send.put ? write_data(peer, request)
                                        : write_by_put(peer, request))) {
            return false;
        }
    }
    return true;
}

int custom_progress_sends(custom_peer_t *peer)
{
    bool done = true;

    REPRISE_ASSERT(custom.lock_depth > 0);
    REPRISE_ASSERT(!custom_traffic.inside_call);
    packets_written = 0;
    if (OPAL_UNLIKELY(CUSTOM_ROUTE_NONE == peer->route) && !peer->disconnected) {
        custom_peer_connect(peer);
    }
    if (OPAL_LIKELY(!peer->disconnected)) {
        const bool caught_up = write_replies(peer) && write_backlog(peer);
        done = caught_up && write_streams(peer);
        if (CUSTOM_ROUTE_RING == peer->route) {
            peer->shortcut_limit = caught_up ? peer->eager_limit + 1 : 0;
        } else {
            done = custom_network_flush(peer) && done;
        }
    } else if (peer->is_dormant) {
        custom_recovery_wake(peer);
    }
    if (done) {
        reprise_list_remove(&peer->busy);
        reprise_list_init(&peer->busy);
    } else {
        custom_mark_busy(peer);
    }
    return packets_written;
}

bool custom_gather_send(custom_request_t *request)
{
    custom_peer_t *peer = request->send.peer;

    REPRISE_ASSERT(CUSTOM_ROUTE_TCP == peer->route);
    if (request->buffer.length > LONGEST_GATHERED || peer->backlog.next != &request->link ||
        peer->disconnected || peer->resend_next < peer->resend_end || !is_small(peer, request) ||
        !custom_tcp_extends_burst(peer->tcp) || !write_small(peer, request) ||
        !custom_tcp_hold(peer->tcp)) {
        return false;
    }
    custom_mark_busy(peer);
    custom.counters.gathered_sends++;
    return true;
}

void custom_reply(custom_peer_t *peer, custom_packet_kind_t kind, uint64_t token,
                  const void *payload, size_t size)
{
    const custom_packet_t packet = {.token = token, .size = (uint32_t) size, .kind = kind};
    if (peer->disconnected ||
        (0 != peer->shortcut_limit && write_packet(peer, &packet, payload, 0))) {
        return;
    }
    custom_reply_t *reply = reprise_must_have(malloc(sizeof *reply + size));
    reply->packet = packet;
    custom_copy(reply->payload, payload, size);
    reprise_list_append(&peer->replies, &reply->link);
    custom_progress_sends(peer);
}

void custom_drop_replies(custom_peer_t *peer)
{
    REPRISE_LIST_FOREACH (link, &peer->replies) {
        free(REPRISE_CONTAINER_OF(link, custom_reply_t, link));
    }
    reprise_list_init(&peer->replies);
}

void custom_on_cts(const custom_packet_t *packet, const void *payload)
{
    custom_request_t *request = custom_token_record(packet->token);
    custom_send_t *send = &request->send;
    custom_cts_t cts;

    memcpy(&cts, payload, sizeof cts);
    REPRISE_ASSERT(send->unmatched && cts.length <= request->buffer.length);
    send->unmatched = false;
    send->end = cts.length;
    send->receiver_token = cts.token;
    if (0 != cts.address) {
        custom_put_prepare(request, cts.address, (const char *) payload + sizeof cts,
                           packet->size - sizeof cts);
    }
    custom_move_send(request, &send->peer->streams);
    custom_progress_sends(send->peer);
}

void custom_on_fin(const custom_packet_t *packet)
{
    custom_request_t *request = custom_token_record(packet->token);

    REPRISE_ASSERT(request->send.unmatched);
    request->send.unmatched = false;
    custom_single_copy_close_offer(request);
    if (request->send.offset == request->send.end) {
        finish(request);
    }
}

void custom_on_credit(custom_peer_t *peer, const custom_packet_t *packet)
{
    /* Messages from before a reconnect still return credit, although that has restored it all. */
    peer->credit = reprise_min(peer->credit + packet->token, custom_full_credit());
}
