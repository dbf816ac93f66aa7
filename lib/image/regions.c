#include "lib/image/regions.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "lib/base/syscall.h"
#include "lib/image/error.h"

static bool fail(const image_reader_t *reader, const image_region_t *region, long result)
{
    if (-ENOMEM == result) {
        return image_out_of_memory(reader->store.error);
    }
    return image_refuse(reader->store.error,
                        "cannot map %s for the saved job: %s. Put that right, or resume it on a "
                        "host like the one that saved it.",
                        image_region_has_file(region) ? image_path(&reader->manifest, region->file)
                                                      : "memory",
                        strerror((int) -result));
}

static void advise(const image_region_t *region, long place, long size)
{
    static const struct {
        uint32_t flag;
        int advice;
    } advices[] = {{REGION_HUGE_PAGES, MADV_HUGEPAGE},
                   {REGION_NO_HUGE_PAGES, MADV_NOHUGEPAGE},
                   {REGION_NO_DUMP, MADV_DONTDUMP},
                   {REGION_WIPE_ON_FORK, MADV_WIPEONFORK}};

    for (size_t i = 0; i < sizeof advices / sizeof *advices; i++) {
        if (0 != (region->flags & advices[i].flag)) {
            (void) RAW(SYS_madvise, place, size, advices[i].advice);
        }
    }
}

/* A program may drop the pages of a file that it only reads, with MADV_DONTNEED, and expect them
 * back. So the copy of such a file goes into a file in memory. Returns that, or -1. */
static int make_backing(const image_region_t *region)
{
    const uint64_t size = region->end - region->start;
    struct rlimit limit = {0};

    if (REGION_PRIVATE != region->kind || 0 == (region->flags & REGION_WAS_FILE) ||
        PROT_READ != region->protection || 0 != RAW(SYS_getrlimit, RLIMIT_FSIZE, (long) &limit) ||
        size > limit.rlim_cur) {
        return -1;
    }
    int file = (int) RAW(SYS_memfd_create, (long) "reprise-restored", MFD_CLOEXEC);
    if (file < 0 || 0 != RAW(SYS_ftruncate, file, (long) size)) {
        image_close(&file);
    }
    return file;
}

/* Returns a negated errno on failure. */
static long map(const image_manifest_t *manifest, const image_region_t *region, long place,
                long protection)
{
    const bool is_shared = REGION_SHARED == region->kind || REGION_SHARED_FILE == region->kind;
    const long size = (long) (region->end - region->start);
    /* One that is writable only while it is filled must not count against the overcommit limit. */
    const bool is_unreserved =
        0 != (region->flags & REGION_NO_RESERVE) || protection != region->protection;
    const long flags = MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE) |
                       (is_unreserved ? MAP_NORESERVE : 0) |
                       (0 != (region->flags & REGION_GROWS_DOWN) ? MAP_GROWSDOWN : 0);

    if (!image_region_has_file(region)) {
        return RAW(SYS_mmap, place, size, protection, flags | MAP_ANONYMOUS, -1);
    }
    const bool is_written = is_shared && 0 != (region->flags & REGION_MAY_WRITE);
    int file = (int) RAW(SYS_openat, AT_FDCWD, (long) image_path(manifest, region->file),
                         (is_written ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
    const long result =
        file < 0 ? file
                 : RAW(SYS_mmap, place, size, protection, flags, file, (long) region->offset);
    image_close(&file);
    return result;
}

bool image_region_build(image_reader_t *reader, const image_region_t *region, uintptr_t place,
                        const image_page_t *pages, size_t count)
{
    const long start = (long) place;
    const long size = (long) (region->end - region->start);
    const long protection = 0 == count ? region->protection : PROT_READ | PROT_WRITE;
    int backing = make_backing(region);
    long result = backing < 0
                      ? map(&reader->manifest, region, start, protection)
                      : RAW(SYS_mmap, start, size, protection, MAP_FIXED | MAP_SHARED, backing);

    advise(region, start, size);
    const bool is_loaded =
        result < 0 || image_reader_load(reader, pages, count, start - (long) region->start);
    if (result >= 0 && backing >= 0) {
        result = RAW(SYS_mmap, start, size, PROT_READ, MAP_FIXED | MAP_PRIVATE, backing);
    } else if (result >= 0 && protection != region->protection && REGION_VDSO != region->kind) {
        result = RAW(SYS_mprotect, start, size, region->protection);
    }
    image_close(&backing);
    return is_loaded && (result >= 0 || fail(reader, region, result));
}
