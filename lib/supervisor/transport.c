/* A TCP connection carries control messages from the keeper that opened it, and acknowledgements
 * back. Anyone may connect, so a caller is a stranger until it has given the secret. Strangers get
 * a few descriptors in all, and each new one displaces the oldest. */
#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "lib/net/listener.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

enum { MOST_STRANGERS = 16, NETWORK_SECONDS = 20, GREETING_SECONDS = 60 };

/* How long to keep trying a keeper that cannot be connected to, and one that hangs up. The first is
 * most likely gone because the job is ending, and then this one will soon be ended too. */
enum { UNREACHABLE_SECONDS = 10, HANGING_UP_SECONDS = 120 };
static const double retry_seconds = 0.1;

typedef struct {
    transport_t *transport;
    int peer;
    struct bufferevent *connection;
    struct event *attempt;
    int next_address;
    bool is_authenticated;
    bool was_accepted;      /* Some address took the connection in this round of attempts. */
    uint64_t failing_since; /* The end of the first of the rounds that have failed, or 0. */
} route_t;

struct transport {
    struct event_base *base;
    const protected_rank_t *self;
    endpoint_t *endpoints;
    channel_t channel;
    route_t *routes;
    transport_handler_t *receive;
    void *context;

    struct evbuffer *for_worker;
    struct event *worker_writable;

    struct event *listening, *listen_again;
    struct bufferevent *strangers[MOST_STRANGERS];
    int next_stranger;
};

/* Copies the first message, if it is all there. */
static bool peek_message(struct evbuffer *buffer, control_message_t *message)
{
    return evbuffer_copyout(buffer, message, CONTROL_HEAD_SIZE) == CONTROL_HEAD_SIZE &&
           message->count <= CONTROL_MOST_NUMBERS &&
           evbuffer_copyout(buffer, message, control_size(message)) ==
               (ssize_t) control_size(message);
}

static void flush_to_worker(int fd, short what, void *argument)
{
    transport_t *transport = argument;
    control_message_t message;

    (void) what;
    while (peek_message(transport->for_worker, &message)) {
        if (send(fd, &message, control_size(&message), MSG_DONTWAIT) < 0) {
            (void) event_add(transport->worker_writable, NULL);
            break;
        }
        (void) evbuffer_drain(transport->for_worker, control_size(&message));
    }
    transport->self->page->attention = true;
}

static void deliver(void *argument, const control_message_t *message)
{
    transport_t *transport = argument;

    supervisor_trace(transport->self, TRACE_MESSAGES,
                     "keeper: receives %s %" PRIu64 " from rank %d, incarnation %u",
                     control_kind_name(message->kind), message->value, message->from,
                     message->from_incarnation);
    if (control_is_for_keeper(message)) {
        transport->receive(transport->context, message);
    } else {
        (void) evbuffer_add(transport->for_worker, message, control_size(message));
        flush_to_worker(transport->self->keeper_socket, 0, transport);
    }
}

static struct bufferevent *await_secret(transport_t *transport, int fd,
                                        bufferevent_data_cb on_secret,
                                        bufferevent_event_cb on_event, void *argument)
{
    struct bufferevent *connection =
        reprise_must_have(bufferevent_socket_new(transport->base, fd, BEV_OPT_CLOSE_ON_FREE));

    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* A host may fall silent, and a firewall may forget an idle connection. Neither tells us. */
    socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, NETWORK_SECONDS / 2);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, NETWORK_SECONDS / 4);
    socket_set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, NETWORK_SECONDS * 1000);
    bufferevent_setcb(connection, on_secret, NULL, on_event, argument);
    bufferevent_setwatermark(connection, EV_READ, ENDPOINT_SECRET_SIZE, 0);
    (void) bufferevent_enable(connection, EV_READ);
    return connection;
}

static bool hears_secret(struct bufferevent *connection, const uint8_t *secret)
{
    uint8_t heard[ENDPOINT_SECRET_SIZE];

    bufferevent_setwatermark(connection, EV_READ, 0, 0);
    (void) bufferevent_set_timeouts(connection, NULL, NULL);
    return bufferevent_read(connection, heard, sizeof heard) == sizeof heard &&
           endpoint_secrets_match(heard, secret);
}

static void forget_stranger(transport_t *transport, const struct bufferevent *connection)
{
    for (int i = 0; i < MOST_STRANGERS; i++) {
        if (connection == transport->strangers[i]) {
            transport->strangers[i] = NULL;
        }
    }
}

