#include "ompi/mca/vprotocol/pessimist/calls/requests.h"

#include "lib/base/list.h"
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

/* Our side of a persistent request, or of a receive that is unwatched or freed early. The PML's
 * request keeps the communicator alive, but it need not keep the datatype. */
typedef struct {
    event_t start; /* of a persistent request */
    transfer_t transfer;
    ompi_request_t *request;
    /* A start on the slow path may have to change the source, or send nothing, which a persistent
     * request cannot do. So it posts an ordinary one, whose completion is passed on. */
    ompi_request_t *proxy;
    bool unwatched;
    bool is_freed; /* by the program, while it was a pending receive */
    ompi_request_start_fn_t pml_start;
    ompi_request_free_fn_t pml_free;
    reprise_list_t link;
} tracker_t;

ompi_request_cancel_fn_t request_pml_cancel;
ompi_request_free_fn_t request_pml_free;

static reprise_list_t trackers = {&trackers, &trackers};
/* Persistent ones. Only the slow path keeps a buffered send that fails out of the log. */
static bool has_buffered_sends;

static tracker_t *tracker_of(const ompi_request_t *request)
{
    return (tracker_t *) (void *) request->super.registration;
}

static ompi_request_t *in_flight(const tracker_t *tracker)
{
    return NULL != tracker->proxy ? tracker->proxy : tracker->request;
}

static void drop_proxy(tracker_t *tracker)
{
    ompi_request_t *proxy = tracker->proxy;
    tracker->proxy = NULL;
    if (NULL != proxy) {
        proxy->req_complete_cb = NULL;
        ompi_request_free(&proxy);
    }
}

static int release(tracker_t *tracker)
{
    ompi_request_t *request = tracker->request;
    ompi_datatype_t *retained = request->req_persistent ? tracker->transfer.datatype : NULL;

    call_log_hold();
    drop_proxy(tracker);
    reprise_list_remove(&tracker->link);
    request->req_complete_cb = NULL;
    request->req_start = tracker->pml_start;
    request->req_free = tracker->pml_free;
    request->super.registration = NULL;
    free(tracker);
    const int status = ompi_request_free(&request);
    if (NULL != retained) {
        OMPI_DATATYPE_RELEASE(retained);
    }
    call_log_release();
    return status;
}

static int on_completion(ompi_request_t *completed)
{
    tracker_t *tracker = completed->req_complete_cb_data;
    ompi_request_t *request = tracker->request;
    if (tracker->unwatched && !completed->req_status._cancelled) {
        matches_note(matches_token(request_number(request), tracker->transfer.comm),
                     completed->req_status.MPI_SOURCE);
    }
    if (tracker->is_freed) {
        request->req_complete = REQUEST_COMPLETED;
        (void) release(tracker);
        return 1; /* the request is gone */
    }
    if (request != completed) {
        request->req_status = completed->req_status;
        ompi_request_complete(request, true);
    }
    return OMPI_SUCCESS;
}

/* A receive goes on after it is freed. Its match must still be noted or pinned, and a snapshot must
 * know that its data is missing, so it stays tracked until it completes. */
static int free_tracked(ompi_request_t **request)
{
    tracker_t *tracker = tracker_of(*request);
    const bool is_pending_receive = !REQUEST_COMPLETE(*request) && 0 != request_number(*request);

    *request = MPI_REQUEST_NULL;
    if (OPAL_LIKELY(!is_pending_receive) ||
        !(tracker->unwatched || mode_policy()->is_recoverable)) {
        return release(tracker);
    }
    call_log_hold();
    tracker->is_freed = true;
    ompi_request_set_callback(in_flight(tracker), on_completion, tracker);
    call_log_release();
    return OMPI_SUCCESS;
}

static tracker_t *track(ompi_request_t *request, const transfer_t *transfer)
{
    tracker_t *tracker = reprise_must_have(malloc(sizeof *tracker));
    *tracker = (tracker_t){.transfer = *transfer,
                           .request = request,
                           .pml_start = request->req_start,
                           .pml_free = request->req_free};
    reprise_list_append(&trackers, &tracker->link);
    request->super.registration = (void *) tracker;
    request->req_free = free_tracked;
    return tracker;
}

void request_watch_receive(ompi_request_t *request, const transfer_t *receive)
{
    tracker_t *tracker = track(request, receive);
    tracker->unwatched = true;
    ompi_request_set_callback(request, on_completion, tracker);
}

int request_free_receive(ompi_request_t **request)
{
    if (OPAL_LIKELY(reprise_is_complete(*request))) {
        return request_pml_free(request);
    }
    call_log_hold();
    (*request)->req_free = request_pml_free;
    (void) track(*request, &(transfer_t){0});
    const int status = free_tracked(request);
    call_log_release();
    return status;
}

