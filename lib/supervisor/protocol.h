/* What a keeper decides. Events come in through these functions, and actions go out through the
 * operations, so nothing here touches a process, a socket or a clock.
 *
 * The keepers form a binary tree, and its root does one thing at a time for the whole job, in
 * rounds. In a round an order goes down the tree, and a keeper reports to its parent once it and
 * its children have carried the order out. So a round takes O(log P) steps. Every keeper gets the
 * same orders in the same sequence, and each order replaces the one before.
 *
 *   round.c        Passes orders down and reports up.
 *   checkpoint.c   The rounds that take a checkpoint.
 *   rollback.c     The rounds that take all ranks back to it.
 *   barrier.c      Tells the root when every rank is in MPI_Finalize.
 *   news.c         Tells all ranks of new workers.
 *   protocol.c     What follows when a process dies. */
#pragma once

#include "lib/supervisor/supervisor.h"

enum { TREE_BRANCHES = 2 };

static inline int tree_parent(int rank)
{
    return (rank - 1) / TREE_BRANCHES;
}

static inline int tree_child(int rank, int branch)
{
    return TREE_BRANCHES * rank + 1 + branch;
}

static inline int tree_child_count(const protected_rank_t *self)
{
    int count = 0;

    while (count < TREE_BRANCHES && tree_child(self->rank, count) < self->size) {
        count++;
    }
    return count;
}

typedef enum {
    /* These need no report. The first three leave the root free. */
    STEP_RESUME, /* Fork a worker that runs on freely from the checkpoint. */
    STEP_COMMIT,
    STEP_ABORT,
    STEP_LEAVE, /* The job is saved, and stops. */

    STEP_MUSTER,        /* Report once the worker is neither dead nor recovering. */
    STEP_DRAIN,         /* Report once it stands still, and all that it has sent has arrived. */
    STEP_SNAPSHOT,      /* Report once it has forked a snapshot. */
    STEP_LAST_SNAPSHOT, /* The same in MPI_Finalize, undrained. Its commit releases the ranks. */

    STEP_STOP,    /* Report once the worker is dead. */
    STEP_CHECK,   /* Report if this rank can go back, or else end the job. */
    STEP_RESTORE, /* Report once the files are back. */
} step_t;

typedef struct {
    uint64_t round;
    uint64_t patience_us; /* How long a worker stands still for the others, in STEP_DRAIN. */
    step_t step;
    save_t save;       /* Of a checkpoint. */
    bool accepts_loss; /* It is saved even if an image lacks something of its rank's. */
    cause_t cause;     /* Of a rollback. */
} order_t;

/* How an attempt at a checkpoint ended. */
typedef enum {
    OUTCOME_COMMITTED,
    OUTCOME_DISTURBED, /* A rank died, or all rolled back. */
    OUTCOME_LATE,      /* Some rank came to no safe point in time. */
    OUTCOME_DECLINED,  /* Some rank could take no snapshot. */
} outcome_t;

/* What a checkpoint costs the rank that pays most. */
typedef struct {
    uint64_t pause_us;
    uint64_t copy_us; /* An estimate for copying the pages that the worker writes afterwards. */
} cost_t;

/* None of these may call the protocol before it returns. */
typedef struct {
    /* To another keeper, or to this one's worker. */
    void (*send)(void *context, const control_message_t *message);
    /* In microseconds, as process_now. */
    uint64_t (*now)(void *context);
    /* Has protocol_lose_patience called after that long, in place of any earlier such call. */
    void (*wait_for_others)(void *context, uint64_t patience_us);

    /* Returns cost_t.copy_us for a snapshot that has just been forked. */
    uint64_t (*estimate_copy)(void *context, pid_t snapshot);
    /* The snapshot becomes the one to restart from. The worker still stands, or is dead. */
    void (*commit_snapshot)(void *context, pid_t snapshot);
    void (*discard_snapshot)(void *context, pid_t snapshot);
    /* The page says that the worker may go on. */
    void (*wake_worker)(void *context);
    void (*kill_worker)(void *context);
    /* Has the snapshot fork the incarnation that the shared page names. */
    void (*restart)(void *context, pid_t snapshot);

    /* No worker of any rank runs during these two. Either may end the job instead of returning. */
    void (*check_rollback)(void *context);
    void (*restore_files)(void *context);
    /* Ends the job. The reason continues the sentence "Rank R died of signal S, ...", or else
     * "Rank R had to roll back, ...". */
    void (*give_up)(void *context, const char *reason);

    /* The job is saved, and this keeper is to exit. */
    void (*leave)(void *context);

    /* Only at the root: a rank has asked for a checkpoint, and the root has become free. */
    void (*want_checkpoint)(void *context, wish_t wish);
    void (*note_outcome)(void *context, outcome_t outcome, cost_t cost);
    /* Only at the root: all workers are dead because one has crashed for good. Once the checkpoint
     * is saved, protocol_note_saved_for_replay follows at every keeper. */
    void (*save_for_replay)(void *context);
} protocol_ops_t;

