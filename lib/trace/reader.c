/* A call is logged when it begins, so the one-sided steps that were taken while it waited follow it
 * in the log, but come before its end here.
 *
 * The log does not say what a one-sided step did, so that is inferred. On each window's own
 * communicator, osc/pt2pt takes batches of operations with wildcard receives, and each of its other
 * messages ends in a step of its own. So a step that comes while no such message is under way must
 * have taken a batch. A window always gives that step the same number, so later steps with that
 * number have taken batches too. */
#include "lib/trace/reader.h"

#include "lib/log/arrays.h"
#include "lib/log/position.h"
#include "lib/trace/names.h"
#include "lib/trace/outcomes.h"
#include "lib/trace/times.h"

enum { WORLD = 0 };

/* A call gives the end of the wait and the region before it, its own region, and an action. */
enum { MOST_ACTIONS = 4 };

struct trace_reader {
    int size;
    bool has_names;
    event_reader_t calls;
    outcomes_t outcomes;
    name_reader_t names;
    time_reader_t times;
    uint64_t first_call, start;
    bool is_inheriting;

    action_t actions[MOST_ACTIONS]; /* from the latest call */
    size_t next, count;
    action_t wait; /* that the program is in */
    bool is_waiting;
    action_t region;        /* the ACTION_ENTER that is yet to be left, if it has a region */
    uint64_t time;          /* of the latest call, or of the latest wait in it */
    uint64_t open_requests; /* that are no receives */

    event_t latest;           /* the program's latest call, outcomes aside */
    uint32_t collective_comm; /* of a collective that has only just ended, or else WORLD */
    uint32_t *windows;        /* their communicators */
    size_t window_count;
    uint64_t data_messages; /* of windows, posted and not yet ended by a step */
    uint64_t batch_steps;   /* bit N says that steps with the number N take a batch */
};

static action_t action_of(const trace_reader_t *reader, action_kind_t kind, pool_t pool,
                          const call_t *call)
{
    return (action_t){kind, pool, *call, .time = reader->time,
                      .comm = name_reader_comm(&reader->names, call->event.comm)};
}

static void add(trace_reader_t *reader, action_t action)
{
    REPRISE_ASSERT(reader->count < MOST_ACTIONS);
    reader->actions[reader->count++] = action;
}

static bool is_rank(const trace_reader_t *reader, int rank)
{
    return rank >= 0 && rank < reader->size;
}

static void add_send(trace_reader_t *reader, const call_t *call, action_kind_t kind, pool_t pool)
{
    if (is_rank(reader, call->event.peer)) {
        add(reader, action_of(reader, kind, pool, call));
    }
}

/* Leaves out a receive that never got a message. */
static void add_post(trace_reader_t *reader, action_t post, uint64_t number, int source)
{
    if (is_rank(reader, source)) {
        post.number = number;
        post.source = source;
        add(reader, post);
    }
}

static void add_receive(trace_reader_t *reader, const call_t *call, pool_t pool)
{
    const uint64_t number = reader->calls.base;
    add_post(reader, action_of(reader, ACTION_POST, pool, call), number,
             outcomes_source(&reader->outcomes, number, call->event.peer));
}

static void begin_wait(trace_reader_t *reader, const call_t *call, action_kind_t kind,
                       uint64_t number)
{
    reader->wait = action_of(reader, kind, POOL_PROGRAM, call);
    reader->wait.number = number;
    reader->is_waiting = true;
}

/* Of `count` requests, at most `open_requests` were no receives, so the rest were. */
static void begin_wait_for_all(trace_reader_t *reader, const call_t *call, uint64_t count)
{
    const uint64_t others = reprise_min(count, reader->open_requests);

    begin_wait(reader, call, ACTION_AWAIT_UNNAMED, count);
    reader->wait.least = count - others;
    reader->open_requests -= others;
}

static void begin_wait_for_one(trace_reader_t *reader, const call_t *call, bool has_chosen)
{
    begin_wait(reader, call, ACTION_AWAIT_UNNAMED, has_chosen);
    reader->wait.least = has_chosen && 0 == reader->open_requests;
}

static void end_wait(trace_reader_t *reader, uint64_t limit)
{
    if (reader->is_waiting) {
        reader->wait.time = reader->time;
        reader->wait.limit = limit;
        add(reader, reader->wait);
        reader->is_waiting = false;
    }
}

