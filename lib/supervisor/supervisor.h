/* The supervisor restarts a killed rank in place, without the launcher seeing a death.
 *
 * A protected rank is four processes. The keeper is the one that the launcher started; it never
 * runs the program. Its children are the worker, which does; a dormant snapshot of the worker,
 * which forks the next worker when one dies; and a witness, which only watches for signals. Each
 * worker is an incarnation of the rank, numbered from 0. They share one page of memory, which a
 * restart does not roll back, and a socket that carries control messages.
 *
 * The protocols make no system call and act through tables of operations, so the tests run many
 * ranks of them in one process (test/unit/simulation.h):
 *
 *   control.h     Control messages, and the channel that delivers each once and in order.
 *   protocol.h    What a keeper decides: which snapshot stands, whether to restart, and when the
 *                 final barrier lets the job end.
 *   handshake.h   How two workers join up again after either has restarted.
 *
 * keeper.h connects the first two to processes, sockets and timers. Nothing here includes a header
 * of Open MPI or keeps state of its own. docs/architecture.md explains why recovery is correct. */
#pragma once

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "lib/supervisor/control.h"
#include "lib/supervisor/endpoint.h"

typedef struct {
    /* The keeper writes these. It sets `attention` after a request or a control message, so the
     * worker can poll without a system call. The worker clears it before it looks for either. */
    atomic_bool attention;
    atomic_bool snapshot_wanted;
    atomic_bool released; /* The final barrier is over. */
    atomic_uint incarnation;
    _Atomic uint64_t snapshots;
    _Atomic pid_t committed;     /* The latest snapshot that it has accepted. A futex. */
    _Atomic uint64_t most_calls; /* The highest value of `calls` at which a worker has died. */

    /* The worker writes these. Times are those of process_now. */
    _Atomic pid_t worker;   /* It is 0 during a restart. */
    _Atomic pid_t offered;  /* The latest snapshot that has been forked. */
    _Atomic uint64_t event; /* The replay clock at the latest safe point. */
    _Atomic uint64_t calls; /* The number of MPI calls that the program has entered. */
    _Atomic uint64_t events_replayed;
    _Atomic uint64_t snapshot_begun_at;
    _Atomic uint64_t killed_at;         /* When a fault was injected into this worker, or 0. */
    _Atomic uint64_t faults_passed;     /* See faults.h. */
    _Atomic uint64_t last_fatal_moment; /* The latest in a system call that had a fault. */
    atomic_bool explained;              /* The user has been told why there are no snapshots. */
    atomic_bool trimmed;                /* The log no longer reaches back to the start. */
    atomic_bool finalized;              /* The keeper must tell the launcher so when it exits. */
} shared_page_t;

static inline void page_want_snapshot(shared_page_t *page)
{
    page->snapshot_wanted = true;
    page->attention = true;
}

/* Whether a dead incarnation has been where the program is now, and went on to a later call. */
static inline bool page_is_repeating(const shared_page_t *page)
{
    return page->calls < page->most_calls;
}

/* What each of a rank's processes knows of the rank. */
typedef struct {
    int rank, size;
    int verbosity;
    pid_t keeper;
    unsigned incarnation; /* That of the worker which this process is, or was forked from. */
    shared_page_t *page;
    int keeper_socket, worker_socket;
} protected_rank_t;

/* On this signal from the keeper, a snapshot forks a worker. */
#define RESTART_SIGNAL SIGRTMAX

/* The least verbosity that shows the steps of a recovery, and that which shows control messages. */
typedef enum { TRACE_STEPS = 10, TRACE_MESSAGES = 40 } trace_level_t;

/* Prints a line to stderr, with a prefix that output de-duplication knows not to count. */
void supervisor_trace(const protected_rank_t *self, trace_level_t level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

typedef struct {
    const char *directory;
    const char *host, *process_name; /* Open MPI begins its own messages with these. */
    int listener;
    endpoint_t *endpoints;   /* There is one for each rank. */
    double snapshot_seconds; /* 0 means no timed snapshots. */
    double failure_seconds;  /* The job's mean time between injected faults, or 0 for none. */
    uint64_t seed;
    unsigned most_restarts;

    /* The keeper calls this first, to give up the connections and locks that it has inherited. */
    void (*drop_descriptors)(void);
    /* It has reaped a process that it did not start. */
    void (*note_orphan)(pid_t child, int status);
    /* It calls this last, if the worker got through MPI_Finalize. */
    void (*take_leave)(void);
} keeper_settings_t;

/* Makes a keeper's listening socket, on loopback alone unless the job `spans_hosts`, and fills in
 * the endpoint but for its addresses. */
int keeper_listen(endpoint_t *endpoint, bool spans_hosts);

/* Makes this process a keeper, and returns in its first worker. The caller gives the rank, size and
 * verbosity in `self`, and this fills in the rest. Other threads must be stopped. */
void keeper_split(protected_rank_t *self, const keeper_settings_t *settings);

/* Marks the message as this incarnation's, and hands it to the keeper. */
void worker_send(const protected_rank_t *self, control_message_t *message);

/* The same for a message that holds only a value, and is about this incarnation. */
void worker_tell(const protected_rank_t *self, int rank, control_kind_t kind, uint64_t value);

/* Returns false at once if no message is waiting. */
bool worker_receive(const protected_rank_t *self, control_message_t *message);

/* Returns false if the snapshot that was offered has died instead. */
bool worker_await_commit(const protected_rank_t *self);

/* Injects the next fault of the rank's plan (faults.h), or one outside it. */
_Noreturn void worker_die(const protected_rank_t *self);
_Noreturn void worker_die_unplanned(const protected_rank_t *self);
