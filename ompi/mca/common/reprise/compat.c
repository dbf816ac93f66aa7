#include "ompi/mca/common/reprise/compat.h"

#include <stdio.h>
#include <string.h>

#include "mpi.h"
#include "ompi/proc/proc.h"

#include "ompi/mca/common/reprise/report.h"

int reprise_world_rank(void)
{
    return NULL == ompi_proc_local_proc ? -1 : (int) ompi_proc_local_proc->super.proc_name.vpid;
}

void reprise_require_host_series(const char *component)
{
    char built[32];
    char running[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;

    (void) snprintf(built, sizeof built, "Open MPI v%d.%d.", OMPI_MAJOR_VERSION,
                    OMPI_MINOR_VERSION);
    PMPI_Get_library_version(running, &length);
    if (0 != strncmp(running, built, strlen(built))) {
        reprise_fatal("%s was built for %sx, but this is %.*s. Build Reprise again with this Open "
                      "MPI's mpicc.",
                      component, built, (int) strcspn(running, ","), running);
    }
}
