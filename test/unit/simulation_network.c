#include "test/unit/simulation_network.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <string.h>

#include "test/unit/simulation_events.h"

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

void network_transmit(void *context, int peer, const void *bytes, size_t length)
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

void network_connect(void *context, int peer)
{
    sim_rank_t *rank = context;

    rank->called += 0 == rank->links[peer].generation;
    schedule((event_t){some_time(rank->sim, SIM_STEP), .handle = on_connected, rank, .peer = peer},
             NULL);
}
