/* Keeps the components that would go round the PML, and so round the log, from being selected. */
#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/mca/coll/base/base.h"
#include "ompi/mca/common/reprise/compat_counts.h"
#include "ompi/mca/common/reprise/refusal.h"
#include "ompi/mca/osc/base/base.h"

#include "ompi/mca/common/reprise/compat_osc.h"

static bool has_logged_osc, has_shared_osc;

void components_prefer_logged(void)
{
    /* This outranks the parameter files, where Debian excludes osc/pt2pt. */
    (void) setenv("OMPI_MCA_osc", "pt2pt,sm", false);
}

static void keep_components(mca_base_framework_t *framework, bool (*is_logged)(const char *name))
{
    opal_list_t *components = &framework->framework_components;
    mca_base_component_list_item_t *item = NULL;
    mca_base_component_list_item_t *next = NULL;
    OPAL_LIST_FOREACH_SAFE(item, next, components, mca_base_component_list_item_t)
    {
        if (!is_logged(item->cli_component->mca_component_name)) {
            opal_list_remove_item(components, &item->super);
            mca_base_component_close(item->cli_component, framework->framework_output);
            OBJ_RELEASE(item);
        }
    }
}

/* The others use shared memory or the network directly, or reduce in order of arrival. */
static bool is_logged_coll(const char *name)
{
    static const char *const logged[] = {"basic", "han",        "inter",  "libnbc",
                                         "self",  "sync",       "cuda",   "accelerator",
                                         "tuned", "monitoring", "ftagree"};
    for (size_t i = 0; i < sizeof logged / sizeof *logged; i++) {
        if (0 == strcmp(name, logged[i])) {
            return true;
        }
    }
    return false;
}

/* osc/pt2pt outbids osc/sm for all but shared windows. */
static bool is_logged_osc(const char *name)
{
    const bool is_pt2pt = 0 == strcmp(name, "pt2pt");
    const bool is_sm = 0 == strcmp(name, "sm");

    has_logged_osc |= is_pt2pt;
    has_shared_osc |= is_sm;
    return is_pt2pt || is_sm || 0 == strcmp(name, "pessimist");
}

static int inspect_window(struct ompi_win_t *window, void **base, size_t size,
                          reprise_disp_unit_t unit, struct ompi_communicator_t *comm,
                          struct opal_info_t *info, int flavor)
{
    (void) window, (void) base, (void) size, (void) unit, (void) comm, (void) info;
    return (MPI_WIN_FLAVOR_SHARED == flavor ? has_shared_osc : has_logged_osc)
               ? OMPI_ERR_NOT_SUPPORTED
               : INT_MAX;
}

static int refuse_window(struct ompi_win_t *window, void **base, size_t size,
                         reprise_disp_unit_t unit, struct ompi_communicator_t *comm,
                         struct opal_info_t *info, int flavor, int *model)
{
    (void) window, (void) base, (void) size, (void) unit, (void) info;
    *model = MPI_WIN_UNIFIED;
    return reprise_refuse(comm->error_handler,
                          MPI_WIN_FLAVOR_SHARED == flavor
                              ? "MPI_Win_allocate_shared needs osc/sm, which was not selected. "
                                "Leave out --mca osc, or use --mca osc pt2pt,sm."
                              : "only osc/pt2pt's windows can be logged, and it was not selected. "
                                "Leave out --mca osc, or use --mca osc pt2pt,sm.");
}

static int finalize_inspector(void)
{
    return OMPI_SUCCESS;
}

/* An osc component that is asked about each window, and takes those that must fail. */
static void add_window_inspector(void)
{
    static const ompi_osc_base_component_t inspector = {
        .osc_version = {REPRISE_OSC_VERSION, .mca_component_name = "pessimist"},
        .osc_query = inspect_window,
        .osc_select = refuse_window,
        .osc_finalize = finalize_inspector,
    };
    mca_base_component_list_item_t *item =
        reprise_must_have(OBJ_NEW(mca_base_component_list_item_t));
    item->cli_component = &inspector.osc_version;
    opal_list_prepend(&ompi_osc_base_framework.framework_components, &item->super);
}

void components_drop_unlogged(void)
{
    keep_components(&ompi_coll_base_framework, is_logged_coll);
    add_window_inspector();
    keep_components(&ompi_osc_base_framework, is_logged_osc);
    partitions_take_over();
}
