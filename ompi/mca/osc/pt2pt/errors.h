/* Open MPI reports an error by its class and its call. Where that ends the job, these add the
 * cause. Each returns the class. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

#define PT2PT_RARE __attribute__((cold, noinline))

PT2PT_RARE int pt2pt_wrong_epoch(const pt2pt_window_t *window);
PT2PT_RARE int pt2pt_outside_window(const pt2pt_peer_t *peer, ptrdiff_t displacement,
                                    size_t length);
PT2PT_RARE int pt2pt_not_attached(const pt2pt_peer_t *peer);
