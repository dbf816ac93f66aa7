#include "tools/reprise/inspect/pairing.h"

#include <search.h>
#include <string.h>

#include "tools/reprise/inspect/memory.h"

enum { ANY_TAG = -1 };

typedef struct {
    int sender;
    int receiver;
    uint32_t comm;
} channel_name_t;

typedef struct {
    channel_name_t name;
    reprise_list_t sends;
    reprise_list_t receives;
} channel_t;

static int by_name(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(channel_name_t));
}

static channel_t *find_channel(pairing_t *pairing, channel_name_t name)
{
    channel_t **found = tfind(&name, &pairing->channels, by_name);
    if (NULL != found) {
        return *found;
    }
    channel_t *channel = must_have(malloc(sizeof *channel));
    channel->name = name;
    reprise_list_init(&channel->sends);
    reprise_list_init(&channel->receives);
    must_have(tsearch(channel, &pairing->channels, by_name));
    return channel;
}

static bool tags_match(int one, int other)
{
    return one == other || (ANY_TAG == one && other >= 0) || (ANY_TAG == other && one >= 0);
}

/* Takes the first of the `others` that matches, or else joins its `own` kind. */
static transfer_t *meet(reprise_list_t *others, reprise_list_t *own, int tag, bool *has_met)
{
    REPRISE_LIST_FOREACH (link, others) {
        transfer_t *transfer = REPRISE_CONTAINER_OF(link, transfer_t, in_channel);
        if (tags_match(transfer->tag, tag)) {
            reprise_list_remove(link);
            *has_met = true;
            return transfer;
        }
    }
    transfer_t *transfer = must_have(calloc(1, sizeof *transfer));
    transfer->tag = tag;
    reprise_list_append(own, &transfer->in_channel);
    *has_met = false;
    return transfer;
}

transfer_t *pairing_send(pairing_t *pairing, moment_t sent, const event_t *send)
{
    channel_t *channel = find_channel(pairing, (channel_name_t){sent.rank, send->peer, send->comm});
    bool has_met = false;
    transfer_t *transfer = meet(&channel->receives, &channel->sends, send->tag, &has_met);

    transfer->is_sent = true;
    transfer->sent = sent;
    transfer->send = *send;
    return has_met ? transfer : NULL;
}

transfer_t *pairing_receive(pairing_t *pairing, int receiver, int source, const event_t *receive)
{
    channel_t *channel = find_channel(pairing, (channel_name_t){source, receiver, receive->comm});
    bool has_met = false;
    return meet(&channel->sends, &channel->receives, receive->tag, &has_met);
}

static void free_channel(void *channel)
{
    REPRISE_LIST_FOREACH (link, &((channel_t *) channel)->sends) {
        free(REPRISE_CONTAINER_OF(link, transfer_t, in_channel));
    }
    free(channel);
}

void pairing_end(pairing_t *pairing)
{
    tdestroy(pairing->channels, free_channel);
}
