#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/mca/common/reprise/compat_bsend.h"
#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/packing.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

/* A standard send of up to this many bytes is eager, so logging its payload afterwards delays no
 * receiver. A longer one is logged while the receiver copies it. */
enum { LONGEST_EAGER_SEND = 1024 };

__attribute__((always_inline)) static inline int pml_isend(const transfer_t *send,
                                                           ompi_request_t **request)
{
    const int status =
        pessimist.pml.pml_isend(send->buffer, send->count, send->datatype, send->rank, send->tag,
                                send->mode, send->comm, request);
    if (OPAL_LIKELY(OMPI_SUCCESS == status)) {
        request_set_number(*request, 0);
    }
    return status;
}

/* In the recording, a send may have completed unreceived because the PML had room just then. A
 * replay that waited for the receiver could deadlock, so it sends a copy and is done. */
enum { LONGEST_COPIED_SEND = 64 << 10, MOST_COPIED_BYTES = 64 << 20, COPY_OVERHEAD = 512 };

typedef struct {
    size_t capacity;
    char bytes[];
} copy_t;

static size_t copied_bytes;
/* Most sends complete at once, and the next one takes their copy's room. */
static copy_t *spare_copy;

static copy_t *new_copy(size_t length)
{
    copy_t *copy = spare_copy;

    spare_copy = NULL;
    if (NULL == copy || copy->capacity < length || copy->capacity > length + COPY_OVERHEAD) {
        free(copy);
        copy = reprise_must_have(malloc(sizeof *copy + length));
        copy->capacity = length;
    }
    copied_bytes += copy->capacity + COPY_OVERHEAD;
    return copy;
}

static void drop_copy(copy_t *copy)
{
    copied_bytes -= copy->capacity + COPY_OVERHEAD;
    if (NULL == spare_copy) {
        spare_copy = copy;
    } else {
        free(copy);
    }
}

/* Any thread's progress may call this. */
static int forget_copy(ompi_request_t *request)
{
    call_log_hold();
    drop_copy(request->req_complete_cb_data);
    call_log_release();
    ompi_request_free(&request);
    return 1; /* the request is gone */
}

static bool should_copy(const transfer_t *send)
{
    return mode_is_replaying() && MCA_PML_BASE_SEND_STANDARD == send->mode &&
           transfer_length(send) <= LONGEST_COPIED_SEND && copied_bytes < MOST_COPIED_BYTES;
}

static int isend_copy(const transfer_t *send, ompi_request_t **request)
{
    const size_t length = transfer_length(send);
    copy_t *copy = new_copy(length);
    packing_copy(send, copy->bytes);
    const int status =
        pessimist.pml.pml_isend(copy->bytes, length, MPI_PACKED, send->rank, send->tag,
                                MCA_PML_BASE_SEND_STANDARD, send->comm, request);
    if (OMPI_SUCCESS != status || &ompi_request_empty == *request) {
        drop_copy(copy);
        return status;
    }
    ompi_request_set_callback(*request, forget_copy, copy);
    *request = &ompi_request_empty;
    return OMPI_SUCCESS;
}

static bool fits_attached_buffer(const transfer_t *send)
{
    /* A failure runs progress, which may free what earlier sends held. */
    for (int attempt = 0; attempt < 2; attempt++) {
        void *space = reprise_bsend_alloc(send->comm, transfer_length(send));
        if (NULL != space) {
            reprise_bsend_free(reprise_bsend_pool(send->comm), space);
            return true;
        }
    }
    return false;
}

/* A buffered send must fail before it is logged or not at all, since the log's readers take every
 * message for sent. Whether a short one needs the attached buffer depends on the moment, so that
 * gets a copy of ours if the buffer is full. A long one is tried for size first, and a replay is
 * given the outcome. */
static bool overflows_attached_buffer(const transfer_t *send)
{
    if (MCA_PML_BASE_SEND_BUFFERED != send->mode || transfer_length(send) <= LONGEST_COPIED_SEND) {
        return false;
    }
    const bool fits = fits_attached_buffer(send);
    return !(pessimist.format < 2 ? fits : 0 != call_log_settle(PIN_BUFFER_ROOM, fits));
}

static int deliver(const transfer_t *send, ompi_request_t **request)
{
    const int status = pml_isend(send, request);
    return MPI_ERR_BUFFER == status ? isend_copy(send, request) : status;
}

