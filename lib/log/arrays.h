/* Arrays for those who read a whole log. A lack of memory ends the process. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "lib/log/error.h"

static inline void *allocate_zeroed(size_t count, size_t size)
{
    return log_must_have(calloc(count + 1, size));
}

/* Makes room for one more item, in an array that has only ever grown by this function. */
static inline void *grow_by_one(void *items, size_t count, size_t size)
{
    const bool is_full = 0 == (count & (count - 1));
    return is_full ? log_must_have(reallocarray(items, 2 * count + 1, size)) : items;
}
