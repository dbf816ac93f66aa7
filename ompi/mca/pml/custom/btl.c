#include "ompi/mca/pml/custom/btl.h"

#include <event2/event.h>
#include <time.h>

#include "ompi/mca/bml/base/base.h"

#include "lib/base/report.h"
#include "lib/base/times.h"
#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"

/* Beyond this, sends wait in the backlog, where they take no BTL memory and can be batched. */
enum { MOST_IN_FLIGHT = 8 };

/* Packets follow, each padded to a multiple of 8 bytes. */
typedef struct {
    uint64_t sender;
    uint64_t number;
    uint64_t size; /* of the packets; some BTLs deliver all that was allocated */
} fragment_header_t;

typedef struct {
    reprise_list_t link;
    fragment_header_t header;
    char packets[];
} early_fragment_t;

custom_traffic_t custom_traffic;

static void begin_use(void)
{
    if (!custom_traffic.has_btl) {
        custom_traffic.in_use = custom_traffic.has_btl = true;
        /* With EVLOOP_ONCE, a wait sees its message without a second poll of the sockets. */
        opal_progress_set_event_flag(EVLOOP_NONBLOCK | EVLOOP_ONCE);
    }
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
    const size_t least = sizeof(fragment_header_t) + custom_packet_size(CUSTOM_SMALLEST_PIECE);
    if (btl->btl_eager_limit < least) {
        reprise_fatal("btl_%s_eager_limit is %zu. Raise it to at least %zu.", name,
                      btl->btl_eager_limit, least);
    }
    peer->piece = custom_payload_room(btl->btl_eager_limit - sizeof(fragment_header_t));
    begin_use();
    custom.counters.btl_peers++;
    CUSTOM_TRACE(INFO, "%s: is reached by btl/%s", custom_peer_label(peer), name);
    return true;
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
        peer->fragments_gone++;
        custom_traffic.moved++;
    } else if (custom_has_pending_sends(peer)) {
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

bool custom_btl_flush(custom_peer_t *peer)
{
    custom_btl_link_t *link = &peer->btl;
    if (NULL == link->open) {
        return true;
    }

    const fragment_header_t header = {custom_name_of(ompi_proc_local()), peer->fragments_sent,
                                      link->used - sizeof header};
    memcpy(link->open->des_segments[0].seg_addr.pval, &header, sizeof header);
    link->open->des_segments[0].seg_len = link->used;
    custom_traffic.inside_call = true;
    const int status = mca_bml_base_send(link->btl, link->open, MCA_BTL_TAG_PML);
    custom_traffic.inside_call = false;
    if (OMPI_ERR_OUT_OF_RESOURCE == status || OMPI_ERR_TEMP_OUT_OF_RESOURCE == status) {
        return false;
    }
    link->open = NULL;
    peer->fragments_sent++;
    if (status < 0) {
        note_gone(peer, status);
    }
    return true;
}

static bool any_is_in_flight(void)
{
    REPRISE_LIST_FOREACH (link, custom_peers()) {
        const custom_peer_t *peer = REPRISE_CONTAINER_OF(link, custom_peer_t, all);
        if (CUSTOM_ROUTE_BTL == peer->route && peer->fragments_sent != peer->fragments_gone) {
            return true;
        }
    }
    return false;
}

/* A BTL may be out of fragments for as long as ours are in flight. With none, waiting cannot help.
 * Attempts are counted as well as seconds, since the program may compute between two of them. */
static void note_refusal(const custom_btl_link_t *link)
{
    enum { LEAST_ATTEMPTS = 100, LEAST_SECONDS = 3 };
    static uint64_t moved;
    static uint64_t attempts;
    static int64_t since;
    const int64_t now = reprise_clock(CLOCK_MONOTONIC) / REPRISE_NANOSECONDS;

    if (0 == attempts || moved != custom_traffic.moved || any_is_in_flight()) {
        moved = custom_traffic.moved;
        since = now;
        attempts = 0;
    }
    if (++attempts > LEAST_ATTEMPTS && now - since > LEAST_SECONDS) {
        const char *name = link->btl->btl->btl_component->btl_version.mca_component_name;
        reprise_fatal("btl/%s cannot allocate a fragment of %zu bytes, though it holds none of "
                      "ours. It may be unable to register memory: check `ulimit -l`, or leave it "
                      "out with --mca btl ^%s.",
                      name, link->capacity, name);
    }
}

static bool open_fragment(custom_peer_t *peer, size_t wanted)
{
    custom_btl_link_t *link = &peer->btl;
    const mca_btl_base_module_t *btl = link->btl->btl;
    const size_t most = wanted > peer->piece && btl->btl_max_send_size > btl->btl_eager_limit
                            ? btl->btl_max_send_size
                            : btl->btl_eager_limit;
    /* btl/tcp writes a fragment at once only if it has the priority flag. */
    const uint32_t flags = MCA_BTL_DES_FLAGS_BTL_OWNERSHIP | MCA_BTL_DES_SEND_ALWAYS_CALLBACK |
                           MCA_BTL_DES_FLAGS_PRIORITY;

    if (peer->fragments_sent - peer->fragments_gone >= MOST_IN_FLIGHT) {
        return false;
    }
    link->capacity = reprise_min(most, sizeof(fragment_header_t) + custom_packet_size(wanted));
    custom_traffic.inside_call = true;
    mca_bml_base_alloc(link->btl, &link->open, MCA_BTL_NO_ORDER, link->capacity, flags);
    custom_traffic.inside_call = false;
    if (NULL == link->open) {
        note_refusal(link);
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

    if (NULL != link->open && link->used + custom_packet_size(least) > link->capacity &&
        !custom_btl_flush(peer)) {
        return NULL;
    }
    if (NULL == link->open && !open_fragment(peer, reprise_min(*size, INT_MAX) + following)) {
        return NULL;
    }
    *size = reprise_min(*size, custom_payload_room(link->capacity - link->used));
    return next_packet(link) + sizeof(custom_packet_t);
}

void custom_btl_commit(custom_peer_t *peer, const custom_packet_t *packet)
{
    peer->btl.used += custom_packet_enclose(next_packet(&peer->btl), packet);
}

static void read_fragment(custom_peer_t *peer, const char *packets, size_t size)
{
    peer->btl.fragments_read++;
    for (size_t offset = 0; offset < size;) {
        custom_packet_t packet;
        memcpy(&packet, packets + offset, sizeof packet);
        custom_receive_packet(peer, &packet, packets + offset + sizeof packet);
        offset += custom_packet_size(packet.size);
    }
}

static early_fragment_t *early_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, early_fragment_t, link);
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
           early_at(before->prev)->header.number > header->number) {
        before = before->prev;
    }
    reprise_list_append(before, &fragment->link);
}

