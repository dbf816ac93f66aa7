/* The requests of MPI_Rput and its kin. Each function but `new` accepts NULL. */
#pragma once

#include "ompi_config.h"

#include "ompi/request/request.h"

typedef struct {
    ompi_request_t super;
    size_t holds;
} pt2pt_request_t;

/* Begins with one hold. */
pt2pt_request_t *pt2pt_request_new(struct ompi_win_t *win);

/* Keeps the request from completing until a matching drop, and returns it. */
pt2pt_request_t *pt2pt_request_hold(pt2pt_request_t *request);
void pt2pt_request_drop(pt2pt_request_t *request, bool rejected);
