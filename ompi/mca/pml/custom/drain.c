/* Drains the connections for a checkpoint, so that it depends on no ring, socket or log.
 *
 * A sender writes all that it can to a peer and then a FLUSH, which the peer answers as it reads
 * it. From the FLUSH on, no rendezvous sends its data. So once the answer is here, each message is
 * either whole at its receiver or still a pending send, and it stays that way until the snapshots
 * have been taken.
 *
 * A pending send may complete afterwards, while the receiver's snapshot still lacks it. So its
 * message is carried: a copy stays in memory until the next checkpoint, for resending. */
#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/progress.h"

typedef struct custom_carried {
    uint64_t number;
    reprise_message_t message;
    bool is_pending;
} carried_t;

static custom_peer_t *peer_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, custom_peer_t, all);
}

/* Messages to this process itself never leave its private memory. */
static bool needs_draining(const custom_peer_t *peer)
{
    return !custom_peer_is_settled(peer) && peer->proc != ompi_proc_local();
}

static bool has_written_all(const custom_peer_t *peer)
{
    return !peer->disconnected && peer->resend_next >= peer->resend_end &&
           reprise_list_is_empty(&peer->backlog) && reprise_list_is_empty(&peer->streams);
}

static bool flush(custom_peer_t *peer)
{
    /* An answer may come after its checkpoint has been given up, so no token is used twice. */
    static uint64_t tokens;
    custom_drain_t *drain = &peer->drain;

    if (0 == drain->token && has_written_all(peer)) {
        drain->token = ++tokens;
        drain->flushed = peer->next_number;
        custom_reply(peer, CUSTOM_FLUSH, drain->token, NULL, 0);
    }
    return 0 != drain->token && drain->answered == drain->token &&
           drain->flushed == peer->next_number;
}

bool custom_drain(void)
{
    bool is_drained = true;

    custom_lock();
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        is_drained = (!needs_draining(peer_at(link)) || flush(peer_at(link))) && is_drained;
    }
    custom_unlock();
    return is_drained;
}

void custom_end_drain(void)
{
    custom_lock();
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        custom_peer_t *peer = peer_at(link);
        if (0 != peer->drain.token) {
            peer->drain.token = 0;
            custom_progress_sends(peer);
        }
    }
    custom_unlock();
}

static int by_number(const void *left, const void *right)
{
    const uint64_t left_number = ((const carried_t *) left)->number;
    const uint64_t right_number = ((const carried_t *) right)->number;
    return (left_number > right_number) - (left_number < right_number);
}

static carried_t *find(const custom_drain_t *drain, size_t count, uint64_t number)
{
    return 0 == count ? NULL
                      : bsearch(&(carried_t){.number = number}, drain->carried, count,
                                sizeof(carried_t), by_number);
}

const reprise_message_t *custom_find_carried(const custom_peer_t *peer, uint64_t number)
{
    const carried_t *carried = find(&peer->drain, peer->drain.carried_count, number);
    return NULL == carried ? NULL : &carried->message;
}

/* Its data is in the sender log, or is carried already. */
static bool is_resend(const custom_request_t *request)
{
    return CUSTOM_ABANDONED == request->stage && NULL == request->super.req_mpi_object.comm &&
           !request->send.packed;
}

/* A drained send has written all of its data or none, so its packer may start again. */
static void add_copy(custom_drain_t *drain, custom_request_t *request)
{
    const custom_send_t *send = &request->send;
    custom_buffer_t *buffer = &request->buffer;
    char *data = reprise_must_have(malloc(buffer->length + 1));

    custom_buffer_rewind(buffer);
    custom_buffer_read(buffer, 0, data, buffer->length);
    custom_buffer_rewind(buffer);
    if (is_resend(request)) {
        buffer->bytes = data;
    }
    if (drain->carried_count == drain->carried_capacity) {
        drain->carried_capacity = 2 * drain->carried_capacity + 4;
        drain->carried = reprise_must_have(
            reallocarray(drain->carried, drain->carried_capacity, sizeof(carried_t)));
    }
    drain->carried[drain->carried_count++] =
        (carried_t){send->number,
                    {send->envelope.context, send->envelope.source, send->envelope.tag,
                     0 != (send->flags & CUSTOM_SYNCHRONOUS), buffer->length, data},
                    .is_pending = true};
}

/* Copies the pending resends, or all pending sends, and notes which copies belong to one. Returns
 * whether a resend is pending. */
static bool carry(custom_peer_t *peer, bool takes_all)
{
    reprise_list_t *const lists[] = {&peer->waiting, &peer->streams};
    custom_drain_t *drain = &peer->drain;
    const size_t sorted = drain->carried_count;
    bool has_resends = false;

    for (size_t i = 0; i < sorted; i++) {
        drain->carried[i].is_pending = false;
    }
    for (size_t i = 0; i < sizeof lists / sizeof(reprise_list_t *); i++) {
        REPRISE_LIST_FOREACH (link, lists[i]) {
            custom_request_t *request = custom_request_at(link);
            carried_t *carried = find(drain, sorted, request->send.number);
            has_resends |= is_resend(request);
            if (NULL != carried) {
                carried->is_pending = true;
            } else if (takes_all || is_resend(request)) {
                add_copy(drain, request);
            }
        }
    }
    if (drain->carried_count > sorted) {
        qsort(drain->carried, drain->carried_count, sizeof(carried_t), by_number);
    }
    return has_resends;
}

void custom_leave_log(void)
{
    bool has_resends = false;

    custom_lock();
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        if (needs_draining(peer_at(link))) {
            has_resends |= carry(peer_at(link), false);
        }
    }
    custom_unlock();
    if (has_resends) {
        reprise_parts.logger->note_pending_resend();
    }
}

static void drop_finished(custom_drain_t *drain)
{
    size_t kept = 0;

    for (size_t i = 0; i < drain->carried_count; i++) {
        if (drain->carried[i].is_pending) {
            drain->carried[kept++] = drain->carried[i];
        } else {
            free((void *) drain->carried[i].message.data);
        }
    }
    drain->carried_count = kept;
}

void custom_note_checkpoint(bool may_resend)
{
    custom_lock();
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        custom_peer_t *peer = peer_at(link);
        if (needs_draining(peer)) {
            const bool has_pending =
                !reprise_list_is_empty(&peer->waiting) || !reprise_list_is_empty(&peer->streams);
            (void) carry(peer, may_resend);
            drop_finished(&peer->drain);
            peer->drain.settled = has_pending ? 0 : peer->next_number;
        }
    }
    custom_unlock();
}

void custom_visit_carried(void (*visit)(ompi_proc_t *peer, uint64_t number,
                                        const reprise_message_t *message))
{
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        const custom_drain_t *drain = &peer_at(link)->drain;
        for (size_t i = 0; i < drain->carried_count; i++) {
            visit(peer_at(link)->proc, drain->carried[i].number, &drain->carried[i].message);
        }
    }
}

void custom_drop_carried(custom_peer_t *peer)
{
    for (size_t i = 0; i < peer->drain.carried_count; i++) {
        free((void *) peer->drain.carried[i].message.data);
    }
    free(peer->drain.carried);
}
