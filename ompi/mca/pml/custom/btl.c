#include "ompi/mca/pml/custom/btl.h"

#include <event2/event.h>

#include "ompi/mca/bml/base/base.h"
#include "opal/runtime/opal_progress_threads.h"

#include "lib/base/report.h"
#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/outbound.h"

/* Beyond this, sends wait in the backlog, where they take no BTL memory and can be batched. */
enum { MOST_IN_FLIGHT = 8 };

/* Packets follow, each padded to a multiple of 8 bytes. */
typedef struct {
    uint64_t sender;
    uint64_t number;
    uint32_t generation;
    uint32_t size; /* of the packets; some BTLs deliver all that was allocated */
} fragment_header_t;

typedef struct {
    reprise_list_t link;
    fragment_header_t header;
    char packets[];
} early_fragment_t;

custom_btl_traffic_t custom_btl_traffic;

/* Set while a BTL hands us a fragment, which btl/tcp does from inside the event loop. */
static bool is_receiving;

static void begin_use(void)
{
    if (!custom_btl_traffic.in_use) {
        custom_btl_traffic.in_use = true;
        /* With EVLOOP_ONCE, a wait sees its message without a second poll of the sockets. A
         * recoverable rank needs that poll, to write the replies that the message called for. */
        opal_progress_set_event_flag(EVLOOP_NONBLOCK | (custom_is_recoverable() ? 0 : EVLOOP_ONCE));
    }
}

static size_t packet_size(size_t payload)
{
    return sizeof(custom_packet_t) + reprise_round_up(payload, sizeof(uint64_t));
}

static size_t payload_room(size_t space)
{
    const size_t aligned = space - space % sizeof(uint64_t);
    return aligned < sizeof(custom_packet_t) ? 0 : aligned - sizeof(custom_packet_t);
}

static mca_bml_base_btl_t *best_btl(ompi_proc_t *proc)
{
    mca_bml_base_endpoint_t *endpoint = mca_bml_base_get_endpoint(proc);
    return NULL == endpoint ? NULL : mca_bml_base_btl_array_get_index(&endpoint->btl_eager, 0);
}

bool custom_btl_connect(custom_peer_t *peer)
{
    peer->btl.btl = best_btl(peer->proc);
    if (NULL == peer->btl.btl) {
        return false;
    }
    const mca_btl_base_module_t *btl = peer->btl.btl->btl;
    const char *name = btl->btl_component->btl_version.mca_component_name;
    const size_t least = sizeof(fragment_header_t) + packet_size(CUSTOM_SMALLEST_PIECE);
    if (custom_is_recoverable() && 0 != strcmp(name, "tcp")) {
        reprise_fatal("btl/%s cannot reconnect to a restarted rank. Give --mca btl self,tcp.",
                      name);
    }
    if (btl->btl_eager_limit < least) {
        reprise_fatal("btl_%s_eager_limit is %zu. Raise it to at least %zu.", name,
                      btl->btl_eager_limit, least);
    }
    peer->piece = payload_room(btl->btl_eager_limit - sizeof(fragment_header_t));
    begin_use();
    custom.counters.btl_peers++;
    CUSTOM_TRACE(INFO, "%s: connected by btl/%s, in pieces of %zu bytes", custom_peer_label(peer),
                 name, peer->piece);
    return true;
}

static void drop_open_fragment(custom_btl_link_t *link)
{
    if (NULL != link->open) {
        mca_bml_base_free(link->btl, link->open);
        link->open = NULL;
    }
}

void custom_btl_reset(custom_peer_t *peer)
{
    custom_btl_link_t *link = &peer->btl;

    drop_open_fragment(link);
    if (CUSTOM_ROUTE_BTL == peer->route) {
        /* The BML drops a reference here that bml_add_proc does not always take. */
        OBJ_RETAIN(peer->proc);
        custom_btl_traffic.inside_call = true;
        mca_bml.bml_del_procs(1, &peer->proc);
        custom_btl_traffic.inside_call = false;
        link->btl = reprise_must_have(best_btl(peer->proc));
    }
    link->fragments_sent = link->fragments_gone = link->fragments_read = 0;
}

void custom_btl_forget(custom_peer_t *peer)
{
    REPRISE_LIST_FOREACH (link, &peer->btl.early) {
        free(REPRISE_CONTAINER_OF(link, early_fragment_t, link));
    }
    reprise_list_init(&peer->btl.early);
}

void custom_btl_report_loss(const opal_proc_t *proc, const char *detail)
{
    reprise_fatal("lost the connection to process %s (%s). If it is still running, check the "
                  "network and the interfaces that the BTL was given.",
                  NULL == proc ? "unknown" : OPAL_NAME_PRINT(proc->proc_name), detail);
}

