#include "lib/log/kernel_log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/invariant.h"

_Static_assert(32 == sizeof(kernel_record_t), "the format fixes the record");
_Static_assert(sizeof(segment_header_t) + sizeof(kernel_record_t) + KERNEL_LONGEST_PAYLOAD <=
                   SEGMENT_SMALLEST,
               "any record fits in any segment");

enum { MARK = 'K' };

static uint8_t *reserve_early(kernel_writer_t *writer, size_t size)
{
    if (writer->early_capacity - writer->early_size < size) {
        writer->early_capacity = 2 * writer->early_capacity + SEGMENT_SMALLEST;
        writer->early = realloc(writer->early, writer->early_capacity);
        if (NULL == writer->early) {
            log_write_failed("of the calls before MPI_Init", ENOMEM);
        }
    }
    return writer->early + writer->early_size;
}

kernel_record_t *kernel_writer_reserve(kernel_writer_t *writer, size_t length)
{
    const size_t size = kernel_record_size(length);
    REPRISE_ASSERT(length <= KERNEL_LONGEST_PAYLOAD);
    if (!writer->has_place) {
        return (kernel_record_t *) (void *) reserve_early(writer, size);
    }
    if (segment_writer_room(&writer->segments) < size) {
        segment_writer_start(&writer->segments, writer->count, 0);
    }
    return (kernel_record_t *) (void *) writer->segments.at;
}

void kernel_writer_commit(kernel_writer_t *writer, kernel_record_t *record)
{
    const size_t size = kernel_record_size(record->length);
    record->mark = MARK;
    if (size > sizeof *record + record->length) {
        memset((uint8_t *) (record + 1) + record->length, 0,
               size - sizeof *record - record->length);
    }
    if (writer->has_place) {
        segment_writer_commit(&writer->segments, size);
    } else {
        writer->early_size += size;
    }
    writer->count++;
}

void kernel_writer_place(kernel_writer_t *writer, const log_place_t *place)
{
    segment_writer_init(&writer->segments, log_stream(place, LOG_KERNEL, 0));
    writer->has_place = true;
    writer->count = 0;
    for (size_t at = 0; at < writer->early_size;) {
        const kernel_record_t *early = (const kernel_record_t *) (void *) (writer->early + at);
        const size_t size = kernel_record_size(early->length);
        kernel_writer_commit(writer,
                             memcpy(kernel_writer_reserve(writer, early->length), early, size));
        at += size;
    }
    free(writer->early);
    writer->early = NULL;
}

void kernel_writer_reuse_files(kernel_writer_t *writer, const log_place_t *place, uint64_t bytes)
{
    writer->pool = (file_pool_t){.directory = log_rank_path(place->directory, place->rank),
                                 .kind = POOL_OF_SYSTEM_CALLS};
    writer->most_spare_bytes = bytes;
    writer->segments.pool = &writer->pool;
}

void kernel_writer_clear_spares(kernel_writer_t *writer)
{
    if (NULL != writer->segments.pool) {
        file_pool_clear(&writer->pool);
    }
}

uint64_t kernel_writer_size(const kernel_writer_t *writer)
{
    return writer->segments.finished_size + writer->segments.file.size + writer->pool.spare_bytes;
}

void kernel_writer_move(kernel_writer_t *writer, uint64_t count)
{
    segment_writer_abandon(&writer->segments);
    writer->count = count;
    writer->segments.finished_size = log_stream_size(&writer->segments.stream);
}

void kernel_writer_cut(kernel_writer_t *writer)
{
    segment_writer_cut(&writer->segments, writer->count, 0);
    kernel_writer_move(writer, writer->count);
    /* The earlier ones may have been dropped, and a reader must find where the stream is. */
    segment_writer_start(&writer->segments, writer->count, 0);
}

void kernel_writer_drop(kernel_writer_t *writer, uint64_t number)
{
    if (NULL == writer->segments.file.bytes || writer->segments.first != writer->count) {
        segment_writer_finish(&writer->segments);
        writer->segments.last_used = 0;
        segment_writer_start(&writer->segments, writer->count, 0);
    }
    /* Spares that are never needed dwindle away. */
    file_pool_shrink(&writer->pool, writer->pool.spare_bytes / 2);
    segment_writer_drop(&writer->segments, number);
    file_pool_shrink(&writer->pool, writer->most_spare_bytes);
    writer->segments.finished_size = 0;
}

static size_t measure(const uint8_t *bytes, size_t available)
{
    kernel_record_t record;
    if (available < sizeof record) {
        return 0;
    }
    memcpy(&record, bytes, sizeof record);
    const size_t size = kernel_record_size(record.length);
    return MARK == record.mark && record.length <= KERNEL_LONGEST_PAYLOAD && size <= available
               ? size
               : 0;
}

const kernel_record_t *kernel_reader_next(kernel_reader_t *reader)
{
    segment_reader_t *segments = &reader->segments;
    while (segments->at == segments->end) {
        if (!segment_reader_advance(segments, reader->number)) {
            return NULL;
        }
    }
    const kernel_record_t *record = (const kernel_record_t *) (const void *) segments->at;
    segments->at += kernel_record_size(record->length);
    reader->number++;
    return record;
}

void kernel_reader_open(kernel_reader_t *reader, const log_place_t *place, uint64_t number)
{
    segment_reader_init(&reader->segments, log_stream(place, LOG_KERNEL, 0), measure);
    reader->number = segment_reader_enter(&reader->segments, number);
    while (reader->number < number && NULL != kernel_reader_next(reader)) {
    }
}
