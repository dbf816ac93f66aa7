#include "ompi/mca/pml/custom/wait.h"

#include "ompi/mca/pml/custom/progress.h"

static ompi_request_fns_t host;

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    custom_wait_for(*request);
    custom_serve_agent();
    return host.req_wait(request, status);
}

/* Errors and generalized requests have rules of their own, which Open MPI's code knows. */
static inline bool is_plain(const ompi_request_t *request)
{
    return MPI_SUCCESS == request->req_status.MPI_ERROR && OMPI_REQUEST_GEN != request->req_type;
}

static inline int retire(ompi_request_t **handle)
{
    ompi_request_t *request = *handle;

    if (request->req_persistent || OMPI_REQUEST_INACTIVE == request->req_state) {
        request->req_state = OMPI_REQUEST_INACTIVE;
        return OMPI_SUCCESS;
    }
    if (&ompi_request_empty == request) {
        *handle = MPI_REQUEST_NULL;
        return OMPI_SUCCESS;
    }
    return request->req_free(handle);
}

static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    bool plain = true;
    int result = OMPI_SUCCESS;

    for (size_t i = 0; i < count; i++) {
        const ompi_request_t *request = requests[i];
        while (!custom_is_complete(request) && OMPI_REQUEST_INACTIVE != request->req_state) {
            custom_bulk_wait_turn();
        }
        if (OPAL_UNLIKELY(!is_plain(request))) {
            plain = false;
        }
    }
    custom_serve_agent();
    if (!plain) {
        return host.req_wait_all(count, requests, statuses);
    }

    for (size_t i = 0; MPI_STATUSES_IGNORE != statuses && i < count; i++) {
        const bool inactive = OMPI_REQUEST_INACTIVE == requests[i]->req_state;
        statuses[i] = inactive ? ompi_status_empty : requests[i]->req_status;
    }
    for (size_t i = 0; i < count; i++) {
        const int status = retire(&requests[i]);
        if (OPAL_UNLIKELY(OMPI_SUCCESS != status)) {
            result = status;
        }
    }
    return result;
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
