#include "lib/log/segment.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/invariant.h"

_Static_assert(64 == sizeof(segment_header_t), "the format fixes the header");

log_stream_t log_stream(const log_place_t *place, log_content_t content, int peer)
{
    char *directory =
        log_numbered_path(place->directory, place->rank, log_stream_name(content), peer);
    return (log_stream_t){directory, content, place->job, place->rank, peer};
}

char *log_stream_path(const log_stream_t *stream, uint64_t first, const char *suffix)
{
    return log_segment_path(stream->directory, first, suffix);
}

static int is_segment_name(const struct dirent *entry)
{
    return log_is_segment_name(entry->d_name, "");
}

static int by_name(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

bool log_stream_find_segments(const log_stream_t *stream, segment_t **segments, size_t *count)
{
    struct dirent **entries = NULL;
    const int found = scandir(stream->directory, &entries, is_segment_name, by_name);
    if (found < 0) {
        return ENOENT == errno;
    }
    segment_t *grown = reallocarray(*segments, *count + (size_t) found + 1, sizeof *grown);
    for (int i = 0; i < found; i++) {
        const uint64_t first = strtoull(entries[i]->d_name, NULL, 16);
        if (NULL != grown && (0 == *count || first > grown[*count - 1].first)) {
            grown[(*count)++] = (segment_t){.first = first};
        }
        free(entries[i]);
    }
    free((void *) entries);
    if (NULL != grown) {
        *segments = grown;
    }
    return NULL != grown;
}

static void delete_file(const segment_writer_t *writer, uint64_t first, const char *suffix)
{
    char *path = log_stream_path(&writer->stream, first, suffix);
    if (NULL != writer->pool) {
        file_pool_delete(writer->pool, path);
    } else {
        (void) unlink(path);
    }
    free(path);
}

void segment_writer_drop(const segment_writer_t *writer, uint64_t number)
{
    segment_t *segments = NULL;
    size_t count = 0;
    (void) log_stream_find_segments(&writer->stream, &segments, &count);
    for (size_t i = 0; i + 1 < count && segments[i + 1].first <= number; i++) {
        delete_file(writer, segments[i].first, SEGMENT_DATA_SUFFIX);
        delete_file(writer, segments[i].first, "");
    }
    free(segments);
}

void segment_writer_delete(const segment_writer_t *writer, uint64_t first, uint64_t end)
{
    segment_t *segments = NULL;
    size_t count = 0;
    (void) log_stream_find_segments(&writer->stream, &segments, &count);
    for (size_t i = count; i-- > 0;) {
        if (segments[i].first >= first && segments[i].first < end) {
            delete_file(writer, segments[i].first, SEGMENT_DATA_SUFFIX);
            delete_file(writer, segments[i].first, "");
        }
    }
    free(segments);
}

uint64_t log_stream_size(const log_stream_t *stream)
{
    uint64_t size = 0;
    DIR *directory = opendir(stream->directory);
    if (NULL == directory) {
        return 0;
    }
    for (const struct dirent *entry = NULL; NULL != (entry = readdir(directory));) {
        struct stat status;
        if (0 == fstatat(dirfd(directory), entry->d_name, &status, 0) && S_ISREG(status.st_mode)) {
            size += (uint64_t) status.st_size;
        }
    }
    closedir(directory);
    return size;
}

static uint64_t header_check(const segment_header_t *header)
{
    return XXH3_64bits(header, offsetof(segment_header_t, check));
}

void segment_writer_init(segment_writer_t *writer, log_stream_t stream)
{
    *writer = (segment_writer_t){.stream = stream, .largest = SEGMENT_LARGEST};
}

size_t segment_writer_next_size(const segment_writer_t *writer, size_t last_used)
{
    size_t size = SEGMENT_SMALLEST;
    while (size < 3 * last_used && 2 * size <= writer->largest) {
        size *= 2;
    }
    return size;
}

log_mapping_t segment_writer_create_file(const segment_writer_t *writer, const char *path,
                                         const void *head, size_t head_size, size_t size)
{
    return NULL != writer->pool ? file_pool_create(writer->pool, path, head, head_size, size)
                                : recycler_create(writer->recycler, path, head, head_size, size);
}

void segment_writer_finish_file(segment_writer_t *writer, const char *path, log_mapping_t *mapping,
                                size_t used)
{
    writer->finished_size += NULL != writer->pool
                                 ? file_pool_finish(writer->pool, path, mapping, used)
                                 : recycler_finish(writer->recycler, path, mapping, used);
}

void segment_writer_start(segment_writer_t *writer, uint64_t first, uint64_t base)
{
    segment_writer_finish(writer);

    const log_stream_t *stream = &writer->stream;
    segment_header_t header = {.preamble = log_preamble(stream->content),
                               .rank = stream->rank,
                               .peer = stream->peer,
                               .job = stream->job,
                               .first = first,
                               .base = base};
    header.check = header_check(&header);
    atomic_init(&header.commit, header.check << 32 | sizeof header);

    char *path = log_stream_path(stream, first, "");
    log_directory_create(stream->directory);
    writer->file = segment_writer_create_file(writer, path, &header, sizeof header,
                                              segment_writer_next_size(writer, writer->last_used));
    free(path);

    writer->at = writer->file.bytes + sizeof header;
    writer->end = writer->file.bytes + writer->file.size;
    writer->chain = header.check;
    writer->first = first;
}

void segment_writer_finish(segment_writer_t *writer)
{
    if (NULL != writer->file.bytes) {
        char *path = log_stream_path(&writer->stream, writer->first, "");
        writer->last_used = (size_t) (writer->at - writer->file.bytes);
        segment_writer_finish_file(writer, path, &writer->file, writer->last_used);
        free(path);
    }
    writer->at = writer->end = NULL;
}

void segment_writer_abandon(segment_writer_t *writer)
{
    log_file_unmap(&writer->file);
    writer->at = writer->end = NULL;
}

/* It goes by the name, since the file that is mapped may have been recycled. */
static void rewind_segment(const segment_writer_t *writer, uint64_t first, uint64_t commit,
                           uint64_t tally)
{
    const uint64_t words[] = {commit, tally};
    char *path = log_stream_path(&writer->stream, first, "");

    log_file_write(path, words, sizeof words, offsetof(segment_header_t, commit));
    free(path);
}

void segment_writer_cut(segment_writer_t *writer, uint64_t count, uint64_t tally_unit)
{
    segment_t *segments = NULL;
    size_t left = 0;

    if (!log_stream_find_segments(&writer->stream, &segments, &left)) {
        log_write_failed(writer->stream.directory, errno);
    }
    for (; left > 0 && segments[left - 1].first >= count; left--) {
        delete_file(writer, segments[left - 1].first, SEGMENT_DATA_SUFFIX);
        delete_file(writer, segments[left - 1].first, "");
    }
    if (left > 0 && NULL != writer->file.bytes && segments[left - 1].first == writer->first) {
        rewind_segment(writer, writer->first,
                       writer->chain << 32 | (uint64_t) (writer->at - writer->file.bytes),
                       (count - writer->first) * tally_unit);
    }
    free(segments);
    segment_writer_abandon(writer);
}

void segment_reader_init(segment_reader_t *reader, log_stream_t stream, segment_measure_t *measure)
{
    *reader = (segment_reader_t){.stream = stream, .measure = measure};
}

static void unmap_segment(segment_t *segment)
{
    log_file_unmap(&segment->file);
    log_file_unmap(&segment->data);
}

void segment_reader_close(segment_reader_t *reader)
{
    for (size_t i = 0; i < reader->count; i++) {
        unmap_segment(&reader->segments[i]);
    }
    free(reader->segments);
    free(reader->stream.directory);
    reader->segments = NULL;
    reader->stream.directory = NULL;
    reader->count = 0;
    reader->at = reader->end = NULL;
}

bool segment_reader_refuse(segment_reader_t *reader, const char *suffix, const char *what)
{
    char *path = log_stream_path(&reader->stream, reader->segments[reader->current].first, suffix);
    log_refuse_damaged(&reader->error, path, what);
    free(path);
    reader->at = reader->end = NULL;
    reader->tally = 0;
    return false;
}

static bool verify_header(segment_reader_t *reader, const segment_header_t *header,
                          const char *path)
{
    const log_stream_t *stream = &reader->stream;
    if (!log_preamble_check(header->preamble, stream->content, path, &reader->error)) {
        return false;
    }
    if (header->check != header_check(header)) {
        return segment_reader_refuse(reader, "", "fails its checksum");
    }
    if (header->job != stream->job || header->rank != stream->rank ||
        header->peer != stream->peer || header->first != reader->segments[reader->current].first) {
        return segment_reader_refuse(reader, "", "belongs to another recording or rank");
    }
    return true;
}

static bool verify_records(segment_reader_t *reader, const log_mapping_t *file)
{
    segment_header_t *header = (segment_header_t *) (void *) file->bytes;
    /* The writer stores the tally last, so one that is loaded first counts no missing record. */
    const uint64_t tally = atomic_load_explicit(&header->tally, memory_order_acquire);
    const uint64_t commit = atomic_load_explicit(&header->commit, memory_order_acquire);
    const bool is_cut = (uint32_t) commit > file->size;
    const size_t limit = is_cut ? file->size : (uint32_t) commit;

    uint64_t chain = header->check;
    size_t end = sizeof *header;
    while (end < limit) {
        const size_t size = reader->measure(file->bytes + end, limit - end);
        if (0 == size) {
            break;
        }
        chain = segment_chain(chain, file->bytes + end, size);
        end += size;
    }
    if (!is_cut && commit != (chain << 32 | end)) {
        return segment_reader_refuse(reader, "", "fails its checksum");
    }

    reader->at = file->bytes + sizeof *header;
    reader->end = file->bytes + end;
    reader->base = header->base;
    reader->tally = is_cut ? 0 : tally;
    reader->is_cut |= is_cut;
    return true;
}

static bool enter(segment_reader_t *reader, size_t index)
{
    REPRISE_ASSERT(index < reader->count);
    segment_t *segment = &reader->segments[index];
    reader->current = index;
    reader->released = index < reader->released ? index : reader->released;
    reader->at = reader->end = NULL;
    reader->tally = 0;

    char *path = log_stream_path(&reader->stream, segment->first, "");
    bool is_sound =
        NULL != segment->file.bytes || log_file_map(path, &segment->file, &reader->error);
    if (is_sound && segment->file.size < sizeof(segment_header_t)) {
        reader->is_cut = true;
    } else if (is_sound) {
        is_sound = verify_header(reader, (void *) segment->file.bytes, path) &&
                   verify_records(reader, &segment->file);
    }
    if (reader->at == reader->end) {
        /* A restarted writer replaces a segment that holds nothing, so a mapping would go stale. */
        reader->at = reader->end = NULL;
        log_file_unmap(&segment->file);
    }
    free(path);
    return is_sound;
}

uint64_t segment_reader_enter(segment_reader_t *reader, uint64_t number)
{
    if (!log_stream_find_segments(&reader->stream, &reader->segments, &reader->count)) {
        log_refuse_unreadable(&reader->error, reader->stream.directory);
        return 0;
    }
    if (0 == reader->count) {
        return 0;
    }
    size_t index = reader->count - 1;
    while (index > 0 && reader->segments[index].first > number) {
        index--;
    }
    (void) enter(reader, index);
    return reader->segments[index].first;
}

bool segment_reader_advance(segment_reader_t *reader, uint64_t number)
{
    if (!segment_reader_is_ok(reader) || reader->current + 1 >= reader->count) {
        return false;
    }
    if (reader->segments[reader->current + 1].first != number) {
        return segment_reader_refuse(reader, "", "does not end where the next file starts");
    }
    return enter(reader, reader->current + 1);
}

void segment_reader_end_before(segment_reader_t *reader, uint64_t number)
{
    while (reader->count > reader->current + 1 &&
           reader->segments[reader->count - 1].first >= number) {
        reader->count--;
    }
}

void segment_reader_release(segment_reader_t *reader, uint64_t number)
{
    while (reader->released < reader->current &&
           reader->segments[reader->released + 1].first <= number) {
        unmap_segment(&reader->segments[reader->released++]);
    }
}
