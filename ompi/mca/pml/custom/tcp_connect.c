/* Making the TCP link's connections.
 *
 * A caller tries the peer's addresses in turn. It sends a greeting, and sends no packet until the
 * right answer has come. If two ranks have greeted each other, the call of the lower name stands.
 *
 * Anyone may connect, so a caller is a stranger until it has given the secret. Strangers get a few
 * descriptors in all, and each new one displaces the oldest. A rank that is displaced calls again.
 *
 * Descriptors are made through libc, where lib/kernel keeps them apart from the program's. Calls on
 * them need nothing of lib/kernel, so the frequent ones go round it. */
#include "ompi/mca/pml/custom/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/syscall.h"
#include "lib/base/times.h"
#include "lib/net/listener.h"
#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"

enum {
    MOST_STRANGERS = 16,

    /* An address may swallow calls, so the first round soon goes on. Later ones wait longer. */
    CONNECT_MS = 1500,
    PAUSE_MS = 100,
    /* For a peer that has died, a disconnect comes long before this. */
    GIVE_UP_MS = 60000,
    LONGEST_TICK_MS = 1000,
};

static struct {
    int listener, epoll;
    endpoint_t own;
    int send_buffer, receive_buffer; /* 0 leaves them to the kernel */
    custom_tcp_socket_t strangers[MOST_STRANGERS];
    size_t next_stranger;
    bool has_warned;

    size_t open_links;
    uintptr_t open_sum; /* of their addresses, which names the link when there is one */

    reprise_list_t timed;
    int64_t clock, real_clock;
} calls = {.listener = CUSTOM_NO_SOCKET, .epoll = CUSTOM_NO_SOCKET};

static int must(int result)
{
    if (result < 0) {
        reprise_fatal(
            "cannot connect to another rank: %s. Check the limits that `ulimit -a` shows.",
            strerror(errno));
    }
    return result;
}

static void watch(int operation, int fd, custom_tcp_socket_t *socket, uint32_t events)
{
    (void) must(epoll_ctl(calls.epoll, operation, fd, &(struct epoll_event){events, {socket}}));
}

/* Closing would not be enough, as a child of the program may hold the socket too. */
static int unwatch(custom_tcp_socket_t *socket)
{
    const int fd = socket->fd;

    (void) epoll_ctl(calls.epoll, EPOLL_CTL_DEL, fd, NULL);
    socket->fd = CUSTOM_NO_SOCKET;
    socket->heard_size = 0;
    return fd;
}

static void close_socket(custom_tcp_socket_t *socket)
{
    if (CUSTOM_NO_SOCKET != socket->fd) {
        (void) close(unwatch(socket));
    }
}

static void close_descriptor(int *fd)
{
    if (CUSTOM_NO_SOCKET != *fd) {
        (void) close(*fd);
        *fd = CUSTOM_NO_SOCKET;
    }
}

/* Accepted sockets inherit these from the listener. */
static void set_options(int fd, bool is_loopback)
{
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* Loopback has no link to congest, yet a default such as BBR would pace it. Reno does not, and
     * any user may choose it. */
    if (is_loopback) {
        (void) setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    }
    /* A firewall may forget an idle connection without telling either end. */
    socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    if (0 != calls.send_buffer) {
        socket_set_option(fd, SOL_SOCKET, SO_SNDBUF, calls.send_buffer);
    }
    if (0 != calls.receive_buffer) {
        socket_set_option(fd, SOL_SOCKET, SO_RCVBUF, calls.receive_buffer);
    }
}

static void dismiss_strangers(void)
{
    for (size_t i = 0; i < MOST_STRANGERS; i++) {
        close_socket(&calls.strangers[i]);
    }
}

/* A snapshot shares its epoll set with its workers, so the set is as the last of them left it. */
void custom_tcp_watch_afresh(void)
{
    dismiss_strangers();
    close_descriptor(&calls.epoll);
    calls.epoll = must(epoll_create1(EPOLL_CLOEXEC));
    watch(EPOLL_CTL_ADD, calls.listener, NULL, EPOLLIN);
}

void custom_tcp_listen(char *const *environment, bool spans_hosts, endpoint_t *own)
{
    for (size_t i = 0; i < MOST_STRANGERS; i++) {
        calls.strangers[i] = (custom_tcp_socket_t){.fd = CUSTOM_NO_SOCKET};
    }
    reprise_list_init(&calls.timed);
    calls.send_buffer = reprise_number_setting(environment, "btl_tcp_sndbuf", 0, INT_MAX);
    calls.receive_buffer = reprise_number_setting(environment, "btl_tcp_rcvbuf", 0, INT_MAX);
    calls.listener = reprise_listen(&calls.own, environment, spans_hosts);
    set_options(calls.listener, !spans_hosts);
    custom_tcp_watch_afresh();
    CUSTOM_TRACE(INFO, "listens on TCP port %d", ntohs(calls.own.port));
    *own = calls.own;
}

