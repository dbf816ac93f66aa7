/* The simulation's clock, and the events that wait for their time. */
#pragma once

#include "test/unit/simulation.h"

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

/* Mostly within that many ticks from now, and sometimes ten times as late. */
uint64_t some_time(sim_t *sim, int ticks);

/* `message` has head.length bytes, or is NULL. The caller frees the copy. */
event_t *copy_event(event_t head, const void *message);

/* Events of one time are handled in the order in which they were scheduled. */
void schedule(event_t head, const void *message);
