#include "ompi/mca/pml/custom/bml.h"

#include <sys/statvfs.h>

#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/pml/base/base.h"
#include "opal/class/opal_bitmap.h"
#include "opal/mca/btl/base/base.h"

#include "ompi/mca/pml/custom/btl.h"
#include "ompi/mca/pml/custom/node.h"
#include "ompi/mca/pml/custom/selection.h"
#include "ompi/mca/pml/custom/shm.h"

/* The most that the stock shared-memory BTL takes of /dev/shm for each rank, by default. */
enum { STOCK_SEGMENT_SIZE = 16 << 20 };

static mca_base_component_list_item_t *find_component(mca_base_framework_t *framework,
                                                      const char *name)
{
    mca_base_component_list_item_t *item = NULL;
    OPAL_LIST_FOREACH(item, &framework->framework_components, mca_base_component_list_item_t)
    {
        if (0 == strcmp(item->cli_component->mca_component_name, name)) {
            return item;
        }
    }
    return NULL;
}

static mca_base_component_list_item_t *stock_shared_memory(void)
{
    mca_base_component_list_item_t *vader = find_component(&opal_btl_base_framework, "vader");
    return NULL != vader ? vader : find_component(&opal_btl_base_framework, "sm");
}

bool custom_bml_allows_shared_memory(void)
{
    return NULL != stock_shared_memory();
}

static bool stock_segments_fit(void)
{
    struct statvfs space;
    return 0 != statvfs("/dev/shm", &space) ||
           space.f_bavail * space.f_frsize >= custom_node_ranks() * STOCK_SEGMENT_SIZE;
}

/* Beside our rings, the stock BTL only costs polling and files that can outlive the job, unless
 * osc/rdma might want it. Without room for its segments it dies of SIGBUS. */
static bool should_drop_stock_shared_memory(bool rings)
{
    const bool wanted = !rings || (NULL != find_component(&ompi_osc_base_framework, "rdma") &&
                                   !custom_logging_was_asked_for());
    return (!wanted || !stock_segments_fit()) &&
           opal_list_get_size(&opal_btl_base_framework.framework_components) > 1;
}

int custom_bml_init(bool rings, bool progress_threads, bool mpi_threads)
{
    mca_base_component_list_item_t *stock = stock_shared_memory();
    if (NULL != stock && !mca_bml_base_inited() && should_drop_stock_shared_memory(rings)) {
        opal_list_remove_item(&opal_btl_base_framework.framework_components, &stock->super);
        mca_base_component_close(stock->cli_component, opal_btl_base_framework.framework_output);
        OBJ_RELEASE(stock);
    }
    return mca_bml_base_init(progress_threads, mpi_threads);
}

int custom_bml_finalize(void)
{
    return mca_bml.bml_finalize();
}

bool custom_bml_has_flag(uint32_t flag)
{
    mca_btl_base_selected_module_t *item = NULL;
    OPAL_LIST_FOREACH(item, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (0 != (item->btl_module->btl_flags & flag)) {
            return true;
        }
    }
    return false;
}

static int add_to_bml(ompi_proc_t **procs, size_t count)
{
    opal_bitmap_t reachable;

    OBJ_CONSTRUCT(&reachable, opal_bitmap_t);
    int status = opal_bitmap_init(&reachable, (int) count);
    if (OMPI_SUCCESS == status) {
        status = mca_bml.bml_add_procs(count, procs, &reachable);
    }
    OBJ_DESTRUCT(&reachable);
    return status;
}

int custom_add_procs(ompi_proc_t **procs, size_t count)
{
    if (0 == count) {
        return OMPI_SUCCESS;
    }
    custom_selection_check_logger();
    int status = mca_pml_base_pml_check_selected("custom", procs, count);
    if (OMPI_SUCCESS != status) {
        return status;
    }

    /* The BML fails on a process that no BTL reaches, even if a ring does. Some BTLs must hear of
     * all processes at once, though. */
    const bool all =
        NULL != stock_shared_memory() || custom_bml_has_flag(MCA_BTL_FLAGS_SINGLE_ADD_PROCS);
    ompi_proc_t **chosen = calloc(count, sizeof(ompi_proc_t *));
    size_t chosen_count = 0;
    if (NULL == chosen) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    for (size_t i = 0; i < count; i++) {
        if (all || !custom_shm_covers(procs[i])) {
            chosen[chosen_count++] = procs[i];
        }
    }
    status = 0 == chosen_count ? OMPI_SUCCESS : add_to_bml(chosen, chosen_count);
    free(chosen);
    return OMPI_SUCCESS == status ? custom_btl_listen() : status;
}

int custom_del_procs(ompi_proc_t **procs, size_t count)
{
    /* Open MPI calls this only as it finalizes. */
    custom_peers_silence();
    return mca_bml.bml_del_procs(count, procs);
}
