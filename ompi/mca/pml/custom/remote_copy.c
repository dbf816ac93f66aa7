#include "ompi/mca/pml/custom/remote_copy.h"

#include "lib/base/times.h"
#include "ompi/mca/pml/custom/offer.h"
#include "ompi/mca/pml/custom/single_copy.h"

enum {
    /* The origin's share of a split copy is half, and up to this many 64ths more. */
    MOST_LEAD = 24,
    SHARES = 64,
    /* A shorter part does not repay its system call. A longer one is tried now and then. */
    SHORTEST_PART = 7 << 10,
    COPIES_PER_RETRY = 32,

    /* So few pieces cannot go round the ring, so the origin never overwrites one that it has yet to
     * read. */
    MOST_STAGED = CUSTOM_RING_PARTS / 2,
    /* Taking an offer costs more than reading a packet, so a long copy's pieces are no shorter. */
    SHORTEST_PIECE = 8 << 10,
    /* For a target that polls to take a piece. */
    PATIENCE_NS = 4000,
    SPINS_PER_CLOCK = 256,
};

static reprise_copy_t part_after(reprise_copy_t whole, size_t offset)
{
    return (reprise_copy_t){whole.here + offset, whole.there + offset, whole.length - offset,
                            whole.is_outward};
}

static custom_packet_t *offer_part(custom_peer_t *peer, reprise_copy_t part)
{
    reprise_copy_t *theirs = custom_offer_reserve(peer, sizeof *theirs);

    if (NULL == theirs) {
        return NULL;
    }
    *theirs = (reprise_copy_t){part.there, part.here, part.length, !part.is_outward};
    return custom_offer_make(peer, CUSTOM_HELP, 0, sizeof *theirs);
}

/* The target starts later, and may have to fetch what the origin has in its cache, so `lead` moves
 * to where both finish together. */
static void adjust_lead(uint8_t *lead, custom_offer_state_t state)
{
    if (CUSTOM_OFFER_TAKEN == state && *lead < MOST_LEAD) {
        ++*lead;
    } else if (CUSTOM_OFFER_DONE == state && *lead > 0) {
        --*lead;
    }
}

static bool copy_split(custom_peer_t *peer, reprise_copy_t whole)
{
    uint8_t *lead = &peer->shm.leads[whole.is_outward];
    const size_t own =
        reprise_min(whole.length, reprise_round_up(whole.length / SHARES * (SHARES / 2 + *lead),
                                                   CUSTOM_CACHE_LINE));
    const reprise_copy_t rest = part_after(whole, own);
    custom_packet_t *offer = rest.length >= SHORTEST_PART ? offer_part(peer, rest) : NULL;

    if (NULL == offer) {
        *lead -= *lead > 0 && 0 == custom.counters.single_copies % COPIES_PER_RETRY;
        return custom_copy_by_kernel(peer, whole);
    }
    whole.length = own;
    const bool has_own = custom_copy_by_kernel(peer, whole);
    adjust_lead(lead, custom_offer_state(offer));
    const bool has_rest = custom_offer_settle(&peer->shm, offer);
    custom.counters.split_copies += has_rest;
    return has_own && (has_rest || custom_copy_by_kernel(peer, rest));
}

typedef struct {
    custom_packet_t *offer;
    char *room; /* in the ring */
    char *here;
    size_t size;
} piece_t;

/* Offers the first `size` bytes of `rest`. False if there is no room. */
static bool offer_piece(custom_peer_t *peer, reprise_copy_t rest, size_t size, piece_t *piece)
{
    *piece = (piece_t){
        .room = custom_offer_reserve(peer, size), .here = (char *) rest.here, .size = size};
    if (NULL == piece->room) {
        return false;
    }
    if (rest.is_outward) {
        custom_adaptive_copy_write(&peer->shm.copier, piece->room, piece->here, size);
    }
    piece->offer =
        custom_offer_make(peer, rest.is_outward ? CUSTOM_STORE : CUSTOM_LOAD, rest.there, size);
    return true;
}

static void await_taker(const custom_packet_t *offer)
{
    int64_t deadline = 0;

    for (unsigned spins = 1; CUSTOM_OFFER_OPEN == custom_offer_state(offer); spins++) {
        if (0 != spins % SPINS_PER_CLOCK) {
            continue;
        }
        const int64_t now = reprise_clock(CLOCK_MONOTONIC);
        deadline = 0 == deadline ? now + PATIENCE_NS : deadline;
        if (now > deadline) {
            return;
        }
    }
}

