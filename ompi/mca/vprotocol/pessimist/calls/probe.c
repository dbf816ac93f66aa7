/* A probe first chooses the source, by the recording or by looking, and logs it. What the PML then
 * finds from that source is no longer a matter of chance, because messages do not overtake. */
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/mca/vprotocol/pessimist/engine/call_log_polls.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

typedef struct {
    int source;
    int tag;
    ompi_communicator_t *comm;
    ompi_message_t **message; /* NULL unless the probe is a matching one */
    ompi_status_public_t *status;
} probe_t;

static event_t probe_event(event_kind_t kind, const probe_t *probe)
{
    return (event_t){kind, reprise_comm_index(probe->comm),
                     comms_world_rank(probe->comm, probe->source), probe->tag, 0};
}

/* Narrows the probe to the source of a message that is here. */
static bool look(probe_t *probe)
{
    ompi_status_public_t status;
    int found = 0;
    do {
        call_log_hold();
        (void) pessimist.pml.pml_iprobe(probe->source, probe->tag, probe->comm, &found, &status);
        call_log_release();
    } while (!found && injection_next(probe->comm, probe->source));

    if (found) {
        probe->source = status.MPI_SOURCE;
    }
    return found;
}

/* Narrows the probe to a recorded source, if it is one that the probe asks for. */
static bool follow(probe_t *probe, const event_t *outcome)
{
    const int source = comms_local_rank(probe->comm, outcome->peer);
    if (MPI_UNDEFINED == source || (MPI_ANY_SOURCE != probe->source && source != probe->source)) {
        return false;
    }
    probe->source = source;
    return true;
}

static int deliver(const probe_t *probe)
{
    call_log_hold();
    const int result =
        NULL == probe->message
            ? pessimist.pml.pml_probe(probe->source, probe->tag, probe->comm, probe->status)
            : pessimist.pml.pml_mprobe(probe->source, probe->tag, probe->comm, probe->message,
                                       probe->status);
    call_log_release();
    return result;
}

static int await_and_deliver(probe_t *probe)
{
    call_log_await_turn();
    while (!look(probe)) {
        call_log_wait_turn();
    }
    return deliver(probe);
}

static void choose_source(probe_t *probe, event_t call)
{
    const event_t *outcome = NULL;
    while (NULL == (outcome = call_log_peek())) {
        if (look(probe)) {
            call_log_note((event_t){.kind = EVENT_CHOSEN,
                                    .peer = comms_world_rank(probe->comm, probe->source)});
            return;
        }
        call_log_wait_turn();
    }
    if (EVENT_CHOSEN != outcome->kind || !follow(probe, outcome)) {
        call_log_diverged(call);
    }
    call_log_advance();
}

static int probe_until_found(event_kind_t kind, probe_t probe)
{
    const event_t call = probe_event(kind, &probe);
    call_log_enter(call);
    if (MPI_ANY_SOURCE == probe.source) {
        choose_source(&probe, call);
    }
    const int result = await_and_deliver(&probe);
    call_log_leave();
    return result;
}

static int probe_once(event_kind_t kind, probe_t probe, int *found)
{
    bool is_dictated = false;
    int result = OMPI_SUCCESS;
    const event_t *outcome = call_log_poll(&is_dictated);

    *found = is_dictated ? NULL != outcome : look(&probe);
    if (NULL != outcome) {
        const event_t asked = probe_event(kind, &probe);
        if (outcome->kind != kind || outcome->comm != asked.comm || outcome->tag != asked.tag ||
            !follow(&probe, outcome)) {
            call_log_diverged(asked);
        }
        call_log_advance();
        result = await_and_deliver(&probe);
    } else if (*found) {
        call_log_note(probe_event(kind, &probe));
        result = deliver(&probe);
    } else if (NULL != probe.message) {
        *probe.message = MPI_MESSAGE_NULL;
    }
    call_log_leave();
    return result;
}

int pessimist_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return probe_until_found(EVENT_PROBE, (probe_t){source, tag, comm, NULL, status});
}

int pessimist_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                     ompi_status_public_t *status)
{
    return probe_until_found(EVENT_MPROBE, (probe_t){source, tag, comm, message, status});
}

int pessimist_iprobe(int source, int tag, ompi_communicator_t *comm, int *found,
                     ompi_status_public_t *status)
{
    return probe_once(EVENT_IPROBE, (probe_t){source, tag, comm, NULL, status}, found);
}

int pessimist_improbe(int source, int tag, ompi_communicator_t *comm, int *found,
                      ompi_message_t **message, ompi_status_public_t *status)
{
    return probe_once(EVENT_IMPROBE, (probe_t){source, tag, comm, message, status}, found);
}
