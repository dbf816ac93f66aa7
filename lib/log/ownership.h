/* Reprise deletes, moves and overwrites only files that it made. A user's files may lie anywhere in
 * a log directory, as with `-d .`, and may even have one of the log's names.
 *
 * A file is ours if it has a name from paths.h and starts with that name's mark. Some of our files
 * have no mark, or lose it in a crash. Those are ours only beside an info file of ours, which is
 * never written while a user's file has one of our names. */
#pragma once

#include "lib/log/paths.h"

/* Ends the process, and names the file, if a user's has one of our names in the rank's directory.
 */
void log_require_own_names(const char *directory, int rank);

/* False if a user's file has that name, or the name of its draft. */
bool log_may_replace(const char *directory, int rank, log_name_t name, int number);

/* Deletes a rank's log and nothing else. False if it had none. */
bool log_delete_rank(const char *directory, int rank);

/* Moves all of the rank's log but its checkpoints' memory to the same place under `target`,
 * replacing the log that was there. With no target, deletes that instead. Returns 0 or an errno
 * value. */
int checkpoint_clear_around(const char *directory, int rank, const char *target);

/* The same on all ranks of one launch, without a message between them. Open MPI 5 repeats it if
 * the job spans hosts and mpirun has the same host and pid, as in a container. */
uint64_t log_launch_id(void);

/* Keeps two launches from writing to one directory, by marking it as this one's while `descriptor`
 * or a copy is open. False if another's process has it. The mark is a lock, so only this host is
 * sure to see it. */
bool log_claim(const char *directory, int *descriptor, log_error_t *error);

/* Of the ranks of this launch that see the directory, one calls `act`, and the others wait for it.
 * If it fails, it must end the process, and so the launch. */
void log_act_once(const char *directory, void (*act)(const char *directory));
/* Called once all ranks are past that, since a later launch may be given the same id. */
void log_forget_act(const char *directory);
