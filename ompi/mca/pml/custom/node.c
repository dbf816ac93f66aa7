#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi_config.h"

#include "opal/mca/hwloc/base/base.h"
#include "opal/util/proc.h"

#include "ompi/mca/common/reprise/compat_runtime.h"

enum { COMMON_CORE_CACHE = 512 << 10 };

/* NULL if hwloc has failed. */
static hwloc_topology_t node;
static bool is_our_own;
static size_t job_ranks;

static bool launcher_shares_topology(void)
{
    char *file = reprise_runtime_text(REPRISE_ABOUT_JOB, "pmix.hwlocfile");
    const bool is_shared = NULL != file;
    free(file);
    return is_shared;
}

/* Open MPI's own discovery takes in the PCI devices too, which takes several times as long. */
static void discover(void)
{
    is_our_own = 0 == hwloc_topology_init(&node);
    if (!is_our_own || 0 != hwloc_topology_load(node)) {
        custom_node_close();
    }
}

void custom_node_open(void)
{
    job_ranks = (size_t) opal_process_info.num_local_peers + 1;
    if (NULL != opal_hwloc_topology || launcher_shares_topology()) {
        node = OPAL_SUCCESS == opal_hwloc_base_get_topology() ? opal_hwloc_topology : NULL;
    } else {
        discover();
    }
}

void custom_node_move(size_t ranks)
{
    job_ranks = ranks;
    custom_node_close();
    discover();
}

void custom_node_close(void)
{
    if (is_our_own) {
        hwloc_topology_destroy(node);
    }
    is_our_own = false;
    node = NULL;
}

size_t custom_node_ranks(void)
{
    return job_ranks;
}

bool custom_node_is_oversubscribed(void)
{
    return NULL != node &&
           custom_node_ranks() > (size_t) hwloc_get_nbobjs_by_type(node, HWLOC_OBJ_PU);
}

size_t custom_node_core_cache(void)
{
    hwloc_obj_t cache = NULL == node ? NULL : hwloc_get_obj_by_type(node, HWLOC_OBJ_L2CACHE, 0);
    if (NULL == cache || 0 == cache->attr->cache.size) {
        return COMMON_CORE_CACHE;
    }
    return cache->attr->cache.size;
}

void custom_node_keep_near(void *area, size_t size)
{
    if (NULL == node || hwloc_get_nbobjs_by_type(node, HWLOC_OBJ_NUMANODE) < 2) {
        return;
    }
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    if (NULL != cpus && 0 == hwloc_get_cpubind(node, cpus, HWLOC_CPUBIND_PROCESS)) {
        /* Without HWLOC_MEMBIND_STRICT this is a preference, so a full NUMA node does no harm. */
        (void) hwloc_set_area_membind(node, area, size, cpus, HWLOC_MEMBIND_BIND, 0);
    }
    hwloc_bitmap_free(cpus);
}
