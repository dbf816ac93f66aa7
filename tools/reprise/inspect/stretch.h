/* The part of a timeline that a diagram shows. */
#pragma once

#include "tools/reprise/inspect/timeline.h"

typedef struct {
    uint64_t first; /* step */
    uint64_t steps;
    mark_t *marks; /* those in the stretch, and later receives of what was sent in it */
    size_t count;
} stretch_t;

/* Up to `steps` steps around a rank's event. An event beyond its last means its end. The caller
 * frees the marks. */
stretch_t stretch_around(const survey_t *survey, int rank, uint64_t event, uint64_t steps);

static inline bool stretch_has(const stretch_t *stretch, moment_t moment)
{
    return moment.step >= stretch->first && moment.step - stretch->first < stretch->steps;
}
