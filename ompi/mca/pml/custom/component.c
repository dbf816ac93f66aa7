/* pml/custom: the component and module tables, start-up and shut-down. */
#include "ompi/mca/pml/custom/state.h"

#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/common/reprise/compat.h"
#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/common/reprise/patch.h"
#include "ompi/mca/pml/custom/am.h"
#include "ompi/mca/pml/custom/pml_custom.h"
#include "ompi/mca/pml/custom/progress.h"
#include "ompi/mca/pml/custom/recv.h"
#include "ompi/mca/pml/custom/remote_copy.h"
#include "ompi/mca/pml/custom/shm.h"
#include "ompi/mca/pml/custom/single_copy.h"
#include "ompi/mca/pml/custom/tcp.h"

custom_state_t custom;

REPRISE_EXPORT extern mca_pml_base_component_t mca_pml_custom_component;

static int enable(bool on)
{
    (void) on;
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = custom_add_procs,
    .pml_del_procs = custom_del_procs,
    .pml_enable = enable,
    .pml_progress = custom_progress,
    .pml_add_comm = custom_add_comm,
    .pml_del_comm = custom_del_comm,
    .pml_irecv_init = custom_irecv_init,
    .pml_irecv = custom_irecv,
    .pml_recv = custom_recv,
    .pml_isend_init = custom_isend_init,
    .pml_isend = custom_isend,
    .pml_send = custom_send,
    .pml_iprobe = custom_iprobe,
    .pml_probe = custom_probe,
    .pml_start = custom_start,
    .pml_improbe = custom_improbe,
    .pml_mprobe = custom_mprobe,
    .pml_imrecv = custom_imrecv,
    .pml_mrecv = custom_mrecv,
    .pml_dump = custom_dump,
    .pml_max_contextid = INT_MAX,
    .pml_max_tag = INT_MAX,
    .pml_flags = REPRISE_PML_FLAGS,
};

static void watch_next_receive(uint64_t token)
{
    REPRISE_ASSERT(0 != token);
    custom.watch_token = token;
}

static const reprise_pml_t contract = {
    .wait = {.turn = custom_wait_turn,
             .message_turn = custom_message_wait_turn,
             .bulk_turn = custom_bulk_wait_turn,
             .stay_for_sends = custom_single_copy_stay,
             .idle_polls = custom_idle_polls,
             .envelope_of = custom_envelope_of},
    .am = {.set_handler = custom_am_set_handler, .sendi = custom_sendi, .copy = custom_remote_copy},
    .replay = {.watch_next_receive = watch_next_receive,
               .inject = custom_inject,
               .redirect_posted = custom_redirect_posted,
               .do_without = custom_do_without,
               .feed_posted = custom_feed_posted,
               .visit_unmatched = custom_visit_unmatched},
    .recovery = {.pause = custom_tcp_pause,
                 .restart = custom_restart,
                 .disconnect = custom_disconnect,
                 .lie_dormant = custom_lie_dormant,
                 .receive_state = custom_receive_state,
                 .reconnect = custom_reconnect,
                 .await_sent = custom_await_sent,
                 .leave = custom_leave,
                 .arrive = custom_arrive},
    .drain = {.turn = custom_poll_quietly,
              .flush = custom_drain,
              .leave_log = custom_leave_log,
              .note_checkpoint = custom_note_checkpoint,
              .visit_carried = custom_visit_carried,
              .end = custom_end_drain},
};

static int component_register(void)
{
    custom_parameters_register(&mca_pml_custom_component.pmlm_version);
    return OMPI_SUCCESS;
}

static int component_open(void)
{
    reprise_parts_check();
    custom_selection_admit_osc();
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *component_init(int *priority, bool progress_threads, bool mpi_threads)
{
    reprise_note_thread_level();
    custom_parameters_check();
    if (reprise_ulfm_is_on()) {
        reprise_fatal("pml/custom does not support ULFM. Leave out --with-ft, and use `reprise "
                      "protect` to survive failures; or use --mca pml ob1.");
    }

    custom_node_open();
    const bool wants_rings = custom.parameters.shared_memory && reprise_shared_memory_allowed(NULL);
    custom_shm_init(wants_rings);
    if (OMPI_SUCCESS != custom_bml_init(progress_threads, mpi_threads)) {
        custom_shm_finalize();
        custom_node_close();
        return NULL;
    }
    if (custom_bml_has_flag(MCA_BTL_FLAGS_SINGLE_ADD_PROCS)) {
        module.pml_flags |= MCA_PML_BASE_FLAG_REQUIRE_WORLD;
    }
    if (custom_bml_has_flag(MCA_BTL_FLAGS_BTL_PROGRESS_THREAD_ENABLED)) {
        reprise_allow_threads();
    }

    custom.prefetching = NULL;
    custom.open_offers = 0;
    custom.comms_are_gone = false;
    custom_buffers_init();
    reprise_list_init(&custom.busy_peers);
    reprise_list_init(&custom.deferred);
    custom_peers_init();
    custom_contexts_init();
    custom_progress_init();
    custom_tcp_init(wants_rings);
    custom_waits_install();
    reprise_pass_selection_to_spawned();
    reprise_parts.pml = &contract;
    *priority = custom.parameters.priority;
    return &module;
}

static int component_finalize(void)
{
    if (custom.parameters.report) {
        custom_counters_print(&mca_pml_custom_component.pmlm_version);
    }
    reprise_parts.pml = NULL;
    reprise_patches_undo();
    custom_waits_remove();
    custom_peers_silence();
    custom_tcp_close();
    custom_contexts_finalize();

    const int status = custom_bml_finalize();
    custom_peers_finalize();
    custom_shm_finalize();
    custom_node_close();
    custom_pool_destroy(&custom_request_pool);
    custom_pool_destroy(&custom_message_pool);
    custom_spares_destroy(&custom_spares);
    return status;
}

mca_pml_base_component_t mca_pml_custom_component = {
    .pmlm_version =
        {
            REPRISE_PML_VERSION,
            .mca_component_name = "custom",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_open_component = component_open,
            .mca_register_component_params = component_register,
        },
    .pmlm_init = component_init,
    .pmlm_finalize = component_finalize,
};
