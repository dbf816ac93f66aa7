/* A stream is a numbered sequence of items, kept in a directory of segment files. Each segment is
 * named after its first item and can be read without the others, so a prefix can be dropped.
 *
 * A segment is a header and then records. A record exists once the header's `commit` covers it.
 * That word is stored in one piece, after the record, into a shared mapping; so whenever the writer
 * is killed, the file holds whole records and the checksum of exactly those. */
#pragma once

#include <stdatomic.h>

#include "lib/base/invariant.h"
#include "lib/log/file_pool.h"
#include "lib/log/paths.h"
#include "lib/log/payload_hash.h"
#include "lib/log/recycler.h"

typedef struct {
    log_preamble_t preamble;
    int32_t rank;
    int32_t peer; /* the receiver, for LOG_SENT */
    uint64_t job;
    uint64_t first; /* the number of the first item */
    uint64_t base;  /* for events, event_writer_t's `base` before the first item */
    uint64_t check; /* of all the above; it seeds the chain of the records' checksums */

    _Atomic uint64_t commit; /* low half: where the records end; high half: the chain there */
    _Atomic uint64_t tally;  /* its events, predicted ones too, times EVENT_TALLY_UNIT */
} segment_header_t;

typedef struct {
    char *directory;
    log_content_t content;
    uint64_t job;
    int rank;
    int peer;
} log_stream_t;

log_stream_t log_stream(const log_place_t *place, log_content_t content, int peer);

/* The path of the segment that starts with item `first`, plus `suffix`. The caller frees it. */
char *log_stream_path(const log_stream_t *stream, uint64_t first, const char *suffix);

/* The size of all its files together. */
uint64_t log_stream_size(const log_stream_t *stream);

enum { SEGMENT_SMALLEST = 16 << 10, SEGMENT_LARGEST = RECYCLER_SMALLEST };

typedef struct {
    uint8_t *at;  /* where the next record goes */
    uint8_t *end; /* equal to `at` while no segment is open */
    uint64_t chain;
    log_mapping_t file;
    uint64_t first;
    size_t last_used; /* a busy stream gets ever larger segments, and a quiet one stays small */
    size_t largest;
    uint64_t finished_size; /* of the files before the open one, and their companions */
    /* At most one of these is not NULL. */
    recycler_t *recycler;
    file_pool_t *pool;
    log_stream_t stream;
} segment_writer_t;

void segment_writer_init(segment_writer_t *writer, log_stream_t stream);

/* The size for a new file, if its predecessor took `last_used` bytes. */
size_t segment_writer_next_size(const segment_writer_t *writer, size_t last_used);

/* As log_file_create and log_file_finish, for a segment or its companion. A file that is reused may
 * hold old bytes after its head. The second adds to `finished_size`. */
log_mapping_t segment_writer_create_file(const segment_writer_t *writer, const char *path,
                                         const void *head, size_t head_size, size_t size);
void segment_writer_finish_file(segment_writer_t *writer, const char *path, log_mapping_t *mapping,
                                size_t used);

/* Finishes the open segment, if any, and opens the next. */
void segment_writer_start(segment_writer_t *writer, uint64_t first, uint64_t base);
void segment_writer_finish(segment_writer_t *writer);

/* Deletes the segments that hold only items below `number`. The last one always stays. */
void segment_writer_drop(const segment_writer_t *writer, uint64_t number);

/* Deletes the segments that start in that range, the last first. None of them may be open. */
void segment_writer_delete(const segment_writer_t *writer, uint64_t first, uint64_t end);

/* For a fork of a writer that has written on since. Takes the files back to the `count` items that
 * there were at the fork, and lets go of the open segment. `tally_unit` is what an item adds to the
 * header's tally. A call that a kill cut short may be repeated. */
void segment_writer_cut(segment_writer_t *writer, uint64_t count, uint64_t tally_unit);

/* Lets go of the open segment without touching it, because another process has written to it. */
void segment_writer_abandon(segment_writer_t *writer);

static inline segment_header_t *segment_writer_header(const segment_writer_t *writer)
{
    return (segment_header_t *) (void *) writer->file.bytes;
}

static inline size_t segment_writer_room(const segment_writer_t *writer)
{
    return (size_t) ((uintptr_t) writer->end - (uintptr_t) writer->at);
}

/* The chain of checksums, one record further. Only a long one gains from vector instructions. */
__attribute__((always_inline)) static inline uint64_t segment_chain(uint64_t chain,
                                                                    const void *record, size_t size)
{
    return size > XXH3_MIDSIZE_MAX ? payload_hash_seeded(record, size, chain)
                                   : XXH3_64bits_withSeed(record, size, chain);
}

/* Makes the `size` bytes at `writer->at` a record. */
__attribute__((always_inline)) static inline void segment_writer_commit(segment_writer_t *writer,
                                                                        size_t size)
{
    REPRISE_ASSERT(size > 0 && size <= segment_writer_room(writer) && 0 != writer->at[0]);
    const uint64_t chain = segment_chain(writer->chain, writer->at, size);
    writer->chain = chain;
    writer->at += size;
    /* Pairs with the load in verify_records, for a reader that runs beside the writer. */
    atomic_store_explicit(&segment_writer_header(writer)->commit,
                          chain << 32 | (uint64_t) (writer->at - writer->file.bytes),
                          memory_order_release);
}

typedef struct {
    uint64_t first;
    log_mapping_t file;
    log_mapping_t data; /* its companion, which holds long payloads */
} segment_t;

/* Adds to `*segments` those that start after its last one. False, with errno set, if it cannot. */
bool log_stream_find_segments(const log_stream_t *stream, segment_t **segments, size_t *count);

/* The size of the record at `bytes`, or 0 unless a whole one is there. */
typedef size_t segment_measure_t(const uint8_t *bytes, size_t available);

typedef struct {
    log_error_t error;
    bool is_cut; /* a file is shorter than its header says, so its checksum cannot be tested */

    const uint8_t *at, *end; /* the unread records of the current segment */
    uint64_t base, tally;    /* from its header */
    size_t current;

    log_stream_t stream;
    segment_measure_t *measure;
    segment_t *segments; /* ascending; they stay mapped until released */
    size_t count;
    size_t released;
} segment_reader_t;

/* Reads nothing yet. */
void segment_reader_init(segment_reader_t *reader, log_stream_t stream, segment_measure_t *measure);
void segment_reader_close(segment_reader_t *reader);

/* Looks for segments anew, then verifies and enters the last that starts at or before `number`, or
 * else the first. Returns the number of its first item, which is 0 for an empty stream. */
uint64_t segment_reader_enter(segment_reader_t *reader, uint64_t number);

/* Verifies and enters the next segment, which must start at `number`. False if there is none. */
bool segment_reader_advance(segment_reader_t *reader, uint64_t number);

/* Leaves out the segments from `number` on, until it next looks for them. None has been entered. */
void segment_reader_end_before(segment_reader_t *reader, uint64_t number);

/* Unmaps the segments that hold only items below `number`, but not the current one. */
void segment_reader_release(segment_reader_t *reader, uint64_t number);

/* Reports that the current segment, or its companion, is `what`. Returns false. */
bool segment_reader_refuse(segment_reader_t *reader, const char *suffix, const char *what);

static inline bool segment_reader_is_ok(const segment_reader_t *reader)
{
    return LOG_OK == reader->error.status;
}
