#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/tcp.h"

_Static_assert(CUSTOM_POOL_FOOTPRINT(sizeof(custom_message_t)) + CUSTOM_SPARE_OVERHEAD <=
                   CUSTOM_MESSAGE_CHARGE,
               "credit must cover all that the receiver holds of a message");

/* The commonest send, in a form that lets the compiler save no registers. Returns the peer, if it
 * was sent. */
__attribute__((always_inline)) static inline custom_peer_t *
try_tiny(const void *address, size_t count, const ompi_datatype_t *datatype, int destination,
         int tag, mca_pml_base_send_mode_t mode, const ompi_communicator_t *comm)
{
    custom_buffer_t buffer;
    if (reprise_has_threads() || MCA_PML_BASE_SEND_SYNCHRONOUS == mode ||
        !custom_buffer_describe(&buffer, address, count, datatype)) {
        return NULL;
    }
    custom_peer_t *peer = comm->c_pml_comm->peers[destination];
    return NULL != peer &&
                   custom_send_shortcut(peer, custom_envelope(comm, tag), &buffer, CUSTOM_TINY)
               ? peer
               : NULL;
}

__attribute__((noinline)) static int follow_up(custom_peer_t *peer)
{
    custom_shm_notify(&peer->shm);
    custom_serve_rma();
    return OMPI_SUCCESS;
}

static inline int after_tiny(custom_peer_t *peer)
{
    return custom_shm_needs_doorbell(&peer->shm) || NULL != reprise_parts.rma_engine
               ? follow_up(peer)
               : OMPI_SUCCESS;
}

/* Returns whether anything came. */
static bool poll_route(const custom_peer_t *peer)
{
    const uint64_t moved = custom_traffic.moved;
    /* The peer may answer through a ring even if we cannot write to one. */
    const int packets = custom_read_rings(CUSTOM_READ_MANY);

    if (CUSTOM_ROUTE_TCP == peer->route) {
        (void) custom_tcp_progress();
    } else if (CUSTOM_ROUTE_BTL == peer->route && !custom.in_am_handler) {
        custom_unlock();
        opal_progress();
        custom_lock();
    }
    return 0 != packets || moved != custom_traffic.moved;
}

void custom_collect_credit(custom_peer_t *peer, size_t length)
{
    /* Enough to empty a ring, in which the credit may be behind other packets. */
    enum { MOST_POLLS = 8 };
    const size_t charge = length <= custom.parameters.eager_limit ? custom_charge(length) : 0;

    /* It looks early, since sends that wait for room have yet to spend theirs. */
    if (peer->credit >= CUSTOM_CREDIT_LUMP && peer->credit >= charge) {
        return;
    }
    for (int polls = 1; poll_route(peer) && peer->credit < charge && polls < MOST_POLLS; polls++) {
    }
}

static void submit(custom_request_t *request, bool may_linger)
{
    custom_collect_credit(request->send.peer, request->buffer.length);
    custom_send_enqueue(request);
    if (CUSTOM_ROUTE_TCP != request->send.peer->route || !may_linger ||
        !custom_gather_send(request)) {
        custom_progress_sends(request->send.peer);
    }
}

int custom_send_buffered(ompi_communicator_t *comm, custom_peer_t *peer, custom_envelope_t envelope,
                         custom_buffer_t *buffer)
{
    void *space = NULL;
    if (0 != buffer->length) {
        /* A failure runs progress, which may free what earlier sends held. */
        space = reprise_bsend_alloc(comm, buffer->length);
        if (NULL == space && NULL == (space = reprise_bsend_alloc(comm, buffer->length))) {
            return MPI_ERR_BUFFER;
        }
        custom_buffer_read(buffer, 0, space, buffer->length);
    }

    custom_lock();
    custom_request_t *copy = custom_request_new(NULL, CUSTOM_FOR_SEND, false);
    copy->buffer = (custom_buffer_t){.bytes = space, .length = buffer->length};
    custom_send_prepare(copy, peer, envelope, false);
    copy->send.packed = NULL != space;
    copy->send.pool = reprise_bsend_pool(comm);
    copy->stage = CUSTOM_ABANDONED;
    submit(copy, true);
    custom_unlock();
    custom_requests_end_deferred();
    return OMPI_SUCCESS;
}

