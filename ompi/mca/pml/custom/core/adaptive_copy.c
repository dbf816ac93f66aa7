#include "ompi/mca/pml/custom/core/adaptive_copy.h"

#include "lib/base/bypass.h"

enum { COPIES_PER_TRIAL = 61, GREATEST_SCORE = 2, LINES_PER_PREFETCH = 4 };

#if defined(__x86_64__)

#include <x86intrin.h>

enum { LONGEST_CACHED_PIECE = 8192 };

/* memcpy would use `rep movsb` here, which is slow on lines that another core holds. */
__attribute__((target("avx2"))) static void copy_lines_wide(char *to, const char *from, size_t size)
{
    for (size_t i = 0; i < size; i += CUSTOM_CACHE_LINE) {
        const __m256i low = _mm256_loadu_si256((const __m256i *) (from + i));
        const __m256i high = _mm256_loadu_si256((const __m256i *) (from + i) + 1);
        _mm256_storeu_si256((__m256i *) (to + i), low);
        _mm256_storeu_si256((__m256i *) (to + i) + 1, high);
    }
}

static void copy_ordinary(char *to, const char *from, size_t size)
{
    const size_t lines = __builtin_cpu_supports("avx2") ? size - size % CUSTOM_CACHE_LINE : 0;
    if (0 != lines) {
        copy_lines_wide(to, from, lines);
    }
    custom_copy(to + lines, from + lines, size - lines);
}

/* In cycles for each KiB. */
static uint64_t cost_of(void (*copy)(char *, const char *, size_t), void *to, const void *from,
                        size_t size)
{
    _mm_mfence();
    const uint64_t start = __rdtsc();
    copy(to, from, size);
    _mm_mfence();
    return (__rdtsc() - start) * 1024 / size;
}

void custom_adaptive_copy_write(custom_adaptive_copy_t *copier, void *to, const void *from,
                                size_t size)
{
    const unsigned phase = copier->copies++ % COPIES_PER_TRIAL;

    if (COPIES_PER_TRIAL - 2 == phase) {
        copier->trial_cost = cost_of(copy_ordinary, to, from, size);
    } else if (COPIES_PER_TRIAL - 1 == phase) {
        /* Bypassing must win clearly, since it also sends the reader to memory. */
        const bool won =
            4 * copier->trial_cost > 5 * cost_of(reprise_copy_bypassing, to, from, size);
        if (won ? copier->score < GREATEST_SCORE : copier->score > -GREATEST_SCORE) {
            copier->score += won ? 1 : -1;
        }
    } else if (copier->score > 0) {
        reprise_copy_bypassing(to, from, size);
    } else {
        copy_ordinary(to, from, size);
    }
}

void custom_adaptive_copy_read(void *to, const void *from, size_t size)
{
    /* A long piece belongs to a message that is unlikely to be in the cache, and there `rep movsb`
     * is faster: it does not read the lines that it overwrites. */
    if (size > LONGEST_CACHED_PIECE) {
        memcpy(to, from, size);
    } else {
        copy_ordinary(to, from, size);
    }
}

#else

void custom_adaptive_copy_write(custom_adaptive_copy_t *copier, void *to, const void *from,
                                size_t size)
{
    (void) copier;
    memcpy(to, from, size);
}

void custom_adaptive_copy_read(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}

#endif

bool custom_adaptive_copy_prefetch(custom_adaptive_copy_t *copier,
                                   const custom_ring_writer_t *writer)
{
    const uint64_t end =
        reprise_min(writer->payload_next + copier->prefetch_distance, writer->payload_limit);
    /* Prefetched lines would make ordinary stores look better than they are. */
    const bool trial_is_near = copier->copies % COPIES_PER_TRIAL >= COPIES_PER_TRIAL - 10;

    if (copier->score > 0 || trial_is_near) {
        return false;
    }
    if (copier->prefetched < writer->payload_next) {
        copier->prefetched = writer->payload_next;
    }
    for (int line = 0; line < LINES_PER_PREFETCH && copier->prefetched < end; line++) {
        custom_prefetch_to_write(writer->ring->payload_area +
                                 (copier->prefetched & (writer->payload_area_size - 1)));
        copier->prefetched += CUSTOM_CACHE_LINE;
    }
    return copier->prefetched < end;
}
