#pragma once

#include "ompi_config.h"
#include "opal/mca/mca.h"

#include "lib/base/export.h"

typedef unsigned long long reprise_counter_t;

/* Publishes `counter` as the MPI_T performance variable FRAMEWORK_COMPONENT_NAME. */
REPRISE_EXPORT void reprise_counter_register(const mca_base_component_t *component,
                                             const char *name, const char *help,
                                             reprise_counter_t *counter);

/* A row of a component's table of counters, which ends with an empty one. */
typedef struct {
    const char *name;
    reprise_counter_t *value;
    const char *help;
} reprise_counter_entry_t;

REPRISE_EXPORT void reprise_counters_register(const mca_base_component_t *component,
                                              const reprise_counter_entry_t *table);

/* Prints them as NAME=VALUE on one line. */
REPRISE_EXPORT void reprise_counters_print(const mca_base_component_t *component,
                                           const reprise_counter_entry_t *table);
