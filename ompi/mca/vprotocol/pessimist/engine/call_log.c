#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

#include <inttypes.h>
#include <pthread.h>

#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"
#include "ompi/mca/vprotocol/pessimist/engine/injection.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"

/* A replayed miss need not look, but other ranks may be waiting for this one's progress. */
enum { MISSES_PER_PROGRESS = 16 };

static struct {
    int depth; /* careful calls under way */
    int holds;
    event_t latest_call;
    uint64_t activity;
    unsigned misses;

    _Atomic pthread_t thread; /* the one that is inside, under MPI_THREAD_MULTIPLE */
    int claims;

    event_t next; /* while replaying */
    event_reader_t reader;
} journal;

static void claim_thread(void)
{
    if (opal_using_threads()) {
        pthread_t owner = 0;
        if (pthread_self() != atomic_load_explicit(&journal.thread, memory_order_relaxed) &&
            !atomic_compare_exchange_strong(&journal.thread, &owner, pthread_self())) {
            reprise_fatal("several threads are inside MPI at once, in an order that cannot be "
                          "logged. Let one thread make the MPI calls, or use `reprise run`.");
        }
        journal.claims++;
    }
}

static void release_thread(void)
{
    if (opal_using_threads() && 0 == --journal.claims) {
        atomic_store_explicit(&journal.thread, 0, memory_order_release);
    }
}

void call_log_hold(void)
{
    claim_thread();
    journal.holds++;
}

void call_log_release(void)
{
    journal.holds--;
    release_thread();
}

static void count_event(const event_t *event)
{
    pessimist.calls.count++;
    pessimist.calls.base += event_base_step(event);
}

void call_log_note(event_t event)
{
    journal.activity += EVENT_POLL != event.kind;
    if (pessimist.is_writing) {
        call_log_record(event);
    } else {
        count_event(&event);
    }
}

static void read_next(void)
{
    pessimist.is_replaying = event_reader_next(&journal.reader, &journal.next);
    if (pessimist.is_replaying) {
        return;
    }
    pessimist_require_sound(&journal.reader.segments);
    const bool is_cut = journal.reader.segments.is_cut;
    event_reader_close(&journal.reader);

    if (!pessimist.is_writing && (is_cut || !recording_is_complete())) {
        reprise_warn("the recording ends here, after event %" PRIu64 ". Running on freely.",
                     pessimist.calls.count);
        injection_everything();
    }
}

void call_log_advance(void)
{
    count_event(&journal.next);
    journal.activity++;
    read_next();
}

void call_log_start_replay(void)
{
    event_writer_t *calls = &pessimist.calls;
    event_writer_move(calls, calls->count, calls->base);
    event_reader_close(&journal.reader);
    recording_open_events(&journal.reader, LOG_CALLS, calls->count);
    read_next();
}

void call_log_diverged(event_t called)
{
    pessimist_diverged(pessimist.calls.count + 1, event_describe(&journal.next).text,
                       event_describe(&called).text);
}

static void take_step(const reprise_rma_engine_t *agent, uint64_t step)
{
    call_log_hold();
    agent->take_step(step);
    call_log_release();
}

/* A step is replayed as many calls deep as it was recorded, so that it falls on the same side of
 * each return to the program. */
static bool step_is_due(void)
{
    return pessimist.is_replaying && EVENT_STEP == journal.next.kind &&
           journal.depth == journal.next.tag && 0 == journal.holds;
}

static void replay_step(void)
{
    if (NULL == reprise_parts.rma_engine) {
        call_log_diverged(journal.latest_call);
    }
    const uint64_t step = (uint64_t) journal.next.peer;
    call_log_advance();
    take_step(reprise_parts.rma_engine, step);
}

static void replay_due_steps(void)
{
    while (step_is_due()) {
        replay_step();
    }
}

