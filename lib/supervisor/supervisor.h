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
 *   protocol.h    What the keepers decide: when the ranks' snapshots become a checkpoint, whether a
 *                 rank restarts alone or all roll back, and when the job may end.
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

#include "lib/image/image.h"
#include "lib/log/failures.h"
#include "lib/log/saved.h"
#include "lib/net/endpoint.h"
#include "lib/supervisor/control.h"

/* Why all ranks must roll back. */
typedef struct {
    cause_kind_t kind;
    int rank;
    char text[256];
} cause_t;

/* How much a rank needs a checkpoint. */
typedef enum {
    WISH_NONE,
    WISH_SOON, /* It has done something that a rollback could not take back. */
    WISH_NOW,  /* Its log is filling up, or it has lost its snapshot. */
} wish_t;

/* Whether a checkpoint goes to disk too. */
typedef enum { SAVE_NONE, SAVE_AND_GO_ON, SAVE_AND_STOP } save_t;

enum { SAVE_FAILURE_SIZE = sizeof((image_error_t){0}.text) };

typedef struct {
    uint64_t held, written;                     /* As in saved_checkpoint_t. */
    char failure[SAVE_FAILURE_SIZE];            /* Whole sentences, or empty. */
    char loss[sizeof((saved_label_t){0}.loss)]; /* What some rank's image would lack, or empty. */
    bool lacks_messages;                        /* Some rank has not logged all since. */
} save_report_t;

/* The program's own checkpoints, of reprise.h. Each number is 0 if there is none. */
typedef struct {
    unsigned oldest;  /* That a later job may fall back to. */
    unsigned whole;   /* The latest that all ranks have. */
    unsigned written; /* The latest that this rank has. */
} program_checkpoints_t;

/* How the root answers `reprise save`. */
typedef struct {
    unsigned begun, ended; /* These count the launch's saves. */
    unsigned checkpoint;   /* This and the failure are of the last that has ended. */
    char failure[SAVE_FAILURE_SIZE];
    image_progress_t progress; /* Each rank's writer keeps this up for its own image. */
} save_status_t;

/* The round in which each rank takes its snapshot of MPI_Init. */
enum { FIRST_ROUND = 1 };

typedef struct {
    /* The keeper writes these. It sets `attention` after a request or a control message, so the
     * worker can poll without a system call. The worker clears it before it looks for either. */
    atomic_bool attention;
    atomic_bool released;    /* The final barrier is over. */
    atomic_bool has_stopped; /* The job is saved, and waits for another launch. */
    atomic_uint incarnation;
    _Atomic uint64_t snapshots;
    atomic_uint checkpoint;       /* The number of the latest. */
    atomic_uint rollbacks;        /* Of all ranks. */
    atomic_bool must_cut_log;     /* They have rolled back. The worker clears this once it has. */
    atomic_uint resumed_rollback; /* The latest after which every rank has had a worker again. */
    /* A worker knows an attempt at a checkpoint by the round that calls it to a safe point. These
     * are the latest that has done so, in which all ranks have drained, that has ended, and that
     * has ended in a commit. The third is a futex. */
    _Atomic uint32_t snapshot_round, drained_round, decided_round, committed_round;
    atomic_bool is_last_round, is_saved_round;
    atomic_bool accepts_loss;     /* As in order_t. */
    atomic_bool saves_for_replay; /* No job will resume from the image that is written. */
    atomic_uint saved_checkpoint; /* The newest on disk, or 0. */
    _Atomic uint64_t most_calls;  /* The highest value of `calls` at which a worker has died. */

    /* The worker writes these. Times are those of process_now. */
    atomic_uint wishes;     /* The wish_t that it has yet to pass on, as bits. */
    cause_t cause;          /* It kills itself after it has written this. */
    _Atomic pid_t worker;   /* It is 0 during a restart. */
    _Atomic pid_t offered;  /* The latest snapshot that has been forked. */
    _Atomic uint64_t event; /* The replay clock at the latest safe point. */
    _Atomic uint64_t calls; /* The number of MPI calls that the program has entered. */
    /* The thread that takes prompts, or 0. The keeper clears it as it sends one. */
    _Atomic pid_t prompted_thread;
    atomic_bool wants_prompts; /* Even with nothing to attend to: a recovery or resend goes on. */
    _Atomic uint64_t events_replayed;
    _Atomic uint64_t logging_ns;        /* Spent on logging messages. A rollback takes it back. */
    _Atomic uint64_t killed_at;         /* When a fault was injected into this worker, or 0. */
    _Atomic uint64_t faults_passed;     /* See faults.h. */
    _Atomic uint64_t last_fatal_moment; /* The latest in a system call that had a fault. */
    atomic_bool explained;              /* The user has been told why there are no snapshots. */
    atomic_bool trimmed;                /* The log no longer reaches back to the start. */
    atomic_bool lacks_messages;         /* Not all since the checkpoint have been logged. */
    atomic_bool finalized;              /* The keeper must tell the launcher so when it exits. */
    program_checkpoints_t program_checkpoints; /* As of the latest snapshot. */
    atomic_bool outlives_launch; /* A later launch may go back to a checkpoint of this one. */

    /* A snapshot that is saved, and its writer, write these. */
    _Atomic pid_t writer;
    atomic_bool has_no_writer;
    save_report_t save_report;
    save_status_t save_status;
} shared_page_t;

