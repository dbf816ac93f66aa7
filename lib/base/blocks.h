/* Copies between evenly spaced blocks. Addresses are integers, because with MPI_BOTTOM the base is
 * 0 and the offsets are not. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uintptr_t address;
    ptrdiff_t stride;
} reprise_blocks_t;

__attribute__((always_inline)) static inline void
reprise_blocks_copy_each(reprise_blocks_t to, reprise_blocks_t from, size_t length, size_t count)
{
#pragma GCC unroll 4
    for (; 0 != count; count--) {
        memcpy((void *) to.address, (const void *) from.address, length);
        to.address += (uintptr_t) to.stride;
        from.address += (uintptr_t) from.stride;
    }
}

/* A constant length turns each memcpy into a single move. */
static inline void reprise_blocks_copy(reprise_blocks_t to, reprise_blocks_t from, size_t length,
                                       size_t count)
{
    switch (length) {
    case 4:
        reprise_blocks_copy_each(to, from, 4, count);
        break;
    case 8:
        reprise_blocks_copy_each(to, from, 8, count);
        break;
    case 16:
        reprise_blocks_copy_each(to, from, 16, count);
        break;
    default:
        reprise_blocks_copy_each(to, from, length, count);
    }
}
