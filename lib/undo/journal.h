/* A journal is a directory. docs/log-format.md specifies its files. KEY is a hash of a path.
 *
 *     KEY               an entry_t
 *     KEY.N             a block_header_t, and the old bytes of block N
 *     activity-BOOT-*   activity_t's of one worker, up to the first that is all zeros
 *     link-KEY          a hard link to a file that has lost a name; KEY is a hash of its inode
 *     unlinked-KEY      that file's time of modification, if the link could not be made
 *     effect            a phrase for something that cannot be taken back */
#pragma once

#include <limits.h>
#include <string.h>
#include <sys/types.h>

#include "lib/log/format.h"
#include "lib/undo/undo.h"

/* This exists while files are being put back. */
#define IN_USE_PATH UNDO_DIRECTORY "/in-use"
#define ALIVE_PATH UNDO_DIRECTORY "/alive"
/* By checkpoint and rank. It is deleted like that checkpoint's journal, but outlasts going back. */
#define OPEN_FILES_PATH UNDO_DIRECTORY "/%u-0.open-%d"
#define ACTIVITY_PREFIX "activity-"
#define LINK_PREFIX "link-"
#define UNLINKED_PREFIX "unlinked-"
#define EFFECT_NAME "effect"
/* What is set aside under the second name may be someone else's, and is never deleted. */
#define ASIDE_PREFIX "set-aside-"
#define KEPT_PREFIX "kept-"

enum { BLOCK = 1 << 20, KEY_DIGITS = 32 };

/* A state is stamped after it is read and before it is changed. So of those that were kept under a
 * file's several names, the one with the lowest `kept_at` has no changes. */
typedef struct {
    int64_t kept_at;
} block_header_t;

typedef struct {
    uint32_t mode;  /* 0 if there was no such name */
    uint32_t names; /* how many hard links an ordinary file had */
    int64_t size;
    inode_t inode; /* of an ordinary file */
    int64_t kept_at;
    struct timespec modified;
    char texts[2 * PATH_MAX]; /* the path, and then a link's target; the file ends after them */
} entry_t;

/* Of a time in which a file changes with no note of when. */
enum { SPELL_NONE, SPELL_ENDED, SPELL_LASTS };

/* The kernel stamps a file by a clock that moves in ticks. */
enum { LOCAL_SLACK_NS = 20000000 };

/* A worker's changes to an inode with no pause longer than that between them. */
typedef struct {
    int64_t began, ended; /* 0 if there is none */
    /* The file's times as it began. They are 0 if it was empty, and UNSEEN if they would not tell.
     */
    int64_t found_modified, found_touched;
    int64_t left_modified; /* as a server gave it at the end, or 0 */
} burst_t;

enum { UNSEEN = -1 };

typedef struct {
    XXH128_hash_t key;
    int64_t changed_at; /* in nanoseconds since 1970; 0 until the first change */
    int64_t appended;
    int64_t appending; /* may have been appended too */
    /* No file is smaller than the least of all ranks, or larger than the most with all appends. */
    int64_t least_size, most_size;
    int32_t rank;
    uint8_t has_rewritten, has_unlinked;
    uint8_t call;    /* a spell: a call that has not returned */
    uint8_t mapping; /* a spell: a shared mapping */
    burst_t burst;   /* the latest; each earlier one has an activity to itself */
} activity_t;

static inline activity_t no_activity(XXH128_hash_t key)
{
    return (activity_t){.key = key, .least_size = INT64_MAX};
}

static inline int64_t least_of(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

static inline int64_t most_of(int64_t one, int64_t other)
{
    return one > other ? one : other;
}

static inline XXH128_hash_t key_of(const char *path)
{
    return XXH3_128bits(path, strlen(path));
}

static inline XXH128_hash_t key_of_inode(inode_t inode)
{
    return XXH3_128bits_withSeed(&inode, sizeof inode, 1);
}

/* For structures that begin with a key. */
static inline int compare_keys(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(XXH128_hash_t));
}

static inline char *journal_path(const char *directory, undo_interval_t interval)
{
    return log_format(UNDO_DIRECTORY "/%u-%u", directory, interval.checkpoint,
                      interval.program_checkpoint);
}

static inline char *own_journal_path(const char *directory, unsigned checkpoint, int rank)
{
    return log_format(UNDO_DIRECTORY "/%u.rank-%d", directory, checkpoint, rank);
}

static inline char *keyed_path(const char *journal, const char *prefix, XXH128_hash_t key)
{
    return log_format("%s/%s%016lx%016lx", journal, prefix, key.high64, key.low64);
}

static inline char *entry_path(const char *journal, XXH128_hash_t key)
{
    return keyed_path(journal, "", key);
}

/* What follows the key in the name of an entry or a block, or NULL for another name. */
static inline const char *after_key(const char *name)
{
    return KEY_DIGITS == strspn(name, "0123456789abcdef") ? name + KEY_DIGITS : NULL;
}

static inline int64_t block_count(int64_t size)
{
    return (size + BLOCK - 1) / BLOCK;
}

static inline bool is_same_inode(inode_t one, inode_t other)
{
    return one.number == other.number && one.birth == other.birth;
}

/* Whether a file gets its times from this host, as it is changed. An empty path stands for the
 * descriptor. */
bool is_on_local_disk(int fd, const char *path);

/* The shared journals since that place, oldest first. The caller frees the list. */
size_t journal_list(const char *directory, undo_interval_t since, undo_interval_t **intervals);

/* Deletes all ranks' own journals, which serve only the launch that wrote them. */
void tidy_own_journals(const char *directory);

/* False, with errno set, if it cannot be read. */
bool entry_read(const char *path, entry_t *entry);

/* Whether a later journal's block could add nothing to the journal that has this entry. */
bool entry_covers_block(const char *path, int64_t block);
