/* Active-target synchronization: fence, and post, start, complete and wait. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

int pt2pt_fence(int assertions, ompi_win_t *win);

int pt2pt_start(ompi_group_t *group, int assertions, ompi_win_t *win);
int pt2pt_complete(ompi_win_t *win);
int pt2pt_post(ompi_group_t *group, int assertions, ompi_win_t *win);
int pt2pt_wait(ompi_win_t *win);
int pt2pt_test(ompi_win_t *win, int *flag);

/* Collective. Returns once no message of the window is on its way to or from this process. */
void pt2pt_quiesce(pt2pt_window_t *window);

void pt2pt_roster_clear(pt2pt_roster_t *roster);
