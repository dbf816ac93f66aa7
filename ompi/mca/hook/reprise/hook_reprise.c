/* Stops a job whose Open MPI is not of the series that Reprise was built for.
 *
 * The other components cannot say so themselves: they need libraries and symbols that the other
 * series lacks, so dlopen fails before any of their code runs. This one needs only libmpi, whose
 * interface both series share, and Open MPI loads hooks before it looks for a PML. */
#include "ompi_config.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "mpi.h"
#include "ompi/mca/hook/hook.h"

#include "ompi/mca/common/reprise/export.h"

/* A constructor runs even if the host then rejects our version of the component structure. */
__attribute__((constructor)) static void require_host_series(void)
{
    char built[32];
    char running[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;

    (void) snprintf(built, sizeof built, "Open MPI v%d.%d.", OMPI_MAJOR_VERSION,
                    OMPI_MINOR_VERSION);
    PMPI_Get_library_version(running, &length);
    if (0 != strncmp(running, built, strlen(built))) {
        (void) dprintf(STDERR_FILENO,
                       "reprise: these components were built for %sx, but this is %.*s. Build "
                       "Reprise again with this Open MPI's mpicc.\n",
                       built, (int) strcspn(running, ","), running);
        _exit(1);
    }
}

REPRISE_EXPORT ompi_hook_base_component_1_0_0_t mca_hook_reprise_component = {
    .hookm_version = {OMPI_HOOK_BASE_VERSION_1_0_0, .mca_component_name = "reprise",
                      MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                            OMPI_RELEASE_VERSION)},
};
