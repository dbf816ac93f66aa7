/* MPI's matching rules for one communicator, at a cost that does not depend on queue depth.
 *
 * A receive has one of four patterns: each of source and tag is named or a wildcard. It is queued
 * under its own (source, tag), so a message looks at no more than four queues, and takes the head
 * with the lowest posting number. An unexpected message is queued under every pattern that would
 * match it, so a receive looks at one. Wildcard patterns cost nothing until they are first used.
 *
 * Negative tags are Open MPI's own, and the tag wildcard does not match them. */
#pragma once

#include "ompi/mca/pml/custom/core/core.h"
#include "ompi/mca/pml/custom/core/index.h"

enum { CUSTOM_ANY = -1 };

/* A pattern is a set of these. */
enum { CUSTOM_WILD_SOURCE = 1, CUSTOM_WILD_TAG = 2, CUSTOM_PATTERNS = 4 };

typedef struct {
    custom_index_entry_t entry;
    uint64_t posting_number;
} custom_posted_t;

typedef struct {
    reprise_list_t arrival;
    custom_index_entry_t by_pattern[CUSTOM_PATTERNS];
} custom_unexpected_t;

typedef struct {
    uint64_t postings;
    unsigned wildcards_used; /* a bit for each wildcard pattern seen so far */
    reprise_list_t arrivals;
    custom_index_t posted, unexpected;
} custom_matcher_t;

void custom_match_init(custom_matcher_t *matcher);
void custom_match_destroy(custom_matcher_t *matcher);

/* Gives a posted receive a narrower key, and keeps its place in the order of posting. */
void custom_match_narrow(custom_matcher_t *matcher, custom_posted_t *receive, int source, int tag);

/* The slow halves of the inline functions below. */
void custom_match_use_wildcard(custom_matcher_t *matcher, unsigned pattern);
custom_posted_t *custom_match_earliest(const custom_matcher_t *matcher, int source, int tag);
void custom_match_add_wildcards(custom_matcher_t *matcher, custom_unexpected_t *message);
void custom_match_remove_wildcards(custom_matcher_t *matcher, custom_unexpected_t *message);

static inline uint64_t custom_match_key(int source, int tag)
{
    return (uint64_t) (uint32_t) tag << 32 | (uint32_t) source;
}

static inline int custom_key_source(uint64_t key)
{
    return (int32_t) (uint32_t) key;
}

static inline int custom_key_tag(uint64_t key)
{
    return (int32_t) (uint32_t) (key >> 32);
}

static inline unsigned custom_key_pattern(uint64_t key)
{
    return (CUSTOM_ANY == custom_key_source(key) ? CUSTOM_WILD_SOURCE : 0) |
           (CUSTOM_ANY == custom_key_tag(key) ? CUSTOM_WILD_TAG : 0);
}

/* Called with a receive's or probe's source and tag, at any time before its key is used. */
static inline uint64_t custom_match_prepare(custom_matcher_t *matcher, int source, int tag)
{
    const uint64_t key = custom_match_key(source, tag);
    if ((source | tag) < 0) {
        const unsigned pattern = custom_key_pattern(key);
        if (0 != pattern && 0 == (matcher->wildcards_used & 1U << pattern)) {
            custom_match_use_wildcard(matcher, pattern);
        }
    }
    return key;
}

/* The earliest unexpected message that a receive with this key matches, or NULL. */
static inline custom_unexpected_t *custom_match_find(const custom_matcher_t *matcher, uint64_t key)
{
    if (0 == matcher->unexpected.keys) {
        return NULL;
    }
    custom_index_entry_t *entry = custom_index_first(&matcher->unexpected, key);
    if (NULL == entry) {
        return NULL;
    }
    return REPRISE_CONTAINER_OF(entry - custom_key_pattern(key), custom_unexpected_t, by_pattern);
}

static inline void custom_match_add(custom_matcher_t *matcher, custom_unexpected_t *message,
                                    int source, int tag)
{
    message->by_pattern[0].key = custom_match_key(source, tag);
    custom_index_append(&matcher->unexpected, &message->by_pattern[0]);
    reprise_list_append(&matcher->arrivals, &message->arrival);
    if (0 != matcher->wildcards_used) {
        custom_match_add_wildcards(matcher, message);
    }
}

static inline void custom_match_remove(custom_matcher_t *matcher, custom_unexpected_t *message)
{
    custom_index_remove(&matcher->unexpected, &message->by_pattern[0]);
    reprise_list_remove(&message->arrival);
    if (0 != matcher->wildcards_used) {
        custom_match_remove_wildcards(matcher, message);
    }
}

/* The receive's key is set, and matches no unexpected message. */
static inline void custom_match_post(custom_matcher_t *matcher, custom_posted_t *receive)
{
    REPRISE_ASSERT(NULL == custom_match_find(matcher, receive->entry.key));
    receive->posting_number = matcher->postings++;
    custom_index_append(&matcher->posted, &receive->entry);
}

/* Whether a receive with this source and tag needs nothing but custom_match_post_plain. */
static inline bool custom_match_is_plain(const custom_matcher_t *matcher, int source, int tag)
{
    return CUSTOM_ANY != source && CUSTOM_ANY != tag && 0 == matcher->unexpected.keys &&
           !custom_index_is_full(&matcher->posted);
}

/* As custom_match_post, but it calls no function. */
static inline void custom_match_post_plain(custom_matcher_t *matcher, custom_posted_t *receive)
{
    receive->posting_number = matcher->postings++;
    custom_index_insert(&matcher->posted, &receive->entry);
}

static inline void custom_match_unpost(custom_matcher_t *matcher, custom_posted_t *receive)
{
    custom_index_remove(&matcher->posted, &receive->entry);
}

static inline custom_posted_t *custom_match_first(const custom_matcher_t *matcher, uint64_t key)
{
    _Static_assert(0 == offsetof(custom_posted_t, entry), "NULL must convert to NULL");
    return (custom_posted_t *) custom_index_first(&matcher->posted, key);
}

/* Removes and returns the earliest posted receive that matches a message, or returns NULL. */
static inline custom_posted_t *custom_match_take(custom_matcher_t *matcher, int source, int tag)
{
    custom_posted_t *receive = __builtin_expect(0 == matcher->wildcards_used, true)
                                   ? custom_match_first(matcher, custom_match_key(source, tag))
                                   : custom_match_earliest(matcher, source, tag);
    if (NULL != receive) {
        custom_match_unpost(matcher, receive);
    }
    return receive;
}
