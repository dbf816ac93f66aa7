#include "lib/image/pack.h"

#include <errno.h>
#include <lz4.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "lib/base/syscall.h"
#include "lib/base/times.h"
#include "lib/image/error.h"

enum {
    LEAST_BEHIND = 4,  /* chunks */
    SAMPLE_EVERY = 31, /* pages; a prime, so as not to keep step with an array's rows */
    LEAST_GAIN = IMAGE_PAGE / 16
};

static void blend(double *average, double sample, bool is_first)
{
    *average = is_first ? sample : *average + (sample - *average) / 16;
}

static image_name_t name_of(const image_packer_t *packer)
{
    return image_name(IMAGE_PACK_PREFIX, packer->pack.id);
}

bool image_packer_start(image_packer_t *packer, const image_store_t *store)
{
    *packer = (image_packer_t){.file = -1};
    if (!image_buffer_reserve(&packer->pending, SYNCER_CHUNK + IMAGE_PAGE) ||
        !image_buffer_reserve(&packer->compressor, (size_t) LZ4_sizeofState())) {
        return image_out_of_memory(store->error);
    }
    /* A checkpoint's number can come round again after a fall back, so it makes no name. */
    if (RAW(SYS_getrandom, (long) &packer->pack.id, sizeof packer->pack.id) < 0) {
        packer->pack.id = (uint64_t) reprise_raw_clock(CLOCK_MONOTONIC);
    }
    packer->syncer.file = packer->file = image_store_create(store, name_of(packer));
    packer->store = packer->file < 0 ? NULL : store;
    return packer->file >= 0;
}

/* The job runs on meanwhile, and must not be the one to find the disk full. */
static bool is_disk_nearly_full(int file)
{
    enum { MOST_SPARED = 256 << 20, SHARE = 16 };
    struct statfs disk = {0};

    (void) RAW(SYS_fstatfs, file, (long) &disk);
    return disk.f_bavail < disk.f_blocks / SHARE && disk.f_bavail * disk.f_bsize < MOST_SPARED;
}

static long write_chunk(image_packer_t *packer)
{
    image_buffer_t *pending = &packer->pending;
    const long result = is_disk_nearly_full(packer->file)
                            ? -ENOSPC
                            : image_write(packer->file, pending->bytes, SYNCER_CHUNK);

    pending->size -= SYNCER_CHUNK;
    memcpy(pending->bytes, (char *) pending->bytes + SYNCER_CHUNK, pending->size);
    return result < 0 ? result : image_syncer_advance(&packer->syncer);
}

/* Compression pays while the disk is behind, and slower than it. The first chunk is compressed in
 * any case, which costs little, and is all that a small save has. */
static bool is_worth_compressing(const image_packer_t *packer)
{
    const image_syncer_t *syncer = &packer->syncer;

    return packer->compress_gain >= LEAST_GAIN &&
           (0 == syncer->written ||
            (syncer->written - syncer->synced >= LEAST_BEHIND &&
             packer->compress_nanoseconds < IMAGE_PAGE * syncer->nanoseconds));
}

/* Returns 0 if the page is to be stored as it is. */
static int compress(image_packer_t *packer, const void *bytes, char *target)
{
    const bool is_sample = 0 == packer->page_count % SAMPLE_EVERY;

    if (!is_sample && !is_worth_compressing(packer)) {
        return 0;
    }
    const int64_t begun = is_sample ? reprise_raw_clock(CLOCK_MONOTONIC) : 0;
    const int size = LZ4_compress_fast_extState(packer->compressor.bytes, bytes, target, IMAGE_PAGE,
                                                IMAGE_PAGE - LEAST_GAIN, 1);
    if (is_sample) {
        const int64_t taken = reprise_raw_clock(CLOCK_MONOTONIC) - begun;
        blend(&packer->compress_nanoseconds, (double) taken, 0 == packer->page_count);
        blend(&packer->compress_gain, 0 == size ? 0 : IMAGE_PAGE - size, 0 == packer->page_count);
    }
    return size;
}

static bool succeeded(const image_packer_t *packer, long result)
{
    return 0 == result || image_cannot_write(packer->store->error, packer->store->path,
                                             name_of(packer).text, result);
}

bool image_packer_add(image_packer_t *packer, const void *bytes, image_page_t *page)
{
    char *target = (char *) packer->pending.bytes + packer->pending.size;

    page->offset = packer->pack.size;
    page->size = (uint32_t) compress(packer, bytes, target);
    if (0 == page->size) {
        page->size = IMAGE_PAGE;
        memcpy(target, bytes, IMAGE_PAGE);
    }
    packer->page_count++;
    packer->pack.size += page->size;
    packer->pending.size += page->size;
    return packer->pending.size < SYNCER_CHUNK || succeeded(packer, write_chunk(packer));
}

bool image_packer_flush(image_packer_t *packer)
{
    return succeeded(packer,
                     image_write(packer->file, packer->pending.bytes, packer->pending.size));
}

bool image_packer_finish(image_packer_t *packer)
{
    const int file = packer->file;

    if (!succeeded(packer, image_syncer_stop(&packer->syncer))) {
        return false;
    }
    packer->file = -1;
    return image_store_finish(packer->store, name_of(packer), file);
}

void image_packer_end(image_packer_t *packer, bool is_kept)
{
    (void) image_syncer_stop(&packer->syncer);
    if (NULL != packer->store) {
        image_close(&packer->file);
        if (!is_kept) {
            image_store_remove(packer->store, name_of(packer));
        }
    }
    image_buffer_free(&packer->pending);
    image_buffer_free(&packer->compressor);
}
