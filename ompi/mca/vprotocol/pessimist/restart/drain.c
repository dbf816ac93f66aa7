/* A receive that the program has freed may still be pending in MPI_Finalize, and its data must be
 * in the final snapshot. Waiting for it is not enough, since a sloppy program may never send that
 * message. So the rank asks one peer after another how many messages it has sent in all, which a
 * peer answers once it is in MPI_Finalize too. When all of those have arrived, a receive that is
 * still unmatched never will be. */
#include "ompi_config.h"

#include <stdlib.h>

#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"

static const uint64_t UNKNOWN = UINT64_MAX;

typedef struct drain {
    protection_t *rank;
    int asked;      /* The peer whose total this rank wants, or -1. */
    uint64_t total; /* Its answer. */
    bool is_asking[];
} drain_t;

drain_t *drain_open(protection_t *rank)
{
    drain_t *drain = reprise_must_have(calloc(1, sizeof *drain + rank->self.size * sizeof(bool)));

    drain->rank = rank;
    drain->asked = -1;
    return drain;
}

static void answer(const drain_t *drain, int peer)
{
    worker_tell(&drain->rank->self, peer, CONTROL_TOTAL, sender_log_count(peer));
}

static bool is_connected(const drain_t *drain, int peer)
{
    return PEER_CONNECTED == handshake_step(&drain->rank->handshake, peer);
}

/* An answer that comes before the handshake is over may be from a history that has been undone. */
void drain_receive(drain_t *drain, const control_message_t *message)
{
    if (CONTROL_TOTAL == message->kind) {
        if (message->from == drain->asked && is_connected(drain, message->from)) {
            drain->total = message->value;
        }
    } else if (drain->rank->finished) {
        answer(drain, message->from);
    } else {
        drain->is_asking[message->from] = true;
    }
}

static void await_all_from(drain_t *drain, int peer)
{
    protection_t *rank = drain->rank;
    int64_t asked_generation = -1;

    drain->asked = peer;
    drain->total = peer == rank->self.rank ? sender_log_count(peer) : UNKNOWN;
    /* A rank that is restored here for a replay has no keeper to ask through. */
    while (!rank->page->released && requests_have_freed_receives() &&
           peers_messages_arrived(peer) < drain->total) {
        if (UNKNOWN == drain->total) {
            handshake_wake(&rank->handshake, peer);
        }
        /* A restart of either rank may lose the question or its answer. */
        const uint32_t generation =
            rank->self.incarnation + rank->handshake.peers[peer].incarnation;
        if (UNKNOWN == drain->total && generation != asked_generation &&
            is_connected(drain, peer)) {
            asked_generation = generation;
            worker_tell(&rank->self, peer, CONTROL_TOTAL_WANTED, 0);
        }
        reprise_wait_turn();
    }
}

void drain_finish(drain_t *drain)
{
    const int size = drain->rank->self.size;

    REPRISE_ASSERT(drain->rank->finished);
    for (int peer = 0; peer < size; peer++) {
        if (drain->is_asking[peer]) {
            answer(drain, peer);
        }
    }
    for (int peer = 0; peer < size && requests_have_freed_receives(); peer++) {
        await_all_from(drain, peer);
    }
    requests_cancel_freed_receives();
    while (requests_have_freed_receives()) {
        reprise_wait_turn();
    }
}
