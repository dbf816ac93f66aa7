/* The way to and from the rings for osc/pt2pt's short messages, with no request and no matching.
 * See `tap` and `send_now` in reprise_pml_t. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

void custom_tap(ompi_request_t *handle, reprise_am_handler_t *tap, void *owner);
bool custom_send_now(ompi_communicator_t *comm, int destination, int tag, const void *data,
                     size_t length);

/* Whether the context's tap took this EAGER packet, which is still in its ring. */
static inline bool custom_tap_takes(const custom_peer_t *peer, const custom_context_t *context,
                                    const custom_packet_t *packet, const void *payload)
{
    const custom_receive_t *receive = context->tap.receive;
    if (OPAL_LIKELY(NULL == receive) || reprise_has_threads() || !receive->is_posted ||
        packet->envelope.tag != custom_key_tag(receive->key)) {
        return false;
    }
    /* A batch calls for a reply, and a reply for the next batch. */
    if (CUSTOM_ROUTE_RING == peer->route) {
        custom_ring_expect_write(&peer->shm.writer);
    }
    custom.lending = true;
    const bool taken =
        context->tap.take(context->tap.owner, packet->envelope.source, payload, packet->size);
    custom.lending = false;
    if (OPAL_LIKELY(taken)) {
        custom.tapped = true;
        custom.counters.messages_received++;
    }
    return taken;
}