/* Sends with no request of the caller's, if the mode and the moment allow. Called with the lock,
 * and drops it if it returns true. */
static inline bool send_without_request(ompi_communicator_t *comm, custom_peer_t *peer,
                                        custom_envelope_t envelope, custom_buffer_t *buffer,
                                        mca_pml_base_send_mode_t mode, int *status)
{
    const bool sent =
        MCA_PML_BASE_SEND_SYNCHRONOUS != mode && custom_send_at_once(peer, envelope, buffer);
    if (!sent && MCA_PML_BASE_SEND_BUFFERED != mode) {
        return false;
    }
    custom_unlock();
    if (!sent) {
        *status = custom_send_buffered(comm, peer, envelope, buffer);
        custom_buffer_close(buffer);
    }
    return true;
}

/* It blocks if `handle` is NULL. */
__attribute__((noinline)) static int send_any(const void *address, size_t count,
                                              ompi_datatype_t *datatype, int destination, int tag,
                                              mca_pml_base_send_mode_t mode,
                                              ompi_communicator_t *comm, ompi_request_t **handle)
{
    const custom_envelope_t envelope = custom_envelope(comm, tag);
    int status = OMPI_SUCCESS;
    custom_request_t own;

    custom_buffer_open(&own.buffer, address, count, datatype, CUSTOM_FOR_SEND);
    custom_lock();
    custom_peer_t *peer = custom_context_peer(comm->c_pml_comm, destination);
    if (!send_without_request(comm, peer, envelope, &own.buffer, mode, &status)) {
        custom_request_t *request = &own;
        if (NULL == handle) {
            custom_request_activate_blocking(request, CUSTOM_FOR_SEND);
        } else {
            request = custom_request_new(comm, CUSTOM_FOR_SEND, false);
            request->buffer = own.buffer;
            custom_request_activate(request);
            *handle = &request->super;
        }
        custom_send_prepare(request, peer, envelope, MCA_PML_BASE_SEND_SYNCHRONOUS == mode);
        submit(request, NULL != handle);
        custom_unlock();
        if (NULL == handle) {
            custom_wait_for(&own.super);
            custom_buffer_close(&own.buffer);
        }
    }
    custom_serve_rma();
    return status;
}

__attribute__((noinline)) static int send_blocking(const void *address, size_t count,
                                                   ompi_datatype_t *datatype, int destination,
                                                   int tag, mca_pml_base_send_mode_t mode,
                                                   ompi_communicator_t *comm)
{
    return send_any(address, count, datatype, destination, tag, mode, comm, NULL);
}

int custom_send(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    custom_peer_t *peer = try_tiny(address, count, datatype, destination, tag, mode, comm);
    return NULL != peer ? after_tiny(peer)
                        : send_blocking(address, count, datatype, destination, tag, mode, comm);
}

int custom_isend(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                 int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                 ompi_request_t **handle)
{
    *handle = &ompi_request_empty;
    custom_peer_t *peer = try_tiny(address, count, datatype, destination, tag, mode, comm);
    return NULL != peer ? after_tiny(peer)
                        : send_any(address, count, datatype, destination, tag, mode, comm, handle);
}

int custom_isend_init(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                      int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **handle)
{
    custom_lock();
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_SEND, true);
    custom_buffer_open(&request->buffer, address, count, datatype, CUSTOM_FOR_SEND);
    custom_send_prepare(request, custom_context_peer(comm->c_pml_comm, destination),
                        custom_envelope(comm, tag), MCA_PML_BASE_SEND_SYNCHRONOUS == mode);
    request->send.buffered = MCA_PML_BASE_SEND_BUFFERED == mode;
    request->send.is_tiny = 0 == request->send.flags && !request->send.buffered &&
                            NULL == request->buffer.packer && request->buffer.length <= CUSTOM_TINY;
    request->super.req_start = custom_start;
    request->super.req_status = ompi_status_empty;
    custom_unlock();
    *handle = &request->super;
    return OMPI_SUCCESS;
}
