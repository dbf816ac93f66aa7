#include "lib/log/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/sizes.h"

static const log_name_t names[] = {
    [CHECKPOINT_MEMORY] = LOG_NAME_CHECKPOINT, [CHECKPOINT_POSITION] = LOG_NAME_POSITION};

/* Each region follows as a region_head_t and its bytes, and then the checksum of all before it. */
typedef struct {
    log_preamble_t preamble;
    uint64_t job;
    int32_t rank;
    int32_t size;
    int32_t number;
    uint32_t region_count;
} checkpoint_head_t;

typedef struct {
    int64_t id;
    uint64_t size;
} region_head_t;

typedef struct {
    XXH3_state_t checksum;
    FILE *file;
} sink_t;

char *checkpoint_path(checkpoint_series_t series, int number)
{
    return log_numbered_path(series.directory, series.rank, names[series.part], number);
}

static bool put(sink_t *sink, const void *bytes, size_t size)
{
    /* In pieces, so that each is still in the cache when it is written. */
    enum { PIECE = 256 << 10 };
    for (size_t done = 0; done < size; done += PIECE) {
        const size_t piece = reprise_min(size - done, PIECE);
        XXH3_64bits_update(&sink->checksum, (const char *) bytes + done, piece);
        if (1 != fwrite((const char *) bytes + done, piece, 1, sink->file)) {
            return false;
        }
    }
    return true;
}

static bool put_checkpoint(FILE *file, int rank, const checkpoint_t *checkpoint)
{
    const checkpoint_head_t head = {.preamble = log_preamble(LOG_CHECKPOINT),
                                    .job = checkpoint->job,
                                    .rank = rank,
                                    .size = checkpoint->size,
                                    .number = checkpoint->number,
                                    .region_count = (uint32_t) checkpoint->regions.count};
    sink_t sink = {.file = file};

    XXH3_64bits_reset(&sink.checksum);
    bool is_written = put(&sink, &head, sizeof head);
    for (size_t i = 0; is_written && i < checkpoint->regions.count; i++) {
        const region_t *region = &checkpoint->regions.items[i];
        const region_head_t region_head = {region->id, region->size};
        is_written = put(&sink, &region_head, sizeof region_head) &&
                     put(&sink, region->address, region->size);
    }
    const uint64_t checksum = XXH3_64bits_digest(&sink.checksum);
    return is_written && put(&sink, &checksum, sizeof checksum) && 0 == fflush(file);
}

static size_t file_size(const regions_t *regions)
{
    size_t size = sizeof(checkpoint_head_t) + sizeof(uint64_t);
    for (size_t i = 0; i < regions->count; i++) {
        size += sizeof(region_head_t) + regions->items[i].size;
    }
    return size;
}

typedef struct {
    checkpoint_series_t series;
    const checkpoint_t *checkpoint;
} draft_t;

static bool write_draft(FILE *file, const void *context)
{
    const draft_t *draft = context;
    return put_checkpoint(file, draft->series.rank, draft->checkpoint) &&
           (CHECKPOINT_MEMORY != draft->series.part || 0 == fsync(fileno(file)));
}

/* The new name, and all else that a resume needs to find it, must outlast the machine too. */
static int sync_surroundings(checkpoint_series_t series)
{
    const char *const suffixes[] = {log_name_row(LOG_NAME_INFO)->text, ".", "..", "../.."};
    char *root = log_rank_path(series.directory, series.rank);
    int cause = 0;

    for (size_t i = 0; 0 == cause && i < sizeof suffixes / sizeof *suffixes; i++) {
        char *path = log_format("%s/%s", root, suffixes[i]);
        cause = log_sync(path) || ENOENT == errno || EACCES == errno ? 0 : errno;
        free(path);
    }
    free(root);
    return cause;
}

int checkpoint_write(checkpoint_series_t series, const checkpoint_t *checkpoint)
{
    if (!log_may_replace(series.directory, series.rank, names[series.part], checkpoint->number)) {
        return EEXIST;
    }
    char *path = checkpoint_path(series, checkpoint->number);
    int cause = reprise_fits_file_limit(file_size(&checkpoint->regions))
                    ? log_replace_file(path, write_draft, &(draft_t){series, checkpoint})
                    : EFBIG;
    if (0 == cause && CHECKPOINT_MEMORY == series.part) {
        cause = sync_surroundings(series);
    }
    if (0 != cause) {
        (void) unlink(path);
    }
    free(path);
    return cause;
}

