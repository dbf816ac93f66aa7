/* vprotocol/pessimist stands between MPI and the PML. This file starts it and joins its parts, each
 * of which includes only those after it: restart/ goes back to earlier states, host/ works round
 * Open MPI, calls/ wraps the MPI calls, and engine/ records and replays. */
#include "ompi/mca/vprotocol/pessimist/parameters.h"

#include "ompi/attribute/attribute.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/mca/vprotocol/vprotocol.h"
#include "ompi/proc/proc.h"

#include "lib/base/processor.h"
#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/counter.h"
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"
#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/breakpoint.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"
#include "ompi/mca/vprotocol/pessimist/host/host.h"
#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"
#include "ompi/mca/vprotocol/pessimist/restart/restart.h"

pessimist_t pessimist = {.observer = {.on_threads = threads_begin,
                                      .on_call = recovery_note_call,
                                      .on_safe_point = recovery_safe_point,
                                      .admits_log_growth = recovery_admits_log_growth,
                                      .on_log_growth = recovery_log_grew,
                                      .on_event_growth = recovery_events_grew,
                                      .await_resends = recovery_await_resends,
                                      .on_system_call = recovery_note_system_call,
                                      .on_system_call_growth = recovery_system_calls_grew,
                                      .is_repeating = recovery_is_repeating,
                                      .want_checkpoint = recovery_want_checkpoint,
                                      .may_roll_back = recovery_allows_rollback,
                                      .on_unlogged = recovery_note_unlogged,
                                      .on_prompt = recovery_answer_prompt,
                                      .on_prompt_end = recovery_allow_prompt,
                                      .on_divergence = recovery_diverged}};

REPRISE_EXPORT extern mca_vprotocol_base_component_t mca_vprotocol_pessimist_component;

static reprise_logger_t logger = {
    .serve = call_log_serve,
    .rma_boundary = call_log_rma_boundary,
    .pin = call_log_pin_address,
    .note_unlogged = recovery_note_unlogged,
    .matched = matches_note,
    .source_of = request_source,
    .context_of = comms_context_of,
    .note_window = comms_note_window,
    .logged_message = sender_log_read_back,
    .want_peer = recovery_want_peer,
    .note_pending_resend = recovery_note_pending_resend,
};

/* A rank that runs alone has nobody to connect to. */
static int add_procs(ompi_proc_t **procs, size_t count)
{
    ompi_proc_t *self = ompi_proc_local();
    return mode_policy()->is_alone ? pessimist.pml.pml_add_procs(&self, 1)
                                   : pessimist.pml.pml_add_procs(procs, count);
}

static int del_procs(ompi_proc_t **procs, size_t count)
{
    ompi_proc_t *self = ompi_proc_local();
    return mode_policy()->is_alone ? pessimist.pml.pml_del_procs(&self, 1)
                                   : pessimist.pml.pml_del_procs(procs, count);
}

static void on_end_of_mpi(void)
{
    intercepts_close_files();
    if (mode_policy()->is_alone) {
        watchdog_stop();
    }
    if (mode_policy()->is_recoverable) {
        serializer_enter();
        recovery_finish(call_log_events());
        serializer_leave();
    }
    rewind_finish();
}

static int on_finalize(MPI_Comm comm, int key, void *value, void *state)
{
    (void) comm, (void) key, (void) value, (void) state;
    call_log_enter((event_t){.kind = EVENT_FINALIZE});
    call_log_leave();
    recovery_note_finalize();
    sessions_call_after_last(on_end_of_mpi);
    return MPI_SUCCESS;
}

/* MPI_Finalize starts by deleting MPI_COMM_SELF's attributes, the oldest last. */
static int watch_for_finalize(ompi_communicator_t *self)
{
    const ompi_attribute_fn_ptr_union_t copy = {.attr_communicator_copy_fn =
                                                    (void *) MPI_COMM_NULL_COPY_FN};
    const ompi_attribute_fn_ptr_union_t delete = {.attr_communicator_delete_fn = on_finalize};
    int key = MPI_KEYVAL_INVALID;
    int status = ompi_attr_create_keyval(COMM_ATTR, copy, delete, &key, NULL, 0, NULL);
    if (OMPI_SUCCESS == status) {
        status = ompi_attr_set_c(COMM_ATTR, self, &self->c_keyhash, key, NULL, false);
        ompi_attr_free_keyval(COMM_ATTR, &key, false);
    }
    return status;
}

