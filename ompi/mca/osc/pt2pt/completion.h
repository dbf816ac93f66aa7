/* Waiting for operations to finish, in every kind of epoch. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* What a wait needs of one target: a reply that covers `seq`, and the end of its direct transfers,
 * which frees the program's buffers. */
typedef struct {
    pt2pt_peer_t *peer;
    uint32_t seq;
} pt2pt_target_seq_t;

void pt2pt_await(pt2pt_target_seq_t awaited);

/* Has the peer confirm all that was issued to it, and any lock. Returns the sequence number to wait
 * for. */
uint32_t pt2pt_ask_all_of(pt2pt_peer_t *peer);
void pt2pt_await_all_of(pt2pt_peer_t *peer);

/* MPI_ERR_RMA_RANGE if the peer has rejected an access since this was last called. */
int pt2pt_take_status(pt2pt_peer_t *peer);

/* The peers that one call waits for. It is a copy of one of the window's lists, because steps and
 * other threads may change the list during the wait. */
typedef struct {
    pt2pt_target_seq_t *entries;
    size_t count;
    pt2pt_target_seq_t few[8];
} pt2pt_wait_set_t;

/* `link` is the offset in a peer of its link for that list. The caller sets the sequence numbers.
 */
void pt2pt_wait_set_gather(pt2pt_wait_set_t *wait_set, reprise_list_t *list, size_t link);

/* Awaits every entry and frees the wait set. Takes each peer's status, and returns the worst. */
int pt2pt_wait_set_finish(pt2pt_wait_set_t *wait_set);
