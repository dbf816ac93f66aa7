/* Copies long payloads into and out of a ring by whichever kind of store is faster just now.
 *
 * Between cores that share a cache, ordinary stores are best. Between cores that do not, each one
 * must first take its line from the reader, and stores that bypass the cache are twice as fast.
 * Unbound ranks move, and a virtual machine's topology says nothing of the host's, so the writer
 * times both kinds every so often. */
#pragma once

#include "ompi/mca/pml/custom/core/ring.h"

/* Below this, memcpy is best. */
enum { CUSTOM_ADAPTIVE_COPY_MIN = 2048 };

/* Starts as zeros. */
typedef struct {
    unsigned copies;
    int score;                /* above 0 while non-temporal stores win the trials */
    uint64_t trial_cost;      /* of ordinary stores, in the trial under way */
    uint64_t prefetched;      /* the position up to which we own the lines */
    size_t prefetch_distance; /* how far ahead of the writer to prefetch */
} custom_adaptive_copy_t;

/* `to` is in the payload area, and so aligned to a cache line. */
void custom_adaptive_copy_write(custom_adaptive_copy_t *copier, void *to, const void *from,
                                size_t size);
void custom_adaptive_copy_read(void *to, const void *from, size_t size);

/* For idle moments: prefetches, for writing, a few of the lines that another message of
 * `prefetch_distance` bytes would take. Returns false when there are no more. */
bool custom_adaptive_copy_prefetch(custom_adaptive_copy_t *copier,
                                   const custom_ring_writer_t *writer);
