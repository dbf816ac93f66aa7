/* Buffers for the data of unexpected messages. malloc would give the pages of each burst back to
 * the kernel, and fetching them again takes ten times as long as the copy.
 *
 * A buffer is rounded up to whole units, so that other lengths can use it again. No sender pays for
 * that slack, so it shares one bound with the buffers that are free. Beyond the bound a buffer is
 * not rounded, and not kept. The byte after the data tells the two kinds apart. */
#pragma once

#include <stdlib.h>

#include "ompi/mca/pml/custom/core/core.h"

enum { CUSTOM_SPARE_UNIT = 4096, CUSTOM_SPARE_SIZES = 16, CUSTOM_MOST_SPARE_BYTES = 8 << 20 };

/* The most that a buffer takes beside its data and its slack: that byte, and malloc's share. */
enum { CUSTOM_SPARE_OVERHEAD = 24 };

/* Starts as zeros. */
typedef struct {
    void *by_units[CUSTOM_SPARE_SIZES + 1]; /* each buffer starts with a pointer to the next */
    size_t bytes;                           /* of those, and the slack of the ones in use */
} custom_spares_t;

/* 0 for a length that is left to malloc. */
static inline size_t custom_spare_units(size_t length)
{
    return length < CUSTOM_SPARE_UNIT || length > CUSTOM_SPARE_SIZES * CUSTOM_SPARE_UNIT
               ? 0
               : (length + CUSTOM_SPARE_UNIT - 1) / CUSTOM_SPARE_UNIT;
}

/* NULL when memory is exhausted. */
static inline void *custom_spares_take(custom_spares_t *spares, size_t length)
{
    const size_t units = custom_spare_units(length);
    if (0 == units) {
        return malloc(length);
    }

    const size_t slack = units * CUSTOM_SPARE_UNIT - length;
    char *buffer = spares->by_units[units];
    bool is_rounded = true;
    if (NULL != buffer) {
        spares->by_units[units] = *(void **) (void *) buffer;
        spares->bytes -= length;
    } else {
        is_rounded = spares->bytes + slack <= CUSTOM_MOST_SPARE_BYTES;
        buffer = malloc(length + (is_rounded ? slack : 1));
        spares->bytes += is_rounded && NULL != buffer ? slack : 0;
    }
    if (0 != slack && NULL != buffer) {
        buffer[length] = (char) is_rounded;
    }
    return buffer;
}

/* `length` is the one that it was taken with. */
static inline void custom_spares_give(custom_spares_t *spares, void *buffer, size_t length)
{
    const size_t units = custom_spare_units(length);
    const size_t slack = units * CUSTOM_SPARE_UNIT - length;

    if (0 == units || (0 != slack && 0 == ((const char *) buffer)[length])) {
        free(buffer);
    } else if (spares->bytes + length > CUSTOM_MOST_SPARE_BYTES) {
        spares->bytes -= slack;
        free(buffer);
    } else {
        *(void **) buffer = spares->by_units[units];
        spares->by_units[units] = buffer;
        spares->bytes += length;
    }
}

static inline void custom_spares_destroy(custom_spares_t *spares)
{
    for (size_t units = 1; units <= CUSTOM_SPARE_SIZES; units++) {
        while (NULL != spares->by_units[units]) {
            free(custom_spares_take(spares, units * CUSTOM_SPARE_UNIT));
        }
    }
}
