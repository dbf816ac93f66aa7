/* A rank that is replayed alone gets its messages from the senders' logs, as it asks for them.
 * In any other run these do nothing. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

/* Hands the PML the next message from `source` in `comm`, on whichever communicator it was sent.
 * False if there is none. */
bool injection_next(const ompi_communicator_t *comm, int source);

/* Goes on from message `number` of a rank in MPI_COMM_WORLD. */
void injection_seek(int sender, uint64_t number);

/* Hands it all that the logs still hold, for a rank that no recording guides any more. */
void injection_everything(void);
