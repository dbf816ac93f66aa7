#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include <stdatomic.h>

#include "opal/class/opal_hash_table.h"

#include "lib/base/list.h"
#include "ompi/mca/common/reprise/compat_partitions.h"
#include "ompi/mca/common/reprise/refusal.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

_Static_assert(EVENT_PARTITIONED_BASE<MCA_COLL_BASE_TAG_NEIGHBOR_END &&
                                      EVENT_PARTITIONED_BASE -
                                          EVENT_PARTITIONED_TAGS * EVENT_PARTITIONED_SLOTS>
                   TAG_WATCHDOG,
               "these tags are nobody else's");

/* Requests with one envelope are matched in the order in which they were made, however they are
 * started. So both sides number them, and each number has its own tag on the wire. */
typedef struct {
    uint64_t context;
    int32_t rank;
    int32_t tag;
    uint64_t is_send;
} envelope_t;

typedef struct {
    envelope_t envelope;
    const ompi_communicator_t *comm;
    uint64_t made;
    reprise_list_t requests; /* those that exist, oldest first */
    reprise_list_t link;
} envelope_queue_t;

typedef struct {
    ompi_request_t super;
    transfer_t transfer; /* with the program's tag */
    bool is_send;
    uint64_t number; /* among those with its envelope */
    reprise_list_t link;
    ompi_request_t *message; /* of the latest start */

    /* Threads may mark partitions at once: only the last one calls the logger. */
    size_t partitions;
    atomic_size_t unready;
    atomic_bool is_ready[];
} partitioned_t;

static opal_hash_table_t *queues;
static reprise_list_t all_queues = {&all_queues, &all_queues};

static envelope_queue_t *queue_of(const partitioned_t *request)
{
    if (NULL == queues) {
        queues = reprise_must_have(OBJ_NEW(opal_hash_table_t));
        opal_hash_table_init(queues, 64);
    }

    const transfer_t *transfer = &request->transfer;
    const envelope_t key = {comms_context_of(transfer->comm), transfer->rank, transfer->tag,
                            request->is_send};
    envelope_queue_t *queue = NULL;
    if (OPAL_SUCCESS != opal_hash_table_get_value_ptr(queues, &key, sizeof key, (void **) &queue)) {
        queue = reprise_must_have(calloc(1, sizeof *queue));
        queue->envelope = key;
        queue->comm = transfer->comm;
        reprise_list_init(&queue->requests);
        reprise_list_append(&all_queues, &queue->link);
        if (OPAL_SUCCESS != opal_hash_table_set_value_ptr(queues, &key, sizeof key, queue)) {
            reprise_out_of_memory();
        }
    }
    return queue;
}

void partitions_forget(const ompi_communicator_t *comm)
{
    REPRISE_LIST_FOREACH (link, &all_queues) {
        envelope_queue_t *queue = REPRISE_CONTAINER_OF(link, envelope_queue_t, link);
        /* MPI_Finalize deletes a communicator whatever requests it has. */
        if (comm == queue->comm && reprise_list_is_empty(&queue->requests)) {
            (void) opal_hash_table_remove_value_ptr(queues, &queue->envelope, sizeof(envelope_t));
            reprise_list_remove(link);
            free(queue);
        }
    }
}

_Static_assert(1048576 == EVENT_PARTITIONED_TAGS && 1000 == EVENT_PARTITIONED_SLOTS,
               "the refusals name these");

static int take_number(partitioned_t *request)
{
    MPI_Errhandler handler = request->transfer.comm->error_handler;
    envelope_queue_t *queue = queue_of(request);

    if (request->transfer.tag >= EVENT_PARTITIONED_TAGS) {
        return reprise_refuse(handler, "partitioned communication can be logged only with tags "
                                       "below 1048576. Use a lower tag, or `reprise run`.");
    }
    if (!reprise_list_is_empty(&queue->requests) &&
        queue->made - REPRISE_CONTAINER_OF(queue->requests.next, partitioned_t, link)->number >=
            EVENT_PARTITIONED_SLOTS) {
        return reprise_refuse(
            handler, "a partitioned request cannot be logged once 1000 later ones have the same "
                     "peer and tag. Free it earlier, use other tags, or use `reprise run`.");
    }
    request->number = queue->made++;
    reprise_list_append(&queue->requests, &request->link);
    return OMPI_SUCCESS;
}

static void complete(partitioned_t *request, const ompi_status_public_t *status)
{
    request->super.req_status = *status;
    request->super.req_status.MPI_TAG = request->transfer.tag;
    ompi_request_complete(&request->super, true);
}

static int on_completion(ompi_request_t *message)
{
    complete(message->req_complete_cb_data, &message->req_status);
    return OMPI_SUCCESS;
}

static void drop_message(partitioned_t *request)
{
    if (NULL != request->message) {
        request->message->req_complete_cb = NULL;
        ompi_request_free(&request->message);
        request->message = NULL;
    }
}

