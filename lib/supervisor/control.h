/* Control messages, and the channel that carries them between keepers.
 *
 * A worker hands every message to its keeper. Keepers outlive failures, so the messages from one
 * rank to another arrive once each and in order, though perhaps at a later incarnation than the one
 * that they were meant for.
 *
 * A connection may break at any time. So the channel numbers the messages to each peer, keeps them
 * until they are acknowledged, and sends those that it still has over each new connection. The
 * receiver drops the numbers that it has seen. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    /* These go to a worker. */
    CONTROL_DISCONNECTED,   /* The sender has stopped all traffic, after `value` messages. */
    CONTROL_UNFINISHED,     /* `numbers` is part of the receive state that follows. */
    CONTROL_RECEIVE_STATE,  /* `value` messages have arrived, those in `numbers` only in part. */
    CONTROL_PEER_RESTARTED, /* Its keeper passes CONTROL_RESTARTED on. */
    CONTROL_PEER_WANTED,  /* It tells itself that it has a message for the dormant peer `value`. */
    CONTROL_TOTAL_WANTED, /* Asks for CONTROL_TOTAL, once the receiver has finished. */
    CONTROL_TOTAL,        /* The sender has finished, after `value` messages to the receiver. */

    /* These go to a keeper from its own rank. */
    CONTROL_STANDING,       /* The worker stands at a safe point for the round `value`. */
    CONTROL_DRAINED,        /* All that it has sent has arrived, in that round. */
    CONTROL_SNAPSHOT_READY, /* The snapshot `value` has been forked in the round `numbers[0]`. */
    CONTROL_DECLINED,       /* The worker has no snapshot for the round `value`. */
    CONTROL_NO_WRITER,      /* The page says that no writer was forked. This wakes the keeper. */
    CONTROL_RUNNING,        /* The worker has been running since the time `value`. */
    CONTROL_CAUGHT_UP,      /* Its replay ended at the event `value`. */
    CONTROL_FINISHED,       /* It is in MPI_Finalize. */

    /* These go to a keeper from elsewhere. */
    CONTROL_OBSTRUCTED,      /* A worker tells keeper 0 of the obstacle_t `value`. */
    CONTROL_SHORT_OF_MEMORY, /* A keeper tells keeper 0 that its node lacks `value` bytes. */
    CONTROL_RESENT,          /* A worker sends `value` bytes again because this rank failed. */
    CONTROL_RESTARTED,       /* The rank `value` has restarted alone, as `from_incarnation`. */
    CONTROL_SUBTREE_RESUMED, /* The sender's subtree has had workers since the rollback `value`. */
    CONTROL_ALL_RESUMED,     /* So has the whole job. */
    CONTROL_SUBTREE_STATE,   /* `value` is 1 if the sender and all ranks under it have finished. */
    CONTROL_CHECKPOINT_WANTED, /* A wish_t for a checkpoint after the one numbered `value`. */
    CONTROL_ROLLBACK_WANTED, /* A rank that has seen `value` rollbacks has a cause_t for another. */
    CONTROL_ORDER,           /* The order_t of the round `value`. */
    CONTROL_REPORT,          /* The sender's subtree has carried that out, at a cost_t. */
    CONTROL_VETO,            /* It asks for that round to be aborted, with an outcome_t. */
    CONTROL_SAVE_WANTED,     /* A keeper, or `reprise save`, asks for the save_t `value`. */
    CONTROL_SAVE_REPORT,     /* The sender's subtree has written its images: a save_report_t. */
    CONTROL_SAVE_ENDED,      /* The saved_index_t that stands after that save. */
    CONTROL_CRASHED,         /* A rank under the sender crashes time after time. */
    CONTROL_SAVE_FOR_REPLAY, /* All workers are dead, and the checkpoint is to be saved. */
    CONTROL_SAVED_FOR_REPLAY, /* That has ended, with the job's save_report_t. */
    CONTROL_KILL,             /* `reprise kill` asks for a fault. */
    CONTROL_KIND_COUNT
} control_kind_t;

/* Why a rank takes no snapshots. */
typedef enum { OBSTACLE_DEAF_THREAD, OBSTACLE_FORK, OBSTACLE_PASSING, OBSTACLE_NONE } obstacle_t;

enum { CONTROL_MOST_NUMBERS = 512 };

/* Only the first `count` of the numbers are sent. */
typedef struct {
    uint32_t kind;
    int32_t from, to;
    uint32_t from_incarnation, to_incarnation;
    uint32_t count;
    uint64_t sequence; /* The channel counts from 1. The command has no channel, and gives 0. */
    uint64_t value;
    uint64_t numbers[CONTROL_MOST_NUMBERS];
} control_message_t;

#define CONTROL_HEAD_SIZE offsetof(control_message_t, numbers)

static inline size_t control_size(const control_message_t *message)
{
    return CONTROL_HEAD_SIZE + message->count * sizeof *message->numbers;
}

/* Some kinds carry a structure in place of the numbers. */
static inline void control_put_details(control_message_t *message, const void *details, size_t size)
{
    message->count = (uint32_t) ((size + sizeof *message->numbers - 1) / sizeof *message->numbers);
    memcpy(message->numbers, details, size);
}

static inline bool control_is_for_keeper(const control_message_t *message)
{
    return message->kind >= CONTROL_STANDING;
}

const char *control_kind_name(control_kind_t kind);

/* Only `deliver` may call back into the channel before it returns. */
typedef struct {
    /* Starts to open a connection, and keeps trying until channel_connected or channel_abandon. */
    void (*connect)(void *context, int peer);
    void (*transmit)(void *context, int peer, const void *bytes, size_t length);
    void (*deliver)(void *context, const control_message_t *message);
} channel_ops_t;

typedef struct {
    int rank, size;
    const channel_ops_t *ops;
    void *context;
    struct channel_peer *peers;
    size_t unacknowledged;
} channel_t;

void channel_open(channel_t *channel, int rank, int size, const channel_ops_t *ops, void *context);
void channel_close(channel_t *channel);

/* A message to this rank itself is delivered before the call returns. */
void channel_send(channel_t *channel, const control_message_t *message);

/* Takes a message from a connection that a peer opened. Returns false if no keeper can have sent
 * it. Otherwise the caller sends `acknowledgement` back over that connection. */
bool channel_receive(channel_t *channel, const control_message_t *message,
                     uint64_t *acknowledgement);

/* These report on the connection that this channel asked for. */
void channel_connected(channel_t *channel, int peer);
void channel_acknowledged(channel_t *channel, int peer, uint64_t acknowledgement);
void channel_disconnected(channel_t *channel, int peer);
/* Connects even though there is nothing to send, to learn whether the peer is still there. */
void channel_reopen(channel_t *channel, int peer);

/* The peer has left for good, so all messages to it are dropped. */
void channel_abandon(channel_t *channel, int peer);
