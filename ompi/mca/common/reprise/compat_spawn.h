#pragma once

#include "lib/base/export.h"

/* Has MPI_Comm_spawn give its processes our components too. Open MPI 4.1 passes on a rank's MCA
 * variables by itself; 5.0 passes on only mpirun's. Undone by reprise_patches_undo. */
REPRISE_EXPORT void reprise_pass_selection_to_spawned(void);
