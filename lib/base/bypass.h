/* A copy whose stores bypass the cache, for data that this core will not read again. */
#pragma once

#include <stddef.h>
#include <string.h>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

/* `to` is aligned to a cache line. */
static inline void reprise_copy_bypassing(char *to, const char *from, size_t size)
{
    size_t done = 0;
#if defined(__x86_64__)
    enum { LINE = 64 };
    for (; done + LINE <= size; done += LINE) {
#pragma GCC unroll 4
        for (size_t part = 0; part < LINE / sizeof(__m128i); part++) {
            _mm_stream_si128((__m128i *) (to + done) + part,
                             _mm_loadu_si128((const __m128i *) (from + done) + part));
        }
    }
    /* Without this, a later release would not order those stores. */
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}
