#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"

static int post_from(int source, int tag, const transfer_t *receive, ompi_request_t **request)
{
    const int status = pessimist.pml.pml_irecv(receive->buffer, receive->count, receive->datatype,
                                               source, tag, receive->comm, request);
    if (OMPI_SUCCESS == status && TAG_NEVER_SENT != tag) {
        while (!REQUEST_COMPLETE(*request) && injection_next(receive->comm, source)) {
        }
    }
    return status;
}

int recv_post(const transfer_t *receive, ompi_request_t **request, bool *unwatched)
{
    REPRISE_ASSERT(call_log_is_held());
    const int source = matches_source(call_log_receives(), receive->comm, receive->rank);
    const bool is_open = MPI_ANY_SOURCE == source && mode_policy()->writes_log;
    *unwatched = is_open && NULL == reprise_parts.pml;
    if (is_open && !*unwatched) {
        matches_watch_latest(receive->comm);
    }
    return MPI_PROC_NULL == source ? post_from(MPI_ANY_SOURCE, TAG_NEVER_SENT, receive, request)
                                   : post_from(source, receive->tag, receive, request);
}

static int post_for_program(const transfer_t *receive, ompi_request_t **request)
{
    bool unwatched = false;
    call_log_hold();
    const int status = recv_post(receive, request, &unwatched);
    if (OMPI_SUCCESS == status) {
        request_adopt_receive(*request);
        if (unwatched) {
            request_watch_receive(*request, receive);
        } else if (mode_policy()->is_recoverable) {
            request_guard_receive(*request);
        }
    }
    call_log_release();
    return status;
}

__attribute__((noinline)) static int recv_slowly(void *buffer, size_t count,
                                                 ompi_datatype_t *datatype, int source, int tag,
                                                 ompi_communicator_t *comm,
                                                 ompi_status_public_t *status)
{
    const transfer_t receive = {buffer, count, datatype, source, tag, .comm = comm};
    ompi_request_t *request = NULL;

    call_log_enter(comms_event(EVENT_RECV, &receive));
    int result = post_for_program(&receive, &request);
    if (OMPI_SUCCESS == result) {
        result = request_finish(request, status);
    }
    call_log_leave();
    return result;
}

/* For a call that needs no slow path, just before the PML posts its receive. */
__attribute__((always_inline)) static inline void record(event_t call, const transfer_t *receive)
{
    call_log_record(call);
    if (MPI_ANY_SOURCE == receive->rank) {
        matches_watch_latest(receive->comm);
    }
}

__attribute__((noinline)) static int recv_entered(void *buffer, size_t count,
                                                  ompi_datatype_t *datatype, int source, int tag,
                                                  ompi_communicator_t *comm,
                                                  ompi_status_public_t *status)
{
    if (!call_log_pass_quickly() && !call_log_pass_amid_rma()) {
        return recv_slowly(buffer, count, datatype, source, tag, comm, status);
    }
    const transfer_t receive = {buffer, count, datatype, source, tag, .comm = comm};
    const event_t call = comms_plain_event(EVENT_RECV, &receive);

    record(call, &receive);
    call_log_enter_pml(call);
    const int result = pessimist.pml.pml_recv(buffer, count, datatype, source, tag, comm, status);
    call_log_leave_pml();
    return result;
}

__attribute__((noinline)) static int recv_quickly(void *buffer, size_t count,
                                                  ompi_datatype_t *datatype, int source, int tag,
                                                  ompi_communicator_t *comm,
                                                  ompi_status_public_t *status)
{
    const transfer_t receive = {buffer, count, datatype, source, tag, .comm = comm};

    record(comms_plain_event(EVENT_RECV, &receive), &receive);
    return pessimist.pml.pml_recv(buffer, count, datatype, source, tag, comm, status);
}

