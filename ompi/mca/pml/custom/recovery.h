/* Resetting one peer, for a logger that restarts ranks. reprise_pml_t states the contract. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

void custom_redirect(ompi_request_t *handle, int source);
void custom_detach(ompi_proc_t *proc, uint64_t logged);
void custom_receipt(ompi_proc_t *proc, reprise_receive_state_t *receipt);
void custom_attach(ompi_proc_t *proc, uint32_t epoch, const reprise_receive_state_t *theirs,
                   uint64_t logged);
ompi_request_t *custom_await_sent(ompi_proc_t *proc, uint64_t number, ompi_communicator_t *comm);

/* For the pump: puts the next message to resend first in the backlog, unless an earlier one is. */
void custom_recovery_refill(custom_peer_t *peer);
/* For the pump: finishes the requests that stand for this send. */
void custom_recovery_note_sent(const custom_request_t *sent);
