/* The network under the keepers' control channels, whose connections break at random. */
#pragma once

#include "test/unit/simulation.h"

/* The two ends of a connection that breaks learn of it at different times. */
typedef struct sim_link {
    uint64_t generation;     /* It changes when the sender loses the connection. */
    uint64_t receiver_end;   /* Whatever would arrive from then on is lost. */
    uint64_t latest_arrival; /* It keeps the messages on one connection in order. */
} sim_link_t;

/* The `connect` and `transmit` of a channel_ops_t, whose context is a sim_rank_t. */
void network_connect(void *context, int peer);
void network_transmit(void *context, int peer, const void *bytes, size_t length);
