/* What a recording holds, found by reading all of it once. That is also its check of integrity. */
#pragma once

#include "lib/log/failures.h"
#include "lib/log/info.h"
#include "lib/log/saved.h"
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
    failure_t *failures; /* one for each worker that ended, also for a rollback of all ranks */
    size_t failure_count;
    checkpoint_cost_t *costs; /* only rank 0 has these */
    size_t cost_count;
    usage_t usage;
} rank_summary_t;

/* A rollback of all ranks. */
typedef struct {
    const failure_t *first; /* a rank's record of it, or NULL if there was none with that number */
    uint64_t lost_us;       /* the most on any rank */
    uint64_t events;        /* that all ranks together had to do again */
} rollback_summary_t;

typedef struct {
    const log_info_t *job; /* that of the first rank that has one */
    int size;
    rank_summary_t *ranks;
    saved_index_t saved;
    log_error_t saved_error;
    trace_t trace; /* for drawing the same recording */
} summary_t;

/* Dies if no rank's log can be read. Lesser faults show in each rank's `error`. */
summary_t summary_read(const char *directory, size_t last_calls);
void summary_free(summary_t *summary);

/* They are numbered from 1. */
rollback_summary_t summary_rollback(const summary_t *summary, uint64_t number);
/* The number of the rollback that one of the rank's failures led to, or 0. */
uint64_t summary_rollback_after(const rank_summary_t *rank, size_t failure);

bool summary_is_intact(const summary_t *summary);
