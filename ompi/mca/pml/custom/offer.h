/* The origin of a long put or get on a node may offer parts of the copying to the target.
 *
 * An offer is a packet that stays in its slot of the ring until it is settled: either the target
 * takes it and does it at once, or the origin withdraws it. So a target that polls shares the work,
 * and one that computes delays nothing. */
#pragma once

#include <sched.h>

#include "ompi/mca/pml/custom/shm.h"

typedef enum {
    CUSTOM_OFFER_OPEN,
    CUSTOM_OFFER_WITHDRAWN,
    CUSTOM_OFFER_TAKEN,
    CUSTOM_OFFER_DONE,
    CUSTOM_OFFER_FAILED,
} custom_offer_state_t;

static inline uint32_t custom_heartbeat_of(const custom_shm_link_t *link)
{
    return __atomic_load_n(&link->control->heartbeat, __ATOMIC_RELAXED);
}

/* Room for an offer's payload, or NULL. Offers that nobody reads would fill the ring, so after one
 * has been left alone the next waits for a sign of life. */
static inline void *custom_offer_reserve(custom_peer_t *peer, size_t size)
{
    custom_shm_link_t *link = &peer->shm;

    if (0 == peer->shortcut_limit || custom_shm_needs_doorbell(link) ||
        (link->was_away && link->away_since == custom_heartbeat_of(link))) {
        return NULL;
    }
    return custom_ring_reserve(&link->writer, size);
}

/* Returns the offer, in its slot. */
static inline custom_packet_t *custom_offer_make(custom_peer_t *peer, custom_packet_kind_t kind,
                                                 uint64_t token, size_t size)
{
    custom_ring_writer_t *writer = &peer->shm.writer;
    custom_slot_t *slot = custom_ring_slot(writer->ring, writer->slot);
    const custom_packet_t packet = {
        .token = token, .offer = CUSTOM_OFFER_OPEN, .size = (uint32_t) size, .kind = kind};

    custom_ring_publish(writer, &packet, size);
    return &slot->packet;
}

/* Pairs with the release in custom_offer_end. */
static inline custom_offer_state_t custom_offer_state(const custom_packet_t *offer)
{
    return __atomic_load_n(&offer->offer, __ATOMIC_ACQUIRE);
}

/* Takes or withdraws an offer. Only one of the two sides succeeds. */
static inline bool custom_offer_close(custom_packet_t *offer, custom_offer_state_t state)
{
    uint32_t open = CUSTOM_OFFER_OPEN;
    return __atomic_compare_exchange_n(&offer->offer, &open, state, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

static inline void custom_offer_end(custom_packet_t *offer, bool is_done)
{
    __atomic_store_n(&offer->offer, is_done ? CUSTOM_OFFER_DONE : CUSTOM_OFFER_FAILED,
                     __ATOMIC_RELEASE);
}

/* Withdraws the offer, or else waits for its end. True if the target has done it. */
static inline bool custom_offer_settle(custom_shm_link_t *link, custom_packet_t *offer)
{
    enum { SPINS_PER_YIELD = 1 << 14 };

    link->was_away = CUSTOM_OFFER_OPEN == custom_offer_state(offer) &&
                     custom_offer_close(offer, CUSTOM_OFFER_WITHDRAWN);
    if (link->was_away) {
        link->away_since = custom_heartbeat_of(link);
    }
    for (unsigned spins = 1; CUSTOM_OFFER_TAKEN == custom_offer_state(offer); spins++) {
        if (0 == spins % SPINS_PER_YIELD) {
            (void) sched_yield();
        }
    }
    return CUSTOM_OFFER_DONE == custom_offer_state(offer);
}
