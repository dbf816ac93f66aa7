#include "ompi/mca/pml/custom/request.h"

static void construct(void *record)
{
    ompi_request_t *request = record;
    OBJ_CONSTRUCT(request, ompi_request_t);
    request->req_type = OMPI_REQUEST_PML;
}

custom_pool_t custom_request_pool = {.record_size = sizeof(custom_request_t),
                                     .construct = construct};

/* Called with the lock, and drops it. */
static inline void recycle(custom_request_t *request)
{
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;

    custom_buffer_close(&request->buffer);
    OMPI_REQUEST_FINI(&request->super)
    custom_pool_give(&custom_request_pool, request);
    custom_unlock();
    if (NULL != comm) {
        OBJ_RELEASE(comm);
    }
}

__attribute__((noinline)) static int free_any(ompi_request_t **handle)
{
    custom_request_t *request = (custom_request_t *) *handle;

    *handle = MPI_REQUEST_NULL;
    custom_lock();
    if (OPAL_LIKELY(CUSTOM_IDLE == request->stage)) {
        recycle(request);
    } else {
        request->stage = CUSTOM_ABANDONED;
        custom_unlock();
    }
    return OMPI_SUCCESS;
}

/* Mostly the request is done, and nothing else goes with it. Then this calls no function. */
int custom_request_free(ompi_request_t **handle)
{
    custom_request_t *request = (custom_request_t *) *handle;
    opal_object_t *comm = (opal_object_t *) request->super.req_mpi_object.comm;

    if (OPAL_UNLIKELY(opal_using_threads() || reprise_has_threads() ||
                      CUSTOM_IDLE != request->stage || NULL != request->buffer.packer ||
                      NULL == comm || 1 == comm->obj_reference_count ||
                      MPI_UNDEFINED != request->super.req_f_to_c_index)) {
        return free_any(handle);
    }
    comm->obj_reference_count--;
    request->super.req_state = OMPI_REQUEST_INVALID;
    custom_pool_give(&custom_request_pool, request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* A send is never cancelled, which MPI allows: it completes as usual. */
int custom_request_cancel(ompi_request_t *handle, int complete)
{
    custom_request_t *request = (custom_request_t *) handle;
    (void) complete;

    custom_lock();
    if (CUSTOM_FOR_RECEIVE == request->direction && request->receive.is_posted) {
        custom_match_unpost(&request->receive.context->matcher, &request->receive.posted);
        request->receive.is_posted = false;
        handle->req_status = ompi_status_empty;
        handle->req_status._cancelled = true;
        custom_request_finish(request);
    }
    custom_unlock();
    return OMPI_SUCCESS;
}

/* Called with the lock, and drops it. */
static void end_deferred(custom_request_t *request)
{
    const bool abandoned = CUSTOM_ABANDONED == request->stage;

    reprise_list_remove(&request->link);
    request->stage = CUSTOM_IDLE;
    if (custom.comms_are_gone) {
        request->super.req_mpi_object.comm = NULL;
    }
    if (!abandoned) {
        custom_unlock();
        opal_atomic_wmb();
        ompi_request_complete(&request->super, true);
    } else if (CUSTOM_FOR_SEND == request->direction && request->send.packed) {
        void *space = request->buffer.bytes;
        reprise_bsend_pool_t *pool = request->send.pool;
        recycle(request);
        reprise_bsend_free(pool, space);
    } else {
        recycle(request);
    }
}

static int end_all_deferred(void)
{
    for (int ended = 0;; ended++) {
        custom_lock();
        if (reprise_list_is_empty(&custom.deferred)) {
            custom_unlock();
            return ended;
        }
        end_deferred(custom_request_at(custom.deferred.next));
    }
}

/* A logger sets and clears its callbacks under the lock, so they must not run beside that. */
int custom_requests_end_deferred(void)
{
    if (OPAL_LIKELY(!reprise_has_threads()) || NULL == reprise_parts.logger) {
        return end_all_deferred();
    }
    reprise_lock();
    const int ended = end_all_deferred();
    reprise_unlock();
    return ended;
}
