#include "lib/log/message_log.h"

#include <stdlib.h>

#include "lib/base/bypass.h"
#include "lib/base/sizes.h"
#include "lib/log/payload_hash.h"

enum { DATA_ALIGNMENT = 64 };

/* From this length on, a system call costs less than zeroing the pages before the copy does. */
enum { SHORTEST_WRITTEN = 256 << 10 };

static size_t record_size(message_head_t head)
{
    return sizeof head + (0 != (head.flags & MESSAGE_HAS_ORIGIN) ? sizeof(message_origin_t) : 0) +
           (0 != (head.flags & MESSAGE_IS_LONG) ? sizeof(message_reference_t) : head.length);
}

void message_writer_init_stream(message_writer_t *writer, log_stream_t stream)
{
    *writer = (message_writer_t){0};
    segment_writer_init(&writer->segments, stream);
}

static char *data_path(const message_writer_t *writer)
{
    return log_stream_path(&writer->segments.stream, writer->segments.first, SEGMENT_DATA_SUFFIX);
}

void message_writer_finish(message_writer_t *writer)
{
    if (NULL != writer->data.bytes) {
        char *path = data_path(writer);
        segment_writer_finish_file(&writer->segments, path, &writer->data, writer->data_used);
        free(path);
        writer->data_last_used = writer->data_used;
    }
    segment_writer_finish(&writer->segments);
}

static size_t open_size(const message_writer_t *writer)
{
    return writer->segments.file.size + writer->data.size;
}

uint64_t message_writer_size(const message_writer_t *writer)
{
    return writer->segments.finished_size + open_size(writer);
}

void message_writer_measure(message_writer_t *writer)
{
    const uint64_t size = log_stream_size(&writer->segments.stream);
    writer->segments.finished_size = size > open_size(writer) ? size - open_size(writer) : 0;
}

void message_writer_move(message_writer_t *writer, uint64_t count)
{
    log_file_unmap(&writer->data);
    segment_writer_abandon(&writer->segments);
    writer->count = count;
}

void message_writer_drop_all(message_writer_t *writer)
{
    message_writer_move(writer, writer->count);
    segment_writer_cut(&writer->segments, 0, 0);
    writer->segments.finished_size = 0;
}

static size_t next_data_offset(const message_writer_t *writer)
{
    return reprise_round_up(writer->data_used, DATA_ALIGNMENT);
}

static inline bool has_room(const message_writer_t *writer, const log_message_t *message)
{
    const size_t overhead = sizeof(message_head_t) + sizeof(message_origin_t);
    if (!message_is_long(message)) {
        return segment_writer_room(&writer->segments) >= overhead + message->length;
    }
    return segment_writer_room(&writer->segments) >= overhead + sizeof(message_reference_t) &&
           (NULL == writer->data.bytes ||
            next_data_offset(writer) + message->length <= writer->data.size);
}

static size_t data_size(size_t usual, size_t length)
{
    size_t size = usual;
    while (size < length && size < RECYCLER_LARGEST) {
        size *= 2;
    }
    return size > length ? size : length;
}

static message_reference_t store_long_payload(message_writer_t *writer,
                                              const log_message_t *message)
{
    if (NULL == writer->data.bytes) {
        char *path = data_path(writer);
        const size_t usual =
            segment_writer_next_size(&writer->segments, writer->data_last_used + message->length);
        writer->data = segment_writer_create_file(&writer->segments, path, NULL, 0,
                                                  data_size(usual, message->length));
        writer->data_used = 0;
        free(path);
    }

    const size_t offset = next_data_offset(writer);
    if (writer->data.is_resident) {
        reprise_copy_bypassing((char *) writer->data.bytes + offset, message->data,
                               message->length);
    } else if (message->length < SHORTEST_WRITTEN) {
        memcpy(writer->data.bytes + offset, message->data, message->length);
    } else {
        char *path = data_path(writer);
        log_file_write(path, message->data, message->length, offset);
        free(path);
    }
    writer->data_used = offset + message->length;
    return (message_reference_t){offset, message->length,
                                 payload_hash(message->data, message->length)};
}

__attribute__((always_inline)) static inline void
put_record(message_writer_t *writer, const log_message_t *message, bool starts_segment)
{
    message_head_t head = {.flags = MESSAGE_PRESENT, .tag = message->tag};
    uint8_t *at = writer->segments.at + sizeof head;
    if (message->synchronous) {
        head.flags |= MESSAGE_SYNCHRONOUS;
    }
    if (starts_segment || message->context != writer->context) {
        const message_origin_t origin = {message->context, message->source};
        head.flags |= MESSAGE_HAS_ORIGIN;
        at = mempcpy(at, &origin, sizeof origin);
        writer->context = message->context;
    }
    if (message_is_long(message)) {
        const message_reference_t reference = store_long_payload(writer, message);
        head.flags |= MESSAGE_IS_LONG;
        memcpy(at, &reference, sizeof reference);
    } else if (message->length > 0) {
        head.length = (uint16_t) message->length;
        memcpy(at, message->data, message->length);
    }
    memcpy(writer->segments.at, &head, sizeof head);
    segment_writer_commit(&writer->segments, record_size(head));
    writer->count++;
}