static int add_comm(ompi_communicator_t *comm)
{
    call_log_hold();
    comms_add(comm);
    const int status = pessimist.pml.pml_add_comm(comm);
    call_log_release();
    if (OMPI_SUCCESS != status) {
        return status;
    }

    if (&ompi_mpi_comm_world.comm == comm) {
        watchdog_start();
        if (mode_policy()->is_recoverable) {
            recovery_start(pessimist.place.directory);
            ending_note_running();
        }
    } else if (&ompi_mpi_comm_self.comm == comm) {
        return watch_for_finalize(comm);
    } else if (!(turns_are_taken() ? threads_caller_is_progress()
                                   : comms_are_under_construction())) {
        call_log_enter((event_t){.kind = EVENT_COMM_NEW, .comm = reprise_comm_index(comm)});
        call_log_leave();
    }
    return OMPI_SUCCESS;
}

static int del_comm(ompi_communicator_t *comm)
{
    if (OMPI_COMM_IS_INTRINSIC(comm)) {
        watchdog_stop();
    }
    call_log_hold();
    partitions_forget(comm);
    comms_remove(comm);
    call_log_release();
    return pessimist.pml.pml_del_comm(comm);
}

/* pml/v has no entries for matched probes, so we take the whole table ourselves. */
static void interpose(void)
{
    pessimist.pml = mca_pml;
    pessimist.completion = ompi_request_functions;
    ompi_request_functions = completion_functions;
    awaited_interpose();
    if (NULL == reprise_parts.pml && mode_policy()->writes_log) {
        balance_interpose();
    }

    mca_pml.pml_add_procs = add_procs;
    mca_pml.pml_del_procs = del_procs;
    mca_pml.pml_add_comm = add_comm;
    mca_pml.pml_del_comm = del_comm;
    mca_pml.pml_send = pessimist_send;
    mca_pml.pml_isend = pessimist_isend;
    mca_pml.pml_isend_init = pessimist_isend_init;
    mca_pml.pml_recv = pessimist_recv;
    mca_pml.pml_irecv = pessimist_irecv;
    mca_pml.pml_irecv_init = pessimist_irecv_init;
    mca_pml.pml_mrecv = pessimist_mrecv;
    mca_pml.pml_imrecv = pessimist_imrecv;
    mca_pml.pml_probe = pessimist_probe;
    mca_pml.pml_iprobe = pessimist_iprobe;
    mca_pml.pml_mprobe = pessimist_mprobe;
    mca_pml.pml_improbe = pessimist_improbe;
    mca_pml.pml_start = pessimist_start;
}

/* pml/v has appended "]v" and more to the name. */
static const char *pml_name(void)
{
    const char *name = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    const int length = (int) strcspn(name, "]");
    if (NULL != reprise_parts.pml) {
        return "custom";
    }
    if (0 != strncmp(name, "ob1]", (size_t) length + 1)) {
        reprise_fatal("pml/%.*s cannot be logged. Use --mca pml custom,v or --mca pml ob1,v.",
                      length, name);
    }
    return "ob1";
}

static void open_recording(void)
{
    const char *name = pml_name();
    recording_locate();
    if (!mode_policy()->writes_log) {
        recording_load();
        resume_prepare_replay();
    } else if (pessimist.parameters.resume) {
        recording_create(name, resume_prepare());
    } else {
        recording_make_room();
        recording_create(name, LOG_VERSION);
    }
}

static void open_log(void)
{
    open_recording();
    breakpoint_set();
    event_writer_init(&call_log_writer, &pessimist.place, LOG_CALLS);
    notes_open();
    matches_open();
    sender_logs_open();
    clock_open();
    system_calls_open();
    mode_trace("%s %s in log format %u", mode_policy()->writes_log ? "writing" : "reading",
               pessimist.place.directory, pessimist.format);
    if (!mode_policy()->writes_log) {
        matches_seek(0);
        call_log_seek(0, 0);
    }
}

/* With Sessions, MPI can start and finish several times. The log spans them all. */
static bool is_first_session(void)
{
    return NULL == pessimist.place.directory;
}