static void hang_up(struct bufferevent *connection, short what, void *transport)
{
    (void) what;
    if (NULL != connection) {
        forget_stranger(transport, connection);
        bufferevent_free(connection);
    }
}

static void on_messages(struct bufferevent *connection, void *argument)
{
    transport_t *transport = argument;
    struct evbuffer *buffer = bufferevent_get_input(connection);
    control_message_t message;
    uint64_t acknowledgement = 0;

    while (peek_message(buffer, &message)) {
        (void) evbuffer_drain(buffer, control_size(&message));
        if (!channel_receive(&transport->channel, &message, &acknowledgement)) {
            hang_up(connection, 0, transport);
            return;
        }
        if (0 == message.sequence && CONTROL_SAVE_WANTED == message.kind) {
            (void) bufferevent_write(connection, &transport->self->page->save_status,
                                     sizeof(save_status_t));
            return;
        }
    }
    if (0 != acknowledgement) {
        (void) bufferevent_write(connection, &acknowledgement, sizeof acknowledgement);
    }
}

static void on_caller_secret(struct bufferevent *connection, void *argument)
{
    transport_t *transport = argument;
    const endpoint_t *own = &transport->endpoints[transport->self->rank];

    if (!hears_secret(connection, own->caller_secret)) {
        hang_up(connection, 0, transport);
        return;
    }
    forget_stranger(transport, connection);
    (void) bufferevent_write(connection, own->listener_secret, ENDPOINT_SECRET_SIZE);
    bufferevent_setcb(connection, on_messages, NULL, hang_up, transport);
    on_messages(connection, transport);
}

static void dismiss_strangers(transport_t *transport)
{
    for (int i = 0; i < MOST_STRANGERS; i++) {
        hang_up(transport->strangers[i], 0, transport);
    }
}

/* Accepts one caller in each turn of the loop, so that those before it get to be heard. */
static void on_caller(int listener, short what, void *argument)
{
    transport_t *transport = argument;
    const int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void) what;
    if (fd >= 0) {
        struct bufferevent **slot = &transport->strangers[transport->next_stranger];
        transport->next_stranger = (transport->next_stranger + 1) % MOST_STRANGERS;
        hang_up(*slot, 0, transport);
        *slot = await_secret(transport, fd, on_caller_secret, hang_up, transport);
        (void) bufferevent_set_timeouts(*slot, &(struct timeval){.tv_sec = GREETING_SECONDS}, NULL);
    } else if (EMFILE == errno || ENFILE == errno || ENOBUFS == errno || ENOMEM == errno) {
        dismiss_strangers(transport);
        (void) event_del(transport->listening);
        system_set_timer(transport->listen_again, retry_seconds);
    }
}

static void on_listen_again(int fd, short what, void *argument)
{
    const transport_t *transport = argument;

    (void) fd, (void) what;
    (void) event_add(transport->listening, NULL);
}

static void on_route_event(struct bufferevent *connection, short what, void *argument)
{
    route_t *route = argument;
    const bool is_silent = 0 != (what & BEV_EVENT_ERROR) && ECONNRESET != errno && EPIPE != errno;

    if (BEV_EVENT_CONNECTED == what) {
        route->was_accepted = true;
        return;
    }
    bufferevent_free(connection);
    route->connection = NULL;
    if (route->is_authenticated) {
        supervisor_trace(route->transport->self, TRACE_STEPS,
                         "keeper: lost its connection to the keeper of rank %d", route->peer);
        route->is_authenticated = false;
        channel_disconnected(&route->transport->channel, route->peer);
        /* A keeper that is cut off must end its rank before another launch resumes the job. */
        if (is_silent) {
            channel_reopen(&route->transport->channel, route->peer);
        }
    } else {
        system_set_timer(route->attempt, 0);
    }
}

static void on_acknowledgements(struct bufferevent *connection, void *argument)
{
    const route_t *route = argument;
    uint64_t acknowledgement = 0;

    while (evbuffer_get_length(bufferevent_get_input(connection)) >= sizeof acknowledgement) {
        (void) bufferevent_read(connection, &acknowledgement, sizeof acknowledgement);
        channel_acknowledged(&route->transport->channel, route->peer, acknowledgement);
    }
}

static void on_listener_secret(struct bufferevent *connection, void *argument)
{
    route_t *route = argument;

    if (!hears_secret(connection, route->transport->endpoints[route->peer].listener_secret)) {
        on_route_event(connection, BEV_EVENT_ERROR, route);
        return;
    }
    route->is_authenticated = true;
    bufferevent_setcb(connection, on_acknowledgements, NULL, on_route_event, route);
    channel_connected(&route->transport->channel, route->peer);
}

