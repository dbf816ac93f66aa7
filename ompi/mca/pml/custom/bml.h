/* Starts Open MPI's BTLs, through the BML, and tells them about processes. */
#pragma once

#include "ompi/mca/pml/custom/custom.h"

#include "ompi/proc/proc.h"

int custom_bml_init(bool progress_threads, bool mpi_threads);
int custom_bml_finalize(void);

/* Whether any BTL has this MCA_BTL_FLAGS_ flag. */
bool custom_bml_has_flag(uint32_t flag);

int custom_add_procs(ompi_proc_t **procs, size_t count);
int custom_del_procs(ompi_proc_t **procs, size_t count);
