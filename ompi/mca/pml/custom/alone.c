/* A rank that is restored from a checkpoint, to be replayed alone, has transfers under way and
 * receives posted. What its peers would have sent for those comes from the logger instead. */
#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/comm.h"
#include "ompi/mca/pml/custom/recv.h"

/* One that no receive has matched yet becomes like an injected message. */
static void finish_message(custom_message_t *message, const void *data)
{
    if (NULL != message->request) {
        custom_buffer_write(&message->request->buffer, 0, data, message->length);
        custom_request_finish(message->request);
        custom_pool_give(&custom_message_pool, message);
    } else {
        message->peer = NULL;
        message->has_rts = false;
        message->data = (char *) data;
        message->received = message->length;
    }
}

void custom_do_without(ompi_proc_t *proc, const void *(*fetch)(ompi_proc_t *peer, uint64_t number))
{
    custom_lock();
    custom_peer_t *peer = custom_peer_of(proc);
    REPRISE_ASSERT(peer->disconnected);
    REPRISE_LIST_FOREACH (link, &peer->proxies) {
        reprise_list_remove(link);
        custom_request_finish(custom_request_at(link));
    }
    REPRISE_LIST_FOREACH (link, &peer->unfinished) {
        custom_message_t *message = REPRISE_CONTAINER_OF(link, custom_message_t, link);
        reprise_list_remove(link);
        if (message->abandoned) {
            custom_pool_give(&custom_message_pool, message);
        } else {
            finish_message(message, fetch(proc, message->rts.number));
        }
    }
    peer->next_resent = &peer->unfinished;
    custom_unlock();
}

/* A request that has completed may be back in its pool, whose memory stays. */
static bool awaits_one_source(const custom_request_t *request)
{
    return CUSTOM_FOR_RECEIVE == request->direction && request->receive.is_posted &&
           custom_key_source(request->receive.posted.entry.key) >= 0;
}

void custom_feed_posted(bool (*inject_next)(const ompi_communicator_t *comm, int source))
{
    custom_lock();
    const custom_posted_list_t posted = custom_list_posted();
    custom_unlock();
    for (size_t i = 0; i < posted.count; i++) {
        const custom_request_t *request = posted.requests[i];
        while (awaits_one_source(request) &&
               inject_next(request->receive.context->comm,
                           custom_key_source(request->receive.posted.entry.key))) {
        }
    }
    free((void *) posted.requests);
}
