/* The program's calls, in order: written while recording, and checked while replaying.
 *
 * A restarted rank starts to replay in the middle of a call (see rollback.h), so callers look at
 * pessimist.is_replaying anew after call_log_enter and after each wait. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

static inline bool call_log_needs_care(void)
{
    return OPAL_UNLIKELY(0 != pessimist.care);
}

/* The whole of a call's entry and exit, unless it needs care. */
__attribute__((always_inline)) static inline void call_log_record(event_t call)
{
    event_writer_append(&pessimist.calls, call);
}

/* Bracket a careful call. True if the call came from the recording. */
bool call_log_enter(event_t call);
void call_log_leave(void);

/* Bracket work on the logger's state and the PML's that is no call of the program's, or that must
 * be done in one piece: no one-sided step and no snapshot happens in between. */
void call_log_hold(void);
void call_log_release(void);

/* Adds an outcome, or any other event that is not being replayed. */
void call_log_note(event_t event);

/* The next recorded event, after any one-sided steps, or NULL if there is none. */
const event_t *call_log_peek(void);
/* While replaying, the very next one. */
const event_t *call_log_next(void);
/* Moves past that event. */
void call_log_advance(void);
/* Stops the job: `called` is not what the recording has next. */
_Noreturn void call_log_diverged(event_t called);

/* One turn of a blocking wait, and a wait for a request without collecting it. */
void call_log_wait_turn(void);
void call_log_await(ompi_request_t *request);

/* Starts a poll, which ends with call_log_leave. If its outcome was recorded, sets `is_dictated`
 * and returns that, still to be advanced past, or NULL for a miss. */
const event_t *call_log_poll(bool *is_dictated);

/* Replays from where the program is to the end of what the log holds now. */
void call_log_start_replay(void);

/* The latest careful call, and a number that changes whenever this rank gets any further. */
event_t call_log_latest_call(void);
uint64_t call_log_activity(void);
/* Changes that number, for a message that is no call of the program's. */
void call_log_note_background(void);

/* For reprise_logger_t. */
int call_log_serve(void);
void call_log_rma_boundary(void);
uint64_t call_log_pin_address(uint64_t live);
