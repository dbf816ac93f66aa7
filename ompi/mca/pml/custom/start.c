#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/recv.h"

/* The receiver matches one packet of this size while the next is written. */
enum { RUN_SIZE = 256 };

/* No less than the credit that the sends which a start has queued have yet to spend. */
static size_t unspent;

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
        status = custom_send_buffered(request->super.req_mpi_object.comm, request->send.peer,
                                      request->send.envelope, &request->buffer);
        custom_lock();
    }
    request->super.req_status.MPI_ERROR = status;
    custom_request_finish(request);
    return status;
}

static inline custom_request_t *ours(ompi_request_t *handle)
{
    return OPAL_LIKELY(NULL != handle && OMPI_REQUEST_PML == handle->req_type)
               ? (custom_request_t *) handle
               : NULL;
}

static inline bool is_tiny_send(const custom_request_t *request)
{
    return NULL != request && CUSTOM_FOR_SEND == request->direction && request->send.is_tiny &&
           CUSTOM_IDLE == request->stage;
}

static inline bool can_share_packet(const custom_request_t *request, const custom_request_t *first)
{
    return is_tiny_send(request) && request->send.peer == first->send.peer &&
           request->send.envelope.context == first->send.envelope.context;
}

/* Writes the leading tiny sends to their ring as one packet, with no stay in a queue. Returns how
 * many, which is 0 if anything is in the way. */
static size_t send_run(size_t count, ompi_request_t **handles)
{
    const custom_request_t *first = (custom_request_t *) handles[0];
    custom_peer_t *peer = first->send.peer;
    char *room = NULL;
    if (peer->shortcut_limit <= CUSTOM_TINY ||
        peer->credit < RUN_SIZE / sizeof(custom_batch_entry_t) * custom_charge(CUSTOM_TINY) ||
        NULL == (room = custom_ring_reserve(&peer->shm.writer, RUN_SIZE))) {
        return 0;
    }

    custom_packet_t packet = {.envelope = first->send.envelope, .kind = CUSTOM_BATCH};
    size_t sent = 0;
    size_t used = 0;
    size_t charge = 0;
    for (; sent < count && can_share_packet(ours(handles[sent]), first); sent++) {
        custom_request_t *request = (custom_request_t *) handles[sent];
        const size_t length = request->buffer.length;
        const custom_batch_entry_t entry = {request->send.envelope.tag, (uint32_t) length};
        if (used + custom_batch_entry_size(length) > RUN_SIZE) {
            break;
        }
        memcpy(room + used, &entry, sizeof entry);
        custom_copy_tiny(room + used + sizeof entry, request->buffer.bytes, length);
        used += custom_batch_entry_size(length);
        charge += custom_charge(length);
        custom_request_activate(request);
        custom_request_finish(request);
    }

    packet.size = (uint32_t) used;
    custom_ring_publish(&peer->shm.writer, &packet, RUN_SIZE);
    custom_ring_prefetch_payload(&peer->shm.writer, used);
    custom_shm_notify(&peer->shm);
    peer->credit -= charge;
    peer->next_number += sent;
    custom.counters.messages_sent += sent;
    custom.counters.batched_sends += sent;
    return sent;
}

/* Sends spend credit only as they are written, so the peer's is known only after that. */
__attribute__((noinline)) static void replenish_credit(const custom_request_t *request)
{
    custom_progress_busy_peers();
    custom_collect_credit(request->send.peer, request->buffer.length);
    unspent = custom_charge(request->buffer.length);
}

/* A send that cannot go at once queues up, so that custom_progress_sends finds a peer's together.
 */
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
        unspent += custom_charge(request->buffer.length);
        if (OPAL_UNLIKELY(unspent > request->send.peer->credit)) {
            replenish_credit(request);
        }
        custom_send_enqueue(request);
        custom_mark_busy(request->send.peer);
    }
    return OMPI_SUCCESS;
}

static inline bool lingers(custom_request_t *request)
{
    return NULL != request && CUSTOM_FOR_SEND == request->direction &&
           CUSTOM_ROUTE_TCP == request->send.peer->route && custom_gather_send(request);
}

int custom_start(size_t count, ompi_request_t **handles)
{
    int result = OMPI_SUCCESS;

    custom_lock();
    for (size_t i = 0; i < count;) {
        custom_request_t *request = ours(handles[i]);
        const bool begins_run = is_tiny_send(request) && i + 1 < count &&
                                can_share_packet(ours(handles[i + 1]), request);
        const size_t sent = begins_run ? send_run(count - i, handles + i) : 0;
        if (0 == sent && NULL != request) {
            const int status = start_one(request, 1 == count);
            result = OMPI_SUCCESS == status ? result : status;
        }
        i += 0 == sent ? 1 : sent;
    }
    if (1 != count || !lingers(ours(handles[0]))) {
        custom_progress_busy_peers();
    }
    custom_unlock();
    custom_serve_rma();
    return result;
}
