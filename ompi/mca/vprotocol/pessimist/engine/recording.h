/* This rank's part of the recording as a whole: starting one, checking one, and noting the end. */
#pragma once

#include "lib/log/info.h"
#include "ompi/mca/vprotocol/pessimist/pessimist.h"

/* Ends the job if it would write where another still does. Due before the modex, so that no rank
 * changes a file until all have passed. */
void recording_claim(void);

/* Fills in `pessimist` from the parameters, and creates the log or checks that it fits this job. */
void recording_open(const char *host_pml);

/* Whether the run that is being replayed got through MPI_Finalize. */
bool recording_is_complete(void);
bool recording_has_clock(void);

/* Opens one of this rank's event streams at `number`, or ends the job. */
void recording_open_events(event_reader_t *reader, log_content_t content, uint64_t number);

/* Ends the job if a stream that should have opened at `wanted` opened at a later `number`. */
void recording_require_untrimmed(uint64_t number, uint64_t wanted);

/* Where another rank of the same recording is. Ends the job if it is not there. */
log_place_t recording_place_of_peer(int rank);
