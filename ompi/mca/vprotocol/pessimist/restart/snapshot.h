/* A snapshot is a dormant fork of the worker. */
#pragma once

#include <stdbool.h>

typedef enum {
    SNAPSHOT_TAKEN,     /* and the one before is gone */
    SNAPSHOT_RESTARTED, /* the same, but this is a new worker, with its files rolled back */
    SNAPSHOT_NOT_TAKEN, /* the one before still stands */
} snapshot_result_t;

/* If one is `needed` and cannot be taken, the user is told why, once. `then_die` injects a fault
 * halfway through. */
snapshot_result_t snapshot_take(bool needed, bool then_die);