bool requests_have_freed_receives(void)
{
    REPRISE_LIST_FOREACH (link, &trackers) {
        if (REPRISE_CONTAINER_OF(link, tracker_t, link)->is_freed) {
            return true;
        }
    }
    return false;
}

void requests_cancel_freed_receives(void)
{
    call_log_hold();
    REPRISE_LIST_FOREACH (link, &trackers) {
        const tracker_t *tracker = REPRISE_CONTAINER_OF(link, tracker_t, link);
        if (tracker->is_freed) {
            (void) request_pml_cancel(in_flight(tracker), true);
        }
    }
    call_log_release();
}

int request_source(ompi_request_t *receive)
{
    tracker_t *tracker = tracker_of(receive);
    if (NULL == tracker->proxy || REQUEST_COMPLETE(receive)) {
        return receive->req_status.MPI_SOURCE;
    }
    const int source = NULL != reprise_parts.pml
                           ? reprise_parts.pml->wait.envelope_of(tracker->proxy).rank
                           : tracker->proxy->req_status.MPI_SOURCE;
    /* The caller acts on the match, so it cannot be left out of the log until the completion. */
    if (MPI_ANY_SOURCE != source && tracker->unwatched) {
        tracker->unwatched = false;
        matches_note(matches_token(request_number(receive), tracker->transfer.comm), source);
    }
    return source;
}

static int recorded_source(const ompi_request_t *request, uint64_t token,
                           const ompi_communicator_t *comm)
{
    const uint64_t number = NULL == request ? token >> RECEIVE_REST_BITS : request_number(request);

    return 0 == number ? MPI_ANY_SOURCE : matches_source(number, comm, MPI_ANY_SOURCE);
}

void requests_pin_posted(void)
{
    reprise_parts.pml->replay.redirect_posted(recorded_source);
}

int request_finish(ompi_request_t *request, ompi_status_public_t *status)
{
    const int result = request_collect(&request, status);
    if (MPI_REQUEST_NULL != request) {
        ompi_request_free(&request);
    }
    return result;
}

/* The match of a receive that names its source is not logged, but its sender may know of it, from a
 * synchronous send. So a restarted rank must have that sender's messages back before it cancels.
 * A wildcard receive with no logged match has never had one. */
static void await_earlier_matches(const ompi_request_t *receive)
{
    if (mode_policy()->is_recoverable) {
        const int source = reprise_parts.pml->wait.envelope_of(receive).rank;
        if (source >= 0) {
            pessimist.observer.await_resends(
                comms_world_rank(receive->req_mpi_object.comm, source));
        }
    }
}

int request_cancel(ompi_request_t *request, int complete)
{
    const uint64_t number = request_number(request);
    if (0 == number) {
        return request_pml_cancel(request, complete);
    }

    ompi_request_t *target =
        free_tracked == request->req_free ? in_flight(tracker_of(request)) : request;
    const bool takes_turn = turns_are_taken();
    call_log_take_turn(EVENT_CANCEL);
    const bool was_recorded =
        call_log_enter((event_t){.kind = EVENT_CANCEL, .value = request_age(request)});
    /* A replay may have begun to take turns only within that call. */
    if (takes_turn) {
        call_log_end_turn();
    }
    const int source = matches_source(number, request->req_mpi_object.comm, MPI_ANY_SOURCE);
    /* If the log ends right here, the outcome may never have reached it. */
    const bool is_open = MPI_ANY_SOURCE == source && !(was_recorded && mode_is_replaying());

    int status = OMPI_SUCCESS;
    call_log_hold();
    if (is_open && !REQUEST_COMPLETE(request)) {
        await_earlier_matches(target);
    }
    if ((is_open || MPI_PROC_NULL == source) && !REQUEST_COMPLETE(request) &&
        !target->req_status._cancelled) {
        status = request_pml_cancel(target, complete);
        if (target->req_status._cancelled) {
            matches_note_cancelled(number);
            balance_note_cancelled(request->req_mpi_object.comm);
        }
    }
    call_log_release();
    call_log_leave();
    return status;
}

static void make_persistent(ompi_request_t *request, event_kind_t kind, const transfer_t *transfer)
{
    call_log_hold();
    OMPI_DATATYPE_RETAIN(transfer->datatype);
    track(request, transfer)->start = comms_event(kind, transfer);
    request->req_start = pessimist_start;
    request_set_number(request, 0);
    call_log_release();
}

