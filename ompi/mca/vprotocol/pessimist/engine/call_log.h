/* The program's calls, in order: written while recording, and checked while replaying. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/engine/notes.h"
#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"
#include "ompi/mca/vprotocol/pessimist/engine/turns.h"

/* This is for the engine alone. Its counts advance in a replay too, where it writes nothing. */
PESSIMIST_HIDDEN extern event_writer_t call_log_writer;
/* The count of call_log_hold, and the latest slow-path call. */
PESSIMIST_HIDDEN extern int call_log_holds;
PESSIMIST_HIDDEN extern event_t call_log_latest_call;

/* The observer keeps this up to date, and so is spared the calls at which it would only count. */
typedef struct {
    uint64_t next_stop; /* the event from which safe points have more to do; 0 in a recovery */
    const atomic_bool *attention; /* another process has something for the observer */
    uint64_t calls;               /* how many the program has entered */
    _Atomic uint64_t *shown_calls, *shown_event; /* to another process */
} safe_points_t;

PESSIMIST_HIDDEN extern safe_points_t call_log_safe_points;

/* How many events have been recorded or replayed. This is the rank's logical clock. */
static inline uint64_t call_log_events(void)
{
    return call_log_writer.count;
}

/* How many of those were receives, which is also the number of the latest one. */
static inline uint64_t call_log_receives(void)
{
    return call_log_writer.base;
}

/* Takes the event apart, as event_writer_spell_out does. */
void call_log_record_slowly(uint32_t kind, uint32_t comm, int32_t peer, int32_t tag,
                            uint64_t value);

/* As call_log_record, but false unless the log has predicted the call and needs no time for it. */
__attribute__((always_inline)) static inline bool call_log_record_predicted(event_t call)
{
    REPRISE_ASSERT(PHASE_LIVE == mode_phase());
    return OPAL_LIKELY(call_log_events() < times_due) &&
           event_writer_append_predicted(&call_log_writer, call);
}

/* The whole of a call's entry and exit, on the fast path. */
__attribute__((always_inline)) static inline void call_log_record(event_t call)
{
    if (!call_log_record_predicted(call)) {
        call_log_record_slowly(call.kind, call.comm, call.peer, call.tag, call.value);
    }
}

/* Takes the event apart too. */
bool call_log_enter_fields(uint32_t kind, uint32_t comm, int32_t peer, int32_t tag, uint64_t value);

/* A call of the program's on the slow path runs between these two. Entering logs or checks the
 * call, and is true if it came from the recording. A snapshot or a one-sided step may happen in
 * either of them, and in each wait between them. */
__attribute__((always_inline)) static inline bool call_log_enter(event_t call)
{
    return call_log_enter_fields(call.kind, call.comm, call.peer, call.tag, call.value);
}

void call_log_leave(void);

/* A call that names a request by its age works that out between these two, with call_log_enter, so
 * that no other thread's receive comes in between. */
void call_log_reach(event_kind_t kind);

static inline void call_log_take_turn(event_kind_t kind)
{
    if (turns_are_taken()) {
        serializer_enter();
        call_log_reach(kind);
    }
}

static inline void call_log_end_turn(void)
{
    if (turns_are_taken()) {
        serializer_leave();
    }
}

/* Inside a call, this comes before a look whose outcome depends on what other threads have done. */
static inline void call_log_await_turn(void)
{
    if (turns_are_taken() && mode_is_replaying()) {
        serializer_enter();
        (void) turns_await(NULL);
        serializer_leave();
    }
}

/* Whether one thread makes new calls, with at most safe points and steps to attend to. */
static inline bool call_log_is_plain(void)
{
    return slow_path_has_at_most(SLOW_PROTECTED | SLOW_RMA | SLOW_NESTED | SLOW_IN_PML) &&
           PHASE_LIVE == mode_phase() && !serializer_is_needed();
}

/* Stands for the observer's `on_call` and `on_safe_point`, unless it returns false. */
__attribute__((always_inline)) static inline bool call_log_count_quiet_call(void)
{
    safe_points_t *points = &call_log_safe_points;
    const uint64_t event = call_log_events();

    if (OPAL_UNLIKELY(serializer_is_needed() || 0 != call_log_holds || event >= points->next_stop ||
                      atomic_load_explicit(points->attention, memory_order_relaxed))) {
        return false;
    }
    atomic_store_explicit(points->shown_calls, ++points->calls, memory_order_relaxed);
    atomic_store_explicit(points->shown_event, event, memory_order_relaxed);
    return true;
}

/* A protected rank's way round call_log_enter and call_log_leave, while nothing needs its
 * attention. If it returns true, the caller records the call, and must not wait or run progress
 * until call_log_enter_late. */
