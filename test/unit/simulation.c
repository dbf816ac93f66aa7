#include "test/unit/simulation.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/report.h"
#include "test/random.h"

/* The two ends of a connection that breaks learn of it at different times. */
typedef struct sim_link {
    uint64_t generation;     /* It changes when the sender loses the connection. */
    uint64_t receiver_end;   /* Whatever would arrive from then on is lost. */
    uint64_t latest_arrival; /* It keeps the messages on one connection in order. */
} sim_link_t;

typedef struct sim_event {
    uint64_t time, order;
    void (*handle)(const struct sim_event *event);
    sim_rank_t *rank;
    sim_action_t *action;
    int peer;
    uint64_t generation, value;
    struct sim_event *next;
    size_t length;
    char message[];
} event_t;

void reprise_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
}

void reprise_fatal(const char *format, ...)
{
    print_error("%s\n", format);
    abort();
}

int sim_random(sim_t *sim, int limit)
{
    return random_below(&sim->random, limit);
}

static uint64_t some_time(sim_t *sim, int ticks)
{
    return sim->now + 1 + sim_random(sim, 0 == sim_random(sim, 16) ? 10 * ticks : ticks);
}

static bool precedes(const event_t *one, const event_t *other)
{
    return one->time != other->time ? one->time < other->time : one->order < other->order;
}

static event_t *copy_event(event_t head, const void *message)
{
    event_t *event = reprise_must_have(malloc(sizeof *event + head.length));

    *event = head;
    if (NULL != message) {
        memcpy(event->message, message, head.length);
    }
    return event;
}

static void schedule(event_t head, const void *message)
{
    sim_t *sim = head.rank->sim;
    event_t *event = copy_event(head, message);
    size_t at = sim->waiting++;

    if (at == sim->capacity) {
        sim->capacity = 2 * at + 64;
        sim->heap = reprise_must_have(reallocarray(sim->heap, sim->capacity, sizeof(event_t *)));
    }
    event->order = sim->scheduled++;
    for (; at > 0 && precedes(event, sim->heap[(at - 1) / 2]); at = (at - 1) / 2) {
        sim->heap[at] = sim->heap[(at - 1) / 2];
    }
    sim->heap[at] = event;
}

static event_t *take_earliest(sim_t *sim)
{
    event_t *earliest = sim->heap[0];
    event_t *last = sim->heap[--sim->waiting];
    size_t at = 0;

    for (size_t child = 1; child < sim->waiting; at = child, child = 2 * at + 1) {
        child += child + 1 < sim->waiting && precedes(sim->heap[child + 1], sim->heap[child]);
        if (precedes(last, sim->heap[child])) {
            break;
        }
        sim->heap[at] = sim->heap[child];
    }
    sim->heap[at] = last;
    return earliest;
}

void sim_run(sim_t *sim)
{
    while (sim->waiting > 0) {
        event_t *event = take_earliest(sim);
        sim->now = event->time;
        event->handle(event);
        free(event);
    }
}

static void on_action(const event_t *event)
{
    event->action(event->rank);
}

static void on_worker_action(const event_t *event)
{
    if (event->rank->is_alive && event->generation == event->rank->self.incarnation) {
        event->action(event->rank);
    }
}

void sim_later(sim_rank_t *rank, int ticks, sim_action_t *action)
{
    schedule((event_t){some_time(rank->sim, ticks), .handle = on_action, rank, action}, NULL);
}

void sim_worker_later(sim_rank_t *rank, int ticks, sim_action_t *action)
{
    schedule((event_t){some_time(rank->sim, ticks), .handle = on_worker_action, rank, action,
                       .generation = rank->self.incarnation},
             NULL);
}

static void on_acknowledgement(const event_t *event)
{
    if (event->generation == event->rank->links[event->peer].generation) {
        channel_acknowledged(&event->rank->channel, event->peer, event->value);
    }
}

static void on_arrival(const event_t *event)
{
    sim_t *sim = event->rank->sim;
    control_message_t message;
    uint64_t acknowledgement = 0;

    memcpy(&message, event->message, event->length);
    assert_true(channel_receive(&sim->ranks[event->peer].channel, &message, &acknowledgement));
    sim->repeated_messages += message.sequence < acknowledgement;
    schedule((event_t){some_time(sim, SIM_STEP), .handle = on_acknowledgement, event->rank,
                       .peer = event->peer, event->generation, acknowledgement},
             NULL);
}

static void transmit(void *context, int peer, const void *bytes, size_t length)
{
    sim_rank_t *rank = context;
    sim_link_t *link = &rank->links[peer];
    const uint64_t time = some_time(rank->sim, SIM_STEP);

    link->latest_arrival = time > link->latest_arrival ? time : link->latest_arrival;
    if (link->latest_arrival < link->receiver_end) {
        schedule((event_t){link->latest_arrival, .handle = on_arrival, rank, .peer = peer,
                           link->generation, .length = length},
                 bytes);
    }
}

static void on_disconnected(const event_t *event)
{
    event->rank->sim->lost_connections++;
    event->rank->links[event->peer].generation++;
    channel_disconnected(&event->rank->channel, event->peer);
}

