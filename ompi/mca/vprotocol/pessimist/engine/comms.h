/* Communicators, named so that the names are the same on every rank and in every replay. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include "lib/base/list.h"
#include "lib/log/position.h"
#include "ompi/mca/common/reprise/compat_logging.h"

typedef struct {
    uint64_t context;
    int *world_ranks; /* of the peers; element -1 is for MPI_ANY_SOURCE. NULL if it is foreign. */
    ompi_communicator_t *comm;
    bool is_window; /* it is the private one of a window of osc/pt2pt */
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

/* For the fast and quick paths, on which no call is volatile. */
static inline event_t comms_plain_event(event_kind_t kind, const transfer_t *transfer)
{
    return (event_t){kind, reprise_comm_index(transfer->comm),
                     comms_world_rank(transfer->comm, transfer->rank), transfer->tag,
                     transfer_length(transfer)};
}

static inline event_t comms_event(event_kind_t kind, const transfer_t *transfer)
{
    event_t event = comms_plain_event(kind, transfer);

    event.value = mode_is_volatile() ? 0 : event.value;
    return event;
}

/* Called before the PML's add_comm and del_comm. */
void comms_add(ompi_communicator_t *comm);
void comms_remove(ompi_communicator_t *comm);

/* For reprise_logger_t. */
uint64_t comms_context_of(ompi_communicator_t *comm);
void comms_note_window(ompi_communicator_t *comm);

/* Once MPI has ended, so that a later session releases none that was left over. */
void comms_forget_all(void);

/* Whether progress is at work on a communicator's id. */
bool comms_are_under_construction(void);

/* Keeps the id of a new communicator that this rank is no member of until a sweep frees it. */
void comms_add_foreign(ompi_communicator_t *comm);

/* The arguments of an MPI_Comm_create_group that is under way. */
typedef struct {
    const ompi_communicator_t *parent;
    int tag;
    reprise_list_t link;
} comms_group_call_t;

/* MPI_Comm_create_group runs between these two. Like a nonblocking collective, it posts requests
 * from inside progress, but with a tag of the program's. */
void comms_begin_create_group(comms_group_call_t *call);
void comms_end_create_group(comms_group_call_t *call);
bool comms_is_creating_group_with(const transfer_t *transfer);

/* Whether the call log leaves this transfer out; see tag_is_background. */
static inline bool transfer_is_background(const transfer_t *transfer)
{
    return tag_is_background(transfer->tag) ||
           (slow_path_has(SLOW_GROUP) && comms_is_creating_group_with(transfer));
}

/* What a checkpoint stores of the communicators that exist. The list is valid until the next call.
 */
const position_comm_t *comms_save(size_t *count);
/* Puts that back into the same communicators. */
void comms_restore(const position_comm_t *saved, size_t count);

/* Above every id in comm_entries. */
size_t comms_id_limit(void);

/* From a checkpoint on, names and sweeps depend on its number and not on what came before. */
void comms_start_interval(uint64_t number);
/* That number, or 0. */
uint64_t comms_interval(void);

/* Which context id is free next would depend on when a freed communicator's last request ends. So
 * we keep every communicator alive, and let go of the unused ones here, as events of the log. */
void comms_sweep(void);
