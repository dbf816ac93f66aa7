/* Communicators, named so that the names are the same on every rank and in every replay. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

#include "ompi/mca/common/reprise/compat_logging.h"

typedef struct {
    uint64_t context;
    int *world_ranks; /* of the peers; element -1 is for MPI_ANY_SOURCE */
    ompi_communicator_t *comm;
} comm_entry_t;

/* By context id. */
PESSIMIST_HIDDEN extern comm_entry_t *comm_entries;

static inline const comm_entry_t *comms_entry(const ompi_communicator_t *comm)
{
    return &comm_entries[reprise_comm_index(comm)];
}

static inline int comms_world_rank(const ompi_communicator_t *comm, int rank)
{
    return comms_entry(comm)->world_ranks[rank];
}

/* The other way, or MPI_UNDEFINED. */
int comms_local_rank(const ompi_communicator_t *comm, int world_rank);

static inline event_t comms_event(event_kind_t kind, const transfer_t *transfer)
{
    return (event_t){
        kind, reprise_comm_index(transfer->comm), comms_world_rank(transfer->comm, transfer->rank),
        transfer->tag,
        OPAL_UNLIKELY(0 != (pessimist.care & CARE_OPAQUE)) ? 0 : transfer_length(transfer)};
}

/* Bracket the host's add_comm and del_comm. */
void comms_add(ompi_communicator_t *comm);
void comms_remove(ompi_communicator_t *comm);
uint64_t comms_context_of(ompi_communicator_t *comm);

/* Once MPI has ended, so that a later session releases none that was left over. */
void comms_forget_all(void);

/* Whether progress is at work on a communicator's id. */
bool comms_are_under_construction(void);

/* Above every id in comm_entries. */
size_t comms_id_limit(void);

/* From a checkpoint on, names and sweeps depend on its number and not on what came before. */
void comms_start_epoch(uint64_t number);

/* Which context id is free next would depend on when a freed communicator's last request ends. So
 * we keep every communicator alive, and let go of the unused ones here, as events of the log. */
void comms_sweep(void);
