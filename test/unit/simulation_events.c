#include "test/unit/simulation_events.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/report.h"
#include "test/random.h"

int sim_random(sim_t *sim, int limit)
{
    return random_below(&sim->random, limit);
}

uint64_t some_time(sim_t *sim, int ticks)
{
    return sim->now + 1 + sim_random(sim, 0 == sim_random(sim, 16) ? 10 * ticks : ticks);
}

static bool precedes(const event_t *one, const event_t *other)
{
    return one->time != other->time ? one->time < other->time : one->order < other->order;
}

event_t *copy_event(event_t head, const void *message)
{
    event_t *event = reprise_must_have(malloc(sizeof *event + head.length));

    *event = head;
    if (NULL != message) {
        memcpy(event->message, message, head.length);
    }
    return event;
}

void schedule(event_t head, const void *message)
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
        if (!sim->has_given_up) {
            event->handle(event);
        }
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
