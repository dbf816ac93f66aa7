/* The receives through which a window gets its batches and replies, from any source. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

void pt2pt_inbox_open(pt2pt_window_t *window);
void pt2pt_inbox_close(pt2pt_window_t *window);

/* Posts the receive that takes over from the one that is watched, unless it is posted already. */
void pt2pt_inbox_start_standby(pt2pt_window_t *window);
