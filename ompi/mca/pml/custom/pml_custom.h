/* pml/custom carries MPI's point-to-point messages. This header is the place to start reading. It
 * also declares what the files without a header of their own offer to the rest.
 *
 * Open MPI enters through the tables in component.c, which lead to send.c, recv.c, probe.c, start.c
 * and wait.c. A send that cannot be written at once becomes a request in its peer's queue, and
 * outbound.c turns those queues into the packets of core/wire.h. At the other end, inbound.c hands
 * each packet to the matcher of its communicator (comm.c), and copies the data to the receive.
 *
 * Each peer has one route. On the same node it is a ring in shared memory, which shm.c writes and
 * recv_ring.c reads; elsewhere it is our own TCP link (tcp.h), or one of Open MPI's BTLs (btl.c).
 * Long messages may go around the packets, by single_copy.c or put.c. Nothing moves unless some
 * call polls, which progress.c does for every wait.
 *
 * Some files serve the other components, through common/reprise/contract.h. am.c is a shorter path
 * for the small messages of osc/pt2pt, and remote_copy.c for its long ones. recovery.c lets the
 * logger reconnect a restarted peer.
 *
 * One lock, in state.h, guards everything. It is taken only when there are threads. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

#include "ompi/message/message.h"

/* send.c has the send calls. */

int custom_send(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int custom_isend(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                 int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                 ompi_request_t **handle);
int custom_isend_init(const void *address, size_t count, ompi_datatype_t *datatype, int destination,
                      int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **handle);

/* A rank that only sends would never see the credit that has come back. So this looks for it, if
 * the peer's is too low for a message of that length. It is called with the lock, and may drop that
 * for a moment. */
void custom_collect_credit(custom_peer_t *peer, size_t length);

/* Sends a copy of the buffer from MPI_Buffer_attach's space. Called without the lock. */
int custom_send_buffered(ompi_communicator_t *comm, custom_peer_t *peer, custom_envelope_t envelope,
                         custom_buffer_t *buffer);

/* start.c has MPI_Start and MPI_Startall. */

/* Starts persistent requests. Sends and receives share it, so that MPI_Startall hands over long
 * runs. Their peer, envelope, copy plan and match key were fixed when they were made. */
int custom_start(size_t count, ompi_request_t **handles);

/* probe.c has the probe calls. */

int custom_iprobe(int source, int tag, ompi_communicator_t *comm, int *matched,
                  ompi_status_public_t *status);
int custom_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int custom_improbe(int source, int tag, ompi_communicator_t *comm, int *matched,
                   ompi_message_t **message, ompi_status_public_t *status);
int custom_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status);

/* Frees the handle of a matched probe, once its message has a receive. */
void custom_probe_release(ompi_message_t *handle);

/* wait.c replaces Open MPI's completion calls, for requests of every kind. Its waits are faster and
 * give up the processor on a crowded node, and a persistent request that fails keeps its handle. */

void custom_waits_install(void);
void custom_waits_remove(void);

/* dump.c shows what a stuck rank is waiting for. */

/* Prints the pending sends, receives and unexpected messages of `comm`, or of all if it is NULL. */
int custom_dump(ompi_communicator_t *comm, int verbose);
/* These two are as in contract.h. */
void custom_visit_unmatched(const ompi_communicator_t *comm, reprise_unmatched_visitor_t *visit,
                            void *context);
reprise_envelope_t custom_envelope_of(const ompi_request_t *handle);

/* recovery.c resets the connection to one peer, for a logger that restarts ranks. The rules are
 * those of reprise_pml_replay_t and reprise_pml_recovery_t. */

void custom_redirect_posted(reprise_redirector_t *source_of);
void custom_restart(void);
bool custom_disconnect(ompi_proc_t *proc, uint64_t logged);
bool custom_lie_dormant(ompi_proc_t *proc);
void custom_receive_state(ompi_proc_t *proc, reprise_receive_state_t *state);
uint64_t custom_reconnect(ompi_proc_t *proc, uint32_t generation,
                          const reprise_receive_state_t *theirs, uint64_t logged);
ompi_request_t *custom_await_sent(ompi_proc_t *proc, uint64_t number, ompi_communicator_t *comm);

/* Tells the logger if the dormant peer is owed a message by now. */
void custom_recovery_wake(custom_peer_t *peer);
/* Puts the next message to resend at the head of the backlog, unless an earlier one is there. */
void custom_recovery_refill(custom_peer_t *peer);
/* Completes the proxy of a send that has finished. */
void custom_recovery_note_sent(const custom_request_t *sent);
/* Frees the peer's `owed`. */
void custom_recovery_forget(custom_peer_t *peer);

/* drain.c empties the connections for a checkpoint, by the rules of reprise_pml_drain_t. */

bool custom_drain(void);
void custom_leave_log(void);
void custom_note_checkpoint(bool may_resend);
void custom_visit_carried(void (*visit)(ompi_proc_t *peer, uint64_t number,
                                        const reprise_message_t *message));
void custom_end_drain(void);

/* The copy of a message whose send was pending at the last checkpoint, or NULL. */
const reprise_message_t *custom_find_carried(const custom_peer_t *peer, uint64_t number);
void custom_drop_carried(custom_peer_t *peer);

/* move.c takes a process that was restored from disk to a new launch, by the same contract. */

void custom_leave(char *const *environment, int node_ranks, reprise_card_t *own);
void custom_arrive(const reprise_card_t *cards);

/* alone.c lets such a process do without its peers, by the rules of reprise_pml_replay_t. */

void custom_do_without(ompi_proc_t *proc, const void *(*fetch)(ompi_proc_t *peer, uint64_t number));
void custom_feed_posted(bool (*inject_next)(const ompi_communicator_t *comm, int source));

/* bml.c starts Open MPI's BTLs, through the BML, and tells them about processes. */

int custom_bml_init(bool progress_threads, bool mpi_threads);
int custom_bml_finalize(void);

/* Whether any BTL has this MCA_BTL_FLAGS_ flag. */
bool custom_bml_has_flag(uint32_t flag);

/* Whether vader or sm has started. */
bool custom_bml_has_shared_memory(void);

int custom_add_procs(ompi_proc_t **procs, size_t count);
int custom_del_procs(ompi_proc_t **procs, size_t count);

/* node.c asks hwloc about this node. */

/* All other calls of node.c come between these two. */
void custom_node_open(void);
void custom_node_close(void);
/* Forgets the node that Open MPI knows, for this one, on which the job has so many ranks. */
void custom_node_move(size_t ranks);

/* This job's ranks on the node. */
size_t custom_node_ranks(void);
bool custom_node_is_oversubscribed(void);
/* The level 2 cache of one core, or a common size if it is not known. */
size_t custom_node_core_cache(void);
/* Asks for the area's pages to come from the NUMA node that this process is bound to, if any. */
void custom_node_keep_near(void *area, size_t size);

/* parameters.c has the MCA parameters and the MPI_T counters. */

void custom_parameters_register(const mca_base_component_t *component);
/* Ends the job, naming the parameter, if one has a value that cannot work. */
void custom_parameters_check(void);
void custom_counters_print(const mca_base_component_t *component);

/* selection.c makes sure that a user who selects this PML gets the rest of Reprise, or an error. */

/* Before the osc framework opens. Debian excludes osc/pt2pt for everyone, meaning the stock one;
 * this lifts such an exclusion, unless it is the user's own. */
void custom_selection_admit_osc(void);

/* Once the PML is enabled: ends the job if logging was asked for and is not running. */
void custom_selection_check_logger(void);
