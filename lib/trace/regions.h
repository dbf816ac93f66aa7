/* A region is what a rank is in for some time: a named call, or one that its event shows. */
#pragma once

#include "lib/trace/trace.h"

/* The values below REGION_COLLECTIVE are those of mpi_call_t. */
typedef enum {
    REGION_NONE = CALL_NONE,
    REGION_COLLECTIVE = CALL_COUNT, /* one that the log does not name */
    REGION_PROGRESS,                /* a message that belongs to no call */
    REGION_UNTIMED,                 /* messages of which only the payloads are logged */
    REGION_FIRST_EVENT,
    REGION_COUNT = REGION_FIRST_EVENT + EVENT_MATCH
} trace_region_t;

/* The region of an event that is no part of a named call, or REGION_NONE. */
trace_region_t region_of_event(const event_t *event);

/* NULL for a value that is no region. */
const char *region_name(trace_region_t region);
