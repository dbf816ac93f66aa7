/* The states of a request, as the waits and tests see them. */
#pragma once

#include "ompi_config.h"

#include "ompi/request/request.h"

static inline bool reprise_is_complete(const ompi_request_t *request)
{
    return REQUEST_COMPLETED == __atomic_load_n(&request->req_complete, __ATOMIC_ACQUIRE);
}

static inline bool reprise_is_active(const ompi_request_t *request)
{
    return OMPI_REQUEST_INACTIVE != request->req_state;
}

static inline bool reprise_is_pending(const ompi_request_t *request)
{
    return !reprise_is_complete(request) && reprise_is_active(request);
}

static inline bool reprise_has_failed(const ompi_request_t *request)
{
    return reprise_is_complete(request) && reprise_is_active(request) &&
           MPI_SUCCESS != request->req_status.MPI_ERROR;
}

static inline bool reprise_any_has_failed(size_t count, ompi_request_t *const *requests)
{
    for (size_t i = 0; i < count; i++) {
        if (reprise_has_failed(requests[i])) {
            return true;
        }
    }
    return false;
}
