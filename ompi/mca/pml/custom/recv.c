#include "ompi/mca/pml/custom/recv.h"

#include "ompi/mca/pml/custom/pml_custom.h"
#include "ompi/mca/pml/custom/progress.h"

_Static_assert(CUSTOM_ANY == MPI_ANY_SOURCE, "the matcher takes MPI's wildcards as they are");
_Static_assert(CUSTOM_ANY == MPI_ANY_TAG, "the matcher takes MPI's wildcards as they are");

static inline void prepare(custom_request_t *request, void *address, size_t count,
                           ompi_datatype_t *datatype, int source, int tag,
                           const ompi_communicator_t *comm)
{
    custom_buffer_open(&request->buffer, address, count, datatype, CUSTOM_FOR_RECEIVE);
    request->receive.context = comm->c_pml_comm;
    request->receive.key = custom_match_prepare(&comm->c_pml_comm->matcher, source, tag);
}

static inline int finish_blocking(custom_request_t *request, ompi_status_public_t *status)
{
    custom_wait_and_serve_rma(&request->super);
    custom_buffer_close(&request->buffer);
    if (MPI_STATUS_IGNORE != status) {
        OMPI_COPY_STATUS(status, request->super.req_status, false)
    }
    return request->super.req_status.MPI_ERROR;
}

int custom_recv(void *address, size_t count, ompi_datatype_t *datatype, int source, int tag,
                ompi_communicator_t *comm, ompi_status_public_t *status)
{
    custom_request_t request;

    ompi_communicator_t *held = custom_comm_hold(comm);
    custom_lock();
    prepare(&request, address, count, datatype, source, tag, comm);
    custom_request_activate_blocking(&request, CUSTOM_FOR_RECEIVE);
    custom_receive_post(&request);
    custom_unlock();

    const int result = finish_blocking(&request, status);
    custom_comm_let_go(held);
    return result;
}

__attribute__((noinline)) static int irecv_any(void *address, size_t count,
                                               ompi_datatype_t *datatype, int source, int tag,
                                               ompi_communicator_t *comm, ompi_request_t **handle)
{
    custom_lock();
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_RECEIVE, false);
    *handle = &request->super;
    prepare(request, address, count, datatype, source, tag, comm);
    custom_request_activate(request);
    custom_receive_post(request);
    custom_unlock();
    return OMPI_SUCCESS;
}

/* The commonest receive calls no function, and so saves no registers. */
int custom_irecv(void *address, size_t count, ompi_datatype_t *datatype, int source, int tag,
                 ompi_communicator_t *comm, ompi_request_t **handle)
{
    custom_context_t *context = comm->c_pml_comm;
    custom_buffer_t buffer;

    if (OPAL_UNLIKELY(reprise_has_threads() ||
                      !custom_match_is_plain(&context->matcher, source, tag) ||
                      !custom_buffer_describe(&buffer, address, count, datatype) ||
                      custom_pool_is_empty(&custom_request_pool))) {
        return irecv_any(address, count, datatype, source, tag, comm, handle);
    }
    REPRISE_ASSERT(0 == custom.watch_token);
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_RECEIVE, false);
    custom_receive_t *receive = &request->receive;

    *handle = &request->super;
    request->buffer = buffer;
    custom_request_activate(request);
    receive->context = context;
    receive->key = receive->posted.entry.key = custom_match_key(source, tag);
    receive->watch_token = 0;
    receive->is_posted = true;
    custom_match_post_plain(&context->matcher, &receive->posted);
    return OMPI_SUCCESS;
}

int custom_irecv_init(void *address, size_t count, ompi_datatype_t *datatype, int source, int tag,
                      ompi_communicator_t *comm, ompi_request_t **handle)
{
    custom_lock();
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_RECEIVE, true);
    prepare(request, address, count, datatype, source, tag, comm);
    request->receive.is_posted = false;
    request->super.req_start = custom_start;
    request->super.req_status = ompi_status_empty;
    custom_unlock();
    *handle = &request->super;
    return OMPI_SUCCESS;
}

/* Called with the lock, and drops it. */
static void receive_probed(custom_request_t *request, void *address, size_t count,
                           ompi_datatype_t *datatype, ompi_message_t **handle)
{
    ompi_message_t *message = *handle;

    custom_buffer_open(&request->buffer, address, count, datatype, CUSTOM_FOR_RECEIVE);
    request->receive.context = message->comm->c_pml_comm;
    request->receive.watch_token = 0;
    custom_message_deliver(message->req_ptr, request);
    custom_unlock();

    *handle = MPI_MESSAGE_NULL;
    custom_probe_release(message);
}

int custom_mrecv(void *address, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                 ompi_status_public_t *status)
{
    custom_request_t request;

    custom_lock();
    custom_request_activate_blocking(&request, CUSTOM_FOR_RECEIVE);
    receive_probed(&request, address, count, datatype, message);
    return finish_blocking(&request, status);
}

int custom_imrecv(void *address, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                  ompi_request_t **handle)
{
    custom_lock();
    custom_request_t *request = custom_request_new((*message)->comm, CUSTOM_FOR_RECEIVE, false);
    *handle = &request->super;
    custom_request_activate(request);
    receive_probed(request, address, count, datatype, message);
    custom_serve_rma();
    return OMPI_SUCCESS;
}

/* It only counts while there is no array. */
static void add_posted(custom_index_entry_t *entry, void *argument)
{
    custom_posted_list_t *posted = argument;

    if (NULL != posted->requests) {
        posted->requests[posted->count] =
            REPRISE_CONTAINER_OF(entry, custom_request_t, receive.posted.entry);
    }
    posted->count++;
}

static void add_all_posted(custom_posted_list_t *posted)
{
    posted->count = 0;
    REPRISE_LIST_FOREACH (link, custom_contexts()) {
        const custom_context_t *context = REPRISE_CONTAINER_OF(link, custom_context_t, all);
        custom_index_visit(&context->matcher.posted, add_posted, posted);
    }
}

static int by_posting(const void *left, const void *right)
{
    const uint64_t first = (*(custom_request_t *const *) left)->receive.posted.posting_number;
    const uint64_t second = (*(custom_request_t *const *) right)->receive.posted.posting_number;
    return (first > second) - (first < second);
}

custom_posted_list_t custom_list_posted(void)
{
    custom_posted_list_t posted = {0};

    add_all_posted(&posted);
    posted.requests = (custom_request_t **) reprise_must_have(
        calloc(posted.count + 1, sizeof(custom_request_t *)));
    add_all_posted(&posted);
    qsort((void *) posted.requests, posted.count, sizeof(custom_request_t *), by_posting);
    return posted;
}