/* Polls are not seen to wait, so they last until whatever comes next. */
static void leave_region(trace_reader_t *reader, uint64_t limit)
{
    if (REGION_NONE != reader->region.region) {
        reader->region.kind = ACTION_LEAVE;
        reader->region.time = reader->region.call.repeats > 1 ? limit : reader->time;
        add(reader, reader->region);
        reader->region.region = REGION_NONE;
    }
}

static void enter_region(trace_reader_t *reader, trace_region_t region, const call_t *call)
{
    if (REGION_NONE != region) {
        reader->region = action_of(reader, ACTION_ENTER, POOL_PROGRAM, call);
        reader->region.region = region;
        add(reader, reader->region);
    }
}

/* A matched probe has no number, so it borrows one that no receive reaches. */
static void add_matched_probe(trace_reader_t *reader, const call_t *call, event_t probe)
{
    const call_t post = {probe, call->number, 1, call->within};

    add_post(reader, action_of(reader, ACTION_POST, POOL_PROGRAM, &post), UINT64_MAX,
             call->event.peer);
    begin_wait(reader, call, ACTION_AWAIT, UINT64_MAX);
}

static uint32_t *window_on(const trace_reader_t *reader, uint32_t comm)
{
    for (size_t i = 0; i < reader->window_count; i++) {
        if (reader->windows[i] == comm) {
            return &reader->windows[i];
        }
    }
    return NULL;
}

static bool is_named_window(const trace_reader_t *reader, uint32_t id)
{
    const communicator_t *comm = name_reader_comm(&reader->names, id);
    return NULL != comm && comm->is_window;
}

static void add_window(trace_reader_t *reader, uint32_t comm)
{
    reader->windows =
        log_must_have(reallocarray(reader->windows, reader->window_count + 1, sizeof comm));
    reader->windows[reader->window_count++] = comm;
    reader->batch_steps = 0;
}

/* Format 1 does not name windows. But a new one's ranks run a collective on its communicator, and
 * then post its receive from inside a one-sided call. */
static bool is_window_call(trace_reader_t *reader, const call_t *call)
{
    const event_t *event = &call->event;
    if ((!call_is_send(call) && !event_is_receive(event)) || event->tag < 0) {
        return false;
    }
    if (NULL != window_on(reader, event->comm)) {
        return true;
    }
    const bool is_new = reader->has_names
                            ? is_named_window(reader, event->comm)
                            : EVENT_BOUNDARY == reader->latest.kind && event->peer < 0 &&
                                  WORLD != event->comm && reader->collective_comm == event->comm;
    if (is_new) {
        add_window(reader, event->comm);
    }
    return is_new;
}

static void forget_window(trace_reader_t *reader, uint32_t comm)
{
    uint32_t *window = window_on(reader, comm);
    if (NULL != window) {
        *window = reader->windows[--reader->window_count];
    }
}

static void read_window_call(trace_reader_t *reader, const call_t *call)
{
    reader->data_messages += call->event.peer >= 0;
    if (call_is_send(call)) {
        add_send(reader, call, ACTION_SEND, POOL_WINDOW_DATA);
    } else {
        add_receive(reader, call, call->event.peer >= 0 ? POOL_WINDOW_DATA : POOL_WINDOW_BATCHES);
    }
}

static void read_step(trace_reader_t *reader, const call_t *call)
{
    const bool is_stalled = 0 != (call->event.peer & EVENT_STEP_STALLED);
    const uint32_t number = (uint32_t) (call->event.peer & ~EVENT_STEP_STALLED);
    const uint64_t bit = number < 64 ? UINT64_C(1) << number : 0;
    action_t step = action_of(reader, ACTION_AWAIT_UNNAMED, POOL_WINDOW_DATA, call);

    step.number = 1;
    step.limit = step.time;
    /* A batch that stalls is shown at that step. The one for its end then passes for data. */
    reader->data_messages += is_stalled;
    if (!is_stalled && reader->data_messages > 0 && 0 == (reader->batch_steps & bit)) {
        reader->data_messages--;
    } else {
        step.kind = 1 == reader->window_count ? ACTION_AWAIT_OLDEST : ACTION_AWAIT_UNNAMED;
        step.pool = POOL_WINDOW_BATCHES;
        step.least = 1;
        reader->batch_steps |= bit;
    }
    add(reader, step);
}

