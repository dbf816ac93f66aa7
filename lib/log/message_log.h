/* The messages that one rank sent to another, in the order in which its PML was given them. */
#pragma once

#include <string.h>

#include "lib/log/segment.h"

typedef struct {
    uint64_t context; /* names the communicator for good */
    int32_t source;   /* the sender's rank in it */
    int32_t tag;
    bool synchronous;
    uint64_t length;
    const void *data;
    uint64_t check; /* from a reader: the hash of a long payload */
} log_message_t;

/* A record starts with this. Then come a message_origin_t if MESSAGE_HAS_ORIGIN, and either the
 * payload or, if MESSAGE_IS_LONG, a message_reference_t. */
typedef struct {
    uint16_t flags;
    uint16_t length; /* of a payload that is in the record */
    int32_t tag;
} message_head_t;

enum {
    MESSAGE_PRESENT = 1, /* so that zeros are no record */
    MESSAGE_SYNCHRONOUS = 2,
    MESSAGE_HAS_ORIGIN = 4, /* otherwise it is that of the record before */
    MESSAGE_IS_LONG = 8,
};

enum { MESSAGE_LONGEST_INLINE = 4096 };

static inline bool message_is_long(const log_message_t *message)
{
    return message->length > MESSAGE_LONGEST_INLINE;
}

typedef struct __attribute__((packed)) {
    uint64_t context;
    int32_t source;
} message_origin_t;

/* Where a long payload is in the segment's companion file. */
typedef struct {
    uint64_t offset;
    uint64_t length;
    uint64_t check;
} message_reference_t;

typedef struct {
    uint64_t count; /* the number of the next message */
    uint64_t context;
    segment_writer_t segments;
    log_mapping_t data;
    size_t data_used;
    size_t data_last_used;
} message_writer_t;

/* Touches no file before the first message. */
void message_writer_init_stream(message_writer_t *writer, log_stream_t stream);

static inline void message_writer_init(message_writer_t *writer, const log_place_t *place,
                                       int receiver)
{
    message_writer_init_stream(writer, log_stream(place, LOG_SENT, receiver));
}

/* Ends the open segment. Appending again starts another. */
void message_writer_finish(message_writer_t *writer);

/* Goes on from message `count`, leaving the files as another process left them. */
void message_writer_move(message_writer_t *writer, uint64_t count);

/* Deletes all files of the stream, whoever wrote them, and touches no mapping. */
void message_writer_drop_all(message_writer_t *writer);

/* The disk space that the stream takes. Measure it anew when others have changed its files. */
uint64_t message_writer_size(const message_writer_t *writer);
void message_writer_measure(message_writer_t *writer);

/* The message outlives the process once this returns. */
void message_writer_append(message_writer_t *writer, const log_message_t *message);
/* The same, unless that would take a new file: then it returns false. */
bool message_writer_append_in_place(message_writer_t *writer, const log_message_t *message);
/* The most that the new files for this message may take. */
uint64_t message_writer_most_growth(const message_writer_t *writer, const log_message_t *message);

__attribute__((always_inline)) static inline bool
message_writer_put_tiny(message_writer_t *writer, int32_t tag, const void *data, size_t length)
{
    const uint64_t head = MESSAGE_PRESENT | length << 16 | (uint64_t) (uint32_t) tag << 32;
    __builtin_prefetch(writer->segments.at + 256, 1);
    uint8_t *payload = mempcpy(writer->segments.at, &head, sizeof head);
    if (length > 0) {
        memcpy(payload, data, length);
    }
    segment_writer_commit(&writer->segments, sizeof head + length);
    writer->count++;
    return true;
}

/* The same for the commonest messages in standard mode, unless it returns false. With a constant
 * length, the copy and the checksum are a few instructions. */
__attribute__((always_inline)) static inline bool
message_writer_append_tiny(message_writer_t *writer, uint64_t context, int32_t tag,
                           const void *data, size_t length)
{
    if (context != writer->context ||
        segment_writer_room(&writer->segments) < sizeof(message_head_t) + sizeof(double)) {
        return false;
    }
    if (__builtin_expect(sizeof(double) == length, 1)) {
        return message_writer_put_tiny(writer, tag, data, sizeof(double));
    }
    if (sizeof(int) == length) {
        return message_writer_put_tiny(writer, tag, data, sizeof(int));
    }
    return 0 == length && message_writer_put_tiny(writer, tag, data, 0);
}

/* Fetches the lines that the record of another message of that length would take. */
static inline void message_writer_expect(const message_writer_t *writer, size_t length)
{
    enum { LINE = 64 };

    for (size_t offset = LINE; length <= MESSAGE_LONGEST_INLINE && offset <= length;
         offset += LINE) {
        __builtin_prefetch((const void *) ((uintptr_t) writer->segments.at + offset), 1);
    }
}

typedef struct {
    uint64_t number; /* of the next message */
    segment_reader_t segments;
    message_origin_t origin;
} message_reader_t;

/* Starts at message `number`, or the nearest there is: see `reader->number`. A stream that was
 * never written is empty. Errors, here and later, end it and show in `reader->segments.error`. */
void message_reader_open_stream(message_reader_t *reader, log_stream_t stream, uint64_t number);

static inline void message_reader_open(message_reader_t *reader, const log_place_t *sender,
                                       int receiver, uint64_t number)
{
    message_reader_open_stream(reader, log_stream(sender, LOG_SENT, receiver), number);
}

/* Moves to message `number`, or to the nearest that the stream has by now. */
void message_reader_seek(message_reader_t *reader, uint64_t number);

/* The data stays in place until segment_reader_release passes it, or the reader is closed. */
bool message_reader_next(message_reader_t *reader, log_message_t *message);
/* The same, but a long payload is neither read nor verified. */
bool message_reader_skim(message_reader_t *reader, log_message_t *message);
void message_reader_close(message_reader_t *reader);