int pessimist_isend_init(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                         int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                         ompi_request_t **request)
{
    const int status =
        pessimist.pml.pml_isend_init(buffer, count, datatype, rank, tag, mode, comm, request);
    if (OMPI_SUCCESS == status) {
        has_buffered_sends = has_buffered_sends || MCA_PML_BASE_SEND_BUFFERED == mode;
        make_persistent(*request, EVENT_ISEND,
                        &(transfer_t){(void *) buffer, count, datatype, rank, tag, mode, comm});
    }
    return status;
}

int pessimist_irecv_init(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                         ompi_communicator_t *comm, ompi_request_t **request)
{
    const int status =
        pessimist.pml.pml_irecv_init(buffer, count, datatype, source, tag, comm, request);
    if (OMPI_SUCCESS == status) {
        make_persistent(*request, EVENT_IRECV,
                        &(transfer_t){buffer, count, datatype, source, tag, .comm = comm});
    }
    return status;
}

static int post_proxy(tracker_t *tracker)
{
    ompi_request_t *request = tracker->request;
    ompi_request_t *proxy = NULL;
    int status = OMPI_SUCCESS;

    drop_proxy(tracker);
    if (EVENT_IRECV == tracker->start.kind) {
        request_adopt_receive(request);
        status = recv_post(&tracker->transfer, &proxy, &tracker->unwatched);
        if (OMPI_SUCCESS == status) {
            request_set_number(proxy, request_number(request));
        }
    } else {
        status = send_post(&tracker->transfer, &proxy);
    }

    /* MPI_Startall ignores what we return, so the request carries any error too. */
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_status.MPI_ERROR = status;
    if (OMPI_SUCCESS == status && &ompi_request_empty != proxy) {
        request->req_complete = REQUEST_PENDING;
        tracker->proxy = proxy;
        ompi_request_set_callback(proxy, on_completion, tracker);
    }
    return status;
}

static int start_slowly(size_t count, ompi_request_t **requests)
{
    int result = OMPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        tracker_t *tracker = tracker_of(requests[i]);
        if (!REQUEST_COMPLETE(requests[i])) {
            return MPI_ERR_REQUEST;
        }
        call_log_enter(tracker->start);
        call_log_hold();
        const int status = post_proxy(tracker);
        call_log_release();
        call_log_leave();
        result = OMPI_SUCCESS == status ? result : status;
    }
    return result;
}

static void log_payloads(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        const tracker_t *tracker = tracker_of(requests[i]);
        if (EVENT_ISEND == tracker->start.kind) {
            sender_log_record(&tracker->transfer, tracker->start.peer);
        }
    }
}

/* The PML gets them together, so that it can batch them. */
static int start_batch(size_t count, ompi_request_t **requests, bool has_payloads_to_log)
{
    const int status =
        0 == count ? OMPI_SUCCESS : tracker_of(*requests)->pml_start(count, requests);

    if (has_payloads_to_log) {
        log_payloads(count, requests);
    }
    return status;
}

static int first_error(int earlier, int later)
{
    return OMPI_SUCCESS == earlier ? later : earlier;
}

/* A protected rank logs each payload before it is sent, and a recording afterwards. */
__attribute__((always_inline)) static inline int
start_quickly(size_t count, ompi_request_t **requests, bool has_safe_points)
{
    int result = OMPI_SUCCESS;
    size_t first = 0;
    size_t i = 0;
    bool has_sends = false;

    for (; i < count; i++) {
        tracker_t *tracker = tracker_of(requests[i]);
        if (has_safe_points && !(REQUEST_COMPLETE(requests[i]) && call_log_pass_quickly())) {
            break;
        }
        if (OPAL_UNLIKELY(NULL != tracker->proxy)) {
            drop_proxy(tracker);
        }
        call_log_record(tracker->start);
        if (EVENT_ISEND == tracker->start.kind) {
            has_sends = !has_safe_points;
            if (has_safe_points) {
                sender_log_record_or_count(&tracker->transfer, tracker->start.peer);
            }
            continue;
        }
        request_adopt_receive(requests[i]);
        if (MPI_ANY_SOURCE == tracker->transfer.rank) {
            /* Only the first receive of a batch can be watched. */
            result = first_error(result, start_batch(i - first, requests + first, has_sends));
            first = i;
            has_sends = false;
            matches_watch_latest(tracker->transfer.comm);
        }
    }
    result = first_error(result, start_batch(i - first, requests + first, has_sends));
    return i == count ? result : first_error(result, start_slowly(count - i, requests + i));
}

int pessimist_start(size_t count, ompi_request_t **requests)
{
    if (has_buffered_sends) {
        return start_slowly(count, requests);
    }
    return slow_path_is_needed() ? start_quickly(count, requests, true)
                                 : start_quickly(count, requests, false);
}
