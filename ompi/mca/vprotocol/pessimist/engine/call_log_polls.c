#include "ompi/mca/vprotocol/pessimist/engine/call_log_polls.h"

#include "ompi/runtime/mpiruntime.h"

#include "lib/supervisor/process.h"
#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/engine/standstill.h"

/* A replayed miss need not look, but other ranks may be waiting for this one's progress. */
enum { MISSES_PER_PROGRESS = 16 };

static struct {
    unsigned misses;
    uint64_t missed_completions;           /* by tests that the program has left out */
    uint64_t surplus_event, surplus_since; /* where and when polls began that the log lacks */
} polls;

void call_log_forget_polls(void)
{
    polls.missed_completions = 0;
}

static bool is_poll_outcome(const event_t *event)
{
    return event->kind >= EVENT_IPROBE && event->kind <= EVENT_TEST_SOME;
}

static bool poll_is_next(void)
{
    return mode_is_replaying() && EVENT_POLL == call_log_next()->kind &&
           (!turns_are_taken() || turns_is_mine());
}

static bool may_be_left_out(const event_t *outcome)
{
    return MPI_THREAD_SINGLE != ompi_mpi_thread_provided && outcome->kind >= EVENT_TEST &&
           outcome->kind <= EVENT_TEST_SOME;
}

/* The thread has stopped polling before a test that succeeded in the recording. The request is
 * then still its own, and it will wait for that, which the recording did not have to. */
static void skip_outcomes(event_t call)
{
    while (mode_is_replaying() && is_poll_outcome(call_log_next())) {
        const event_t *outcome = call_log_next();
        if (!may_be_left_out(outcome)) {
            call_log_diverged(call);
        }
        if (EVENT_GET_STATUS != outcome->kind && EVENT_KEEPS_REQUESTS != outcome->tag) {
            polls.missed_completions +=
                EVENT_TEST_ALL == outcome->kind ? outcome->value : outcome->peer >= 0;
        }
        call_log_advance();
    }
}

bool call_log_leave_out_polls(event_t call)
{
    const uint64_t before = call_log_events();

    while (EVENT_POLL != call.kind && poll_is_next() && call_log_is_idle()) {
        call_log_count_call();
        call_log_advance();
        serializer_state.depth++;
        call_log_take_due_steps();
        skip_outcomes(call);
        call_log_take_due_steps();
        serializer_state.depth--;
        call_log_take_due_steps();
    }
    return call_log_events() > before;
}

void call_log_skip_poll(void)
{
    call_log_advance();
    call_log_take_due_steps();
    skip_outcomes(call_log_latest_call);
}

static bool failed_poll_is_next(void)
{
    if (!mode_is_replaying() || EVENT_POLL != call_log_next()->kind) {
        return false;
    }
    const event_t *after = call_log_after_next();
    if (NULL == after) {
        return false;
    }
    const bool is_aside = EVENT_STEP == after->kind || EVENT_COMM_ROUND == after->kind;
    return !is_poll_outcome(after) && !(is_aside && after->tag > 0);
}

bool call_log_skip_failed_polls(void)
{
    const uint64_t before = call_log_events();

    while (failed_poll_is_next()) {
        call_log_advance();
    }
    return call_log_events() > before;
}

static bool has_only_polls(uint32_t count)
{
    event_reader_t *reader = reprise_must_have(malloc(sizeof *reader));
    event_t event;

    recording_open_events(reader, LOG_CALLS, call_log_events());
    while (count > 0 && event_reader_next(reader, &event) &&
           (EVENT_POLL == event.kind || may_be_left_out(&event))) {
        count--;
    }
    const bool has_ended =
        0 == count && !(event_reader_next(reader, &event) && is_poll_outcome(&event));
    event_reader_close(reader);
    free(reader);
    return has_ended;
}

void call_log_skip_polls(uint32_t count)
{
    if (poll_is_next() && call_log_is_idle() && has_only_polls(count)) {
        for (const uint64_t end = call_log_events() + count; call_log_events() < end;) {
            call_log_count_call();
            call_log_advance();
            skip_outcomes(call_log_latest_call);
        }
        if (turns_are_taken()) {
            turns_note_return();
        }
    }
}

/* A program that goes on and on with a call that the log lacks is waiting for something that will
 * not come, so this ends it after a while. */
static void bear_with(event_t call)
{
    const double patience = pessimist.parameters.patience;

    if (turns_are_taken()) {
        const standstill_t *still = standstill_watch();
        if (patience > 0 && (still->idle > patience || standstill_is_long(still))) {
            call_log_diverged(call);
        }
        return;
    }
    const uint64_t now = process_now();
    if (0 == polls.surplus_since || polls.surplus_event != call_log_events()) {
        polls.surplus_event = call_log_events();
        polls.surplus_since = now;
    } else if (patience > 0 && (double) (now - polls.surplus_since) > patience * 1e6) {
        call_log_diverged(call);
    }
}

/* Starts a poll if the log has none here. */
static bool enter_surplus_poll(void)
{
    const event_t poll = {.kind = EVENT_POLL};

    serializer_enter();
    const bool has_turn = call_log_catch_up(&poll);
    if (!call_log_is_idle() || !mode_is_replaying() || (has_turn && poll_is_next())) {
        serializer_leave();
        return false;
    }
    bear_with(poll);
    call_log_enter_late(poll);
    return true;
}

bool call_log_make_up_for_test(event_t call, ompi_request_t *request)
{
    const bool took_turn = turns_are_taken();

    serializer_enter();
    call_log_reach_call(call);
    /* If turns have only just begun, the caller's call_log_end_turn needs an entry to end. */
    if (!took_turn) {
        call_log_take_turn(call.kind);
    }
    if (!call_log_is_idle() || !mode_is_replaying() || 0 == polls.missed_completions ||
        event_equals(call_log_next(), &call)) {
        serializer_leave();
        return false;
    }
    polls.missed_completions--;
    call_log_enter_late(call);
    while (reprise_is_pending(request)) {
        /* A replay has its watchdog. */
        if (mode_is_restarted()) {
            bear_with(call);
        }
        call_log_wait_turn();
    }
    return true;
}

const event_t *call_log_poll(bool *is_dictated)
{
    const bool is_surplus = mode_is_replaying() && enter_surplus_poll();

    *is_dictated = is_surplus || call_log_enter((event_t){.kind = EVENT_POLL});
    if (!*is_dictated) {
        return NULL;
    }
    const event_t *next = is_surplus && turns_are_taken() ? NULL : call_log_peek();
    if (NULL != next && is_poll_outcome(next)) {
        return next;
    }
    if (0 == ++polls.misses % MISSES_PER_PROGRESS) {
        call_log_hold();
        opal_progress();
        call_log_release();
    }
    return NULL;
}