__attribute__((always_inline)) static inline bool call_log_pass_quickly(void)
{
    return OPAL_LIKELY(slow_path_has_only(SLOW_PROTECTED)) && call_log_count_quiet_call();
}

/* The same while there are windows, for a recording too. The PML takes steps in any call but the
 * posting of a receive, so the caller must enter before that. */
__attribute__((always_inline)) static inline bool call_log_pass_amid_rma(void)
{
    if (NULL == reprise_parts.rma_engine) {
        return false;
    }
    return slow_path_has_only(SLOW_RMA | SLOW_PROTECTED)
               ? call_log_count_quiet_call()
               : slow_path_has_only(SLOW_RMA) && 0 == call_log_holds && !serializer_is_needed();
}

/* That call has to wait after all. It then ends with call_log_leave.
 *
 * A send has often just been made. If the event went through the stack, a wide load of its narrow
 * fields would have to wait until the receiver had given up that send's cache line. */
__attribute__((always_inline)) static inline void call_log_enter_late(event_t call)
{
    call_log_latest_call.kind = call.kind;
    call_log_latest_call.comm = call.comm;
    call_log_latest_call.peer = call.peer;
    call_log_latest_call.tag = call.tag;
    call_log_latest_call.value = call.value;
    if (turns_are_taken()) {
        turns_step_out();
    }
    serializer_state.depth++;
    slow_path_add(SLOW_NESTED);
}

/* These go round a wait of the PML's own instead. Its safe points come from opal_progress, by way
 * of call_log_offer_safe_point. */
__attribute__((always_inline)) static inline void call_log_enter_pml(event_t call)
{
    call_log_enter_late(call);
    slow_path_add(SLOW_IN_PML);
}

static inline void call_log_leave_pml(void)
{
    /* Mostly the wait has brought nothing to attend to. */
    if (call_log_is_plain()) {
        serializer_state.depth = 0;
        slow_path_remove(SLOW_NESTED | SLOW_IN_PML);
    } else {
        slow_path_remove(SLOW_IN_PML);
        call_log_leave();
    }
}

/* Work on the logger's state or the PML's that must be done in one piece runs between these two,
 * inside a call or outside. They log nothing, and hold off snapshots and one-sided steps. So never
 * wait between them for something that needs a step. */
void call_log_hold(void);
void call_log_release(void);
bool call_log_is_held(void);

/* As mode_set_volatile, for a caller that holds nothing. */
bool call_log_set_volatile(bool is_volatile);

/* Takes the event apart too. */
void call_log_note_fields(uint32_t kind, uint32_t comm, int32_t peer, int32_t tag, uint64_t value);

/* Adds an outcome, or any other event that is not being replayed. */
__attribute__((always_inline)) static inline void call_log_note(event_t event)
{
    call_log_note_fields(event.kind, event.comm, event.peer, event.tag, event.value);
}

/* Adds an event that belongs to no thread's turn, and fills in its tag. */
void call_log_note_aside(event_t event);

/* An event whose value a replay is given. The first is true if the log has it, and fills that in.
 * Otherwise the caller finds the value, and passes the event to the second. */
bool call_log_recall(event_t *event);
void call_log_pin(event_t event);
/* Both in one: returns the logged value in a replay, and otherwise logs `live`. */
uint64_t call_log_settle(event_pin_t what, uint64_t live);

/* Whether events that depend on timing must wait, once the recorded ones are used up. A dead
 * incarnation has then made system calls with no event between, which have yet to be repeated. */
bool call_log_must_stand_still(void);

/* The next recorded event, after any one-sided steps, or NULL if there is none. */
const event_t *call_log_peek(void);
/* While replaying, the very next one. */
const event_t *call_log_next(void);
/* Moves past that event. */
void call_log_advance(void);
/* Stops the job: `called` is not what the recording has next. */
_Noreturn void call_log_diverged(event_t called);

/* Whether no call is under way, and nothing is held. */
bool call_log_is_idle(void);

/* For progress that runs outside all logged calls, as while MPI_Comm_dup waits, or in a wait of the
 * PML's own. */
void call_log_offer_safe_point(void);

/* One turn of a blocking wait, the same for one that expects many messages, and a wait for a
 * request without collecting it. */
void call_log_wait_turn(void);
void call_log_bulk_wait_turn(void);
void call_log_await(ompi_request_t *request);

/* Takes the recorded one-sided steps that come next, as far as this thread may. */
void call_log_take_due_steps(void);

/* Replays from that place to the end of what the log holds now. */
void call_log_seek(uint64_t events, uint64_t receives);

/* A number that changes whenever this rank gets any further. */
uint64_t call_log_activity(void);
/* Changes that number, for a message that is no call of the program's. */
void call_log_note_background(void);

/* For reprise_logger_t. */
int call_log_serve(void);
void call_log_rma_boundary(bool enters);
uint64_t call_log_pin_address(uint64_t live);
