#include "lib/image/manifest.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "lib/base/processor.h"
#include "lib/base/sizes.h"
#include "lib/base/syscall.h"
#include "lib/image/error.h"
#include "lib/image/hash.h"
#include "lib/image/machine.h"

static const size_t record_sizes[SECTION_COUNT] = {
    [SECTION_LABEL] = 1,
    [SECTION_PATHS] = 1,
    [SECTION_FILES] = sizeof(image_file_t),
    [SECTION_PACKS] = sizeof(image_pack_t),
    [SECTION_REGIONS] = sizeof(image_region_t),
    [SECTION_PAGES] = sizeof(image_page_t),
};

size_t image_count(const image_manifest_t *manifest, image_section_t section)
{
    return manifest->sections[section].size / record_sizes[section];
}

static size_t padded(size_t size)
{
    return reprise_round_up(size, sizeof(uint64_t));
}

static bool find_sections(image_manifest_t *manifest, size_t end)
{
    size_t at = sizeof manifest->header;

    for (int i = 0; i < SECTION_COUNT; i++) {
        const size_t size = manifest->header.sizes[i];
        if (at > end || size > end - at || 0 != size % record_sizes[i]) {
            return false;
        }
        manifest->sections[i] = (image_buffer_t){(char *) manifest->file.bytes + at, size, 0};
        at += padded(size);
    }
    return at == end && image_count(manifest, SECTION_LABEL) <= IMAGE_MOST_LABEL &&
           image_count(manifest, SECTION_PACKS) <= IMAGE_MOST_PACKS;
}

static bool has_sound_files(const image_manifest_t *manifest)
{
    const image_buffer_t *paths = &manifest->sections[SECTION_PATHS];

    for (size_t i = 0; i < image_count(manifest, SECTION_FILES); i++) {
        if (image_files(manifest)[i].path >= paths->size) {
            return false;
        }
    }
    return 0 == paths->size || '\0' == ((const char *) paths->bytes)[paths->size - 1];
}

static bool is_sound_page(const image_manifest_t *manifest, const image_page_t *page)
{
    return 0 == page->address % IMAGE_PAGE && page->pack < image_count(manifest, SECTION_PACKS) &&
           page->size <= IMAGE_PAGE && page->offset <= image_packs(manifest)[page->pack].size &&
           page->size <= image_packs(manifest)[page->pack].size - page->offset;
}

static bool has_sound_regions(const image_manifest_t *manifest)
{
    const image_page_t *page = image_pages(manifest);
    const image_page_t *last_page = page + image_count(manifest, SECTION_PAGES);
    uint64_t passed = 0;

    for (size_t i = 0; i < image_count(manifest, SECTION_REGIONS); i++) {
        const image_region_t *region = &image_regions(manifest)[i];
        if (region->start < passed || region->end <= region->start ||
            0 != (region->start | region->end) % IMAGE_PAGE || region->kind >= REGION_KIND_COUNT ||
            (image_region_has_file(region) &&
             region->file >= image_count(manifest, SECTION_FILES))) {
            return false;
        }
        for (passed = region->start; page < last_page && page->address < region->end; page++) {
            if (page->address < passed || REGION_SHARED_FILE == region->kind ||
                !is_sound_page(manifest, page)) {
                return false;
            }
            passed = page->address + IMAGE_PAGE;
        }
        passed = region->end;
    }
    return page == last_page;
}

/* Every version begins with the magic and its number, and ends with the checksum. So a damaged
 * manifest is never taken for one of a later release. */
static bool parse(image_manifest_t *manifest, const image_store_t *store, uint64_t number)
{
    const image_name_t name = image_name(IMAGE_MANIFEST_PREFIX, number);
    const char *bytes = manifest->file.bytes;
    image_header_t *header = &manifest->header;
    uint64_t checksum = 0;

    if (manifest->file.size < sizeof *header + sizeof checksum) {
        return image_cannot_read(store->error, store->path, name.text, -ENODATA);
    }
    const size_t end = manifest->file.size - sizeof checksum;
    memcpy(header, bytes, sizeof *header);
    memcpy(&checksum, bytes + end, sizeof checksum);
    if (XXH3_64bits(bytes, end) != checksum ||
        0 != memcmp(header->magic, IMAGE_MAGIC, sizeof header->magic)) {
        return image_damaged(store->error, store->path, name.text, "fails its checksum");
    }
    if (header->version > IMAGE_VERSION) {
        return image_refuse(store->error,
                            "%s/%s has format %u, and this Reprise reads formats up to %d. Use the "
                            "release that saved it, or a later one.",
                            store->path, name.text, header->version, IMAGE_VERSION);
    }
    if (number != header->number) {
        return image_damaged(store->error, store->path, name.text, "is of another checkpoint");
    }
    return (find_sections(manifest, end) && has_sound_files(manifest) &&
            has_sound_regions(manifest)) ||
           image_damaged(store->error, store->path, name.text, "contradicts itself");
}

