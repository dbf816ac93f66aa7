#include "ompi/mca/osc/pt2pt/inbox.h"

#include <stdlib.h>

#include "ompi/mca/pml/pml.h"

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/origin.h"
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

static void start_receive(ompi_request_t **request)
{
    (*request)->req_state = OMPI_REQUEST_INACTIVE;
    (*request)->req_status.MPI_SOURCE = MPI_ANY_SOURCE; /* until the match */
    pt2pt_require_carried((*request)->req_start(1, request));
}

void pt2pt_inbox_start_standby(pt2pt_window_t *window)
{
    if (!window->standby.started) {
        window->standby.started = true;
        start_receive(&window->standby.request);
        pt2pt_handle_expect(&window->recv_handle, window->standby.request);
    }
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

/* The active-message handler. With no logger and no threads, a message need not wait for a step,
 * and is read where it lies in the ring. */
static bool take_in_place(void *window, int source, const void *message, size_t size)
{
    REPRISE_ASSERT(NULL == reprise_parts.logger);
    if (pt2pt_engine_busy) {
        return false;
    }
    pt2pt_engine_busy = true;
    take(window, source, message, size);
    pt2pt_engine_busy = false;
    return true;
}

static void set_am_handler(pt2pt_window_t *window, reprise_am_handler_t *handler)
{
    if (NULL != window->am_pml) {
        window->am_pml->am.set_handler(window->recv_handle.request, handler, window);
    }
}

static pt2pt_header_t *new_recv_buffer(pt2pt_window_t *window, ompi_request_t **request)
{
    pt2pt_header_t *recv_buffer = reprise_must_have(malloc(PT2PT_BATCH_SIZE));
    pt2pt_require_carried(
        MCA_PML_CALL(irecv_init(recv_buffer, PT2PT_BATCH_SIZE, MPI_BYTE, MPI_ANY_SOURCE,
                                PT2PT_TAG_BATCH, window->comm, request)));
    return recv_buffer;
}

/* It would let a message pass those that are set aside. */
static void update_am_handler(pt2pt_window_t *window)
{
    set_am_handler(window, reprise_list_is_empty(&window->set_aside) ? take_in_place : NULL);
}

/* The standby becomes the receive that is watched, and this inactive one the standby. */
static void rotate_receives(pt2pt_window_t *window, ompi_request_t *request,
                            pt2pt_header_t *recv_buffer)
{
    pt2pt_inbox_start_standby(window);
    window->recv_handle.request = window->standby.request;
    window->recv_buffer = window->standby.recv_buffer;
    window->standby.request = request;
    window->standby.recv_buffer = recv_buffer;
    window->standby.started = false;
    update_am_handler(window);
}

/* A sender can leave MPI when only a part of its message is out. That message is then set aside
 * with its receive, so that other senders are served. Later ones of the same sender join it. */
typedef struct {
    pt2pt_handle_t handle; /* without a request once the message is whole */
    pt2pt_window_t *window;
    reprise_list_t link;
    int source;
    size_t size;
    pt2pt_header_t *message;
} aside_t;

static aside_t *aside_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, aside_t, link);
}

static bool has_set_aside(pt2pt_window_t *window, int source)
{
    REPRISE_LIST_FOREACH (link, &window->set_aside) {
        if (source == aside_at(link)->source) {
            return true;
        }
    }
    return false;
}

static void drop_aside(aside_t *aside)
{
    reprise_list_remove(&aside->link);
    free(aside->message);
    free(aside);
}

/* Takes the sender's messages, up to the first that is not whole. */
static void take_set_aside(pt2pt_window_t *window, int source)
{
    REPRISE_LIST_FOREACH (link, &window->set_aside) {
        aside_t *aside = aside_at(link);
        if (source != aside->source) {
            continue;
        }
        if (MPI_REQUEST_NULL != aside->handle.request) {
            return;
        }
        take(window, source, aside->message, aside->size);
        drop_aside(aside);
    }
    update_am_handler(window);
}

