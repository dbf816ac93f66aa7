#include "lib/supervisor/handshake.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/invariant.h"
#include "lib/base/report.h"

void handshake_open(handshake_t *handshake, const protected_rank_t *self,
                    const handshake_ops_t *ops, void *context)
{
    *handshake = (handshake_t){.self = self, .ops = ops, .context = context};
    handshake->peers = reprise_must_have(calloc(self->size, sizeof *handshake->peers));
}

void handshake_close(handshake_t *handshake)
{
    for (int rank = 0; rank < handshake->self->size; rank++) {
        free(handshake->peers[rank].theirs.unfinished);
    }
    free(handshake->peers);
}

static control_message_t message_to(const handshake_t *handshake, int rank, control_kind_t kind)
{
    return (control_message_t){
        .kind = kind, .to = rank, .to_incarnation = handshake->peers[rank].incarnation};
}

peer_step_t handshake_step(const handshake_t *handshake, int rank)
{
    const handshake_peer_t *peer = &handshake->peers[rank];
    return peer->own_incarnation == handshake->self->incarnation ? peer->step : PEER_DORMANT;
}

/* Starts the pair afresh, with an incarnation of the peer's that may be the one that it had. */
static void disconnect(handshake_t *handshake, int rank, uint32_t incarnation)
{
    handshake_peer_t *peer = &handshake->peers[rank];
    const bool is_ours = peer->own_incarnation == handshake->self->incarnation;

    peer->restarted = incarnation > peer->incarnation || (is_ours && peer->restarted);
    peer->was_dormant = is_ours && peer->was_dormant;
    peer->incarnation = incarnation;
    peer->own_incarnation = handshake->self->incarnation;
    peer->step = PEER_DORMANT;
    handshake->ops->disconnect(handshake->context, rank);
}

static void announce_disconnected(handshake_t *handshake, int rank)
{
    handshake_peer_t *peer = &handshake->peers[rank];
    control_message_t message = message_to(handshake, rank, CONTROL_DISCONNECTED);

    supervisor_trace(handshake->self, TRACE_STEPS,
                     "worker %u: disconnected from rank %d, incarnation %u",
                     handshake->self->incarnation, rank, peer->incarnation);
    peer->step = PEER_DISCONNECTED;
    peer->theirs.unfinished_count = 0;
    message.value = handshake->ops->count_sent(handshake->context, rank);
    handshake->ops->send(handshake->context, &message);
}

static void disconnect_until_owed(handshake_t *handshake, int rank, uint32_t incarnation)
{
    disconnect(handshake, rank, incarnation);
    if (!handshake->ops->lie_dormant(handshake->context, rank)) {
        announce_disconnected(handshake, rank);
    }
}

static void disconnect_and_announce(handshake_t *handshake, int rank, uint32_t incarnation)
{
    const bool is_dormant = PEER_DORMANT == handshake_step(handshake, rank);

    disconnect(handshake, rank, incarnation);
    handshake->peers[rank].was_dormant |= is_dormant;
    announce_disconnected(handshake, rank);
}

void handshake_wake(handshake_t *handshake, int rank)
{
    if (PEER_DORMANT == handshake_step(handshake, rank)) {
        disconnect_and_announce(handshake, rank, handshake->peers[rank].incarnation);
    }
}

bool handshake_ask_sent(handshake_t *handshake, int rank, uint64_t *sent)
{
    const handshake_peer_t *peer = &handshake->peers[rank];

    if (peer->sent_known_to != handshake->self->incarnation) {
        handshake_wake(handshake, rank);
        return false;
    }
    *sent = peer->sent;
    return true;
}

static void send_receive_state(handshake_t *handshake, int rank)
{
    const receive_state_t ours = handshake->ops->receive_state(handshake->context, rank);
    control_message_t message = message_to(handshake, rank, CONTROL_UNFINISHED);

    supervisor_trace(handshake->self, TRACE_STEPS,
                     "worker %u: holds %" PRIu64 " messages of rank %d, %zu of them unfinished",
                     handshake->self->incarnation, ours.arrived, rank, ours.unfinished_count);
    for (size_t i = 0; i < ours.unfinished_count; i++) {
        message.numbers[message.count++] = ours.unfinished[i];
        if (CONTROL_MOST_NUMBERS == message.count) {
            handshake->ops->send(handshake->context, &message);
            message.count = 0;
        }
    }
    message.kind = CONTROL_RECEIVE_STATE;
    message.value = ours.arrived;
    handshake->peers[rank].step = PEER_SENT_STATE;
    handshake->ops->send(handshake->context, &message);
    free(ours.unfinished);
}

