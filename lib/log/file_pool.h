/* Lets a log that each checkpoint empties write the next interval to the same pages of memory.
 *
 * Most of what a mapped log costs is the kernel finding, clearing and mapping new pages. So a
 * finished file stays mapped, and is not deleted but renamed as a spare, until a new file of its
 * size is wanted. Nothing here waits for the disk, and the kernel writes a page back only as often
 * as any other that keeps changing. */
#pragma once

#include "lib/log/file.h"

typedef struct {
    log_mapping_t pages;
    char *path;
    bool is_spare;
} pooled_file_t;

/* A rank's pools keep their spares in one directory, and tell them apart by their numbers. */
typedef enum { POOL_OF_MESSAGES, POOL_OF_SYSTEM_CALLS, POOL_KINDS } pool_kind_t;

/* Starts as zeros, but for the first two. One thread at a time may call it. */
typedef struct {
    const char
        *directory; /* for the spares, on the same file system as the files that it is given */
    pool_kind_t kind;
    bool is_unable, is_proven; /* as to that file system */
    uint64_t spare_bytes;
    uint64_t named, reused; /* spares so far */
    size_t latest_size;     /* of the files that it has been asked for */
    pooled_file_t *files;
    size_t count;
} file_pool_t;

/* As log_file_create and log_file_finish. A new file may hold old bytes after its head, and a
 * finished one after `used`; its size is returned. */
log_mapping_t file_pool_create(file_pool_t *pool, const char *path, const void *head,
                               size_t head_size, size_t size);
size_t file_pool_finish(file_pool_t *pool, const char *path, log_mapping_t *mapping, size_t used);

/* The size that the next file will probably have, or 0 if a spare has it or none is worth making.
 */
size_t file_pool_lacking_size(const file_pool_t *pool);
/* Makes a spare of that size. */
void file_pool_stock(file_pool_t *pool);

/* As unlink. */
void file_pool_delete(file_pool_t *pool, const char *path);

/* Deletes spares until they take no more than that. */
void file_pool_shrink(file_pool_t *pool, uint64_t most_bytes);

/* Lets go of the finished files, and deletes the spares, whichever process made them. After a fork
 * this is due before any other use, since the parent may have reused them. */
void file_pool_clear(file_pool_t *pool);