static size_t longest_piece(const custom_peer_t *peer, reprise_copy_t whole)
{
    const custom_stores_t stores =
        whole.is_outward ? peer->shm.copier.stores : peer->shm.their_stores;
    const size_t least = whole.length / 2 >= SHORTEST_PIECE ? SHORTEST_PIECE : 0;

    return reprise_min(reprise_max(custom_adaptive_copy_piece(stores, whole.length), least),
                       peer->piece);
}

/* Returns how many of the first bytes have been copied. No offer is open by then. */
static size_t copy_staged(custom_peer_t *peer, reprise_copy_t whole)
{
    const size_t longest = longest_piece(peer, whole);
    piece_t pieces[MOST_STAGED];
    size_t made = 0;
    size_t settled = 0;
    size_t offered = 0; /* in bytes, like the next */
    size_t done = 0;
    bool is_helped = true;

    for (;;) {
        const size_t size = reprise_min(longest, whole.length - offered);
        if (is_helped && 0 != size && made - settled < MOST_STAGED &&
            offer_piece(peer, part_after(whole, offered), size, &pieces[made % MOST_STAGED])) {
            made++;
            offered += size;
            continue;
        }
        if (settled == made) {
            return done;
        }
        const piece_t *piece = &pieces[settled++ % MOST_STAGED];
        if (is_helped) {
            await_taker(piece->offer);
        }
        is_helped = custom_offer_settle(&peer->shm, piece->offer) && is_helped;
        if (is_helped && !whole.is_outward) {
            custom_adaptive_copy_read(piece->here, piece->room, piece->size);
            peer->shm.their_stores = (uint8_t) piece->offer->token;
        }
        done += is_helped ? piece->size : 0;
    }
}

static bool copy_by(custom_way_t way, custom_peer_t *peer, reprise_copy_t whole)
{
    const size_t done = CUSTOM_BY_RING == way ? copy_staged(peer, whole) : 0;

    if (done == whole.length) {
        custom.counters.staged_copies++;
        return true;
    }
    const bool is_done = copy_split(peer, part_after(whole, done));
    custom.counters.single_copies += is_done;
    return is_done;
}

/* The target of a split put lags if it must fetch lines that the origin has written. The origin's
 * next writes take about twice that lag to get them back, after the copy has been timed. */
static int64_t later_cost(int64_t time, unsigned lead)
{
    const int64_t lag = time * 2 * lead / (SHARES / 2 + lead);
    return 2 * lag;
}

static bool copy_by_better_way(custom_peer_t *peer, reprise_copy_t whole)
{
    if (CUSTOM_ALWAYS == custom.parameters.single_copy) {
        return copy_by(CUSTOM_BY_KERNEL, peer, whole);
    }
    custom_chooser_t *chooser =
        custom_chooser_for(peer, whole.is_outward ? CUSTOM_PUTS : CUSTOM_GETS, whole.length);
    const uint64_t splits = custom.counters.split_copies;
    const int64_t begun = reprise_clock(CLOCK_MONOTONIC);
    const bool is_done = copy_by(chooser->way, peer, whole);
    int64_t time = reprise_clock(CLOCK_MONOTONIC) - begun;

    if (whole.is_outward && splits != custom.counters.split_copies) {
        time += later_cost(time, peer->shm.leads[whole.is_outward]);
    }
    custom_chooser_note(chooser, chooser->way, whole.length, time);
    return is_done;
}

bool custom_remote_copy(ompi_communicator_t *comm, int rank, reprise_copy_t copy)
{
    custom_lock();
    custom_peer_t *peer = comm->c_pml_comm->peers[rank];
    const bool is_done = NULL != peer && CUSTOM_ROUTE_RING == peer->route && 0 != peer->shm.pid &&
                         peer->proc != ompi_proc_local() && copy_by_better_way(peer, copy);
    custom_unlock();
    return is_done;
}

void custom_on_offer(custom_peer_t *peer, custom_packet_t *offer, void *payload)
{
    bool is_done = true;

    if ((CUSTOM_HELP == offer->kind && 0 == peer->shm.pid) ||
        !custom_offer_close(offer, CUSTOM_OFFER_TAKEN)) {
        return;
    }
    if (CUSTOM_STORE == offer->kind) {
        custom_adaptive_copy_read(custom_token_record(offer->token), payload, offer->size);
    } else if (CUSTOM_LOAD == offer->kind) {
        custom_adaptive_copy_write(&peer->shm.copier, payload, custom_token_record(offer->token),
                                   offer->size);
        /* The origin cuts its next get into pieces that suit these. */
        offer->token = peer->shm.copier.stores;
    } else {
        is_done = custom_copy_by_kernel(peer, *(const reprise_copy_t *) payload);
    }
    custom_offer_end(offer, is_done);
}
