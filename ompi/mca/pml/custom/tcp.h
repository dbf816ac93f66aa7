/* The TCP link, which stands in for btl/tcp, and in a protected job for every BTL. Those can
 * neither reconnect to a restarted rank nor take new addresses, and only the thread in MPI may call
 * them.
 *
 * Each rank has one listening socket, which outlives its workers. A pair of ranks shares one
 * connection, which is made when either first has something to send (tcp_connect.c). It carries
 * the packets of core/wire.h back to back, each padded to a multiple of 8 bytes (tcp_send.c,
 * tcp_recv.c). Long data is lent: the kernel copies it straight from the sender's buffer and into
 * the receiver's. A burst of short sends leaves in one write (tcp_gather.c).
 *
 * A connection belongs to one generation of the pair, and a disconnect closes it. So nothing that
 * an earlier incarnation sent can be read, and packets need no numbers. */
#pragma once

#include "ompi/mca/pml/custom/peer.h"

#include <sys/uio.h>

#include "lib/net/endpoint.h"

/* What a caller says first. The answer is the listener's secret. */
typedef struct {
    uint8_t secret[ENDPOINT_SECRET_SIZE];
    uint64_t name;
    uint64_t generation;
} custom_tcp_greeting_t;

enum {
    CUSTOM_NO_SOCKET = -1,
    /* The most that a buffer gives one write, which also bounds a packet that is not lent. */
    CUSTOM_TCP_FRAGMENT = 128 << 10,
    /* From this length on, data is lent. */
    CUSTOM_TCP_SHORTEST_LENT = 16 << 10,
    /* A lent packet is a DATA packet with `out_of_line` set. Its header is padded to this size, and
     * its payload is not padded. With a shorter header the kernel would copy a page-aligned buffer
     * to a few bytes past the same offset in another page, which is slow on some AMD processors. */
    CUSTOM_TCP_LENT_HEADER = 128,
};

/* What an event of epoll points to. None is freed while the link is polled, and an event that is
 * out of date does no harm. */
typedef struct {
    int fd;
    custom_peer_t *peer; /* NULL for a stranger, who has yet to give the secret */
    size_t heard_size;
    custom_tcp_greeting_t heard; /* as much of the greeting or the answer as has come */
} custom_tcp_socket_t;

/* The bytes from `start` to `end` wait to be written, or to be handled. */
typedef struct {
    char *bytes; /* NULL while there are none */
    size_t start, end;
} custom_tcp_queue_t;

typedef enum {
    CUSTOM_TCP_IDLE,       /* nothing has been sent in this generation */
    CUSTOM_TCP_CONNECTING, /* to one of the peer's addresses */
    CUSTOM_TCP_GREETED,    /* the peer will answer when it next calls MPI */
    CUSTOM_TCP_PAUSED,     /* every address has failed, and they will be tried again */
    CUSTOM_TCP_OPEN,
    CUSTOM_TCP_BROKEN, /* most likely the peer has died, and a disconnect will follow */
} custom_tcp_state_t;

typedef struct custom_tcp_link {
    custom_tcp_socket_t socket;
    custom_tcp_state_t state;
    bool is_full; /* the socket takes no more until epoll says so */
    custom_tcp_queue_t out, in;
    struct iovec lent;      /* what is left to write of a sender's buffer, after `out` */
    custom_packet_t inflow; /* the lent packet that is arriving, with the size that is left */

    /* While a link is among the held ones, tcp_gather.c's thread may write its `out`. */
    reprise_list_t held;
    bool is_held;
    uint64_t burst; /* the number of the latest one that had a send to this peer */
    unsigned burst_sends;
    bool expects_long_burst; /* as the one before was */

    /* A call of a generation that this rank has yet to reach. */
    int early_fd;
    uint64_t early_generation;

    endpoint_t endpoint;
    bool is_sorted; /* by endpoint_prefer_near_addresses */
    int next_address;
    unsigned rounds;       /* through all the addresses, which have failed */
    int error;             /* the latest, or 0 if the peer hung up */
    int64_t deadline;      /* of this state, on the link's clock */
    int64_t failing_since; /* on the same clock */
    reprise_list_t timed;  /* among the links whose state has a deadline, or empty */
} custom_tcp_link_t;

/* tcp.c */

