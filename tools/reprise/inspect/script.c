/* A call is logged when it begins, so the one-sided steps that were taken while it waited follow it
 * in the log, but come before its end here.
 *
 * On each window's own communicator, osc/pt2pt takes batches of operations with wildcard receives.
 * Every other transfer ends in a step of its own. So a step with no transfer under way has taken a
 * batch, and so has each later step of that number, which the window keeps. */
#include "tools/reprise/inspect/script.h"

#include "lib/log/position.h"
#include "tools/reprise/inspect/memory.h"

/* An outcome is one of these, or a source plus 1. */
enum { NO_OUTCOME = 0, CANCELLED = -1 };

enum { WORLD = 0 };

struct script {
    int size;
    event_reader_t calls;
    int *outcomes; /* by receive number */
    uint64_t outcome_count;

    action_t actions[2]; /* from the latest call: the end of the wait before it, and itself */
    size_t next, count;
    action_t wait; /* that the program is in */
    bool is_waiting;

    event_t latest;           /* the program's latest call, outcomes aside */
    uint32_t collective_comm; /* of a collective that has only just ended, or else WORLD */
    uint32_t *windows;        /* their communicators */
    size_t window_count;
    uint64_t transfers;   /* under way */
    uint64_t batch_steps; /* a bit for each of the low numbers */
};

static void add(script_t *script, action_t action)
{
    script->actions[script->count++] = action;
}

static void add_send(script_t *script, const call_t *call, pool_t pool)
{
    if (call->event.peer >= 0 && call->event.peer < script->size) {
        add(script, (action_t){ACTION_SEND, pool, *call, 0, 0});
    }
}

/* Leaves out a receive that never got a message. */
static void add_post(script_t *script, const call_t *call, pool_t pool, uint64_t number, int source)
{
    if (source >= 0 && source < script->size) {
        add(script, (action_t){ACTION_POST, pool, *call, number, source});
    }
}

static void add_receive(script_t *script, const call_t *call, pool_t pool)
{
    const uint64_t number = script->calls.base;
    const int outcome = number < script->outcome_count ? script->outcomes[number] : NO_OUTCOME;
    add_post(script, call, pool, number, NO_OUTCOME == outcome ? call->event.peer : outcome - 1);
}

static void begin_wait(script_t *script, const call_t *call, action_kind_t kind, uint64_t number)
{
    script->wait = (action_t){kind, POOL_PROGRAM, *call, number, 0};
    script->is_waiting = true;
}

static void end_wait(script_t *script)
{
    if (script->is_waiting) {
        add(script, script->wait);
        script->is_waiting = false;
    }
}

/* A matched probe has no number, so it borrows one that no receive reaches. */
static void add_matched_probe(script_t *script, const call_t *call, event_t probe)
{
    add_post(script, &(call_t){probe, call->number, 1}, POOL_PROGRAM, UINT64_MAX, call->event.peer);
    begin_wait(script, call, ACTION_AWAIT, UINT64_MAX);
}

static uint32_t *window_on(const script_t *script, uint32_t comm)
{
    for (size_t i = 0; i < script->window_count; i++) {
        if (script->windows[i] == comm) {
            return &script->windows[i];
        }
    }
    return NULL;
}

/* The log does not name windows. But a new one's ranks run a collective on its communicator, and
 * then post its receive from inside a one-sided call. */
static bool is_window_call(script_t *script, const call_t *call)
{
    const event_t *event = &call->event;
    if ((!call_is_send(call) && !event_is_receive(event)) || event->tag < 0) {
        return false;
    }
    if (NULL != window_on(script, event->comm)) {
        return true;
    }
    const bool is_new = EVENT_BOUNDARY == script->latest.kind && event->peer < 0 &&
                        WORLD != event->comm && script->collective_comm == event->comm;
    if (is_new) {
        script->windows =
            must_have(reallocarray(script->windows, script->window_count + 1, sizeof(uint32_t)));
        script->windows[script->window_count++] = event->comm;
        script->batch_steps = 0;
    }
    return is_new;
}

static void forget_window(script_t *script, uint32_t comm)
{
    uint32_t *window = window_on(script, comm);
    if (NULL != window) {
        *window = script->windows[--script->window_count];
    }
}

static void read_window_call(script_t *script, const call_t *call)
{
    script->transfers += call->event.peer >= 0;
    if (call_is_send(call)) {
        add_send(script, call, POOL_WINDOW_DATA);
    } else {
        add_receive(script, call, call->event.peer >= 0 ? POOL_WINDOW_DATA : POOL_WINDOW_BATCHES);
    }
}

