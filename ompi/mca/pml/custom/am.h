/* Active messages: osc/pt2pt's short messages go to and from the rings with no request and no
 * matching. reprise_pml_am_t states the rules. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

enum { CUSTOM_AM_PREFETCHED = 2048 };

void custom_am_set_handler(ompi_request_t *handle, reprise_am_handler_t *handler, void *owner);
bool custom_sendi(ompi_communicator_t *comm, int destination, int tag, const void *data,
                  size_t length);

/* Offers an EAGER packet, still in its ring, to the context's handler. Returns whether that took
 * it. */
static inline bool custom_am_deliver(const custom_peer_t *peer, const custom_context_t *context,
                                     const custom_packet_t *packet, const void *payload)
{
    const custom_receive_t *receive = context->am.receive;
    if (OPAL_LIKELY(NULL == receive) || reprise_has_threads() || !receive->is_posted ||
        packet->envelope.tag != custom_key_tag(receive->key)) {
        return false;
    }
    /* The handler is likely to send something back, so this prefetches the slot for that. */
    if (CUSTOM_ROUTE_RING == peer->route) {
        custom_ring_expect_write(&peer->shm.writer);
    }
    /* A handler works through short records, and would wait for their lines one after another. */
    for (size_t offset = CUSTOM_CACHE_LINE;
         offset < reprise_min(packet->size, CUSTOM_AM_PREFETCHED); offset += CUSTOM_CACHE_LINE) {
        __builtin_prefetch((const char *) payload + offset);
    }
    custom.in_am_handler = true;
    const bool taken =
        context->am.handler(context->am.owner, packet->envelope.source, payload, packet->size);
    custom.in_am_handler = false;
    if (OPAL_LIKELY(taken)) {
        custom.am_delivered = true;
        custom.counters.messages_received++;
    }
    return taken;
}
