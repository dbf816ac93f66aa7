#include "ompi/mca/pml/custom/single_copy.h"

#include <sys/uio.h>
#include <time.h>

#include "lib/base/times.h"

/* Time for a sender to get from its send to its wait, or to copy one piece. */
enum { PATIENCE_NS = 4000 };

uint64_t custom_single_copy_address(const custom_request_t *request)
{
    const custom_peer_t *peer = request->send.peer;
    const custom_buffer_t *buffer = &request->buffer;

    if (NULL != buffer->packer || CUSTOM_ROUTE_RING != peer->route) {
        return 0;
    }
    const bool is_worth_it =
        peer->proc == ompi_proc_local() || (0 != peer->shm.pid && !custom_is_recoverable() &&
                                            buffer->length >= custom.parameters.single_copy_min);
    return is_worth_it ? custom_token_of(buffer->bytes) : 0;
}

uint64_t custom_single_copy_awaited(size_t count, ompi_request_t *const *requests)
{
    size_t offers = 0;

    custom_lock();
    for (size_t i = 0; i < count; i++) {
        const custom_request_t *request = (const custom_request_t *) requests[i];
        offers += OMPI_REQUEST_PML == requests[i]->req_type &&
                  CUSTOM_FOR_SEND == request->direction && request->send.offered;
    }
    const bool has_all = offers == custom.open_offers;
    custom_unlock();
    return has_all ? CUSTOM_AWAITS_ALL_OFFERS : CUSTOM_AWAITS_NOTHING;
}

void custom_single_copy_stay(size_t count)
{
    custom_lock();
    const bool has_all = 0 != count && count >= custom.open_offers;
    custom_unlock();
    custom_single_copy_promise(has_all ? CUSTOM_AWAITS_ALL_OFFERS : CUSTOM_AWAITS_NOTHING);
}

static bool sender_would_stream(const custom_control_block_t *control, uint64_t token)
{
    const uint32_t first = __atomic_load_n(&control->heartbeat, __ATOMIC_RELAXED);

    for (const int64_t deadline = reprise_clock(CLOCK_MONOTONIC) + PATIENCE_NS;
         reprise_clock(CLOCK_MONOTONIC) < deadline;) {
        const uint64_t awaited = __atomic_load_n(&control->awaited, __ATOMIC_RELAXED);
        if ((token == awaited || CUSTOM_AWAITS_ALL_OFFERS == awaited) &&
            first != __atomic_load_n(&control->heartbeat, __ATOMIC_RELAXED)) {
            return true;
        }
        /* The peer may be in this same loop about a send of ours, looking at our heartbeat. */
        custom_heartbeat();
    }
    return false;
}

bool custom_copy_by_kernel(custom_peer_t *peer, reprise_copy_t copy)
{
    /* One call moves under 2 GiB. */
    for (size_t done = 0; done < copy.length;) {
        const struct iovec here = {(void *) (copy.here + done), copy.length - done};
        const struct iovec there = {(void *) (copy.there + done), copy.length - done};
        const long moved = RAW(copy.is_outward ? SYS_process_vm_writev : SYS_process_vm_readv,
                               peer->shm.pid, (long) &here, 1, (long) &there, 1);
        if (moved <= 0) {
            CUSTOM_TRACE(INFO, "%s: no more single copies (%s)", custom_peer_label(peer),
                         strerror((int) -moved));
            peer->shm.pid = 0;
            return false;
        }
        done += (size_t) moved;
    }
    return true;
}

custom_chooser_t *custom_chooser_for(custom_peer_t *peer, custom_copy_kind_t kind, size_t length)
{
    /* Each class is for lengths four times those of the one before. */
    enum { SHORTEST_CLASS = 64 << 10, CLASSES = 6 };
    size_t class = 0;

    while (class + 1 < CLASSES && length >= (size_t) SHORTEST_CLASS << 2 * class) {
        class ++;
    }
    if (NULL == peer->shm.choosers) {
        peer->shm.choosers =
            reprise_must_have(calloc((size_t) CUSTOM_PUTS * CLASSES, sizeof(custom_chooser_t)));
    }
    return &peer->shm.choosers[(size_t) (kind - CUSTOM_RECEIVES) * CLASSES + class];
}

bool custom_single_copy(custom_peer_t *peer, const custom_rts_t *offer, void *to, size_t length,
                        custom_copy_kind_t *timed)
{
    if (peer->proc == ompi_proc_local()) {
        memcpy(to, custom_token_record(offer->address), length);
        return true;
    }
    if (0 == peer->shm.pid) {
        return false;
    }
    const custom_copy_kind_t kind = 0 == custom.open_offers ? CUSTOM_RECEIVES : CUSTOM_EXCHANGES;
    custom_chooser_t *chooser = custom_chooser_for(peer, kind, length);
    if (CUSTOM_AUTO == custom.parameters.single_copy && CUSTOM_BY_RING == chooser->way &&
        sender_would_stream(peer->shm.control, offer->token)) {
        *timed = kind;
        return false;
    }
    const int64_t begun = reprise_clock(CLOCK_MONOTONIC);
    const bool is_done = custom_copy_by_kernel(
        peer, (reprise_copy_t){.here = (uintptr_t) to, .there = offer->address, .length = length});
    if (CUSTOM_BY_KERNEL == chooser->way) {
        custom_chooser_note(chooser, CUSTOM_BY_KERNEL, length,
                            reprise_clock(CLOCK_MONOTONIC) - begun);
    }
    custom.counters.single_copies += is_done;
    return is_done;
}

/* The time until the message is whole would depend on what the sender has chosen for its own. */
void custom_single_copy_note_piece(custom_peer_t *peer, custom_copy_kind_t kind, size_t length,
                                   size_t size, int64_t time)
{
    const int copies = CUSTOM_EXCHANGES == kind ? 2 : 1;

    custom_chooser_note(custom_chooser_for(peer, kind, length), CUSTOM_BY_RING, length,
                        (int64_t) ((double) (copies * time) * (double) length / (double) size));
}
