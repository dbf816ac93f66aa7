/* Copies long payloads into and out of a ring by whichever kind of store is faster just now.
 *
 * Between cores that share a cache, ordinary stores are best: by a loop of vectors on some
 * processors, and by memcpy's string instruction on others. Between cores that do not, each one
 * must first take its line from the reader, and stores that bypass the cache are twice as fast.
 * Unbound ranks move, and a virtual machine's topology says nothing of the host's, so the writer
 * times all three every so often. */
#pragma once

#include "ompi/mca/pml/custom/core/ring.h"

enum {
    /* Below this, memcpy is best. */
    CUSTOM_ADAPTIVE_COPY_MIN = 2048,
    /* Anything longer crosses a ring in pieces, so that the reader's copy overlaps the writer's. */
    CUSTOM_LONGEST_WHOLE = 8192,
    CUSTOM_RING_PIECE = 4096,
};

typedef enum {
    CUSTOM_VECTOR_STORES,
    CUSTOM_STRING_STORES,
    CUSTOM_BYPASSING_STORES,
    CUSTOM_KINDS_OF_STORE,
} custom_stores_t;

/* Starts as zeros. */
typedef struct {
    int copies_to_trial;
    uint8_t tried;       /* the custom_stores_t that the trial takes next */
    uint8_t stores;      /* the custom_stores_t in use */
    uint8_t last_winner; /* another takes its place once it has won two trials in a row */
    uint8_t leader;      /* of the trial under way */
    uint64_t leading_cost;
    uint64_t prefetched;      /* the position up to which we own the lines */
    size_t prefetch_distance; /* how far ahead of the writer to prefetch */
} custom_adaptive_copy_t;

/* Whether a message of up to CUSTOM_LONGEST_WHOLE is better sent in pieces too. */
static inline bool custom_adaptive_copy_splits(const custom_adaptive_copy_t *copier, size_t length)
{
    return length > CUSTOM_RING_PIECE && CUSTOM_VECTOR_STORES == copier->stores;
}

/* The best size for the pieces of a message of that length, written with those stores. */
size_t custom_adaptive_copy_piece(custom_stores_t stores, size_t length);

/* `to` is in the ring, and aligned to a cache line if it is in the payload area. */
void custom_adaptive_copy_write(custom_adaptive_copy_t *copier, void *to, const void *from,
                                size_t size);
void custom_adaptive_copy_read(void *to, const void *from, size_t size);

/* For idle moments: prefetches, for writing, a few of the lines that another message of
 * `prefetch_distance` bytes would take. Returns false when there are no more. */
bool custom_adaptive_copy_prefetch(custom_adaptive_copy_t *copier,
                                   const custom_ring_writer_t *writer);
