/* Reading a rank's calls in time that does not depend on how long it polled. */
#pragma once

#include "lib/log/event_log.h"
#include "tools/reprise/inspect/survey.h"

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
