#pragma once

#include "ompi/mca/pml/custom/custom.h"

#include "ompi/communicator/communicator.h"

/* Prints the pending sends, receives and unexpected messages of `comm`, or of all if it is NULL. */
int custom_dump(ompi_communicator_t *comm, int verbose);
