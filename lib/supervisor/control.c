#include "lib/supervisor/control.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/invariant.h"
#include "lib/base/report.h"

typedef struct queued {
    struct queued *next;
    uint64_t sequence;
    size_t length;
    char bytes[];
} queued_t;

typedef enum { ROUTE_CLOSED, ROUTE_OPENING, ROUTE_OPEN, ROUTE_ABANDONED } route_state_t;

typedef struct channel_peer {
    route_state_t state;
    queued_t *oldest, *newest; /* The messages that the peer has yet to acknowledge. */
    uint64_t sent, received;
} channel_peer_t;

const char *control_kind_name(control_kind_t kind)
{
    static const char *const names[CONTROL_KIND_COUNT] = {
        [CONTROL_DISCONNECTED] = "DISCONNECTED",
        [CONTROL_UNFINISHED] = "UNFINISHED",
        [CONTROL_RECEIVE_STATE] = "RECEIVE_STATE",
        [CONTROL_PEER_RESTARTED] = "PEER_RESTARTED",
        [CONTROL_PEER_WANTED] = "PEER_WANTED",
        [CONTROL_TOTAL_WANTED] = "TOTAL_WANTED",
        [CONTROL_TOTAL] = "TOTAL",
        [CONTROL_STANDING] = "STANDING",
        [CONTROL_DRAINED] = "DRAINED",
        [CONTROL_SNAPSHOT_READY] = "SNAPSHOT_READY",
        [CONTROL_DECLINED] = "DECLINED",
        [CONTROL_RUNNING] = "RUNNING",
        [CONTROL_CAUGHT_UP] = "CAUGHT_UP",
        [CONTROL_FINISHED] = "FINISHED",
        [CONTROL_OBSTRUCTED] = "OBSTRUCTED",
        [CONTROL_SHORT_OF_MEMORY] = "SHORT_OF_MEMORY",
        [CONTROL_RESENT] = "RESENT",
        [CONTROL_RESTARTED] = "RESTARTED",
        [CONTROL_SUBTREE_RESUMED] = "SUBTREE_RESUMED",
        [CONTROL_ALL_RESUMED] = "ALL_RESUMED",
        [CONTROL_SUBTREE_STATE] = "SUBTREE_STATE",
        [CONTROL_CHECKPOINT_WANTED] = "CHECKPOINT_WANTED",
        [CONTROL_ROLLBACK_WANTED] = "ROLLBACK_WANTED",
        [CONTROL_ORDER] = "ORDER",
        [CONTROL_REPORT] = "REPORT",
        [CONTROL_VETO] = "VETO",
        [CONTROL_NO_WRITER] = "NO_WRITER",
        [CONTROL_SAVE_WANTED] = "SAVE_WANTED",
        [CONTROL_SAVE_REPORT] = "SAVE_REPORT",
        [CONTROL_SAVE_ENDED] = "SAVE_ENDED",
        [CONTROL_CRASHED] = "CRASHED",
        [CONTROL_SAVE_FOR_REPLAY] = "SAVE_FOR_REPLAY",
        [CONTROL_SAVED_FOR_REPLAY] = "SAVED_FOR_REPLAY",
        [CONTROL_KILL] = "KILL",
    };
    REPRISE_ASSERT(kind < CONTROL_KIND_COUNT);
    return names[kind];
}

void channel_open(channel_t *channel, int rank, int size, const channel_ops_t *ops, void *context)
{
    *channel = (channel_t){.rank = rank, .size = size, .ops = ops, .context = context};
    channel->peers = reprise_must_have(calloc(size, sizeof *channel->peers));
}

void channel_close(channel_t *channel)
{
    for (int peer = 0; peer < channel->size; peer++) {
        channel_acknowledged(channel, peer, UINT64_MAX);
    }
    free(channel->peers);
}

static const queued_t *enqueue(channel_peer_t *peer, const control_message_t *message)
{
    const size_t length = control_size(message);
    queued_t *item = reprise_must_have(malloc(sizeof *item + length));

    *item = (queued_t){.sequence = ++peer->sent, .length = length};
    memcpy(item->bytes, message, length);
    memcpy(item->bytes + offsetof(control_message_t, sequence), &peer->sent, sizeof peer->sent);
    *(NULL == peer->oldest ? &peer->oldest : &peer->newest->next) = item;
    peer->newest = item;
    return item;
}

void channel_reopen(channel_t *channel, int peer)
{
    if (ROUTE_CLOSED == channel->peers[peer].state) {
        channel->peers[peer].state = ROUTE_OPENING;
        channel->ops->connect(channel->context, peer);
    }
}

static void connect_if_needed(channel_t *channel, int rank)
{
    if (NULL != channel->peers[rank].oldest) {
        channel_reopen(channel, rank);
    }
}

void channel_send(channel_t *channel, const control_message_t *message)
{
    REPRISE_ASSERT(message->from == channel->rank);
    REPRISE_ASSERT(message->to >= 0 && message->to < channel->size);
    channel_peer_t *peer = &channel->peers[message->to];

    if (message->to == channel->rank) {
        channel->ops->deliver(channel->context, message);
    } else if (ROUTE_ABANDONED != peer->state) {
        const queued_t *item = enqueue(peer, message);
        channel->unacknowledged++;
        if (ROUTE_OPEN == peer->state) {
            channel->ops->transmit(channel->context, message->to, item->bytes, item->length);
        }
        connect_if_needed(channel, message->to);
    }
}

bool channel_receive(channel_t *channel, const control_message_t *message,
                     uint64_t *acknowledgement)
{
    if (message->kind >= CONTROL_KIND_COUNT || message->to != channel->rank || message->from < 0 ||
        message->from >= channel->size) {
        return false;
    }
    channel_peer_t *peer = &channel->peers[message->from];

    /* Each connection starts from the oldest unacknowledged message, so none leaves a gap. */
    if (message->sequence > peer->received + 1) {
        return false;
    }
    const bool is_new = message->sequence > peer->received;
    peer->received += is_new;
    *acknowledgement = peer->received;
    const bool is_users = CONTROL_KILL == message->kind || CONTROL_SAVE_WANTED == message->kind;
    if (is_new || (0 == message->sequence && is_users)) {
        channel->ops->deliver(channel->context, message);
    }
    return true;
}

void channel_connected(channel_t *channel, int peer)
{
    REPRISE_ASSERT(ROUTE_OPENING == channel->peers[peer].state);
    channel->peers[peer].state = ROUTE_OPEN;
    for (const queued_t *item = channel->peers[peer].oldest; NULL != item; item = item->next) {
        channel->ops->transmit(channel->context, peer, item->bytes, item->length);
    }
}

void channel_acknowledged(channel_t *channel, int peer, uint64_t acknowledgement)
{
    queued_t **oldest = &channel->peers[peer].oldest;

    while (NULL != *oldest && (*oldest)->sequence <= acknowledgement) {
        queued_t *item = *oldest;
        *oldest = item->next;
        free(item);
        channel->unacknowledged--;
    }
}

void channel_disconnected(channel_t *channel, int peer)
{
    REPRISE_ASSERT(ROUTE_OPEN == channel->peers[peer].state);
    channel->peers[peer].state = ROUTE_CLOSED;
    connect_if_needed(channel, peer);
}

void channel_abandon(channel_t *channel, int peer)
{
    channel_acknowledged(channel, peer, UINT64_MAX);
    channel->peers[peer].state = ROUTE_ABANDONED;
}
