#include "ompi/mca/osc/pt2pt/channel.h"

#include <stdlib.h>

#include "ompi/mca/pml/pml.h"

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/inbox.h"
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

enum { MOST_SPARES = 32 };

static pt2pt_message_t *spares;
static size_t spare_count;

pt2pt_message_t *pt2pt_message_new(void)
{
    pt2pt_message_t *message = spares;
    if (NULL != message) {
        spares = message->next_spare;
        spare_count--;
    } else {
        message = reprise_must_have(malloc(sizeof *message));
    }
    message->length = 0;
    return message;
}

void pt2pt_message_free(pt2pt_message_t *message)
{
    if (MOST_SPARES == spare_count) {
        free(message);
    } else {
        message->next_spare = spares;
        spares = message;
        spare_count++;
    }
}

void pt2pt_channel_finalize(void)
{
    while (0 != spare_count) {
        free(pt2pt_message_new());
    }
}

static void count_sending(const pt2pt_message_t *message, int change)
{
    pt2pt_peer_t *peer = message->peer;

    peer->window->sending += change;
    if (0 == (message->header.flags & PT2PT_REPLY)) {
        peer->window->sending_batches += change;
        peer->origin.sending += change;
    }
}

static void on_message_sent(pt2pt_handle_t *handle)
{
    pt2pt_message_t *message = REPRISE_CONTAINER_OF(handle, pt2pt_message_t, handle);
    pt2pt_handle_retire(handle);
    count_sending(message, -1);
    pt2pt_message_free(message);
}

__attribute__((noinline)) static void start_send(pt2pt_message_t *message, pt2pt_peer_t *peer)
{
    pt2pt_window_t *window = peer->window;
    pt2pt_handle_t *handle = &message->handle;

    pt2pt_require_carried(MCA_PML_CALL(
        isend(&message->header, sizeof message->header + message->length, MPI_BYTE, peer->rank,
              PT2PT_TAG_BATCH, MCA_PML_BASE_SEND_STANDARD, window->comm, &handle->request)));
    pt2pt_inbox_start_standby(window);

    /* Whether a send finishes at once depends on timing. With a logger it therefore always takes a
     * step, so that a replay takes the same steps. */
    if (&ompi_request_empty == handle->request && NULL == reprise_parts.logger) {
        pt2pt_message_free(message);
        return;
    }
    message->peer = peer;
    count_sending(message, 1);
    handle->finished = on_message_sent;
    handle->stalled = NULL;
    handle->announces = false;
    pt2pt_handle_register(handle);
}

void pt2pt_message_send(pt2pt_message_t *message, pt2pt_peer_t *peer)
{
    const pt2pt_window_t *window = peer->window;
    REPRISE_ASSERT(pt2pt_engine_busy && message->length <= PT2PT_BATCH_ROOM);
    if (NULL != window->am_pml &&
        window->am_pml->am.sendi(window->comm, peer->rank, PT2PT_TAG_BATCH, &message->header,
                                 sizeof message->header + message->length)) {
        pt2pt_message_free(message);
    } else {
        start_send(message, peer);
    }
    pt2pt_counters.messages++;
}

bool pt2pt_channel_is_idle(const void *window)
{
    return 0 == ((const pt2pt_window_t *) window)->sending;
}

bool pt2pt_channel_has_sent_batches(const void *window)
{
    return pt2pt_channel_is_idle(window) ||
           (0 == ((const pt2pt_window_t *) window)->sending_batches && pt2pt_has_format(2));
}

bool pt2pt_channel_has_sent_batches_to(const void *peer)
{
    const pt2pt_peer_t *target = peer;
    return pt2pt_channel_is_idle(target->window) ||
           (0 == target->origin.sending && pt2pt_has_format(2));
}

typedef struct {
    pt2pt_handle_t handle;
    pt2pt_transfer_t transfer;
} tracked_transfer_t;

static void on_transfer_finished(pt2pt_handle_t *handle)
{
    tracked_transfer_t *tracked = REPRISE_CONTAINER_OF(handle, tracked_transfer_t, handle);
    const size_t received = handle->request->req_status._ucount;
    pt2pt_handle_retire(handle);
    tracked->transfer.finished(&tracked->transfer, received);
    free(tracked);
}

/* Returns the place for the transfer's request. */
static ompi_request_t **track_transfer(const pt2pt_transfer_t *transfer)
{
    tracked_transfer_t *tracked = reprise_must_have(malloc(sizeof *tracked));
    *tracked = (tracked_transfer_t){{.finished = on_transfer_finished}, *transfer};
    pt2pt_handle_register(&tracked->handle);
    return &tracked->handle.request;
}

void pt2pt_transfer_send(const pt2pt_transfer_t *transfer)
{
    pt2pt_require_carried(MCA_PML_CALL(
        isend(transfer->data, transfer->length, MPI_BYTE, transfer->peer->rank, transfer->tag,
              MCA_PML_BASE_SEND_STANDARD, transfer->peer->window->comm, track_transfer(transfer))));
}

void pt2pt_transfer_receive(const pt2pt_transfer_t *transfer)
{
    pt2pt_require_carried(
        MCA_PML_CALL(irecv(transfer->data, transfer->length, MPI_BYTE, transfer->peer->rank,
                           transfer->tag, transfer->peer->window->comm, track_transfer(transfer))));
}