static int post(partitioned_t *request)
{
    const transfer_t *transfer = &request->transfer;
    const int tag = event_partitioned_tag(transfer->tag, request->number);
    ompi_request_t *message = &ompi_request_empty;
    ompi_status_public_t status = ompi_status_empty;

    if (MPI_PROC_NULL == transfer->rank) {
        status.MPI_SOURCE = MPI_PROC_NULL;
    } else if (request->is_send) {
        status.MPI_ERROR =
            mca_pml.pml_isend(transfer->buffer, transfer->count, transfer->datatype, transfer->rank,
                              tag, MCA_PML_BASE_SEND_STANDARD, transfer->comm, &message);
    } else {
        status.MPI_ERROR = mca_pml.pml_irecv(transfer->buffer, transfer->count, transfer->datatype,
                                             transfer->rank, tag, transfer->comm, &message);
    }

    if (OMPI_SUCCESS != status.MPI_ERROR || &ompi_request_empty == message) {
        complete(request, &status);
    } else {
        request->message = message;
        call_log_hold();
        ompi_request_set_callback(message, on_completion, request);
        call_log_release();
    }
    return status.MPI_ERROR;
}

static int start_one(partitioned_t *request)
{
    drop_message(request);
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_status = ompi_status_empty;
    request->super.req_complete = REQUEST_PENDING;
    if (!request->is_send || 0 == request->partitions) {
        return post(request);
    }
    for (size_t i = 0; i < request->partitions; i++) {
        atomic_store_explicit(&request->is_ready[i], false, memory_order_relaxed);
    }
    request->unready = request->partitions;
    return OMPI_SUCCESS;
}

static int start(size_t count, ompi_request_t **requests)
{
    int result = OMPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        const int status = start_one((partitioned_t *) requests[i]);
        result = OMPI_SUCCESS == status ? result : status;
    }
    return result;
}

static int mark_ready(size_t first, size_t last, ompi_request_t *handle)
{
    partitioned_t *request = (partitioned_t *) handle;
    if (!request->is_send || OMPI_REQUEST_ACTIVE != handle->req_state) {
        return MPI_ERR_REQUEST;
    }
    if (first > last || last >= request->partitions) {
        return MPI_ERR_ARG;
    }
    for (size_t i = first; i <= last; i++) {
        if (atomic_exchange(&request->is_ready[i], true)) {
            return MPI_ERR_ARG;
        }
        if (1 == atomic_fetch_sub(&request->unready, 1)) {
            return post(request);
        }
    }
    return OMPI_SUCCESS;
}

static int have_arrived(size_t first, size_t last, int *flag, ompi_request_t *handle)
{
    const partitioned_t *request = (partitioned_t *) handle;
    if (request->is_send) {
        return MPI_ERR_REQUEST;
    }
    return first > last || last >= request->partitions
               ? MPI_ERR_ARG
               : completion_get_status(handle, flag, MPI_STATUS_IGNORE);
}

static int free_request(ompi_request_t **handle)
{
    partitioned_t *request = (partitioned_t *) *handle;
    call_log_hold();
    drop_message(request);
    reprise_list_remove(&request->link);
    OMPI_DATATYPE_RELEASE(request->transfer.datatype);
    OBJ_RELEASE(request->transfer.comm);
    call_log_release();

    OMPI_REQUEST_FINI(&request->super)
    OBJ_DESTRUCT(&request->super);
    free(request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* Open MPI checks none of these arguments. */
static int check(size_t partitions, const transfer_t *part)
{
    if (ompi_comm_invalid(part->comm)) {
        return MPI_ERR_COMM;
    }
    if (MPI_PROC_NULL != part->rank && ompi_comm_peer_invalid(part->comm, part->rank)) {
        return MPI_ERR_RANK;
    }
    if (partitions > INT_MAX || part->count > SIZE_MAX / (partitions + 2)) {
        return MPI_ERR_COUNT;
    }
    return part->tag < 0 ? MPI_ERR_TAG : MPI_SUCCESS;
}

static int make(size_t partitions, transfer_t part, bool is_send, ompi_request_t **handle)
{
    const int error = check(partitions, &part);
    if (MPI_SUCCESS != error) {
        return error;
    }
    partitioned_t *request =
        reprise_must_have(calloc(1, sizeof *request + partitions * sizeof(atomic_bool)));
    OBJ_CONSTRUCT(&request->super, ompi_request_t);
    OMPI_REQUEST_INIT(&request->super, true);
    request->super.req_type = REPRISE_REQUEST_PARTITIONED;
    request->super.req_mpi_object.comm = part.comm;
    request->super.req_start = start;
    request->super.req_free = free_request;
    request->transfer = part;
    request->transfer.count *= partitions;
    request->is_send = is_send;
    request->partitions = partitions;

    call_log_hold();
    OBJ_RETAIN(part.comm);
    OMPI_DATATYPE_RETAIN(part.datatype);
    reprise_list_init(&request->link);
    const int status = take_number(request);
    call_log_release();
    *handle = &request->super;
    if (OMPI_SUCCESS != status) {
        (void) free_request(handle);
    }
    return status;
}

static int send_init(const void *buffer, size_t partitions, size_t count, ompi_datatype_t *datatype,
                     int rank, int tag, ompi_communicator_t *comm, ompi_info_t *info,
                     ompi_request_t **request)
{
    (void) info;
    const transfer_t part = {(void *) buffer, count, datatype, rank, tag, .comm = comm};
    return make(partitions, part, true, request);
}

static int receive_init(void *buffer, size_t partitions, size_t count, ompi_datatype_t *datatype,
                        int rank, int tag, ompi_communicator_t *comm, ompi_info_t *info,
                        ompi_request_t **request)
{
    (void) info;
    const transfer_t part = {buffer, count, datatype, rank, tag, .comm = comm};
    return make(partitions, part, false, request);
}

void partitions_take_over(void)
{
    reprise_partition_calls_set(
        (reprise_partition_calls_t){send_init, receive_init, mark_ready, have_arrived});
}
