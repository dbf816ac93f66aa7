/* What a recording holds, found by reading all of it once. That is also its check of integrity. */
#pragma once

#include "lib/log/failures.h"
#include "lib/log/info.h"
#include "lib/trace/trace.h"

typedef struct {
    int receiver;
    uint64_t messages;
    uint64_t bytes;
} traffic_t;

typedef struct {
    int number;
    uint64_t bytes;
} checkpoint_summary_t;

typedef struct {
    log_info_t info;
    bool has_info;
    log_error_t error; /* the first that was met */
    bool is_cut;       /* a file has lost its end */
    bool is_trimmed;   /* a snapshot has dropped the beginning, which the totals then lack */

    uint64_t events; /* the number of the last call */
    uint64_t polls;
    uint64_t receives;
    uint64_t wildcard_matches;
    uint64_t clock_readings;
    uint64_t system_calls;
    uint64_t disk_bytes;
    uint64_t messages_out, bytes_out;
    uint64_t messages_in, bytes_in;

    traffic_t *traffic; /* by ascending receiver, with none that got nothing */
    size_t traffic_count;
    call_t *last_calls; /* oldest first */
    size_t last_call_count;
    checkpoint_summary_t *checkpoints; /* the sound ones, newest first */
    size_t checkpoint_count;
    failure_t *failures;
    size_t failure_count;
} rank_summary_t;

typedef struct {
    const char *directory;
    const log_info_t *job; /* that of the first rank that has one */
    int size;
    rank_summary_t *ranks;
    trace_t trace; /* for drawing the same recording */
} summary_t;

/* Dies if no rank's log can be read. Lesser faults show in each rank's `error`. */
summary_t summary_read(const char *directory, size_t last_calls);
void summary_free(summary_t *summary);

bool summary_is_intact(const summary_t *summary);