static void read_outcome(trace_reader_t *reader, const call_t *call)
{
    if (EVENT_MPROBE == reader->latest.kind) {
        add_matched_probe(reader, call, reader->latest);
    } else if (EVENT_PROBE != reader->latest.kind) {
        begin_wait_for_one(reader, call, call->event.peer >= 0);
    }
}

static void read_program_call(trace_reader_t *reader, const call_t *call)
{
    const event_t *event = &call->event;

    switch (event->kind) {
    case EVENT_SEND:
    case EVENT_ISEND:
        reader->open_requests += EVENT_ISEND == event->kind;
        add_send(reader, call, ACTION_SEND, POOL_PROGRAM);
        break;
    case EVENT_RECV:
        add_receive(reader, call, POOL_PROGRAM);
        begin_wait(reader, call, ACTION_AWAIT, reader->calls.base);
        break;
    case EVENT_IRECV:
        add_receive(reader, call, POOL_PROGRAM);
        break;
    case EVENT_MPROBE:
    case EVENT_IMPROBE:
        add_matched_probe(reader, call, *event);
        break;
    case EVENT_WAIT:
    case EVENT_TEST:
    case EVENT_GET_STATUS:
        reader->open_requests -= 0 == event->value && reader->open_requests > 0;
        begin_wait(reader, call, ACTION_AWAIT, reader->calls.base + 1 - event->value);
        break;
    case EVENT_WAIT_ALL:
    case EVENT_TEST_ALL:
        begin_wait_for_all(reader, call, EVENT_KEEPS_REQUESTS == event->tag ? 0 : event->value);
        break;
    case EVENT_TEST_ANY:
    case EVENT_TEST_SOME:
        begin_wait_for_one(reader, call, EVENT_KEEPS_REQUESTS != event->tag && event->peer >= 0);
        break;
    case EVENT_CHOSEN:
        read_outcome(reader, call);
        return;
    case EVENT_MARK:
        if (MARK_TAG_CHECKPOINT == event->tag) {
            add(reader, action_of(reader, ACTION_CHECKPOINT, POOL_PROGRAM, call));
        }
        break;
    case EVENT_BOUNDARY:
        if (EVENT_BOUNDARY == reader->latest.kind) {
            reader->collective_comm = WORLD;
        }
        break;
    case EVENT_COMM_RELEASE:
        forget_window(reader, event->comm);
        break;
    default:
        break;
    }
    reader->latest = *event;
    if (call_is_send(call) || event_is_receive(event)) {
        reader->collective_comm = event->tag < -1 ? event->comm : WORLD;
    }
}

static void see_waits(trace_reader_t *reader, uint64_t calls)
{
    reader->time = reprise_max(reader->time, time_of_wait(&reader->times, calls));
}

/* The rank has returned to the program, and does something else at that time. */
static void end_call(trace_reader_t *reader, uint64_t next)
{
    end_wait(reader, next);
    leave_region(reader, next);
    reader->time = reprise_max(reader->time, next);
}

static void begin_program_call(trace_reader_t *reader, const call_t *call, uint64_t time)
{
    const uint32_t kind = call->event.kind;

    if (CALL_NONE != call->within || EVENT_CHOSEN == kind || EVENT_LEFT_PENDING == kind) {
        end_wait(reader, time);
        reader->time = reprise_max(reader->time, time);
        return;
    }
    end_call(reader, time);
    /* A single poll is the start of a test that succeeds, or else not worth showing. */
    if (EVENT_POLL != kind || call->repeats > 1) {
        enter_region(reader, region_of_event(&call->event), call);
    }
}

static void read_call(trace_reader_t *reader, const call_t *call)
{
    see_waits(reader, call->number - 1);
    const uint64_t time = time_of_event(&reader->times, call->number - 1);
    const bool is_step = EVENT_STEP == call->event.kind;

    if (!is_step && !is_window_call(reader, call)) {
        begin_program_call(reader, call, time);
        read_program_call(reader, call);
        return;
    }
    if (is_step && 0 == call->event.tag && CALL_NONE == call->within) {
        end_call(reader, time);
    } else if (is_step && 0 == call->event.tag) {
        end_wait(reader, time);
    }
    reader->time = reprise_max(reader->time, time);
    (is_step ? read_step : read_window_call)(reader, call);
}

