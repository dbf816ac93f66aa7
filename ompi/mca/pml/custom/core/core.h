/* This directory holds the parts of pml/custom that need no Open MPI header, so that unit tests can
 * run them under the sanitizers without a launcher. Nothing here includes the parent directory.
 *
 * wire.h defines the packets. ring.h carries them through shared memory, and adaptive_copy moves
 * long payloads in and out of a ring. chooser decides between a ring and the kernel's copy. match
 * implements MPI's matching rules on the hash table of index, and pool supplies requests and
 * messages, with spares.h for their data. This header has the memory primitives that they share. */
#pragma once

#include <stddef.h>
#include <string.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"

enum { CUSTOM_CACHE_LINE = 64 };

static inline void custom_prefetch_to_write(const void *line)
{
#if defined(__x86_64__)
    /* The builtin gives only a prefetch to read, unless the whole build is for newer processors. */
    __asm__("prefetchw %0" : : "m"(*(const char *) line));
#else
    __builtin_prefetch(line, 1);
#endif
}

enum { CUSTOM_TINY = 40 };

/* Copies from `chunk` to twice as many bytes, with two moves that may overlap. */
static inline void custom_copy_ends(char *to, const char *from, size_t length, size_t chunk)
{
    memcpy(to, from, chunk);
    memcpy(to + length - chunk, from + length - chunk, chunk);
}

/* Up to CUSTOM_TINY bytes, without a call. */
__attribute__((always_inline)) static inline void custom_copy_tiny(char *to, const char *from,
                                                                   size_t length)
{
    if (__builtin_expect(length - 8 <= 8, true)) {
        custom_copy_ends(to, from, length, 8);
    } else if (length > 16) {
        custom_copy_ends(to, from, length, 16);
        memcpy(to + length / 2 - 4, from + length / 2 - 4, 8);
    } else if (length >= 4) {
        custom_copy_ends(to, from, length, 4);
    } else if (0 != length) {
        custom_copy_ends(to, from, length, 1);
        to[length / 2] = from[length / 2];
    }
}

/* memcpy that is quick for a few words, and accepts NULL with a length of 0. */
static inline void custom_copy(void *to, const void *from, size_t length)
{
    if (length <= CUSTOM_TINY) {
        custom_copy_tiny(to, from, length);
    } else {
        memcpy(to, from, length);
    }
}
