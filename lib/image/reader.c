#include "lib/image/reader.h"

#include <errno.h>
#include <lz4.h>
#include <string.h>
#include <sys/syscall.h>

#include "lib/base/syscall.h"
#include "lib/image/error.h"
#include "lib/image/hash.h"

enum { MOST_READ = 256 << 10, POPULATE_WRITE = 23 /* an advice that older headers lack */ };

static image_name_t pack_name(const image_reader_t *reader, size_t pack)
{
    return image_name(IMAGE_PACK_PREFIX, image_packs(&reader->manifest)[pack].id);
}

bool image_reader_open(image_reader_t *reader, const char *directory, uint64_t number,
                       image_progress_t *progress, image_error_t *error)
{
    const image_manifest_t *manifest = &reader->manifest;

    *reader = (image_reader_t){.progress = progress};
    memset(reader->packs, -1, sizeof reader->packs);
    if (!image_store_open(&reader->store, directory, error) ||
        !image_manifest_read(&reader->manifest, &reader->store, number)) {
        return false;
    }
    for (size_t i = 0; i < image_count(manifest, SECTION_PACKS); i++) {
        uint64_t size = 0;
        reader->packs[i] = image_store_read(&reader->store, pack_name(reader, i), &size);
        if (reader->packs[i] < 0) {
            return false;
        }
        if (size < image_packs(manifest)[i].size) {
            return image_cannot_read(error, directory, pack_name(reader, i).text, -ENODATA);
        }
    }
    if (NULL != progress) {
        progress->done = 0;
        progress->total = IMAGE_PAGE * image_count(manifest, SECTION_PAGES);
    }
    return image_buffer_reserve(&reader->stored, MOST_READ + IMAGE_PAGE) ||
           image_out_of_memory(error);
}

void image_reader_close(image_reader_t *reader)
{
    for (int i = 0; i < IMAGE_MOST_PACKS; i++) {
        image_close(&reader->packs[i]);
    }
    image_close(&reader->store.directory);
    image_manifest_free(&reader->manifest);
    image_buffer_free(&reader->stored);
}

/* How many of the pages follow one another both in a pack and in memory, for one read. */
static size_t run_length(const image_page_t *pages, size_t count)
{
    size_t length = 1;

    while (length < count && length < MOST_READ / IMAGE_PAGE && pages[length].pack == pages->pack &&
           pages[length].address == pages->address + length * IMAGE_PAGE &&
           pages[length].offset == pages[length - 1].offset + pages[length - 1].size) {
        length++;
    }
    return length;
}

static bool unpack(const image_page_t *page, const char *stored, char *target)
{
    if (IMAGE_PAGE == page->size) {
        memcpy(target, stored, IMAGE_PAGE);
    } else if (IMAGE_PAGE != LZ4_decompress_safe(stored, target, (int) page->size, IMAGE_PAGE)) {
        return false;
    }
    return page->hash == XXH3_64bits(target, IMAGE_PAGE);
}

static bool load_run(image_reader_t *reader, const image_page_t *pages, size_t count,
                     intptr_t shift)
{
    const image_store_t *store = &reader->store;
    const image_page_t *last = &pages[count - 1];
    char *stored = reader->stored.bytes;
    const long result = image_read_at(reader->packs[pages->pack], stored,
                                      last->offset + last->size - pages->offset, pages->offset);

    if (result < 0) {
        return image_cannot_read(store->error, store->path, pack_name(reader, pages->pack).text,
                                 result);
    }
    if (0 != shift && count > 1) {
        /* One call costs less than a fault for each page. */
        (void) RAW(SYS_madvise, (long) pages->address + shift, (long) count * IMAGE_PAGE,
                   POPULATE_WRITE);
    }
    for (const image_page_t *page = pages; page <= last; page++) {
        char *target = 0 == shift ? stored + MOST_READ : (char *) (page->address + shift);
        if (!unpack(page, stored + (page->offset - pages->offset), target)) {
            return image_damaged(store->error, store->path, pack_name(reader, page->pack).text,
                                 "fails its checksum");
        }
    }
    return true;
}

bool image_reader_load(image_reader_t *reader, const image_page_t *pages, size_t count,
                       intptr_t shift)
{
    for (size_t done = 0; done < count;) {
        const size_t length = run_length(pages + done, count - done);
        if (!load_run(reader, pages + done, length, shift)) {
            return false;
        }
        done += length;
        if (NULL != reader->progress) {
            reader->progress->done += length * IMAGE_PAGE;
        }
    }
    return true;
}
