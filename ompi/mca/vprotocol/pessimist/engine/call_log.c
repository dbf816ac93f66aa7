#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

#include <inttypes.h>

#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/engine/breakpoint.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log_polls.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"

event_writer_t call_log_writer;
int call_log_holds;
event_t call_log_latest_call;
safe_points_t call_log_safe_points;

static struct {
    uint64_t activity;
    bool is_in_rma; /* a thread that takes turns is between two boundaries */

    event_t next; /* while replaying */
    event_t after_next;
    bool has_after_next;
    event_reader_t reader;
} call_log;

void call_log_hold(void)
{
    serializer_enter();
    call_log_holds++;
}

void call_log_release(void)
{
    REPRISE_ASSERT(call_log_holds > 0);
    call_log_holds--;
    serializer_leave();
}

bool call_log_is_held(void)
{
    return call_log_holds > 0;
}

bool call_log_set_volatile(bool is_volatile)
{
    call_log_hold();
    const bool was_volatile = mode_set_volatile(is_volatile);
    call_log_release();
    return was_volatile;
}

static void count_event(const event_t *event)
{
    if (OPAL_UNLIKELY(++call_log_writer.count == breakpoint_event)) {
        reprise_warn("stopping at event %" PRIu64 ", %s.", breakpoint_event,
                     event_describe(event).text);
        breakpoint_stop();
    }
    call_log_writer.base += event_base_step(event);
}

void call_log_record_slowly(uint32_t kind, uint32_t comm, int32_t peer, int32_t tag, uint64_t value)
{
    /* A run of failed polls has one time, so that it takes no space however long it lasts. */
    if (call_log_events() >= times_due &&
        !(EVENT_POLL == kind && event_writer_is_polling(&call_log_writer))) {
        times_sample(kind);
    }
    event_writer_append(&call_log_writer, (event_t){kind, comm, peer, tag, value});
}

__attribute__((always_inline)) static inline void append(event_t event)
{
    REPRISE_ASSERT(!mode_is_replaying());
    call_log.activity += EVENT_POLL != event.kind;
    if (mode_policy()->writes_log) {
        call_log_record(event);
    } else {
        /* A copy, so that the event can stay in registers. */
        const event_t copy = event;
        count_event(&copy);
    }
}

void call_log_note_fields(uint32_t kind, uint32_t comm, int32_t peer, int32_t tag, uint64_t value)
{
    if (turns_are_taken()) {
        turns_claim();
    }
    append((event_t){kind, comm, peer, tag, value});
}

void call_log_note_aside(event_t event)
{
    event.tag = turns_are_taken() ? turns_depth() : serializer_state.depth;
    append(event);
}

static void end_replay(void)
{
    require_sound(&call_log.reader.segments);
    event_reader_close(&call_log.reader);
    mode_set_replaying(false);
    call_log_forget_polls();

    if (PHASE_UNLOGGED == mode_phase() && !recording_is_complete()) {
        reprise_warn("the recording ends here, after event %" PRIu64 ". Running on freely.",
                     call_log_events());
        injection_everything();
    }
}

void call_log_advance(void)
{
    REPRISE_ASSERT(mode_is_replaying());
    count_event(&call_log.next);
    call_log.activity++;
    if (OPAL_UNLIKELY(call_log.has_after_next)) {
        call_log.has_after_next = false;
        call_log.next = call_log.after_next;
    } else if (!event_reader_next(&call_log.reader, &call_log.next)) {
        end_replay();
    }
}

void call_log_seek(uint64_t events, uint64_t receives)
{
    breakpoint_check_jump(events);
    event_writer_move(&call_log_writer, events, receives);
    call_log.has_after_next = false;
    event_reader_close(&call_log.reader);
    recording_open_events(&call_log.reader, LOG_CALLS, events);
    if (event_reader_next(&call_log.reader, &call_log.next)) {
        mode_set_replaying(true);
    } else {
        end_replay();
    }
}

void call_log_diverged(event_t called)
{
    divergence_at_event(call_log_events() + 1, event_describe(&call_log.next).text,
                        event_describe(&called).text);
}

static void take_step(const reprise_rma_engine_t *rma, uint64_t step)
{
    call_log_hold();
    /* A replay may take the step in another thread, so it is never volatile. */
    const bool sets_aside = turns_are_taken() && mode_set_volatile(false);
    rma->take_step(step);
    if (sets_aside) {
        (void) mode_set_volatile(true);
    }
    call_log_release();
}

/* A step is replayed as many calls deep as it was recorded, so that it falls on the same side of
 * each return to the program. */
static inline bool step_is_due(void)
{
    return mode_is_replaying() && EVENT_STEP == call_log.next.kind && 0 == call_log_holds &&
           (turns_are_taken() ? turns_allow_aside(&call_log.next)
                              : serializer_state.depth == call_log.next.tag);
}

