#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* Completes the atomic that was just issued to this process itself, after all that came before. */
void pt2pt_complete_own_atomic(pt2pt_peer_t *self);
