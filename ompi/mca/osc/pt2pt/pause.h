/* Pausing all windows for a checkpoint; see reprise_rma_engine_t. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* The caller is inside the agent. */
void pt2pt_pause_enlist(pt2pt_window_t *window);

bool pt2pt_is_idle(void);
void pt2pt_pause(void);
void pt2pt_resume(void);
