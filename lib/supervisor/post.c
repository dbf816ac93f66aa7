#include "lib/supervisor/post.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/supervisor/system.h"

enum { CONNECT_SECONDS = 20, GREETING_SECONDS = 60, GRACE_SECONDS = 10 };

/* A connection carries letters one way, from the keeper that made it. */
typedef struct {
    struct bufferevent *connection;
    struct evbuffer *waiting; /* letters held back until the countersign has come */
    int next_address;
    bool trusted, lost;
} route_t;

static struct {
    struct event_base *base;
    const family_t *family;
    card_t *cards;
    route_t *routes;
    void (*receive)(const letter_t *letter);
    struct evbuffer *for_worker;
    struct event *worker_writable;
} post;

int post_listen(card_t *card, bool spans_hosts)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_addr = {htonl(spans_hosts ? INADDR_ANY : INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int listener = system_must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                     "make a socket");

    system_must(bind(listener, (struct sockaddr *) &address, size), "bind the control socket");
    system_must(listen(listener, SOMAXCONN), "listen on the control socket");
    system_must(getsockname(listener, (struct sockaddr *) &address, &size), "name a socket");

    *card = (card_t){.port = address.sin_port};
    /* Not through the C library, where a recorded run would log the secrets. */
    system_must(syscall(SYS_getrandom, card->password, CARD_SECRET_SIZE, 0), "make a secret");
    system_must(syscall(SYS_getrandom, card->countersign, CARD_SECRET_SIZE, 0), "make a secret");
    return listener;
}

/* Copies the first letter, if it is all there. */
static bool peek_letter(struct evbuffer *letters, letter_t *letter)
{
    return evbuffer_copyout(letters, letter, LETTER_HEAD_SIZE) == LETTER_HEAD_SIZE &&
           letter->count <= LETTER_MOST_NUMBERS &&
           evbuffer_copyout(letters, letter, letter_size(letter)) == (ssize_t) letter_size(letter);
}

static void flush_to_worker(int fd, short what, void *unused)
{
    letter_t letter;

    (void) what, (void) unused;
    while (peek_letter(post.for_worker, &letter)) {
        if (send(fd, &letter, letter_size(&letter), MSG_DONTWAIT) < 0) {
            (void) event_add(post.worker_writable, NULL);
            break;
        }
        (void) evbuffer_drain(post.for_worker, letter_size(&letter));
    }
    post.family->page->attention = true;
}

static void deliver(const letter_t *letter)
{
    if (letter->kind >= LETTER_FIRST_FOR_KEEPER) {
        post.receive(letter);
    } else {
        (void) evbuffer_add(post.for_worker, letter, letter_size(letter));
        flush_to_worker(post.family->keeper_socket, 0, NULL);
    }
}

static void on_letters(struct bufferevent *connection, void *unused)
{
    struct evbuffer *letters = bufferevent_get_input(connection);
    letter_t letter;

    (void) unused;
    while (peek_letter(letters, &letter)) {
        (void) evbuffer_drain(letters, letter_size(&letter));
        if (letter.from >= 0 && letter.from < post.family->size) {
            deliver(&letter);
        }
    }
}

static void on_caller_gone(struct bufferevent *connection, short what, void *unused)
{
    (void) what, (void) unused;
    bufferevent_free(connection);
}

static bool hears_secret(struct bufferevent *connection, const uint8_t *secret)
{
    uint8_t heard[CARD_SECRET_SIZE];

    bufferevent_setwatermark(connection, EV_READ, 0, 0);
    (void) bufferevent_set_timeouts(connection, NULL, NULL);
    return bufferevent_read(connection, heard, sizeof heard) == sizeof heard &&
           card_secrets_match(heard, secret);
}

static void on_password(struct bufferevent *connection, void *unused)
{
    const card_t *own = &post.cards[post.family->rank];

    (void) unused;
    if (!hears_secret(connection, own->password)) {
        bufferevent_free(connection);
        return;
    }
    (void) bufferevent_write(connection, own->countersign, CARD_SECRET_SIZE);
    bufferevent_setcb(connection, on_letters, NULL, on_caller_gone, NULL);
    on_letters(connection, NULL);
}

static struct bufferevent *await_secret(int fd, bufferevent_data_cb on_secret,
                                        bufferevent_event_cb on_event, void *argument)
{
    struct bufferevent *connection =
        reprise_must_have(bufferevent_socket_new(post.base, fd, BEV_OPT_CLOSE_ON_FREE));

    (void) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    bufferevent_setcb(connection, on_secret, NULL, on_event, argument);
    bufferevent_setwatermark(connection, EV_READ, CARD_SECRET_SIZE, 0);
    (void) bufferevent_enable(connection, EV_READ);
    return connection;
}

