/* The RMA progress engine. When a request of the PML completes, the engine acts on that in a step,
 * which is its unit of progress (see reprise_rma_engine_t). One lock guards the steps and every
 * window. Only without a logger does the channel take messages outside steps.
 *
 * A logger must be able to repeat a run from its steps. So nothing else may look at whether a
 * request has finished, and every MPI call and every wait lies between pt2pt_enter and pt2pt_leave.
 */
#pragma once

#include "ompi_config.h"

#include "ompi/request/request.h"

#include "lib/base/invariant.h"
#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/common/reprise/counter.h"

typedef struct pt2pt_handle pt2pt_handle_t;

/* A completion handle: a request of the PML, and what to do in the step that finds it complete. It
 * is embedded in the object that waits for the request. `step` names it in the log, and `place` is
 * its index among the registered handles. */
struct pt2pt_handle {
    ompi_request_t *request;
    void (*finished)(pt2pt_handle_t *handle); /* must restart the request or unregister */
    /* For a receive from any source, and otherwise NULL. It is a step of another kind, for when the
     * receive has matched but its message is slow to come, and must give the handle a new request.
     */
    void (*stalled)(pt2pt_handle_t *handle, int source);
    uint32_t step, place;
    bool announces; /* pt2pt_handle_expect follows each start of a request for it */
};

/* A log's messages and steps are those of the release that began it, so what has changed since
 * format 1 depends on this. */
static inline bool pt2pt_has_format(unsigned format)
{
    return NULL == reprise_parts.logger || reprise_parts.logger->format >= format;
}

/* A lost message would leave a window half updated, with no call to report that to. */
static inline void pt2pt_require_carried(int status)
{
    if (OMPI_SUCCESS != status) {
        reprise_fatal("the PML failed to carry a one-sided message (error %d). Check that every "
                      "process of the window is alive and reachable with the chosen BTLs.",
                      status);
    }
}

void pt2pt_handle_register(pt2pt_handle_t *handle);
void pt2pt_handle_unregister(pt2pt_handle_t *handle);
/* Unregisters a handle whose request is complete, and frees that. */
void pt2pt_handle_retire(pt2pt_handle_t *handle);
/* `request` has been started, and is the registered handle's, or will be. */
void pt2pt_handle_expect(const pt2pt_handle_t *handle, ompi_request_t *request);

/* The count of operations at the last poll that one of them made. */
extern reprise_counter_t pt2pt_operations_at_poll;

/* Numbers the steps from the start again, so that what follows does not depend on what came before,
 * which a replay from a checkpoint has not been through. No handle may be registered. */
void pt2pt_engine_start_afresh(void);
bool pt2pt_engine_has_handles(void);

/* A window's creation and its end. The caller is outside the engine. */
void pt2pt_engine_retain(void);
void pt2pt_engine_release(void);

void pt2pt_engine_lock_mutex(void);
void pt2pt_engine_unlock_mutex(void);
extern bool pt2pt_engine_busy; /* stands in for the mutex when there are no threads */

static inline void pt2pt_engine_lock(void)
{
    if (reprise_has_threads()) {
        pt2pt_engine_lock_mutex();
    }
    REPRISE_ASSERT(!pt2pt_engine_busy);
    pt2pt_engine_busy = true;
}

static inline void pt2pt_engine_unlock(void)
{
    pt2pt_engine_busy = false;
    if (reprise_has_threads()) {
        pt2pt_engine_unlock_mutex();
    }
}

static inline void pt2pt_enter(void)
{
    reprise_rma_boundary(true);
    pt2pt_engine_lock();
}

/* Passes on `status`, so that a call can end with `return pt2pt_leave(...)`. */
static inline int pt2pt_leave(int status)
{
    pt2pt_engine_unlock();
    reprise_rma_boundary(false);
    return status;
}

/* The number of direct puts under way, on all windows. During any wait, this process tells their
 * targets that it stays in MPI to help copy them. Should it leave early, they lose nothing, since
 * no target can count on a put before this process has synchronized. */
extern size_t pt2pt_direct_puts;

/* Lets steps and other threads run until the condition holds. */
static inline void pt2pt_wait_until(bool (*holds)(const void *subject), const void *subject)
{
    REPRISE_ASSERT(pt2pt_engine_busy);
    while (!holds(subject)) {
        void (*turn)(void) =
            NULL != reprise_parts.pml ? reprise_parts.pml->wait.message_turn : reprise_wait_turn;
        const bool helps = 0 != pt2pt_direct_puts && NULL != reprise_parts.pml;
        if (OPAL_UNLIKELY(helps)) {
            reprise_parts.pml->wait.stay_for_sends(pt2pt_direct_puts);
        }
        pt2pt_leave(OMPI_SUCCESS);
        for (bool held = false; !held;) {
            turn();
            pt2pt_engine_lock();
            held = holds(subject);
            pt2pt_engine_unlock();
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
