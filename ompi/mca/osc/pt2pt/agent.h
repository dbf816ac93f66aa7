/* All that happens because a request of the PML finished happens in a step of the agent (see
 * contract.h). One lock guards the steps and every window. Only without a logger does the channel
 * take messages outside steps.
 *
 * A logger must be able to repeat a run from its steps, so nothing else may look at whether a
 * request has finished, and every MPI call and every wait is bracketed by enter and leave. */
#pragma once

#include "ompi_config.h"

#include <pthread.h>

#include "ompi/request/request.h"

#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/common/reprise/counter.h"

typedef struct pt2pt_watch pt2pt_watch_t;

/* Lives in whatever waits for the request. */
struct pt2pt_watch {
    ompi_request_t *request;
    void (*finished)(pt2pt_watch_t *watch); /* must restart the request or end the watch */
    uint32_t step, place;
};

void pt2pt_watch_begin(pt2pt_watch_t *watch);
void pt2pt_watch_end(pt2pt_watch_t *watch);

/* The count of operations when one last polled. */
extern reprise_counter_t pt2pt_operations_at_poll;

/* While there is no watch: makes what follows independent of all before, which a replay from a
 * checkpoint has not been through. */
void pt2pt_agent_start_afresh(void);

/* A window's creation and its end. The caller is outside the agent. */
void pt2pt_agent_retain(void);
void pt2pt_agent_release(void);

extern pthread_mutex_t pt2pt_agent_mutex;
extern bool pt2pt_agent_busy; /* stands in for the mutex when there are no threads */

static inline void pt2pt_agent_lock(void)
{
    if (reprise_has_threads()) {
        pthread_mutex_lock(&pt2pt_agent_mutex);
    }
    pt2pt_agent_busy = true;
}

static inline void pt2pt_agent_unlock(void)
{
    pt2pt_agent_busy = false;
    if (reprise_has_threads()) {
        pthread_mutex_unlock(&pt2pt_agent_mutex);
    }
}

static inline void pt2pt_enter(void)
{
    reprise_rma_boundary();
    pt2pt_agent_lock();
}

/* Passes on `status`, so that a call can end with `return pt2pt_leave(...)`. */
static inline int pt2pt_leave(int status)
{
    pt2pt_agent_unlock();
    reprise_rma_boundary();
    return status;
}

/* Direct puts under way, on all windows. Nobody can wait for one without waiting for this process
 * to synchronize, so any wait may offer to help with them. */
extern size_t pt2pt_direct_puts;

/* Lets steps and other threads run until the condition holds. */
static inline void pt2pt_wait_until(bool (*holds)(const void *subject), const void *subject)
{
    while (!holds(subject)) {
        const bool helps = 0 != pt2pt_direct_puts && NULL != reprise_parts.pml;
        if (OPAL_UNLIKELY(helps)) {
            reprise_parts.pml->wait.stay_for_sends(pt2pt_direct_puts);
        }
        pt2pt_leave(OMPI_SUCCESS);
        for (bool held = false; !held;) {
            reprise_wait_turn();
            pt2pt_agent_lock();
            held = holds(subject);
            pt2pt_agent_unlock();
        }
        if (OPAL_UNLIKELY(helps)) {
            reprise_parts.pml->wait.stay_for_sends(0);
        }
        pt2pt_enter();
    }
}

/* Serves what has come, for a call that has nothing to wait for. */
static inline void pt2pt_poll(void)
{
    pt2pt_leave(OMPI_SUCCESS);
    opal_progress();
    pt2pt_enter();
}
