/* What the three components ask of each other beyond Open MPI's own interfaces. Each works without
 * the other two, so every pointer in reprise_parts may be NULL. */
#pragma once

#include "ompi_config.h"

#include <stdbool.h>
#include <stdint.h>

#include "opal/runtime/opal_progress.h"

#include "lib/base/export.h"
#include "lib/base/report.h"

struct ompi_communicator_t;
struct ompi_proc_t;
struct ompi_request_t;
struct ompi_win_t;

/* A whole message, apart from any request or live communicator. */
typedef struct {
    uint64_t context; /* the communicator's name on the wire; see reprise_logger_t.context_of */
    int source;       /* the sender's rank in that communicator */
    int tag;
    bool synchronous;
    size_t length;
    const void *data; /* packed */
} reprise_message_t;

/* What one process holds of another's messages. Those are numbered from 0 in the order in which
 * the sender's PML was given them, over all communicators. */
typedef struct {
    uint64_t arrived; /* the envelope of every lower number is here */
    size_t unfinished_count;
    uint64_t *unfinished; /* ascending: those that lack data, or owe the sender their match */
} reprise_receive_state_t;

typedef enum {
    REPRISE_RMA_UNANSWERED, /* this process has asked the peer for a reply */
    REPRISE_RMA_HOLDS_LOCK, /* the peer holds the lock on this process's part of the window */
    REPRISE_RMA_WANTS_LOCK, /* it is queued for that */
} reprise_rma_state_t;

typedef void reprise_rma_visitor_t(struct ompi_communicator_t *comm, int peer,
                                   reprise_rma_state_t state);

/* osc/pt2pt's RMA progress engine. It acts on messages from inside progress, at moments that the
 * program cannot predict. It does so in steps, each of which handles one request, so that a logger
 * can record and repeat them. Its state, and all that it sends, follow from the program's calls,
 * the steps taken and the matches, and from nothing else. */
typedef struct {
    /* Names a step that is ready, by a small number that means the same in a replay. Changes
     * nothing, and calls neither progress nor the PML. Finds none while the calling thread is
     * inside the engine's own code, unless that code is waiting. */
    bool (*next_step)(uint64_t *step);
    /* Whether take_step would not wait. False wherever next_step finds none by that rule. */
    bool (*is_ready)(uint64_t step);
    /* Takes the step. A replay may call this early; it then waits for the step to be ready. */
    void (*take_step)(uint64_t step);

    /* For checkpoints. If every rank is idle, with no epoch open, all may pause together. That
     * leaves no message in flight and no receive posted. Once resumed, the engine acts as if its
     * windows were new. The program's threads are outside MPI meanwhile. */
    bool (*is_idle)(void);
    void (*pause)(void);
    void (*resume)(void);

    /* The private communicator of a window, or NULL if that is another component's. */
    struct ompi_communicator_t *(*comm_of)(const struct ompi_win_t *window);
    /* Reports each peer of each window that is in one of those states. It changes nothing. */
    void (*visit_peers)(reprise_rma_visitor_t *visit);
} reprise_rma_engine_t;

