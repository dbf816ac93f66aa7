/* Runs the handshake of lib/supervisor on pml/custom and the sender logs. */
#include "ompi_config.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "ompi/communicator/communicator.h"

#include "lib/base/invariant.h"
#include "lib/supervisor/exchange.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"

enum { TURN_US = 100 };

ompi_proc_t *peers_process(int peer)
{
    return ompi_comm_peer_lookup(MPI_COMM_WORLD, peer);
}

static void send_message(void *self, control_message_t *message)
{
    worker_send(self, message);
}

static uint64_t count_sent(void *self, int peer)
{
    (void) self;
    return sender_log_count(peer);
}

static void disconnect(void *self, int peer)
{
    const protected_rank_t *rank = self;
    /* After the final barrier no send is left waiting for a connection. */
    const uint64_t logged =
        rank->page->released ? sender_log_count(peer) : sender_log_logged_count(peer);

    if (!reprise_parts.pml->recovery.disconnect(peers_process(peer), logged)) {
        worker_demand_rollback(rank, CAUSE_UNLOGGED, sender_logs_missing());
    }
}

static bool lie_dormant(void *self, int peer)
{
    (void) self;
    return reprise_parts.pml->recovery.lie_dormant(peers_process(peer));
}

static receive_state_t receive_state(void *self, int peer)
{
    reprise_receive_state_t state;

    (void) self;
    reprise_parts.pml->recovery.receive_state(peers_process(peer), &state);
    return (receive_state_t){state.arrived, state.unfinished_count, state.unfinished};
}

static uint64_t reconnect(void *self, int peer, uint32_t generation, const receive_state_t *theirs)
{
    const reprise_receive_state_t state = {theirs->arrived, theirs->unfinished_count,
                                           theirs->unfinished};
    const uint64_t logged = sender_log_logged_count(peer);
    uint64_t bytes = 0;

    ((const protected_rank_t *) self)->page->wants_prompts = true;
    for (uint64_t number = theirs->arrived; number < logged; number++) {
        bytes += sender_log_length_of(peer, number);
    }
    return bytes +
           reprise_parts.pml->recovery.reconnect(peers_process(peer), generation, &state, logged);
}

void peers_open(protection_t *rank)
{
    static const handshake_ops_t ops = {send_message, count_sent,    disconnect,
                                        lie_dormant,  receive_state, reconnect};
    handshake_open(&rank->handshake, &rank->self, &ops, &rank->self);
}

void *peers_gather(const protection_t *rank, int exchange, const void *own, uint32_t size)
{
    void *all = reprise_must_have(calloc(rank->self.size, size));

    if (!exchange_gather(exchange, own, size, all, rank->self.size)) {
        reprise_fatal("has lost the other ranks before they could resume. Start the job again.");
    }
    return all;
}

typedef struct {
    const protection_t *rank;
    int exchange;
} barrier_t;

static void await_all(void *context)
{
    const barrier_t *barrier = context;

    if (!mode_policy()->is_alone) {
        free(peers_gather(barrier->rank, barrier->exchange, &(char){0}, 1));
    }
}

void peers_share_memory(const protection_t *rank, int exchange)
{
    pessimist.kernel->share_again(await_all, &(barrier_t){rank, exchange});
}

void peers_move(const protection_t *rank, int exchange, char **environment, int node_ranks)
{
    reprise_card_t card;

    reprise_parts.pml->recovery.leave(environment, node_ranks, &card);
    reprise_card_t *cards = peers_gather(rank, exchange, &card, sizeof card);
    reprise_parts.pml->recovery.arrive(cards);
    free(cards);
}

void peers_disconnect_all(protection_t *rank)
{
    reprise_parts.pml->recovery.restart();
    /* The last checkpoint is not drained, and nothing is resent after it. */
    if (!rank->page->released) {
        reprise_parts.pml->drain.note_checkpoint(true);
        trim_begin_interval(rank->trim);
    }
    handshake_disconnect_receivers(&rank->handshake);
}

int peers_turn(protection_t *rank)
{
    const int messages = peers_read_messages(rank);

    return messages + reprise_parts.pml->drain.turn();
}

void peers_await_resends(protection_t *rank, int peer)
{
    const int program_errno = errno;
    uint64_t sent = 0;

    rank->busy = true;
    while (!handshake_ask_sent(&rank->handshake, peer, &sent) ||
           peers_messages_arrived(peer) < sent) {
        if (0 == peers_turn(rank)) {
            (void) usleep(TURN_US);
        }
    }
    rank->busy = false;
    errno = program_errno;
}

void peers_await_resumed(protection_t *rank)
{
    while (rank->page->resumed_rollback != rank->page->rollbacks) {
        if (0 == peers_read_messages(rank)) {
            (void) usleep(TURN_US);
        }
    }
}

int peers_read_messages(protection_t *rank)
{
    control_message_t message;
    int count = 0;

    REPRISE_ASSERT(rank->busy);
    if (!atomic_exchange(&rank->page->attention, false)) {
        return 0;
    }
    for (; worker_receive(&rank->self, &message); count++) {
        if (CONTROL_TOTAL_WANTED == message.kind || CONTROL_TOTAL == message.kind) {
            drain_receive(rank->drain, &message);
        } else if (!rank->page->released) {
            handshake_receive(&rank->handshake, &message);
        }
    }
    return count;
}

uint64_t peers_messages_arrived(int peer)
{
    const receive_state_t state = receive_state(NULL, peer);

    free(state.unfinished);
    return state.arrived;
}
