/* Writes a pack: the pages that one save has found changed. No later save changes it. */
#pragma once

#include "lib/image/store.h"
#include "lib/image/syncer.h"

typedef struct {
    const image_store_t *store;
    image_pack_t pack; /* Its size includes the pending bytes. */
    int file;
    image_buffer_t pending, compressor;
    uint64_t page_count;
    image_syncer_t syncer;
    /* Moving averages for a page: the time to compress it, and the bytes that this saves. */
    double compress_nanoseconds, compress_gain;
} image_packer_t;

bool image_packer_start(image_packer_t *packer, const image_store_t *store);
/* Sets the page's offset and size. */
bool image_packer_add(image_packer_t *packer, const void *bytes, image_page_t *page);
/* After the last page. */
bool image_packer_flush(image_packer_t *packer);
/* Returns once all is synced. */
bool image_packer_finish(image_packer_t *packer);
/* May also be called on a packer that is all zero. Deletes the pack unless it `is_kept`. */
void image_packer_end(image_packer_t *packer, bool is_kept);