typedef struct {
    order_t order;
    int awaited;         /* The reports that are missing, this keeper's own included. */
    bool is_done;        /* This keeper has done its own part. */
    bool is_vetoed;      /* Its parent has been asked to abort the round. */
    uint64_t first_stop; /* When the first worker of this subtree stood still, or 0. */
    uint64_t most_copy_us;
} round_t;

/* The final barrier keeps every rank in MPI_Finalize, serving its log, until all are there. Unlike
 * an ordinary barrier, a rank leaves it again if it rolls back to an earlier point. */
typedef struct {
    bool finished;
    bool branch_finished[TREE_BRANCHES];
    bool reported; /* Whether this whole subtree has finished, as the parent was last told. */
} barrier_t;

/* Deaths in a row of one signal after one call. */
typedef struct {
    int signal;
    uint64_t call;
    unsigned count;
} streak_t;

/* SIGKILL comes from outside, so it may land on one call several times by chance, above all on a
 * call that waits. It takes a longer streak than a crash to show that the program brings it on. */
enum { MOST_SAME_CRASHES = 2, MOST_SAME_KILLS = 8 };

/* After a rollback the program runs freely, so its crash need not come after the same call. */
enum { MOST_CRASHED_HISTORIES = 4 };

typedef enum { WORKER_STARTING, WORKER_RECOVERING, WORKER_RUNNING, WORKER_DEAD } worker_state_t;

typedef struct {
    pid_t pid;      /* It is 0 if there is none. */
    uint64_t event; /* The replay clock when it was taken. */
} snapshot_t;

/* The owner sets the first seven members, and zeroes the rest. */
typedef struct {
    const protected_rank_t *self;
    const protocol_ops_t *ops;
    void *context;
    unsigned most_restarts;
    bool always_rolls_back; /* No rank recovers alone while the others can still go back. */
    bool never_restarts;
    bool saves_crashes; /* A crash that ends the job has the checkpoint saved first. */

    round_t round;
    barrier_t barrier;
    worker_state_t worker;

    bool has_died_since_muster;
    uint64_t standing_since; /* When the worker stopped for this checkpoint, or 0. */

    snapshot_t snapshot;    /* Of the checkpoint that the shared page names. */
    snapshot_t candidate;   /* It waits for the commit. */
    bool snapshot_is_final; /* It was taken in MPI_Finalize, so it needs no peer. */
    wish_t wish;            /* How urgently this subtree has asked for the next one. */
    unsigned wishes;        /* All that it has asked for, as bits. */

    save_t wanted_save; /* The root's save plan sets these two, for the next checkpoint. */
    bool accepts_loss;
    step_t step_after_halt; /* It is STEP_STOP until the save has ended. */

    unsigned rollbacks;  /* Those that have begun. */
    cause_t cause;       /* Why this rank's dead worker needs all to roll back. */
    bool wants_rollback; /* This subtree has asked for the next one. */

    bool awaits_own_worker; /* None has run since the last rollback. */
    int awaited_workers; /* That one, and the branches that have yet to say the same of theirs. */

    const char *last_words; /* Why this rank gives up, once the checkpoint is saved; or NULL. */
    bool has_crash;         /* This subtree has asked for that. */

    unsigned failures;
    streak_t crashes, kills;
    unsigned crashed_histories; /* Since the checkpoint. */
    unsigned last_crashed_history;
} protocol_t;

void protocol_start(protocol_t *protocol);
/* For a rank that has no worker yet, and is as if all had just rolled back to that snapshot. */
void protocol_start_restored(protocol_t *protocol, unsigned checkpoint, snapshot_t snapshot);

/* Takes any message for a keeper, and ignores those that call for no decision. */
void protocol_receive(protocol_t *protocol, const control_message_t *message);

/* Only at the root. Does nothing unless that is free; note_outcome follows either way. */
void protocol_begin_checkpoint(protocol_t *protocol, uint64_t patience_us);
void protocol_lose_patience(protocol_t *protocol);
/* Only at the root: the last checkpoint that was to be saved is on disk, or has failed to be. */
void protocol_note_saved(protocol_t *protocol, bool is_saved);
void protocol_note_saved_for_replay(protocol_t *protocol);

