#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/inbound.h"

/* A flood would bury the one line that matters. */
enum { MOST_LINES = 20 };

typedef struct {
    const custom_context_t *context;
    size_t lines;
} listing_t;

typedef struct {
    char text[MPI_MAX_OBJECT_NAME + 32];
} label_t;

static label_t comm_label(const custom_context_t *context)
{
    label_t label;
    if (NULL != context->comm && 0 != (context->comm->c_flags & OMPI_COMM_NAMEISSET)) {
        (void) snprintf(label.text, sizeof label.text, "%s", context->comm->c_name);
    } else {
        (void) snprintf(label.text, sizeof label.text, "communicator %" PRIu64, context->id);
    }
    return label;
}

static label_t source_label(int source)
{
    label_t label = {"any rank"};
    if (MPI_ANY_SOURCE != source) {
        (void) snprintf(label.text, sizeof label.text, "rank %d", source);
    }
    return label;
}

static label_t tag_label(int tag)
{
    label_t label = {"any tag"};
    if (MPI_ANY_TAG != tag) {
        (void) snprintf(label.text, sizeof label.text, "tag %d%s", tag,
                        tag < 0 ? " (Open MPI's own, as in a collective)" : "");
    }
    return label;
}

static bool has_room(listing_t *listing)
{
    return listing->lines++ < MOST_LINES;
}

static void end_listing(listing_t *listing)
{
    if (listing->lines > MOST_LINES) {
        reprise_warn("  and %zu more of that kind", listing->lines - MOST_LINES);
    }
    listing->lines = 0;
}

static void print_posted(custom_index_entry_t *entry, void *argument)
{
    const custom_request_t *request =
        REPRISE_CONTAINER_OF(entry, custom_request_t, receive.posted.entry);
    listing_t *listing = argument;

    if (has_room(listing)) {
        reprise_warn("  receive of up to %zu bytes from %s, %s, on %s: no message has matched",
                     request->buffer.length, source_label(custom_key_source(entry->key)).text,
                     tag_label(custom_key_tag(entry->key)).text, comm_label(listing->context).text);
    }
}

static void print_unexpected(listing_t *listing, const custom_message_t *message)
{
    if (has_room(listing)) {
        reprise_warn("  message of %zu bytes from %s, %s, on %s: no receive has matched",
                     message->length, source_label(custom_message_source(message)).text,
                     tag_label(custom_message_tag(message)).text,
                     comm_label(listing->context).text);
    }
}

static int rank_of(const custom_context_t *context, const custom_peer_t *peer)
{
    for (int rank = 0;
         NULL != context->comm && rank < context->comm->c_remote_group->grp_proc_count; rank++) {
        if (context->peers[rank] == peer) {
            return rank;
        }
    }
    return MPI_UNDEFINED;
}

reprise_envelope_t custom_envelope_of(const ompi_request_t *handle)
{
    const custom_request_t *request = (const custom_request_t *) handle;

    if (CUSTOM_FOR_SEND != request->direction) {
        const int asked = custom_key_source(request->receive.key);
        const bool has_matched = CUSTOM_ANY == asked && !request->receive.is_posted;
        return (reprise_envelope_t){false, has_matched ? handle->req_status.MPI_SOURCE : asked,
                                    custom_key_tag(request->receive.key)};
    }
    return (reprise_envelope_t){
        true, rank_of(handle->req_mpi_object.comm->c_pml_comm, request->send.peer),
        request->send.envelope.tag};
}

static void print_sends(listing_t *listing, reprise_list_t *sends, const char *state)
{
    REPRISE_LIST_FOREACH (link, sends) {
        const custom_request_t *request = custom_request_at(link);
        if (request->send.envelope.context == listing->context->id && has_room(listing)) {
            reprise_warn("  send of %zu bytes to rank %d, %s, on %s: %s", request->buffer.length,
                         rank_of(listing->context, request->send.peer),
                         tag_label(request->send.envelope.tag).text,
                         comm_label(listing->context).text, state);
        }
    }
}

static void print_transfers(listing_t *listing, custom_peer_t *peer)
{
    print_sends(listing, &peer->waiting, "waiting for its receive");
    print_sends(listing, &peer->backlog, "waiting for the receiver to call MPI");
    print_sends(listing, &peer->streams, "matched, and under way");
    print_sends(listing, &peer->in_flight, "waiting for the network");

    REPRISE_LIST_FOREACH (link, &peer->unfinished) {
        const custom_message_t *message = REPRISE_CONTAINER_OF(link, custom_message_t, link);
        const custom_request_t *request = message->request;
        if (NULL != request && request->receive.context == listing->context && has_room(listing)) {
            reprise_warn("  receive from rank %d, %s, on %s: matched, and has %zu of %zu bytes",
                         request->super.req_status.MPI_SOURCE,
                         tag_label(request->super.req_status.MPI_TAG).text,
                         comm_label(listing->context).text, message->received, message->length);
        }
    }
}

static void print_context(custom_context_t *context)
{
    listing_t listing = {.context = context};

    custom_index_visit(&context->matcher.posted, print_posted, &listing);
    end_listing(&listing);
    REPRISE_LIST_FOREACH (link, &context->matcher.arrivals) {
        print_unexpected(&listing, REPRISE_CONTAINER_OF(link, custom_message_t, match.arrival));
    }
    end_listing(&listing);
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        print_transfers(&listing, REPRISE_CONTAINER_OF(link, custom_peer_t, all));
    }
    end_listing(&listing);
}

int custom_dump(ompi_communicator_t *comm, int verbose)
{
    (void) verbose;

    custom_lock();
    reprise_warn("pending communication:");
    REPRISE_LIST_FOREACH (link, custom_contexts()) {
        custom_context_t *context = REPRISE_CONTAINER_OF(link, custom_context_t, all);
        if (NULL == comm || context->comm == comm) {
            print_context(context);
        }
    }
    custom_unlock();
    return OMPI_SUCCESS;
}

typedef struct {
    reprise_unmatched_visitor_t *visit;
    void *context;
} visit_t;

static void visit_posted(custom_index_entry_t *entry, void *argument)
{
    const custom_receive_t *receive = REPRISE_CONTAINER_OF(entry, custom_receive_t, posted.entry);
    const visit_t *visit = argument;

    visit->visit(&(reprise_unmatched_t){true, custom_key_source(entry->key),
                                        custom_key_tag(entry->key), receive->posted.posting_number,
                                        receive->watch_token, 0},
                 visit->context);
}

void custom_visit_unmatched(const ompi_communicator_t *comm, reprise_unmatched_visitor_t *visit,
                            void *context)
{
    custom_matcher_t *matcher = &comm->c_pml_comm->matcher;
    uint64_t order = 0;

    custom_lock();
    custom_index_visit(&matcher->posted, visit_posted, &(visit_t){visit, context});
    REPRISE_LIST_FOREACH (link, &matcher->arrivals) {
        const custom_message_t *message =
            REPRISE_CONTAINER_OF(link, custom_message_t, match.arrival);
        visit(&(reprise_unmatched_t){false, custom_message_source(message),
                                     custom_message_tag(message), order++, 0, message->length},
              context);
    }
    custom_unlock();
}
