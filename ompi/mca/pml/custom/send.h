/* The PML's send calls. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

int custom_send(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int custom_isend(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                 int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                 ompi_request_t **handle);
int custom_isend_init(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                      int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **handle);

/* Sends a copy of the buffer from MPI_Buffer_attach's space. Called without the lock. */
int custom_send_buffered(custom_peer_t *peer, custom_envelope_t envelope, custom_buffer_t *buffer);
