#include "ompi/mca/vprotocol/pessimist/parameters.h"

#include "opal/mca/base/mca_base_var.h"

#include "lib/base/units.h"

/* Open MPI would drop a component whose parameter is bad, and run on with no log. */
static void add(const mca_base_component_t *component, const char *name, mca_base_var_type_t type,
                mca_base_var_enum_t *choices, void *storage, const char *help)
{
    if (mca_base_component_var_register(component, name, help, type, choices, 0, 0, OPAL_INFO_LVL_2,
                                        MCA_BASE_VAR_SCOPE_READONLY, storage) < 0) {
        reprise_fatal("vprotocol_pessimist_%s has a value that it cannot take. It means: %s.", name,
                      help);
    }
}

static double parse_time(const char *name, const char *given)
{
    const char *text = NULL == given ? "" : given;
    double seconds = 0;
    const char *expected = reprise_parse_time(text, &seconds);

    if (NULL != expected) {
        reprise_fatal(REPRISE_UNITS_REFUSAL, name, expected, text);
    }
    return seconds;
}

int parameters_register(const mca_base_component_t *component)
{
    static const mca_base_var_enum_value_t modes[] = {{PESSIMIST_RECORD, "record"},
                                                      {PESSIMIST_REPLAY, "replay"},
                                                      {PESSIMIST_PROTECT, "protect"},
                                                      {0, NULL}};
    pessimist_parameters_t *parameters = &pessimist.parameters;
    static char *patience;
    static char *resolution;
    mca_base_var_enum_t *choices = NULL;
    if (OPAL_SUCCESS != mca_base_var_enum_create("pessimist_modes", modes, &choices)) {
        reprise_out_of_memory();
    }

    *parameters = (pessimist_parameters_t){.directory = "reprise-log",
                                           .payloads = true,
                                           .alone = -1,
                                           .payloads_for = -1,
                                           .resume_replays = true};
    resolution = "200us";
    patience = PESSIMIST_PATIENCE;
    add(component, "mode", MCA_BASE_VAR_TYPE_INT, choices, &parameters->mode,
        "Whether to record the run, replay it, or protect it against killed ranks");
    add(component, "dir", MCA_BASE_VAR_TYPE_STRING, NULL, (void *) &parameters->directory,
        "The log directory");
    add(component, "outputs", MCA_BASE_VAR_TYPE_STRING, NULL, (void *) &parameters->outputs,
        "The directory under which a replay writes the program's files; by default it writes none");
    add(component, "payloads", MCA_BASE_VAR_TYPE_BOOL, NULL, &parameters->payloads,
        "Whether to log the messages too, which replaying one rank alone needs");
    add(component, "force", MCA_BASE_VAR_TYPE_BOOL, NULL, &parameters->force,
        "Whether to overwrite an earlier recording, or replay one under another program name");
    add(component, "strict", MCA_BASE_VAR_TYPE_BOOL, NULL, &parameters->strict,
        "Whether a replay stops, and not just warns, when a message's content or the program's "
        "use of the clock differs. A protected job then ends, and does not roll back, when a "
        "restarted rank differs");
    add(component, "rank", MCA_BASE_VAR_TYPE_INT, NULL, &parameters->alone,
        "The rank that `reprise replay --rank` runs alone, or -1");
    add(component, "patience", MCA_BASE_VAR_TYPE_STRING, NULL, (void *) &patience,
        "How long every rank of a replay must be stuck before it is reported; 0 for ever");
    add(component, "resolution", MCA_BASE_VAR_TYPE_STRING, NULL, (void *) &resolution,
        "How much time may pass between two times in the log of a rank that makes many calls");
    add(component, "resume", MCA_BASE_VAR_TYPE_BOOL, NULL, &parameters->resume,
        "Whether the run starts from the newest checkpoint in the log directory");
    add(component, "may_resume", MCA_BASE_VAR_TYPE_BOOL, NULL, &parameters->may_resume,
        "Whether `reprise protect` continues the directory's job, and starts one if there is none");
    add(component, "resume_replays", MCA_BASE_VAR_TYPE_BOOL, NULL, &parameters->resume_replays,
        "Whether a resumed run first repeats what the log has after that checkpoint");
    add(component, "checkpoint", MCA_BASE_VAR_TYPE_INT, NULL, &parameters->checkpoint,
        "The checkpoint that a replay starts from, or 0 for the recording's beginning");
    add(component, "payloads_for", MCA_BASE_VAR_TYPE_INT, NULL, &parameters->payloads_for,
        "The rank whose incoming messages a replay adds to a recording without payloads, or -1");
    add(component, "break", MCA_BASE_VAR_TYPE_STRING, NULL, (void *) &parameters->breakpoint,
        "The EVENT, or RANK:EVENT, at which a replay stops in a debugger");
    OBJ_RELEASE(choices);

    parameters->patience = parse_time("vprotocol_pessimist_patience", patience);
    parameters->resolution = parse_time("vprotocol_pessimist_resolution", resolution);
    return OMPI_SUCCESS;
}
