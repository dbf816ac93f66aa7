#include "ompi/mca/pml/custom/core/match.h"

void custom_match_init(custom_matcher_t *matcher)
{
    matcher->postings = 0;
    matcher->wildcards_used = 0;
    reprise_list_init(&matcher->arrivals);
    custom_index_init(&matcher->posted);
    custom_index_init(&matcher->unexpected);
}

void custom_match_destroy(custom_matcher_t *matcher)
{
    custom_index_destroy(&matcher->posted);
    custom_index_destroy(&matcher->unexpected);
}

/* Those of `patterns`, a bit for each, that can match a message with this key. */
static inline unsigned able_to_match(unsigned patterns, uint64_t key)
{
    return custom_key_tag(key) < 0 ? patterns & 1U << CUSTOM_WILD_SOURCE : patterns;
}

static inline unsigned take_lowest(unsigned *patterns)
{
    const unsigned pattern = (unsigned) __builtin_ctz(*patterns);
    *patterns &= *patterns - 1;
    return pattern;
}

static inline uint64_t widen(uint64_t key, unsigned pattern)
{
    return key | custom_match_key(0 != (pattern & CUSTOM_WILD_SOURCE) ? CUSTOM_ANY : 0,
                                  0 != (pattern & CUSTOM_WILD_TAG) ? CUSTOM_ANY : 0);
}

static void add_under(custom_matcher_t *matcher, custom_unexpected_t *message, unsigned patterns)
{
    const uint64_t key = message->by_pattern[0].key;
    for (patterns = able_to_match(patterns, key); 0 != patterns;) {
        const unsigned pattern = take_lowest(&patterns);
        message->by_pattern[pattern].key = widen(key, pattern);
        custom_index_append(&matcher->unexpected, &message->by_pattern[pattern]);
    }
}

void custom_match_use_wildcard(custom_matcher_t *matcher, unsigned pattern)
{
    matcher->wildcards_used |= 1U << pattern;
    REPRISE_LIST_FOREACH (link, &matcher->arrivals) {
        add_under(matcher, REPRISE_CONTAINER_OF(link, custom_unexpected_t, arrival), 1U << pattern);
    }
}

void custom_match_add_wildcards(custom_matcher_t *matcher, custom_unexpected_t *message)
{
    add_under(matcher, message, matcher->wildcards_used);
}

void custom_match_remove_wildcards(custom_matcher_t *matcher, custom_unexpected_t *message)
{
    unsigned patterns = able_to_match(matcher->wildcards_used, message->by_pattern[0].key);
    while (0 != patterns) {
        custom_index_remove(&matcher->unexpected, &message->by_pattern[take_lowest(&patterns)]);
    }
}

custom_posted_t *custom_match_earliest(const custom_matcher_t *matcher, int source, int tag)
{
    const uint64_t key = custom_match_key(source, tag);
    custom_posted_t *earliest = custom_match_first(matcher, key);

    for (unsigned patterns = able_to_match(matcher->wildcards_used, key); 0 != patterns;) {
        custom_posted_t *receive = custom_match_first(matcher, widen(key, take_lowest(&patterns)));
        if (NULL != receive &&
            (NULL == earliest || receive->posting_number < earliest->posting_number)) {
            earliest = receive;
        }
    }
    return earliest;
}

static custom_posted_t *before(const custom_posted_t *receive)
{
    return REPRISE_CONTAINER_OF(receive->entry.same_key.prev, custom_posted_t, entry.same_key);
}

void custom_match_narrow(custom_matcher_t *matcher, custom_posted_t *receive, int source, int tag)
{
    custom_match_unpost(matcher, receive);
    receive->entry.key = custom_match_prepare(matcher, source, tag);

    custom_index_append(&matcher->posted, &receive->entry);

    /* Those that were posted later move behind it again. Receives are narrowed in the order of
     * their posting, so the search starts from the end. */
    const custom_posted_t *first = custom_match_first(matcher, receive->entry.key);
    custom_posted_t *later = receive;
    while (later != first && before(later)->posting_number > receive->posting_number) {
        later = before(later);
    }
    while (later != receive) {
        custom_posted_t *next = (custom_posted_t *) custom_index_after(&later->entry);
        custom_match_unpost(matcher, later);
        custom_index_append(&matcher->posted, &later->entry);
        later = next;
    }
}
