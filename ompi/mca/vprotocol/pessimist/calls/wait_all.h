/* MPI_Waitall. Its outcome is left to chance only when a request fails, and others stay pending. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

int pessimist_wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses);