static int enable(bool is_enabled)
{
    (void) is_enabled;
    reprise_note_thread_level();
    serializer_start();
    if (NULL == reprise_parts.pml || reprise_has_threads()) {
        slow_path_add(SLOW_ALWAYS);
    }
    const bool is_first = is_first_session();
    if (is_first) {
        open_log();
    }
    intercepts_install();
    notes_start();
    logger.claim_memory = pessimist.kernel->claim_memory;
    logger.format = pessimist.format;
    reprise_parts.logger = &logger;
    interpose();
    components_drop_unlogged();
    if (pessimist.kernel->has_threads()) {
        turns_begin();
    }
    /* The start of a protected rank goes on in add_comm. */
    if (!is_first || !mode_policy()->is_recoverable) {
        ending_note_running();
    }
    return OMPI_SUCCESS;
}

static int component_register(void)
{
    const mca_base_component_t *component = &mca_vprotocol_pessimist_component.pmlm_version;
    _Static_assert(sizeof call_log_writer.count == sizeof(reprise_counter_t), "read by MPI_T");
    reprise_counter_register(component, "events", "Calls and outcomes recorded or replayed",
                             (reprise_counter_t *) &call_log_writer.count);
    reprise_counter_register(component, "receives", "Receives recorded or replayed",
                             (reprise_counter_t *) &call_log_writer.base);
    recovery_register(component);
    return parameters_register(component);
}

/* As it finalizes, pml/v replaces its own close function for good, and a later session would then
 * run without it. So we put the function back. */
static struct {
    mca_base_component_t *component;
    mca_base_close_component_1_0_0_fn_t close;
} pml_v;

static void remember_pml_v(void)
{
    mca_base_component_list_item_t *item = NULL;
    OPAL_LIST_FOREACH (item, &ompi_pml_base_framework.framework_components,
                       mca_base_component_list_item_t) {
        if (0 == strcmp(item->cli_component->mca_component_name, "v")) {
            pml_v.component = (mca_base_component_t *) item->cli_component;
            pml_v.close = pml_v.component->mca_close_component;
        }
    }
}

static int component_close(void)
{
    if (NULL != pml_v.component) {
        pml_v.component->mca_close_component = pml_v.close;
        pml_v.component = NULL;
    }
    return OMPI_SUCCESS;
}

static void prepare_before_modex(void)
{
    const pessimist_parameters_t *parameters = &pessimist.parameters;
    mode_fix_policy((pessimist_mode_t) parameters->mode, parameters->alone >= 0,
                    PESSIMIST_RECORD == parameters->mode && !parameters->resume &&
                        recovery_saves_recording());
    system_calls_load();
    if (mode_policy()->writes_log) {
        recording_claim();
    }
    if (parameters->resume) {
        resume_offer(parameters->directory);
    }
}

static int component_open(void)
{
    /* pml/v selects us only after the other frameworks have opened and the modex is over. */
    if (NULL != mca_vprotocol_base_include_list &&
        0 == strcmp(mca_vprotocol_base_include_list, "pessimist")) {
#if !REPRISE_IS_PORTED
        reprise_fatal(REPRISE_NOT_PORTED_TEXT);
#endif
        reprise_parts_check();
        remember_pml_v();
        if (is_first_session()) {
            prepare_before_modex();
        }
        components_prefer_logged();
        if (mode_policy()->is_recoverable) {
            reprise_parts.is_recoverable = true;
            recovery_publish();
        }
    }
    return OMPI_SUCCESS;
}

static mca_vprotocol_base_module_t *component_init(int *priority, bool has_progress_thread,
                                                   bool has_threads)
{
    static mca_vprotocol_base_module_t module = {.enable = enable};
    (void) has_progress_thread, (void) has_threads;
    *priority = 1;
    return &module;
}

static int component_finalize(void)
{
    breakpoint_check_end(call_log_events());
    intercepts_remove();
    ompi_request_functions = pessimist.completion;
    reprise_parts.logger = NULL;
    comms_forget_all();
    event_writer_finish(&call_log_writer);
    notes_finish();
    matches_finish();
    sender_logs_finish();
    recording_finish();
    return OMPI_SUCCESS;
}

mca_vprotocol_base_component_t mca_vprotocol_pessimist_component = {
    .pmlm_version = {MCA_VPROTOCOL_BASE_VERSION_2_0_0, .mca_component_name = "pessimist",
                     MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                           OMPI_RELEASE_VERSION),
                     .mca_open_component = component_open, .mca_close_component = component_close,
                     .mca_register_component_params = component_register},
    .pmlm_init = component_init,
    .pmlm_finalize = component_finalize,
};