/* What the logger, vprotocol/pessimist, offers the other two. */
typedef struct {
    /* The log format of the recording that this run writes, repeats or continues. One-sided
     * messages and steps are part of the format, so osc/pt2pt must act as that format's release
     * did. */
    unsigned format;

    /* Replaces reprise_rma_serve's loop. Returns the number of steps taken. */
    int (*serve)(void);
    /* The RMA engine calls this before and after each MPI call of its own and each wait inside one,
     * always where a step is allowed. The log places each step in time by counting these and the
     * PML's calls. It `enters` at the first of each pair, and changes its state only between them.
     */
    void (*rma_boundary)(bool enters);
    /* Called once in MPI_Win_attach. The address by which the peers' messages name the region at
     * `live`: the same, except in a rank that is replayed alone. */
    uint64_t (*pin)(uint64_t live);
    /* While this is set, what the thread allocates is the program's, and gets the same address in
     * each incarnation and replay. */
    void (*claim_memory)(bool is_claimed);
    /* Only if `is_recoverable`: the rank does what the phrase names, which the log cannot hold. */
    void (*note_unlogged)(const char *phrase);

    /* Reports the match of a receive that watch_next_receive gave this token. It is called before
     * the request completes and before the sender can learn of the match. It must not call the PML.
     */
    void (*matched)(uint64_t token, int source);
    /* Whose message a started persistent receive is getting, or MPI_ANY_SOURCE while that is open.
     * A replay gives the same rank, once it gives one. */
    int (*source_of)(struct ompi_request_t *receive);
    /* Called in add_comm. The communicator's name on the wire in place of its context id: the same
     * on all members, and never used again by any of them. */
    uint64_t (*context_of)(struct ompi_communicator_t *comm);
    /* The communicator is a new window's own. This comes before its first one-sided message. */
    void (*note_window)(struct ompi_communicator_t *comm);
    /* Reads message `number` to `peer` from the sender log, for resending. The data stays in place
     * until the peer's receive state shows that it has the message. It must not call the PML. */
    void (*logged_message)(struct ompi_proc_t *peer, uint64_t number, reprise_message_t *message);
    /* A message waits for a peer that was dormant. It must not call the PML. */
    void (*want_peer)(struct ompi_proc_t *peer);
    /* `leave_log` has found a resend pending. The program may have seen that send complete, so the
     * PML needs turns outside MPI calls after the checkpoint too. It must not call the PML. */
    void (*note_pending_resend)(void);
} reprise_logger_t;

/* An active-message handler. It reads a whole message in place, aligned to 8 bytes and valid until
 * it returns, and may call the PML. It returns false to have the message matched as usual. */
typedef bool reprise_am_handler_t(void *owner, int source, const void *data, size_t length);

typedef struct {
    bool is_send;
    int rank; /* in the request's communicator */
    int tag;
} reprise_envelope_t;

/* Blocking in pml/custom. */
typedef struct {
    /* One turn of a blocking wait: polls, and yields or sleeps once nothing has come for long. */
    void (*turn)(void);
    /* The same, for a wait that only a message can end. */
    void (*message_turn)(void);
    /* The same, for a wait that expects many messages. */
    void (*bulk_turn)(void);
    /* The caller will take such turns until this many of its long sends are done, so receivers may
     * count on its help with the copying. 0 withdraws that. */
    void (*stay_for_sends)(size_t count);

    /* The number of polls since any data moved. */
    unsigned (*idle_polls)(void);
    /* What a pending request is for. The rank is negative for a wildcard that has not matched, or
     * if it is not known. */
    reprise_envelope_t (*envelope_of)(const struct ompi_request_t *request);
} reprise_pml_wait_t;

typedef struct {
    uintptr_t here, there;
    size_t length;
    bool is_outward; /* from here to there */
} reprise_copy_t;

/* Active messages, for osc/pt2pt. They bypass the mca_pml table, so they are not for use with a
 * logger, and the first two decline every message while there are threads. */
typedef struct {
    /* Lets `handler` take short messages in place of a persistent receive from any source. That
     * happens only while the receive is posted, which shows that no earlier message waits for it,
     * and it stays posted. A communicator has one handler at a time; NULL removes it. */
    void (*set_handler)(struct ompi_request_t *receive, reprise_am_handler_t *handler, void *owner);
    /* An inline send of bytes, in standard mode, that does not poll. It returns false, with nothing
     * sent, if it would have to wait or to keep the data. */
    bool (*sendi)(struct ompi_communicator_t *comm, int destination, int tag, const void *data,
                  size_t length);
    /* Copies kilobytes or more between this process and another on its node, whether or not that
     * one is inside MPI. False if it cannot, in which case any part may have been copied. */
    bool (*copy)(struct ompi_communicator_t *comm, int rank, reprise_copy_t copy);
} reprise_pml_am_t;

/* A receive that is posted, or a message that has arrived, and that nothing has matched yet. */
typedef struct {
    bool is_receive;
    int source, tag;
    uint64_t order; /* it rises among the receives, and among the messages */
    uint64_t token; /* of a receive that is watched */
    size_t length;  /* of a message */
} reprise_unmatched_t;

