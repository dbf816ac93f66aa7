/* Open MPI reports an error by its class and its call. Where that ends the job, these add the
 * cause. Each returns the class. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

#define PT2PT_RARE __attribute__((cold, noinline))

PT2PT_RARE int pt2pt_wrong_epoch(const pt2pt_window_t *window);
PT2PT_RARE int pt2pt_outside_window(const pt2pt_peer_t *peer, ptrdiff_t displacement,
                                    size_t length);
PT2PT_RARE int pt2pt_not_attached(const pt2pt_peer_t *peer);

/* Open MPI was built for GPUs and has found one. */
extern bool pt2pt_has_accelerator;

void pt2pt_errors_init(void);
PT2PT_RARE void pt2pt_refuse_device_memory(const void *address);

/* Ends the job if the address is in a GPU's memory, which the processor cannot copy. */
static inline void pt2pt_require_host_memory(const void *address)
{
    if (OPAL_UNLIKELY(pt2pt_has_accelerator)) {
        pt2pt_refuse_device_memory(address);
    }
}
