/* A cursor is one place in all the streams of this rank's log. Snapshots and checkpoints both go
 * back by it. A snapshot is a fork, so it still holds its cursor in memory, and a checkpoint stores
 * one in a file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/log/interval.h"

/* Each field counts what came before that place. */
typedef struct {
    uint64_t calls;
    uint64_t receives;
    uint64_t matches; /* may be too low, which costs a reader only time; never too high */
    uint64_t readings;
    const uint64_t *sent; /* by receiver */
} log_cursor_t;

/* Where the program is. Its `sent` is valid until the next call. */
log_cursor_t cursor_tell(void);

/* The same place as a list of streams, which the caller frees. */
stream_start_t *cursor_list_streams(size_t *count);

/* Replays from there to the end of what the log holds now. If `sent` is NULL, the sender log stays
 * where it is. */
void cursor_seek(const log_cursor_t *cursor);

/* Whether no logged call, reading or message is left to repeat. */
bool cursor_is_at_end(void);

/* Deletes the determinants so far, except those after the cursor that was last given to
 * cursor_keep, and all messages. */
void cursor_trim(void);
void cursor_keep(const log_cursor_t *cursor);

/* From now on the observer hears when the calls, the matches or the readings take more space.
 * No file of theirs, or of the system calls, is larger than that. The system calls may keep so many
 * bytes of spare files. */
void cursor_watch_growth(size_t largest_segment, uint64_t spare_bytes);

/* In a process that a snapshot has forked: deletes all that was logged after that, except for the
 * system calls, and all messages. The files may be missing or from another history, and nothing
 * that is mapped is touched. cursor_seek must follow. */
void cursor_cut(void);

/* Ends the open files of the determinants, so that another writer may append to those streams. */
void cursor_finish_streams(void);

/* After a recording's checkpoint: the streams go on in new files, which need no earlier one. */
void cursor_begin_interval(void);
