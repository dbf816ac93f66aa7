#include "ompi/mca/vprotocol/pessimist/engine/turns.h"

#include <sched.h>

#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log_polls.h"
#include "ompi/mca/vprotocol/pessimist/engine/lock_order.h"
#include "ompi/mca/vprotocol/pessimist/engine/scout.h"
#include "ompi/mca/vprotocol/pessimist/engine/standstill.h"

/* Seconds for which all threads are idle before a replay does without the one whose turn it is: if
 * that is known to be harmless, and if not. */
static const double SOON = 0.012, LATE = 1;

bool turns_have_begun;

static struct {
    actor_t *named; /* by the log */
    actor_t *owner; /* that one, or its stand-in */
    bool must_restate;
    bool has_stood_in, has_said_missing;
} turns;

void turns_begin(void)
{
    if (turns_have_begun || NULL == reprise_parts.logger) {
        return;
    }
    const bool is_recorded = mode_is_replaying() && EVENT_THREAD == call_log_next()->kind;
    const bool is_new =
        PHASE_LIVE == mode_phase() && PESSIMIST_RECORD == pessimist.parameters.mode &&
        pessimist.format >= 2 &&
        (reprise_has_threads() || ompi_mpi_thread_provided >= MPI_THREAD_SERIALIZED);
    if (!is_recorded && !is_new) {
        return;
    }
    /* A callback that MPI runs may start the thread. */
    serializer_start_locking(serializer_state.depth + call_log_holds);
    slow_path_add(SLOW_ALWAYS);
    turns.named = turns.owner = actors_self();
    turns.must_restate = true;
    turns_have_begun = true;
    pessimist.observer.on_threads();

    serializer_enter();
    if (is_recorded) {
        call_log_advance();
    } else {
        turns_claim();
    }
    turns.owner->events = call_log_events();
    serializer_leave();
}

void turns_restate(void)
{
    turns.must_restate = true;
}

bool turns_allow_aside(const event_t *aside)
{
    return aside->tag >= turns_depth();
}

bool turns_is_mine(void)
{
    return actors_self() == turns.owner;
}

int turns_depth(void)
{
    return turns_is_mine() && !turns.owner->is_out_of_turn ? serializer_state.depth
                                                           : turns.owner->depth;
}

void turns_claim(void)
{
    actor_t *me = actors_self();

    if (PHASE_LIVE != mode_phase() || call_log_is_held()) {
        return;
    }
    lock_order_flush();
    if (me != turns.owner || turns.must_restate) {
        call_log_note_aside((event_t){.kind = EVENT_THREAD, .value = me->name});
        turns.named = turns.owner = me;
        turns.must_restate = false;
    }
}

static actor_t *player_of(actor_t *named)
{
    return NULL != named->stand_in ? named->stand_in : named;
}

static bool is_due(event_kind_t kind)
{
    return mode_is_replaying() && kind == call_log_next()->kind &&
           turns_allow_aside(call_log_next());
}

static bool is_my_turn(void)
{
    for (call_log_take_due_steps(); is_due(EVENT_THREAD); call_log_take_due_steps()) {
        turns.named = actors_named((uint32_t) call_log_next()->value);
        turns.owner = player_of(turns.named);
        call_log_advance();
    }
    return !mode_is_replaying() || (turns_is_mine() && !is_due(EVENT_COMM_ROUND));
}

/* A wait's value depends on the calls before it, and is checked later. */
static bool is_next(const event_t *call)
{
    event_t recorded = *call_log_next();

    recorded.value = call->value;
    return event_equals(&recorded, call);
}

static void stand_in(actor_t *me)
{
    static bool has_warned;

    if (me != turns.named) {
        divergence_in_data(&has_warned,
                           "thread %" PRIu32 " makes the call of event %" PRIu64
                           ", which thread %" PRIu32 " made in the recording.",
                           me->name, call_log_events() + 1, turns.named->name);
    }
    turns.has_stood_in = true;
    turns.named->stand_in = turns.owner = me;
}