typedef void reprise_unmatched_visitor_t(const reprise_unmatched_t *one, void *context);

/* `request` is NULL for a blocking call's receive, and `token` is 0 for one that is not watched. */
typedef int reprise_redirector_t(const struct ompi_request_t *request, uint64_t token,
                                 const struct ompi_communicator_t *comm);

/* Recording the matches of wildcard receives, and repeating them. */
typedef struct {
    /* Has the next receive that is posted or started reported to the logger's `matched`. The
     * token is not 0. */
    void (*watch_next_receive)(uint64_t token);
    /* Delivers a message as if it had just arrived, even before its communicator exists. The data
     * is not copied, and stays in place until a receive has taken it. */
    void (*inject)(const reprise_message_t *message);

    /* Narrows each posted receive to the source that `source_of` gives it, unless that is
     * MPI_ANY_SOURCE. It keeps its place in the order. With MPI_PROC_NULL it matches nothing, but
     * can be cancelled. That holds for this start only. */
    void (*redirect_posted)(reprise_redirector_t *source_of);

    /* The next two are for a process that is restored from a checkpoint, and runs without its
     * peers. The first ends all that is under way with one that is disconnected. Its sends
     * complete, and `fetch` gives the data of each unfinished message, which stays in place as for
     * `inject`. */
    void (*do_without)(struct ompi_proc_t *peer,
                       const void *(*fetch)(struct ompi_proc_t *peer, uint64_t number));
    /* For each posted receive that names its source, calls `inject_next` until it is matched or
     * that returns false. */
    void (*feed_posted)(bool (*inject_next)(const struct ompi_communicator_t *comm, int source));

    void (*visit_unmatched)(const struct ompi_communicator_t *comm,
                            reprise_unmatched_visitor_t *visit, void *context);
} reprise_pml_replay_t;

/* How to reach one rank of a new launch. It has no pointers, and holds that rank's secrets. */
typedef struct {
    uint64_t words[40];
} reprise_card_t;

/* The PML's rings are the mappings whose path in /proc/self/maps begins with this. */
#define REPRISE_RINGS_NAME "reprise-rings"
#define REPRISE_RINGS_PATH "/memfd:" REPRISE_RINGS_NAME

/* Disconnecting from a peer that has died, and reconnecting to its next incarnation. */
typedef struct {
    /* Before a fork: leaves no thread of the PML's running, until a later send needs one. */
    void (*pause)(void);
    /* A new worker calls this before the others. It gives up the sockets of the dead one, stops all
     * traffic, and leaves every peer dormant, even those that it has yet to meet. */
    void (*restart)(void);
    /* Stops all traffic with `peer`, closes the connection and drops what is half transferred.
     * Requests stay pending, and new sends queue up. The first `logged` messages can be sent again
     * without their requests, and new ones are numbered from there at least. Returns false if a
     * later one has left already, so that the two cannot reconnect. May be repeated. */
    bool (*disconnect)(struct ompi_proc_t *peer, uint64_t logged);
    /* For a disconnected peer. Returns false if a message has been sent to it since the last
     * checkpoint, or was pending then. Otherwise the peer is dormant: the next send to it calls the
     * logger's `want_peer`, unless another disconnect comes first. */
    bool (*lie_dormant)(struct ompi_proc_t *peer);
    /* Says which of the peer's messages this process holds. It may be called at any time. The
     * caller frees `unfinished`. */
    void (*receive_state)(struct ompi_proc_t *peer, reprise_receive_state_t *state);
    /* Resumes traffic, once both sides have disconnected and then exchanged their receive states.
     * Both pass the same `generation`, higher than any before. Whatever `theirs` lacks of the
     * `logged` messages is sent again, and those that have queued up follow. Returns the
     * length of the unfinished ones together. */
    uint64_t (*reconnect)(struct ompi_proc_t *peer, uint32_t generation,
                          const reprise_receive_state_t *theirs, uint64_t logged);
    /* A request that completes when message `number` to `peer`, which an earlier incarnation sent,
     * needs nothing more from this process: for a synchronous send, when it is matched. */
    struct ompi_request_t *(*await_sent)(struct ompi_proc_t *peer, uint64_t number,
                                         struct ompi_communicator_t *comm);

    /* These two take a process that was restored from disk to a new launch, while no other thread
     * runs. Its rings must be writable memory, and its old descriptors safe to close.
     *
     * The first forgets all routes, and makes a listening socket and rings as that launch's
     * `environment` says. The launch has `node_ranks` ranks on this host. The calling process must
     * live on with its descriptors, as peers open the rings through it. */
    void (*leave)(char *const *environment, int node_ranks, reprise_card_t *own);
    /* The second chooses routes from the cards of all ranks, in order. Every peer is then
     * at generation 0, and must be disconnected, by `restart` or one by one. */
    void (*arrive)(const reprise_card_t *cards);
} reprise_pml_recovery_t;

