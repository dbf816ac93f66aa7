#include "ompi/mca/pml/custom/core/pool.h"

#include <stdlib.h>

enum { FEWEST_RECORDS = 32, MOST_RECORDS = 1024 };

bool custom_pool_grow(custom_pool_t *pool)
{
    const size_t count = reprise_min(FEWEST_RECORDS + pool->capacity / 4, MOST_RECORDS);
    const size_t stride = reprise_round_up(pool->record_size, CUSTOM_CACHE_LINE);

    void **free_records = reallocarray(pool->free, pool->capacity + count, sizeof *free_records);
    if (NULL == free_records) {
        return false;
    }
    pool->free = free_records;

    void **chunk = aligned_alloc(CUSTOM_CACHE_LINE, CUSTOM_CACHE_LINE + count * stride);
    if (NULL == chunk) {
        return false;
    }
    *chunk = pool->chunks;
    pool->chunks = chunk;
    pool->capacity += count;

    char *records = memset((char *) chunk + CUSTOM_CACHE_LINE, 0, count * stride);
    for (size_t i = count; i-- > 0;) {
        if (NULL != pool->construct) {
            pool->construct(records + i * stride);
        }
        custom_pool_give(pool, records + i * stride);
    }
    return true;
}

void custom_pool_destroy(custom_pool_t *pool)
{
    while (NULL != pool->chunks) {
        void **chunk = pool->chunks;
        pool->chunks = *chunk;
        free(chunk);
    }
    free(pool->free);
    *pool = (custom_pool_t){.record_size = pool->record_size, .construct = pool->construct};
}
