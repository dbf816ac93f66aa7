/* Notes in the log how this rank ends. Does nothing in a replay. */
#pragma once

#include <sys/types.h>

/* From now on, notes exits and fatal signals of this process, but not of its forked children. */
void ending_watch(void);

/* Names another process as the rank, or none. */
void ending_set_rank(pid_t process);

void ending_note_finalized(void);
/* Another session has begun after that. */
void ending_note_running(void);
void ending_note_abort(int code);
