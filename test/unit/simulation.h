/* A protected job in one process. Each rank has the real control channel and the real protocol of
 * its keeper. The network, the processes and the clock are simulated, and a test supplies the
 * workers. All that happens follows from the seed.
 *
 * It is a discrete-event simulation: each step takes a random time, and is sometimes held up for
 * far longer, so that steps meet in every order. A step costs O(log n) in the steps that wait. */
#pragma once

#include "lib/supervisor/protocol.h"

/* Most steps take up to this many ticks. */
enum { SIM_STEP = 100 };

typedef struct sim sim_t;

typedef struct {
    sim_t *sim;
    protected_rank_t self; /* Its incarnation is that of the latest worker. */
    shared_page_t page;
    channel_t channel;
    protocol_t protocol;
    bool is_alive;          /* The rank has a worker. */
    bool has_crashed;       /* For good. */
    const char *gave_up;    /* The reason that its keeper gave, or NULL. */
    struct sim_link *links; /* The connections that its keeper opens, one for each rank. */
    struct sim_event *unread, *last_unread; /* The messages that wait for a worker. */
    bool is_draining, has_drained;          /* The worker is at a safe point for `round`. */
    bool is_standing;                       /* The worker waits for the end of `round`. */
    uint32_t round;
    unsigned running_after;   /* The number of rollbacks when its latest worker began. */
    pid_t offered, committed; /* Its snapshots are numbered from 1. */
    pid_t dead_snapshot;      /* The keeper has yet to notice its death. */
    int snapshots;            /* Those that are alive. */
    uint64_t patient_until;
    int heard[CONTROL_KIND_COUNT]; /* The messages from other ranks. */
    int called;                    /* The keepers that its own has ever connected to. */
    void *worker;                  /* The test's own state. */
} sim_rank_t;

typedef void sim_action_t(sim_rank_t *rank);

typedef struct {
    /* A new incarnation runs, from the last snapshot. It may be NULL if no rank is killed. */
    sim_action_t *restart;
    /* The worker reads a message. It may be NULL if none is sent. */
    void (*receive)(sim_rank_t *rank, const control_message_t *message);

    /* The rest is only for a test with checkpoints. The worker takes a turn at draining, and says
     * whether it has drained; it forks a snapshot, unless this returns false; that becomes the one
     * to restart from; and the worker has something to do. */
    bool (*drain)(sim_rank_t *rank);
    bool (*fork)(sim_rank_t *rank);
    sim_action_t *commit;
    sim_action_t *attend;
    sim_action_t *restore_files;
} sim_worker_t;

struct sim {
    int size;
    sim_rank_t *ranks;
    const sim_worker_t *worker;
    uint64_t random, now;
    uint64_t deaths, lost_connections, repeated_messages;
    uint64_t outcomes[OUTCOME_DECLINED + 1];
    int checkpoint_ticks; /* About the time between checkpoints, or 0 for those asked for. */
    unsigned wishes;      /* Those that the root has acted on, as bits. */
    uint64_t patience;
    int halts_left; /* Checkpoints at which the job is to stop. All saves but the last fail. */
    int stopped;    /* The keepers that have left after that. */
    int saves_for_replay;
    bool has_given_up; /* Some keeper has, so the launcher has ended the job. */

    struct sim_event **heap;
    size_t waiting, capacity;
    uint64_t scheduled;
};

/* Every rank starts with a worker and a snapshot. Connections break at random from then on. */
sim_t *sim_open(int size, uint64_t seed, const sim_worker_t *worker);
void sim_close(sim_t *sim);

/* Runs until nothing is left to happen. */
void sim_run(sim_t *sim);

int sim_random(sim_t *sim, int limit);

/* These take the action within about that many ticks. The second leaves it out if the present
 * worker has died by then. */
void sim_later(sim_rank_t *rank, int ticks, sim_action_t *action);
void sim_worker_later(sim_rank_t *rank, int ticks, sim_action_t *action);

/* As worker_send and worker_tell. A dead worker sends nothing. */
void sim_send(sim_rank_t *rank, control_message_t *message);
void sim_tell(sim_rank_t *rank, int to, control_kind_t kind, uint64_t value);

/* The worker takes part in a checkpoint, if one is under way. Returns whether it must stand still,
 * which it does until `attend` is called. */
bool sim_safe_point(sim_rank_t *rank);

/* Has the root begin a checkpoint, if it is free. */
void sim_begin_checkpoint(sim_rank_t *root);

/* As worker_demand_rollback. */
void sim_demand_rollback(sim_rank_t *rank, cause_kind_t kind);

/* Kills the newest snapshot that the keeper holds. */
void sim_kill_snapshot(sim_rank_t *rank);

/* Injects a fault, if the rank has a worker. Its keeper notices a little later. */
void sim_kill(sim_rank_t *rank);

/* The same for a crash after which its keeper gives up. */
void sim_crash(sim_rank_t *rank);
