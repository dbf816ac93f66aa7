/* Places every rank's sends and receives in logical time, and pairs them. A log has no timestamps,
 * so this runs the job again on paper: each of those takes one step, and a receive comes after its
 * send. */
#pragma once

#include "lib/trace/trace.h"

typedef enum { MARK_SEND, MARK_RECEIVE, MARK_CHECKPOINT, MARK_END } mark_kind_t;

typedef struct {
    int rank;
    uint64_t step;
    uint64_t event;
} moment_t;

typedef struct {
    mark_kind_t kind;
    moment_t at;
    event_t call; /* for a receive, its send */
    bool is_one_sided;

    moment_t sent; /* this and the next are for a receive */
    bool is_wildcard;
} mark_t;

typedef void timeline_visitor_t(const mark_t *mark, void *context);

/* Visits each rank's marks in order. The calls must not have been trimmed. */
void timeline_walk(const trace_t *trace, timeline_visitor_t *visit, void *context);
