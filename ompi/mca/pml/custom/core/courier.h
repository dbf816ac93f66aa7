/* Copies long payloads into and out of a ring by whichever kind of store is faster just now.
 *
 * Between cores that share a cache, ordinary stores are best. Between cores that do not, each one
 * must first take its line from the reader, and stores that bypass the cache are twice as fast.
 * Unbound ranks move, and a virtual machine's topology says nothing of the host's, so the writer
 * times both kinds every so often. */
#pragma once

#include "ompi/mca/pml/custom/core/ring.h"

/* Below this, memcpy is best. */
enum { CUSTOM_COURIER_MIN = 2048 };

/* Starts as zeros. */
typedef struct {
    unsigned copies;
    int lead;            /* of bypassing stores, in recent trials */
    uint64_t trial_cost; /* of ordinary stores, in the trial under way */
    uint64_t warm;       /* the spill position up to which we own the lines */
    size_t appetite;     /* how far ahead of the writer to own them */
} custom_courier_t;

/* `to` is in the spill area, and so aligned to a cache line. */
void custom_courier_write(custom_courier_t *courier, void *to, const void *from, size_t size);
void custom_courier_read(void *to, const void *from, size_t size);

/* For idle moments: takes over a few of the lines that another message as long as `appetite` would
 * be written to. Returns false when there are no more. */
bool custom_courier_warm(custom_courier_t *courier, const custom_ring_writer_t *writer);
