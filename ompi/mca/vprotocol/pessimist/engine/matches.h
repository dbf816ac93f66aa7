/* The determinant of each receive whose outcome was open: the source that a wildcard got, or that
 * it was cancelled. These are logged whenever they happen, and looked up when a replay posts the
 * receive. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

enum { RECEIVE_NUMBER_BITS = 40, RECEIVE_REST_BITS = 64 - RECEIVE_NUMBER_BITS };

/* For matches_note. Receives are numbered from 1, so it is never 0. */
static inline uint64_t matches_token(uint64_t number, const ompi_communicator_t *comm)
{
    return number << RECEIVE_REST_BITS | reprise_comm_index(comm);
}

/* Has pml/custom report the match of the call log's latest receive, which is posted next. */
static inline void matches_watch_latest(const ompi_communicator_t *comm)
{
    reprise_parts.pml->replay.watch_next_receive(matches_token(call_log_receives(), comm));
}

void matches_open(void);
void matches_finish(void);
event_writer_t *matches_writer(void);

/* A number of determinants that surely come before the place where the program is. */
uint64_t matches_tell(void);

/* Loads all that the log holds from determinant `number` on, and appends after them. */
void matches_seek(uint64_t number);

/* As reprise_logger_t.matched. */
void matches_note(uint64_t token, int source);
void matches_note_cancelled(uint64_t number);

/* The source that receive `number` must have in `comm`: the recorded one, MPI_PROC_NULL if it is
 * going to be cancelled, or else `asked`. */
int matches_source(uint64_t number, const ompi_communicator_t *comm, int asked);
