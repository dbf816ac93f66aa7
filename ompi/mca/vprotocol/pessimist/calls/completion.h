/* Every test and wait. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

extern const ompi_request_fns_t completion_functions;

/* MPI_Request_get_status, which goes through no table of Open MPI's. */
int completion_get_status(MPI_Request request, int *flag, MPI_Status *status);
