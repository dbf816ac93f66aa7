/* Everything that this process keeps about another, made on first contact. */
#pragma once

#include "ompi/mca/pml/custom/state.h"

#include "ompi/proc/proc.h"

#include "lib/net/endpoint.h"
#include "ompi/mca/pml/custom/core/adaptive_copy.h"
#include "ompi/mca/pml/custom/core/chooser.h"
#include "ompi/mca/pml/custom/core/index.h"

typedef enum {
    CUSTOM_ROUTE_NONE, /* nothing has been sent yet */
    CUSTOM_ROUTE_RING,
    CUSTOM_ROUTE_BTL,
    CUSTOM_ROUTE_TCP,
} custom_route_t;

/* The ring that we write, in the peer's segment. */
typedef struct {
    custom_ring_writer_t writer;
    struct custom_fifo *fifo;
    struct custom_control_block *control;
    custom_adaptive_copy_t copier;
    uint8_t their_stores; /* the custom_stores_t with which it last served a get */
    size_t fifo_index;    /* of our FIFO, and of its pending flag */
    pid_t pid;            /* 0 unless we may read its memory */
    bool was_away;        /* it left our last offer alone, at this heartbeat */
    uint32_t away_since;
    uint8_t leads[2];           /* of this process in a split copy, inward and outward */
    custom_chooser_t *choosers; /* NULL until the first long copy; see custom_chooser_for */
} custom_shm_link_t;

typedef struct {
    struct mca_bml_base_btl_t *btl;
    struct mca_btl_base_descriptor_t *open; /* the fragment that is being filled */
    size_t used, capacity;
    uint64_t fragments_read;
    reprise_list_t early; /* fragments that came before their turn, in order */
} custom_btl_link_t;

/* For checkpoints; see drain.c. */
typedef struct {
    uint64_t settled; /* `next_number` at the last checkpoint if no send was pending, or else 0 */
    uint64_t token;   /* of the FLUSH that holds back the streams, or 0 */
    uint64_t answered;
    uint64_t flushed;               /* `next_number` at that FLUSH */
    struct custom_carried *carried; /* in ascending order */
    size_t carried_count, carried_capacity;
} custom_drain_t;

typedef struct custom_peer {
    /* A message shorter than this may go straight into the ring. 0 while anything is queued. */
    size_t shortcut_limit;
    size_t credit;
    uint64_t next_number; /* of our messages to it */
    custom_shm_link_t shm;

    uint64_t arrived;                   /* the number of its next message */
    size_t credit_owed;                 /* for its messages that were received */
    struct custom_message *arriving;    /* where DATA without a token belongs */
    reprise_list_t unfinished;          /* its messages that lack data, or a CTS or FIN */
    struct custom_recv_ring *recv_ring; /* the ring that it writes, once it has */

    custom_route_t route;
    size_t piece;       /* the most payload worth putting in one packet */
    size_t eager_limit; /* the longest message for one packet */

    /* What waits for room, most urgent first. */
    reprise_list_t replies; /* of custom_reply_t */
    reprise_list_t backlog; /* sends, in order, until their envelope and any eager data are out */
    reprise_list_t streams; /* rendezvous sends that have their CTS */
    reprise_list_t busy;    /* in custom.busy_peers, or empty */
    /* Sends that wait for something else. */
    reprise_list_t waiting;   /* for the receiver, or for a put */
    reprise_list_t in_flight; /* for the network to let go of their last fragment */

    uint64_t fragments_sent, fragments_gone; /* over the network */
    custom_btl_link_t btl;
    struct custom_tcp_link *tcp; /* NULL unless either side uses the TCP link */

    bool disconnected; /* nothing is sent to it */
    bool is_dormant;   /* nor will it be reconnected, until the logger hears of a message for it */

    /* Only recovery changes these. Each reconnect raises the generation, so that the calls of
     * earlier incarnations are recognized. Messages [resend_next, resend_end) are still to be
     * resent.
     */
    uint32_t generation;
    uint64_t resend_next, resend_end;
    reprise_list_t proxies;      /* requests that complete with a resent message */
    custom_index_t *owed;        /* resends under way and proxies, by number; NULL if none */
    reprise_list_t *next_resent; /* the place in `unfinished` whose RTS the peer resends next */
    custom_drain_t drain;

    ompi_proc_t *proc;
    reprise_list_t all;
} custom_peer_t;

void custom_peers_init(void);
/* Stops all sending, once the peers may be gone. */
void custom_peers_silence(void);
void custom_peers_finalize(void);

/* A process name as one word. */
uint64_t custom_name_of(const ompi_proc_t *proc);
/* For messages. The text lasts for the next few calls. */
const char *custom_peer_label(const custom_peer_t *peer);
custom_peer_t *custom_peer_of(ompi_proc_t *proc);
custom_peer_t *custom_peer_named(uint64_t name);
/* Linked through `all`. */
reprise_list_t *custom_peers(void);

/* Whether the last checkpoint has all messages to the peer at their receiver. */
static inline bool custom_peer_is_settled(const custom_peer_t *peer)
{
    return peer->next_number == peer->drain.settled;
}

/* For a rank that may restart, and can then no longer ask PMIx: settles how each rank is reached.
 * Only those that a ring reaches become peers before their first message. */
void custom_peers_route_world(void);
/* The same in a new launch, with the endpoints of all ranks. This takes them over. */
void custom_peers_set_endpoints(endpoint_t *all);
/* Every peer that is met from now on begins dormant. */
void custom_peers_note_restart(void);

/* Chooses the route, or ends the job if there is none. A peer that has left is disconnected
 * instead. */
void custom_peer_connect(custom_peer_t *peer);
/* Its last step, once the route's link is set up. */
void custom_peer_take_route(custom_peer_t *peer, custom_route_t route);

/* The bytes of eager messages that one peer may send before any of them is received. */
size_t custom_full_credit(void);
