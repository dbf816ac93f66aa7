#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/single_copy.h"

static ompi_request_fns_t stock;

/* Hands the program a request that is not pending, and returns its error. One that has failed is
 * left for Open MPI's error path to find. The status's own error field is not set. */
__attribute__((always_inline)) static inline int retire(ompi_request_t **handle,
                                                        ompi_status_public_t *status)
{
    ompi_request_t *request = *handle;

    if (OPAL_UNLIKELY(!reprise_is_active(request))) {
        if (MPI_STATUS_IGNORE != status) {
            *status = ompi_status_empty;
        }
        return MPI_SUCCESS;
    }
    if (OPAL_UNLIKELY(OMPI_REQUEST_GEN == request->req_type)) {
        return stock.req_wait(handle, status);
    }
    if (MPI_STATUS_IGNORE != status) {
        OMPI_COPY_STATUS(status, request->req_status, false)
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

static inline int conclude(int result, size_t count, ompi_request_t *const *requests)
{
    return OPAL_LIKELY(OMPI_SUCCESS == result) ? result : reprise_failure(result, count, requests);
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    custom_wait_and_serve_rma(*request);
    return conclude(retire(request, status), 1, request);
}

/* Waits for the first request, or returns false. A failure ends a long wait, since it may be why
 * the rest never complete. */
static bool await_first(size_t count, ompi_request_t *const *requests, bool has_failure)
{
    enum { TURNS_PER_SCAN = 1024 };

    for (size_t turns = 0; reprise_is_pending(*requests); turns++) {
        if (OPAL_UNLIKELY(turns > TURNS_PER_SCAN + count)) {
            if (has_failure || reprise_any_has_failed(count, requests)) {
                return false;
            }
            turns = 0;
        }
        custom_bulk_wait_turn();
    }
    return true;
}

/* Retires each request while later ones are still on their way. Returns their errors, or-ed. */
__attribute__((always_inline)) static inline int
collect_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    int errors = MPI_SUCCESS;
    bool waits = true;

    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t *status =
            MPI_STATUSES_IGNORE == statuses ? MPI_STATUS_IGNORE : &statuses[i];
        bool is_left = reprise_is_pending(requests[i]);
        if (OPAL_UNLIKELY(is_left) && waits) {
            waits = await_first(count - i, requests + i, MPI_SUCCESS != errors);
            is_left = !waits;
        }
        const int error = is_left ? MPI_ERR_PENDING : retire(&requests[i], status);
        if (MPI_STATUSES_IGNORE != statuses) {
            status->MPI_ERROR = error;
        }
        errors |= error;
    }
    return errors;
}

/* Open MPI 4.1's own never returns under MPI_THREAD_MULTIPLE if a request has failed before. */
static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    if (0 != __atomic_load_n(&custom.open_offers, __ATOMIC_RELAXED)) {
        custom_single_copy_promise(custom_single_copy_awaited(count, requests));
    }
    const int errors = MPI_STATUSES_IGNORE == statuses
                           ? collect_all(count, requests, MPI_STATUSES_IGNORE)
                           : collect_all(count, requests, statuses);
    custom_single_copy_promise(CUSTOM_AWAITS_NOTHING);
    custom_serve_rma();
    return MPI_SUCCESS == errors ? MPI_SUCCESS
                                 : reprise_failure(MPI_ERR_IN_STATUS, count, requests);
}

/* Open MPI's own waits for any or some do not rescan the array, so they stay. */
static int wait_any(size_t count, ompi_request_t **requests, int *index,
                    ompi_status_public_t *status)
{
    custom_note_stock_wait(1);
    const int result = stock.req_wait_any(count, requests, index, status);
    custom_note_stock_wait(-1);
    custom_serve_rma();
    return reprise_failure_of_any(result, count, requests, *index);
}

static int wait_some(size_t count, ompi_request_t **requests, int *done, int *indices,
                     ompi_status_public_t *statuses)
{
    custom_note_stock_wait(1);
    const int result = stock.req_wait_some(count, requests, done, indices, statuses);
    custom_note_stock_wait(-1);
    custom_serve_rma();
    return conclude(result, count, requests);
}

/* Open MPI's tests run progress only if they find nothing complete. */
static inline int serve_if(bool has_completed, int result)
{
    if (has_completed) {
        custom_serve_rma();
    }
    return result;
}

static int test_one(ompi_request_t **request, int *flag, ompi_status_public_t *status)
{
    const int result = stock.req_test(request, flag, status);
    return conclude(serve_if(*flag, result), 1, request);
}

/* Open MPI's own tests for any and for all overlook the error of a persistent request. */
static int test_any(size_t count, ompi_request_t **requests, int *index, int *flag,
                    ompi_status_public_t *status)
{
    int result = stock.req_test_any(count, requests, index, flag, status);
    if (OMPI_SUCCESS == result && *flag && MPI_UNDEFINED != *index) {
        result = requests[*index]->req_status.MPI_ERROR;
    }
    return reprise_failure_of_any(serve_if(*flag, result), count, requests, *index);
}

static int test_all(size_t count, ompi_request_t **requests, int *flag,
                    ompi_status_public_t *statuses)
{
    int result = stock.req_test_all(count, requests, flag, statuses);
    for (size_t i = 0; OMPI_SUCCESS == result && *flag && i < count; i++) {
        if (MPI_SUCCESS != requests[i]->req_status.MPI_ERROR) {
            result = MPI_ERR_IN_STATUS;
        }
    }
    return conclude(serve_if(*flag, result), count, requests);
}

static int test_some(size_t count, ompi_request_t **requests, int *done, int *indices,
                     ompi_status_public_t *statuses)
{
    const int result = stock.req_test_some(count, requests, done, indices, statuses);
    return conclude(serve_if(0 != *done, result), count, requests);
}

void custom_waits_install(void)
{
    stock = ompi_request_functions;
    ompi_request_functions = (ompi_request_fns_t){
        .req_test = test_one,
        .req_test_any = test_any,
        .req_test_all = test_all,
        .req_test_some = test_some,
        .req_wait = wait_one,
        .req_wait_any = wait_any,
        .req_wait_all = wait_all,
        .req_wait_some = wait_some,
    };
}

void custom_waits_remove(void)
{
    ompi_request_functions = stock;
}
