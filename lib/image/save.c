#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/syscall.h"
#include "lib/base/text.h"
#include "lib/image/error.h"
#include "lib/image/files.h"
#include "lib/image/hash.h"
#include "lib/image/pack.h"
#include "lib/image/state.h"

#define PAGEMAP "/proc/self/pagemap"
#define MEMORY "/proc/self/mem"

enum { MOST_COPIED = 64 << 20, ENTRIES_AT_ONCE = 8192 };
/* An old pack never gets the index 0, which is the new pack's. */
enum { NOT_REUSED = -1, NOT_YET_USED = 0 };

/* Which of a region's pages the image holds. */
typedef enum { HOLD_NONE, HOLD_OWN, HOLD_ALL } hold_t;

typedef struct {
    const image_request_t *request;
    image_result_t *result;
    bool is_saved;

    image_store_t store;
    image_maps_t maps;
    image_manifest_t manifest, previous;
    image_buffer_t holds; /* a hold_t for each region */
    image_packer_t packer;

    int pack_indices[IMAGE_MOST_PACKS]; /* in the new manifest, of the previous one's packs */
    size_t previous_page;               /* the first that is not behind us */

    int pagemap, memory;
    image_buffer_t entries, page;
} saver_t;

static bool add(saver_t *saver, image_section_t section, const void *record, size_t size)
{
    return image_buffer_add(&saver->manifest.sections[section], record, size) ||
           image_out_of_memory(saver->store.error);
}

static bool is_intact(const image_store_t *store, const image_pack_t *pack)
{
    uint64_t size = 0;
    int file = image_store_read(store, image_name(IMAGE_PACK_PREFIX, pack->id), &size);
    const bool is_whole = file >= 0 && size == pack->size;

    image_close(&file);
    return is_whole;
}

/* This bounds the chain. A pack is reused only if the previous image needs half of it, so the old
 * packs of an image take at most twice the room of the previous one's pages. */
static void choose_packs(saver_t *saver)
{
    const image_manifest_t *previous = &saver->previous;
    const size_t count = image_count(previous, SECTION_PACKS);
    uint64_t needed[IMAGE_MOST_PACKS] = {0};
    size_t reused = 0;
    size_t least = 0;

    for (size_t i = 0; i < image_count(previous, SECTION_PAGES); i++) {
        needed[image_pages(previous)[i].pack] += image_pages(previous)[i].size;
    }
    for (size_t i = 0; i < count; i++) {
        const image_pack_t *pack = &image_packs(previous)[i];
        const bool is_reused = 2 * needed[i] >= pack->size && is_intact(&saver->store, pack);
        saver->pack_indices[i] = is_reused ? NOT_YET_USED : NOT_REUSED;
        reused += is_reused;
        least = needed[i] < needed[least] ? i : least;
    }
    if (IMAGE_MOST_PACKS == reused) {
        saver->pack_indices[least] = NOT_REUSED;
    }
}

static bool is_code(const image_maps_t *maps, const char *path)
{
    for (size_t i = 0; i < image_maps_count(maps); i++) {
        const image_map_t *map = image_map_at(maps, i);
        if (0 != (map->region.protection & PROT_EXEC) && 0 == strcmp(map->mapping.path, path)) {
            return true;
        }
    }
    return false;
}

/* Data is copied, since the job may change the file later, and another host may have other locales.
 * A shared mapping must go on showing what others write, unless the file is the system's. */
static bool treat_as_usual(const saver_t *saver, const image_map_t *map, image_treatment_t *how)
{
    const image_mapping_t *mapping = &map->mapping;
    struct stat status = {0};

    if (!mapping->is_deleted &&
        0 == RAW(SYS_newfstatat, AT_FDCWD, (long) mapping->path, (long) &status) &&
        !S_ISREG(status.st_mode) && 0 != strcmp(mapping->path, "/dev/zero")) {
        return image_refuse(saver->store.error,
                            "the program has mapped the device %s, whose state cannot be saved. "
                            "Run it without that device.",
                            mapping->path);
    }
    const bool is_data = mapping->is_shared ? 0 == (map->region.flags & REGION_MAY_WRITE) &&
                                                  reprise_starts_with(mapping->path, "/usr/")
                                            : !is_code(&saver->maps, mapping->path);
    *how = is_data && mapping->end - mapping->start <= MOST_COPIED ? IMAGE_COPY : IMAGE_BY_PATH;
    return true;
}

