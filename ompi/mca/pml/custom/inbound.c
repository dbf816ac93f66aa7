#include "ompi/mca/pml/custom/inbound.h"

#include "lib/base/times.h"
#include "ompi/mca/pml/custom/am.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/remote_copy.h"
#include "ompi/mca/pml/custom/single_copy.h"

custom_pool_t custom_message_pool = {.record_size = sizeof(custom_message_t)};
custom_spares_t custom_spares;

static inline void return_credit(custom_peer_t *peer, size_t charge)
{
    peer->credit_owed += charge;
    if (OPAL_UNLIKELY(peer->credit_owed >= CUSTOM_CREDIT_LUMP)) {
        custom_reply(peer, CUSTOM_CREDIT, peer->credit_owed, NULL, 0);
        peer->credit_owed = 0;
    }
}

/* Fills in a matched receive's status. The logger is told first, because the match must be on
 * record before the program or the sender can learn of it. */
static inline void note_match(custom_request_t *request, int source, int tag, size_t length)
{
    ompi_status_public_t *status = &request->super.req_status;

    request->receive.is_posted = false;
    status->MPI_SOURCE = source;
    status->MPI_TAG = tag;
    status->_ucount = length;
    if (OPAL_UNLIKELY(length > request->buffer.length)) {
        status->_ucount = request->buffer.length;
        status->MPI_ERROR = MPI_ERR_TRUNCATE;
    }
    custom.counters.messages_received++;
    if (OPAL_UNLIKELY(0 != request->receive.watch_token)) {
        custom_count_for_assertions(&custom.logger_calls, 1);
        reprise_parts.logger->matched(request->receive.watch_token, source);
        custom_count_for_assertions(&custom.logger_calls, -1);
    }
}

static inline custom_request_t *take_posted(custom_context_t *context, int source, int tag)
{
    custom_posted_t *posted = custom_match_take(&context->matcher, source, tag);
    return NULL == posted ? NULL : REPRISE_CONTAINER_OF(posted, custom_request_t, receive.posted);
}

static inline custom_message_t *new_message(custom_peer_t *peer, size_t length, size_t charge)
{
    custom_message_t *message = reprise_must_have(custom_pool_take(&custom_message_pool));
    message->peer = peer;
    message->length = length;
    message->received = 0;
    message->charge = charge;
    message->data = NULL;
    message->owns_data = false;
    message->has_rts = false;
    return message;
}

static inline void make_room(custom_message_t *message)
{
    message->owns_data = message->length > sizeof message->bytes;
    message->data = message->owns_data
                        ? reprise_must_have(custom_spares_take(&custom_spares, message->length))
                        : message->bytes;
}

static inline void drop_data(custom_message_t *message)
{
    if (message->owns_data) {
        custom_spares_give(&custom_spares, message->data, message->length);
        message->owns_data = false;
    }
    message->data = NULL;
    if (0 != message->charge) {
        message->peer->credit_owed += message->charge;
        message->charge = 0;
    }
}

static inline void add_unexpected(custom_context_t *context, custom_message_t *message, int source,
                                  int tag)
{
    custom_match_add(&context->matcher, &message->match, source, tag);
    custom.counters.unexpected_messages++;
}

__attribute__((hot, noinline)) static void keep_whole(custom_peer_t *peer,
                                                      custom_context_t *context, int source,
                                                      int tag, const void *data, size_t length)
{
    custom_message_t *message = new_message(peer, length, custom_charge(length));
    make_room(message);
    custom_copy(message->data, data, length);
    message->received = length;
    add_unexpected(context, message, source, tag);
}

__attribute__((always_inline)) static inline void receive_whole(custom_peer_t *peer,
                                                                custom_context_t *context,
                                                                int source, int tag,
                                                                const void *data, size_t length)
{
    custom_request_t *request = take_posted(context, source, tag);

    peer->arrived++;
    if (OPAL_UNLIKELY(NULL == request)) {
        keep_whole(peer, context, source, tag, data, length);
        return;
    }
    note_match(request, source, tag, length);
    custom_buffer_write(&request->buffer, 0, data, length);
    custom_request_finish(request);
    return_credit(peer, custom_charge(length));
}

