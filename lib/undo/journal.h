/* A journal is a directory. Its files last only as long as the job, so they are no part of the
 * log's format. KEY is a hash of a path.
 *
 *     KEY             an entry_t
 *     KEY.N           the old bytes of block N
 *     activity-*      activity_t's of one worker, up to the first that is all zeros */
#pragma once

#include <limits.h>
#include <string.h>
#include <sys/types.h>

#include "lib/log/format.h"
#include "lib/undo/undo.h"

#define UNDO_DIRECTORY "%s/reprise-undo"
#define ACTIVITY_PREFIX "activity-"

enum { BLOCK = 1 << 20, KEY_DIGITS = 32 };

typedef struct {
    uint32_t mode; /* 0 if there was no such name */
    int64_t size;
    uint64_t inode;
    struct timespec modified;
    char texts[2 * PATH_MAX]; /* the path, and then a link's target; the file ends after them */
} entry_t;

typedef struct {
    XXH128_hash_t key;
    int64_t changed_at; /* in nanoseconds since 1970; INT64_MAX during a change */
    int64_t appended;
    int64_t appending; /* may have been appended too */
    int64_t has_rewritten;
} activity_t;

static inline XXH128_hash_t key_of(const char *path)
{
    return XXH3_128bits(path, strlen(path));
}

static inline char *journal_path(const char *directory, unsigned checkpoint, int rank)
{
    return UNDO_SHARED == rank
               ? log_format(UNDO_DIRECTORY "/%u", directory, checkpoint)
               : log_format(UNDO_DIRECTORY "/%u.rank-%d", directory, checkpoint, rank);
}

static inline char *entry_path(const char *journal, XXH128_hash_t key)
{
    return log_format("%s/%016lx%016lx", journal, key.high64, key.low64);
}

static inline int64_t block_count(int64_t size)
{
    return (size + BLOCK - 1) / BLOCK;
}

/* False, with errno set, if it cannot be read. */
bool entry_read(const char *path, entry_t *entry);

/* Copies up to `length` bytes, and stops early at the end of the source. */
bool journal_copy(int from, int64_t from_offset, int to, int64_t to_offset, int64_t length);