static void read_step(script_t *script, const call_t *call)
{
    const uint64_t bit = (uint32_t) call->event.peer < 64 ? UINT64_C(1) << call->event.peer : 0;

    if (0 == call->event.tag) {
        end_wait(script);
    }
    if (script->transfers > 0 && 0 == (script->batch_steps & bit)) {
        script->transfers--;
        add(script, (action_t){ACTION_AWAIT_UNNAMED, POOL_WINDOW_DATA, *call, 1, 0});
    } else {
        const action_kind_t kind =
            1 == script->window_count ? ACTION_AWAIT_OLDEST : ACTION_AWAIT_UNNAMED;
        script->batch_steps |= bit;
        add(script, (action_t){kind, POOL_WINDOW_BATCHES, *call, 1, 0});
    }
}

static void read_outcome(script_t *script, const call_t *call)
{
    if (EVENT_MPROBE == script->latest.kind) {
        add_matched_probe(script, call, script->latest);
    } else if (EVENT_PROBE != script->latest.kind) {
        begin_wait(script, call, ACTION_AWAIT_UNNAMED, call->event.peer >= 0);
    }
}

static void read_program_call(script_t *script, const call_t *call)
{
    const event_t *event = &call->event;

    switch (event->kind) {
    case EVENT_SEND:
    case EVENT_ISEND:
        add_send(script, call, POOL_PROGRAM);
        break;
    case EVENT_RECV:
        add_receive(script, call, POOL_PROGRAM);
        begin_wait(script, call, ACTION_AWAIT, script->calls.base);
        break;
    case EVENT_IRECV:
        add_receive(script, call, POOL_PROGRAM);
        break;
    case EVENT_MPROBE:
    case EVENT_IMPROBE:
        add_matched_probe(script, call, *event);
        break;
    case EVENT_WAIT:
    case EVENT_TEST:
    case EVENT_GET_STATUS:
        begin_wait(script, call, ACTION_AWAIT, script->calls.base + 1 - event->value);
        break;
    case EVENT_WAIT_ALL:
    case EVENT_TEST_ALL:
        begin_wait(script, call, ACTION_AWAIT_UNNAMED, event->value);
        break;
    case EVENT_TEST_ANY:
    case EVENT_TEST_SOME:
        begin_wait(script, call, ACTION_AWAIT_UNNAMED, event->peer >= 0);
        break;
    case EVENT_CHOSEN:
        read_outcome(script, call);
        return;
    case EVENT_MARK:
        if (MARK_TAG_CHECKPOINT == event->tag) {
            add(script, (action_t){.kind = ACTION_CHECKPOINT, .call = *call});
        }
        break;
    case EVENT_BOUNDARY:
        if (EVENT_BOUNDARY == script->latest.kind) {
            script->collective_comm = WORLD;
        }
        break;
    case EVENT_COMM_RELEASE:
        forget_window(script, event->comm);
        break;
    default:
        break;
    }
    script->latest = *event;
    if (call_is_send(call) || event_is_receive(event)) {
        script->collective_comm = event->tag < -1 ? event->comm : WORLD;
    }
}

static void read_call(script_t *script)
{
    call_t call = {0};

    if (!call_next(&script->calls, &call)) {
        end_wait(script);
        add(script, (action_t){.kind = ACTION_END, .call = call});
    } else if (is_window_call(script, &call)) {
        read_window_call(script, &call);
    } else if (EVENT_STEP == call.event.kind) {
        read_step(script, &call);
    } else {
        end_wait(script);
        read_program_call(script, &call);
    }
}

action_t script_next(script_t *script)
{
    while (script->next == script->count) {
        script->next = script->count = 0;
        read_call(script);
    }
    return script->actions[script->next++];
}

static void load_outcomes(script_t *script, const rank_survey_t *rank)
{
    event_reader_t *matches = &script->calls;
    call_t match;

    script->outcome_count = rank->receives + 1;
    script->outcomes = allocate_zeroed(script->outcome_count, sizeof *script->outcomes);
    event_reader_open(matches, &rank->info.place, LOG_MATCHES, 0);
    while (call_next(matches, &match)) {
        const int source = match.event.peer;
        const bool is_match =
            EVENT_MATCH == match.event.kind && source >= 0 && source < script->size;
        if (matches->base < script->outcome_count) {
            script->outcomes[matches->base] = is_match ? source + 1 : CANCELLED;
        }
    }
    event_reader_close(matches);
}

script_t *script_open(const rank_survey_t *rank, int size)
{
    script_t *script = must_have(calloc(1, sizeof *script));

    script->size = size;
    load_outcomes(script, rank);
    event_reader_open(&script->calls, &rank->info.place, LOG_CALLS, 0);
    return script;
}

void script_close(script_t *script)
{
    event_reader_close(&script->calls);
    free(script->outcomes);
    free(script->windows);
    free(script);
}