void custom_tcp_stop_listening(void)
{
    if (CUSTOM_NO_SOCKET != calls.listener) {
        dismiss_strangers();
        close_descriptor(&calls.epoll);
        close_descriptor(&calls.listener);
    }
}

custom_tcp_link_t *custom_tcp_link_of(custom_peer_t *peer)
{
    if (NULL == peer->tcp) {
        peer->tcp = reprise_must_have(malloc(sizeof *peer->tcp));
        *peer->tcp = (custom_tcp_link_t){.socket = {.fd = CUSTOM_NO_SOCKET, .peer = peer},
                                         .early_fd = CUSTOM_NO_SOCKET};
        reprise_list_init(&peer->tcp->timed);
    }
    return peer->tcp;
}

/* Milliseconds, of which few count while the program computes: nobody is being waited for then. */
static int64_t tick(void)
{
    const int64_t real = reprise_raw_clock(CLOCK_MONOTONIC) / 1000000;

    calls.clock += (int64_t) reprise_min((size_t) (real - calls.real_clock), LONGEST_TICK_MS);
    calls.real_clock = real;
    return calls.clock;
}

/* With 0 `milliseconds`, the state may last for ever. */
static void enter(custom_tcp_link_t *link, custom_tcp_state_t state, int64_t milliseconds)
{
    const int change = (CUSTOM_TCP_OPEN == state) - (CUSTOM_TCP_OPEN == link->state);

    calls.open_links += (size_t) change;
    calls.open_sum += (uintptr_t) change * (uintptr_t) link;
    link->state = state;
    reprise_list_remove(&link->timed);
    reprise_list_init(&link->timed);
    if (0 != milliseconds) {
        link->deadline = tick() + milliseconds;
        reprise_list_append(&calls.timed, &link->timed);
    }
}

custom_tcp_link_t *custom_tcp_sole_link(void)
{
    return 1 == calls.open_links ? (custom_tcp_link_t *) calls.open_sum : NULL;
}

void custom_tcp_hang_up(custom_tcp_link_t *link)
{
    custom_tcp_reclaim(link);
    close_socket(&link->socket);
    link->is_full = false;
    enter(link, CUSTOM_TCP_IDLE, 0);
}

static const char *reason_of(const custom_tcp_link_t *link)
{
    return 0 == link->error ? "it hung up" : strerror(link->error);
}

void custom_tcp_note_broken(custom_tcp_link_t *link, int error)
{
    custom_tcp_hang_up(link);
    link->error = error;
    enter(link, CUSTOM_TCP_BROKEN, GIVE_UP_MS);
    CUSTOM_TRACE(INFO, "%s: the connection has ended (%s)", custom_peer_label(link->socket.peer),
                 reason_of(link));
}

void custom_tcp_await_room(custom_tcp_link_t *link, bool is_full)
{
    link->is_full = is_full;
    watch(EPOLL_CTL_MOD, link->socket.fd, &link->socket, EPOLLIN | (is_full ? EPOLLOUT : 0));
}

static void open_link(custom_tcp_link_t *link, const char *how)
{
    enter(link, CUSTOM_TCP_OPEN, 0);
    custom_traffic.in_use = true;
    custom_traffic.moved++;
    CUSTOM_TRACE(INFO, "%s: %s over TCP", custom_peer_label(link->socket.peer), how);
}

/* Reads towards `size` bytes of `heard`. Returns 0 once they are there, EAGAIN, or an error. */
static int hear(custom_tcp_socket_t *socket, size_t size)
{
    const ssize_t got = recv(socket->fd, (char *) &socket->heard + socket->heard_size,
                             size - socket->heard_size, 0);
    if (got <= 0) {
        return 0 == got ? ECONNRESET : errno;
    }
    socket->heard_size += (size_t) got;
    return socket->heard_size == size ? 0 : EAGAIN;
}

