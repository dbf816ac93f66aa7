#include "ompi/mca/pml/custom/core/index.h"

#include <stdlib.h>

enum { KEY_BITS = 64, GROWTH_BITS = 2 };

static size_t bucket_count(unsigned shift)
{
    return (size_t) 1 << (KEY_BITS - shift);
}

void custom_index_init(custom_index_t *index)
{
    *index = (custom_index_t){.buckets = index->first_buckets,
                              .shift = KEY_BITS - CUSTOM_INDEX_FIRST_BITS};
    index->key_limit = bucket_count(index->shift) / 2;
}

void custom_index_destroy(custom_index_t *index)
{
    if (index->buckets != index->first_buckets) {
        free(index->buckets);
    }
}

void custom_index_grow(custom_index_t *index)
{
    custom_index_t grown = {.shift = index->shift - GROWTH_BITS};

    index->key_limit <<= GROWTH_BITS;
    grown.buckets = calloc(bucket_count(grown.shift), sizeof(custom_index_entry_t *));
    if (NULL == grown.buckets) {
        return;
    }
    for (size_t i = 0; i < bucket_count(index->shift); i++) {
        custom_index_entry_t *next = NULL;
        for (custom_index_entry_t *entry = index->buckets[i]; NULL != entry; entry = next) {
            custom_index_entry_t **bucket = custom_index_bucket(&grown, entry->key);
            next = entry->next_key;
            custom_index_chain(bucket, entry, *bucket);
        }
    }
    custom_index_destroy(index);
    index->buckets = grown.buckets;
    index->shift = grown.shift;
}

void custom_index_visit(const custom_index_t *index,
                        void (*visit)(custom_index_entry_t *entry, void *argument), void *argument)
{
    for (size_t i = 0; i < bucket_count(index->shift); i++) {
        custom_index_entry_t *next_key = NULL;
        for (custom_index_entry_t *first = index->buckets[i]; NULL != first; first = next_key) {
            custom_index_entry_t *next = first;
            next_key = first->next_key;
            for (bool is_last = false; !is_last;) {
                custom_index_entry_t *entry = next;
                next = custom_index_after(entry);
                is_last = next == first;
                visit(entry, argument);
            }
        }
    }
}