/* For a mapping that is shared, or is of a file. */
static bool plan_backed(saver_t *saver, const image_map_t *map, image_region_t *region,
                        hold_t *hold)
{
    const image_request_t *request = saver->request;
    const bool is_shared = map->mapping.is_shared;
    image_treatment_t how =
        NULL == request->treat ? IMAGE_USUAL : request->treat(&map->mapping, request->context);
    long file = -1;

    if (IMAGE_USUAL == how && !treat_as_usual(saver, map, &how)) {
        return false;
    }
    if (IMAGE_BY_PATH == how && !image_files_add(&saver->manifest, &saver->previous, map, &file)) {
        return image_out_of_memory(saver->store.error);
    }
    if (file >= 0) {
        region->kind = is_shared ? REGION_SHARED_FILE : REGION_FILE;
        region->file = (uint32_t) file;
        region->offset = map->region.offset;
        *hold = is_shared || 0 == map->own_size ? HOLD_NONE : HOLD_OWN;
        return true;
    }
    const bool stays_shared = IMAGE_COPY_SHARED == how || (IMAGE_BY_PATH == how && is_shared);
    region->kind = stays_shared ? REGION_SHARED : REGION_PRIVATE;
    region->flags |= IMAGE_BLANK == how ? REGION_NO_RESERVE : REGION_WAS_FILE;
    *hold = IMAGE_BLANK == how ? HOLD_NONE : HOLD_ALL;
    return true;
}

static bool plan_regions(saver_t *saver)
{
    uint64_t total = 0;

    for (size_t i = 0; i < image_maps_count(&saver->maps); i++) {
        const image_map_t *map = image_map_at(&saver->maps, i);
        image_region_t region = map->region;
        hold_t hold = 0 == map->own_size ? HOLD_NONE : HOLD_OWN;

        region.offset = 0;
        if (map->is_left_out) {
            continue;
        }
        if (REGION_VDSO == region.kind) {
            hold = HOLD_ALL;
        } else if ((0 != map->inode || map->mapping.is_shared) &&
                   !plan_backed(saver, map, &region, &hold)) {
            return false;
        }
        if (!add(saver, SECTION_REGIONS, &region, sizeof region) ||
            !image_buffer_add(&saver->holds, &hold, sizeof hold)) {
            return image_out_of_memory(saver->store.error);
        }
        if (HOLD_NONE != hold) {
            total += HOLD_ALL == hold ? region.end - region.start : map->own_size;
        }
    }
    if (NULL != saver->request->progress) {
        saver->request->progress->done = 0;
        saver->request->progress->total = total;
    }
    return true;
}

/* The previous image's record of the same bytes at the same address, if its pack is reused. */
static const image_page_t *find_unchanged(saver_t *saver, const image_page_t *page)
{
    const image_page_t *pages = image_pages(&saver->previous);
    const size_t count = image_count(&saver->previous, SECTION_PAGES);

    while (saver->previous_page < count && pages[saver->previous_page].address < page->address) {
        saver->previous_page++;
    }
    const image_page_t *old = saver->previous_page < count ? &pages[saver->previous_page] : NULL;
    return NULL != old && old->address == page->address && old->hash == page->hash &&
                   NOT_REUSED != saver->pack_indices[old->pack]
               ? old
               : NULL;
}

static bool is_zero(const char *page)
{
    return 0 == page[0] && 0 == memcmp(page, page + 1, IMAGE_PAGE - 1);
}

