/* After a reconnect, every message that the peer lacks is sent by a request of our own, from the
 * sender log or from a copy that drain.c has carried. The program's pending sends are therefore not
 * needed for their data. A synchronous one becomes a proxy, which completes when the resent message
 * does. Any other completes at once. A send that the log lacks must not have started, and keeps its
 * place in the backlog. */
#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/outbound.h"
#include "ompi/mca/pml/custom/recv.h"
#include "ompi/mca/pml/custom/recv_ring.h"
#include "ompi/mca/pml/custom/tcp.h"

/* A message that the peer is owed, while it is being resent or a proxy waits for it. A recovery can
 * owe millions, so they are found by hashing. */
typedef struct {
    custom_index_entry_t entry;
    custom_request_t *proxy;
} owed_t;

static owed_t *find_owed(const custom_peer_t *peer, uint64_t number)
{
    return NULL == peer->owed ? NULL : (owed_t *) custom_index_first(peer->owed, number);
}

static owed_t *owe(custom_peer_t *peer, uint64_t number)
{
    owed_t *owed = find_owed(peer, number);
    if (NULL != owed) {
        return owed;
    }
    if (NULL == peer->owed) {
        peer->owed = reprise_must_have(malloc(sizeof *peer->owed));
        custom_index_init(peer->owed);
    }
    owed = reprise_must_have(malloc(sizeof *owed));
    *owed = (owed_t){.entry.key = number};
    custom_index_append(peer->owed, &owed->entry);
    return owed;
}

static void free_owed(custom_index_entry_t *entry, void *argument)
{
    (void) argument;
    free(entry);
}

void custom_recovery_forget(custom_peer_t *peer)
{
    if (NULL != peer->owed) {
        custom_index_visit(peer->owed, free_owed, NULL);
        custom_index_destroy(peer->owed);
        free(peer->owed);
        peer->owed = NULL;
    }
}

void custom_redirect_posted(reprise_redirector_t *source_of)
{
    custom_lock();
    const custom_posted_list_t posted = custom_list_posted();
    for (size_t i = 0; i < posted.count; i++) {
        custom_receive_t *receive = &posted.requests[i]->receive;
        const ompi_request_t *handle = &posted.requests[i]->super;
        const int source = source_of(OMPI_REQUEST_PML == handle->req_type ? handle : NULL,
                                     receive->watch_token, receive->context->comm);
        if (MPI_ANY_SOURCE != source) {
            custom_match_narrow(&receive->context->matcher, &receive->posted, source,
                                custom_key_tag(receive->key));
        }
    }
    custom_unlock();
    free((void *) posted.requests);
}

static void set_sends_aside(custom_peer_t *peer, uint64_t logged)
{
    reprise_list_t *const lists[] = {&peer->in_flight, &peer->waiting, &peer->streams,
                                     &peer->backlog};
    for (size_t i = 0; i < sizeof lists / sizeof(reprise_list_t *); i++) {
        REPRISE_LIST_FOREACH (link, lists[i]) {
            custom_request_t *request = custom_request_at(link);
            if (lists[i] == &peer->backlog && request->send.number >= logged &&
                !request->send.rts_sent) {
                break;
            }
            reprise_list_remove(link);
            if (0 != (request->send.flags & CUSTOM_SYNCHRONOUS) &&
                CUSTOM_ABANDONED != request->stage) {
                reprise_list_append(&peer->proxies, link);
            } else {
                custom_request_finish(request);
            }
        }
    }
}

static void stop_traffic(custom_peer_t *peer)
{
    peer->disconnected = true;
    peer->shortcut_limit = 0;
    peer->resend_next = peer->resend_end = 0;
    peer->drain.token = 0;
    custom_drop_replies(peer);
    peer->next_resent = peer->unfinished.next;
    REPRISE_LIST_FOREACH (link, &peer->unfinished) {
        custom_message_cut_off(REPRISE_CONTAINER_OF(link, custom_message_t, link));
    }
    custom_recv_ring_reset(peer);
}