static void receive_batch(custom_peer_t *peer, const custom_packet_t *packet, const char *payload)
{
    custom_context_t *context = custom_context_named(packet->envelope.context);
    const int source = packet->envelope.source;

    /* The next batch of a run follows this one. */
    for (size_t offset = CUSTOM_CACHE_LINE; offset < 2 * (size_t) packet->size;
         offset += CUSTOM_CACHE_LINE) {
        __builtin_prefetch((const void *) ((uintptr_t) payload + offset));
    }
    for (const char *end = payload + packet->size; payload < end;) {
        custom_batch_entry_t entry;
        memcpy(&entry, payload, sizeof entry);
        receive_whole(peer, context, source, entry.tag, payload + sizeof entry, entry.length);
        payload += custom_batch_entry_size(entry.length);
    }
}

static void leave_unfinished(custom_message_t *message)
{
    if (OPAL_UNLIKELY(message->peer->next_resent == &message->link)) {
        message->peer->next_resent = message->link.next;
    }
    reprise_list_remove(&message->link);
    reprise_list_init(&message->link);
}

static bool waits_for_match(const custom_message_t *message)
{
    return 0 != (message->rts.flags & (CUSTOM_SYNCHRONOUS | CUSTOM_RENDEZVOUS));
}

/* Called whenever a message that came with an RTS may have all its data. An unmatched synchronous
 * or rendezvous message stays unfinished, because its sender still waits to hear of the match. */
static void finish_if_complete(custom_message_t *message)
{
    if (message->received < message->end) {
        return;
    }
    if (NULL != message->request || message->abandoned) {
        leave_unfinished(message);
        custom_put_withdraw(message->peer, message->registration);
        if (NULL != message->request) {
            custom_request_finish(message->request);
        }
        custom_pool_give(&custom_message_pool, message);
    } else if (!waits_for_match(message)) {
        leave_unfinished(message);
    }
}

static bool copy_once(custom_message_t *message, const custom_buffer_t *buffer)
{
    return 0 != message->rts.address && NULL == buffer->packer &&
           custom_single_copy(message->peer, &message->rts, buffer->bytes, message->end,
                              &message->timed);
}

static void send_cts(custom_message_t *message, const custom_buffer_t *buffer)
{
    struct {
        custom_cts_t cts;
        char key[CUSTOM_LONGEST_KEY];
    } reply;
    size_t key_size = 0;

    reply.cts = (custom_cts_t){.token = custom_token_of(message), .length = message->end};
    if (0 != (message->rts.flags & CUSTOM_CONTIGUOUS) && NULL == buffer->packer &&
        custom_put_expose(message->peer, buffer->bytes, message->end, &message->registration,
                          &key_size)) {
        reply.cts.address = custom_token_of(buffer->bytes);
        custom_copy(reply.key, message->registration, key_size);
    }
    custom_reply(message->peer, CUSTOM_CTS, message->rts.token, &reply,
                 sizeof reply.cts + key_size);
}

/* Asks for as much of a rendezvous as the receive can take. */
static void fetch(custom_message_t *message)
{
    custom_peer_t *peer = message->peer;
    const custom_buffer_t *buffer = &message->request->buffer;

    if (CUSTOM_ROUTE_NONE == peer->route) {
        custom_peer_connect(peer);
    }
    /* A convertor cannot stop inside an element, so a scattered sender is asked for it all. */
    if (0 != (message->rts.flags & CUSTOM_CONTIGUOUS)) {
        message->end = reprise_min(message->length, buffer->length);
    }
    if (0 == message->end || copy_once(message, buffer)) {
        message->received = message->end;
        custom_reply(peer, CUSTOM_FIN, message->rts.token, NULL, 0);
    } else {
        send_cts(message, buffer);
    }
}

