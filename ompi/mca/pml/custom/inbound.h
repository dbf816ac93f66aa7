/* The receiver's half of the protocol in core/wire.h. */
#pragma once

#include "ompi/mca/pml/custom/core/spares.h"
#include "ompi/mca/pml/custom/put.h"
#include "ompi/mca/pml/custom/recv_ring.h"
#include "ompi/mca/pml/custom/request.h"
#include "ompi/mca/pml/custom/single_copy.h"

enum { CUSTOM_MESSAGE_INLINE = 40 };

/* A message that is unexpected, or that takes more than one packet. */
typedef struct custom_message {
    custom_peer_t *peer; /* NULL if it was injected */
    size_t length;
    size_t received;
    size_t charge; /* the credit that it holds */
    char *data;    /* until it is matched: `bytes`, custom_spares', an injector's, or NULL */
    bool owns_data;
    bool has_rts; /* it came with an RTS, so the fields after `match` are set */
    char bytes[CUSTOM_MESSAGE_INLINE];
    custom_unexpected_t match;

    custom_rts_t rts; /* its token is 0 from a disconnect until the RTS is resent */
    size_t end;       /* of the data that is to come */
    bool abandoned;
    custom_copy_kind_t timed;  /* whose chooser waits for the time of a piece */
    custom_request_t *request; /* once matched */
    custom_registration_t *registration;
    reprise_list_t link; /* in its peer's `unfinished`, or empty */
} custom_message_t;

CUSTOM_HIDDEN extern custom_pool_t custom_message_pool;
CUSTOM_HIDDEN extern custom_spares_t custom_spares;

void custom_receive_packet(custom_peer_t *peer, const custom_packet_t *packet, const void *payload);

/* For a transport that can put a DATA packet's payload in place: the first returns that place, or
 * NULL, and the second counts the bytes that it has put there. */
char *custom_data_destination(const custom_peer_t *peer, const custom_packet_t *data);
void custom_note_data(const custom_peer_t *peer, const custom_packet_t *data, size_t size);

/* How many packets to take from each ring. */
typedef enum {
    CUSTOM_READ_ONE,
    CUSTOM_READ_MANY, /* enough to empty a ring soon, and still give the others their turn */
    /* As many, but only up to an unexpected message. A wait may be over by then, and those that
     * follow are better left in the ring than copied aside. */
    CUSTOM_READ_EXPECTED,
    /* The same, but it mostly leaves that message in the ring too. For a call that does not wait:
     * the program is probably about to post the receive. */
    CUSTOM_READ_MATCHED,
} custom_budget_t;

/* These handle a ring's packets from `slot` on. An idle poll calls none. */
void custom_read_one(custom_recv_ring_t *recv_ring, const custom_slot_t *slot);
int custom_read_many(custom_recv_ring_t *recv_ring, const custom_slot_t *slot,
                     custom_budget_t budget);
int custom_read_matched(custom_recv_ring_t *recv_ring, const custom_slot_t *slot);

/* Handles packets from each polled ring, and returns how many. */
__attribute__((always_inline)) static inline int custom_read_rings(custom_budget_t budget)
{
    int handled = 0;

    REPRISE_ASSERT(custom.lock_depth > 0);
    if (OPAL_UNLIKELY(custom.in_am_handler)) {
        return 0;
    }
    if (OPAL_UNLIKELY(custom_doorbell_is_rung())) {
        custom_recv_rings_scan_pending();
    }
    for (size_t place = 0; place < custom_poll_set.count; place++) {
        custom_recv_ring_t *recv_ring = custom_poll_set.rings[place];
        const custom_slot_t *slot = custom_ring_peek(&recv_ring->reader);
        if (NULL == slot) {
            custom_ring_expect_read(&recv_ring->reader);
        } else if (CUSTOM_READ_ONE == budget) {
            custom_read_one(recv_ring, slot);
            handled++;
        } else if (CUSTOM_READ_MATCHED == budget) {
            handled += custom_read_matched(recv_ring, slot);
        } else {
            handled += custom_read_many(recv_ring, slot, budget);
        }
    }
    return handled;
}

/* Gives a message that is out of the matcher to an active receive, in whatever state it is. */
void custom_message_deliver(custom_message_t *message, custom_request_t *request);
/* Disposes of a message that nobody can receive any more. */
void custom_message_abandon(custom_message_t *message);
/* Drops what has come of an unfinished message, which the sender will send again. */
void custom_message_cut_off(custom_message_t *message);

void custom_inject(const reprise_message_t *whole);

static inline custom_message_t *custom_message_at(custom_unexpected_t *match)
{
    return REPRISE_CONTAINER_OF(match, custom_message_t, match);
}

static inline int custom_message_source(const custom_message_t *message)
{
    return custom_key_source(message->match.by_pattern[0].key);
}

static inline int custom_message_tag(const custom_message_t *message)
{
    return custom_key_tag(message->match.by_pattern[0].key);
}
