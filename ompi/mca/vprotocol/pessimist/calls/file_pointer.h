/* MPI-IO's shared file pointer. Open MPI's own modules keep it in shared memory or a file, which no
 * restart rolls back and no rank that runs alone has. Only collective calls move it in a logged
 * run, so here each rank keeps a copy. */
#pragma once

#include "ompi_config.h"

#include "opal/mca/mca.h"

struct ompio_file_t;

/* Stands in for mca_sharedfp_base_file_select. */
int file_pointer_select(struct ompio_file_t *file, mca_base_component_t *preferred);
