#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

int pessimist_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pessimist_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                    ompi_request_t **request);

/* Logs or checks a message, and gives it to the PML unless its receiver has no need of it. The
 * caller holds the journal. */
int send_post(const transfer_t *send, ompi_request_t **request);