__attribute__((noinline)) static void replay_step(void)
{
    if (NULL == reprise_parts.rma_engine) {
        call_log_diverged(call_log_latest_call);
    }
    const uint64_t step = (uint64_t) call_log.next.peer;
    /* The step's message may depend on something that another thread has yet to start. */
    if (turns_are_taken() && !reprise_parts.rma_engine->is_ready(step)) {
        serializer_wait_turn();
        return;
    }
    call_log_advance();
    take_step(reprise_parts.rma_engine, step);
}

__attribute__((always_inline)) static inline void replay_due_steps(void)
{
    while (step_is_due()) {
        replay_step();
    }
}

void call_log_take_due_steps(void)
{
    replay_due_steps();
}

bool call_log_must_stand_still(void)
{
    return mode_is_restarted() && pessimist.kernel->has_records();
}

__attribute__((noinline)) static int take_steps_while_ready(void)
{
    int taken = 0;
    for (; NULL != reprise_parts.rma_engine; taken++) {
        uint64_t step = 0;
        if (mode_is_replaying()) {
            if (!step_is_due() ||
                !reprise_parts.rma_engine->is_ready((uint64_t) call_log.next.peer)) {
                break;
            }
            replay_step();
        } else if (0 == call_log_holds && !call_log_must_stand_still() &&
                   reprise_parts.rma_engine->next_step(&step)) {
            call_log_note_aside((event_t){.kind = EVENT_STEP, .peer = (int32_t) step});
            take_step(reprise_parts.rma_engine, step);
        } else {
            break;
        }
    }
    return taken;
}

static inline int take_ready_steps(void)
{
    return 0 == call_log_holds ? take_steps_while_ready() : 0;
}

/* A snapshot is taken only between calls, or while the outermost call waits. */
static void offer_safe_point(int depth)
{
    if (mode_policy()->is_recoverable && depth == serializer_state.depth && 0 == call_log_holds) {
        pessimist.observer.on_safe_point(call_log_events());
    }
}

void call_log_offer_safe_point(void)
{
    serializer_enter();
    offer_safe_point(slow_path_has(SLOW_IN_PML) ? 1 : 0);
    serializer_leave();
}

int call_log_serve(void)
{
    if (call_log_is_plain() && slow_path_has(SLOW_RMA) && slow_path_has(SLOW_NESTED)) {
        return take_ready_steps();
    }
    serializer_enter();
    slow_path_add(SLOW_RMA);
    offer_safe_point(0);
    const int taken = take_ready_steps();
    serializer_leave();
    return taken;
}

const event_t *call_log_next(void)
{
    REPRISE_ASSERT(mode_is_replaying());
    return &call_log.next;
}

const event_t *call_log_after_next(void)
{
    call_log.has_after_next =
        call_log.has_after_next || event_reader_next(&call_log.reader, &call_log.after_next);
    return call_log.has_after_next ? &call_log.after_next : NULL;
}

const event_t *call_log_peek(void)
{
    replay_due_steps();
    call_log_await_turn();
    return mode_is_replaying() ? &call_log.next : NULL;
}

bool call_log_is_idle(void)
{
    return 0 == serializer_state.depth && 0 == call_log_holds;
}

void call_log_count_call(void)
{
    if (call_log_is_idle() && mode_policy()->is_recoverable) {
        pessimist.observer.on_call();
    }
}

/* The recording may have started a thread that this run does without, as a library may. */
static void notice_threads(void)
{
    if (OPAL_UNLIKELY(mode_is_replaying() && EVENT_THREAD == call_log.next.kind)) {
        const bool has_lock = serializer_is_needed();
        turns_begin();
        /* The caller has entered for a call that does not yet count in the depth. */
        if (!has_lock && serializer_is_needed()) {
            serializer_enter();
        }
    }
}

static inline bool catch_up(const event_t *call)
{
    replay_due_steps();
    notice_threads();
    return !turns_are_taken() || !mode_is_replaying() || turns_await(call);
}

bool call_log_catch_up(const event_t *call)
{
    return catch_up(call);
}

void call_log_reach_call(event_t call)
{
    do {
        (void) catch_up(&call);
    } while (EVENT_POLL == call_log.next.kind && call_log_leave_out_polls(call));
}

void call_log_reach(event_kind_t kind)
{
    call_log_reach_call((event_t){.kind = kind});
}

/* Catches up with what comes before a call, and then checks or notes the call. */
static bool pass(event_t call)
{
    call_log_count_call();
    offer_safe_point(0);
    if (mode_is_replaying()) {
        call_log_reach_call(call);
    }
    call_log_latest_call = call;
    if (!mode_is_replaying()) {
        call_log_note(call);
        return false;
    }
    if (!event_equals(&call_log.next, &call)) {
        call_log_diverged(call);
    }
    call_log_advance();
    return true;
}

