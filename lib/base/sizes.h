#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

static inline size_t reprise_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t reprise_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t reprise_round_up(size_t size, size_t power_of_two)
{
    return (size + power_of_two - 1) & ~(power_of_two - 1);
}

/* Growing a file past `ulimit -f` would kill the process with SIGXFSZ, and no word of why. */
static inline bool reprise_fits_file_limit(size_t size)
{
    struct rlimit limit;
    return 0 != getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}
