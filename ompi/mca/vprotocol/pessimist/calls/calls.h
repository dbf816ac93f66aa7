/* These functions stand in for the PML's entry points, and for Open MPI's tests and waits.
 *
 * Each one tells the engine of the call, and then lets the wrapped PML do the work. Where MPI
 * leaves the outcome to chance, the function first makes the choice, by the recording or by
 * looking, and logs it. It then asks the PML for exactly that outcome.
 *
 * Sends, receives, MPI_Wait and MPI_Waitall have a fast path, which appends one event and calls the
 * PML. They leave it whenever slow_path_is_needed. The slow path runs between call_log_enter and
 * call_log_leave, and serves every policy and phase. A rank that is protected or has windows has a
 * path between the two; see call_log_pass_quickly and call_log_pass_amid_rma. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

struct ompio_file_t;

/* send.c */

int pessimist_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pessimist_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                    ompi_request_t **request);

/* Logs or checks a message, and gives it to the PML unless its receiver has no need of it. The
 * caller holds the call log. */
int send_post(const transfer_t *send, ompi_request_t **request);

/* recv.c */

int pessimist_recv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                   ompi_communicator_t *comm, ompi_status_public_t *status);
int pessimist_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                    ompi_communicator_t *comm, ompi_request_t **request);
int pessimist_mrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                    ompi_status_public_t *status);
int pessimist_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
                     ompi_message_t **message, ompi_request_t **request);

/* Posts the latest receive of the call log, which the caller holds, so that it gets its recorded
 * match. Sets `unwatched` if it is a wildcard whose match the PML will not report. */
int recv_post(const transfer_t *receive, ompi_request_t **request, bool *unwatched);

/* probe.c */

int pessimist_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int pessimist_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                     ompi_status_public_t *status);
int pessimist_iprobe(int source, int tag, ompi_communicator_t *comm, int *found,
                     ompi_status_public_t *status);
int pessimist_improbe(int source, int tag, ompi_communicator_t *comm, int *found,
                      ompi_message_t **message, ompi_status_public_t *status);

/* completion.c has every test and wait but one. */

extern const ompi_request_fns_t completion_functions;

/* MPI_Request_get_status and its kin, which go through no table of Open MPI's. */
int completion_get_status(MPI_Request request, int *flag, MPI_Status *status);
int completion_get_status_all(int count, MPI_Request *requests, int *flag, MPI_Status *statuses);
int completion_get_status_any(int count, MPI_Request *requests, int *index, int *flag,
                              MPI_Status *status);
int completion_get_status_some(int count, MPI_Request *requests, int *done, int *indices,
                               MPI_Status *statuses);

/* awaited.c puts a layer over those waits, once they are in Open MPI's table. */

void awaited_interpose(void);

/* balance.c puts a layer under all these, for a PML that does not count its messages. */

void balance_interpose(void);
void balance_note_cancelled(const ompi_communicator_t *comm);
/* The messages that this rank has sent, less its receives that have completed, modulo 2^32. */
uint32_t balance_tell(void);

/* wait_all.c: MPI_Waitall's outcome is left to chance only when a request fails, and others stay
 * pending. */

int pessimist_wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses);

/* Collects requests of which none is pending, and logs nothing. */
int wait_all_collect(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses);

/* partitions.c: Open MPI's own partitioned communication makes calls from inside progress, at
 * moments that cannot be logged. Ours sends the whole buffer as one logged message once its last
 * partition is ready, which is as early as MPI promises any of them. */

void partitions_take_over(void);
/* The communicator is being deleted. The caller holds the call log. */
void partitions_forget(const ompi_communicator_t *comm);

/* file_pointer.c: Open MPI's own modules keep MPI-IO's shared file pointer in shared memory or a
 * file, which no restart rolls back and no rank that runs alone has. Here each rank keeps a copy,
 * which collective calls move. The other calls add up their moves in a file, and log what they
 * find. */

/* Stands in for mca_sharedfp_base_file_select. */
int file_pointer_select(struct ompio_file_t *file, mca_base_component_t *preferred);
