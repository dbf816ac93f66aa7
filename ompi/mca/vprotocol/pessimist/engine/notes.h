/* The writer of the notes of lib/log/notes.h: names.c says which MPI call the events belong to and
 * who is in each communicator, times.c says when they came, and stalls.c what a stuck rank waits
 * for. */
#pragma once

#include "lib/log/notes.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

/* notes.c has what the two streams share. */

typedef struct {
    mpi_call_t call;
    uint32_t comm;
    int rank;          /* the root or target, or -1 */
    const void *frame; /* of its wrapper */
} named_call_t;

typedef struct {
    void *main_thread;      /* the one that started MPI */
    named_call_t main_call; /* that it is in */
    bool is_main_call_noted;
    uint64_t named_calls; /* how many it has entered */
    bool are_too_long;
    uint64_t first_name, first_time; /* the streams' counts when they were last begun anew */
    event_writer_t names, times;
} notes_t;

PESSIMIST_HIDDEN extern notes_t notes;

static inline bool notes_are_on(void)
{
    return mode_policy()->writes_log && pessimist.format >= 2;
}

static inline bool notes_is_main_thread(void)
{
    return __builtin_thread_pointer() == notes.main_thread;
}

/* Once the recording is open, and then as each session of MPI starts and ends. */
void notes_open(void);
void notes_start(void);
void notes_finish(void);

/* Begins new files, which can be read without the earlier ones. The second deletes those too. */
void notes_begin_interval(void);
void notes_trim(void);

/* In a process that a snapshot has forked. A rank that restarts alone keeps the times at which it
 * first made its calls. */
void notes_restart(bool is_alone);

/* From now on the streams are kept within about that many bytes. When they outgrow those,
 * `are_too_long` is set, and notes_shorten should follow before the next note. */
void notes_limit(size_t bytes);
void notes_shorten(void);

/* A protected rank that has given up logging its messages wants speed above all. */
static inline bool notes_are_sparse(void)
{
    return !pessimist.has_payloads && mode_policy()->is_recoverable && !mode_policy()->only_records;
}

/* names.c */

bool names_enter_slowly(mpi_call_t call, uint32_t comm, int rank, const void *frame);
void names_leave_slowly(void);

/* These go round a call of lib/log/mpi_calls.h's. The first returns false if the thread is in such
 * a call already. */
__attribute__((always_inline)) static inline bool names_enter(mpi_call_t call, uint32_t comm,
                                                              int rank)
{
    if (notes_are_sparse() && notes_is_main_thread() && CALL_NONE == notes.main_call.call) {
        notes.main_call = (named_call_t){call, comm, rank, __builtin_frame_address(0)};
        notes.named_calls++;
        return true;
    }
    return names_enter_slowly(call, comm, rank, __builtin_frame_address(0));
}

static inline void names_leave_if(bool has_entered)
{
    if (has_entered && notes_is_main_thread() && !notes.is_main_call_noted) {
        notes.main_call.call = CALL_NONE;
    } else if (has_entered) {
        names_leave_slowly();
    }
}

/* The call that this thread is in, which is CALL_NONE if its event says it all. */
named_call_t names_current(void);

/* The name of that call, and of the one that made event number `event` in the recording that is
 * replayed. Each is like "MPI_Allreduce", or NULL if event_describe has to do. */
const char *notes_current_call(void);
const char *notes_logged_call(uint64_t event);

void names_note_comm(const ompi_communicator_t *comm);
/* A message of a nonblocking collective, or another that transfer_is_background. */
void names_note_background(const transfer_t *send);
/* Notes every communicator again, and the call that is under way. */
void names_restate(void);

/* unmatched.c: this follows names_restate. */

void unmatched_restate(void);

/* times.c */

/* The event that comes when this many have been logged needs times_sample first. */
PESSIMIST_HIDDEN extern uint64_t times_due;
/* Takes the kind of that event, or NOTE_ENTERED for the start of a call that may have none. */
void times_sample(uint32_t kind);

/* False for a place that the rank only repeats, and that has its times already. */
bool times_may_note(uint64_t calls);

/* Notes that the rank is in MPI now, whatever the budget. */
void times_note_now(void);
/* Notes the wait so far. */
void times_end_wait(void);

/* The callback for opal_progress, which runs only while the rank is in MPI. */
int times_progress(void);

/* stalls.c */

typedef struct {
    ompi_request_t **requests;
    size_t count;
    bool needs_one;
} awaited_requests_t;

/* Those of the wait that the main thread is in. */
PESSIMIST_HIDDEN extern awaited_requests_t stalls_awaited;

/* Called in each turn of a wait, with the number of events so far and the time. */
void stalls_watch(uint64_t calls, uint64_t now);
/* The next turn is another wait's, even if no event comes between. */
void stalls_forget(void);
/* The next turn notes the stall again, if it still holds. */
void stalls_restate(void);