/* Whether the worker's death is a failure, and not a step of a rollback. */
bool protocol_is_failure(const protocol_t *protocol, int signal, bool was_injected);

/* All that the dead process sent must have been passed on first. The second returns false if the
 * process was no snapshot of this rank's. */
void protocol_worker_died(protocol_t *protocol, int signal, bool was_injected);
bool protocol_child_died(protocol_t *protocol, pid_t child);

/* The rest is for the protocol's own files, and for saving, which uses the same tree. */

/* The worker is dead. Restarts it, or asks for a rollback. */
void protocol_recover(protocol_t *protocol);
void protocol_restart(protocol_t *protocol);

static inline bool protocol_is_root(const protocol_t *protocol)
{
    return 0 == protocol->self->rank;
}

static inline step_t round_step(const protocol_t *protocol)
{
    return protocol->round.order.step;
}

static inline bool round_is_open(const protocol_t *protocol)
{
    return round_step(protocol) >= STEP_MUSTER;
}

/* Whether workers stand still for a checkpoint that has yet to be decided. */
static inline bool round_takes_snapshots(const protocol_t *protocol)
{
    return round_step(protocol) >= STEP_DRAIN && round_step(protocol) <= STEP_LAST_SNAPSHOT;
}

static inline bool round_rolls_back(const protocol_t *protocol)
{
    return round_step(protocol) >= STEP_STOP;
}

/* Whether the workers have been ended at a checkpoint, which is being saved. */
static inline bool protocol_is_halting(const protocol_t *protocol)
{
    return STEP_STOP == round_step(protocol) && CAUSE_SAVED == protocol->round.order.cause.kind;
}

/* `details` may be NULL. */
void round_tell_parent(protocol_t *protocol, control_kind_t kind, uint64_t value,
                       const void *details, size_t size);
void round_tell_children(protocol_t *protocol, control_kind_t kind, uint64_t value,
                         const void *details, size_t size);
/* At the root. But for its round and its step, the order is the same as the one before. */
void round_begin(protocol_t *protocol, step_t step);
void round_receive_order(protocol_t *protocol, const control_message_t *message);
void round_receive_report(protocol_t *protocol, const control_message_t *message);
/* The next round may have begun by the time that this returns. */
void round_do_own_part(protocol_t *protocol);
cost_t round_cost(const protocol_t *protocol);

/* `obey` carries out the present order. The root calls `conclude` once all have done so. */
void checkpoint_obey(protocol_t *protocol, step_t previous);
void checkpoint_conclude(protocol_t *protocol);
void checkpoint_request(protocol_t *protocol, uint64_t after, wish_t wish);
void checkpoint_note_standing(protocol_t *protocol, uint64_t round);
void checkpoint_note_drained(protocol_t *protocol, uint64_t round);
void checkpoint_consider(protocol_t *protocol, const control_message_t *message);
void checkpoint_note_declined(protocol_t *protocol, uint64_t round);
void checkpoint_veto(protocol_t *protocol, uint64_t round, outcome_t outcome);
void checkpoint_commit(protocol_t *protocol);
/* Drops the candidate, and lets the worker go on. */
void checkpoint_abandon(protocol_t *protocol);
/* The root has become free, or has heard that all have finished. */
void checkpoint_consider_last(protocol_t *protocol);

/* At the root, in place of the commit of a checkpoint at which the job stops. */
void rollback_begin_halt(protocol_t *protocol);
void rollback_obey(protocol_t *protocol);
void rollback_conclude(protocol_t *protocol);
void rollback_request(protocol_t *protocol, uint64_t after, const cause_t *cause);
/* Has all workers stopped, and the checkpoint saved for a replay. */
void rollback_note_crash(protocol_t *protocol);

/* Takes CONTROL_RESTARTED. */
void news_spread_restart(protocol_t *protocol, const control_message_t *news);
/* A rollback has ended; this rank's worker runs; a branch's workers have; and all have. */
void news_await_workers(protocol_t *protocol);
void news_note_running(protocol_t *protocol);
void news_note_resumed(protocol_t *protocol, uint64_t rollback);
void news_spread_all_resumed(protocol_t *protocol, uint64_t rollback);

void barrier_start(protocol_t *protocol);
void barrier_set_finished(protocol_t *protocol, bool finished);
void barrier_note_subtree(protocol_t *protocol, int child, bool finished);