/* The bytes count towards the failure that caused the handshake, so its keeper is told. */
static void report_resent(handshake_t *handshake, int rank, uint64_t bytes)
{
    control_message_t message = message_to(handshake, rank, CONTROL_RESENT);

    if (!handshake->peers[rank].restarted) {
        message.to = handshake->self->rank;
        message.to_incarnation = handshake->self->incarnation;
    }
    message.value = bytes;
    handshake->ops->send(handshake->context, &message);
}

static void reconnect(handshake_t *handshake, int rank)
{
    handshake_peer_t *peer = &handshake->peers[rank];
    const uint32_t generation = handshake->self->incarnation + peer->incarnation;
    const uint64_t bytes =
        handshake->ops->reconnect(handshake->context, rank, generation, &peer->theirs);

    supervisor_trace(handshake->self, TRACE_STEPS,
                     "worker %u: reconnected to rank %d, incarnation %u; resends %" PRIu64 " bytes",
                     handshake->self->incarnation, rank, peer->incarnation, bytes);
    if (0 != bytes && !peer->was_dormant) {
        report_resent(handshake, rank, bytes);
    }
    free(peer->theirs.unfinished);
    peer->theirs = (receive_state_t){0};
    peer->restarted = peer->was_dormant = false;
    peer->step = PEER_CONNECTED;
}

static void add_unfinished(receive_state_t *state, const control_message_t *message)
{
    if (0 != message->count) {
        state->unfinished = reprise_must_have(reallocarray(
            state->unfinished, state->unfinished_count + message->count, sizeof(uint64_t)));
        memcpy(state->unfinished + state->unfinished_count, message->numbers,
               message->count * sizeof(uint64_t));
        state->unfinished_count += message->count;
    }
}

static void receive_from_peer(handshake_t *handshake, const control_message_t *message)
{
    const int rank = message->from;
    handshake_peer_t *peer = &handshake->peers[rank];

    REPRISE_ASSERT(rank != handshake->self->rank);
    REPRISE_ASSERT(message->to_incarnation <= handshake->self->incarnation);
    if (CONTROL_DISCONNECTED == message->kind && message->from_incarnation > peer->incarnation) {
        disconnect_and_announce(handshake, rank, message->from_incarnation);
    } else if (CONTROL_DISCONNECTED == message->kind &&
               message->from_incarnation == peer->incarnation) {
        handshake_wake(handshake, rank);
    }
    if (message->from_incarnation != peer->incarnation ||
        message->to_incarnation != handshake->self->incarnation) {
        supervisor_trace(handshake->self, TRACE_MESSAGES,
                         "worker %u: drops %s of rank %d, which is about an earlier incarnation",
                         handshake->self->incarnation, control_kind_name(message->kind), rank);
        return;
    }
    if (CONTROL_DISCONNECTED == message->kind) {
        REPRISE_ASSERT(PEER_DISCONNECTED == peer->step);
        if (peer->sent_known_to != handshake->self->incarnation) {
            peer->sent_known_to = handshake->self->incarnation;
            peer->sent = message->value;
        }
        handshake->ops->disconnect(handshake->context, rank);
        send_receive_state(handshake, rank);
        return;
    }
    REPRISE_ASSERT(PEER_SENT_STATE == peer->step);
    add_unfinished(&peer->theirs, message);
    if (CONTROL_RECEIVE_STATE == message->kind) {
        peer->theirs.arrived = message->value;
        reconnect(handshake, rank);
    }
}

void handshake_receive(handshake_t *handshake, const control_message_t *message)
{
    const int rank = (int) message->value;

    if (CONTROL_PEER_WANTED == message->kind) {
        handshake_wake(handshake, rank);
    } else if (CONTROL_PEER_RESTARTED != message->kind) {
        receive_from_peer(handshake, message);
    } else if (message->from_incarnation > handshake->peers[rank].incarnation) {
        disconnect_until_owed(handshake, rank, message->from_incarnation);
    }
}

static bool is_receiver(const handshake_t *handshake, int rank)
{
    return rank != handshake->self->rank &&
           0 != handshake->ops->count_sent(handshake->context, rank);
}

void handshake_disconnect_receivers(handshake_t *handshake)
{
    for (int rank = 0; rank < handshake->self->size; rank++) {
        if (is_receiver(handshake, rank)) {
            handshake->ops->disconnect(handshake->context, rank);
        }
    }
}

void handshake_begin(handshake_t *handshake, bool is_alone)
{
    const protected_rank_t *self = handshake->self;

    if (is_alone) {
        control_message_t news = {.kind = CONTROL_RESTARTED, .to = self->rank, .value = self->rank};
        handshake->ops->send(handshake->context, &news);
    }
    for (int rank = 0; rank < self->size; rank++) {
        /* Disconnecting again makes new sends follow those that the log has since revealed. */
        if (is_receiver(handshake, rank)) {
            disconnect_until_owed(handshake, rank, handshake->peers[rank].incarnation);
        }
    }
}