static bool is_to_self(const transfer_t *send)
{
    return comms_world_rank(send->comm, send->rank) == pessimist.place.rank;
}

/* The copy into the log overlaps the receiver's own. */
static int deliver_then_log(const transfer_t *send, ompi_request_t **request)
{
    uint64_t number = 0;
    const int status = should_copy(send) ? isend_copy(send, request) : deliver(send, request);
    if (OMPI_SUCCESS == status) {
        (void) sender_log_submit(send, &number);
    }
    return status;
}

/* The log has a message before its receiver can, so that it can always be sent again. The receiver
 * of a duplicate has it already, or gets it from the log when the two reconnect. */
static int log_then_deliver_if_new(const transfer_t *send, ompi_request_t **request)
{
    /* A handshake between the log and the PML would send the message twice, so nothing there may
     * run progress, as a failure to get buffer space does. */
    const bool needs_copy = MCA_PML_BASE_SEND_BUFFERED == send->mode &&
                            0 != transfer_length(send) && !fits_attached_buffer(send);
    uint64_t number = 0;
    if (!sender_log_submit(send, &number) || is_to_self(send)) {
        return needs_copy ? isend_copy(send, request) : deliver(send, request);
    }
    *request = &ompi_request_empty;
    if (MCA_PML_BASE_SEND_SYNCHRONOUS == send->mode) {
        *request = reprise_parts.pml->recovery.await_sent(
            ompi_comm_peer_lookup(send->comm, send->rank), number, send->comm);
        request_set_number(*request, 0);
    }
    return OMPI_SUCCESS;
}

static int check_and_drop(const transfer_t *send, ompi_request_t **request)
{
    uint64_t number = 0;
    (void) sender_log_submit(send, &number);
    *request = &ompi_request_empty;
    return OMPI_SUCCESS;
}

int send_post(const transfer_t *send, ompi_request_t **request)
{
    REPRISE_ASSERT(call_log_is_held());
    if (OPAL_UNLIKELY(overflows_attached_buffer(send))) {
        return MPI_ERR_BUFFER;
    }
    switch (mode_policy()->delivery) {
    case DELIVER_NEW:
        return log_then_deliver_if_new(send, request);
    case DELIVER_TO_SELF:
        if (!is_to_self(send)) {
            return check_and_drop(send, request);
        }
        break;
    case DELIVER_ALL:
        break;
    }
    return deliver_then_log(send, request);
}

static int post_in_one_piece(const transfer_t *send, ompi_request_t **request)
{
    call_log_hold();
    const int status = send_post(send, request);
    call_log_release();
    return status;
}

static void stay_for_sends(size_t count)
{
    if (NULL != reprise_parts.pml) {
        reprise_parts.pml->wait.stay_for_sends(count);
    }
}

/* For a protected rank that has passed quickly. */
__attribute__((always_inline)) static inline int post_quickly(event_t call, const transfer_t *send,
                                                              ompi_request_t **request)
{
    const bool is_logged = pessimist.has_payloads;

    /* A receiver that waits for this message is delayed by whatever comes before it. */
    if (is_logged) {
        call_log_record(call);
        sender_log_record_or_count(send, call.peer);
    }
    const int status = pml_isend(send, request);
    if (is_logged) {
        message_writer_expect(&sender_logs[call.peer]->writer, transfer_length(send));
    } else {
        call_log_record(call);
        sender_log_record_or_count(send, call.peer);
    }
    return status;
}

/* Enters the call too. One-sided steps send as well, so none may come between the log and the PML.
 */
__attribute__((always_inline)) static inline int
post_slowly(event_kind_t kind, const transfer_t *send, ompi_request_t **request)
{
    if (!slow_path_has(SLOW_PROTECTED) || MCA_PML_BASE_SEND_BUFFERED == send->mode ||
        !call_log_pass_amid_rma()) {
        call_log_enter(comms_event(kind, send));
        return post_in_one_piece(send, request);
    }
    const event_t call = comms_plain_event(kind, send);

    call_log_enter_late(call);
    call_log_holds++;
    const int status = post_quickly(call, send, request);
    call_log_holds--;
    return status;
}

