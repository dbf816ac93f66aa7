#include "ompi/mca/pml/custom/start.h"

#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/recv.h"
#include "ompi/mca/pml/custom/send.h"

static inline bool try_shortcut(custom_request_t *request)
{
    return 0 == request->send.flags &&
           custom_send_at_once(request->send.peer, request->send.envelope, &request->buffer);
}

/* MPI_Startall ignores what we return, so the request carries any error too. */
static int start_buffered(custom_request_t *request)
{
    int status = OMPI_SUCCESS;
    if (!try_shortcut(request)) {
        custom_unlock();
        status = custom_send_buffered(request->send.peer, request->send.envelope, &request->buffer);
        custom_lock();
    }
    request->super.req_status.MPI_ERROR = status;
    custom_request_finish(request);
    return status;
}

/* Sends only queue up, so that the pump finds all of one peer's together and batches them. */
static inline int start_one(custom_request_t *request, bool alone)
{
    if (OPAL_UNLIKELY(CUSTOM_IDLE != request->stage)) {
        return MPI_ERR_REQUEST;
    }
    custom_request_activate(request);
    custom_buffer_rewind(&request->buffer);

    if (CUSTOM_FOR_RECEIVE == request->direction) {
        custom_receive_post(request);
    } else if (OPAL_UNLIKELY(request->send.buffered)) {
        return start_buffered(request);
    } else if (alone && try_shortcut(request)) {
        custom_request_finish(request);
    } else {
        custom_send_enqueue(request);
        custom_mark_busy(request->send.peer);
    }
    return OMPI_SUCCESS;
}

int custom_start(size_t count, ompi_request_t **handles)
{
    int result = OMPI_SUCCESS;

    custom_lock();
    for (size_t i = 0; i < count; i++) {
        if (OPAL_LIKELY(NULL != handles[i] && OMPI_REQUEST_PML == handles[i]->req_type)) {
            const int status = start_one((custom_request_t *) handles[i], 1 == count);
            result = OMPI_SUCCESS == status ? result : status;
        }
    }
    custom_pump_busy_peers();
    custom_unlock();
    custom_serve_agent();
    return result;
}
