#include "lib/log/payload_hash.h"

/* The library, not the inlined copy that suits short records. Its x86 header redirects the plain
 * name to a version that chooses instructions at run time. */
#ifdef REPRISE_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

/* That version leaves the upper halves of the vector registers in use. Until they are cleared, the
 * program's own SSE arithmetic runs slower. */
static inline uint64_t with_registers_cleared(uint64_t hash)
{
#ifdef REPRISE_XXHASH_DISPATCH
    if (__builtin_cpu_supports("avx")) {
        __asm__ volatile("vzeroupper" : "+r"(hash));
    }
#endif
    return hash;
}

uint64_t payload_hash(const void *data, size_t length)
{
    return with_registers_cleared(XXH3_64bits(data, length));
}

uint64_t payload_hash_seeded(const void *data, size_t length, uint64_t seed)
{
    return with_registers_cleared(XXH3_64bits_withSeed(data, length, seed));
}
