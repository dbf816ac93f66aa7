/* How libreprise reaches the logger. It looks the service up by name at each call, so a program
 * needs only that small library, whichever Open MPI it runs on and whether or not it is logged. */
#pragma once

#include "lib/base/regions.h"

/* The library and the component may come from different releases: change nothing under this name.
 */
#define CHECKPOINT_SERVICE_NAME "reprise_checkpoint_service_1"

/* Each is the call of that name in reprise.h. */
typedef struct {
    int (*checkpoint)(const regions_t *regions);
    int (*restore)(const regions_t *regions);
    size_t (*saved_size)(int id);
} checkpoint_service_t;
