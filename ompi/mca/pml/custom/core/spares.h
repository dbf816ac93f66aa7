/* Buffers for the data of unexpected messages. malloc would give the pages of each burst back to
 * the kernel, and fetching them again takes ten times as long as the copy. */
#pragma once

#include <stdlib.h>

#include "ompi/mca/pml/custom/core/core.h"

enum { CUSTOM_SPARE_UNIT = 4096, CUSTOM_SPARE_SIZES = 16, CUSTOM_MOST_SPARE_BYTES = 8 << 20 };

/* Starts as zeros. */
typedef struct {
    void *by_units[CUSTOM_SPARE_SIZES + 1]; /* each buffer starts with a pointer to the next */
    size_t bytes;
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
    void **buffer = (void **) spares->by_units[units];

    if (NULL == buffer) {
        return malloc(0 == units ? length : units * CUSTOM_SPARE_UNIT);
    }
    spares->by_units[units] = *buffer;
    spares->bytes -= units * CUSTOM_SPARE_UNIT;
    return (void *) buffer;
}

/* `length` is the one that it was taken with. */
static inline void custom_spares_give(custom_spares_t *spares, void *buffer, size_t length)
{
    const size_t units = custom_spare_units(length);

    if (0 == units || spares->bytes + units * CUSTOM_SPARE_UNIT > CUSTOM_MOST_SPARE_BYTES) {
        free(buffer);
        return;
    }
    *(void **) buffer = spares->by_units[units];
    spares->by_units[units] = buffer;
    spares->bytes += units * CUSTOM_SPARE_UNIT;
}

static inline void custom_spares_destroy(custom_spares_t *spares)
{
    for (size_t units = 1; units <= CUSTOM_SPARE_SIZES; units++) {
        while (NULL != spares->by_units[units]) {
            free(custom_spares_take(spares, units * CUSTOM_SPARE_UNIT));
        }
    }
}