static void on_connected(const event_t *event)
{
    sim_t *sim = event->rank->sim;
    sim_link_t *link = &event->rank->links[event->peer];

    *link = (sim_link_t){.generation = link->generation, .receiver_end = UINT64_MAX};
    if (0 != sim_random(sim, 4)) {
        link->receiver_end = some_time(sim, 5 * SIM_STEP);
        schedule((event_t){some_time(sim, 5 * SIM_STEP), .handle = on_disconnected, event->rank,
                           .peer = event->peer},
                 NULL);
    }
    channel_connected(&event->rank->channel, event->peer);
}

static void connect_to(void *context, int peer)
{
    sim_rank_t *rank = context;
    schedule((event_t){some_time(rank->sim, SIM_STEP), .handle = on_connected, rank, .peer = peer},
             NULL);
}

static void read_message(sim_rank_t *rank)
{
    event_t *oldest = rank->unread;
    control_message_t message;

    if (NULL != oldest) {
        memcpy(&message, oldest->message, oldest->length);
        rank->unread = oldest->next;
        free(oldest);
        rank->sim->worker->receive(rank, &message);
    }
}

static void deliver(void *context, const control_message_t *message)
{
    sim_rank_t *rank = context;

    if (NULL != rank->gave_up) {
        return;
    }
    if (control_is_for_keeper(message)) {
        protocol_receive(&rank->protocol, message);
        return;
    }
    event_t *item = copy_event((event_t){.length = control_size(message)}, message);
    *(NULL == rank->unread ? &rank->unread : &rank->last_unread->next) = item;
    rank->last_unread = item;
    sim_worker_later(rank, SIM_STEP, read_message);
}

static void send_for_keeper(void *context, const control_message_t *message)
{
    sim_rank_t *rank = context;
    channel_send(&rank->channel, message);
}

static void commit_snapshot(void *context, pid_t snapshot)
{
    sim_rank_t *rank = context;
    rank->committed = snapshot;
}

static void discard_snapshot(void *context, pid_t snapshot)
{
    const sim_rank_t *rank = context;
    assert_int_not_equal(rank->committed, snapshot);
}

static void start_worker(sim_rank_t *rank)
{
    rank->is_alive = true;
    rank->page.worker = 1;
    rank->self.incarnation = rank->page.incarnation;
    for (const event_t *item = rank->unread; NULL != item; item = item->next) {
        sim_worker_later(rank, SIM_STEP, read_message);
    }
    rank->sim->worker->restart(rank);
}

static void restart(void *context, pid_t snapshot)
{
    sim_rank_t *rank = context;

    assert_int_equal(rank->committed, snapshot);
    sim_later(rank, SIM_STEP, start_worker);
}

static void give_up(void *context, const char *reason)
{
    sim_rank_t *rank = context;
    rank->gave_up = reason;
}

void sim_send(sim_rank_t *rank, control_message_t *message)
{
    message->from = rank->self.rank;
    message->from_incarnation = rank->self.incarnation;
    if (rank->is_alive) {
        channel_send(&rank->channel, message);
    }
}

void sim_tell(sim_rank_t *rank, int to, control_kind_t kind, uint64_t value)
{
    control_message_t message = {
        .kind = kind, .to = to, .to_incarnation = rank->self.incarnation, .value = value};
    sim_send(rank, &message);
}

void sim_snapshot(sim_rank_t *rank)
{
    sim_tell(rank, rank->self.rank, CONTROL_SNAPSHOT_READY, rank->committed + 1);
}

static void notice_death(sim_rank_t *rank)
{
    if (NULL == rank->gave_up) {
        protocol_worker_died(&rank->protocol, SIGKILL, true);
    }
}

void sim_kill(sim_rank_t *rank)
{
    if (rank->is_alive) {
        rank->is_alive = false;
        rank->sim->deaths++;
        sim_later(rank, SIM_STEP, notice_death);
    }
}

sim_t *sim_open(int size, uint64_t seed, const sim_worker_t *worker)
{
    static const channel_ops_t channel_ops = {connect_to, transmit, deliver};
    static const protocol_ops_t protocol_ops = {send_for_keeper, commit_snapshot, discard_snapshot,
                                                restart, give_up};
    sim_t *sim = reprise_must_have(malloc(sizeof *sim));

    *sim = (sim_t){.size = size, .worker = worker, .random = seed};
    sim->ranks = reprise_must_have(calloc(size, sizeof *sim->ranks));
    for (int i = 0; i < size; i++) {
        sim_rank_t *rank = &sim->ranks[i];
        rank->sim = sim;
        rank->self = (protected_rank_t){.rank = i, .size = size, .page = &rank->page};
        rank->page.worker = 1;
        rank->is_alive = true;
        rank->links = reprise_must_have(calloc(size, sizeof *rank->links));
        rank->protocol = (protocol_t){
            .self = &rank->self, .ops = &protocol_ops, .context = rank, .most_restarts = UINT_MAX};
        channel_open(&rank->channel, i, size, &channel_ops, rank);
        protocol_start(&rank->protocol);
        sim_snapshot(rank);
    }
    return sim;
}

void sim_close(sim_t *sim)
{
    sim_run(sim);
    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        assert_int_equal(0, rank->channel.unacknowledged);
        assert_null(rank->unread);
        channel_close(&rank->channel);
        free(rank->links);
    }
    free(sim->ranks);
    free(sim->heap);
    free(sim);
}
