#include "tools/reprise/inspect/stretch.h"

#include "lib/base/sizes.h"
#include "tools/reprise/inspect/memory.h"

typedef struct {
    moment_t wanted; /* the search fills in its step */
    bool is_found;
    uint64_t total_steps;
} search_t;

static void search(const mark_t *mark, void *context)
{
    search_t *state = context;
    if (!state->is_found && mark->at.rank == state->wanted.rank) {
        state->wanted.step = mark->at.step;
        state->is_found = mark->at.event >= state->wanted.event;
    }
    if (mark->at.step >= state->total_steps) {
        state->total_steps = mark->at.step + 1;
    }
}

static void collect(const mark_t *mark, void *context)
{
    stretch_t *stretch = context;
    if (stretch_has(stretch, mark->at) ||
        (MARK_RECEIVE == mark->kind && stretch_has(stretch, mark->sent))) {
        stretch->marks = grow_by_one(stretch->marks, stretch->count, sizeof *mark);
        stretch->marks[stretch->count++] = *mark;
    }
}

stretch_t stretch_around(const survey_t *survey, int rank, uint64_t event, uint64_t steps)
{
    search_t found = {.wanted = {.rank = rank, .event = event}};
    timeline_walk(survey, search, &found);

    stretch_t stretch = {.steps = reprise_min(steps, found.total_steps)};
    const uint64_t centred = found.wanted.step - reprise_min(found.wanted.step, stretch.steps / 2);
    stretch.first = reprise_min(centred, found.total_steps - stretch.steps);
    timeline_walk(survey, collect, &stretch);
    return stretch;
}
