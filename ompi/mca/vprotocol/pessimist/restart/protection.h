/* The worker's side of `reprise protect`; lib/supervisor/supervisor.h describes the processes.
 *
 * recovery.c takes the engine's calls, and decides at safe points what to do. snapshot.c forks the
 * worker, and participants.c lists what each subsystem does about that. peers.c runs the handshake
 * on the PML, quiesce.c empties the connections for a checkpoint, trim.c keeps the log short, and
 * drain.c completes the last receives. split.c makes the keeper, writer.c saves a snapshot, and
 * rewind.c replays the log from a saved one. Only those files include this header. */
#pragma once

#include "lib/supervisor/handshake.h"

/* It lives in the worker's memory, so a restart rolls it back. */
typedef struct {
    shared_page_t
        *page; /* That of `self` while the rank is protected, and NULL before and after. */
    uint64_t next_fault;
    uint64_t restarted_at;         /* The event at which this incarnation began. */
    unsigned checkpoint;           /* That of the snapshot being taken, as kernel_t wants it. */
    unsigned reported_incarnation; /* The latest that has told the keeper that it runs. */
    bool accepts_loss;             /* As in order_t. */
    bool is_saved;                 /* A later launch may go back to the snapshot being taken. */
    uint64_t standing_since;       /* The time at which it stopped for this checkpoint. */
    bool busy;        /* It is handling control messages or a snapshot, which can reach progress. */
    bool is_standing; /* It takes part in a checkpoint, and needs no prompt. */
    bool is_frozen;   /* Its threads have been stopped ahead of a snapshot. */
    bool recovering;  /* It is not yet as far as an earlier incarnation was. */
    bool has_resends; /* The drain for this checkpoint has left some pending. */
    bool lacks_resends; /* It has restarted alone, and no checkpoint has drained its peers since. */
    bool finished;      /* It has made its last MPI call. */
    bool exits_well;    /* It has called MPI_Finalize, and then exit with status 0. */
    bool runs_freely;   /* It began with a rollback of all ranks, and has nothing to repeat. */

    char *directory;
    protected_rank_t self;
    handshake_t handshake;
    struct trim *trim;
    struct drain *drain;
    int listener;
    sigset_t program_mask; /* The program's signal mask, while a snapshot blocks all signals. */
    uint64_t stops_threads_from; /* After a thread would not stop, the time of the next try. */
} protection_t;

typedef enum {
    SNAPSHOT_TAKEN,     /* The one before is gone. */
    SNAPSHOT_RESTARTED, /* This is a new worker, which the snapshot has forked. */
    SNAPSHOT_REWOUND,   /* This is its image, restored for a replay. It has no keeper. */
    SNAPSHOT_NOT_TAKEN, /* The one before still stands. */
} snapshot_result_t;

/* Does this rank's part in that round of a checkpoint, and returns once the round has ended. If a
 * snapshot is `needed` and cannot be taken, the user is told why, once. `then_die` injects a fault
 * halfway through. */
snapshot_result_t snapshot_take(protection_t *rank, uint32_t round, bool needed, bool then_die);

/* These surround snapshot_take in all checkpoints but the first and the last, and nothing may be
 * sent between them. The first returns false if the round has been aborted, and is then the end. */
bool quiesce_begin(protection_t *rank, uint32_t round);
void quiesce_end(protection_t *rank, snapshot_result_t result);

/* split.c. Each returns in the keeper's child, which is the first worker or else the snapshot.
 * `message` is what the image was restored with, and `event` the replay clock at the snapshot. */
void split_at_start(protection_t *rank);
void split_restored(protection_t *rank, image_range_t message, uint64_t event);

/* In a fork of a snapshot: saves it and exits. Returns in each process that is restored from it. */
image_range_t writer_save(const protection_t *rank);

/* rewind.c. In a process that is restored for a replay, the first takes what it was restored with,
 * and the rest are the participants' steps. */