bool image_manifest_read(image_manifest_t *manifest, const image_store_t *store, uint64_t number)
{
    const image_name_t name = image_name(IMAGE_MANIFEST_PREFIX, number);
    uint64_t size = 0;
    int file = image_store_read(store, name, &size);

    *manifest = (image_manifest_t){0};
    if (file < 0) {
        return false;
    }
    const long result = image_buffer_reserve(&manifest->file, size)
                            ? image_read_at(file, manifest->file.bytes, size, 0)
                            : -ENOMEM;
    image_close(&file);
    manifest->file.size = size;
    const bool is_read = result < 0
                             ? image_cannot_read(store->error, store->path, name.text, result)
                             : parse(manifest, store, number);
    if (!is_read) {
        image_manifest_free(manifest);
    }
    return is_read;
}

/* A buffer is zero beyond its size, which serves as the padding. */
static long write_parts(const image_manifest_t *manifest, int file, uint64_t *written)
{
    XXH3_state_t hash;
    long result = image_write(file, &manifest->header, sizeof manifest->header);

    XXH3_INITSTATE(&hash);
    (void) XXH3_64bits_reset(&hash);
    (void) XXH3_64bits_update(&hash, &manifest->header, sizeof manifest->header);
    for (int i = 0; 0 == result && i < SECTION_COUNT; i++) {
        const image_buffer_t *section = &manifest->sections[i];
        (void) XXH3_64bits_update(&hash, section->bytes, padded(section->size));
        result = image_write(file, section->bytes, padded(section->size));
        *written += padded(section->size);
    }
    const uint64_t checksum = XXH3_64bits_digest(&hash);
    *written += sizeof manifest->header + sizeof checksum;
    return result < 0 ? result : image_write(file, &checksum, sizeof checksum);
}

/* Like the new pack, the draft has a name that no other save has used. */
static image_name_t draft_of(const image_manifest_t *manifest)
{
    return image_name(IMAGE_DRAFT_PREFIX, image_packs(manifest)[0].id);
}

int image_manifest_draft(image_manifest_t *manifest, const image_store_t *store, uint64_t *written)
{
    image_header_t *header = &manifest->header;
    int file = image_store_create(store, draft_of(manifest));

    memcpy(header->magic, IMAGE_MAGIC, sizeof header->magic);
    header->version = IMAGE_VERSION;
    header->machine = REPRISE_PROCESSOR;
    for (int i = 0; i < SECTION_COUNT; i++) {
        header->sizes[i] = manifest->sections[i].size;
    }
    const long result = file < 0 ? 0 : write_parts(manifest, file, written);
    if (result < 0) {
        (void) image_cannot_write(store->error, store->path, draft_of(manifest).text, result);
        image_manifest_discard(manifest, store, file);
        return -1;
    }
    return file;
}

void image_manifest_discard(const image_manifest_t *manifest, const image_store_t *store, int draft)
{
    image_close(&draft);
    image_store_remove(store, draft_of(manifest));
}

static bool rename_draft(const image_store_t *store, image_name_t draft, image_name_t name)
{
    const long result =
        RAW(SYS_renameat, store->directory, (long) draft.text, store->directory, (long) name.text);

    if (result < 0) {
        return image_cannot_write(store->error, store->path, name.text, result);
    }
    if (!image_store_sync(store)) {
        image_store_remove(store, name);
        return false;
    }
    return true;
}

/* The names of the directory and of the pack must be on disk before the manifest's is. */
bool image_manifest_publish(const image_manifest_t *manifest, const image_store_t *store, int draft)
{
    if (image_store_finish(store, draft_of(manifest), draft) && image_store_sync_parent(store) &&
        image_store_sync(store) &&
        rename_draft(store, draft_of(manifest),
                     image_name(IMAGE_MANIFEST_PREFIX, manifest->header.number))) {
        return true;
    }
    image_manifest_discard(manifest, store, -1);
    return false;
}

void image_manifest_free(image_manifest_t *manifest)
{
    for (int i = 0; i < SECTION_COUNT; i++) {
        image_buffer_free(&manifest->sections[i]);
    }
    image_buffer_free(&manifest->file);
}
