/* The parts of a keeper that deal with the system. All run on one libevent loop, and last as long
 * as the process. Only this directory uses them; supervisor.h has the overview. */
#pragma once

#include <event2/event.h>

#include "lib/supervisor/protocol.h"

/* The transport carries control messages to and from the worker, and over TCP between keepers. */
typedef struct transport transport_t;
typedef void transport_handler_t(void *context, const control_message_t *message);

/* `receive` is given the messages that are for this keeper. */
transport_t *transport_open(struct event_base *base, const protected_rank_t *self,
                            const keeper_settings_t *settings, transport_handler_t *receive,
                            void *context);
void transport_send(transport_t *transport, const control_message_t *message);
/* Passes on what the worker and the snapshots have sent so far. */
void transport_collect(transport_t *transport);
/* Whether another keeper has yet to acknowledge a message. */
bool transport_is_sending(const transport_t *transport);

/* The signal relay sees to it that a signal for the rank reaches the program once. */
typedef struct signals signals_t;

/* Starts the witness. All signals must be blocked, and stay so. Those in `early` count as having
 * been sent to the rank. */
signals_t *signals_prepare(const protected_rank_t *self, const sigset_t *early);
typedef struct {
    /* This is called whenever a child may have ended. */
    void (*reap)(void *context);
    /* This signal, unless it is 0, goes to `take_own_signal` and not to the program. */
    int own_signal;
    void (*take_own_signal)(void *context);
    void *context;
} signals_owner_t;

void signals_relay(signals_t *signals, struct event_base *base, signals_owner_t owner);
void signals_note_worker(signals_t *signals, pid_t worker);
/* The worker has ended, by `signal` if that is not 0. Returns whether the keeper got it too. */
bool signals_note_worker_end(signals_t *signals, int signal);
/* Replaces the witness, if it is the child that has ended. */
void signals_note_child_end(signals_t *signals, pid_t child);
/* Injects a fault: now, or as soon as there is a worker. */
void signals_kill_worker(signals_t *signals);
void signals_close(signals_t *signals);

/* Calls `on_loss` a little after the launcher has closed that socket. */
void lifeline_watch(struct event_base *base, int socket, event_callback_fn on_loss, void *context);

/* The schedule begins checkpoints and injects faults by the clock. */
typedef struct schedule schedule_t;

schedule_t *schedule_open(struct event_base *base, protocol_t *protocol,
                          const keeper_settings_t *settings, signals_t *signals);
void schedule_wait_for_others(schedule_t *schedule, uint64_t patience_us);
/* These two are for the root, as want_checkpoint and note_outcome in protocol_ops_t. */
void schedule_plan_checkpoint(schedule_t *schedule);
void schedule_note_outcome(schedule_t *schedule, outcome_t outcome, cost_t cost);

/* The prompter signals a worker that has something to attend to, and makes no MPI call. */
typedef struct prompter prompter_t;

prompter_t *prompter_open(struct event_base *base, shared_page_t *page);
/* Called after anything that may have given the worker something to do. */
void prompter_review(prompter_t *prompter);

/* The save plan has the root begin the checkpoints that go to disk. */
typedef struct save_plan save_plan_t;

save_plan_t *save_plan_open(struct event_base *base, protocol_t *protocol,
                            const keeper_settings_t *settings);
void save_plan_want(save_plan_t *plan, save_t kind);
/* Asks for a checkpoint if a save is wanted. Called whenever an attempt at one has ended. */
void save_plan_pursue(save_plan_t *plan);
/* Some rank has done what cannot be taken back. */
void save_plan_note_effect(save_plan_t *plan);
void save_plan_note_begin(save_plan_t *plan, save_t kind);
/* A rank has something that an image cannot hold, and may soon be done with it. */
void save_plan_put_off(save_plan_t *plan);
void save_plan_note_end(save_plan_t *plan, unsigned number, const char *failure);

/* Saving is each keeper's part in a save. It also deletes the images and the journals that no later
 * launch or replay can need. */
typedef struct saving saving_t;

typedef struct {
    unsigned checkpoint; /* Or 0 for the beginning. */
    bool needs_all_ranks;
} replay_start_t;