__attribute__((noinline)) static bool enter_slowly(uint32_t kind, uint32_t comm, int32_t peer,
                                                   int32_t tag, uint64_t value)
{
    serializer_enter();
    const bool was_recorded = pass((event_t){kind, comm, peer, tag, value});
    serializer_state.depth++;
    slow_path_add(SLOW_NESTED);
    return was_recorded;
}

/* True if all that is left of `pass` is to record the call. */
__attribute__((always_inline)) static inline bool passes_plainly(void)
{
    return call_log_is_plain() &&
           (!slow_path_has(SLOW_PROTECTED) || !call_log_is_idle() || call_log_count_quiet_call());
}

bool call_log_enter_fields(uint32_t kind, uint32_t comm, int32_t peer, int32_t tag, uint64_t value)
{
    const event_t call = {kind, comm, peer, tag, value};

    if (!passes_plainly()) {
        return enter_slowly(kind, comm, peer, tag, value);
    }
    call_log_enter_late(call);
    call_log_record(call);
    return false;
}

/* False if the call is one that the log lacks. */
__attribute__((noinline)) static bool take_turn_to_return(void)
{
    call_log_await_turn();
    turns_claim();
    return !turns_is_out();
}

/* A sweep's replay may have to let other threads in, which a one-sided call would prevent. */
static bool sweep_may_begin(void)
{
    return slow_path_has(SLOW_SWEEP) && !call_log.is_in_rma;
}

void call_log_leave(void)
{
    REPRISE_ASSERT(serializer_state.depth > 0);
    replay_due_steps();
    const bool is_in_turn = !turns_are_taken() || take_turn_to_return();
    if (NULL != reprise_parts.rma_engine) {
        take_ready_steps();
    }
    if (0 == --serializer_state.depth) {
        slow_path_remove(SLOW_NESTED);
        if (NULL == reprise_parts.rma_engine) {
            slow_path_remove(SLOW_RMA);
        }
        if (0 == call_log_holds && is_in_turn &&
            (mode_is_replaying() ? EVENT_COMM_RELEASE == call_log.next.kind : sweep_may_begin())) {
            comms_sweep();
        }
        if (turns_are_taken()) {
            turns_note_return();
        }
        if (0 == call_log_holds && slow_path_has(SLOW_KERNEL)) {
            slow_path_remove(SLOW_KERNEL);
            pessimist.kernel->attend();
        }
    }
    serializer_leave();
}

void call_log_pin(event_t event)
{
    serializer_enter();
    pass(event);
    if (turns_are_taken()) {
        turns_note_return();
    }
    serializer_leave();
}

bool call_log_recall(event_t *event)
{
    serializer_enter();
    if (mode_is_replaying()) {
        call_log_reach_call(*event);
    }
    const bool is_recorded = mode_is_replaying();
    if (is_recorded) {
        event->value = call_log.next.value;
        call_log_pin(*event);
    }
    serializer_leave();
    return is_recorded;
}

static uint64_t settle(event_t event)
{
    if (!call_log_recall(&event)) {
        call_log_pin(event);
    }
    return event.value;
}

uint64_t call_log_settle(event_pin_t what, uint64_t live)
{
    return settle((event_t){.kind = EVENT_PINNED, .tag = what, .value = live});
}

/* Threads must change the engine's state in the order of their boundaries, so one keeps the others
 * out from the first to the second. */
__attribute__((noinline)) static void pass_boundary_slowly(bool enters)
{
    serializer_enter();
    slow_path_add(SLOW_RMA);
    call_log_pin((event_t){.kind = EVENT_BOUNDARY});
    call_log.is_in_rma = turns_are_taken() && enters;
    if (call_log.is_in_rma) {
        return;
    }
    call_log_end_turn();
    serializer_leave();
}

void call_log_rma_boundary(bool enters)
{
    const event_t boundary = {.kind = EVENT_BOUNDARY};

    if (slow_path_has(SLOW_RMA) && passes_plainly()) {
        call_log_latest_call = boundary;
        call_log_record(boundary);
    } else {
        pass_boundary_slowly(enters);
    }
}

uint64_t call_log_pin_address(uint64_t live)
{
    const uint64_t logged = settle((event_t){.kind = EVENT_ADDRESS, .value = live});
    return mode_policy()->is_alone ? logged : live;
}

static inline void wait_turn(void (*turn)(void))
{
    offer_safe_point(1);
    if (serializer_is_needed() && 0 == call_log_holds) {
        serializer_wait_turn();
        call_log_await_turn();
    } else {
        turn();
    }
}

void call_log_wait_turn(void)
{
    wait_turn(reprise_wait_turn);
}

void call_log_bulk_wait_turn(void)
{
    wait_turn(NULL == reprise_parts.pml ? reprise_wait_turn : reprise_parts.pml->wait.bulk_turn);
}

void call_log_await(ompi_request_t *request)
{
    while (reprise_is_pending(request)) {
        call_log_wait_turn();
    }
}

void call_log_note_background(void)
{
    call_log.activity++;
}

uint64_t call_log_activity(void)
{
    return call_log.activity;
}
