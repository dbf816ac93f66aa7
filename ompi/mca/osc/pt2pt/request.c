#include "ompi/mca/osc/pt2pt/request.h"

#include "lib/base/report.h"

static OBJ_CLASS_INSTANCE(pt2pt_request_t, ompi_request_t, NULL, NULL);

static int free_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request)
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

pt2pt_request_t *pt2pt_request_new(struct ompi_win_t *win)
{
    pt2pt_request_t *request = reprise_must_have(OBJ_NEW(pt2pt_request_t));
    OMPI_REQUEST_INIT(&request->super, false)
    request->super.req_type = OMPI_REQUEST_WIN;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_status = ompi_status_empty;
    request->super.req_free = free_request;
    request->super.req_mpi_object.win = win;
    request->holds = 1;
    OBJ_RETAIN(request); /* the program may free it before it completes */
    return request;
}

pt2pt_request_t *pt2pt_request_hold(pt2pt_request_t *request)
{
    if (NULL != request) {
        request->holds++;
    }
    return request;
}

void pt2pt_request_drop(pt2pt_request_t *request, bool rejected)
{
    if (NULL == request) {
        return;
    }
    if (rejected) {
        request->super.req_status.MPI_ERROR = MPI_ERR_RMA_RANGE;
    }
    if (0 == --request->holds) {
        ompi_request_complete(&request->super, true);
        OBJ_RELEASE(request);
    }
}