/* It makes only tail calls, so that the commonest receive saves few registers. */
int pessimist_recv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                   ompi_communicator_t *comm, ompi_status_public_t *status)
{
    const transfer_t receive = {buffer, count, datatype, source, tag, .comm = comm};

    if (slow_path_is_needed()) {
        return recv_entered(buffer, count, datatype, source, tag, comm, status);
    }
    if (MPI_ANY_SOURCE == source ||
        !call_log_record_predicted(comms_plain_event(EVENT_RECV, &receive))) {
        return recv_quickly(buffer, count, datatype, source, tag, comm, status);
    }
    return pessimist.pml.pml_recv(buffer, count, datatype, source, tag, comm, status);
}

__attribute__((noinline)) static int irecv_slowly(void *buffer, size_t count,
                                                  ompi_datatype_t *datatype, int source, int tag,
                                                  ompi_communicator_t *comm,
                                                  ompi_request_t **request)
{
    const transfer_t *receive = &(transfer_t){buffer, count, datatype, source, tag, .comm = comm};
    int status = OMPI_SUCCESS;
    if (transfer_is_background(receive) && MPI_ANY_SOURCE != receive->rank) {
        call_log_hold();
        status = post_from(receive->rank, receive->tag, receive, request);
        if (OMPI_SUCCESS == status) {
            request_set_number(*request, 0);
        }
        call_log_release();
    } else {
        call_log_enter(comms_event(EVENT_IRECV, receive));
        status = post_for_program(receive, request);
        call_log_leave();
    }
    return status;
}

__attribute__((always_inline)) static inline int post_recorded(const transfer_t *receive,
                                                               ompi_request_t **request)
{
    const int status = pessimist.pml.pml_irecv(receive->buffer, receive->count, receive->datatype,
                                               receive->rank, receive->tag, receive->comm, request);
    if (OPAL_LIKELY(OMPI_SUCCESS == status)) {
        request_adopt_receive(*request);
        if (mode_policy()->is_recoverable) {
            request_guard_receive(*request);
        }
    }
    return status;
}

__attribute__((noinline)) static int irecv_quickly(void *buffer, size_t count,
                                                   ompi_datatype_t *datatype, int source, int tag,
                                                   ompi_communicator_t *comm,
                                                   ompi_request_t **request)
{
    const transfer_t receive = {buffer, count, datatype, source, tag, .comm = comm};

    record(comms_plain_event(EVENT_IRECV, &receive), &receive);
    return post_recorded(&receive, request);
}

/* No argument outlives a call here, so the commonest receive saves few registers. */
int pessimist_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                    ompi_communicator_t *comm, ompi_request_t **request)
{
    const transfer_t receive = {buffer, count, datatype, source, tag, .comm = comm};

    if (tag_is_background(tag) ||
        (slow_path_is_needed() && !call_log_pass_quickly() && !call_log_pass_amid_rma())) {
        return irecv_slowly(buffer, count, datatype, source, tag, comm, request);
    }
    if (MPI_ANY_SOURCE == source ||
        !call_log_record_predicted(comms_plain_event(EVENT_IRECV, &receive))) {
        return irecv_quickly(buffer, count, datatype, source, tag, comm, request);
    }
    return post_recorded(&receive, request);
}

static int post_probed(void *buffer, size_t count, ompi_datatype_t *datatype,
                       ompi_message_t **message, ompi_request_t **request)
{
    call_log_hold();
    const int status = pessimist.pml.pml_imrecv(buffer, count, datatype, message, request);
    if (OMPI_SUCCESS == status) {
        request_set_number(*request, 0);
    }
    call_log_release();
    return status;
}

int pessimist_mrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                    ompi_status_public_t *status)
{
    ompi_request_t *request = NULL;
    call_log_enter((event_t){.kind = EVENT_MRECV});
    int result = post_probed(buffer, count, datatype, message, &request);
    if (OMPI_SUCCESS == result) {
        result = request_finish(request, status);
    }
    call_log_leave();
    return result;
}

int pessimist_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
                     ompi_message_t **message, ompi_request_t **request)
{
    call_log_enter((event_t){.kind = EVENT_MRECV});
    const int status = post_probed(buffer, count, datatype, message, request);
    call_log_leave();
    return status;
}
