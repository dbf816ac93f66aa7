/* The target's side of the exchange with one origin: when its batches run, and how they end. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* Runs the batch, whose `length` bytes of records follow the header, or keeps a copy for later. */
void pt2pt_target_take_batch(pt2pt_peer_t *peer, const pt2pt_header_t *batch, size_t length);

/* Runs what it now can of the origin's backlog. */
void pt2pt_target_resume(pt2pt_peer_t *peer);

/* Counts a fence as finished here, and runs what waited for that. */
void pt2pt_target_pass_fence(pt2pt_window_t *window);

void pt2pt_target_transfer_finished(pt2pt_peer_t *peer);
void pt2pt_target_destroy(pt2pt_peer_t *peer);
