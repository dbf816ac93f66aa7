#include "ompi/mca/osc/pt2pt/engine.h"

#include <pthread.h>
#include <stdlib.h>

#include "lib/base/report.h"
#include "lib/base/sizes.h"
#include "lib/base/times.h"
#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

enum {
    /* So that an idle poll costs the same with a thousand windows as with a few. */
    HANDLES_PER_POLL = 8,
    /* With many windows, this many of the receives that were active lately are checked in every
       poll. */
    RECENT_RECEIVES = 4,
    /* So that origins that never pause cannot keep a target from its own work. */
    STEPS_IN_A_ROW = 64,
    /* Stalled receives are looked for once in a tick of the clock, which is read this seldom. */
    POLLS_PER_CLOCK = 8,
    /* In a step's number: it is the handle's `stalled` that is called. The log's readers know this
       as EVENT_STEP_STALLED. */
    STALLED = 1 << 30,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool has_loggers_lock; /* the mutex's owner took that first */
bool pt2pt_engine_busy;
size_t pt2pt_direct_puts;
reprise_counter_t pt2pt_operations_at_poll;

static struct {
    pt2pt_handle_t **by_step; /* NULL where the number is free */
    uint32_t *steps;          /* every number once: those in use, then the free ones */
    uint32_t count, capacity;
} handles;

/* These only choose among the steps that are ready. A logger records the choice, so a replay need
 * not reproduce them. */
static uint32_t next_place, steps_in_a_row;
static uint32_t recent_steps[RECENT_RECEIVES]; /* the latest first */
static uint32_t idle_polls;
static int64_t none_stalled_at;

/* Under a logger each message is a step, and nearly all polls find none. So the receives announce
 * their messages, and a poll looks at no handle while only silent receives are registered. */
static uint32_t announcing; /* of the handles */
static uint32_t unchecked;  /* places that the polls have yet to pass since the last announcement */

static void grow_handles(void)
{
    const uint32_t capacity = 2 * handles.capacity + 16;
    handles.by_step =
        reprise_must_have(reallocarray(handles.by_step, capacity, sizeof(pt2pt_handle_t *)));
    handles.steps = reprise_must_have(reallocarray(handles.steps, capacity, sizeof(uint32_t)));
    for (uint32_t step = handles.capacity; step < capacity; step++) {
        handles.by_step[step] = NULL;
        handles.steps[step] = step;
    }
    handles.capacity = capacity;
}

void pt2pt_handle_register(pt2pt_handle_t *handle)
{
    if (handles.count == handles.capacity) {
        grow_handles();
    }
    handle->place = handles.count++;
    handle->step = handles.steps[handle->place];
    handles.by_step[handle->step] = handle;
    announcing += handle->announces;
    unchecked = handles.count;
}

void pt2pt_handle_unregister(pt2pt_handle_t *handle)
{
    REPRISE_ASSERT(handle == handles.by_step[handle->step]);
    pt2pt_handle_t *last = handles.by_step[handles.steps[--handles.count]];
    handles.steps[handle->place] = last->step;
    last->place = handle->place;
    handles.steps[handles.count] = handle->step;
    handles.by_step[handle->step] = NULL;
    announcing -= handle->announces;
    unchecked = handles.count; /* `last` has moved */
}

void pt2pt_handle_retire(pt2pt_handle_t *handle)
{
    pt2pt_require_carried(handle->request->req_status.MPI_ERROR);
    pt2pt_handle_unregister(handle);
    ompi_request_free(&handle->request);
}

bool pt2pt_engine_has_handles(void)
{
    return 0 != handles.count;
}

void pt2pt_engine_start_afresh(void)
{
    REPRISE_ASSERT(0 == handles.count);
    pt2pt_operations_at_poll = pt2pt_counters.operations;
    for (uint32_t step = 0; step < handles.capacity; step++) {
        handles.steps[step] = step;
    }
}

static bool has_finished(uint32_t step)
{
    const pt2pt_handle_t *handle = handles.by_step[step];
    return NULL != handle && REQUEST_COMPLETE(handle->request);
}

static int source_of(const pt2pt_handle_t *handle)
{
    return NULL != reprise_parts.logger
               ? reprise_parts.logger->source_of(handle->request)
               : __atomic_load_n(&handle->request->req_status.MPI_SOURCE, __ATOMIC_RELAXED);
}

/* NULL if the step names no handle that could take it. */
static pt2pt_handle_t *handle_of(uint64_t step)
{
    const uint64_t number = step & ~(uint64_t) STALLED;
    pt2pt_handle_t *handle = number < handles.capacity ? handles.by_step[number] : NULL;
    return NULL != handle && (number == step || NULL != handle->stalled) ? handle : NULL;
}

/* In a replay, a receive that stalled may have finished by the time of that step. */
static bool can_take(const pt2pt_handle_t *handle, uint64_t step)
{
    return 0 != (step & STALLED) ? MPI_ANY_SOURCE != source_of(handle)
                                 : REQUEST_COMPLETE(handle->request);
}

__attribute__((noinline)) static bool sweep_for_stalled(uint64_t *step)
{
    const int64_t tick = reprise_clock(CLOCK_MONOTONIC_COARSE);
    if (tick == none_stalled_at || !pt2pt_has_format(2)) {
        return false;
    }
    for (uint32_t place = 0; place < handles.count; place++) {
        const pt2pt_handle_t *handle = handles.by_step[handles.steps[place]];
        if (NULL != handle->stalled && !REQUEST_COMPLETE(handle->request) &&
            MPI_ANY_SOURCE != source_of(handle)) {
            *step = handle->step | STALLED;
            return true;
        }
    }
    none_stalled_at = tick;
    return false;
}

static bool find_stalled(uint64_t *step)
{
    return 0 == ++idle_polls % POLLS_PER_CLOCK && sweep_for_stalled(step);
}

static bool find_ready(uint64_t *step)
{
    const bool many = handles.count > HANDLES_PER_POLL;
    for (uint32_t left = many ? HANDLES_PER_POLL : handles.count; 0 != left; left--) {
        next_place = next_place + 1 < handles.count ? next_place + 1 : 0;
        if (has_finished(handles.steps[next_place])) {
            *step = handles.steps[next_place];
            return true;
        }
    }
    unchecked -= reprise_min(unchecked, HANDLES_PER_POLL);
    for (size_t i = 0; many && i < RECENT_RECEIVES; i++) {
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
    for (size_t i = 0; i < RECENT_RECEIVES; i++) {
        const uint32_t displaced = recent_steps[i];
        recent_steps[i] = moved;
        if (displaced == step) {
            return;
        }
        moved = displaced;
    }
}

/* It comes just before the request is complete, and another thread could look in between. So polls
 * do not rely on it once there are threads. */
static int on_announcement(ompi_request_t *request)
{
    if (!reprise_has_threads()) {
        note_recent((uint32_t) (uintptr_t) request->req_complete_cb_data);
        unchecked = handles.count;
    }
    return OMPI_SUCCESS;
}

void pt2pt_handle_expect(const pt2pt_handle_t *handle, ompi_request_t *request)
{
    if (handle->announces) {
        ompi_request_set_callback(request, on_announcement, (void *) (uintptr_t) handle->step);
    }
}

/* A logger takes steps under its lock, and the engine calls it under the mutex. */
void pt2pt_engine_lock_mutex(void)
{
    const bool is_logged = NULL != reprise_parts.logger;

    if (is_logged) {
        reprise_lock();
    }
    pthread_mutex_lock(&mutex);
    has_loggers_lock = is_logged;
}

void pt2pt_engine_unlock_mutex(void)
{
    const bool is_logged = has_loggers_lock;

    has_loggers_lock = false;
    pthread_mutex_unlock(&mutex);
    if (is_logged) {
        reprise_unlock();
    }
}

/* Fails while this thread or another is inside the engine. */
static bool try_lock(void)
{
    return reprise_has_threads() ? 0 == pthread_mutex_trylock(&mutex) : !pt2pt_engine_busy;
}

static bool is_all_silent(void)
{
    return !reprise_has_threads() && 0 == unchecked && announcing == handles.count;
}

static bool next_step(uint64_t *step)
{
    if (is_all_silent()) {
        return !pt2pt_engine_busy && find_stalled(step);
    }
    if (!try_lock()) {
        return false;
    }
    const bool found = (steps_in_a_row < STEPS_IN_A_ROW && find_ready(step)) || find_stalled(step);
    steps_in_a_row = found ? steps_in_a_row + 1 : 0;
    pt2pt_engine_unlock();
    return found;
}

static bool is_ready(uint64_t step)
{
    if (!try_lock()) {
        return false;
    }
    const pt2pt_handle_t *handle = handle_of(step);
    const bool ready = NULL != handle && can_take(handle, step);
    pt2pt_engine_unlock();
    return ready;
}

static void await_replayed(const pt2pt_handle_t *handle, uint64_t step)
{
    if (NULL == handle) {
        reprise_fatal("the replay has diverged: the log holds a one-sided transfer that this run "
                      "has not begun. Replay the same program with the same input.");
    }
    while (!can_take(handle, step)) {
        reprise_wait_turn();
    }
}

static void take_step(uint64_t step)
{
    pt2pt_engine_lock();
    pt2pt_handle_t *handle = handle_of(step);
    if (NULL != reprise_parts.logger) {
        await_replayed(handle, step);
    }
    /* Another thread may have taken it since it was found. */
    if (NULL != handle && can_take(handle, step)) {
        opal_atomic_rmb(); /* pairs with the PML's completing of the request */
        const bool is_receive = NULL != handle->stalled;
        if (is_receive) {
            note_recent(handle->step);
        }
        if (is_receive && OPAL_UNLIKELY(0 != (step & STALLED))) {
            handle->stalled(handle, source_of(handle));
        } else {
            handle->finished(handle);
        }
        unchecked = handles.count; /* its next request may have announced itself already */
    }
    pt2pt_engine_unlock();
}

static const reprise_rma_engine_t engine = {next_step,     is_ready,         take_step,
                                            pt2pt_is_idle, pt2pt_pause,      pt2pt_resume,
                                            pt2pt_comm_of, pt2pt_visit_peers};

/* Not the engine's mutex, which the progress thread may need before it can be joined. */
static pthread_mutex_t windows_mutex = PTHREAD_MUTEX_INITIALIZER;
static size_t windows;

void pt2pt_engine_retain(void)
{
    pthread_mutex_lock(&windows_mutex);
    if (0 == windows++) {
        reprise_parts.rma_engine = &engine;
        opal_progress_register(reprise_rma_serve);
        pt2pt_thread_start();
    }
    pthread_mutex_unlock(&windows_mutex);
}

void pt2pt_engine_release(void)
{
    pthread_mutex_lock(&windows_mutex);
    if (0 == --windows) {
        pt2pt_thread_stop();
        opal_progress_unregister(reprise_rma_serve);
        reprise_lock();
        reprise_parts.rma_engine = NULL;
        reprise_unlock();
    }
    pthread_mutex_unlock(&windows_mutex);
}