/* Sends the CTS or FIN that the sender of a matched message waits for, if it waits for one. */
static void acknowledge_match(custom_message_t *message)
{
    if (0 == message->rts.token) {
        return;
    }
    if (0 != (message->rts.flags & CUSTOM_RENDEZVOUS)) {
        fetch(message);
    } else if (0 != (message->rts.flags & CUSTOM_SYNCHRONOUS)) {
        custom_reply(message->peer, CUSTOM_FIN, message->rts.token, NULL, 0);
    }
    finish_if_complete(message);
}

static inline void deliver(custom_message_t *message, custom_request_t *request, int source,
                           int tag)
{
    custom_peer_t *peer = message->peer;

    note_match(request, source, tag, message->length);
    custom_buffer_write(&request->buffer, 0, message->data, message->received);
    drop_data(message);
    if (OPAL_LIKELY(NULL != peer)) {
        return_credit(peer, 0);
    }
    if (OPAL_LIKELY(NULL == peer || !message->has_rts)) {
        custom_request_finish(request);
        custom_pool_give(&custom_message_pool, message);
    } else {
        message->request = request;
        acknowledge_match(message);
    }
}

void custom_message_deliver(custom_message_t *message, custom_request_t *request)
{
    deliver(message, request, custom_message_source(message), custom_message_tag(message));
}

static void match_or_keep(custom_message_t *message, const custom_envelope_t *envelope,
                          bool needs_room)
{
    custom_context_t *context = custom_context_named(envelope->context);
    custom_request_t *request = take_posted(context, envelope->source, envelope->tag);

    if (NULL != request) {
        deliver(message, request, envelope->source, envelope->tag);
        return;
    }
    if (needs_room) {
        make_room(message);
    }
    add_unexpected(context, message, envelope->source, envelope->tag);
}

/* They come in the order of `unfinished`. A message that was abandoned meanwhile has left it. */
static void receive_resent_rts(custom_peer_t *peer, const custom_rts_t *rts)
{
    if (peer->next_resent == &peer->unfinished) {
        return;
    }
    custom_message_t *message = REPRISE_CONTAINER_OF(peer->next_resent, custom_message_t, link);
    REPRISE_ASSERT(message->rts.number >= rts->number);
    if (message->rts.number == rts->number) {
        peer->next_resent = message->link.next;
        message->rts = *rts;
        if (NULL != message->request) {
            acknowledge_match(message);
        }
    }
}

static void receive_rts(custom_peer_t *peer, const custom_packet_t *packet, const void *payload)
{
    custom_rts_t rts;
    memcpy(&rts, payload, sizeof rts);
    if (OPAL_UNLIKELY(0 != (rts.flags & CUSTOM_RESENT))) {
        receive_resent_rts(peer, &rts);
        return;
    }

    const bool eager = 0 == (rts.flags & CUSTOM_RENDEZVOUS);
    custom_message_t *message =
        new_message(peer, rts.length, eager ? custom_charge(rts.length) : 0);
    message->has_rts = true;
    message->rts = rts;
    message->end = rts.length;
    message->abandoned = false;
    message->timed = CUSTOM_UNTIMED;
    message->request = NULL;
    message->registration = NULL;
    reprise_list_append(&peer->unfinished, &message->link);
    peer->arrived++;
    peer->arriving = message;
    match_or_keep(message, &packet->envelope, eager);
}

static custom_message_t *message_of(const custom_peer_t *peer, const custom_packet_t *data)
{
    return 0 == data->token ? peer->arriving : custom_token_record(data->token);
}

char *custom_data_destination(const custom_peer_t *peer, const custom_packet_t *data)
{
    const custom_message_t *message = message_of(peer, data);
    const custom_buffer_t *buffer = NULL == message->request ? NULL : &message->request->buffer;

    return NULL != buffer && NULL == buffer->packer &&
                   message->received + data->size <= buffer->length
               ? buffer->bytes + message->received
               : NULL;
}

