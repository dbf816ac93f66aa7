/* The file that says what a rank's streams are a recording of, and how that rank ended. */
#pragma once

#include "lib/log/file.h"
#include "lib/log/format.h"
#include "lib/log/ownership.h"

typedef enum {
    LOG_ENDED_UNKNOWN,   /* still running, or killed without warning */
    LOG_ENDED_FINALIZED, /* through MPI_Finalize; whether it then exited is unknown */
    LOG_ENDED_EXITED,    /* after MPI_Finalize. detail: the status */
    LOG_ENDED_EARLY,     /* exited without MPI_Finalize. detail: the status */
    LOG_ENDED_ABORTED,   /* detail: MPI_Abort's code */
    LOG_ENDED_SIGNALLED, /* detail: the signal */
    LOG_ENDED_LOG_FAILED /* the log could not be written */
} log_ending_t;

enum {
    LOG_HAS_PAYLOADS = 1,   /* all of them */
    LOG_HAS_CLOCK = 2,      /* its readings of clocks were logged */
    LOG_IS_RECOVERABLE = 4, /* so its streams may lack their beginnings */
    LOG_HAS_KERNEL = 8,     /* its system calls were logged */
    LOG_ONLY_RECORDS = 16,  /* it has the snapshots of a recoverable rank only to save them */
};

typedef struct {
    const char *bytes; /* a zero byte follows */
    size_t length;
} log_text_t;

typedef enum {
    LOG_TEXT_PROGRAM,   /* the executable's path */
    LOG_TEXT_ARGUMENTS, /* argv, each ended by a zero byte */
    LOG_TEXT_HOST,
    LOG_TEXT_OPEN_MPI, /* its version */
    LOG_TEXT_PML,
    LOG_TEXT_PLACEMENT, /* see placement.h */
    LOG_TEXT_COUNT
} log_text_kind_t;

typedef struct {
    log_place_t place;
    int version; /* of the format; a writer may leave it 0, for the newest */
    int size;    /* of MPI_COMM_WORLD */
    uint32_t flags;
    unsigned processor; /* as in ELF; a writer may leave it 0, for its own */
    int64_t started;    /* seconds since 1970 */
    log_text_t texts[LOG_TEXT_COUNT];
    log_ending_t ending;
    int ending_detail;

    log_mapping_t file; /* when read: what the texts point into */
} log_info_t;

/* The path of a rank's info file. The caller frees it. */
char *log_info_path(const char *directory, int rank);

/* Makes the rank's directory and its info file. Ends the process if a user's file there has one of
 * the log's names. */
void log_info_write(const log_info_t *info);

/* Takes flags out of the info file of a rank that still runs, if it has one. */
void log_info_clear_flags(const log_place_t *place, uint32_t flags);

/* Safe in a signal handler. */
void log_info_write_ending(const char *path, log_ending_t ending, int detail);

/* LOG_MISSING means that the rank has no log there. `info` keeps the `directory` pointer. */
bool log_info_read(log_info_t *info, const char *directory, int rank, log_error_t *error);

/* Reads the info of the lowest rank that has a sound one. That need not be rank 0, whose log may be
 * on another host. */
bool log_info_read_any(log_info_t *info, const char *directory, log_error_t *error);
void log_info_close(log_info_t *info);

/* Any host can read a recording, but its system calls and data suit only one kind of processor. */
bool log_info_check_processor(const log_info_t *info, log_error_t *error);

/* Whether the rank got through MPI_Finalize, so that its streams were whole. */
static inline bool log_info_is_finished(const log_info_t *info)
{
    return LOG_ENDED_FINALIZED == info->ending || LOG_ENDED_EXITED == info->ending;
}

/* Whether the run was made with `reprise protect`. */
static inline bool log_flags_say_protected(uint32_t flags)
{
    return LOG_IS_RECOVERABLE == (flags & (LOG_IS_RECOVERABLE | LOG_ONLY_RECORDS));
}
