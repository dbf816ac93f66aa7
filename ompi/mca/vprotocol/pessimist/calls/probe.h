#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

int pessimist_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int pessimist_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                     ompi_status_public_t *status);
int pessimist_iprobe(int source, int tag, ompi_communicator_t *comm, int *found,
                     ompi_status_public_t *status);
int pessimist_improbe(int source, int tag, ompi_communicator_t *comm, int *found,
                      ompi_message_t **message, ompi_status_public_t *status);
