/* Large messages that the receiver reads straight from a sender on its node.
 *
 * The sender offers its address, and the receiver chooses. Streaming through the ring lets two
 * cores copy at once, which often beats the kernel's one copy. But it stands still unless the
 * sender stays in MPI and has a processor. */
#pragma once

#include "ompi/mca/pml/custom/recv_ring.h"
#include "ompi/mca/pml/custom/request.h"

/* The address to offer with a send's envelope, or 0. */
uint64_t custom_single_copy_address(const custom_request_t *request);

/* An offer to another process is open from the first of these calls until the second, when the send
 * has nothing more to copy. */
static inline void custom_single_copy_note_offer(custom_request_t *request, bool is_made)
{
    request->send.offered = is_made;
    custom.open_offers += is_made;
}

static inline void custom_single_copy_close_offer(custom_request_t *request)
{
    custom.open_offers -= request->send.offered;
    request->send.offered = false;
}

enum { CUSTOM_AWAITS_NOTHING, CUSTOM_AWAITS_ALL_OFFERS };

/* Tells receivers which send this process stays in MPI for: its token, or one of the above. */
static inline void custom_single_copy_promise(uint64_t awaited)
{
    __atomic_store_n(&custom_poll_set.control->awaited, awaited, __ATOMIC_RELAXED);
}

/* The value for custom_single_copy_promise during a wait for all of these requests. */
uint64_t custom_single_copy_awaited(size_t count, ompi_request_t *const *requests);

/* Implements reprise_pml_wait_t.stay_for_sends. */
void custom_single_copy_stay(size_t count);

/* The kinds of copy that are timed apart. In an exchange the receiver is sending a long message
 * too.
 */
typedef enum {
    CUSTOM_UNTIMED,
    CUSTOM_RECEIVES,
    CUSTOM_EXCHANGES,
    CUSTOM_GETS,
    CUSTOM_PUTS,
} custom_copy_kind_t;

custom_chooser_t *custom_chooser_for(custom_peer_t *peer, custom_copy_kind_t kind, size_t length);

/* Takes up an offer if that is the better way. After the kernel has refused once, it never is. If
 * the ring is better, it sets `timed`, and the caller times one piece for the next function. */
bool custom_single_copy(custom_peer_t *peer, const custom_rts_t *offer, void *to, size_t length,
                        custom_copy_kind_t *timed);
/* Copying `size` bytes of that message out of the ring has taken so many nanoseconds. */
void custom_single_copy_note_piece(custom_peer_t *peer, custom_copy_kind_t kind, size_t length,
                                   size_t size, int64_t time);

/* False if the kernel refuses, and then `peer->shm.pid` is 0. */
bool custom_copy_by_kernel(custom_peer_t *peer, reprise_copy_t copy);
