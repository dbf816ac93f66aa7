/* Two streams of events, the names and the times, hold notes on a rank's calls. They are for people
 * and for `reprise inspect`. No replay depends on them, so they may have gaps or be missing.
 *
 * A note stands between two events of the calls. Its `value` says how many of those have come since
 * the note before, so that a loop's notes are predicted too, and the stream's base is the number of
 * calls before the latest note. Details follow some notes, and their `value` is their own. */
#pragma once

#include "lib/base/sizes.h"
#include "lib/log/event_log.h"
#include "lib/log/mpi_calls.h"

enum {
    /* LOG_NAMES. */
    NOTE_ENTER = EVENT_FIRST_NOTE, /* comm, peer: the root or target in it, tag: mpi_call_t */
    NOTE_LEAVE,                    /* likewise */
    /* comm, peer: how many members the rank's own group has, tag: how many the remote group has.
     * A DETAIL_CONTEXT follows, and then DETAIL_MEMBERS for those two groups in turn. */
    NOTE_COMM,
    NOTE_BACKGROUND, /* comm, peer: a send that is no event. A DETAIL_LENGTH follows. */

    /* LOG_TIMES. peer and tag: the seconds and nanoseconds since 1970. */
    NOTE_TIME,   /* the next event came then */
    NOTE_WAITED, /* the rank was still in MPI then. comm: for how many microseconds it had waited */
    /* The same, and comm: for how many milliseconds nothing had moved. Any number of DETAIL_AWAITED
     * follow, and then a DETAIL_STALLED_IN. */
    NOTE_STALL,
    NOTE_ENTERED, /* the rank entered a named call that may have no event */

    DETAIL_CONTEXT = EVENT_FIRST_DETAIL, /* comm, peer: 1 if it is a window's, value */
    DETAIL_MEMBERS,                      /* comm, peer: the first, tag: the stride, value: count */
    DETAIL_LENGTH,                       /* comm and peer again, value: bytes */
    DETAIL_AWAITED,                      /* comm, peer, tag, value: awaited_t */
    DETAIL_STALLED_IN,                   /* as NOTE_ENTER, and value: the flags below */

    /* Where the names begin anew, every communicator is noted. Then come the receives and messages
     * that are unmatched, in their order, and DETAIL_RESTATED. Each has comm, peer and tag. */
    DETAIL_POSTED,     /* value: the receive's number, if it is from any source */
    DETAIL_UNEXPECTED, /* value: bytes */
    DETAIL_RESTATED,
};

/* What the peer is to a rank that has stalled. A blocking send, receive or probe has no such
 * detail, as its own event says that. */
typedef enum {
    AWAITED_SENDER,
    AWAITED_RECEIVER,
    AWAITED_MEMBERS, /* no one peer, but those of the communicator, or else of the job */
    AWAITED_OUTSIDE, /* no peer, but a file or a generalized request */
    AWAITED_TARGET,  /* it has yet to answer on that window */
    /* These two are about the stalled rank's own part of that window. */
    AWAITED_LOCK_HOLDER,
    AWAITED_LOCK_CLAIMANT,
    /* Plus an event's kind: a copy of the last call, since a checkpoint may trim that. */
    AWAITED_IN_EVENT = 64,
} awaited_t;

enum {
    STALL_NEEDS_ONE = 1,       /* any one of the requests would end the wait */
    STALL_HIDES_TRANSFERS = 2, /* the PML does not say whether data moves */
    STALL_HAS_THREADS = 4,     /* another thread may call MPI meanwhile */
};

enum { STALL_SHORTEST_MS = 500, STALL_LONGEST_PERIOD_MS = 4000 };

/* The nanoseconds until a stall that has lasted this many is noted again. */
static inline uint64_t stall_period(uint64_t lasted)
{
    return reprise_min(reprise_max(lasted / 4, STALL_SHORTEST_MS * UINT64_C(1000000)),
                       STALL_LONGEST_PERIOD_MS * UINT64_C(1000000));
}

/* The `comm` of a call whose handle is invalid, or is a window of another component. */
#define NOTE_NO_COMM UINT32_MAX

__attribute__((always_inline)) static inline void note_append(event_writer_t *writer,
                                                              uint64_t calls, event_t note)
{
    note.value = calls - writer->base;
    event_writer_append(writer, note);
}

static inline event_t note_of_time(uint32_t kind, uint64_t nanoseconds, uint32_t duration)
{
    return (event_t){kind, duration, (int32_t) (uint32_t) (nanoseconds / 1000000000),
                     (int32_t) (nanoseconds % 1000000000), 0};
}

static inline uint64_t note_time(const event_t *note)
{
    return (uint64_t) (uint32_t) note->peer * 1000000000 + (uint32_t) note->tag;
}
