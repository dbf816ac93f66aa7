#include "ompi/mca/osc/pt2pt/channel.h"

#include <stdlib.h>

#include "ompi/mca/pml/pml.h"

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/component.h"
#include "ompi/mca/osc/pt2pt/origin.h"
#include "ompi/mca/osc/pt2pt/target.h"

enum { MOST_SPARES = 32 };

static pt2pt_message_t *spares;
static size_t spare_count;

/* A lost message would leave a window half updated, with no call to report that to. */
static void require(int status)
{
    if (OMPI_SUCCESS != status) {
        reprise_fatal("the PML failed to carry a one-sided message (error %d). Check that every "
                      "process of the window is alive and reachable with the chosen BTLs.",
                      status);
    }
}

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

static void post(ompi_request_t **request)
{
    (*request)->req_state = OMPI_REQUEST_INACTIVE;
    require((*request)->req_start(1, request));
}

static void post_standby(pt2pt_window_t *window)
{
    if (!window->standby.posted) {
        window->standby.posted = true;
        post(&window->standby.request);
    }
}

static void retire(pt2pt_watch_t *watch)
{
    require(watch->request->req_status.MPI_ERROR);
    pt2pt_watch_end(watch);
    ompi_request_free(&watch->request);
}

static void on_message_sent(pt2pt_watch_t *watch)
{
    pt2pt_message_t *message = REPRISE_CONTAINER_OF(watch, pt2pt_message_t, watch);
    retire(watch);
    message->window->sending--;
    pt2pt_message_free(message);
}

__attribute__((noinline)) static void start_send(pt2pt_message_t *message, pt2pt_peer_t *peer)
{
    pt2pt_window_t *window = peer->window;
    pt2pt_watch_t *watch = &message->watch;

    require(MCA_PML_CALL(isend(&message->header, sizeof message->header + message->length, MPI_BYTE,
                               peer->rank, PT2PT_TAG_BATCH, MCA_PML_BASE_SEND_STANDARD,
                               window->comm, &watch->request)));
    post_standby(window);

    /* Whether a send finishes at once is chance, which a logger must see as a step. */
    if (&ompi_request_empty == watch->request && NULL == reprise_parts.logger) {
        pt2pt_message_free(message);
        return;
    }
    message->window = window;
    window->sending++;
    watch->finished = on_message_sent;
    pt2pt_watch_begin(watch);
}

void pt2pt_message_send(pt2pt_message_t *message, pt2pt_peer_t *peer)
{
    const pt2pt_window_t *window = peer->window;
    if (NULL != window->express &&
        window->express->am.sendi(window->comm, peer->rank, PT2PT_TAG_BATCH, &message->header,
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

typedef struct {
    pt2pt_watch_t watch;
    pt2pt_transfer_t transfer;
} watched_transfer_t;

static void on_transfer_finished(pt2pt_watch_t *watch)
{
    watched_transfer_t *watched = REPRISE_CONTAINER_OF(watch, watched_transfer_t, watch);
    const size_t received = watch->request->req_status._ucount;
    retire(watch);
    watched->transfer.finished(&watched->transfer, received);
    free(watched);
}

/* Returns the place for the transfer's request. */
static ompi_request_t **watch_transfer(const pt2pt_transfer_t *transfer)
{
    watched_transfer_t *watched = reprise_must_have(malloc(sizeof *watched));
    *watched = (watched_transfer_t){{.finished = on_transfer_finished}, *transfer};
    pt2pt_watch_begin(&watched->watch);
    return &watched->watch.request;
}

void pt2pt_transfer_send(const pt2pt_transfer_t *transfer)
{
    require(MCA_PML_CALL(isend(transfer->data, transfer->length, MPI_BYTE, transfer->peer->rank,
                               transfer->tag, MCA_PML_BASE_SEND_STANDARD,
                               transfer->peer->window->comm, watch_transfer(transfer))));
}

void pt2pt_transfer_receive(const pt2pt_transfer_t *transfer)
{
    require(
        MCA_PML_CALL(irecv(transfer->data, transfer->length, MPI_BYTE, transfer->peer->rank,
                           transfer->tag, transfer->peer->window->comm, watch_transfer(transfer))));
}

static void take(pt2pt_window_t *window, int source, const pt2pt_header_t *message, size_t size)
{
    pt2pt_peer_t *peer = pt2pt_peer(window, source);
    if (0 != (message->flags & PT2PT_REPLY)) {
        pt2pt_origin_take_reply(peer, message, size - sizeof *message);
    } else {
        pt2pt_target_take_batch(peer, message, size - sizeof *message);
    }
}

/* With no logger and no threads, a message need not wait for a step. */
static bool take_lent(void *window, int source, const void *message, size_t size)
{
    if (pt2pt_agent_busy) {
        return false;
    }
    pt2pt_agent_busy = true;
    take(window, source, message, size);
    pt2pt_agent_busy = false;
    return true;
}

static void tap_inbox(pt2pt_window_t *window, reprise_am_handler_t *tap)
{
    if (NULL != window->express) {
        window->express->am.set_handler(window->inbox_watch.request, tap, window);
    }
}

static void on_message_arrived(pt2pt_watch_t *watch)
{
    pt2pt_window_t *window = REPRISE_CONTAINER_OF(watch, pt2pt_window_t, inbox_watch);
    ompi_request_t *request = watch->request;
    pt2pt_header_t *message = window->inbox;
    require(request->req_status.MPI_ERROR);
    take(window, request->req_status.MPI_SOURCE, message, request->req_status._ucount);

    post_standby(window);
    watch->request = window->standby.request;
    window->inbox = window->standby.inbox;
    window->standby.request = request;
    window->standby.inbox = message;
    window->standby.posted = false;
    tap_inbox(window, take_lent);
}

static pt2pt_header_t *new_inbox(pt2pt_window_t *window, ompi_request_t **request)
{
    pt2pt_header_t *inbox = reprise_must_have(malloc(PT2PT_BATCH_SIZE));
    require(MCA_PML_CALL(irecv_init(inbox, PT2PT_BATCH_SIZE, MPI_BYTE, MPI_ANY_SOURCE,
                                    PT2PT_TAG_BATCH, window->comm, request)));
    return inbox;
}

void pt2pt_channel_open(pt2pt_window_t *window)
{
    pt2pt_watch_t *watch = &window->inbox_watch;
    window->inbox = new_inbox(window, &watch->request);
    window->standby.inbox = new_inbox(window, &window->standby.request);
    window->standby.posted = false;
    post(&watch->request);
    watch->finished = on_message_arrived;
    pt2pt_watch_begin(watch);
    window->express = NULL == reprise_parts.logger ? reprise_parts.pml : NULL;
    tap_inbox(window, take_lent);
}

static void close_inbox(pt2pt_header_t *inbox, ompi_request_t **request, bool posted)
{
    if (posted) {
        ompi_request_cancel(*request);
    }
    ompi_request_free(request);
    free(inbox);
}

void pt2pt_channel_close(pt2pt_window_t *window)
{
    tap_inbox(window, NULL);
    pt2pt_watch_end(&window->inbox_watch);
    close_inbox(window->inbox, &window->inbox_watch.request, true);
    close_inbox(window->standby.inbox, &window->standby.request, window->standby.posted);
}
