/* lib/trace works out, from a recording alone, which send each receive got and in what order things
 * happened. The diagram of `reprise inspect` is drawn from it.
 *
 * reader.h turns one rank's logged calls into actions, such as sending, posting a receive and
 * waiting. timeline.h runs all ranks' actions together in logical time, and pairing.h matches their
 * messages as MPI must have. time_window.h picks the part of a timeline that is worth showing.
 * Nothing here keeps state of its own, and a lack of memory ends the process.
 *
 * This header has what they all start from: the recording, and its calls. */
#pragma once

#include "lib/log/event_log.h"

typedef struct {
    const log_place_t *place; /* NULL if the rank's log cannot be read */
    uint64_t receives;        /* how many it posted */
} trace_rank_t;

typedef struct {
    int size;
    trace_rank_t *ranks;
} trace_t;

typedef struct {
    event_t event;
    uint64_t number;  /* from 1 */
    uint64_t repeats; /* more than 1 for a run of polls */
} call_t;

/* Takes a whole run of polls at once, so the time does not depend on how long the rank polled. */
static inline bool call_next(event_reader_t *reader, call_t *call)
{
    call->number = reader->number + 1;
    if (!event_reader_next(reader, &call->event)) {
        return false;
    }
    if (EVENT_POLL == call->event.kind) {
        /* The format has a poll always predict another. */
        reader->number += reader->predicted;
        reader->predicted = 0;
    }
    call->repeats = reader->number + 1 - call->number;
    return true;
}

static inline bool call_is_send(const call_t *call)
{
    return EVENT_SEND == call->event.kind || EVENT_ISEND == call->event.kind;
}
