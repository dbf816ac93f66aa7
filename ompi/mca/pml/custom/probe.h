/* The PML's probe calls. */
#pragma once

#include "ompi/mca/pml/custom/custom.h"

#include "ompi/communicator/communicator.h"
#include "ompi/message/message.h"

int custom_iprobe(int source, int tag, ompi_communicator_t *comm, int *matched,
                  ompi_status_public_t *status);
int custom_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int custom_improbe(int source, int tag, ompi_communicator_t *comm, int *matched,
                   ompi_message_t **message, ompi_status_public_t *status);
int custom_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status);

/* Frees the handle of a matched probe, once its message has a receive. */
void custom_probe_release(ompi_message_t *handle);