/* It works on a copy of the page, as the stack and shared memory change meanwhile. */
static bool save_copy(saver_t *saver, const image_region_t *region, uintptr_t address)
{
    const char *bytes = saver->page.bytes;
    image_progress_t *progress = saver->request->progress;

    if (NULL != progress && progress->done < progress->total) {
        progress->done += IMAGE_PAGE;
    }
    if (REGION_FILE != region->kind && is_zero(bytes)) {
        return true;
    }
    image_page_t page = {.address = address, .hash = XXH3_64bits(bytes, IMAGE_PAGE)};
    const image_page_t *old = find_unchanged(saver, &page);
    if (NULL == old) {
        return image_packer_add(&saver->packer, bytes, &page) &&
               add(saver, SECTION_PAGES, &page, sizeof page);
    }
    int *index = &saver->pack_indices[old->pack];
    if (NOT_YET_USED == *index) {
        *index = (int) image_count(&saver->manifest, SECTION_PACKS);
        if (!add(saver, SECTION_PACKS, &image_packs(&saver->previous)[old->pack],
                 sizeof(image_pack_t))) {
            return false;
        }
    }
    page = *old;
    page.pack = (uint32_t) *index;
    return add(saver, SECTION_PAGES, &page, sizeof page);
}

static const char *path_at(const image_maps_t *maps, uintptr_t address)
{
    const image_map_t *map = image_map_at(maps, 0);

    while (map->region.end <= address) {
        map++;
    }
    return map->mapping.path;
}

/* A page beyond the end of its file would raise SIGBUS if it were read directly, and is left out.
 * A page of a file that another host has deleted is unreadable too, and must fail the save. It is
 * known by being code, or by having a readable page after it. */
static bool save_all_pages(saver_t *saver, const image_region_t *region)
{
    bool has_ended = false;

    for (uintptr_t address = region->start; address < region->end; address += IMAGE_PAGE) {
        const long result = image_read_at(saver->memory, saver->page.bytes, IMAGE_PAGE, address);
        if (0 != result && -EIO != result) {
            return image_proc_failed(MEMORY, result, saver->store.error);
        }
        if (0 == result ? has_ended : 0 != (region->protection & PROT_EXEC)) {
            return image_refuse(saver->store.error,
                                "the program has mapped %s, which can no longer be read. Leave a "
                                "job's program and libraries as they are while it runs.",
                                path_at(&saver->maps, address));
        }
        has_ended = 0 != result;
        if (!has_ended && !save_copy(saver, region, address)) {
            return false;
        }
    }
    return true;
}

static bool is_own_page(uint64_t entry)
{
    enum { GUARD = 58, OF_FILE = 61, SWAPPED = 62, PRESENT = 63 };
    return 0 != ((entry >> PRESENT | entry >> SWAPPED) & 1) &&
           0 == ((entry >> OF_FILE | entry >> GUARD) & 1);
}

static bool save_own_pages(saver_t *saver, const image_region_t *region)
{
    const uint64_t *entries = saver->entries.bytes;
    /* One of the host's pages may be several of the image's. */
    const size_t size = (size_t) getpagesize();

    for (uintptr_t address = region->start; address < region->end;) {
        const size_t count = reprise_min(ENTRIES_AT_ONCE, (region->end - address) / size);
        const long result =
            image_read_at(saver->pagemap, saver->entries.bytes, count * sizeof *entries,
                          address / size * sizeof *entries);
        if (result < 0) {
            return image_proc_failed(PAGEMAP, result, saver->store.error);
        }
        for (size_t i = 0; i < count; i++, address += size) {
            for (size_t at = 0; is_own_page(entries[i]) && at < size; at += IMAGE_PAGE) {
                memcpy(saver->page.bytes, (const void *) (address + at), IMAGE_PAGE);
                if (!save_copy(saver, region, address + at)) {
                    return false;
                }
            }
        }
    }
    return true;
}

static bool save_region(saver_t *saver, const image_region_t *region, hold_t hold)
{
    const long start = (long) region->start;
    const long size = (long) (region->end - region->start);
    const bool is_hidden = 0 == (region->protection & PROT_READ);

    if (HOLD_NONE == hold) {
        return true;
    }
    if (is_hidden && 0 != RAW(SYS_mprotect, start, size, region->protection | PROT_READ)) {
        return image_out_of_memory(saver->store.error);
    }
    const bool is_saved =
        HOLD_ALL == hold ? save_all_pages(saver, region) : save_own_pages(saver, region);
    if (is_hidden) {
        (void) RAW(SYS_mprotect, start, size, region->protection);
    }
    return is_saved;
}

