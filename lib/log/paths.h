/* The name of every file in a log directory, and the one way to replace such a file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "lib/log/format.h"

/* For the directory. This is where a resume moves the recording that it follows. */
#define EARLIER_RECORDING "%s/earlier"

/* A file has this after its name until it is whole. */
#define LOG_DRAFT_SUFFIX ".new"
/* This follows a segment's name in that of its companion, which holds long payloads. */
#define SEGMENT_DATA_SUFFIX ".data"

/* Which large inputs a recording has named and not copied; see lib/kernel/preserved.c. */
#define LOG_INPUT_NOTES "%s/reprise-inputs"

/* What a rank's directory may hold. A new name needs a row in the table of paths.c.
 *
 * A resume moves the files in this order. The calls go first, and the positions after the other
 * event streams and the info, so a kill half way never leaves a position that seems usable with
 * only some of what it needs. Files without a mark go before the info, which shows that they are
 * ours. */
typedef enum {
    LOG_NAME_CALLS,
    LOG_NAME_CLOCK,
    LOG_NAME_KERNEL,
    LOG_NAME_MATCHES,
    LOG_NAME_NAMES,
    LOG_NAME_TIMES,
    LOG_NAME_SENT,
    LOG_NAME_REPLAYED,
    LOG_NAME_SPARE,
    LOG_NAME_INPUT,
    LOG_NAME_ENDS,
    LOG_NAME_FAILURES,
    LOG_NAME_COSTS,
    LOG_NAME_USAGE,
    LOG_NAME_KEEPER,
    LOG_NAME_PID,
    LOG_NAME_UNDO,
    LOG_NAME_INFO,
    LOG_NAME_POSITION,
    LOG_NAME_CHECKPOINT,
    LOG_NAME_OLD_DRAFT, /* a checkpoint that a writer of format 1 did not finish */
    LOG_NAME_COUNT
} log_name_t;

/* What the thing of some name is like, by which ownership.c tells it from a user's. */
typedef enum {
    LOG_FORM_MARKED,    /* a file that starts with its row's mark */
    LOG_FORM_STREAM,    /* a directory of segments */
    LOG_FORM_SCRATCH,   /* a file of any bytes */
    LOG_FORM_PROTECTED, /* the same, but only a protected rank makes it */
    LOG_FORM_TREE       /* a directory that a protected rank makes and fills as it likes */
} log_form_t;

typedef struct {
    const char *text;
    const char *mark;
    log_form_t form;
    log_content_t content; /* of a stream */
    bool is_numbered;      /* a decimal number follows the text */
} log_name_row_t;

const log_name_row_t *log_name_row(log_name_t name);

/* The name of the stream with that content. */
log_name_t log_stream_name(log_content_t content);

/* The caller frees each of these paths. A name that takes no number ignores it. */
char *log_rank_path(const char *directory, int rank);
char *log_numbered_path(const char *directory, int rank, log_name_t name, int number);
char *log_segment_path(const char *stream_directory, uint64_t first, const char *suffix);

static inline char *log_path(const char *directory, int rank, log_name_t name)
{
    return log_numbered_path(directory, rank, name, 0);
}

/* The rank whose directory has this name, or -1. */
int log_rank_of(const char *entry);

/* If `entry` is `name` and then `suffix`, returns its number, which is 0 for a name that takes
 * none. Otherwise returns -1. */
int log_number_of(const char *entry, log_name_t name, const char *suffix);

/* Whether `entry` is a segment's name and then `suffix`. */
bool log_is_segment_name(const char *entry, const char *suffix);

/* Returns false, with errno set, if it cannot write. */
typedef bool log_file_filler_t(FILE *file, const void *context);

/* Writes a draft and renames it, so a reader finds the old file or the whole new one. Returns 0,
 * or an errno value and leaves no draft. */
int log_replace_file(const char *path, log_file_filler_t *fill, const void *context);
int log_replace_bytes(const char *path, const void *bytes, size_t size);
/* The same, and the new file outlasts the host. */
int log_replace_synced(const char *path, const void *bytes, size_t size);

/* The scratch file of that number that a writer keeps for reuse. */
char *log_spare_path(const char *rank_directory, uint64_t number);