static void note_gone(custom_peer_t *peer, int status)
{
    if (OMPI_SUCCESS == status) {
        peer->btl.fragments_gone++;
        custom_btl_traffic.moved++;
    } else if (!custom_is_recoverable() && custom_has_pending_sends(peer)) {
        custom_btl_report_loss(&peer->proc->super, opal_strerror(status));
    } else {
        CUSTOM_TRACE(INFO, "%s: a fragment was lost (%s)", custom_peer_label(peer),
                     opal_strerror(status));
    }
}

static void on_fragment_gone(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                             mca_btl_base_descriptor_t *fragment, int status)
{
    custom_peer_t *peer = fragment->des_cbdata;
    (void) btl, (void) endpoint;

    custom_lock();
    if (!peer->disconnected) {
        note_gone(peer, status);
        custom_finish_in_flight(peer);
    }
    custom_unlock();
}

/* btl/tcp writes a fragment at once only if it has the priority flag. But when that write fails
 * because the peer has died, it leaves an event on the closed socket, and the event loop can spin
 * on it forever. So a recoverable rank leaves the flag out, and runs the event loop once instead,
 * which writes the fragment by the path that handles the failure. */
static void write_queued_fragments(void)
{
    /* The loop is not reentrant. If it is running already, its next pass does the writing. */
    if (!is_receiving && !reprise_has_threads()) {
        custom_btl_traffic.inside_call = true;
        (void) event_base_loop(opal_sync_event_base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        custom_btl_traffic.inside_call = false;
    }
}

bool custom_btl_flush(custom_peer_t *peer)
{
    custom_btl_link_t *link = &peer->btl;
    if (NULL == link->open) {
        return true;
    }

    const fragment_header_t header = {custom_name_of(ompi_proc_local()), link->fragments_sent,
                                      peer->generation, (uint32_t) (link->used - sizeof header)};
    memcpy(link->open->des_segments[0].seg_addr.pval, &header, sizeof header);
    link->open->des_segments[0].seg_len = link->used;
    custom_btl_traffic.inside_call = true;
    const int status = mca_bml_base_send(link->btl, link->open, MCA_BTL_TAG_PML);
    custom_btl_traffic.inside_call = false;
    if (OMPI_ERR_OUT_OF_RESOURCE == status || OMPI_ERR_TEMP_OUT_OF_RESOURCE == status) {
        return false;
    }
    link->open = NULL;
    link->fragments_sent++;
    if (status < 0) {
        note_gone(peer, status);
    } else if (custom_is_recoverable()) {
        write_queued_fragments();
    }
    return true;
}

static bool open_fragment(custom_peer_t *peer, size_t wanted)
{
    custom_btl_link_t *link = &peer->btl;
    const mca_btl_base_module_t *btl = link->btl->btl;
    const size_t most = wanted > peer->piece && btl->btl_max_send_size > btl->btl_eager_limit
                            ? btl->btl_max_send_size
                            : btl->btl_eager_limit;
    /* See write_queued_fragments. */
    const uint32_t flags = MCA_BTL_DES_FLAGS_BTL_OWNERSHIP | MCA_BTL_DES_SEND_ALWAYS_CALLBACK |
                           (custom_is_recoverable() ? 0 : MCA_BTL_DES_FLAGS_PRIORITY);

    if (link->fragments_sent - link->fragments_gone >= MOST_IN_FLIGHT) {
        return false;
    }
    link->capacity = reprise_min(most, sizeof(fragment_header_t) + packet_size(wanted));
    custom_btl_traffic.inside_call = true;
    mca_bml_base_alloc(link->btl, &link->open, MCA_BTL_NO_ORDER, link->capacity, flags);
    custom_btl_traffic.inside_call = false;
    if (NULL == link->open) {
        return false;
    }
    link->open->des_cbfunc = on_fragment_gone;
    link->open->des_cbdata = peer;
    link->used = sizeof(fragment_header_t);
    return true;
}

static char *next_packet(const custom_btl_link_t *link)
{
    return (char *) link->open->des_segments[0].seg_addr.pval + link->used;
}

void *custom_btl_reserve(custom_peer_t *peer, size_t least, size_t *size, size_t following)
{
    custom_btl_link_t *link = &peer->btl;

    if (NULL != link->open && link->used + packet_size(least) > link->capacity &&
        !custom_btl_flush(peer)) {
        return NULL;
    }
    if (NULL == link->open && !open_fragment(peer, reprise_min(*size, INT_MAX) + following)) {
        return NULL;
    }
    *size = reprise_min(*size, payload_room(link->capacity - link->used));
    return next_packet(link) + sizeof(custom_packet_t);
}

void custom_btl_commit(custom_peer_t *peer, const custom_packet_t *packet)
{
    char *start = next_packet(&peer->btl);
    const size_t filled = sizeof *packet + packet->size;

    memcpy(start, packet, sizeof *packet);
    memset(start + filled, 0, packet_size(packet->size) - filled);
    peer->btl.used += packet_size(packet->size);
}

static void read_fragment(custom_peer_t *peer, const char *packets, size_t size)
{
    peer->btl.fragments_read++;
    for (size_t offset = 0; offset < size;) {
        custom_packet_t packet;
        memcpy(&packet, packets + offset, sizeof packet);
        custom_receive_packet(peer, &packet, packets + offset + sizeof packet);
        offset += packet_size(packet.size);
    }
}

static early_fragment_t *early_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, early_fragment_t, link);
}

