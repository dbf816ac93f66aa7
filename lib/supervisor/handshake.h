/* Joins a restarted worker to the others again. Each pair goes through these steps by itself:
 *
 *   0. The new incarnation is disconnected from the start, and the other side from when it hears of
 *      the restart. The pair then lies dormant, for as long as neither owes the other a message.
 *   1. A side that does says that it is disconnected, and how many messages it has sent. On hearing
 *      that, the other says the same.
 *   2. A side that hears this, about the present two incarnations, knows that the other sends no
 *      more. It drops what has come meanwhile, and sends its receive state.
 *   3. On getting the other's receive state, it reconnects and resends what that lacks. The sum of
 *      the two incarnations names the new connection, so stragglers from an old one are known.
 *
 * A rank owes a peer each message that the last checkpoint has not settled: those that it has sent
 * since, in any incarnation, and those whose sends were pending then. Only the sender can know of
 * them all, so the news of a restart goes to every rank (news.c). A rollback needs no news, as all
 * workers are new.
 *
 * A death at any step starts the pair afresh. Messages about earlier incarnations are dropped. */
#pragma once

#include "lib/supervisor/supervisor.h"

/* What one worker holds of another's MPI messages, which are numbered from 0. */
typedef struct {
    uint64_t arrived; /* The envelope of every lower number is here. */
    size_t unfinished_count;
    uint64_t *unfinished; /* Those of them that must be sent again, in ascending order. */
} receive_state_t;

typedef struct {
    /* Fills in the sender, as worker_send does. */
    void (*send)(void *context, control_message_t *message);
    /* How many messages the rank has ever sent the peer, as far as this worker knows by now. */
    uint64_t (*count_sent)(void *context, int peer);
    /* Stops all traffic with the peer, and drops what is half transferred. May be repeated. */
    void (*disconnect)(void *context, int peer);
    /* After that: returns false if the peer is owed a message. Otherwise handshake_wake must follow
     * once it is. A new incarnation begins like that with every peer. */
    bool (*lie_dormant)(void *context, int peer);
    /* The caller frees `unfinished`. */
    receive_state_t (*receive_state)(void *context, int peer);
    /* Resumes traffic, and returns the number of bytes that will be sent again. */
    uint64_t (*reconnect)(void *context, int peer, uint32_t generation,
                          const receive_state_t *theirs);
} handshake_ops_t;

typedef enum { PEER_CONNECTED, PEER_DORMANT, PEER_DISCONNECTED, PEER_SENT_STATE } peer_step_t;

typedef struct {
    peer_step_t step;
    uint32_t own_incarnation; /* That which took the step. For a later one the pair is dormant. */
    uint32_t incarnation;     /* The latest that this worker knows of. */
    bool restarted;   /* The peer's failure, and not ours, is the reason for this handshake. */
    bool was_dormant; /* This side owed nothing, so what it sends next goes for the first time. */
    receive_state_t theirs; /* As much of it as has come. */
    uint64_t sent;          /* By the peer, when it first shook hands with our incarnation... */
    uint32_t sent_known_to; /* ...of this number. */
} handshake_peer_t;

/* It lives in the worker's memory, so a restart rolls it back. */
typedef struct {
    const protected_rank_t *self;
    const handshake_ops_t *ops;
    void *context;
    handshake_peer_t *peers;
} handshake_t;

void handshake_open(handshake_t *handshake, const protected_rank_t *self,
                    const handshake_ops_t *ops, void *context);
void handshake_close(handshake_t *handshake);

/* A new incarnation calls the first before anything may send or receive, and the second once it has
 * read its log. It `is_alone` unless all ranks have rolled back. */
void handshake_disconnect_receivers(handshake_t *handshake);
void handshake_begin(handshake_t *handshake, bool is_alone);

/* Starts the handshake with that peer, if the pair is dormant. */
void handshake_wake(handshake_t *handshake, int rank);

/* Gives a number of the peer's messages that includes all that our dead incarnations can have had.
 * False until the peer has told it, which this brings about even if the pair is dormant. */
bool handshake_ask_sent(handshake_t *handshake, int rank, uint64_t *sent);

peer_step_t handshake_step(const handshake_t *handshake, int rank);

/* Takes the kinds up to CONTROL_PEER_WANTED. */
void handshake_receive(handshake_t *handshake, const control_message_t *message);
