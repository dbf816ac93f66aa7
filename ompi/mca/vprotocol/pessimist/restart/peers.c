#include "ompi_config.h"

#include "ompi/mca/vprotocol/pessimist/restart/peers.h"

#include <stdlib.h>
#include <string.h>

#include "ompi/communicator/communicator.h"

#include "lib/base/report.h"
#include "lib/supervisor/worker.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

/* btl/tcp takes a round each to accept a connection, hear who made it, adopt it and see its end. */
enum { SETTLING_ROUNDS = 6 };

typedef struct {
    uint32_t incarnation;           /* the latest that we know of */
    bool restarted;                 /* and it is the reason for the present handshake */
    reprise_receive_state_t theirs; /* as far as it has come */
} peer_t;

static peer_t *peers;

static ompi_proc_t *process_of(int rank)
{
    return ompi_comm_peer_lookup(MPI_COMM_WORLD, rank);
}

static letter_t letter_to(int rank, letter_kind_t kind)
{
    return (letter_t){.kind = kind, .to = rank, .to_incarnation = peers[rank].incarnation};
}

static void detach(int rank)
{
    reprise_parts.pml->recovery.disconnect(process_of(rank), rollback_sent_count(rank));
}

/* Closing an endpoint does not reach connections that are still on their way to it. */
static void settle_and_detach(int rank)
{
    for (int round = 0; round < SETTLING_ROUNDS; round++) {
        host_turn_events();
    }
    detach(rank);
}

static void announce_detached(int rank)
{
    letter_t letter = letter_to(rank, LETTER_DETACHED);
    peers[rank].theirs.unfinished_count = 0;
    worker_send(&letter);
}

static void send_receipt(int rank)
{
    reprise_receive_state_t ours;
    letter_t letter = letter_to(rank, LETTER_UNFINISHED);

    reprise_parts.pml->recovery.receive_state(process_of(rank), &ours);
    for (size_t i = 0; i < ours.unfinished_count; i++) {
        letter.numbers[letter.count++] = ours.unfinished[i];
        if (LETTER_MOST_NUMBERS == letter.count) {
            worker_send(&letter);
            letter.count = 0;
        }
    }
    letter.kind = LETTER_RECEIPT;
    letter.value = ours.arrived;
    worker_send(&letter);
    free(ours.unfinished);
}

/* Tells the keeper of the rank that failed how much is about to be sent again. */
static void report_resending(int rank, uint64_t logged)
{
    const peer_t *peer = &peers[rank];
    uint64_t bytes = 0;

    for (size_t i = 0; i < peer->theirs.unfinished_count; i++) {
        bytes += rollback_sent_length(rank, peer->theirs.unfinished[i]);
    }
    for (uint64_t number = peer->theirs.arrived; number < logged; number++) {
        bytes += rollback_sent_length(rank, number);
    }
    if (peer->restarted) {
        letter_t letter = letter_to(rank, LETTER_RESENT);
        letter.value = bytes;
        worker_send(&letter);
    } else {
        worker_tell(worker_family.rank, LETTER_RESENT, bytes);
    }
}

static void attach(int rank, uint64_t arrived)
{
    peer_t *peer = &peers[rank];
    const uint64_t logged = rollback_sent_count(rank);

    peer->theirs.arrived = arrived;
    report_resending(rank, logged);
    reprise_parts.pml->recovery.reconnect(
        process_of(rank), worker_family.incarnation + peer->incarnation, &peer->theirs, logged);
    free(peer->theirs.unfinished);
    *peer = (peer_t){.incarnation = peer->incarnation};
}

static void add_unfinished(reprise_receive_state_t *receipt, const letter_t *letter)
{
    if (0 != letter->count) {
        receipt->unfinished = reprise_must_have(reallocarray(
            receipt->unfinished, receipt->unfinished_count + letter->count, sizeof(uint64_t)));
        memcpy(receipt->unfinished + receipt->unfinished_count, letter->numbers,
               letter->count * sizeof(uint64_t));
        receipt->unfinished_count += letter->count;
    }
}

void peers_receive(const letter_t *letter)
{
    const int rank = letter->from;
    peer_t *peer = &peers[rank];

    if (LETTER_DETACHED == letter->kind && letter->from_incarnation > peer->incarnation) {
        peer->incarnation = letter->from_incarnation;
        peer->restarted = true;
        settle_and_detach(rank);
        announce_detached(rank);
    }
    if (letter->from_incarnation != peer->incarnation ||
        letter->to_incarnation != worker_family.incarnation) {
        return;
    }
    if (LETTER_DETACHED == letter->kind) {
        settle_and_detach(rank);
        send_receipt(rank);
        return;
    }
    add_unfinished(&peer->theirs, letter);
    if (LETTER_RECEIPT == letter->kind) {
        attach(rank, letter->value);
    }
}

void peers_leave_all(void)
{
    /* Lets btl/tcp finish adopting connections that the snapshot caught halfway. A second round
     * could already deliver what peers have sent since, out of order. */
    host_turn_events();
    for (int rank = 0; rank < worker_family.size; rank++) {
        if (rank != worker_family.rank) {
            detach(rank);
        }
    }
}

void peers_rejoin_all(void)
{
    for (int rank = 0; rank < worker_family.size; rank++) {
        if (rank != worker_family.rank) {
            peers[rank].restarted = false;
            detach(rank); /* the log may now hold more messages than the snapshot knew of */
            announce_detached(rank);
        }
    }
}

uint64_t peers_messages_held(int rank)
{
    reprise_receive_state_t receipt;

    reprise_parts.pml->recovery.receive_state(process_of(rank), &receipt);
    const uint64_t held = 0 == receipt.unfinished_count ? receipt.arrived : receipt.unfinished[0];
    free(receipt.unfinished);
    return held;
}

void peers_open(void)
{
    peers = reprise_must_have(calloc(worker_family.size, sizeof *peers));
}
