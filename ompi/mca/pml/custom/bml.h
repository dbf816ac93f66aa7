/* Starts Open MPI's BTLs, through the BML, and tells them about processes. */
#pragma once

#include "ompi/mca/pml/custom/custom.h"

#include "ompi/proc/proc.h"

/* False if the user's btl list rules out shared memory. Valid before custom_bml_init. */
bool custom_bml_allows_shared_memory(void);

/* `rings` tells whether ours can stand in for the stock shared-memory BTL. */
int custom_bml_init(bool rings, bool progress_threads, bool mpi_threads);
int custom_bml_finalize(void);

/* Whether any BTL has this MCA_BTL_FLAGS_ flag. */
bool custom_bml_has_flag(uint32_t flag);

int custom_add_procs(ompi_proc_t **procs, size_t count);
int custom_del_procs(ompi_proc_t **procs, size_t count);