/* The rings that this rank writes stay as they are, until a disconnect. */
void custom_restart(void)
{
    custom_tcp_restart();
    custom_lock();
    custom_peers_note_restart();
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        custom_peer_t *peer = REPRISE_CONTAINER_OF(link, custom_peer_t, all);
        if (peer->proc != ompi_proc_local()) {
            stop_traffic(peer);
            peer->is_dormant = true;
        }
    }
    custom_unlock();
}

bool custom_disconnect(ompi_proc_t *proc, uint64_t logged)
{
    custom_lock();
    custom_peer_t *peer = custom_peer_of(proc);
    CUSTOM_TRACE(INFO,
                 "%s: disconnect, with %" PRIu64 " messages to it logged and %" PRIu64
                 " from it arrived",
                 custom_peer_label(peer), logged, peer->arrived);
    stop_traffic(peer);
    peer->is_dormant = false;
    peer->next_number = reprise_max(peer->next_number, logged);

    set_sends_aside(peer, logged);
    const uint64_t first_unsent = reprise_list_is_empty(&peer->backlog)
                                      ? peer->next_number
                                      : custom_request_at(peer->backlog.next)->send.number;
    custom_recovery_forget(peer);

    if (CUSTOM_ROUTE_RING == peer->route) {
        custom_ring_reset_writer(&peer->shm.writer);
    }
    custom_tcp_reset(peer);
    custom_unlock();
    return first_unsent == logged;
}

bool custom_lie_dormant(ompi_proc_t *proc)
{
    custom_lock();
    custom_peer_t *peer = custom_peer_of(proc);
    REPRISE_ASSERT(peer->disconnected);
    const bool is_dormant = peer->is_dormant = custom_peer_is_settled(peer);
    custom_unlock();
    return is_dormant;
}

void custom_recovery_wake(custom_peer_t *peer)
{
    if (!custom_peer_is_settled(peer)) {
        peer->is_dormant = false;
        custom_count_for_assertions(&custom.logger_calls, 1);
        reprise_parts.logger->want_peer(peer->proc);
        custom_count_for_assertions(&custom.logger_calls, -1);
    }
}

void custom_receive_state(ompi_proc_t *proc, reprise_receive_state_t *state)
{
    size_t count = 0;

    custom_lock();
    custom_peer_t *peer = custom_peer_of(proc);
    REPRISE_LIST_FOREACH (link, &peer->unfinished) {
        count++;
    }
    *state = (reprise_receive_state_t){
        .arrived = peer->arrived,
        .unfinished = reprise_must_have(calloc(count + 1, sizeof *state->unfinished)),
    };
    REPRISE_LIST_FOREACH (link, &peer->unfinished) {
        state->unfinished[state->unfinished_count++] =
            REPRISE_CONTAINER_OF(link, custom_message_t, link)->rts.number;
    }
    custom_unlock();
}

static custom_request_t *new_resend(custom_peer_t *peer, uint64_t number)
{
    custom_request_t *request = custom_request_new(NULL, CUSTOM_FOR_SEND, false);
    const reprise_message_t *carried = custom_find_carried(peer, number);
    reprise_message_t message;

    if (NULL != carried) {
        message = *carried;
    } else {
        custom_count_for_assertions(&custom.logger_calls, 1);
        reprise_parts.logger->logged_message(peer->proc, number, &message);
        custom_count_for_assertions(&custom.logger_calls, -1);
    }
    CUSTOM_TRACE(TRACE, "%s: resend message %" PRIu64 ", tag %d, %zu bytes",
                 custom_peer_label(peer), number, message.tag, message.length);
    request->buffer = (custom_buffer_t){.bytes = (char *) message.data, .length = message.length};
    custom_send_prepare(request, peer,
                        (custom_envelope_t){message.context, message.source, message.tag},
                        message.synchronous);
    request->send.number = number;
    request->send.rts_sent = false;
    request->stage = CUSTOM_ABANDONED;
    (void) owe(peer, number);
    return request;
}

