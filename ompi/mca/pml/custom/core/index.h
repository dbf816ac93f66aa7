/* An intrusive hash table of first-in, first-out queues. Only the first entry of each key is in a
 * bucket's chain, so no operation slows down with the length of any queue. */
#pragma once

#include <stdint.h>

#include "lib/base/list.h"

typedef struct custom_index_entry {
    uint64_t key;
    reprise_list_t same_key;             /* a ring without a head, in order of insertion */
    struct custom_index_entry *next_key; /* in the bucket */
    struct custom_index_entry **link;    /* what points here; NULL unless first of its key */
} custom_index_entry_t;

enum { CUSTOM_INDEX_FIRST_BITS = 3 };

typedef struct {
    custom_index_entry_t **buckets;
    unsigned shift; /* 64 less the number of bits in a bucket's index */
    size_t keys, key_limit;
    custom_index_entry_t *first_buckets[1 << CUSTOM_INDEX_FIRST_BITS];
} custom_index_t;

void custom_index_init(custom_index_t *index);
void custom_index_destroy(custom_index_t *index);
/* Without memory to grow, the index only gets slower. */
void custom_index_grow(custom_index_t *index);

static inline custom_index_entry_t **custom_index_bucket(const custom_index_t *index, uint64_t key)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U;
    return &index->buckets[(key * golden_ratio) >> index->shift];
}

static inline custom_index_entry_t *custom_index_first(const custom_index_t *index, uint64_t key)
{
    custom_index_entry_t *entry = *custom_index_bucket(index, key);
    while (NULL != entry && __builtin_expect(entry->key != key, false)) {
        entry = entry->next_key;
    }
    return entry;
}

static inline custom_index_entry_t *custom_index_after(const custom_index_entry_t *entry)
{
    return REPRISE_CONTAINER_OF(entry->same_key.next, custom_index_entry_t, same_key);
}

static inline void custom_index_chain(custom_index_entry_t **link, custom_index_entry_t *entry,
                                      custom_index_entry_t *next_key)
{
    *link = entry;
    entry->link = link;
    entry->next_key = next_key;
    if (NULL != next_key) {
        next_key->link = &entry->next_key;
    }
}

static inline bool custom_index_is_full(const custom_index_t *index)
{
    return __builtin_expect(index->keys >= index->key_limit, false);
}

/* The entry's key is set. The index does not grow. */
static inline void custom_index_insert(custom_index_t *index, custom_index_entry_t *entry)
{
    custom_index_entry_t **bucket = custom_index_bucket(index, entry->key);
    custom_index_entry_t *first = custom_index_first(index, entry->key);

    if (NULL != first) {
        entry->link = NULL;
        reprise_list_append(&first->same_key, &entry->same_key);
        return;
    }
    reprise_list_init(&entry->same_key);
    custom_index_chain(bucket, entry, *bucket);
    index->keys++;
}

static inline void custom_index_append(custom_index_t *index, custom_index_entry_t *entry)
{
    custom_index_insert(index, entry);
    if (custom_index_is_full(index)) {
        custom_index_grow(index);
    }
}

static inline void custom_index_remove(custom_index_t *index, custom_index_entry_t *entry)
{
    if (reprise_list_is_empty(&entry->same_key)) {
        *entry->link = entry->next_key;
        if (NULL != entry->next_key) {
            entry->next_key->link = entry->link;
        }
        index->keys--;
        return;
    }
    if (NULL != entry->link) {
        custom_index_chain(entry->link, custom_index_after(entry), entry->next_key);
    }
    reprise_list_remove(&entry->same_key);
}

/* Visits every entry, in no particular order. The visitor must not change the index, but may free
 * the entries of one that is about to be destroyed. */
void custom_index_visit(const custom_index_t *index,
                        void (*visit)(custom_index_entry_t *entry, void *argument), void *argument);
