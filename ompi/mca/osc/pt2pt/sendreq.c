#include "ompi/mca/osc/pt2pt/sendreq.h"

#include <stdlib.h>

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/channel.h"
#include "ompi/mca/osc/pt2pt/origin.h"
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

enum {
    HEADERS = sizeof(pt2pt_record_t) + sizeof(pt2pt_part_t),
    SHORTEST_PART = 1024, /* but for the last */
    LONGEST_DIRECT_PART = 256 << 20,
};

/* Makes room for a part of the `left` bytes, and returns its length. 0 means no credit. */
static size_t fit_part(pt2pt_peer_t *peer, unsigned action, size_t left, size_t grain)
{
    const pt2pt_origin_t *origin = &peer->origin;
    const size_t least = pt2pt_padded(reprise_min(left, SHORTEST_PART));
    const size_t payload = pt2pt_payload_length(action, least);
    const bool reads = 0 != (action & PT2PT_READS);
    if (!pt2pt_origin_make_room(peer, HEADERS + payload, reads ? least : 0)) {
        return 0;
    }

    size_t room = 0 != payload ? (size_t) (origin->end - origin->next) - HEADERS : left;
    if (reads) {
        room = reprise_min(room, PT2PT_BATCH_ROOM - origin->reply_length);
    }
    return left <= room ? left : room - room % grain;
}

/* Returns the place for the part's payload. */
static char *append_part(pt2pt_origin_t *origin, pt2pt_record_t record, pt2pt_part_t part)
{
    const size_t length = pt2pt_payload_length(record.action, record.length);
    char *payload = origin->next + HEADERS;

    record.action |= PT2PT_PART;
    memcpy(origin->next, &record, sizeof record);
    memcpy(origin->next + sizeof record, &part, sizeof part);
    pt2pt_pad(payload, length);
    origin->next = payload + pt2pt_padded(length);
    origin->series.type = NULL;
    return payload;
}

static char *append_operation(pt2pt_origin_t *origin, const pt2pt_sendreq_t *sendreq, size_t length)
{
    pt2pt_record_t record = sendreq->record;
    record.length = (uint32_t) length;
    record.offset = sendreq->target.base;
    return append_part(origin, record,
                       (pt2pt_part_t){sendreq->position, sendreq->total, sendreq->slot});
}

static bool issue_definition(pt2pt_peer_t *peer, pt2pt_sendreq_t *sendreq)
{
    const pt2pt_layout_t *layout = sendreq->target.layout;
    const size_t total = pt2pt_layout_bytes(layout);
    const size_t position = total - sendreq->undefined;
    const size_t length = fit_part(peer, PT2PT_DEFINES, sendreq->undefined, 1);
    if (0 == length) {
        return false;
    }

    const pt2pt_record_t record = {.action = PT2PT_DEFINES, .length = (uint32_t) length};
    memcpy(append_part(&peer->origin, record, (pt2pt_part_t){position, total, sendreq->slot}),
           (const char *) layout->nodes + position, length);
    sendreq->undefined -= length;
    return true;
}

static bool issue_batched(pt2pt_peer_t *peer, pt2pt_sendreq_t *sendreq)
{
    const unsigned action = sendreq->record.action;
    const size_t position = sendreq->position;
    const size_t length = fit_part(peer, action, sendreq->total - position, sendreq->grain);
    if (0 == length) {
        return false;
    }

    char *payload = append_operation(&peer->origin, sendreq, length);
    sendreq->position += length;
    if (0 != (action & PT2PT_WRITES)) {
        pt2pt_view_pack(sendreq->source, position, length, payload);
    }
    if (0 != (action & PT2PT_READS)) {
        const bool awaited = NULL != sendreq->request && sendreq->position == sendreq->total;
        pt2pt_layout_retain(sendreq->result.layout);
        pt2pt_origin_expect(&peer->origin, sendreq->result, position, length,
                            awaited ? pt2pt_request_hold(sendreq->request) : NULL);
        if (awaited) {
            pt2pt_origin_send(peer, 0);
        }
    }
    return true;
}