static void on_aside_arrived(pt2pt_handle_t *handle)
{
    aside_t *aside = REPRISE_CONTAINER_OF(handle, aside_t, handle);
    aside->size = handle->request->req_status._ucount;
    pt2pt_handle_retire(handle);
    take_set_aside(aside->window, aside->source);
}

static aside_t *set_aside(pt2pt_window_t *window, int source, ompi_request_t *request,
                          pt2pt_header_t *message, size_t size)
{
    aside_t *aside = reprise_must_have(malloc(sizeof *aside));
    *aside = (aside_t){.handle = {.request = request, .finished = on_aside_arrived},
                       .window = window,
                       .source = source,
                       .size = size,
                       .message = message};
    reprise_list_append(&window->set_aside, &aside->link);
    return aside;
}

static void on_message_stalled(pt2pt_handle_t *handle, int source)
{
    pt2pt_window_t *window = REPRISE_CONTAINER_OF(handle, pt2pt_window_t, recv_handle);
    ompi_request_t *request = NULL;
    pt2pt_header_t *recv_buffer = new_recv_buffer(window, &request);

    pt2pt_handle_register(
        &set_aside(window, source, handle->request, window->recv_buffer, 0)->handle);
    rotate_receives(window, request, recv_buffer);
}

static void on_message_arrived(pt2pt_handle_t *handle)
{
    pt2pt_window_t *window = REPRISE_CONTAINER_OF(handle, pt2pt_window_t, recv_handle);
    const int source = handle->request->req_status.MPI_SOURCE;
    const size_t size = handle->request->req_status._ucount;

    pt2pt_require_carried(handle->request->req_status.MPI_ERROR);
    if (OPAL_UNLIKELY(has_set_aside(window, source))) {
        set_aside(window, source, MPI_REQUEST_NULL,
                  memcpy(reprise_must_have(malloc(size)), window->recv_buffer, size), size);
    } else {
        take(window, source, window->recv_buffer, size);
    }
    rotate_receives(window, handle->request, window->recv_buffer);
}

void pt2pt_inbox_open(pt2pt_window_t *window)
{
    pt2pt_handle_t *handle = &window->recv_handle;
    window->recv_buffer = new_recv_buffer(window, &handle->request);
    window->standby.recv_buffer = new_recv_buffer(window, &window->standby.request);
    window->standby.started = false;
    reprise_list_init(&window->set_aside);
    start_receive(&handle->request);
    handle->finished = on_message_arrived;
    handle->stalled = on_message_stalled;
    handle->announces = NULL != reprise_parts.logger;
    pt2pt_handle_register(handle);
    pt2pt_handle_expect(handle, handle->request);
    window->am_pml = NULL == reprise_parts.logger ? reprise_parts.pml : NULL;
    set_am_handler(window, take_in_place);
}

static void close_recv_buffer(pt2pt_header_t *recv_buffer, ompi_request_t **request, bool started)
{
    if (started) {
        ompi_request_cancel(*request);
    }
    ompi_request_free(request);
    free(recv_buffer);
}

void pt2pt_inbox_close(pt2pt_window_t *window)
{
    set_am_handler(window, NULL);
    pt2pt_handle_unregister(&window->recv_handle);
    close_recv_buffer(window->recv_buffer, &window->recv_handle.request, true);
    close_recv_buffer(window->standby.recv_buffer, &window->standby.request,
                      window->standby.started);

    /* Only MPI_Finalize can find any, in a window that the program has left in use. */
    REPRISE_LIST_FOREACH (link, &window->set_aside) {
        aside_t *aside = aside_at(link);
        if (MPI_REQUEST_NULL != aside->handle.request) {
            pt2pt_handle_unregister(&aside->handle);
            ompi_request_free(&aside->handle.request);
            aside->message = NULL; /* the PML may yet write to it */
        }
        drop_aside(aside);
    }
}
