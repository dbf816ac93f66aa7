/* A rank that has long waited in one call, with nothing moving, notes what it waits for. It does so
 * again from time to time, which shows that it is still there. From those notes of all ranks,
 * `reprise inspect` tells a deadlock from a slow job. */
#include "ompi/mca/vprotocol/pessimist/engine/notes.h"

#include "ompi/mca/pml/base/pml_base_request.h"
#include "ompi/runtime/mpiruntime.h"

#include "lib/base/sizes.h"
#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

enum { NS_PER_MS = 1000000, LONGEST_TURN_MS = 1000, MOST_REQUESTS = 256 };

awaited_requests_t stalls_awaited;

static struct {
    uint64_t since, latest_turn, next_note;
    unsigned idle_polls;
} stall;

static void add(awaited_t what, const ompi_communicator_t *comm, int rank, int tag)
{
    event_writer_append(&notes.times, NULL == comm
                                          ? (event_t){DETAIL_AWAITED, NOTE_NO_COMM, -1, 0, what}
                                          : (event_t){DETAIL_AWAITED, reprise_comm_index(comm),
                                                      comms_world_rank(comm, rank), tag, what});
}

static reprise_envelope_t envelope_of(const ompi_request_t *request)
{
    if (NULL != reprise_parts.pml) {
        return reprise_parts.pml->wait.envelope_of(request);
    }
    const mca_pml_base_request_t *base = (const mca_pml_base_request_t *) request;
    return (reprise_envelope_t){MCA_PML_REQUEST_SEND == base->req_type, base->req_peer,
                                base->req_tag};
}

static void add_request(const ompi_request_t *request)
{
    const ompi_communicator_t *comm = request->req_mpi_object.comm;

    if (OMPI_REQUEST_GEN == request->req_type || OMPI_REQUEST_IO == request->req_type) {
        add(AWAITED_OUTSIDE, NULL, 0, 0);
    } else if (OMPI_REQUEST_PML == request->req_type && NULL != comm) {
        const reprise_envelope_t envelope = envelope_of(request);
        add(envelope.is_send ? AWAITED_RECEIVER : AWAITED_SENDER, comm,
            envelope.rank < 0 ? MPI_ANY_SOURCE : envelope.rank, envelope.tag);
    } else {
        add(AWAITED_MEMBERS, OMPI_REQUEST_COLL == request->req_type ? comm : NULL, MPI_ANY_SOURCE,
            0);
    }
}

static void add_requests(void)
{
    size_t added = 0;

    for (size_t i = 0; i < stalls_awaited.count; i++) {
        const ompi_request_t *request = stalls_awaited.requests[i];
        if (!reprise_is_pending(request)) {
            continue;
        }
        if (added++ == MOST_REQUESTS) {
            add(AWAITED_MEMBERS, NULL, 0, 0);
            return;
        }
        add_request(request);
    }
}

static void add_window_state(ompi_communicator_t *comm, int rank, reprise_rma_state_t state)
{
    static const awaited_t meanings[] = {[REPRISE_RMA_UNANSWERED] = AWAITED_TARGET,
                                         [REPRISE_RMA_HOLDS_LOCK] = AWAITED_LOCK_HOLDER,
                                         [REPRISE_RMA_WANTS_LOCK] = AWAITED_LOCK_CLAIMANT};
    add(meanings[state], comm, rank, 0);
}

static void note_stall(uint64_t calls, uint64_t now)
{
    const named_call_t call = names_current();
    const bool is_main = notes_is_main_thread();
    const uint64_t flags =
        (is_main && stalls_awaited.needs_one ? STALL_NEEDS_ONE : 0) |
        (NULL == reprise_parts.pml ? STALL_HIDES_TRANSFERS : 0) |
        (MPI_THREAD_MULTIPLE == ompi_mpi_thread_provided ? STALL_HAS_THREADS : 0);

    /* A checkpoint must not trim this away before the next turn has restated it. */
    notes.times.kept_from = notes.times.count;
    note_append(&notes.times, calls,
                note_of_time(NOTE_STALL, now, (uint32_t) ((now - stall.since) / NS_PER_MS)));
    if (mode_policy()->is_recoverable) {
        const event_t last = call_log_latest_call;
        event_writer_append(&notes.times, (event_t){DETAIL_AWAITED, last.comm, last.peer, last.tag,
                                                    AWAITED_IN_EVENT + last.kind});
    }
    if (is_main) {
        add_requests();
    }
    if (NULL != reprise_parts.rma_engine) {
        reprise_parts.rma_engine->visit_peers(add_window_state);
    }
    event_writer_append(&notes.times,
                        (event_t){DETAIL_STALLED_IN, call.comm, call.rank, call.call, flags});
}

void stalls_watch(uint64_t calls, uint64_t now)
{
    const unsigned idle_polls =
        NULL == reprise_parts.pml ? 0 : reprise_parts.pml->wait.idle_polls();

    if (idle_polls < stall.idle_polls ||
        now - stall.latest_turn > (uint64_t) LONGEST_TURN_MS * NS_PER_MS) {
        stall.since = now;
        stall.next_note = now + (uint64_t) STALL_SHORTEST_MS * NS_PER_MS;
    }
    stall.idle_polls = idle_polls;
    stall.latest_turn = now;
    if (now >= stall.next_note && times_may_note(calls)) {
        times_end_wait();
        note_stall(calls, now);
        stall.next_note = now + stall_period(now - stall.since);
    }
}

void stalls_forget(void)
{
    stall.latest_turn = 0;
}

void stalls_restate(void)
{
    stall.next_note = stall.since + (uint64_t) STALL_SHORTEST_MS * NS_PER_MS;
}