static void on_transfer_finished(const pt2pt_transfer_t *transfer, size_t received)
{
    transfer->peer->origin.transfers--;
    pt2pt_direct_puts -= PT2PT_TAG_PUT_DATA == transfer->tag;
    pt2pt_request_drop(transfer->request, PT2PT_TAG_GET_DATA == transfer->tag && 0 == received);
}

static bool issue_direct(pt2pt_peer_t *peer, pt2pt_sendreq_t *sendreq)
{
    if (!pt2pt_origin_make_room(peer, HEADERS, 0)) {
        return false;
    }

    const bool reads = 0 != (sendreq->record.action & PT2PT_READS);
    const pt2pt_transfer_t transfer = {
        .peer = peer,
        .tag = reads ? PT2PT_TAG_GET_DATA : PT2PT_TAG_PUT_DATA,
        .data = (void *) ((reads ? sendreq->result : sendreq->source).base + sendreq->position),
        .length = reprise_min(sendreq->total - sendreq->position, LONGEST_DIRECT_PART),
        .finished = on_transfer_finished,
        .request = pt2pt_request_hold(sendreq->request),
    };
    append_operation(&peer->origin, sendreq, transfer.length);
    sendreq->position += transfer.length;
    peer->origin.transfers++;
    pt2pt_counters.direct_transfers++;

    /* With the receive before the batch and the send after it, the data finds its receive started.
     */
    if (reads) {
        pt2pt_transfer_receive(&transfer);
    }
    pt2pt_origin_send(peer, 0);
    if (!reads) {
        pt2pt_transfer_send(&transfer);
        pt2pt_direct_puts++;
    }
    return true;
}

/* False if credit ran out first. */
static bool issue(pt2pt_peer_t *peer, pt2pt_sendreq_t *sendreq)
{
    while (0 != sendreq->undefined) {
        if (!issue_definition(peer, sendreq)) {
            return false;
        }
    }
    const bool direct = 0 != (sendreq->record.action & PT2PT_DIRECT);
    while (sendreq->position < sendreq->total) {
        if (!(direct ? issue_direct(peer, sendreq) : issue_batched(peer, sendreq))) {
            return false;
        }
    }
    pt2pt_request_drop(sendreq->request, false);
    return true;
}

static void choose_slot(pt2pt_catalog_t *catalog, pt2pt_sendreq_t *sendreq)
{
    pt2pt_layout_t *layout = sendreq->target.layout;
    sendreq->slot = NULL == layout ? PT2PT_CONTIGUOUS : pt2pt_catalog_find(catalog, layout);
    if (NULL != layout && sendreq->slot < 0) {
        sendreq->slot = pt2pt_catalog_add(catalog, layout);
        sendreq->undefined = pt2pt_layout_bytes(layout);
        pt2pt_counters.layouts_sent++;
    }
}

void pt2pt_sendreq_start(pt2pt_peer_t *peer, pt2pt_sendreq_t *sendreq)
{
    pt2pt_wait_until(pt2pt_origin_has_none_pending, peer);
    pt2pt_enlist(&peer->window->touched, &peer->origin.in_touched);
    choose_slot(&peer->origin.catalog, sendreq);
    if (issue(peer, sendreq)) {
        return;
    }

    /* The program may free its datatypes now. The catalog keeps the target's layout. */
    pt2pt_layout_retain(sendreq->source.layout);
    pt2pt_layout_retain(sendreq->result.layout);
    if (NULL != sendreq->target.layout) {
        sendreq->target.layout = peer->origin.catalog.slots[sendreq->slot];
    }
    peer->origin.pending = reprise_must_have(malloc(sizeof *sendreq));
    *peer->origin.pending = *sendreq;
}

void pt2pt_sendreq_resume(pt2pt_peer_t *peer)
{
    pt2pt_sendreq_t *sendreq = peer->origin.pending;
    if (issue(peer, sendreq)) {
        pt2pt_layout_release(sendreq->source.layout);
        pt2pt_layout_release(sendreq->result.layout);
        free(sendreq);
        peer->origin.pending = NULL;
    }
}