static bool find_regions(checkpoint_t *checkpoint, size_t count, size_t end)
{
    size_t at = sizeof(checkpoint_head_t);
    regions_t *regions = &checkpoint->regions;

    if (count > (end - at) / sizeof(region_head_t) ||
        NULL == (regions->items = calloc(count + 1, sizeof *regions->items))) {
        return false;
    }
    while (regions->count < count && end - at >= sizeof(region_head_t)) {
        region_head_t head;
        memcpy(&head, checkpoint->file.bytes + at, sizeof head);
        at += sizeof head;
        if (head.size > end - at) {
            return false;
        }
        regions->items[regions->count++] =
            (region_t){(int) head.id, checkpoint->file.bytes + at, head.size};
        at += head.size;
    }
    return regions->count == count && at == end;
}

static bool parse(checkpoint_t *checkpoint, int rank, const char *path, log_error_t *error)
{
    const checkpoint_head_t *head = (const checkpoint_head_t *) (void *) checkpoint->file.bytes;
    uint64_t checksum = 0;

    if (checkpoint->file.size < sizeof *head + sizeof checksum) {
        return log_refuse(error, LOG_DAMAGED, "%s is too short.", path);
    }
    if (!log_preamble_check(head->preamble, LOG_CHECKPOINT, path, error)) {
        return false;
    }
    const size_t end = checkpoint->file.size - sizeof checksum;
    memcpy(&checksum, checkpoint->file.bytes + end, sizeof checksum);
    if (checksum != XXH3_64bits(head, end) || !find_regions(checkpoint, head->region_count, end)) {
        return log_refuse(error, LOG_DAMAGED, "%s fails its checksum.", path);
    }
    if (head->rank != rank || head->number != checkpoint->number) {
        return log_refuse(error, LOG_DAMAGED, "%s was written under another name.", path);
    }
    checkpoint->job = head->job;
    checkpoint->size = head->size;
    return true;
}

bool checkpoint_read(checkpoint_series_t series, int number, checkpoint_t *checkpoint,
                     log_error_t *error)
{
    char *path = checkpoint_path(series, number);

    *checkpoint = (checkpoint_t){.number = number};
    const bool is_read =
        log_file_map(path, &checkpoint->file, error) && parse(checkpoint, series.rank, path, error);
    if (!is_read) {
        checkpoint_close(checkpoint);
    }
    free(path);
    return is_read;
}

void checkpoint_close(checkpoint_t *checkpoint)
{
    free(checkpoint->regions.items);
    checkpoint->regions = (regions_t){0};
    log_file_unmap(&checkpoint->file);
}

const region_t *checkpoint_region(const checkpoint_t *checkpoint, int id)
{
    for (size_t i = 0; i < checkpoint->regions.count; i++) {
        if (checkpoint->regions.items[i].id == id) {
            return &checkpoint->regions.items[i];
        }
    }
    return NULL;
}

static bool regions_are_equal(const regions_t *one, const regions_t *other)
{
    bool is_equal = one->count == other->count;

    for (size_t i = 0; is_equal && i < one->count; i++) {
        const region_t *left = &one->items[i];
        const region_t *right = &other->items[i];
        is_equal = left->id == right->id && left->size == right->size &&
                   0 == memcmp(left->address, right->address, left->size);
    }
    return is_equal;
}

bool checkpoints_are_equal(checkpoint_series_t series, int number, int other_number)
{
    checkpoint_t one;
    checkpoint_t other;
    bool is_equal = false;

    if (checkpoint_read(series, number, &one, &(log_error_t){0})) {
        if (checkpoint_read(series, other_number, &other, &(log_error_t){0})) {
            is_equal = regions_are_equal(&one.regions, &other.regions);
            checkpoint_close(&other);
        }
        checkpoint_close(&one);
    }
    return is_equal;
}

int checkpoint_before(checkpoint_series_t series, int limit)
{
    char *path = log_rank_path(series.directory, series.rank);
    DIR *listing = opendir(path);
    int highest = 0;

    free(path);
    if (NULL == listing) {
        return 0;
    }
    for (const struct dirent *entry = readdir(listing); NULL != entry; entry = readdir(listing)) {
        const int number = log_number_of(entry->d_name, names[series.part], "");
        if (number > highest && number < limit) {
            highest = number;
        }
    }
    closedir(listing);
    return highest;
}

int checkpoint_newest(checkpoint_series_t series)
{
    return checkpoint_before(series, INT_MAX);
}

void checkpoint_delete(checkpoint_series_t series, int number)
{
    if (log_may_replace(series.directory, series.rank, names[series.part], number)) {
        char *path = checkpoint_path(series, number);
        (void) unlink(path);
        free(path);
    }
}

void checkpoint_delete_after(const char *directory, int rank, int number)
{
    const checkpoint_series_t series = {directory, rank, CHECKPOINT_MEMORY};

    for (int later = checkpoint_newest(series); later > number;
         later = checkpoint_before(series, later)) {
        char *path = checkpoint_path(series, later);
        checkpoint_delete(series, later);
        (void) log_sync_name(path);
        free(path);
    }
}
