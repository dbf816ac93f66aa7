/* Writes a pack: the pages that one save has found changed. No later save changes it. */
#pragma once

#include "lib/image/buffer.h"
#include "lib/image/store.h"

typedef struct {
    const image_store_t *store;
    image_pack_t pack; /* Its size includes the pending bytes. */
    int file;
    image_buffer_t pending, compressor;
    uint64_t page_count;
    uint64_t settled; /* The bytes before this offset have reached the disk. */

    /* Moving averages. */
    double disk_nanoseconds;     /* that a byte has kept us waiting */
    double compress_nanoseconds; /* for a page */
    double compress_gain;        /* in bytes, for a page */
} image_packer_t;

bool image_packer_start(image_packer_t *packer, const image_store_t *store);
/* Sets the page's offset and size. */
bool image_packer_add(image_packer_t *packer, const void *bytes, image_page_t *page);
/* Returns once all is synced. */
bool image_packer_finish(image_packer_t *packer);
/* May also be called on a packer that is all zero. Deletes the pack unless it `is_kept`. */
void image_packer_end(image_packer_t *packer, bool is_kept);
