/* Waiting for operations to finish, in every kind of epoch. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* A wait until the peer has answered up to the mark, and the program's buffers are free. */
typedef struct {
    pt2pt_peer_t *peer;
    uint32_t mark;
} pt2pt_goal_t;

void pt2pt_await(pt2pt_goal_t goal);

/* Has the peer confirm all that was issued to it, and any lock. Returns the mark to wait for. */
uint32_t pt2pt_ask_all_of(pt2pt_peer_t *peer);
void pt2pt_await_all_of(pt2pt_peer_t *peer);

/* MPI_ERR_RMA_RANGE if the peer has rejected an access since this was last called. */
int pt2pt_take_status(pt2pt_peer_t *peer);

/* Goals for the peers of a list, which steps and other threads may change during a wait. */
typedef struct {
    pt2pt_goal_t *goals;
    size_t count;
    pt2pt_goal_t few[8];
} pt2pt_party_t;

/* `link` is the offset in a peer of its link for that list. The caller sets the marks. */
void pt2pt_party_gather(pt2pt_party_t *party, reprise_list_t *list, size_t link);

/* Awaits every goal and frees the party. Takes each peer's status, and returns the worst. */
int pt2pt_party_finish(pt2pt_party_t *party);