static bool save_pages(saver_t *saver)
{
    image_error_t *error = saver->store.error;
    image_manifest_t *manifest = &saver->manifest;

    saver->pagemap = image_proc_open(PAGEMAP, error);
    saver->memory = image_proc_open(MEMORY, error);
    if (saver->pagemap < 0 || saver->memory < 0 ||
        !image_packer_start(&saver->packer, &saver->store) ||
        !add(saver, SECTION_PACKS, &saver->packer.pack, sizeof(image_pack_t))) {
        return false;
    }
    if (!image_buffer_reserve(&saver->entries, ENTRIES_AT_ONCE * sizeof(uint64_t)) ||
        !image_buffer_reserve(&saver->page, IMAGE_PAGE)) {
        return image_out_of_memory(error);
    }
    for (size_t i = 0; i < image_count(manifest, SECTION_REGIONS); i++) {
        if (!save_region(saver, &image_regions(manifest)[i],
                         ((const hold_t *) saver->holds.bytes)[i])) {
            return false;
        }
    }
    *(image_pack_t *) manifest->sections[SECTION_PACKS].bytes = saver->packer.pack;
    return image_packer_flush(&saver->packer);
}

static bool write_image(saver_t *saver)
{
    const image_request_t *request = saver->request;
    image_result_t *result = saver->result;

    if (request->label_size > IMAGE_MOST_LABEL) {
        return image_refuse(&result->error, "an image's label may have at most %d bytes.",
                            IMAGE_MOST_LABEL);
    }
    if (!image_store_make(&saver->store, request->directory, &result->error)) {
        return false;
    }
    if (request->has_previous &&
        image_manifest_read(&saver->previous, &saver->store, request->previous)) {
        choose_packs(saver);
    }
    if (!add(saver, SECTION_LABEL, request->label, request->label_size) ||
        !image_maps_read(&saver->maps, &result->error) || !plan_regions(saver) ||
        !save_pages(saver)) {
        return false;
    }
    result->held = IMAGE_PAGE * image_count(&saver->manifest, SECTION_PAGES);
    result->written = saver->packer.pack.size;
    /* The draft is written while the disk is still busy with the pack. */
    const int draft = image_manifest_draft(&saver->manifest, &saver->store, &result->written);
    if (draft >= 0 && !image_packer_finish(&saver->packer)) {
        image_manifest_discard(&saver->manifest, &saver->store, draft);
        return false;
    }
    return draft >= 0 && image_manifest_publish(&saver->manifest, &saver->store, draft);
}

static void save(void *argument, uintptr_t entry, uintptr_t stack)
{
    saver_t *saver = argument;
    image_progress_t *progress = saver->request->progress;

    saver->manifest.header = (image_header_t){.number = saver->request->number,
                                              .entry = entry,
                                              .stack = stack,
                                              .processor = image_processor()};
    saver->store.directory = saver->pagemap = saver->memory = -1;
    saver->is_saved = write_image(saver);
    if (saver->is_saved && NULL != progress) {
        progress->done = progress->total;
    }
    image_packer_end(&saver->packer, saver->is_saved);
    image_close(&saver->pagemap);
    image_close(&saver->memory);
    image_close(&saver->store.directory);
    image_maps_free(&saver->maps);
    image_manifest_free(&saver->manifest);
    image_manifest_free(&saver->previous);
    image_buffer_free(&saver->holds);
    image_buffer_free(&saver->entries);
    image_buffer_free(&saver->page);
}

image_outcome_t image_save(const image_request_t *request, image_result_t *result)
{
    saver_t saver = {.request = request, .result = result};
    image_state_t state;
    const int program_errno = errno;

    *result = (image_result_t){0};
    if (!image_state_save(&state, &result->error)) {
        return IMAGE_FAILED;
    }
    const image_handover_t *handover = image_call_resumably(save, &saver);
    errno = program_errno;
    if (NULL == handover) {
        result->error.fault = saver.is_saved ? 0 : IMAGE_REFUSED;
        return saver.is_saved ? IMAGE_SAVED : IMAGE_FAILED;
    }
    /* The image has `saver` and `result` as they were at some point of the save. */
    *result = (image_result_t){.message = handover->message};
    (void) RAW(SYS_munmap, (long) handover->scaffold.address, (long) handover->scaffold.size);
    image_state_restore(&state);
    return IMAGE_RESTORED;
}