/* The thread whose turn it is may have left out polls, since it saw sooner that the others were
 * done. Or work may have gone to the threads in a way that the log does not hold. */
static bool do_without_owner(const event_t *call, const standstill_t *still)
{
    actor_t *me = actors_self();
    const bool is_poll = EVENT_POLL == call_log_next()->kind;

    if (is_poll && still->idle >= SOON && call_log_skip_failed_polls()) {
        return true;
    }
    if (NULL != call && is_next(call) &&
        (me == turns.named || still->idle >= (turns.has_stood_in ? SOON : LATE))) {
        stand_in(me);
        return true;
    }
    if (is_poll && still->idle >= 2 * LATE) {
        call_log_skip_poll();
        return true;
    }
    if (standstill_is_long(still) && !turns.has_said_missing) {
        turns.has_said_missing = true;
        reprise_warn("for %.0f s it has been the turn of thread %" PRIu32 " to call MPI. If that "
                     "does not compute but spins, the replay has diverged and will not go on.",
                     still->seconds, turns.named->name);
    }
    return false;
}

static bool owner_is_away(void)
{
    return !turns.owner->is_in_mpi && 0 == turns.owner->depth;
}

/* Other ranks may be waiting for this one's progress. */
static void nap_and_progress(void)
{
    actors_nap();
    if (actors_self() != turns.owner) {
        opal_progress();
    }
}

bool turns_await(const event_t *call)
{
    actor_t *me = actors_self();
    const event_t *outermost = 0 == serializer_state.depth ? call : NULL;
    const bool is_poll = NULL != outermost && EVENT_POLL == call->kind;

    if (call_log_is_held() || me->is_out_of_turn) {
        return true;
    }
    while (!is_my_turn()) {
        if (is_due(EVENT_COMM_ROUND)) {
            serializer_wait_turn();
            continue;
        }
        const standstill_t *still = standstill_watch();
        if (owner_is_away() && do_without_owner(outermost, still)) {
            continue;
        }
        /* The poll that the log has for it may lie beyond a place where the others wait for it. */
        if (is_poll && (!scout_expects_poll(me) || still->idle >= SOON)) {
            return false;
        }
        serializer_let_in_during(nap_and_progress);
    }
    return true;
}

void turns_step_out(void)
{
    actor_t *me = actors_self();

    me->is_out_of_turn = true;
    me->polls_in_vain = true;
    standstill_note_progress();
}

bool turns_is_out(void)
{
    return actors_self()->is_out_of_turn;
}

void turns_note_return(void)
{
    actor_t *me = actors_self();

    if (call_log_is_held()) {
        return;
    }
    if (!me->is_out_of_turn) {
        me->events = call_log_events();
        atomic_store_explicit(&me->polls_in_vain, false, memory_order_relaxed);
    } else if (!turns_is_mine()) {
        (void) sched_yield();
    }
    me->is_out_of_turn = false;
}

uint64_t turns_own_events(void)
{
    return actors_self()->events;
}

void turns_note_release(void)
{
    actor_t *me = actors_self();

    me->depth = me->is_out_of_turn ? 0 : serializer_state.depth;
    if (is_due(EVENT_THREAD)) {
        actors_wake(player_of(actors_named((uint32_t) call_log_next()->value)));
    } else if (mode_is_replaying() && me != turns.owner) {
        actors_wake(turns.owner);
    }
}

bool turns_await_peers(void)
{
    reprise_lock();
    const bool may = is_due(EVENT_STEP) || is_due(EVENT_COMM_ROUND) ||
                     (turns.owner->is_in_mpi && !turns.owner->polls_in_vain);
    reprise_unlock();
    return may;
}

void turns_say_who_is_missing(void)
{
    if (mode_is_replaying() && owner_is_away()) {
        reprise_warn("the recording goes on with %s by thread %" PRIu32 ", which has not come to "
                     "that call. Do the threads share out work by atomic operations or by tasks?",
                     event_describe(call_log_next()).text, turns.named->name);
    }
}
