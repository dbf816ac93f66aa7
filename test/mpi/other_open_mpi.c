/* Makes its Open MPI look like another build.
 *   version TEXT   it claims that version
 *   layout         its communicators are larger
 *   static         a stock osc/pt2pt is linked in, as with --enable-static
 */
#include "ompi_config.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ompi/communicator/communicator.h"
#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"

#include "ompi/mca/common/reprise/compat_mca.h"

static const char *claimed;

int PMPI_Get_library_version(char *version, int *resultlen)
{
    if (NULL == claimed) {
        return MPI_Get_library_version(version, resultlen);
    }
    *resultlen =
        snprintf(version, MPI_MAX_LIBRARY_VERSION_STRING, "Open MPI v%s, package: other", claimed);
    return MPI_SUCCESS;
}

static int open_stock(void)
{
    (void) fprintf(stderr, "the stock component was opened\n");
    exit(EXIT_FAILURE);
}

static void link_in_stock_pt2pt(void)
{
    static const ompi_osc_base_component_t stock = {
        .osc_version = {.mca_component_name = "pt2pt", .mca_open_component = open_stock}};
    static const mca_base_component_t *component = &stock.osc_version;
    static reprise_static_entry_t components[32];

    components[0] =
        _Generic(components[0], const mca_base_component_t **: &component, default: component);
    for (int i = 0; NULL != ompi_osc_base_framework.framework_static_components[i]; i++) {
        components[i + 1] = ompi_osc_base_framework.framework_static_components[i];
    }
    ompi_osc_base_framework.framework_static_components = components;
}

static void put_to_neighbour(void)
{
    int rank = 0;
    int slot = -1;
    MPI_Win window;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(&slot, sizeof slot, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    printf("got %d\n", slot);
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    if (0 == strcmp(argv[1], "version")) {
        claimed = argv[2];
    } else if (0 == strcmp(argv[1], "layout")) {
        OBJ_CLASS(ompi_communicator_t)->cls_sizeof += 16;
    } else {
        link_in_stock_pt2pt();
    }
    MPI_Init(&argc, &argv);
    put_to_neighbour();
    MPI_Finalize();
    return 0;
}
