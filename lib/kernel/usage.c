/* Fortran's CPU_TIME calls getrusage, in some programs 40,000 times a second. New pages are most of
 * what the log costs, so the words of its result take seven bits to a byte, lowest first. */
#include <string.h>

#include "lib/kernel/clocks.h"

enum { WORDS = sizeof(struct rusage) / sizeof(uint64_t), HAS_MORE = 0x80 };

_Static_assert(10 * WORDS <= USAGE_LONGEST, "a word takes up to ten bytes");

size_t usage_pack(const struct rusage *usage, uint8_t packed[USAGE_LONGEST])
{
    uint64_t words[WORDS];
    size_t length = 0;

    memcpy(words, usage, sizeof words);
    for (size_t i = 0; i < WORDS; i++) {
        uint64_t word = words[i];
        for (; word >= HAS_MORE; word >>= 7) {
            packed[length++] = (uint8_t) (word | HAS_MORE);
        }
        packed[length++] = (uint8_t) word;
    }
    return length;
}

void usage_unpack(struct rusage *usage, const uint8_t *packed, size_t length)
{
    uint64_t words[WORDS] = {0};
    unsigned shift = 0;

    for (size_t at = 0, i = 0; at < length && i < WORDS; at++) {
        const bool is_last = packed[at] < HAS_MORE;
        words[i] |= (uint64_t) (packed[at] % HAS_MORE) << shift % 64;
        shift = is_last ? 0 : shift + 7;
        i += is_last;
    }
    memcpy(usage, words, sizeof words);
}
