/* An image that is open for reading its pages. */
#pragma once

#include "lib/image/manifest.h"

typedef struct {
    image_store_t store;
    image_manifest_t manifest;
    int packs[IMAGE_MOST_PACKS];
    image_buffer_t stored;
    image_progress_t *progress;
} image_reader_t;

/* The reader must be closed even if this fails. */
bool image_reader_open(image_reader_t *reader, const char *directory, uint64_t number,
                       image_progress_t *progress, image_error_t *error);
void image_reader_close(image_reader_t *reader);

/* Verifies some of the manifest's pages, and puts each at its address plus `shift`. With a shift of
 * 0 they go nowhere. */
bool image_reader_load(image_reader_t *reader, const image_page_t *pages, size_t count,
                       intptr_t shift);

/* Whether this host can run the image. check.c has it. */
bool image_check_host(const image_reader_t *reader);