static int take_ready_steps(void)
{
    int taken = 0;
    for (; NULL != reprise_parts.rma_engine; taken++) {
        uint64_t step = 0;
        if (pessimist.is_replaying) {
            if (!step_is_due() ||
                !reprise_parts.rma_engine->is_ready((uint64_t) journal.next.peer)) {
                break;
            }
            replay_step();
        } else if (0 == journal.holds && reprise_parts.rma_engine->next_step(&step)) {
            call_log_note(
                (event_t){.kind = EVENT_STEP, .peer = (int32_t) step, .tag = journal.depth});
            take_step(reprise_parts.rma_engine, step);
        } else {
            break;
        }
    }
    return taken;
}

static void offer_safe_point(int depth)
{
    if (pessimist_protects() && depth == journal.depth && 0 == journal.holds) {
        recovery_safe_point(pessimist.calls.count);
    }
}

int call_log_serve(void)
{
    claim_thread();
    pessimist.care |= CARE_AGENT;
    offer_safe_point(0);
    const int taken = take_ready_steps();
    release_thread();
    return taken;
}

const event_t *call_log_next(void)
{
    return &journal.next;
}

const event_t *call_log_peek(void)
{
    replay_due_steps();
    return pessimist.is_replaying ? &journal.next : NULL;
}

/* Catches up with what comes before a call, and then checks or notes the call. */
static bool pass(event_t call)
{
    const bool is_outermost = 0 == journal.depth && 0 == journal.holds;
    if (is_outermost && pessimist_protects()) {
        recovery_note_call();
    }
    offer_safe_point(0);
    replay_due_steps();
    journal.latest_call = call;
    if (!pessimist.is_replaying) {
        call_log_note(call);
        return false;
    }
    if (!event_equals(&journal.next, &call)) {
        call_log_diverged(call);
    }
    call_log_advance();
    return true;
}

bool call_log_enter(event_t call)
{
    claim_thread();
    const bool was_recorded = pass(call);
    journal.depth++;
    pessimist.care |= CARE_INSIDE;
    return was_recorded;
}

void call_log_leave(void)
{
    replay_due_steps();
    take_ready_steps();
    if (0 == --journal.depth) {
        pessimist.care &= ~(CARE_INSIDE | (NULL == reprise_parts.rma_engine ? CARE_AGENT : 0));
        if (0 == journal.holds) {
            comms_sweep();
        }
    }
    release_thread();
}

void call_log_rma_boundary(void)
{
    claim_thread();
    pessimist.care |= CARE_AGENT;
    pass((event_t){.kind = EVENT_BOUNDARY});
    release_thread();
}

uint64_t call_log_pin_address(uint64_t live)
{
    claim_thread();
    event_t address = {.kind = EVENT_ADDRESS, .value = live};
    if (pessimist.is_replaying) {
        address.value = journal.next.value;
    }
    pass(address);
    release_thread();
    return pessimist_is_alone() ? address.value : live;
}

void call_log_wait_turn(void)
{
    offer_safe_point(1);
    reprise_wait_turn();
}

void call_log_await(ompi_request_t *request)
{
    while (reprise_is_pending(request)) {
        call_log_wait_turn();
    }
}

static bool is_poll_outcome(const event_t *event)
{
    return event->kind >= EVENT_IPROBE && event->kind <= EVENT_TEST_SOME;
}

const event_t *call_log_poll(bool *is_dictated)
{
    *is_dictated = call_log_enter((event_t){.kind = EVENT_POLL});
    if (!*is_dictated) {
        return NULL;
    }
    const event_t *next = call_log_peek();
    if (NULL != next && is_poll_outcome(next)) {
        return next;
    }
    if (0 == ++journal.misses % MISSES_PER_PROGRESS) {
        call_log_hold();
        opal_progress();
        call_log_release();
    }
    return NULL;
}

event_t call_log_latest_call(void)
{
    return journal.latest_call;
}

void call_log_note_background(void)
{
    journal.activity++;
}

uint64_t call_log_activity(void)
{
    return journal.activity;
}