/* `plan` is NULL but at the root. */
saving_t *saving_open(protocol_t *protocol, const keeper_settings_t *settings, save_plan_t *plan);
void saving_request(saving_t *saving, save_t kind);
/* As protocol_ops_t.save_for_replay. */
void saving_for_replay(saving_t *saving);
/* Where a replay of a rank that has died can start. */
replay_start_t saving_replay_start(const saving_t *saving);
/* Takes the kinds from CONTROL_SAVE_WANTED to CONTROL_SAVED_FOR_REPLAY, but CONTROL_CRASHED. */
void saving_receive(saving_t *saving, const control_message_t *message);
/* Both are called for every checkpoint, the second once the worker runs again. */
void saving_note_commit(saving_t *saving, pid_t snapshot);
void saving_tidy_journals(const saving_t *saving);
/* Called before the files go back to the checkpoint in memory. */
void saving_roll_back(const saving_t *saving);
/* Called after each turn of the loop. */
void saving_poll(saving_t *saving);
/* A snapshot that is to be saved must not be killed before it has forked its writer. */
void saving_await_writer(const saving_t *saving, pid_t snapshot);
/* Returns whether the child was the writer. */
bool saving_note_child_end(saving_t *saving, pid_t child);
/* `has_finished` says that the program has ended well. */
void saving_close(const saving_t *saving, bool has_finished);

/* The OOM killer must take a worker rather than its keeper or its snapshot, and the user should
 * hear of it beforehand. The caller sets the first two fields. */
typedef struct {
    const protected_rank_t *self;
    const keeper_settings_t *settings;
    uint64_t checked_size; /* The worker's private bytes, when room was last found for them. */
    bool has_been_short;
} room_t;

void room_note_worker(pid_t worker);
void room_note_snapshot(const room_t *room, pid_t snapshot);
/* Called after each snapshot. Returns the bytes that the node lacks, but only the first time. */
uint64_t room_shortage(room_t *room);

/* The failure log tells of the rank's failures and checkpoints, on disk and to the user. */
typedef struct failure_log failure_log_t;

/* The process must still have the program's command line. */
failure_log_t *failure_log_open(const protected_rank_t *self, const char *directory);
/* Adds a worker's end in memory only, so that a slow disk does not delay the restart. `signal` is 0
 * if that was no failure. `killed_at` is the time at which it was injected, or 0. */
void failure_log_add(failure_log_t *log, int signal, uint64_t killed_at, uint64_t snapshot_event);
/* These four are about the latest one. The last three write the log to disk. `cause` is NULL for a
 * rank that restarts alone. */
int failure_log_last_signal(const failure_log_t *log);
void failure_log_announce_restart(failure_log_t *log, uint64_t snapshot_event,
                                  const cause_t *cause);
void failure_log_explain_loss(failure_log_t *log, const char *reason, replay_start_t start);
void failure_log_explain_objection(failure_log_t *log, const cause_t *cause, const char *objection,
                                   bool is_forced);

void failure_log_note_snapshot(failure_log_t *log);
/* Writes down how the rank has spent its time. Unless it is at the end, it does so only seldom. */
void failure_log_note_usage(failure_log_t *log, bool is_at_end);
/* Only at the root. */
void failure_log_note_cost(failure_log_t *log, cost_t cost);
/* Takes CONTROL_RUNNING, CONTROL_CAUGHT_UP and CONTROL_RESENT. */
void failure_log_receive(failure_log_t *log, const control_message_t *message);
/* Takes CONTROL_OBSTRUCTED, and tells the user of each obstacle once for the whole job. */
void failure_log_explain_obstacle(failure_log_t *log, const control_message_t *message);
/* The same for CONTROL_SHORT_OF_MEMORY. */
void failure_log_explain_shortage(failure_log_t *log, const control_message_t *message);

/* The worker's stdout and stderr pass through the keeper, which shows each line once. `prepare`
 * comes before the first fork, `redirect` is for the worker, and the rest are for the keeper. It
 * may mark a snapshot or roll back only while the worker waits or is dead. */
typedef struct output output_t;

output_t *output_prepare(void);
void output_redirect(const output_t *output);
void output_relay(output_t *output, struct event_base *base, const keeper_settings_t *settings);
void output_note_worker(output_t *output, pid_t worker);
void output_drain(output_t *output);
/* Shows all that is left, as the keeper ends. */
void output_finish(output_t *output);
void output_mark_snapshot(output_t *output);
void output_roll_back(output_t *output);
