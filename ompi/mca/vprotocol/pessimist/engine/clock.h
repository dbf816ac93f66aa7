/* The program's readings of clocks and random numbers, which the preloaded library passes on. They
 * have a stream of their own, so they can come at any moment without disturbing the journal. */
#pragma once

#include "lib/log/event_log.h"

bool clock_is_preloaded(void);

/* Logs, or replays, the calling thread's readings from now until the process exits. */
void clock_open(void);
event_writer_t *clock_writer(void);

/* Replays from where the program is to the end of what the log holds now. */
void clock_start_replay(void);
bool clock_is_replaying(void);

/* A forked child's readings are left alone, unless it goes on as the rank and says so. */
void clock_set_logged(bool is_logged);

/* Deletes every reading so far. */
void clock_drop_all(void);