static bool is_due(const custom_peer_t *peer, const fragment_header_t *header)
{
    return !peer->disconnected && header->number == peer->btl.fragments_read;
}

/* Delivers the fragments that came early and whose turn it is now. */
static void catch_up(custom_peer_t *peer)
{
    REPRISE_LIST_FOREACH (link, &peer->btl.early) {
        early_fragment_t *fragment = early_at(link);
        if (!is_due(peer, &fragment->header)) {
            return;
        }
        reprise_list_remove(&fragment->link);
        read_fragment(peer, fragment->packets, fragment->header.size);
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
    custom_traffic.moved++;
    if (1 == count && !custom_traffic.inside_call && is_due(peer, &header)) {
        read_fragment(peer, bytes + sizeof header, header.size);
    } else {
        keep_for_later(peer, &header, segments, count);
    }
    if (custom_traffic.inside_call) {
        custom_traffic.left_undone = true;
    } else {
        catch_up(peer);
    }
    custom_unlock();
}

REPRISE_BTL_CALLBACK(on_fragment, receive_fragment)

static void on_error(mca_btl_base_module_t *btl, int32_t flags, opal_proc_t *proc, char *detail)
{
    (void) btl;
    if (0 != (flags & MCA_BTL_ERROR_FLAGS_FATAL)) {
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
    if (OPAL_UNLIKELY(custom_traffic.left_undone)) {
        custom_traffic.left_undone = false;
        REPRISE_LIST_FOREACH (link, custom_peers()) {
            catch_up(REPRISE_CONTAINER_OF(link, custom_peer_t, all));
        }
    }
    const int moved = (int) (custom_traffic.moved - custom_traffic.moved_at_poll);
    custom_traffic.moved_at_poll = custom_traffic.moved;
    return moved;
}
