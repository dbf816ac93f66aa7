/* Polling, and waiting without wasting a processor that others need. Called without the lock. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

void custom_progress_init(void);

/* The callback for opal_progress. */
int custom_progress(void);
/* Turns of a blocking wait, as reprise_pml_wait_t describes them. */
void custom_wait_turn(void);
void custom_message_wait_turn(void);
void custom_bulk_wait_turn(void);
/* Moves packets, but runs no completion callback and serves nobody. Returns how many. */
int custom_poll_quietly(void);
unsigned custom_idle_polls(void);
/* Counts threads into and out of Open MPI's own waits, on whose behalf custom_progress rests. */
void custom_note_stock_wait(int change);

/* The slow halves of the inline functions below. */
void custom_wait_until_complete(const ompi_request_t *request);
void custom_poll_for_rma(void);

static inline void custom_wait_for(const ompi_request_t *request)
{
    if (!reprise_is_complete(request)) {
        custom_wait_until_complete(request);
    }
}

/* Ends a call, so that one-sided requests are served even if no call ever waits. MPI_Irecv does
 * without, since a test or a wait must follow it. */
static inline void custom_serve_rma(void)
{
    if (OPAL_UNLIKELY(NULL != reprise_parts.rma_engine)) {
        custom_poll_for_rma();
    }
}

/* custom_wait_for, and then custom_serve_rma. A wait has just polled, and another look at a ring
 * would cost a cache miss. */
static inline void custom_wait_and_serve_rma(const ompi_request_t *request)
{
    if (reprise_is_complete(request)) {
        custom_serve_rma();
        return;
    }
    custom_wait_until_complete(request);
    if (OPAL_UNLIKELY(NULL != reprise_parts.rma_engine)) {
        reprise_rma_serve();
    }
}