/* A new socket has room, so this says all or nothing. Returns 0, EAGAIN, or an error. */
static int say(int fd, const void *bytes, size_t size)
{
    return send(fd, bytes, size, MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* Returns 0 also if the socket is still connecting. */
static int greet(custom_tcp_link_t *link)
{
    custom_tcp_greeting_t greeting = {.name = custom_name_of(ompi_proc_local()),
                                      .generation = link->socket.peer->generation};

    memcpy(greeting.secret, link->endpoint.caller_secret, sizeof greeting.secret);
    const int error = say(link->socket.fd, &greeting, sizeof greeting);
    if (0 == error) {
        watch(EPOLL_CTL_MOD, link->socket.fd, &link->socket, EPOLLIN);
        enter(link, CUSTOM_TCP_GREETED, 0);
    }
    return EAGAIN == error ? 0 : error;
}

static int dial(custom_tcp_link_t *link, endpoint_address_t address)
{
    const int fd =
        must(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    link->socket.fd = fd;
    set_options(fd, link->endpoint.host == calls.own.host);
    watch(EPOLL_CTL_ADD, fd, &link->socket, EPOLLOUT);
    enter(link, CUSTOM_TCP_CONNECTING, (int64_t) CONNECT_MS << reprise_min(link->rounds, 3));
    return 0 == connect(fd, &address.any, sizeof address) || EINPROGRESS == errno ? greet(link)
                                                                                  : errno;
}

/* Every address of the peer has failed. */
static void end_round(custom_tcp_link_t *link)
{
    if (0 == link->rounds++) {
        link->failing_since = tick();
    }
    if (0 == link->endpoint.address_count || tick() - link->failing_since > GIVE_UP_MS) {
        reprise_fatal("cannot reach rank %u on TCP port %d (%s). Name a network that joins the "
                      "hosts with --mca btl_tcp_if_include, and open it in the firewall. To choose "
                      "the ports, set btl_tcp_port_min_v4.",
                      link->socket.peer->proc->super.proc_name.vpid, ntohs(link->endpoint.port),
                      reason_of(link));
    }
    link->next_address = 0;
    enter(link, CUSTOM_TCP_PAUSED, PAUSE_MS);
}

/* `error` is what came of the one before. */
static void try_next_address(custom_tcp_link_t *link, int error)
{
    while (0 != error) {
        close_socket(&link->socket);
        link->error = error;
        if (link->next_address == link->endpoint.address_count) {
            end_round(link);
            return;
        }
        error = dial(link, endpoint_address(&link->endpoint, link->next_address++));
    }
}

void custom_tcp_call(custom_tcp_link_t *link)
{
    REPRISE_ASSERT(CUSTOM_TCP_IDLE == link->state);
    if (!link->is_sorted) {
        endpoint_prefer_near_addresses(&link->endpoint);
        link->is_sorted = true;
    }
    link->next_address = 0;
    link->rounds = 0;
    custom_traffic.in_use = true;
    try_next_address(link, ENETUNREACH);
}

static int hear_answer(custom_tcp_link_t *link)
{
    const int error = hear(&link->socket, ENDPOINT_SECRET_SIZE);

    if (0 != error) {
        return EAGAIN == error ? 0 : error;
    }
    if (!endpoint_secrets_match(link->socket.heard.secret, link->endpoint.listener_secret)) {
        return EPROTO;
    }
    /* After a restart, this address is tried first. */
    struct in6_addr *addresses = link->endpoint.addresses;
    const struct in6_addr good = addresses[link->next_address - 1];
    addresses[link->next_address - 1] = addresses[0];
    addresses[0] = good;
    open_link(link, "has answered");
    return 0;
}

static void on_deadline(custom_tcp_link_t *link)
{
    const custom_peer_t *peer = link->socket.peer;

    if (CUSTOM_TCP_BROKEN != link->state) {
        try_next_address(link, CUSTOM_TCP_PAUSED == link->state ? link->error : ETIMEDOUT);
    } else if (0 != link->error || custom_has_pending_sends(peer)) {
        reprise_fatal("lost its connection to rank %u (%s). If that is still running, check the "
                      "network between the two hosts.",
                      peer->proc->super.proc_name.vpid, reason_of(link));
    } else {
        /* The peer may simply have finished. */
        enter(link, CUSTOM_TCP_BROKEN, GIVE_UP_MS);
    }
}

static void check_deadlines(void)
{
    const int64_t now = tick();

    REPRISE_LIST_FOREACH (item, &calls.timed) {
        custom_tcp_link_t *link = REPRISE_CONTAINER_OF(item, custom_tcp_link_t, timed);
        if (now >= link->deadline) {
            on_deadline(link);
        }
    }
}

static bool needs_no_call(const custom_tcp_link_t *link)
{
    return CUSTOM_TCP_OPEN == link->state || CUSTOM_TCP_BROKEN == link->state ||
           (CUSTOM_TCP_GREETED == link->state &&
            custom_name_of(ompi_proc_local()) < custom_name_of(link->socket.peer->proc));
}

void custom_tcp_drop_early_call(custom_tcp_link_t *link)
{
    close_descriptor(&link->early_fd);
    link->early_generation = 0;
}

/* Answers a call of the peer's, keeps it for later, or hangs up. */
static void take_call(custom_peer_t *peer, int fd, uint64_t generation)
{
    custom_tcp_link_t *link = custom_tcp_link_of(peer);

    if (generation > peer->generation && generation >= link->early_generation) {
        custom_tcp_drop_early_call(link);
        link->early_fd = fd;
        link->early_generation = generation;
    } else if (generation != peer->generation || peer->disconnected || needs_no_call(link) ||
               0 != say(fd, calls.own.listener_secret, ENDPOINT_SECRET_SIZE)) {
        (void) close(fd);
    } else {
        custom_tcp_hang_up(link);
        link->socket.fd = fd;
        watch(EPOLL_CTL_ADD, fd, &link->socket, EPOLLIN);
        open_link(link, "has called");
    }
}

void custom_tcp_resume(custom_peer_t *peer)
{
    custom_tcp_link_t *link = peer->tcp;

    if (NULL != link && CUSTOM_NO_SOCKET != link->early_fd) {
        const int fd = link->early_fd;
        const uint64_t generation = link->early_generation;
        link->early_fd = CUSTOM_NO_SOCKET;
        link->early_generation = 0;
        take_call(peer, fd, generation);
    }
}

static void hear_stranger(custom_tcp_socket_t *stranger)
{
    const custom_tcp_greeting_t *greeting = &stranger->heard;
    const int error = hear(stranger, sizeof *greeting);

    if (0 == error && endpoint_secrets_match(greeting->secret, calls.own.caller_secret)) {
        take_call(custom_peer_named(greeting->name), unwatch(stranger), greeting->generation);
    } else if (EAGAIN != error) {
        close_socket(stranger);
    }
}

/* Whoever called may be no rank at all, so a lack of descriptors does not end the job. */
static bool accept_caller(void)
{
    const int fd = accept4(calls.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        custom_tcp_socket_t *stranger = &calls.strangers[calls.next_stranger];
        close_socket(stranger);
        stranger->fd = fd;
        watch(EPOLL_CTL_ADD, fd, stranger, EPOLLIN);
        hear_stranger(stranger);
        calls.next_stranger =
            (calls.next_stranger + (CUSTOM_NO_SOCKET != stranger->fd)) % MOST_STRANGERS;
    } else if (EMFILE == errno || ENFILE == errno) {
        dismiss_strangers();
        if (!calls.has_warned) {
            reprise_warn("has too many open files to accept a connection. If the job stands still, "
                         "raise the limit that `ulimit -n` shows.");
        }
        calls.has_warned = true;
    }
    return fd >= 0;
}

/* Returns the link if it is open, and otherwise handles the event. */
static custom_tcp_link_t *sort_out(custom_tcp_socket_t *socket)
{
    if (NULL == socket) {
        for (int i = 0; i < MOST_STRANGERS / 2 && accept_caller(); i++) {
        }
        return NULL;
    }
    if (CUSTOM_NO_SOCKET == socket->fd) {
        return NULL;
    }
    if (NULL == socket->peer) {
        hear_stranger(socket);
        return NULL;
    }
    custom_tcp_link_t *link = socket->peer->tcp;
    if (CUSTOM_TCP_OPEN == link->state) {
        return link;
    }
    try_next_address(link, CUSTOM_TCP_CONNECTING == link->state ? greet(link) : hear_answer(link));
    return NULL;
}

int custom_tcp_poll(custom_tcp_event_t events[CUSTOM_TCP_MOST_EVENTS])
{
    static struct epoll_event ready[CUSTOM_TCP_MOST_EVENTS];
    const long ready_count =
        RAW(SYS_epoll_pwait, calls.epoll, (long) ready, CUSTOM_TCP_MOST_EVENTS);
    int count = 0;

    for (long i = 0; i < ready_count; i++) {
        custom_tcp_link_t *link = sort_out(ready[i].data.ptr);
        if (NULL != link) {
            events[count++] = (custom_tcp_event_t){link, 0 != (ready[i].events & EPOLLOUT),
                                                   0 != (ready[i].events & ~EPOLLOUT)};
        }
    }
    if (OPAL_UNLIKELY(!reprise_list_is_empty(&calls.timed))) {
        check_deadlines();
    }
    return count;
}
