#include "ompi/mca/osc/pt2pt/agent.h"

#include <stdlib.h>

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/component.h"
#include "ompi/mca/osc/pt2pt/pause.h"
#include "ompi/mca/osc/pt2pt/thread.h"

enum {
    /* So that an idle poll costs the same with a thousand windows as with a few. */
    WATCHES_PER_POLL = 8,
    /* Among many windows, so many that were in use lately are looked at in every poll. */
    RECENT_INBOXES = 4,
    /* So that origins that never pause cannot keep a target from its own work. */
    STEPS_IN_A_ROW = 64,
};

pthread_mutex_t pt2pt_agent_mutex = PTHREAD_MUTEX_INITIALIZER;
bool pt2pt_agent_busy;
size_t pt2pt_direct_puts;
reprise_counter_t pt2pt_operations_at_poll;

static struct {
    pt2pt_watch_t **by_step; /* NULL where the number is free */
    uint32_t *steps;         /* every number once: those in use, then the free ones */
    uint32_t count, capacity;
} watches;

/* These choose among the steps that are ready, which a logger records anyway. */
static uint32_t next_place, steps_in_a_row;
static uint32_t recent_steps[RECENT_INBOXES]; /* the latest first */

static void grow_watches(void)
{
    const uint32_t capacity = 2 * watches.capacity + 16;
    watches.by_step =
        reprise_must_have(reallocarray(watches.by_step, capacity, sizeof(pt2pt_watch_t *)));
    watches.steps = reprise_must_have(reallocarray(watches.steps, capacity, sizeof(uint32_t)));
    for (uint32_t step = watches.capacity; step < capacity; step++) {
        watches.by_step[step] = NULL;
        watches.steps[step] = step;
    }
    watches.capacity = capacity;
}

void pt2pt_watch_begin(pt2pt_watch_t *watch)
{
    if (watches.count == watches.capacity) {
        grow_watches();
    }
    watch->place = watches.count++;
    watch->step = watches.steps[watch->place];
    watches.by_step[watch->step] = watch;
}

void pt2pt_watch_end(pt2pt_watch_t *watch)
{
    pt2pt_watch_t *last = watches.by_step[watches.steps[--watches.count]];
    watches.steps[watch->place] = last->step;
    last->place = watch->place;
    watches.steps[watches.count] = watch->step;
    watches.by_step[watch->step] = NULL;
}

void pt2pt_agent_start_afresh(void)
{
    pt2pt_operations_at_poll = pt2pt_counters.operations;
    for (uint32_t step = 0; step < watches.capacity; step++) {
        watches.steps[step] = step;
    }
}

static bool has_finished(uint32_t step)
{
    const pt2pt_watch_t *watch = watches.by_step[step];
    return NULL != watch && REQUEST_COMPLETE(watch->request);
}

static bool find_ready(uint64_t *step)
{
    const bool many = watches.count > WATCHES_PER_POLL;
    for (uint32_t left = many ? WATCHES_PER_POLL : watches.count; 0 != left; left--) {
        next_place = next_place + 1 < watches.count ? next_place + 1 : 0;
        if (has_finished(watches.steps[next_place])) {
            *step = watches.steps[next_place];
            return true;
        }
    }
    for (size_t i = 0; many && i < RECENT_INBOXES; i++) {
        if (has_finished(recent_steps[i])) {
            *step = recent_steps[i];
            return true;
        }
    }
    return false;
}

static void note_recent(uint32_t step)
{
    uint32_t moved = step;
    for (size_t i = 0; i < RECENT_INBOXES; i++) {
        const uint32_t displaced = recent_steps[i];
        recent_steps[i] = moved;
        if (displaced == step) {
            return;
        }
        moved = displaced;
    }
}

/* Fails while this thread or another is inside the agent. */
static bool try_lock(void)
{
    return reprise_has_threads() ? 0 == pthread_mutex_trylock(&pt2pt_agent_mutex)
                                 : !pt2pt_agent_busy;
}

static bool next_step(uint64_t *step)
{
    if (!try_lock()) {
        return false;
    }
    const bool found = steps_in_a_row < STEPS_IN_A_ROW && find_ready(step);
    steps_in_a_row = found ? steps_in_a_row + 1 : 0;
    pt2pt_agent_unlock();
    return found;
}

static bool is_ready(uint64_t step)
{
    if (!try_lock()) {
        return false;
    }
    const bool ready = step < watches.capacity && has_finished(step);
    pt2pt_agent_unlock();
    return ready;
}

static void await_replayed(uint64_t step)
{
    if (step >= watches.capacity || NULL == watches.by_step[step]) {
        reprise_fatal("the replay has diverged: the log holds a one-sided transfer that this run "
                      "has not begun. Replay the same program with the same input.");
    }
    while (!has_finished(step)) {
        reprise_wait_turn();
    }
}

static void take_step(uint64_t step)
{
    pt2pt_agent_lock();
    if (NULL != reprise_parts.logger) {
        await_replayed(step);
    }
    /* Another thread may have taken it since it was found. */
    if (has_finished(step)) {
        opal_atomic_rmb(); /* pairs with the PML's completing of the request */
        pt2pt_watch_t *watch = watches.by_step[step];
        if (watch->request->req_persistent) {
            note_recent(step);
        }
        watch->finished(watch);
    }
    pt2pt_agent_unlock();
}

static const reprise_rma_engine_t agent = {next_step,     is_ready,    take_step,
                                           pt2pt_is_idle, pt2pt_pause, pt2pt_resume};

/* Not the agent's mutex, which the progress thread may need before it can be joined. */
static pthread_mutex_t windows_mutex = PTHREAD_MUTEX_INITIALIZER;
static size_t windows;

void pt2pt_agent_retain(void)
{
    pthread_mutex_lock(&windows_mutex);
    if (0 == windows++) {
        if (0 == watches.count) {
            pt2pt_agent_start_afresh();
        }
        reprise_parts.rma_engine = &agent;
        opal_progress_register(reprise_rma_serve);
        pt2pt_thread_start();
    }
    pthread_mutex_unlock(&windows_mutex);
}

void pt2pt_agent_release(void)
{
    pthread_mutex_lock(&windows_mutex);
    if (0 == --windows) {
        pt2pt_thread_stop();
        opal_progress_unregister(reprise_rma_serve);
        reprise_parts.rma_engine = NULL;
    }
    pthread_mutex_unlock(&windows_mutex);
}
