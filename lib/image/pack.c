/* The disk writes one chunk while the next is prepared, and is at most WINDOW behind. Pages are
 * compressed if the bytes that this saves would have kept us waiting for longer than it takes. When
 * the disk keeps up, waits are short and compression stops, so both end up busy. */
#include "lib/image/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <lz4.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#include "lib/base/syscall.h"
#include "lib/image/error.h"

enum {
    CHUNK = 2 << 20,
    WINDOW = 16 * CHUNK,
    SAMPLE_EVERY = 31, /* pages; a prime, so as not to keep step with an array's rows */
    MOST_COMPRESSED = IMAGE_PAGE - IMAGE_PAGE / 16
};

static double now(void)
{
    struct timespec time = {0};
    (void) RAW(SYS_clock_gettime, CLOCK_MONOTONIC, (long) &time);
    return 1e9 * (double) time.tv_sec + (double) time.tv_nsec;
}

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
    if (!image_buffer_reserve(&packer->pending, CHUNK + IMAGE_PAGE) ||
        !image_buffer_reserve(&packer->compressor, (size_t) LZ4_sizeofState())) {
        return image_out_of_memory(store->error);
    }
    /* A checkpoint's number can come round again after a fall back, so it makes no name. */
    if (RAW(SYS_getrandom, (long) &packer->pack.id, sizeof packer->pack.id) < 0) {
        packer->pack.id = (uint64_t) now();
    }
    packer->file = image_store_create(store, name_of(packer));
    packer->store = packer->file < 0 ? NULL : store;
    return packer->file >= 0;
}

/* An error that this call reports is not reported again by fsync. */
static long push(const image_packer_t *packer, uint64_t start, uint64_t end, long flags)
{
    const long result =
        RAW(SYS_sync_file_range, packer->file, (long) start, (long) (end - start), flags);
    const bool is_unsupported =
        -ENOSYS == result || -EINVAL == result || -EOPNOTSUPP == result || -EPERM == result;
    return is_unsupported ? 0 : result;
}

/* Pages that have reached the disk leave the cache, where they would push out the job's. */
static long settle(image_packer_t *packer, uint64_t end)
{
    const uint64_t start = packer->settled;

    if (end <= start) {
        return 0;
    }
    const long result =
        push(packer, start, end,
             SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    (void) RAW(SYS_fadvise64, packer->file, (long) start, (long) (end - start),
               POSIX_FADV_DONTNEED);
    packer->settled = end;
    return result;
}

/* The first chunk is waited for, to have a measure of the disk before the window is full. */
static long write_chunk(image_packer_t *packer)
{
    image_buffer_t *pending = &packer->pending;
    const uint64_t start = packer->pack.size - pending->size;
    const double begun = now();
    long result = image_write(packer->file, pending->bytes, CHUNK);

    if (0 == result) {
        result = push(packer, start, start + CHUNK, SYNC_FILE_RANGE_WRITE);
    }
    if (0 == result) {
        result = settle(packer, start < WINDOW ? CHUNK : start + CHUNK - WINDOW);
    }
    blend(&packer->disk_nanoseconds, (now() - begun) / CHUNK, 0 == start);
    pending->size -= CHUNK;
    memcpy(pending->bytes, (char *) pending->bytes + CHUNK, pending->size);
    return result;
}

/* Returns 0 if it is not worth it. */
static int compress(image_packer_t *packer, const void *bytes, char *target)
{
    const bool is_sample = 0 == packer->page_count % SAMPLE_EVERY;
    const bool is_disk_known = 0 != packer->settled;

    if (!is_sample && is_disk_known &&
        packer->compress_nanoseconds >= packer->compress_gain * packer->disk_nanoseconds) {
        return 0;
    }
    const double begun = is_sample ? now() : 0;
    const int size = LZ4_compress_fast_extState(packer->compressor.bytes, bytes, target, IMAGE_PAGE,
                                                MOST_COMPRESSED, 1);
    if (is_sample) {
        blend(&packer->compress_nanoseconds, now() - begun, 0 == packer->page_count);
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
    return packer->pending.size < CHUNK || succeeded(packer, write_chunk(packer));
}

bool image_packer_finish(image_packer_t *packer)
{
    const int file = packer->file;

    if (!succeeded(packer, image_write(file, packer->pending.bytes, packer->pending.size))) {
        return false;
    }
    packer->file = -1;
    return image_store_finish(packer->store, name_of(packer), file);
}

void image_packer_end(image_packer_t *packer, bool is_kept)
{
    if (NULL != packer->store) {
        image_close(&packer->file);
        if (!is_kept) {
            image_store_remove(packer->store, name_of(packer));
        }
    }
    image_buffer_free(&packer->pending);
    image_buffer_free(&packer->compressor);
}
