/* The tests and nonblocking probes of the call log.
 *
 * A thread that polls until the others are done does so more or less often each time. A failed poll
 * tells it nothing, so that is no divergence. A replay passes those that the program leaves out,
 * and they count as calls. Those that it adds fail, and count for nothing. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

/* Starts a poll, which ends with call_log_leave. If its outcome was recorded, sets `is_dictated`
 * and returns that, still to be advanced past, or NULL for a miss. */
const event_t *call_log_poll(bool *is_dictated);

/* While replaying: if this wait stands in for a recorded test that the program has left out, enters
 * it without an event, and returns true once the request is complete. */
bool call_log_make_up_for_test(event_t call, ompi_request_t *request);

/* Moves past that many recorded events, but only if all are polls that a program may leave out. */
void call_log_skip_polls(uint32_t count);

/* These are for turns.c. They move past the next poll, and past any number that fail. */
void call_log_skip_poll(void);
bool call_log_skip_failed_polls(void);

/* These are for call_log.c. The first moves past the polls that the thread has left out before
 * `call`, and is false if there are none. The second is due when a replay ends. */
bool call_log_leave_out_polls(event_t call);
void call_log_forget_polls(void);

/* call_log.c has the rest, for call_log_polls.c alone. */

/* The recorded event after the next, or NULL. */
const event_t *call_log_after_next(void);
/* Tells the observer that the program has entered a call, unless that is inside another. */
void call_log_count_call(void);
/* Moves past the steps and other threads' turns before `call`. The result is turns_await's. */
bool call_log_catch_up(const event_t *call);
/* The same, and past the polls that the thread has left out. */
void call_log_reach_call(event_t call);
