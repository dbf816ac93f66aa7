#pragma once

#include "ompi_config.h"

#include "ompi/win/win.h"

/* Has the window keep MPI's standard info keys, and MPI_Win_get_info report them. */
void pt2pt_hints_subscribe(ompi_win_t *win);
