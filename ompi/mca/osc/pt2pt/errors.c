#include "ompi/mca/osc/pt2pt/errors.h"

#include "lib/base/report.h"
#include "ompi/mca/common/reprise/compat_pml.h"

bool pt2pt_has_accelerator;

void pt2pt_errors_init(void)
{
    pt2pt_has_accelerator = reprise_accelerator_is_on();
}

void pt2pt_refuse_device_memory(const void *address)
{
    if (NULL != address && reprise_is_device_memory(address)) {
        reprise_fatal("a window or a one-sided buffer is in GPU memory, which osc/pt2pt does not "
                      "support. Copy it to host memory.");
    }
}

static bool is_fatal(const pt2pt_window_t *window)
{
    return MPI_ERRORS_ARE_FATAL == window->win->error_handler;
}

int pt2pt_wrong_epoch(const pt2pt_window_t *window)
{
    static const char *const states[] = {
        [PT2PT_ACCESS_NONE] =
            "has no access epoch open. Open one with a fence, a lock or MPI_Win_start",
        [PT2PT_ACCESS_AFTER_FENCE] =
            "has only called MPI_Win_fence. Flushes and unlocks need a lock",
        [PT2PT_ACCESS_FENCE] =
            "has operations that a fence must complete, without MPI_MODE_NOPRECEDE",
        [PT2PT_ACCESS_START] = "may access only the group of MPI_Win_start, until MPI_Win_complete",
        [PT2PT_ACCESS_LOCK] = "may access only the ranks that it has locked, until MPI_Win_unlock",
        [PT2PT_ACCESS_LOCK_ALL] = "holds every lock, until MPI_Win_unlock_all",
    };
    if (is_fatal(window)) {
        reprise_warn("a one-sided call does not fit its epoch. On this window the process %s. %s",
                     states[window->epoch.access],
                     window->epoch.posted ? "Its MPI_Win_post still needs MPI_Win_wait."
                                          : "It has no MPI_Win_post to wait for.");
    }
    return MPI_ERR_RMA_SYNC;
}

int pt2pt_outside_window(const pt2pt_peer_t *peer, ptrdiff_t displacement, size_t length)
{
    if (peer->window->dynamic) {
        return pt2pt_not_attached(peer);
    }
    if (is_fatal(peer->window)) {
        reprise_warn("an access of %zu bytes at displacement %td reaches outside rank %d's window, "
                     "which has %zu bytes and a displacement unit of %zu. Check the displacement, "
                     "the count and the target datatype.",
                     length, displacement, peer->rank, (size_t) peer->shape.size,
                     (size_t) peer->shape.unit);
    }
    return MPI_ERR_RMA_RANGE;
}

int pt2pt_not_attached(const pt2pt_peer_t *peer)
{
    if (is_fatal(peer->window)) {
        reprise_warn(
            "an access reaches memory that rank %d has not attached to the dynamic window. "
            "Use an address from that rank's MPI_Get_address, after its MPI_Win_attach.",
            peer->rank);
    }
    return MPI_ERR_RMA_RANGE;
}
