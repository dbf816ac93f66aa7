#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/sendfile.h>
#include <unistd.h>

/* Copies `length` bytes between two files, or fewer if `from` ends. False, with errno set, if it
 * cannot. The offset of `to` moves. */
static inline bool reprise_copy_bytes(int from, int64_t from_offset, int to, int64_t to_offset,
                                      int64_t length)
{
    ssize_t part = from < 0 || lseek(to, to_offset, SEEK_SET) < 0 ? -1 : 1;

    for (off_t offset = from_offset; length > 0 && part > 0; length -= part > 0 ? part : 0) {
        part = sendfile(to, from, &offset, (size_t) (length < INT_MAX ? length : INT_MAX));
    }
    return part >= 0;
}
