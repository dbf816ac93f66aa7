#include "lib/log/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/log/format.h"

/* A larger file is for one long payload, which a system call writes faster. */
enum { LARGEST_POPULATED = 4 << 20 };

static int open_for_writing(const char *path, int flags)
{
    const int file = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    if (file < 0) {
        log_write_failed(path, errno);
    }
    return file;
}

/* NFS sends what was written only now, and so only now finds the disk or the quota full. */
static void close_written(int file, const char *path)
{
    if (0 != close(file) && EINTR != errno) {
        log_write_failed(path, errno);
    }
}

static void write_all(int file, const char *path, const uint8_t *bytes, size_t size, size_t offset)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(file, bytes + done, size - done, (off_t) (offset + done));
        if (written >= 0) {
            done += (size_t) written;
        } else if (EINTR != errno) {
            log_write_failed(path, errno);
        }
    }
}

/* A short write would give the start of the file small pages in the cache, and those cost ten times
 * as much to map as a huge one. So zeros follow the head, up to the size of that. */
static void write_head(int file, const char *path, const void *head, size_t head_size, size_t size)
{
    enum { HUGE_PAGE = 2 << 20, PART = 16 << 10, PARTS = HUGE_PAGE / PART };
    static char zeros[PART];
    struct iovec parts[PARTS + 1] = {{(void *) head, head_size}};

    if (head_size > 0 && head_size < PART && size >= HUGE_PAGE) {
        for (size_t i = 1; i <= PARTS; i++) {
            parts[i] = (struct iovec){zeros, 1 == i ? PART - head_size : PART};
        }
        if (pwritev(file, parts, PARTS + 1, 0) >= (ssize_t) head_size) {
            return;
        }
    }
    write_all(file, path, head, head_size, 0);
}

/* One call is cheaper than a fault for each page. */
static bool populate(void *bytes, size_t size)
{
#ifdef MADV_POPULATE_WRITE
    return 0 == madvise(bytes, size, MADV_POPULATE_WRITE);
#else
    (void) bytes, (void) size;
    return false;
#endif
}

/* A save that meets the user's quota gives its space back at once, so that is worth a wait. */
static int reserve(int file, size_t size)
{
    enum { MOST_PAUSES = 50, PAUSE_US = 100000 };
    int cause = EINTR;

    for (int pauses = 0; EINTR == cause || (EDQUOT == cause && pauses++ < MOST_PAUSES);) {
        (void) (EDQUOT == cause && usleep(PAUSE_US));
        cause = posix_fallocate(file, 0, (off_t) size);
    }
    return cause;
}

log_mapping_t log_file_create(const char *path, const void *head, size_t head_size, size_t size)
{
    if (!reprise_fits_file_limit(size)) {
        log_write_failed(path, EFBIG);
    }
    const int file = open_for_writing(path, O_CREAT | O_TRUNC);
    write_head(file, path, head, head_size, size);

    const int cause = reserve(file, size);
    if (0 != cause) {
        (void) !ftruncate(file, (off_t) head_size);
        log_write_failed(path, cause);
    }

    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (MAP_FAILED == bytes) {
        log_write_failed(path, errno);
    }
    close_written(file, path);
    (void) madvise(bytes, size, MADV_HUGEPAGE);
    return (log_mapping_t){bytes, size, size <= LARGEST_POPULATED && populate(bytes, size)};
}

/* The head comes first, so that the path never shows another file's. */
void log_file_reuse(log_mapping_t *mapping, const char *old_path, const char *path,
                    const void *head, size_t head_size)
{
    if (head_size > 0) {
        memcpy(mapping->bytes, head, head_size);
    }
    if (0 != rename(old_path, path)) {
        log_write_failed(path, errno);
    }
    mapping->is_resident = true;
}

void log_file_finish(const char *path, log_mapping_t *mapping, size_t used)
{
    const size_t spare = mapping->size - used;
    log_file_unmap(mapping);
    if (spare > 0) {
        (void) !truncate(path, (off_t) used);
    }
}

