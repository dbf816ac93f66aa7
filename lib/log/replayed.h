/* The messages that replays add to a recording without payloads, from one rank to one other.
 *
 * Each replay writes a set of its own, in its own range of the stream's numbers. Which messages it
 * sends depends on the checkpoint that it starts from, so a set begins with an empty one whose tag
 * is that number. The replay of a crash never finishes, so it cannot be told from one that is
 * interrupted. A reader therefore takes the longest set from its checkpoint, and only a replay that
 * finishes deletes a set that a reader might take. */
#pragma once

#include "lib/log/message_log.h"

/* The set's messages are appended to `writer` between these two. */
void replayed_begin(message_writer_t *writer, const log_place_t *sender, int receiver,
                    int checkpoint);
void replayed_finish(message_writer_t *writer);

typedef enum { REPLAYED_NONE, REPLAYED_FROM_ELSEWHERE, REPLAYED_OPEN } replayed_t;

/* The reader is open only after the last of those, and must not seek. If damage is all that there
 * is to find, it is open too, and shows the error. */
replayed_t replayed_open(message_reader_t *reader, const log_place_t *sender, int receiver,
                         int checkpoint);
