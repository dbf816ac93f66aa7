#include "ompi/mca/pml/custom/send.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/start.h"

__attribute__((always_inline)) static inline bool
try_shortcut(const void *address, size_t count, const ompi_datatype_t *datatype, int destination,
             int tag, mca_pml_base_send_mode_t mode, const ompi_communicator_t *comm)
{
    custom_buffer_t buffer;
    if (MCA_PML_BASE_SEND_SYNCHRONOUS == mode ||
        !custom_buffer_describe(&buffer, address, count, datatype)) {
        return false;
    }
    custom_lock();
    custom_peer_t *peer = comm->c_pml_comm->peers[destination];
    const bool sent = NULL != peer && custom_send_shortcut(peer, custom_envelope(comm, tag),
                                                           buffer.bytes, buffer.length);
    custom_unlock();
    return sent;
}

static void prepare(custom_request_t *request, const void *address, size_t count,
                    ompi_datatype_t *datatype, int destination, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    custom_buffer_open(&request->buffer, address, count, datatype, CUSTOM_FOR_SEND);
    custom_send_prepare(request, custom_context_peer(comm->c_pml_comm, destination),
                        custom_envelope(comm, tag), MCA_PML_BASE_SEND_SYNCHRONOUS == mode);
}

static void fire(custom_request_t *request)
{
    /* A rank that only sends would never see the credit that has come back. */
    if (request->send.peer->credit < CUSTOM_CREDIT_LUMP) {
        custom_read_rings(CUSTOM_READ_MANY);
    }
    custom_send_enqueue(request);
    custom_pump(request->send.peer);
}

int custom_send_buffered(custom_peer_t *peer, custom_envelope_t envelope, custom_buffer_t *buffer)
{
    void *space = NULL;
    if (0 != buffer->length) {
        /* A failure runs progress, which may free what earlier sends held. */
        space = mca_pml_base_bsend_request_alloc_buf(buffer->length);
        if (NULL == space &&
            NULL == (space = mca_pml_base_bsend_request_alloc_buf(buffer->length))) {
            return MPI_ERR_BUFFER;
        }
        custom_buffer_read(buffer, 0, space, buffer->length);
    }

    custom_lock();
    custom_request_t *copy = custom_request_new(NULL, CUSTOM_FOR_SEND, false);
    copy->buffer = (custom_buffer_t){.bytes = space, .length = buffer->length};
    custom_send_prepare(copy, peer, envelope, false);
    copy->send.packed = NULL != space;
    copy->stage = CUSTOM_ABANDONED;
    fire(copy);
    custom_unlock();
    custom_requests_end_deferred();
    return OMPI_SUCCESS;
}

static int bsend(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                 int tag, ompi_communicator_t *comm)
{
    custom_buffer_t buffer;

    custom_lock();
    custom_peer_t *peer = custom_context_peer(comm->c_pml_comm, destination);
    custom_unlock();
    custom_buffer_open(&buffer, address, count, datatype, CUSTOM_FOR_SEND);
    const int status = custom_send_buffered(peer, custom_envelope(comm, tag), &buffer);
    custom_buffer_close(&buffer);
    return status;
}

__attribute__((noinline)) static int send_by_request(const void *address, size_t count,
                                                     ompi_datatype_t *datatype, int destination,
                                                     int tag, mca_pml_base_send_mode_t mode,
                                                     ompi_communicator_t *comm)
{
    custom_request_t request;

    if (MCA_PML_BASE_SEND_BUFFERED == mode) {
        return bsend(address, count, datatype, destination, tag, comm);
    }
    custom_lock();
    prepare(&request, address, count, datatype, destination, tag, mode, comm);
    custom_request_activate_blocking(&request, CUSTOM_FOR_SEND);
    fire(&request);
    custom_unlock();
    custom_wait_for(&request.super);
    custom_buffer_close(&request.buffer);
    return OMPI_SUCCESS;
}

int custom_send(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    int status = OMPI_SUCCESS;
    if (!try_shortcut(address, count, datatype, destination, tag, mode, comm)) {
        status = send_by_request(address, count, datatype, destination, tag, mode, comm);
    }
    custom_serve_agent();
    return status;
}

__attribute__((noinline)) static int isend_by_request(const void *address, size_t count,
                                                      ompi_datatype_t *datatype, int destination,
                                                      int tag, mca_pml_base_send_mode_t mode,
                                                      ompi_communicator_t *comm,
                                                      ompi_request_t **handle)
{
    if (MCA_PML_BASE_SEND_BUFFERED == mode) {
        return bsend(address, count, datatype, destination, tag, comm);
    }
    custom_lock();
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_SEND, false);
    prepare(request, address, count, datatype, destination, tag, mode, comm);
    custom_request_activate(request);
    fire(request);
    custom_unlock();
    *handle = &request->super;
    return OMPI_SUCCESS;
}

int custom_isend(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                 int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                 ompi_request_t **handle)
{
    int status = OMPI_SUCCESS;

    *handle = &ompi_request_empty;
    if (!try_shortcut(address, count, datatype, destination, tag, mode, comm)) {
        status = isend_by_request(address, count, datatype, destination, tag, mode, comm, handle);
    }
    custom_serve_agent();
    return status;
}

int custom_isend_init(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                      int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **handle)
{
    custom_lock();
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_SEND, true);
    prepare(request, address, count, datatype, destination, tag, mode, comm);
    request->send.buffered = MCA_PML_BASE_SEND_BUFFERED == mode;
    request->super.req_start = custom_start;
    request->super.req_status = ompi_status_empty;
    custom_unlock();
    *handle = &request->super;
    return OMPI_SUCCESS;
}