/* Asks for a checkpoint of the job. Any thread of the worker may call this. */
static inline void page_want_checkpoint(shared_page_t *page, wish_t wish)
{
    page->wishes |= wish;
    page->attention = true;
}

/* Whether other keepers may have left. */
static inline bool page_is_ending(const shared_page_t *page)
{
    return page->released || page->has_stopped;
}

/* Whether the worker must take a snapshot at its next safe point. */
static inline bool page_wants_snapshot(const shared_page_t *page)
{
    return page->snapshot_round > page->decided_round;
}

/* Whether the worker must go on draining, before it may take its snapshot for that round. */
static inline bool page_is_draining(const shared_page_t *page, uint32_t round)
{
    return page->drained_round < round && page->decided_round < round;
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

/* On these from the keeper, a snapshot forks a worker or a writer. Valgrind reserves SIGRTMAX. */
#define RESTART_SIGNAL (SIGRTMAX - 1)
#define SAVE_SIGNAL (SIGRTMAX - 2)

/* The least verbosity that shows the steps of a recovery, and that which shows control messages. */
typedef enum { TRACE_STEPS = 10, TRACE_MESSAGES = 40 } trace_level_t;

/* Prints a line to stderr, with a prefix that output de-duplication knows not to count. */
void supervisor_trace(const protected_rank_t *self, trace_level_t level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Checkpoints come as often as costs 1% of the run. */
enum { CHECKPOINTS_BY_COST = -1 };

/* What a rank that is restored from an image goes on from: the index's newest checkpoint. */
typedef struct {
    saved_index_t index;
    program_checkpoints_t programs;
    uint64_t event;
} restored_t;

typedef struct {
    const char *directory;
    uint64_t job;
    const char *host, *process_name; /* Open MPI begins its own messages with these. */
    int listener;
    endpoint_t *endpoints;     /* There is one for each rank. */
    double checkpoint_seconds; /* Or CHECKPOINTS_BY_COST, or 0 for none by the clock. */
    double save_seconds;       /* The same for those on disk. */
    double stop_seconds;       /* From the launch until the job is saved and ends, or 0. */
    int save_signal;           /* It does the same, if it is not 0. */
    double failure_seconds;    /* The job's mean time between injected faults, or 0 for none. */
    uint64_t seed;
    unsigned most_restarts;
    bool always_rolls_back;
    bool only_records;          /* The checkpoints are for replays, and a death ends the job. */
    unsigned kept_intervals;    /* Of such a job's log, or 0 for all. */
    bool is_forced;             /* All ranks roll back even if that cannot put everything back. */
    bool may_start_over;        /* A later launch that finds nothing saved goes back to MPI_Init. */
    const restored_t *restored; /* Or NULL. */
    sigset_t early_signals;     /* The first worker starts with these pending. */

    /* The keeper calls this first, to give up the connections and locks that it has inherited. */
    void (*drop_descriptors)(void);
    /* Then this, for the rank's connection to the launcher, or -1. */
    int (*find_launcher)(void);
    /* It has reaped a process that it did not start. */
    void (*note_orphan)(pid_t child, int status);
    /* As in kernel_t. */
    void (*end_helper)(void);
    const char *(*irreversible)(unsigned checkpoint);
    bool (*sync_files)(void);
    /* It calls this last, if the worker got through MPI_Finalize or the job has stopped. */
    void (*take_leave)(void);
} keeper_settings_t;

/* Makes this process a keeper, and returns in its first worker. The caller gives the rank, size and
 * verbosity in `self`, and this fills in the rest. Other threads must be stopped. In a restored
 * rank the child is the snapshot, and the page that `self` has already is used again. */
void keeper_split(protected_rank_t *self, const keeper_settings_t *settings);

/* Marks the message as this incarnation's, and hands it to the keeper. */
void worker_send(const protected_rank_t *self, control_message_t *message);

/* The same for a message that holds only a value, and is about this incarnation. */
void worker_tell(const protected_rank_t *self, int rank, control_kind_t kind, uint64_t value);

/* Returns false at once if no message is waiting. */
bool worker_receive(const protected_rank_t *self, control_message_t *message);

void worker_request_checkpoint(const protected_rank_t *self, wish_t wish);

/* Tells the keeper that this process is the snapshot for that round. */
void worker_offer_snapshot(const protected_rank_t *self, uint32_t round);

/* Sleeps for that long, or until the keeper has news of the round. */
void worker_nap(const protected_rank_t *self, uint32_t round, long microseconds);

/* Stands still until the round has ended, and returns whether that committed the snapshot. */
bool worker_await_commit(const protected_rank_t *self, uint32_t round);
/* The same for a worker that has no snapshot to offer. */
void worker_decline(const protected_rank_t *self, uint32_t round);

/* Ends this worker, which cannot recover, and has all ranks roll back. */
_Noreturn void worker_demand_rollback(const protected_rank_t *self, cause_kind_t kind,
                                      const char *text);

/* Injects the next fault of the rank's plan (faults.h), or one outside it. */
_Noreturn void worker_die(const protected_rank_t *self);
_Noreturn void worker_die_unplanned(const protected_rank_t *self);