/* Emptying the connections for a checkpoint. The caller sends nothing from its first `flush` until
 * `end`, and only those peers cost anything that it has sent to since the last checkpoint. */
typedef struct {
    /* Moves packets, and returns how many. It runs no callback, so nothing is sent anew. */
    int (*turn)(void);
    /* Call this between turns until it returns true. Each message is then whole at its receiver or
     * still a pending send, and stays so until `end`. */
    bool (*flush)(void);
    /* After that, this makes the pending resends independent of the sender log. */
    void (*leave_log)(void);
    /* The checkpoint stands. If the process `may_resend` what it holds, the messages of its pending
     * sends are copied, and kept until the next. A process that the snapshot has forked calls this
     * too, before it disconnects. */
    void (*note_checkpoint)(bool may_resend);
    /* Visits those copies, in ascending order for each peer. */
    void (*visit_carried)(void (*visit)(struct ompi_proc_t *peer, uint64_t number,
                                        const reprise_message_t *message));
    void (*end)(void);
} reprise_pml_drain_t;

/* What pml/custom offers the other two. */
typedef struct {
    reprise_pml_wait_t wait;
    reprise_pml_am_t am;
    reprise_pml_replay_t replay;
    reprise_pml_recovery_t recovery;
    reprise_pml_drain_t drain;
} reprise_pml_t;

/* Raise this whenever a table in this file changes its layout or its meaning. */
enum { REPRISE_CONTRACT_VERSION = 9 };

typedef struct {
    /* It stays the first word, where the library of version 1 has a pointer. */
    uintptr_t version;
    const reprise_pml_t *pml;
    const reprise_logger_t *logger;
    const reprise_rma_engine_t *rma_engine; /* set only while a window exists */
    /* Ranks may be killed and restarted, so the PML must use only transports that it can disconnect
     * and reconnect. The logger sets this before any PML starts. */
    bool is_recoverable;
} reprise_parts_t;

REPRISE_EXPORT extern reprise_parts_t reprise_parts;

/* Each component calls this before it uses reprise_parts. The components are loaded one by one from
 * a search path, so those of two installations can meet in one process. */
static inline void reprise_parts_check(void)
{
    if (REPRISE_CONTRACT_VERSION != reprise_parts.version) {
        reprise_fatal("components of two different releases of Reprise were loaded. Leave only one "
                      "installation in mca_base_component_path and LD_LIBRARY_PATH.");
    }
}

/* Lets the RMA engine take the steps that are ready, and returns how many. The engine registers
 * this with opal_progress, and pml/custom calls it in every wait and on leaving its entry points.
 */
REPRISE_EXPORT int reprise_rma_serve(void);

static inline void reprise_rma_boundary(bool enters)
{
    if (NULL != reprise_parts.logger) {
        reprise_parts.logger->rma_boundary(enters);
    }
}

/* One turn of a blocking wait, over any PML. It serves the RMA engine too. */
static inline void reprise_wait_turn(void)
{
    if (NULL != reprise_parts.pml) {
        reprise_parts.pml->wait.turn();
    } else {
        opal_progress();
    }
}
