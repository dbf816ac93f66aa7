/* The TCP link, which a protected job uses in place of Open MPI's BTLs. Those can neither reconnect
 * to a restarted rank nor take new addresses.
 *
 * Each rank has one listening socket, which outlives its workers. A pair of ranks shares one
 * connection, which is made when either first has something to send (tcp_connect.c). It carries
 * the packets of core/wire.h back to back, each padded to a multiple of 8 bytes (tcp.c).
 *
 * A connection belongs to one generation of the pair, and a disconnect closes it. So nothing that
 * an earlier incarnation sent can be read, and packets need no numbers. */
#pragma once

#include "ompi/mca/pml/custom/peer.h"

#include "lib/net/endpoint.h"

/* What a caller says first. The answer is the listener's secret. */
typedef struct {
    uint8_t secret[ENDPOINT_SECRET_SIZE];
    uint64_t name;
    uint64_t generation;
} custom_tcp_greeting_t;

enum { CUSTOM_NO_SOCKET = -1 };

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

/* Opens the link for this launch, and publishes its endpoint. */
void custom_tcp_init(void);
/* Listens as `environment` says (see common.h), and fills in `own`. */
void custom_tcp_open(char *const *environment, bool spans_hosts, endpoint_t *own);
/* Closes every socket, and forgets every peer's endpoint. It may be repeated. */
void custom_tcp_close(void);
/* In a new worker, whose connections are the dead one's. */
void custom_tcp_restart(void);

/* Sets the endpoint that is called once there is something to send. */
void custom_tcp_route(custom_peer_t *peer, const endpoint_t *endpoint);
/* The same with the one that the peer has published. */
void custom_tcp_connect(custom_peer_t *peer);

/* As the functions of network.h. */
void *custom_tcp_reserve(custom_peer_t *peer, size_t least, size_t *size);
void custom_tcp_commit(custom_peer_t *peer, const custom_packet_t *packet);
bool custom_tcp_flush(custom_peer_t *peer);

/* Handles what has come, and returns the number of sockets that had something. It takes the lock,
 * and is a callback of opal_progress. */
int custom_tcp_progress(void);

/* Closes the connection, and drops what is half transferred. */
void custom_tcp_reset(custom_peer_t *peer);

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

/* Moves calls along, in both directions. Returns the number of events on open links. */
int custom_tcp_poll(custom_tcp_event_t events[CUSTOM_TCP_MOST_EVENTS]);
