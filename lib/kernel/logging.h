/* The way of a system call: whose it is, and how it is logged or answered. */
#pragma once

#include "lib/kernel/state.h"

#pragma GCC visibility push(hidden)

/* dispatch.c */

/* Makes and logs one of the program's calls, or answers it. The first takes the lock. */
long dispatch(call_t *call);
long dispatch_locked(call_t *call);
/* False if the log does not have it. */
bool dispatch_answer(call_t *call, long *result);
/* Logs or replaces bytes that the main thread has come by without a system call. */
void dispatch_reading(int source, void *bytes, size_t size);

/* One of the simpler calls that stand for a call of the program's. */
long dispatch_part(long number, const long arguments[6]);

/* owners.c */

bool owners_is_programs(const call_t *call);
bool owners_caller_is_program(const call_t *call);
/* Whether a call that is not logged must fail. */
bool owners_withhold(const call_t *call, const char *path);

/* parts.c */

long parts_write(const call_t *call);
long parts_close(const call_t *call);
long parts_copy(const call_t *call);

/* record.c */

long record_call(call_t *call);
/* Only logs it. */
void record_outcome(call_t *call, long result);
/* Adds a record that belongs to no call. */
void record_append(kernel_record_t head, const void *payload, size_t length);
/* The same for one that tells more of the call that is being made. It gets no injected faults. */
void record_preface(kernel_record_t head, const void *payload, size_t length);
/* Notes something that a recovery cannot cross. */
void record_unlogged(const char *phrase);
/* As kernel_t's functions of these names. */
void record_forgo_recovery(const char *phrase);
void record_keep(void);
/* Deletes the records with lower numbers, but for those that are kept. */
void record_trim(uint64_t below);
/* Makes a call that may block, with the lock released and the program's handlers free to run. */
long record_wait(call_t *call);
void record_finish(void);

/* once.c */

/* Runs `work` to its end in a process on this one's memory, with all signals blocked. `sharing` has
 * further flags for `clone`. False, with errno set, if it cannot. The lock is held. */
bool once_run_helper(int (*work)(void *), void *argument, int sharing);
/* Makes the call so that after a kill at any moment it has had its effect once. */
long once_make(call_t *call);
/* For a call whose child does the helper's part: `announce` returns the ticket that the child must
 * `take`, and the child then calls `complete`. */
uint64_t once_announce(const call_t *call);
bool once_take(uint64_t ticket);
void once_complete(const call_t *call, long result);
void once_await_completion(pid_t child);
/* Whether the dead incarnation made another call and did not log it, so that one must come first.
 */
bool once_awaits_other(const call_t *call);
/* If the dead incarnation made this call and did not log it, gives its outcome. */
bool once_recall(call_t *call, long *result);
/* These two go round the commit of the call's record. */
void once_before_commit(void);
void once_after_commit(void);
/* Waits for a dead incarnation's helper, or cancels it. */
void once_restart(void);
/* Called when a restarted rank has used up its log. */
void once_catch_up(void);
/* As kernel_t.end_helper. */
void once_end_helper(void);
/* Forgets the dead incarnation's call. */
void once_roll_back(void);

/* records.c: the logged calls that are still to come. */

typedef struct logged {
    const kernel_record_t *record;
    const kernel_record_t **pieces;
    struct logged *original; /* the KERNEL_ORIGINAL just before it, or NULL */
    uint64_t first, end;     /* the numbers of its first piece, and of the next record */
    bool is_used;
} logged_t;

enum { RECORDS_WINDOW = 256 };

void records_open(const log_place_t *place, uint64_t number);
/* The one at that distance, which is below RECORDS_WINDOW, or NULL. Only later ones may be used. */
logged_t *records_peek(size_t distance);
void records_use(logged_t *logged);
/* The length of the stream, once records_peek has come to its end. */
uint64_t records_end(void);
/* If the next record is one that no call will come for, asks for attention after each MPI call. */
void records_look_ahead(void);
bool records_matches(const logged_t *logged, const call_t *call);
/* Gives the call its logged outputs and content, uses the record, and returns the result. */
long records_answer(logged_t *logged, call_t *call);
/* The whole payload, which the caller frees. */
char *records_payload(const logged_t *logged, size_t *length);
/* Whether a repeat may do without it. */
bool records_is_optional(const logged_t *logged);

/* repeat.c and replay.c */

/* False if the call is a new one. */
bool repeat_call(call_t *call, long *result);
/* Checks that no call was left out before this MPI call. */
void repeat_attend(void);
void repeat_start(void);
bool repeat_has_records(void);
/* Whether the rank is short of where a dead incarnation got to, in either log. */
bool repeat_is_under_way(void);
/* Called whenever a record has been used. */
void repeat_advance(void);

bool replay_call(call_t *call, long *result);
long replay_unrecorded(call_t *call);
void replay_pass_early_calls(void);
void replay_drop_old(bool even_other_threads);

#pragma GCC visibility pop