/* Opens the link for this launch if the job has a use for it, and publishes its endpoint. */
void custom_tcp_init(bool has_rings);
/* Whether the link is the way to a process that no ring reaches. Both ends get the same answer. */
bool custom_tcp_reaches(ompi_proc_t *proc);
/* Listens as `environment` says (see common.h), and fills in `own`. */
void custom_tcp_open(char *const *environment, bool spans_hosts, endpoint_t *own);
/* Closes every socket, and forgets every peer's endpoint. It may be repeated. */
void custom_tcp_close(void);
/* In a new worker, whose connections are the dead one's. */
void custom_tcp_restart(void);

/* Sets the endpoint that is called once there is something to send. */
void custom_tcp_route(custom_peer_t *peer, const endpoint_t *endpoint);
/* Fetches the one that the process has published, or ends the job. */
void custom_tcp_find_endpoint(ompi_proc_t *proc, endpoint_t *endpoint);

/* Handles what has come, and returns the number of sockets that had something. It takes the lock,
 * and is a callback of opal_progress. */
int custom_tcp_progress(void);

/* Closes the connection, and drops what is half transferred. */
void custom_tcp_reset(custom_peer_t *peer);

/* Gives a queue its buffer, of twice CUSTOM_TCP_FRAGMENT bytes, and takes it back. */
void custom_tcp_take_buffer(custom_tcp_queue_t *queue);
void custom_tcp_empty(custom_tcp_queue_t *queue);

/* tcp_send.c */

/* As the functions of network.h. */
void *custom_tcp_reserve(custom_peer_t *peer, size_t least, size_t *size);
void custom_tcp_commit(custom_peer_t *peer, const custom_packet_t *packet);
bool custom_tcp_flush(custom_peer_t *peer);

/* Ends the open fragment with up to `size` bytes of DATA, which must stay in place until that is
 * gone. Returns how many, or 0 if there is no room. */
size_t custom_tcp_lend(custom_peer_t *peer, uint64_t token, const char *data, size_t size);

/* Writes as much of the open fragment as the socket takes, and changes nothing else. */
void custom_tcp_write(custom_tcp_link_t *link);

/* tcp_recv.c */

/* Handles what has come on an open link. False if nothing has. */
bool custom_tcp_read(custom_tcp_link_t *link);

/* tcp_gather.c */

/* Counts a short nonblocking send, and says whether it should wait for those that may follow. */
bool custom_tcp_extends_burst(custom_tcp_link_t *link);
void custom_tcp_end_burst(void);
/* Has the open fragment written within moments, whether or not the program calls MPI again. False
 * if the caller must flush it instead. */
bool custom_tcp_hold(custom_tcp_link_t *link);
void custom_tcp_reclaim_slowly(custom_tcp_link_t *link);
/* Leaves no thread running, and no link held, until the next burst. */
void custom_tcp_pause(void);

/* Due before any use of a link's socket or its `out`. */
static inline void custom_tcp_reclaim(custom_tcp_link_t *link)
{
    if (link->is_held) {
        custom_tcp_reclaim_slowly(link);
    }
}

/* tcp_connect.c */

void custom_tcp_listen(char *const *environment, bool spans_hosts, endpoint_t *own);
void custom_tcp_stop_listening(void);
/* Dismisses all strangers, and starts an epoll set that has only the listening socket. */
void custom_tcp_watch_afresh(void);

/* The peer's link, which is made if it has none. */
custom_tcp_link_t *custom_tcp_link_of(custom_peer_t *peer);
/* Starts to connect an idle link. */
void custom_tcp_call(custom_tcp_link_t *link);
/* Closes the link's socket, and makes it idle. */
void custom_tcp_hang_up(custom_tcp_link_t *link);
void custom_tcp_drop_early_call(custom_tcp_link_t *link);
/* After a reconnect: answers the peer's call, if that has come already. */
void custom_tcp_resume(custom_peer_t *peer);
/* An open connection has ended, with this error or with 0. */
void custom_tcp_note_broken(custom_tcp_link_t *link, int error);
/* Sets `is_full`, and has epoll report room for as long as it is set. */
void custom_tcp_await_room(custom_tcp_link_t *link, bool is_full);

typedef struct {
    custom_tcp_link_t *link;
    bool has_room, has_input;
} custom_tcp_event_t;

enum { CUSTOM_TCP_MOST_EVENTS = 32 };

/* The open link, if there is just one. */
custom_tcp_link_t *custom_tcp_sole_link(void);

/* Moves calls along, in both directions. Returns the number of events on open links. */
int custom_tcp_poll(custom_tcp_event_t events[CUSTOM_TCP_MOST_EVENTS]);
