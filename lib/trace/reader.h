/* Turns a rank's calls into the few actions that matter to a timeline, in the order in which they
 * took effect. */
#pragma once

#include "lib/trace/trace.h"

/* A wait that does not name its receives takes only those of one pool. */
typedef enum { POOL_PROGRAM, POOL_WINDOW_DATA, POOL_WINDOW_BATCHES, POOL_COUNT } pool_t;

typedef enum {
    ACTION_SEND,
    ACTION_POST,
    ACTION_AWAIT, /* the receive with that number */
    ACTION_AWAIT_OLDEST,
    ACTION_AWAIT_UNNAMED, /* up to that number of receives */
    ACTION_CHECKPOINT,
    ACTION_END
} action_kind_t;

typedef struct {
    action_kind_t kind;
    pool_t pool;
    call_t call;
    uint64_t number;
    int source; /* that a posted receive got its message from */
} action_t;

typedef struct trace_reader trace_reader_t;

trace_reader_t *trace_reader_open(const trace_rank_t *rank, int size);
/* The last action is ACTION_END. */
action_t trace_reader_next(trace_reader_t *reader);
void trace_reader_close(trace_reader_t *reader);
