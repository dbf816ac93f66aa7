#include "ompi/mca/pml/custom/core/adaptive_copy.h"

#include "lib/base/bypass.h"

/* A trial costs as much as several copies, so they are rarer while each confirms the choice. */
enum { COPIES_PER_TRIAL = 61, COPIES_PER_SETTLED_TRIAL = 487, LINES_PER_PREFETCH = 4 };

#if defined(__x86_64__)

#include <x86intrin.h>

/* So many copies before a trial go without prefetching. */
enum { COPIES_UNAIDED = 7, LONGEST_CACHED_PIECE = 8192 };

/* memcpy would use `rep movsb`, which some processors are slow at on lines that another core holds.
 */
__attribute__((target("avx2"))) static void copy_lines_wide(char *to, const char *from, size_t size)
{
    for (size_t i = 0; i < size; i += CUSTOM_CACHE_LINE) {
        const __m256i low = _mm256_loadu_si256((const __m256i *) (from + i));
        const __m256i high = _mm256_loadu_si256((const __m256i *) (from + i) + 1);
        _mm256_storeu_si256((__m256i *) (to + i), low);
        _mm256_storeu_si256((__m256i *) (to + i) + 1, high);
    }
}

static void copy_by_vectors(char *to, const char *from, size_t size)
{
    const size_t lines = __builtin_cpu_supports("avx2") ? size - size % CUSTOM_CACHE_LINE : 0;
    if (0 != lines) {
        copy_lines_wide(to, from, lines);
    }
    custom_copy(to + lines, from + lines, size - lines);
}

static void copy_by_string(char *to, const char *from, size_t size)
{
    memcpy(to, from, size);
}

/* The handicaps are in eighths. A trial's fences hide that one string instruction overlaps the
 * next, and bypassing also sends the reader to memory. */
static const struct {
    void (*copy)(char *to, const char *from, size_t size);
    unsigned handicap;
} kinds[CUSTOM_KINDS_OF_STORE] = {
    [CUSTOM_VECTOR_STORES] = {copy_by_vectors, 8},
    [CUSTOM_STRING_STORES] = {copy_by_string, 7},
    [CUSTOM_BYPASSING_STORES] = {reprise_copy_bypassing, 10},
};

static void try_stores(custom_adaptive_copy_t *copier, custom_stores_t stores, void *to,
                       const void *from, size_t size)
{
    _mm_mfence();
    const uint64_t start = __rdtsc();
    kinds[stores].copy(to, from, size);
    _mm_mfence();
    const uint64_t cost = (__rdtsc() - start) * 1024 / size * kinds[stores].handicap;

    if (CUSTOM_VECTOR_STORES == stores || cost < copier->leading_cost) {
        copier->leader = stores;
        copier->leading_cost = cost;
    }
    if (CUSTOM_KINDS_OF_STORE - 1 == stores) {
        const bool is_settled =
            copier->leader == copier->stores && copier->leader == copier->last_winner;
        copier->copies_to_trial = is_settled ? COPIES_PER_SETTLED_TRIAL : COPIES_PER_TRIAL;
        copier->stores = copier->leader == copier->last_winner ? copier->leader : copier->stores;
        copier->last_winner = copier->leader;
    }
}

void custom_adaptive_copy_write(custom_adaptive_copy_t *copier, void *to, const void *from,
                                size_t size)
{
    if (size < CUSTOM_ADAPTIVE_COPY_MIN) {
        memcpy(to, from, size);
        return;
    }
    if (0 == copier->copies_to_trial) {
        try_stores(copier, copier->tried, to, from, size);
        copier->tried = (copier->tried + 1) % CUSTOM_KINDS_OF_STORE;
    } else {
        copier->copies_to_trial--;
        kinds[copier->stores].copy(to, from, size);
    }
}

void custom_adaptive_copy_read(void *to, const void *from, size_t size)
{
    /* A long piece belongs to a message that is unlikely to be in the cache, and there `rep movsb`
     * is faster: it does not read the lines that it overwrites. */
    if (size > LONGEST_CACHED_PIECE) {
        memcpy(to, from, size);
    } else {
        copy_by_vectors(to, from, size);
    }
}

#else

enum { COPIES_UNAIDED = 0 };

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

/* A long message has about 16 pieces. Stores other than vectors are slow to start or to end, and
 * want fewer. */
size_t custom_adaptive_copy_piece(custom_stores_t stores, size_t length)
{
    enum { PIECES = 16, FEWEST_PIECES = 2, LONG_PIECE = 16 << 10 };
    const size_t least = CUSTOM_VECTOR_STORES == stores
                             ? CUSTOM_RING_PIECE
                             : reprise_min(length / FEWEST_PIECES, LONG_PIECE);

    return reprise_round_up(reprise_max(length / PIECES + 1, least), CUSTOM_RING_PIECE);
}

bool custom_adaptive_copy_prefetch(custom_adaptive_copy_t *copier,
                                   const custom_ring_writer_t *writer)
{
    const uint64_t end =
        reprise_min(writer->payload_next + copier->prefetch_distance, writer->payload_limit);
    /* Prefetched lines would make ordinary stores look better than they are. */
    const bool trial_is_near = copier->copies_to_trial < COPIES_UNAIDED;

    if (CUSTOM_VECTOR_STORES != copier->stores || trial_is_near) {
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
