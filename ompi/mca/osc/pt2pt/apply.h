/* What records do to the target's memory. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* Applies a batch's records. What they read is added to the peer's reply. */
void pt2pt_apply(pt2pt_peer_t *peer, const char *records, size_t length);
