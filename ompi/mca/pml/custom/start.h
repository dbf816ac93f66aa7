#pragma once

#include "ompi/mca/pml/custom/custom.h"

/* Starts persistent requests. Sends and receives share it, so that MPI_Startall hands over long
 * runs. Their peer, envelope, copy plan and match key were fixed when they were made. */
int custom_start(size_t count, ompi_request_t **handles);
