/* The program gets the PML's own requests. We keep what we need in two fields that only a free list
 * with payload buffers would use, and replace the functions that no table lets us intercept. */
#pragma once

#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

/* Every request that comes from the PML gets a number: the receive's, or 0. */
static inline void request_set_number(ompi_request_t *request, uint64_t number)
{
    request->super.ptr = (void *) (uintptr_t) number;
}

static inline uint64_t request_number(const ompi_request_t *request)
{
    return OMPI_REQUEST_PML == request->req_type ? (uintptr_t) request->super.ptr : 0;
}

/* Names a request in an event, in a way that stays the same from one lap of a loop to the next. */
static inline uint64_t request_age(const ompi_request_t *request)
{
    const uint64_t number = request_number(request);
    return 0 == number ? 0 : call_log_receives() + 1 - number;
}

PESSIMIST_HIDDEN extern ompi_request_cancel_fn_t request_pml_cancel;
int request_cancel(ompi_request_t *request, int complete);

/* Marks a request as the call log's latest receive. */
static inline void request_adopt_receive(ompi_request_t *request)
{
    request_set_number(request, call_log_receives());
    /* ob1 sets the function only once in the life of a recycled request. */
    if (request_cancel != request->req_cancel) {
        request_pml_cancel = request->req_cancel;
        request->req_cancel = request_cancel;
    }
}

/* Notes the match of an adopted wildcard receive when it completes, for a PML that will not. */
void request_watch_receive(ompi_request_t *request, const transfer_t *receive);

PESSIMIST_HIDDEN extern ompi_request_free_fn_t request_pml_free;
int request_free_receive(ompi_request_t **request);

/* For a protected rank: keeps track of an adopted receive if the program frees it while pending. */
static inline void request_guard_receive(ompi_request_t *request)
{
    request_pml_free = request->req_free;
    request->req_free = request_free_receive;
}

/* Whether such a receive that the program has freed is still pending. */
bool requests_have_freed_receives(void);

/* Cancels those of them that are unmatched. This is not logged, so none may have a match to come.
 */
void requests_cancel_freed_receives(void);

/* As reprise_logger_t.source_of. */
int request_source(ompi_request_t *receive);

/* After a rollback, makes the receives that are already posted get their recorded matches. */
void requests_pin_posted(void);

/* Waits for a request, and then has the PML collect it. */
static inline int request_collect(ompi_request_t **request, ompi_status_public_t *status)
{
    if (!reprise_is_complete(*request)) {
        call_log_await(*request);
    }
    return pessimist.completion.req_wait(request, status);
}

/* Waits for a request that only stands for a blocking call, and frees it. */
int request_finish(ompi_request_t *request, ompi_status_public_t *status);

int pessimist_isend_init(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                         int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                         ompi_request_t **request);
int pessimist_irecv_init(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                         ompi_communicator_t *comm, ompi_request_t **request);
int pessimist_start(size_t count, ompi_request_t **requests);
