/* The sender's half of the protocol in core/wire.h. Sends wait in queues for each peer, and
 * custom_progress_sends turns them into packets as room allows. */
#pragma once

#include "ompi/mca/pml/custom/request.h"
#include "ompi/mca/pml/custom/shm.h"

/* Every route takes a payload of this size, which is enough for any control packet or element. */
enum { CUSTOM_SMALLEST_PIECE = 512 };

/* Writes what it can, and leaves the peer in custom.busy_peers if more remains. Returns the number
 * of packets written. */
int custom_progress_sends(custom_peer_t *peer);

/* For the latest nonblocking send over TCP. True if it waits there for others of its burst, and
 * needs no custom_progress_sends. */
bool custom_gather_send(custom_request_t *request);

/* Sends a control packet ahead of any queued message. */
void custom_reply(custom_peer_t *peer, custom_packet_kind_t kind, uint64_t token,
                  const void *payload, size_t size);
void custom_drop_replies(custom_peer_t *peer);

void custom_on_cts(const custom_packet_t *packet, const void *payload);
void custom_on_fin(const custom_packet_t *packet);
void custom_on_credit(custom_peer_t *peer, const custom_packet_t *packet);

/* Finishes the sends whose fragments have left. */
void custom_finish_in_flight(custom_peer_t *peer);
bool custom_has_pending_sends(const custom_peer_t *peer);

static inline void custom_mark_busy(custom_peer_t *peer)
{
    if (reprise_list_is_empty(&peer->busy)) {
        reprise_list_append(&custom.busy_peers, &peer->busy);
    }
}

static inline int custom_progress_busy_peers(void)
{
    int written = 0;
    REPRISE_LIST_FOREACH (link, &custom.busy_peers) {
        written += custom_progress_sends(REPRISE_CONTAINER_OF(link, custom_peer_t, busy));
    }
    return written;
}

static inline void custom_move_send(custom_request_t *request, reprise_list_t *list)
{
    reprise_list_remove(&request->link);
    reprise_list_append(list, &request->link);
}

/* Sets the fields that stay the same for every start of a send. */
static inline void custom_send_prepare(custom_request_t *request, custom_peer_t *peer,
                                       custom_envelope_t envelope, bool synchronous)
{
    request->send.peer = peer;
    request->send.envelope = envelope;
    request->send.flags = synchronous ? CUSTOM_SYNCHRONOUS : 0;
    request->send.buffered = false;
    request->send.offered = false;
    request->send.packed = false;
}

/* Queues an active send. The caller then calls custom_progress_sends. */
static inline void custom_send_enqueue(custom_request_t *request)
{
    custom_peer_t *peer = request->send.peer;

    request->send.number = peer->next_number++;
    request->send.rts_sent = false;
    reprise_list_append(&peer->backlog, &request->link);
    peer->shortcut_limit = 0;
    custom.counters.messages_sent++;
}

/* Writes a short standard-mode message to the ring at once, with no request, if nothing is queued
 * before it and there is room and credit. The caller then calls custom_shm_notify. With `most` up
 * to CUSTOM_TINY, this calls no function. */
__attribute__((always_inline)) static inline bool
custom_send_shortcut(custom_peer_t *peer, custom_envelope_t envelope, const custom_buffer_t *buffer,
                     size_t most)
{
    const size_t length = buffer->length;
    if (length > most || length >= peer->shortcut_limit || custom_charge(length) > peer->credit) {
        return false;
    }
    void *room = custom_ring_reserve(&peer->shm.writer, length);
    if (OPAL_UNLIKELY(NULL == room)) {
        return false;
    }
    const custom_packet_t packet = {
        .envelope = envelope, .size = (uint32_t) length, .kind = CUSTOM_EAGER};
    custom_copy(room, buffer->bytes, length);
    custom_ring_publish(&peer->shm.writer, &packet, length);
    if (length > CUSTOM_SLOT_PAYLOAD) {
        custom_ring_prefetch_payload(&peer->shm.writer, length);
    }
    peer->credit -= custom_charge(length);
    peer->next_number++;
    custom.counters.messages_sent++;
    return true;
}

/* The same for any buffer that is open, and it notifies the receiver too. */
bool custom_send_at_once(custom_peer_t *peer, custom_envelope_t envelope,
                         const custom_buffer_t *buffer);
