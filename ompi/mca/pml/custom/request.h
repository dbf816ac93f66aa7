/* Sends and receives in progress, and how they end. */
#pragma once

#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/pml/custom/state.h"

#include "ompi/request/request.h"

#include "lib/base/report.h"
#include "ompi/mca/common/reprise/compat_bsend.h"
#include "ompi/mca/pml/custom/buffer.h"
#include "ompi/mca/pml/custom/comm.h"
#include "ompi/mca/pml/custom/core/pool.h"

typedef struct {
    custom_peer_t *peer;
    custom_envelope_t envelope;
    uint64_t number;            /* among the messages to this peer */
    size_t offset;              /* bytes handed to the transport */
    uint8_t flags;              /* for custom_rts_t */
    bool buffered;              /* a persistent MPI_Bsend, which sends a copy */
    bool is_tiny;               /* persistent, in standard mode, and a few bytes in one piece */
    bool rts_sent;              /* the envelope is out */
    bool unmatched;             /* the receiver still owes it FIN or CTS */
    bool offered;               /* it counts in custom.open_offers */
    bool packed;                /* the buffer is from MPI_Buffer_attach's space */
    reprise_bsend_pool_t *pool; /* which one, if `packed` */
    union {
        struct {
            size_t end; /* of what the receiver wants */
            uint64_t receiver_token;
            struct custom_put *put;
        };
        uint64_t last_fragment; /* while in flight */
    };
} custom_send_t;

typedef struct custom_receive {
    custom_posted_t posted;
    custom_context_t *context;
    uint64_t key;
    uint64_t watch_token;
    bool is_posted;
} custom_receive_t;

typedef enum {
    CUSTOM_IDLE,      /* not started, or finished */
    CUSTOM_ACTIVE,    /* the PML is working on it */
    CUSTOM_ABANDONED, /* the same, but it has no owner, and goes back to the pool when done */
} custom_stage_t;

typedef struct {
    ompi_request_t super;
    custom_stage_t stage;
    custom_direction_t direction;
    custom_buffer_t buffer;
    reprise_list_t link; /* in one of its peer's lists, or in custom.deferred */
    union {
        custom_send_t send;
        custom_receive_t receive;
    };
} custom_request_t;

CUSTOM_HIDDEN extern custom_pool_t custom_request_pool;

int custom_request_free(ompi_request_t **handle);
int custom_request_cancel(ompi_request_t *handle, int complete);

/* Ends the requests in custom.deferred and returns their number. The lock is not held. */
int custom_requests_end_deferred(void);

static inline custom_request_t *custom_request_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, custom_request_t, link);
}

/* A request from the pool, for `comm` if a user will see it. Its buffer is still to be set. */
static inline custom_request_t *custom_request_new(ompi_communicator_t *comm,
                                                   custom_direction_t direction, bool persistent)
{
    custom_request_t *request = reprise_must_have(custom_pool_take(&custom_request_pool));

    OMPI_REQUEST_INIT(&request->super, persistent)
    request->super.req_free = custom_request_free;
    request->super.req_cancel = custom_request_cancel;
    request->super.req_mpi_object.comm = comm;
    request->direction = direction;
    if (NULL != comm) {
        OBJ_RETAIN(comm);
    }
    return request;
}

static inline void custom_request_activate(custom_request_t *request)
{
    request->stage = CUSTOM_ACTIVE;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    request->super.req_status._cancelled = 0;
}

/* For a blocking call's request on the stack, which only we ever see. */
static inline void custom_request_activate_blocking(custom_request_t *request,
                                                    custom_direction_t direction)
{
    request->super.req_type = OMPI_REQUEST_NULL;
    request->super.req_complete_cb = NULL;
    request->direction = direction;
    custom_request_activate(request);
}

/* Completes a request, which is in no list and must not be touched afterwards. A completion
 * callback, or releasing a communicator, may call the PML, so those wait until the lock is free. */
static inline void custom_request_finish(custom_request_t *request)
{
    REPRISE_ASSERT(CUSTOM_IDLE != request->stage);
    if (OPAL_UNLIKELY(CUSTOM_ABANDONED == request->stage ||
                      NULL != request->super.req_complete_cb)) {
        reprise_list_append(&custom.deferred, &request->link);
        return;
    }
    request->stage = CUSTOM_IDLE;
    if (OPAL_LIKELY(!reprise_has_threads() && REQUEST_PENDING == request->super.req_complete)) {
        request->super.req_complete = REQUEST_COMPLETED;
        return;
    }
    /* Pairs with the acquire in reprise_is_complete, or with Open MPI's own read barrier. */
    opal_atomic_wmb();
    ompi_request_complete(&request->super, true);
}