static void read_inherited(trace_reader_t *reader, const call_t *call)
{
    const event_t *detail = &call->event;

    if (DETAIL_RESTATED == detail->kind) {
        reader->is_inheriting = false;
        add(reader, action_of(reader, ACTION_INHERITED_ALL, POOL_LOOSE, call));
    } else if (DETAIL_UNEXPECTED == detail->kind) {
        add_send(reader, call, ACTION_INHERIT_MESSAGE, POOL_LOOSE);
    } else {
        const bool is_wildcard = detail->peer < 0;
        const pool_t pool =
            is_wildcard && is_named_window(reader, detail->comm) ? POOL_WINDOW_BATCHES : POOL_LOOSE;
        add_post(reader, action_of(reader, ACTION_INHERIT_POST, pool, call), 0,
                 is_wildcard ? outcomes_source(&reader->outcomes, detail->value, -1)
                             : detail->peer);
    }
}

static void read_name(trace_reader_t *reader, const name_t *name)
{
    const call_t call = {name->note, name->calls, 1, (mpi_call_t) reader->names.call.tag};

    if (NOTE_ENTER == name->note.kind) {
        if (!reader->is_inheriting || name->calls != reader->first_call) {
            see_waits(reader, name->calls);
            end_call(reader, time_of_entry(&reader->times, name->calls));
        }
        leave_region(reader, reader->time);
        enter_region(reader, (trace_region_t) call.within, &call);
        reader->open_requests += MPI_CLASS_NONBLOCKING == mpi_call_class(call.within);
    } else if (NOTE_LEAVE == name->note.kind) {
        see_waits(reader, name->calls);
        end_wait(reader, time_of_next(&reader->times, name->calls));
        leave_region(reader, reader->time);
    } else if (NOTE_BACKGROUND == name->note.kind) {
        add_send(reader, &call, ACTION_SEND_BACKGROUND, POOL_LOOSE);
    } else if (reader->is_inheriting && name->calls == reader->first_call) {
        read_inherited(reader, &call);
    }
}

static void read_end(trace_reader_t *reader, const call_t *call)
{
    see_waits(reader, reader->calls.number);
    const uint64_t end = time_of_end(&reader->times);

    if (EVENT_FINALIZE == reader->latest.kind) {
        reader->time = reprise_max(reader->time, end);
    }
    end_call(reader, end);
    add(reader, action_of(reader, ACTION_END, POOL_PROGRAM, call));
}

static void read_on(trace_reader_t *reader)
{
    name_t name;

    if (name_reader_next(&reader->names, reader->calls.number, &name)) {
        read_name(reader, &name);
        return;
    }
    call_t call = {.within = (mpi_call_t) reader->names.call.tag};
    if (call_next(&reader->calls, &call)) {
        read_call(reader, &call);
    } else {
        read_end(reader, &call);
    }
}

action_t trace_reader_next(trace_reader_t *reader)
{
    while (reader->next == reader->count) {
        reader->next = reader->count = 0;
        read_on(reader);
    }
    return reader->actions[reader->next++];
}

trace_reader_t *trace_reader_open(const trace_t *trace, int rank)
{
    const log_place_t *place = trace->ranks[rank].place;
    trace_reader_t *reader = log_must_have(calloc(1, sizeof *reader));

    reader->size = trace->size;
    reader->has_names = trace->ranks[rank].has_names;
    event_reader_open(&reader->calls, place, LOG_CALLS, 0);
    outcomes_open(&reader->outcomes, place);
    name_reader_open(&reader->names, trace, rank);
    time_reader_open(&reader->times, place);
    reader->first_call = reader->calls.number;
    reader->is_inheriting = reader->first_call > 0;
    reader->start = reader->time = reader->times.time;
    return reader;
}

void trace_reader_close(trace_reader_t *reader)
{
    event_reader_close(&reader->calls);
    outcomes_close(&reader->outcomes);
    name_reader_close(&reader->names);
    time_reader_close(&reader->times);
    free(reader->windows);
    free(reader);
}

bool trace_reader_is_trimmed(const trace_reader_t *reader)
{
    return reader->first_call > 0;
}

uint64_t trace_reader_start(const trace_reader_t *reader)
{
    return reader->start;
}