static bool comes_after(const fragment_header_t *a, const fragment_header_t *b)
{
    return a->generation != b->generation ? a->generation > b->generation : a->number > b->number;
}

static void keep_for_later(custom_peer_t *peer, const fragment_header_t *header,
                           const mca_btl_base_segment_t *segments, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += segments[i].seg_len;
    }
    early_fragment_t *fragment = reprise_must_have(malloc(sizeof *fragment + size));
    char *end = (char *) fragment + offsetof(early_fragment_t, header);
    for (size_t i = 0; i < count; i++) {
        end = mempcpy(end, segments[i].seg_addr.pval, segments[i].seg_len);
    }

    reprise_list_t *before = &peer->btl.early;
    while (before->prev != &peer->btl.early &&
           comes_after(&early_at(before->prev)->header, header)) {
        before = before->prev;
    }
    reprise_list_append(before, &fragment->link);
}

static bool is_due(const custom_peer_t *peer, const fragment_header_t *header)
{
    return !peer->disconnected && header->generation == peer->generation &&
           header->number == peer->btl.fragments_read;
}

void custom_btl_catch_up(custom_peer_t *peer)
{
    REPRISE_LIST_FOREACH (link, &peer->btl.early) {
        early_fragment_t *fragment = early_at(link);
        const bool due = is_due(peer, &fragment->header);
        if (!due && fragment->header.generation >= peer->generation) {
            return;
        }
        reprise_list_remove(&fragment->link);
        if (due) {
            read_fragment(peer, fragment->packets, fragment->header.size);
        }
        free(fragment);
    }
}

static void receive_fragment(const mca_btl_base_segment_t *segments, size_t count)
{
    const char *bytes = segments[0].seg_addr.pval;
    fragment_header_t header;
    memcpy(&header, bytes, sizeof header);

    custom_lock();
    custom_peer_t *peer = custom_peer_named(header.sender);
    begin_use();
    custom_btl_traffic.moved++;
    const bool was_receiving = is_receiving;
    is_receiving = true;
    if (1 == count && !custom_btl_traffic.inside_call && is_due(peer, &header)) {
        read_fragment(peer, bytes + sizeof header, header.size);
    } else {
        keep_for_later(peer, &header, segments, count);
    }
    if (custom_btl_traffic.inside_call) {
        custom_btl_traffic.left_undone = true;
    } else {
        custom_btl_catch_up(peer);
    }
    is_receiving = was_receiving;
    custom_unlock();
}

REPRISE_BTL_CALLBACK(on_fragment, receive_fragment)

static void on_error(mca_btl_base_module_t *btl, int32_t flags, opal_proc_t *proc, char *detail)
{
    (void) btl;
    if (0 != (flags & MCA_BTL_ERROR_FLAGS_FATAL) && !custom_is_recoverable()) {
        custom_btl_report_loss(proc, NULL == detail ? "the BTL gave no reason" : detail);
    }
}

int custom_btl_listen(void)
{
    const int status = mca_bml.bml_register(MCA_BTL_TAG_PML, on_fragment, NULL);
    return OMPI_SUCCESS == status ? mca_bml.bml_register_error(on_error) : status;
}

int custom_btl_poll(void)
{
    if (OPAL_UNLIKELY(custom_btl_traffic.left_undone)) {
        custom_btl_traffic.left_undone = false;
        REPRISE_LIST_FOREACH (link, custom_peers()) {
            custom_btl_catch_up(REPRISE_CONTAINER_OF(link, custom_peer_t, all));
        }
    }
    const int moved = (int) (custom_btl_traffic.moved - custom_btl_traffic.moved_at_poll);
    custom_btl_traffic.moved_at_poll = custom_btl_traffic.moved;
    return moved;
}
