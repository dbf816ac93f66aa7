/* Records of one size, reused last in, first out. A record keeps its contents while it is free, so
 * it is constructed only once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ompi/mca/pml/custom/core/core.h"

/* What each record takes: whole cache lines, and its place in `free`. */
#define CUSTOM_POOL_FOOTPRINT(record_size)                                                         \
    (((record_size) + CUSTOM_CACHE_LINE - 1) / CUSTOM_CACHE_LINE * CUSTOM_CACHE_LINE +             \
     sizeof(void *))

typedef struct {
    void **free;
    size_t free_count;
    size_t record_size;
    void (*construct)(void *record); /* may be NULL; records start as zeros */
    size_t capacity;
    void *chunks; /* each starts with a pointer to the one before */
} custom_pool_t;

bool custom_pool_grow(custom_pool_t *pool);
/* Frees every record, taken or not. The pool may be used again. */
void custom_pool_destroy(custom_pool_t *pool);

static inline bool custom_pool_is_empty(const custom_pool_t *pool)
{
    return __builtin_expect(0 == pool->free_count, false);
}

/* NULL when memory is exhausted. */
static inline void *custom_pool_take(custom_pool_t *pool)
{
    if (custom_pool_is_empty(pool) && !custom_pool_grow(pool)) {
        return NULL;
    }
    void *record = pool->free[--pool->free_count];
    if (NULL == record) {
        __builtin_unreachable(); /* spares the caller its test */
    }
    return record;
}

static inline void custom_pool_give(custom_pool_t *pool, void *record)
{
    pool->free[pool->free_count++] = record;
}