__attribute__((noinline)) static int send_slowly(const transfer_t *send)
{
    ompi_request_t *request = NULL;
    int status = post_slowly(EVENT_SEND, send, &request);

    if (OMPI_SUCCESS == status && &ompi_request_empty != request) {
        stay_for_sends(1);
        status = request_finish(request, MPI_STATUS_IGNORE);
        stay_for_sends(0);
    }
    call_log_leave();
    return status;
}

__attribute__((noinline)) static int send_protected(const void *buffer, size_t count,
                                                    ompi_datatype_t *datatype, int rank, int tag,
                                                    mca_pml_base_send_mode_t mode,
                                                    ompi_communicator_t *comm)
{
    const transfer_t send = {(void *) buffer, count, datatype, rank, tag, mode, comm};
    if (MCA_PML_BASE_SEND_BUFFERED == mode || !call_log_pass_quickly()) {
        const transfer_t copy = send;
        return send_slowly(&copy);
    }
    const event_t call = comms_plain_event(EVENT_SEND, &send);
    ompi_request_t *request = NULL;
    int status = post_quickly(call, &send, &request);

    if (OMPI_SUCCESS != status || &ompi_request_empty == request) {
        return status;
    }
    call_log_enter_late(call);
    status = request_finish(request, MPI_STATUS_IGNORE);
    call_log_leave();
    return status;
}

__attribute__((noinline)) static int send_quickly(const void *buffer, size_t count,
                                                  ompi_datatype_t *datatype, int rank, int tag,
                                                  mca_pml_base_send_mode_t mode,
                                                  ompi_communicator_t *comm)
{
    const transfer_t send = {(void *) buffer, count, datatype, rank, tag, mode, comm};
    if (MCA_PML_BASE_SEND_STANDARD != mode || transfer_length(&send) > LONGEST_EAGER_SEND) {
        const transfer_t copy = send;
        return send_slowly(&copy);
    }

    /* Even an eager send waits if the receiver has no room, and the log must show a rank that is
     * stuck here. Every determinant is stored already, so the payload can follow the send. */
    const event_t call = comms_plain_event(EVENT_SEND, &send);
    call_log_record(call);
    const int status = pessimist.pml.pml_send(buffer, count, datatype, rank, tag, mode, comm);
    sender_log_record(&send, call.peer);
    return status;
}

/* It makes only tail calls, so that neither path saves registers twice. */
int pessimist_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    return slow_path_is_needed() ? send_protected(buffer, count, datatype, rank, tag, mode, comm)
                                 : send_quickly(buffer, count, datatype, rank, tag, mode, comm);
}

__attribute__((noinline)) static int isend_slowly(const transfer_t *send, ompi_request_t **request)
{
    if (transfer_is_background(send)) {
        call_log_note_background();
        names_note_background(send);
        return post_in_one_piece(send, request);
    }
    const int status = post_slowly(EVENT_ISEND, send, request);
    call_log_leave();
    return status;
}

__attribute__((noinline)) static int
isend_protected(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request)
{
    const transfer_t send = {(void *) buffer, count, datatype, rank, tag, mode, comm};

    if (tag_is_background(tag) || MCA_PML_BASE_SEND_BUFFERED == mode || !call_log_pass_quickly()) {
        const transfer_t copy = send;
        return isend_slowly(&copy, request);
    }
    return post_quickly(comms_plain_event(EVENT_ISEND, &send), &send, request);
}

__attribute__((noinline)) static int
isend_quickly(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request)
{
    const transfer_t send = {(void *) buffer, count, datatype, rank, tag, mode, comm};

    if (tag_is_background(tag) || MCA_PML_BASE_SEND_BUFFERED == mode) {
        const transfer_t copy = send;
        return isend_slowly(&copy, request);
    }

    const int status = pml_isend(&send, request);
    const event_t call = comms_plain_event(EVENT_ISEND, &send);
    call_log_record(call);
    if (OPAL_LIKELY(OMPI_SUCCESS == status)) {
        sender_log_record(&send, call.peer);
    }
    return status;
}

int pessimist_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                    ompi_request_t **request)
{
    return slow_path_is_needed()
               ? isend_protected(buffer, count, datatype, rank, tag, mode, comm, request)
               : isend_quickly(buffer, count, datatype, rank, tag, mode, comm, request);
}
