/* The part of a timeline that a diagram shows. */
#pragma once

#include "lib/trace/timeline.h"

typedef struct {
    uint64_t first; /* step */
    uint64_t steps;
    mark_t *marks; /* those in the time window, and later receives of what was sent in it */
    size_t count;
} time_window_t;

/* Up to `steps` steps around a rank's event. An event beyond its last means its end. The caller
 * frees the marks. */
time_window_t time_window_around(const trace_t *trace, int rank, uint64_t event, uint64_t steps);

static inline bool time_window_has(const time_window_t *shown, moment_t moment)
{
    return moment.step >= shown->first && moment.step - shown->first < shown->steps;
}
