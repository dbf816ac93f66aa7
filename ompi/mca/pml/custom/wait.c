#include "ompi/mca/pml/custom/wait.h"

#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/single_copy.h"

static ompi_request_fns_t host;

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    custom_wait_for(*request);
    custom_serve_agent();
    return host.req_wait(request, status);
}

/* A failure ends a long wait, since it may be why the rest never complete. */
static inline void await_all(size_t count, ompi_request_t *const *requests)
{
    enum { TURNS_PER_SCAN = 1024 };
    size_t turns = 0;

    for (size_t i = 0; i < count; i++) {
        while (reprise_is_pending(requests[i])) {
            custom_bulk_wait_turn();
            if (OPAL_UNLIKELY(++turns > TURNS_PER_SCAN + count)) {
                turns = 0;
                if (reprise_any_has_failed(count, requests)) {
                    return;
                }
            }
        }
    }
}

/* Returns the request's error. One that has failed is left for the error handler to free. */
static inline int retire(ompi_request_t **handle, ompi_status_public_t *status)
{
    ompi_request_t *request = *handle;
    const bool inactive = !reprise_is_active(request);

    if (OPAL_UNLIKELY(!inactive && !reprise_is_complete(request))) {
        return MPI_ERR_PENDING;
    }
    if (OPAL_UNLIKELY(OMPI_REQUEST_GEN == request->req_type)) {
        return host.req_wait(handle, status);
    }
    if (MPI_STATUS_IGNORE != status) {
        *status = inactive ? ompi_status_empty : request->req_status;
    }
    if (inactive) {
        return MPI_SUCCESS;
    }

    const int error = request->req_status.MPI_ERROR;
    if (request->req_persistent) {
        request->req_state = OMPI_REQUEST_INACTIVE;
    } else if (&ompi_request_empty == request) {
        *handle = MPI_REQUEST_NULL;
    } else if (OPAL_LIKELY(MPI_SUCCESS == error)) {
        return request->req_free(handle);
    }
    return error;
}

/* Open MPI 4.1's own never returns under MPI_THREAD_MULTIPLE if a request has failed before. */
static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    int errors = MPI_SUCCESS;

    if (0 != __atomic_load_n(&custom.open_offers, __ATOMIC_RELAXED)) {
        custom_single_copy_promise(custom_single_copy_awaited(count, requests));
    }
    await_all(count, requests);
    custom_single_copy_promise(CUSTOM_AWAITS_NOTHING);
    custom_serve_agent();
    if (MPI_STATUSES_IGNORE == statuses) {
        for (size_t i = 0; i < count; i++) {
            errors |= retire(&requests[i], MPI_STATUS_IGNORE);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            statuses[i].MPI_ERROR = retire(&requests[i], &statuses[i]);
            errors |= statuses[i].MPI_ERROR;
        }
    }
    return MPI_SUCCESS == errors ? MPI_SUCCESS : MPI_ERR_IN_STATUS;
}

/* Open MPI's own waits for any or some do not rescan the array, so they stay. */
static int wait_any(size_t count, ompi_request_t **requests, int *index,
                    ompi_status_public_t *status)
{
    custom_note_host_wait(1);
    const int result = host.req_wait_any(count, requests, index, status);
    custom_note_host_wait(-1);
    custom_serve_agent();
    return result;
}

static int wait_some(size_t count, ompi_request_t **requests, int *done, int *indices,
                     ompi_status_public_t *statuses)
{
    custom_note_host_wait(1);
    const int result = host.req_wait_some(count, requests, done, indices, statuses);
    custom_note_host_wait(-1);
    custom_serve_agent();
    return result;
}

void custom_waits_install(void)
{
    host = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_wait_any = wait_any;
    ompi_request_functions.req_wait_some = wait_some;
}

void custom_waits_remove(void)
{
    ompi_request_functions = host;
}
