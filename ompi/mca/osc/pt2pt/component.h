/* osc/pt2pt: one-sided communication as messages over any PML. docs/one-sided.md has the design. */
#pragma once

#include "ompi_config.h"

#include <stdbool.h>

#include "ompi/mca/common/reprise/counter.h"

typedef struct {
    bool progress_thread;
    bool blocking_get;
    bool report;
} pt2pt_parameters_t;

typedef struct {
    reprise_counter_t windows;
    reprise_counter_t operations;
    reprise_counter_t messages;
    reprise_counter_t direct_transfers;
    reprise_counter_t layouts_sent;
    reprise_counter_t batches_served;
} pt2pt_counters_t;

extern pt2pt_parameters_t pt2pt_parameters;
extern pt2pt_counters_t pt2pt_counters;
