/* The envoy is a child that is this rank's client of the launcher, for a rank that is restored from
 * an image. It serves the socket of lib/supervisor/exchange.h until the rank ends. */
#pragma once

#include "lib/image/image.h"

typedef struct {
    int32_t rank, size;
    int32_t node_ranks; /* how many the launch has on this host */
} launch_place_t;

typedef struct {
    int socket;
    launch_place_t place;
    image_progress_t *progress; /* Rank 0's envoy shows this on the terminal. */
} envoy_t;

envoy_t envoy_start(void);

/* Returns every rank's `size` bytes, which the caller frees. */
void *envoy_gather(const envoy_t *envoy, const void *own, uint32_t size);
