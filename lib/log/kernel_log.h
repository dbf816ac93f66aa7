/* The stream of a rank's system calls. Each record says which call was made, with a hash of its
 * arguments, and holds all that the kernel gave back. lib/kernel writes and answers from it. */
#pragma once

#include "lib/log/segment.h"

/* Records that are no system call. The numbers are part of the log format. */
enum {
    KERNEL_DATA = 0xff00, /* the first bytes of a long payload, before the record that owns them */
    KERNEL_MPI_INIT,      /* the calls before this one came before MPI_Init */
    KERNEL_SIGNAL,        /* result: the signal; content: kernel_delivery_t; payload: siginfo_t */
    KERNEL_UNLOGGED,      /* payload: a phrase for something that could not be logged */
    KERNEL_READING,       /* payload: a time or a random number that no system call gave */
    KERNEL_MAPPED,        /* payload: the bytes of a file, as it was mapped */
    KERNEL_IDENTITY,      /* payload: kernel_identity_t, for a file that is read again by name */
    KERNEL_DIGEST,        /* payload: a hash of what has been read from such a file */
    KERNEL_ORIGINAL,      /* payload: kernel_original_t, for the file that the next call changes */
    KERNEL_TIME,          /* result: when the next call ended, in nanoseconds since 1970 */
};

/* When a caught signal's handler ran. */
typedef enum { KERNEL_BEFORE_CALL, KERNEL_AFTER_MPI_CALL, KERNEL_AT_ONCE } kernel_delivery_t;

typedef struct {
    int64_t size;
    int64_t modified; /* nanoseconds since 1970 */
    char path[4096];  /* the payload ends with its zero byte */
} kernel_identity_t;

/* The record's `result` is the file's size, and its `content` a hash of its inode. The file's bytes
 * may follow. */
typedef struct {
    int64_t modified;
    uint64_t inode;
    uint32_t mode;
    uint32_t interval; /* it rises at each checkpoint */
} kernel_original_t;

/* The payload follows, padded to 8 bytes. */
typedef struct {
    uint32_t mark : 8;    /* never 0, which is how unused space starts */
    uint32_t pieces : 24; /* how many KERNEL_DATA records just before this one are its own */
    uint16_t length;      /* of the payload */
    uint16_t number;      /* of the system call on the info's processor, or one of the above */
    uint32_t event;       /* the low bits of the number of MPI events before it */
    uint32_t key;         /* a hash of the arguments that say what was asked */
    int64_t result;
    uint64_t content; /* a hash of the data that was written, or what kind of file was opened */
} kernel_record_t;

/* So that any record fits in the smallest segment. */
enum { KERNEL_LONGEST_PAYLOAD = 12 << 10 };

static inline size_t kernel_record_size(size_t length)
{
    return sizeof(kernel_record_t) + ((length + 7) & ~(size_t) 7);
}

/* Starts as zeros. Until it is given a place, it keeps its records in memory. */
typedef struct {
    uint64_t count; /* the number of the next record */
    bool has_place;
    segment_writer_t segments;
    uint8_t *early;
    size_t early_size, early_capacity;
    file_pool_t pool;
    uint64_t most_spare_bytes;
} kernel_writer_t;

/* Moves the records so far to their place in the log. */
void kernel_writer_place(kernel_writer_t *writer, const log_place_t *place);
/* Room for the next record, with a payload of up to `length` bytes. Asking again before the commit
 * gives the same room. */
kernel_record_t *kernel_writer_reserve(kernel_writer_t *writer, size_t length);
/* The record outlives the process once this returns, if the writer has a place. */
void kernel_writer_commit(kernel_writer_t *writer, kernel_record_t *record);
/* From now on it keeps up to that many bytes of the files that it drops, for reuse. */
void kernel_writer_reuse_files(kernel_writer_t *writer, const log_place_t *place, uint64_t bytes);
/* Deletes those. After a fork this is due before any other use. */
void kernel_writer_clear_spares(kernel_writer_t *writer);
/* The disk space that the stream takes, with its spare files. */
uint64_t kernel_writer_size(const kernel_writer_t *writer);
/* Goes on from record `count`, leaving the files as another process left them. */
void kernel_writer_move(kernel_writer_t *writer, uint64_t count);
/* Deletes what other processes have added since this one last finished a segment. */
void kernel_writer_cut(kernel_writer_t *writer);
/* Deletes the records below `number`, as far as whole files allow. */
void kernel_writer_drop(kernel_writer_t *writer, uint64_t number);

typedef struct {
    uint64_t number; /* of the next record */
    segment_reader_t segments;
} kernel_reader_t;

/* Starts at record `number`, or at the nearest that the stream has. Errors, here and later, end the
 * stream and show in `reader->segments.error`. */
void kernel_reader_open(kernel_reader_t *reader, const log_place_t *place, uint64_t number);
/* NULL at the end. The record stays in place until segment_reader_release passes it. */
const kernel_record_t *kernel_reader_next(kernel_reader_t *reader);
