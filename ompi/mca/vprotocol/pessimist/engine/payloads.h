/* `replay --payloads-for R` adds to a recording without payloads all that rank R needs to run
 * alone.
 *
 * Each other rank writes what it sends to R into a stream of its own, and changes nothing that was
 * recorded. Nor does an interrupted replay cost what an earlier one added (lib/log/replayed.h). */
#pragma once

#include "lib/log/message_log.h"

/* Called once the recording has been loaded. */
void payloads_start(void);
void payloads_finish(void);

/* Whether messages to this rank of MPI_COMM_WORLD are to be added. */
bool payloads_are_wanted(int receiver);
void payloads_add(const log_message_t *message);

/* Opens the messages that a replay of `sender` has added for this rank. False if none has. */
bool payloads_open(message_reader_t *reader, const log_place_t *sender);
