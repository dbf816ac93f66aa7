/* This rank's part of the recording as a whole: starting one, or checking one for a replay. */
#pragma once

#include "lib/log/info.h"
#include "lib/log/message_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

/* Ends the job if it would write where another still does, or over a recording that it must keep.
 * Due before the modex, so that no rank changes a file until all have passed. */
void recording_claim(void);

/* Fills in the place and the size in `pessimist`, and checks that this job can be logged. */
void recording_locate(void);

/* Deletes this rank's share of an earlier recording, which recording_claim has found dispensable.
 */
void recording_make_room(void);

void recording_create(const char *pml_name, unsigned format);

/* Notes, once the streams are finished, where they end and that MPI_Finalize was reached. */
void recording_finish(void);

/* Ends the job unless the recording is whole and fits it. */
void recording_load(void);

/* The same in a rank that is restored from one of its saved checkpoints. */
void recording_load_for_image(void);

/* Whether the run that is being replayed got through MPI_Finalize. */
bool recording_is_complete(void);
bool recording_has_clock(void);
bool recording_has_system_calls(void);

/* Opens one of this rank's event streams at `number`, or ends the job. */
void recording_open_events(event_reader_t *reader, log_content_t content, uint64_t number);

/* Opens the messages that another rank has sent to this one, from number `first` on, or ends the
 * job. False for those that `--payloads-for` has added, which begin at the checkpoint and have
 * other numbers. */
bool recording_open_messages(message_reader_t *reader, int sender, uint64_t first);