/* Every address of the peer has failed. */
static void end_round(route_t *route)
{
    transport_t *transport = route->transport;
    const uint64_t patience = route->was_accepted ? HANGING_UP_SECONDS : UNREACHABLE_SECONDS;
    const uint64_t now = process_now();

    if (0 == route->failing_since) {
        route->failing_since = now;
    }
    const bool is_hopeless = now - route->failing_since > patience * 1000000;

    /* After the final barrier, a keeper that no longer listens has simply exited. */
    if (page_is_ending(transport->self->page) && (is_hopeless || !route->was_accepted)) {
        channel_abandon(&transport->channel, route->peer);
        return;
    }
    if (is_hopeless) {
        reprise_fatal("cannot reach the keeper of rank %d on TCP port %d. Name a network that "
                      "joins the hosts with --mca btl_tcp_if_include, and open it in the firewall.",
                      route->peer, ntohs(transport->endpoints[route->peer].port));
    }
    route->next_address = 0;
    route->was_accepted = false;
    system_set_timer(route->attempt, retry_seconds);
}

static void try_next_address(int unused, short what, void *argument)
{
    route_t *route = argument;
    const endpoint_t *endpoint = &route->transport->endpoints[route->peer];

    (void) unused, (void) what;
    if (route->next_address == endpoint->address_count) {
        end_round(route);
        return;
    }
    const endpoint_address_t address = endpoint_address(endpoint, route->next_address++);
    const int fd =
        system_must(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0), "make a socket");
    route->connection =
        await_secret(route->transport, fd, on_listener_secret, on_route_event, route);
    /* Only connecting is timed: a keeper may be slow to answer because its rank starts late. */
    (void) bufferevent_set_timeouts(route->connection, NULL,
                                    &(struct timeval){.tv_sec = NETWORK_SECONDS});
    (void) bufferevent_write(route->connection, endpoint->caller_secret, ENDPOINT_SECRET_SIZE);
    if (0 != bufferevent_socket_connect(route->connection, &address.any, sizeof address) &&
        NULL != route->connection) {
        on_route_event(route->connection, BEV_EVENT_ERROR, route);
    }
}

static void open_route(void *argument, int peer)
{
    transport_t *transport = argument;
    route_t *route = &transport->routes[peer];

    if (NULL == route->attempt) {
        route->attempt = reprise_must_have(evtimer_new(transport->base, try_next_address, route));
        endpoint_prefer_near_addresses(&transport->endpoints[peer]);
    }
    *route = (route_t){.transport = transport, .peer = peer, .attempt = route->attempt};
    system_set_timer(route->attempt, 0);
}

static void transmit(void *argument, int peer, const void *bytes, size_t length)
{
    const transport_t *transport = argument;
    (void) bufferevent_write(transport->routes[peer].connection, bytes, length);
}

void transport_send(transport_t *transport, const control_message_t *message)
{
    channel_send(&transport->channel, message);
}

void transport_collect(transport_t *transport)
{
    control_message_t message;
    while (recv(transport->self->keeper_socket, &message, sizeof message, MSG_DONTWAIT) > 0) {
        transport_send(transport, &message);
    }
}

static void on_worker_messages(int fd, short what, void *transport)
{
    (void) fd, (void) what;
    transport_collect(transport);
}

bool transport_is_sending(const transport_t *transport)
{
    return 0 != transport->channel.unacknowledged;
}

transport_t *transport_open(struct event_base *base, const protected_rank_t *self,
                            const keeper_settings_t *settings, transport_handler_t *receive,
                            void *context)
{
    static const channel_ops_t ops = {open_route, transmit, deliver};
    transport_t *transport = reprise_must_have(malloc(sizeof *transport));

    *transport = (transport_t){
        .base = base,
        .self = self,
        .endpoints = settings->endpoints,
        .routes = reprise_must_have(calloc(self->size, sizeof(route_t))),
        .receive = receive,
        .context = context,
        .for_worker = reprise_must_have(evbuffer_new()),
        .worker_writable = reprise_must_have(
            event_new(base, self->keeper_socket, EV_WRITE, flush_to_worker, transport)),
        .listening = system_watch(base, settings->listener, on_caller, transport),
        .listen_again = reprise_must_have(evtimer_new(base, on_listen_again, transport)),
    };
    channel_open(&transport->channel, self->rank, self->size, &ops, transport);
    (void) system_watch(base, self->keeper_socket, on_worker_messages, transport);
    return transport;
}