void rewind_begin(protection_t *rank, image_range_t message);
void rewind_descriptors(protection_t *rank);
void rewind_disconnect(protection_t *rank);
void rewind_engine(protection_t *rank);
void rewind_reconnect(protection_t *rank);
void rewind_debugger(protection_t *rank);

/* Asks for a checkpoint. A rank whose log is nearly full waits until it is called to take part. */
void quiesce_request(protection_t *rank, wish_t wish);

/* Whether all ranks may roll back, should this one be unable to recover alone. */
bool recovery_may_roll_back(const protection_t *rank);

/* A rank that restarts alone has met what the phrase names, and cannot go on. */
_Noreturn void participants_give_up(const protection_t *rank, const char *unlogged);

/* Tells the keeper of a new incarnation, if it has yet to be told. */
void recovery_report_running(protection_t *protection);

/* These go round a drain and the snapshot after it. Memory that ranks share must hold still from
 * before the first of them forks. */
void participants_freeze(protection_t *rank);
void participants_thaw(protection_t *rank);
/* Readies every subsystem for a snapshot. If one cannot be, the others carry on as before. */
obstacle_t participants_prepare(protection_t *rank);
/* Exactly one of these follows in the present worker, in each later one, and in each replay. */
void participants_resume(protection_t *rank, bool committed);
void participants_restart(protection_t *rank);
void participants_rewind(protection_t *rank);
/* The first worker needs this step of a restart too. */
void participants_revive_threads(protection_t *rank);

void peers_open(protection_t *rank);
struct ompi_proc_t *peers_process(int peer);
/* These two are for a restored rank, whose greeting has `exchange`. The first returns `size` bytes
 * of every rank's, which the caller frees. The second gives the PML routes in the new launch. */
void *peers_gather(const protection_t *rank, int exchange, const void *own, uint32_t size);
void peers_move(const protection_t *rank, int exchange, char **environment, int node_ranks);
void peers_share_memory(const protection_t *rank, int exchange);
/* A new incarnation calls this before anything else may use the PML. */
void peers_disconnect_all(protection_t *rank);
/* Handles the control messages that have come, and returns how many. The rank must be `busy`. */
int peers_read_messages(protection_t *rank);
/* Moves packets outside any MPI call, and runs no callback. Returns how much has happened. */
int peers_turn(protection_t *rank);
/* Turns until each message from the peer that a dead incarnation can have matched is here again. */
void peers_await_resends(protection_t *rank, int peer);
/* After a rollback: returns once every rank has had a worker that told its keeper that it runs. */
void peers_await_resumed(protection_t *rank);
/* How many of the peer's messages have come far enough to be matched. */
uint64_t peers_messages_arrived(int peer);

struct drain *drain_open(protection_t *rank);
/* Takes CONTROL_TOTAL_WANTED and CONTROL_TOTAL. */
void drain_receive(struct drain *drain, const control_message_t *message);
/* In MPI_Finalize: returns once no receive that the program has freed is pending. */
void drain_finish(struct drain *drain);

struct trim *trim_open(const protected_rank_t *self);
/* These four are as in engine_observer_t. Any thread may call the last two. */
bool trim_admits_growth(struct trim *trim, uint64_t bytes);
void trim_note_growth(struct trim *trim, int peer, uint64_t length);
bool trim_note_events(struct trim *trim, uint64_t size);
bool trim_note_system_calls(struct trim *trim, uint64_t size);
/* Makes the log's next file while the rank waits. Otherwise two ranks would each wait for the
 * other's in turn. */
void trim_use_idle_time(struct trim *trim);
/* How many microseconds the rank should wait now for the checkpoint that it has asked for. */
uint64_t trim_patience(struct trim *trim);
void trim_note_wait(struct trim *trim, uint64_t microseconds);
/* Before a snapshot, and after its commit. */
void trim_end_interval(struct trim *trim);
void trim_after_checkpoint(struct trim *trim, uint64_t pause_us);
/* A new worker calls the first before it disconnects. The second deletes what lies before any but
 * the first snapshot, which may be untrimmed or another history's. */
void trim_begin_interval(struct trim *trim);
void trim_after_restart(struct trim *trim, bool is_alone);
