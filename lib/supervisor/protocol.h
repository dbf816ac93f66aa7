/* What a keeper decides. Events come in through these functions, and actions go out through the
 * operations, so nothing here touches a process, a socket or a clock. */
#pragma once

#include "lib/supervisor/supervisor.h"

/* Keepers agree on things over a binary tree, whose root is rank 0. */
enum { TREE_BRANCHES = 2 };

static inline int tree_parent(int rank)
{
    return (rank - 1) / TREE_BRANCHES;
}

/* The child exists only if the result is below the job's size. */
static inline int tree_child(int rank, int branch)
{
    return TREE_BRANCHES * rank + 1 + branch;
}

typedef struct {
    /* May call protocol_receive before it returns, for a message to this keeper itself. */
    void (*send)(void *context, const control_message_t *message);
    /* The snapshot becomes the one to restart from, and the worker goes on. */
    void (*commit_snapshot)(void *context, pid_t snapshot);
    void (*discard_snapshot)(void *context, pid_t snapshot);
    /* Has the snapshot fork the incarnation that the shared page names. */
    void (*restart)(void *context, pid_t snapshot);
    /* Ends the job. The reason continues the sentence "Rank R died of signal S, ...". */
    void (*give_up)(void *context, const char *reason);
} protocol_ops_t;

/* The final barrier keeps every rank in MPI_Finalize, serving its log, until all are there. Unlike
 * an ordinary barrier, a rank leaves it again if it rolls back to an earlier point. */
typedef struct {
    bool finished;
    bool branch_finished[TREE_BRANCHES];
    bool reported; /* What the parent was last told of this subtree. */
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

/* The owner sets the first four members, and zeroes the rest. */
typedef struct {
    const protected_rank_t *self;
    const protocol_ops_t *ops;
    void *context;
    unsigned most_restarts;

    pid_t snapshot;          /* It is 0 if there is none. */
    uint64_t snapshot_event; /* The replay clock when that was taken. */
    bool snapshot_is_final;  /* It was taken in MPI_Finalize, so it needs no peer. */
    streak_t crashes, kills;
    barrier_t barrier;
} protocol_t;

void protocol_start(protocol_t *protocol);

/* Takes any message for a keeper, and ignores those that call for no decision. */
void protocol_receive(protocol_t *protocol, const control_message_t *message);

/* All that the dead process sent must have been passed on first. */
void protocol_worker_died(protocol_t *protocol, int signal, bool was_injected);
void protocol_snapshot_died(protocol_t *protocol);

/* The barrier's part, for protocol.c. */
void barrier_start(protocol_t *protocol);
void barrier_set_finished(protocol_t *protocol, bool finished);
void barrier_note_subtree(protocol_t *protocol, int child, bool finished);
void barrier_release(protocol_t *protocol);
