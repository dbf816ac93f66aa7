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

/* Keeps two jobs from writing to one directory, by marking it as the job's until this process and
 * its forks have ended. False if another job's process has it. The mark is a lock, so only this
 * host is sure to see it. */
bool log_claim(const char *directory, uint64_t job);
