#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

int pessimist_recv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                   ompi_communicator_t *comm, ompi_status_public_t *status);
int pessimist_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                    ompi_communicator_t *comm, ompi_request_t **request);
int pessimist_mrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                    ompi_status_public_t *status);
int pessimist_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
                     ompi_message_t **message, ompi_request_t **request);

/* Posts the latest receive of the journal, which the caller holds, so that it meets its recorded
 * fate. Sets `unwatched` if it is a wildcard whose match the PML will not report. */
int recv_post(const transfer_t *receive, ompi_request_t **request, bool *unwatched);