static void on_caller(struct evconnlistener *listener, int fd, struct sockaddr *address, int size,
                      void *unused)
{
    (void) listener, (void) address, (void) size, (void) unused;
    (void) bufferevent_set_timeouts(await_secret(fd, on_password, on_caller_gone, NULL),
                                    &(struct timeval){.tv_sec = GREETING_SECONDS}, NULL);
}

static int rank_of(const route_t *route)
{
    return (int) (route - post.routes);
}

static void on_grace_over(int fd, short what, void *route)
{
    (void) fd, (void) what;
    if (!post.family->page->released) {
        reprise_fatal("cannot reach the keeper of rank %d on TCP port %d. Name a network that "
                      "joins the hosts with --mca btl_tcp_if_include, and open it in the firewall.",
                      rank_of(route), ntohs(post.cards[rank_of(route)].port));
    }
}

static void on_countersign(struct bufferevent *connection, void *argument);
static void on_route_event(struct bufferevent *connection, short what, void *argument);

static void connect_next_address(route_t *route)
{
    const card_t *card = &post.cards[rank_of(route)];

    if (NULL != route->connection) {
        bufferevent_free(route->connection);
        route->connection = NULL;
    }
    if (route->trusted || route->next_address == card->address_count) {
        /* Most likely the job is ending, and then we will be gone too before long. */
        route->lost = true;
        (void) event_base_once(post.base, -1, EV_TIMEOUT, on_grace_over, route,
                               &(struct timeval){.tv_sec = GRACE_SECONDS});
        return;
    }

    const struct sockaddr_in address = card_address(card, route->next_address++);
    const int fd = system_must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "make a socket");
    route->connection = await_secret(fd, on_countersign, on_route_event, route);
    /* Only connecting is timed: a keeper may be slow to answer because its rank starts late. */
    (void) bufferevent_set_timeouts(route->connection, NULL,
                                    &(struct timeval){.tv_sec = CONNECT_SECONDS});
    (void) bufferevent_write(route->connection, card->password, CARD_SECRET_SIZE);
    if (0 != bufferevent_socket_connect(route->connection, (const struct sockaddr *) &address,
                                        sizeof address)) {
        connect_next_address(route);
    }
}

static void on_route_event(struct bufferevent *connection, short what, void *argument)
{
    (void) connection;
    if (BEV_EVENT_CONNECTED != what) {
        connect_next_address(argument);
    }
}

static void on_countersign(struct bufferevent *connection, void *argument)
{
    route_t *route = argument;

    if (!hears_secret(connection, post.cards[rank_of(route)].countersign)) {
        connect_next_address(route);
        return;
    }
    route->trusted = true;
    /* From here on a broken connection shows when we next write. */
    (void) bufferevent_disable(connection, EV_READ);
    (void) bufferevent_write_buffer(connection, route->waiting);
}

void post_send(const letter_t *letter)
{
    route_t *route = &post.routes[letter->to];

    if (letter->to == post.family->rank) {
        deliver(letter);
    } else if (route->lost) {
        return;
    } else if (route->trusted) {
        (void) bufferevent_write(route->connection, letter, letter_size(letter));
    } else {
        if (NULL == route->waiting) {
            route->waiting = reprise_must_have(evbuffer_new());
            card_prefer_near_addresses(&post.cards[letter->to]);
            connect_next_address(route);
        }
        (void) evbuffer_add(route->waiting, letter, letter_size(letter));
    }
}

void post_collect(void)
{
    letter_t letter;
    while (recv(post.family->keeper_socket, &letter, sizeof letter, MSG_DONTWAIT) > 0) {
        post_send(&letter);
    }
}

static void on_worker_letters(int fd, short what, void *unused)
{
    (void) fd, (void) what, (void) unused;
    post_collect();
}

bool post_is_sending(void)
{
    for (const route_t *route = post.routes; route < post.routes + post.family->size; route++) {
        if (NULL != route->connection &&
            (!route->trusted ||
             0 != evbuffer_get_length(bufferevent_get_output(route->connection)))) {
            return true;
        }
    }
    return false;
}

void post_open(struct event_base *base, const family_t *family, int listener, card_t *cards,
               void (*receive)(const letter_t *letter))
{
    post.base = base;
    post.family = family;
    post.cards = cards;
    post.receive = receive;
    post.routes = reprise_must_have(calloc(family->size, sizeof *post.routes));
    post.for_worker = reprise_must_have(evbuffer_new());
    post.worker_writable =
        reprise_must_have(event_new(base, family->keeper_socket, EV_WRITE, flush_to_worker, NULL));
    (void) system_watch(base, family->keeper_socket, on_worker_letters, NULL);
    (void) reprise_must_have(evconnlistener_new(base, on_caller, NULL, 0, 0, listener));
}