void log_file_write(const char *path, const void *bytes, size_t size, size_t offset)
{
    const int file = open_for_writing(path, 0);
    write_all(file, path, bytes, size, offset);
    close_written(file, path);
}

static bool map_open_file(int file, const char *path, log_mapping_t *mapping, log_error_t *error)
{
    struct stat status;
    if (0 != fstat(file, &status)) {
        return log_refuse_unreadable(error, path);
    }
    if (!S_ISREG(status.st_mode)) {
        return log_refuse_damaged(error, path, "is not a regular file");
    }
    if (status.st_size > 0) {
        void *bytes = mmap(NULL, (size_t) status.st_size, PROT_READ, MAP_SHARED, file, 0);
        if (MAP_FAILED == bytes) {
            return log_refuse_unreadable(error, path);
        }
        *mapping = (log_mapping_t){.bytes = bytes, .size = (size_t) status.st_size};
    }
    return true;
}

static bool has_been_replaced(int file, const char *path)
{
    struct stat opened;
    struct stat named;
    return 0 == fstat(file, &opened) && (0 != stat(path, &named) || opened.st_ino != named.st_ino);
}

/* The lock tells a recycler that the file has a reader. On most file systems a mapping holds it
 * after the descriptor is closed; log_file_shows_readers tests whether this is one. */
static int open_locked(const char *path)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file >= 0) {
        (void) flock(file, LOCK_SH | LOCK_NB);
    }
    return file;
}

/* A recycler may take the file between the open and the lock, but never takes its replacement. */
static int open_for_reading(const char *path)
{
    const int file = open_locked(path);
    if (file < 0 || !has_been_replaced(file, path)) {
        return file;
    }
    close(file);
    return open_locked(path);
}

bool log_file_has_readers(const char *path)
{
    const int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) {
        return true;
    }
    const bool is_locked = 0 != flock(file, LOCK_EX | LOCK_NB);
    close(file);
    return is_locked;
}

bool log_file_shows_readers(const char *path)
{
    log_mapping_t trial;
    log_error_t error;
    const bool is_seen = log_file_map(path, &trial, &error) && log_file_has_readers(path);
    log_file_unmap(&trial);
    return is_seen;
}

bool log_file_map(const char *path, log_mapping_t *mapping, log_error_t *error)
{
    *mapping = (log_mapping_t){0};
    const int file = open_for_reading(path);
    if (file < 0) {
        return log_refuse_unreadable(error, path);
    }
    const bool mapped = map_open_file(file, path, mapping, error);
    close(file);
    return mapped;
}

void log_file_unmap(log_mapping_t *mapping)
{
    if (NULL != mapping->bytes) {
        munmap(mapping->bytes, mapping->size);
    }
    *mapping = (log_mapping_t){0};
}

void log_directory_create(const char *path)
{
    if (0 == mkdir(path, 0700) || EEXIST == errno) {
        return;
    }
    char *partial = log_format("%s/", path);
    for (char *slash = strchr(partial + 1, '/'); NULL != slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (0 != mkdir(partial, 0700) && EEXIST != errno) {
            log_write_failed(partial, errno);
        }
        *slash = '/';
    }
    free(partial);
}

bool log_sync(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);

    if (descriptor < 0) {
        return false;
    }
    /* Some file systems cannot sync a directory. */
    const int cause = 0 == fsync(descriptor) || EINVAL == errno ? 0 : errno;
    (void) close(descriptor);
    errno = cause;
    return 0 == cause;
}

bool log_sync_name(const char *path)
{
    char *copy = log_format("%s", path);
    const bool is_synced = log_sync(dirname(copy));

    free(copy);
    return is_synced;
}

uint64_t log_boot_id(void)
{
    char id[64] = "";
    const int descriptor = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    (void) !read(descriptor, id, sizeof id - 1);
    (void) close(descriptor);
    return XXH3_64bits(id, strlen(id));
}

char *log_absolute_path(const char *path)
{
    char *here = '/' == path[0] ? NULL : getcwd(NULL, 0);
    char *absolute = NULL == here ? log_format("%s", path) : log_format("%s/%s", here, path);
    free(here);
    return absolute;
}