bool message_writer_append_in_place(message_writer_t *writer, const log_message_t *message)
{
    if (!has_room(writer, message) || (message_is_long(message) && NULL == writer->data.bytes)) {
        return false;
    }
    put_record(writer, message, false);
    return true;
}

void message_writer_append(message_writer_t *writer, const log_message_t *message)
{
    const bool starts_segment = !has_room(writer, message);
    if (starts_segment) {
        message_writer_finish(writer);
        segment_writer_start(&writer->segments, writer->count, 0);
    }
    put_record(writer, message, starts_segment);
}

uint64_t message_writer_most_growth(const message_writer_t *writer, const log_message_t *message)
{
    const size_t largest = segment_writer_next_size(&writer->segments, writer->segments.largest);
    return largest + (message_is_long(message) ? data_size(largest, message->length) : 0);
}

static size_t measure_record(const uint8_t *bytes, size_t available)
{
    message_head_t head = {0};
    if (available >= sizeof head) {
        memcpy(&head, bytes, sizeof head);
    }
    const bool is_whole = 0 != (head.flags & MESSAGE_PRESENT) &&
                          head.length <= MESSAGE_LONGEST_INLINE && record_size(head) <= available;
    return is_whole ? record_size(head) : 0;
}

static const uint8_t *take(const uint8_t *at, void *field, size_t size)
{
    memcpy(field, at, size);
    return at + size;
}

/* Reads the next record of the current segment, leaving a long payload unresolved. */
static message_head_t take_record(message_reader_t *reader, const uint8_t **rest)
{
    message_head_t head;
    *rest = take(reader->segments.at, &head, sizeof head);
    if (0 != (head.flags & MESSAGE_HAS_ORIGIN)) {
        *rest = take(*rest, &reader->origin, sizeof reader->origin);
    }
    reader->segments.at += record_size(head);
    reader->number++;
    return head;
}

static void skip_to(message_reader_t *reader, uint64_t number)
{
    const uint8_t *rest = NULL;
    while (reader->number < number && reader->segments.at != reader->segments.end) {
        (void) take_record(reader, &rest);
    }
}

void message_reader_open_stream(message_reader_t *reader, log_stream_t stream, uint64_t number)
{
    *reader = (message_reader_t){0};
    segment_reader_init(&reader->segments, stream, measure_record);
    message_reader_seek(reader, number);
}

void message_reader_seek(message_reader_t *reader, uint64_t number)
{
    skip_to(reader, number);
    if (reader->number != number || reader->segments.at == reader->segments.end) {
        reader->number = segment_reader_enter(&reader->segments, number);
        skip_to(reader, number);
    }
}

static bool find_long_payload(message_reader_t *reader, const uint8_t *at, log_message_t *message)
{
    segment_reader_t *segments = &reader->segments;
    segment_t *segment = &segments->segments[segments->current];
    if (NULL == segment->data.bytes) {
        char *path = log_stream_path(&segments->stream, segment->first, SEGMENT_DATA_SUFFIX);
        const bool is_mapped = log_file_map(path, &segment->data, &segments->error);
        free(path);
        if (!is_mapped) {
            return false;
        }
    }

    message_reference_t reference;
    (void) take(at, &reference, sizeof reference);
    if (reference.length <= MESSAGE_LONGEST_INLINE) {
        return segment_reader_refuse(segments, "", "holds a record that makes no sense");
    }
    if (reference.offset >= segment->data.size ||
        reference.length > segment->data.size - reference.offset) {
        segments->is_cut = true;
        if (segments->current + 1 < segments->count) {
            return segment_reader_refuse(segments, SEGMENT_DATA_SUFFIX, "is too short");
        }
        return false;
    }
    message->data = segment->data.bytes + reference.offset;
    message->length = reference.length;
    message->check = reference.check;
    return true;
}

bool message_reader_skim(message_reader_t *reader, log_message_t *message)
{
    segment_reader_t *segments = &reader->segments;
    while (segments->at == segments->end) {
        if (!segment_reader_advance(segments, reader->number)) {
            return false;
        }
    }

    const uint8_t *rest = NULL;
    const message_head_t head = take_record(reader, &rest);
    *message = (log_message_t){.context = reader->origin.context,
                               .source = reader->origin.source,
                               .tag = head.tag,
                               .synchronous = 0 != (head.flags & MESSAGE_SYNCHRONOUS),
                               .length = head.length,
                               .data = rest};
    if (0 != (head.flags & MESSAGE_IS_LONG) && !find_long_payload(reader, rest, message)) {
        segments->at = segments->end;
        reader->number--;
        return false;
    }
    return true;
}

bool message_reader_next(message_reader_t *reader, log_message_t *message)
{
    if (!message_reader_skim(reader, message)) {
        return false;
    }
    if (message_is_long(message) &&
        message->check != payload_hash(message->data, message->length)) {
        reader->number--;
        return segment_reader_refuse(&reader->segments, SEGMENT_DATA_SUFFIX, "fails its checksum");
    }
    return true;
}

void message_reader_close(message_reader_t *reader)
{
    segment_reader_close(&reader->segments);
}