void custom_recovery_refill(custom_peer_t *peer)
{
    reprise_list_t *first = peer->backlog.next;
    if (first == &peer->backlog || custom_request_at(first)->send.number >= peer->resend_end) {
        reprise_list_append(first, &new_resend(peer, peer->resend_next++)->link);
    }
}

static void finish_proxy(custom_request_t *proxy)
{
    reprise_list_remove(&proxy->link);
    custom_request_finish(proxy);
}

/* Ties a proxy to its message, or completes it if the connected peer is not owed that. */
static void settle_proxy(custom_peer_t *peer, custom_request_t *proxy)
{
    const uint64_t number = proxy->send.number;

    if ((number >= peer->resend_next && number < peer->resend_end) ||
        NULL != find_owed(peer, number)) {
        owed_t *owed = owe(peer, number);
        REPRISE_ASSERT(NULL == owed->proxy);
        owed->proxy = proxy;
    } else {
        finish_proxy(proxy);
    }
}

void custom_recovery_note_sent(const custom_request_t *sent)
{
    custom_peer_t *peer = sent->send.peer;
    owed_t *owed = find_owed(peer, sent->send.number);

    if (NULL == owed) {
        return;
    }
    if (NULL != owed->proxy) {
        finish_proxy(owed->proxy);
    }
    custom_index_remove(peer->owed, &owed->entry);
    free(owed);
    if (0 == peer->owed->keys) {
        custom_recovery_forget(peer);
    }
}

uint64_t custom_reconnect(ompi_proc_t *proc, uint32_t generation,
                          const reprise_receive_state_t *theirs, uint64_t logged)
{
    uint64_t unfinished_bytes = 0;

    custom_lock();
    custom_peer_t *peer = custom_peer_of(proc);
    REPRISE_ASSERT(peer->disconnected && generation > peer->generation);
    CUSTOM_TRACE(INFO,
                 "%s: reconnect as generation %" PRIu32 "; it has %" PRIu64 " of %" PRIu64
                 " messages, %zu of them unfinished",
                 custom_peer_label(peer), generation, theirs->arrived, logged,
                 theirs->unfinished_count);
    set_sends_aside(peer, logged);
    reprise_list_t *first_unsent = peer->backlog.next;
    peer->disconnected = false;
    peer->generation = generation;
    peer->credit = custom_full_credit();
    peer->credit_owed = 0;
    peer->next_number = reprise_max(peer->next_number, logged);
    peer->resend_end = logged;
    peer->resend_next = theirs->arrived;

    for (size_t i = 0; i < theirs->unfinished_count; i++) {
        REPRISE_ASSERT(theirs->unfinished[i] < theirs->arrived);
        REPRISE_ASSERT(0 == i || theirs->unfinished[i - 1] < theirs->unfinished[i]);
        custom_request_t *request = new_resend(peer, theirs->unfinished[i]);
        request->send.flags |= CUSTOM_RESENT;
        unfinished_bytes += request->buffer.length;
        reprise_list_append(first_unsent, &request->link);
    }
    REPRISE_LIST_FOREACH (link, &peer->proxies) {
        settle_proxy(peer, custom_request_at(link));
    }

    custom_recv_ring_resume(peer);
    custom_tcp_resume(peer);
    custom_progress_sends(peer);
    custom_unlock();
    return unfinished_bytes;
}

ompi_request_t *custom_await_sent(ompi_proc_t *proc, uint64_t number, ompi_communicator_t *comm)
{
    custom_lock();
    custom_peer_t *peer = custom_peer_of(proc);
    custom_request_t *request = custom_request_new(comm, CUSTOM_FOR_SEND, false);
    request->buffer = (custom_buffer_t){0};
    custom_send_prepare(request, peer, custom_envelope(comm, 0), true);
    request->send.number = number;
    custom_request_activate(request);
    reprise_list_append(&peer->proxies, &request->link);
    if (!peer->disconnected) {
        settle_proxy(peer, request);
    }
    custom_unlock();
    return &request->super;
}
