/* hook/reprise is the first of Reprise's components that Open MPI loads, and it loads whichever PML
 * is selected. It therefore holds what must happen before Open MPI looks for a PML: it refuses an
 * Open MPI of another series, moves the stock components' files off a full /dev/shm, and hides the
 * stock pessimist. At the end of MPI_Init it checks that a requested logger is running. */
#include "ompi_config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "mpi.h"
#include "ompi/mca/hook/hook.h"
#include "ompi/mca/vprotocol/vprotocol.h"

#include "lib/base/export.h"

/* The other components cannot check this: they need libraries and symbols that the other series
 * lacks, so dlopen fails before any of their code runs. This one needs only libmpi, whose interface
 * both share. A constructor runs even if Open MPI then rejects our component structure. */
__attribute__((constructor)) static void require_same_series(void)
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

/* Our rings need no /dev/shm, but stock components beside them do. The BTL starts before any PML,
 * and complains or dies of SIGBUS if there is no room. */
static void avoid_a_cramped_dev_shm(void)
{
    const unsigned long room_for_a_rank = 16 << 20;
    const char *pml = getenv("OMPI_MCA_pml");
    const char *local_size = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    const char *session = getenv("PMIX_SERVER_TMPDIR");
    const unsigned long ranks = NULL == local_size ? 1 : strtoul(local_size, NULL, 10);
    struct statvfs space;

    if (NULL != pml && NULL != strstr(pml, "custom") && 0 == statvfs("/dev/shm", &space) &&
        space.f_bavail * space.f_frsize < ranks * room_for_a_rank) {
        const char *const settings[] = {
            "OMPI_MCA_btl_vader_backing_directory", /* 5.0 takes this name for btl/sm's too */
            "OMPI_MCA_osc_sm_backing_directory", "OMPI_MCA_osc_rdma_backing_directory"};
        for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
            setenv(settings[i], NULL == session ? P_tmpdir : session, 0);
        }
    }
}

/* Open MPI 5 links its own pessimist in, and that would be chosen over ours. This is done on
 * registering, because ompi_info opens no component. */
static int hide_stock_pessimist(void)
{
    ompi_vprotocol_base_framework.framework_static_components = NULL;
    return 0;
}

static int open_component(void)
{
    avoid_a_cramped_dev_shm();
    return 0;
}

/* Open MPI ignores --mca vprotocol, in silence, unless pml/v is selected too. */
static void require_requested_logging(int argc, char **argv, int requested, int *provided)
{
    (void) argc, (void) argv, (void) requested, (void) provided;
    const char *asked = getenv("OMPI_MCA_vprotocol");
    if (NULL != asked && 0 == strcmp(asked, "pessimist") &&
        '\0' == mca_vprotocol_component.pmlm_version.mca_component_name[0]) {
        (void) dprintf(STDERR_FILENO,
                       "reprise: --mca vprotocol pessimist has no effect unless pml/v follows the "
                       "PML, so this run would not be logged. Use --mca pml custom,v or --mca pml "
                       "ob1,v.\n");
        _exit(1);
    }
}

REPRISE_EXPORT ompi_hook_base_component_1_0_0_t mca_hook_reprise_component = {
    .hookm_version = {OMPI_HOOK_BASE_VERSION_1_0_0, .mca_component_name = "reprise",
                      MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                            OMPI_RELEASE_VERSION),
                      .mca_open_component = open_component,
                      .mca_register_component_params = hide_stock_pessimist},
    .hookm_mpi_init_bottom = require_requested_logging,
};
