/* Finds each message that a replay sends among those that were logged for its receiver, and checks
 * it. Only messages of one sequence keep their order from run to run: a sequence is a
 * communicator's user tags together, or any one of Open MPI's own tags. */
#pragma once

#include "lib/log/message_log.h"

typedef struct duplicates duplicates_t;

/* The logged messages from `first` up to `*end`, or NULL if there are none. */
duplicates_t *duplicates_open(int receiver, uint64_t first, uint64_t *end);
void duplicates_close(duplicates_t *duplicates);

/* False if the message's sequence has no more. */
bool duplicates_claim(duplicates_t *duplicates, const log_message_t *sent, uint64_t *number);
bool duplicates_are_done(const duplicates_t *duplicates);

/* Stops the job. `logged` may be NULL. */
_Noreturn void duplicates_diverged(int receiver, const log_message_t *logged,
                                   const log_message_t *sent);
