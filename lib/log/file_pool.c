#include "lib/log/file_pool.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/log/paths.h"
#include "lib/log/segment.h"

/* Each is a mapping, of which the kernel allows a process some 65,000. */
enum { MOST_FILES = 4096 };

static log_mapping_t take_out(file_pool_t *pool, pooled_file_t *file)
{
    const log_mapping_t pages = file->pages;

    pool->spare_bytes -= file->is_spare ? pages.size : 0;
    free(file->path);
    *file = pool->files[--pool->count];
    return pages;
}

static void let_go(file_pool_t *pool, pooled_file_t *file)
{
    log_mapping_t pages = take_out(pool, file);
    log_file_unmap(&pages);
}

static bool is_unread(file_pool_t *pool, const char *spare)
{
    struct stat status;

    /* An empty file cannot be mapped, so it tells nothing about the file system. */
    if (!pool->is_proven && !pool->is_unable && 0 == stat(spare, &status) && status.st_size > 0) {
        pool->is_proven = log_file_shows_readers(spare);
        pool->is_unable = !pool->is_proven;
    }
    return pool->is_proven && !log_file_has_readers(spare);
}

/* A snapshot may have it mapped, which would keep its space from being freed. */
static void delete_spare(file_pool_t *pool, const char *spare)
{
    if (is_unread(pool, spare)) {
        (void) !truncate(spare, 0);
    }
    (void) unlink(spare);
}

static pooled_file_t *find_finished(const file_pool_t *pool, const char *path)
{
    for (size_t i = pool->count; i-- > 0;) {
        if (!pool->files[i].is_spare && 0 == strcmp(path, pool->files[i].path)) {
            return &pool->files[i];
        }
    }
    return NULL;
}

static pooled_file_t *find_spare(const file_pool_t *pool, size_t size)
{
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->files[i].is_spare && size == pool->files[i].pages.size) {
            return &pool->files[i];
        }
    }
    return NULL;
}

static char *name_spare(file_pool_t *pool)
{
    return log_spare_path(pool->directory, POOL_KINDS * pool->named++ + pool->kind);
}

log_mapping_t file_pool_create(file_pool_t *pool, const char *path, const void *head,
                               size_t head_size, size_t size)
{
    /* A segment that was finished empty has its successor's name, and is about to be replaced. */
    pooled_file_t *namesake = find_finished(pool, path);
    if (NULL != namesake) {
        let_go(pool, namesake);
    }

    pooled_file_t *spare = find_spare(pool, size);
    pool->latest_size = size;
    if (NULL == spare) {
        return log_file_create(path, head, head_size, size);
    }
    log_file_reuse(&spare->pages, spare->path, path, head, head_size);
    pool->reused++;
    return take_out(pool, spare);
}

/* Smaller files still grow from one to the next, and larger ones are for a single message. */
size_t file_pool_lacking_size(const file_pool_t *pool)
{
    return SEGMENT_LARGEST == pool->latest_size && NULL != pool->files &&
                   pool->count < MOST_FILES && NULL == find_spare(pool, pool->latest_size)
               ? pool->latest_size
               : 0;
}

void file_pool_stock(file_pool_t *pool)
{
    char *path = name_spare(pool);

    pool->files[pool->count++] =
        (pooled_file_t){log_file_create(path, NULL, 0, pool->latest_size), path, true};
    pool->spare_bytes += pool->latest_size;
}

size_t file_pool_finish(file_pool_t *pool, const char *path, log_mapping_t *mapping, size_t used)
{
    const size_t size = mapping->size;

    if (NULL == pool->files) {
        pool->files = calloc(MOST_FILES, sizeof *pool->files);
    }
    if (pool->is_unable || NULL == pool->files || MOST_FILES == pool->count) {
        log_file_finish(path, mapping, used);
        return used;
    }
    pool->files[pool->count++] = (pooled_file_t){*mapping, log_format("%s", path), false};
    *mapping = (log_mapping_t){0};
    return size;
}

void file_pool_delete(file_pool_t *pool, const char *path)
{
    pooled_file_t *file = find_finished(pool, path);
    char *spare = name_spare(pool);
    const bool is_renamed = 0 == rename(path, spare);

    if (is_renamed && NULL != file && is_unread(pool, spare)) {
        free(file->path);
        *file = (pooled_file_t){file->pages, spare, true};
        pool->spare_bytes += file->pages.size;
        return;
    }
    if (is_renamed) {
        delete_spare(pool, spare);
    } else {
        (void) unlink(path);
    }
    if (NULL != file) {
        let_go(pool, file);
    }
    free(spare);
}

void file_pool_shrink(file_pool_t *pool, uint64_t most_bytes)
{
    for (size_t i = pool->count; i-- > 0 && pool->spare_bytes > most_bytes;) {
        if (pool->files[i].is_spare) {
            delete_spare(pool, pool->files[i].path);
            let_go(pool, &pool->files[i]);
        }
    }
}

static bool is_own_spare(const file_pool_t *pool, const char *name)
{
    const char *prefix = log_name_row(LOG_NAME_SPARE)->text;

    return reprise_starts_with(name, prefix) &&
           pool->kind == strtoull(name + strlen(prefix), NULL, 10) % POOL_KINDS;
}

void file_pool_clear(file_pool_t *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        log_file_unmap(&pool->files[i].pages);
        free(pool->files[i].path);
    }
    free(pool->files);
    pool->files = NULL;
    pool->count = pool->spare_bytes = pool->latest_size = 0;

    DIR *directory = opendir(pool->directory);
    if (NULL == directory) {
        return;
    }
    for (const struct dirent *entry = NULL; NULL != (entry = readdir(directory));) {
        if (is_own_spare(pool, entry->d_name)) {
            char *path = log_format("%s/%s", pool->directory, entry->d_name);
            delete_spare(pool, path);
            free(path);
        }
    }
    (void) closedir(directory);
}
