/* The file that says what an image consists of. An image exists once its manifest has its name. */
#pragma once

#include "lib/image/buffer.h"
#include "lib/image/store.h"

/* All zero is an empty one. */
typedef struct {
    image_header_t header;
    image_buffer_t sections[SECTION_COUNT];
    image_buffer_t file; /* If it has been read, the sections are views of this. */
} image_manifest_t;

/* All indices and offsets in one that has been read are in range, and its regions and pages ascend.
 * One that could not be read is empty. */
bool image_manifest_read(image_manifest_t *manifest, const image_store_t *store, uint64_t number);
/* The caller has set the header's number, entry, stack and processor. Adds the size to `written`.
 * Returns -1, or a descriptor for one of the next two, which close it. */
int image_manifest_draft(image_manifest_t *manifest, const image_store_t *store, uint64_t *written);
bool image_manifest_publish(const image_manifest_t *manifest, const image_store_t *store,
                            int draft);
void image_manifest_discard(const image_manifest_t *manifest, const image_store_t *store,
                            int draft);
void image_manifest_free(image_manifest_t *manifest);

size_t image_count(const image_manifest_t *manifest, image_section_t section);

static inline const image_file_t *image_files(const image_manifest_t *manifest)
{
    return manifest->sections[SECTION_FILES].bytes;
}

static inline const image_pack_t *image_packs(const image_manifest_t *manifest)
{
    return manifest->sections[SECTION_PACKS].bytes;
}

static inline const image_region_t *image_regions(const image_manifest_t *manifest)
{
    return manifest->sections[SECTION_REGIONS].bytes;
}

static inline const image_page_t *image_pages(const image_manifest_t *manifest)
{
    return manifest->sections[SECTION_PAGES].bytes;
}

static inline const char *image_path(const image_manifest_t *manifest, size_t file)
{
    return (const char *) manifest->sections[SECTION_PATHS].bytes +
           image_files(manifest)[file].path;
}