void custom_note_data(const custom_peer_t *peer, const custom_packet_t *data, size_t size)
{
    custom_message_t *message = message_of(peer, data);

    message->received += size;
    finish_if_complete(message);
}

static void write_timed(custom_message_t *message, const void *payload, size_t size)
{
    const int64_t begun = reprise_clock(CLOCK_MONOTONIC);

    custom_buffer_write(&message->request->buffer, message->received, payload, size);
    custom_single_copy_note_piece(message->peer, message->timed, message->end, size,
                                  reprise_clock(CLOCK_MONOTONIC) - begun);
    message->timed = CUSTOM_UNTIMED;
}

static void receive_data(custom_peer_t *peer, const custom_packet_t *packet, const void *payload)
{
    custom_message_t *message = message_of(peer, packet);

    REPRISE_ASSERT(message->received + packet->size <= message->length);
    if (CUSTOM_UNTIMED != message->timed && message->received + packet->size > message->end / 2) {
        write_timed(message, payload, packet->size);
    } else if (NULL != message->request) {
        custom_buffer_write(&message->request->buffer, message->received, payload, packet->size);
    } else if (!message->abandoned) {
        memcpy(message->data + message->received, payload, packet->size);
    }
    custom_note_data(peer, packet, packet->size);
}

static void receive_put_done(const custom_packet_t *packet, const void *payload)
{
    custom_message_t *message = custom_token_record(packet->token);
    custom_buffer_write(&message->request->buffer, 0, payload, packet->size);
    message->received = message->end;
    finish_if_complete(message);
}

static inline void receive_eager(custom_peer_t *peer, const custom_packet_t *packet,
                                 const void *payload)
{
    receive_whole(peer, custom_context_named(packet->envelope.context), packet->envelope.source,
                  packet->envelope.tag, payload, packet->size);
}

void custom_receive_packet(custom_peer_t *peer, const custom_packet_t *packet, const void *payload)
{
    REPRISE_ASSERT(custom.lock_depth > 0);
    switch ((custom_packet_kind_t) packet->kind) {
    case CUSTOM_EAGER:
        receive_eager(peer, packet, payload);
        break;
    case CUSTOM_BATCH:
        receive_batch(peer, packet, payload);
        break;
    case CUSTOM_RTS:
        receive_rts(peer, packet, payload);
        break;
    case CUSTOM_DATA:
        receive_data(peer, packet, payload);
        break;
    case CUSTOM_CTS:
        custom_on_cts(packet, payload);
        break;
    case CUSTOM_FIN:
        custom_on_fin(packet);
        break;
    case CUSTOM_PUT_DONE:
        receive_put_done(packet, payload);
        break;
    case CUSTOM_CREDIT:
        custom_on_credit(peer, packet);
        break;
    case CUSTOM_FLUSH:
        custom_reply(peer, CUSTOM_FLUSHED, packet->token, NULL, 0);
        custom.has_answered_flush = true;
        break;
    case CUSTOM_HELP:
    case CUSTOM_STORE:
    case CUSTOM_LOAD:
        custom_on_offer(peer, (custom_packet_t *) packet, (void *) payload);
        break;
    case CUSTOM_FLUSHED:
        peer->drain.answered = packet->token;
        break;
    }
}

__attribute__((always_inline)) static inline void
read_eager(custom_peer_t *peer, const custom_packet_t *packet, const void *payload)
{
    custom_context_t *context = custom_context_named(packet->envelope.context);
    if (custom_am_deliver(peer, context, packet, payload)) {
        peer->arrived++;
        return_credit(peer, custom_charge(packet->size));
    } else {
        receive_whole(peer, context, packet->envelope.source, packet->envelope.tag, payload,
                      packet->size);
    }
}

