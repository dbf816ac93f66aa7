#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include <pthread.h>

#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/common/reprise/compat_osc.h"
#include "ompi/mca/osc/pt2pt/channel.h"
#include "ompi/mca/osc/pt2pt/datatype.h"
#include "ompi/mca/osc/pt2pt/errors.h"
#include "ompi/mca/osc/pt2pt/window.h"

/* osc/sm bids 100 for the windows that it can make. */
enum { DECLINE = -1, BELOW_SM = 90, ABOVE_ALL = 200 };

pt2pt_parameters_t pt2pt_parameters;
pt2pt_counters_t pt2pt_counters;
bool pt2pt_gets_block;
static int blocking_get_index;

REPRISE_EXPORT extern ompi_osc_base_component_t mca_osc_pt2pt_component;

static const reprise_counter_entry_t counters[] = {
    {"windows", &pt2pt_counters.windows, "Windows made"},
    {"operations", &pt2pt_counters.operations, "Puts, gets and accumulates of every kind issued"},
    {"messages", &pt2pt_counters.messages, "Batches and replies sent"},
    {"direct_transfers", &pt2pt_counters.direct_transfers,
     "Puts and gets issued whose data bypassed the batches"},
    {"layouts_sent", &pt2pt_counters.layouts_sent, "Descriptions of target datatypes sent"},
    {"batches_served", &pt2pt_counters.batches_served, "Batches run as a target"},
    {0},
};

static int register_switch(const char *name, bool *value, const char *help)
{
    *value = false;
    return mca_base_component_var_register(&mca_osc_pt2pt_component.osc_version, name, help,
                                           MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_4,
                                           MCA_BASE_VAR_SCOPE_READONLY, value);
}

static int register_component(void)
{
    register_switch("progress_thread", &pt2pt_parameters.progress_thread,
                    "Serve one-sided operations from a thread while the program computes. It turns "
                    "on Open MPI's locks, and cannot be recorded");
    blocking_get_index = register_switch(
        "blocking_get", &pt2pt_parameters.blocking_get,
        "Have each get wait for its data, for programs that read the result before "
        "they synchronize. Unless it is set, gets wait in programs that use OpenCoarrays");
    register_switch("report", &pt2pt_parameters.report,
                    "Print each rank's counters in MPI_Finalize");
    reprise_counters_register(&mca_osc_pt2pt_component.osc_version, counters);
    return OMPI_SUCCESS;
}

static int open_component(void)
{
    reprise_parts_check();
    pt2pt_thread_prepare();
    return OMPI_SUCCESS;
}

static int init_component(bool progress_threads, bool mpi_threads)
{
    (void) progress_threads, (void) mpi_threads;
    pt2pt_errors_init();
    return OMPI_SUCCESS;
}

static int finalize_component(void)
{
    if (pt2pt_parameters.report) {
        reprise_counters_print(&mca_osc_pt2pt_component.osc_version, counters);
    }
    pt2pt_channel_finalize();
    pt2pt_datatype_finalize();
    return OMPI_SUCCESS;
}

static int bid(ompi_win_t *win, void **base, size_t size, reprise_disp_unit_t unit,
               ompi_communicator_t *comm, opal_info_t *info, int flavor)
{
    (void) base, (void) size, (void) unit, (void) comm, (void) info;

    /* Done here so that the windows that are left to osc/sm keep their hints too. */
    pt2pt_hints_subscribe(win);

    if (MPI_WIN_FLAVOR_SHARED == flavor) {
        return DECLINE;
    }
    const bool sm_may = MPI_WIN_FLAVOR_ALLOCATE == flavor && NULL == reprise_parts.logger &&
                        reprise_shared_memory_allowed(NULL) &&
                        !ompi_group_have_remote_peers(win->w_group);
    return sm_may ? BELOW_SM : ABOVE_ALL;
}

static void decide_whether_gets_block(void)
{
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;

    (void) mca_base_var_get_value(blocking_get_index, NULL, &source, NULL);
    pt2pt_gets_block = MCA_BASE_VAR_SOURCE_DEFAULT != source
                           ? pt2pt_parameters.blocking_get
                           : pt2pt_has_format(2) && pt2pt_has_opencoarrays();
}

static int make_window(ompi_win_t *win, void **base, size_t size, reprise_disp_unit_t unit,
                       ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    static pthread_once_t first_window = PTHREAD_ONCE_INIT;

    (void) info;
    (void) pthread_once(&first_window, decide_whether_gets_block);
    const int status = pt2pt_thread_check(comm);
    if (OMPI_SUCCESS != status) {
        return status;
    }
    pt2pt_require_host_memory(MPI_WIN_FLAVOR_CREATE == flavor ? *base : NULL);
    *model = MPI_WIN_UNIFIED;
    return pt2pt_window_create(win, base, size, unit, comm, flavor);
}

ompi_osc_base_component_t mca_osc_pt2pt_component = {
    .osc_version =
        {
            REPRISE_OSC_VERSION,
            .mca_component_name = "pt2pt",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_open_component = open_component,
            .mca_register_component_params = register_component,
        },
    .osc_init = init_component,
    .osc_query = bid,
    .osc_select = make_window,
    .osc_finalize = finalize_component,
};