__attribute__((always_inline)) static inline void read_slot(custom_recv_ring_t *recv_ring,
                                                            const custom_slot_t *slot)
{
    const void *payload = custom_ring_payload(&recv_ring->reader, slot);

    if (OPAL_LIKELY(CUSTOM_EAGER == slot->packet.kind)) {
        read_eager(recv_ring->peer, &slot->packet, payload);
    } else {
        custom_receive_packet(recv_ring->peer, &slot->packet, payload);
    }
    custom_ring_consume(&recv_ring->reader, slot);
}

void custom_read_one(custom_recv_ring_t *recv_ring, const custom_slot_t *slot)
{
    /* A rank that waits for one message often replies to it, so this prefetches the slot for that
     * reply. */
    if (OPAL_LIKELY(CUSTOM_EAGER == slot->packet.kind &&
                    CUSTOM_ROUTE_RING == recv_ring->peer->route)) {
        custom_ring_expect_write(&recv_ring->peer->shm.writer);
    }
    read_slot(recv_ring, slot);
}

enum { MANY = 64 };

int custom_read_many(custom_recv_ring_t *recv_ring, const custom_slot_t *slot,
                     custom_budget_t budget)
{
    const uint64_t most_unexpected =
        CUSTOM_READ_EXPECTED == budget ? custom.counters.unexpected_messages : UINT64_MAX;
    int handled = 0;

    do {
        read_slot(recv_ring, slot);
    } while (++handled < MANY && custom.counters.unexpected_messages <= most_unexpected &&
             NULL != (slot = custom_ring_peek(&recv_ring->reader)));
    return handled;
}

static bool would_be_unexpected(const custom_packet_t *packet)
{
    const custom_envelope_t *envelope = &packet->envelope;

    return (CUSTOM_EAGER == packet->kind || CUSTOM_BATCH == packet->kind ||
            CUSTOM_RTS == packet->kind) &&
           NULL == custom_match_earliest(&custom_context_named(envelope->context)->matcher,
                                         envelope->source, envelope->tag);
}

/* One-sided operations may be behind that message, so the ring is emptied once in each tick of the
 * clock.
 */
int custom_read_matched(custom_recv_ring_t *recv_ring, const custom_slot_t *slot)
{
    int handled = 0;

    for (; NULL != slot && handled < MANY; slot = custom_ring_peek(&recv_ring->reader), handled++) {
        if (would_be_unexpected(&slot->packet)) {
            const int64_t tick = reprise_clock(CLOCK_MONOTONIC_COARSE);
            if (tick == recv_ring->emptied_at) {
                break;
            }
            recv_ring->emptied_at = tick;
            do {
                handled += custom_read_many(recv_ring, slot, CUSTOM_READ_MANY);
            } while (handled < CUSTOM_RING_SLOTS &&
                     NULL != (slot = custom_ring_peek(&recv_ring->reader)));
            break;
        }
        read_slot(recv_ring, slot);
    }
    return handled;
}

void custom_message_abandon(custom_message_t *message)
{
    drop_data(message);
    if (!message->has_rts) {
        custom_pool_give(&custom_message_pool, message);
        return;
    }
    message->abandoned = true;
    if (0 != (message->rts.flags & CUSTOM_RENDEZVOUS)) {
        message->end = 0;
    }
    finish_if_complete(message);
}

void custom_message_cut_off(custom_message_t *message)
{
    drop_data(message);
    message->received = 0;
    message->end = message->length;
    message->rts.token = 0;
    message->rts.flags |= CUSTOM_RENDEZVOUS;
    if (NULL != message->request) {
        custom_buffer_rewind(&message->request->buffer);
    }
}

void custom_inject(const reprise_message_t *whole)
{
    const custom_envelope_t envelope = {whole->context, whole->source, whole->tag};

    custom_lock();
    custom_message_t *message = new_message(NULL, whole->length, 0);
    message->data = (char *) whole->data;
    message->received = whole->length;
    match_or_keep(message, &envelope, false);
    custom_unlock();
}
