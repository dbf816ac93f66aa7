/* Rolls the rank's own files back with it. Before a file first changes after a snapshot, its state
 * goes into a journal. Paths are absolute. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/supervisor/supervisor.h"
#include "lib/undo/file_hooks.h"

typedef enum { FINDING_EXISTENCE, FINDING_SIZE } finding_t;

/* `job` is the same for all ranks, and tells this job's notes from any left in `directory`. */
void undo_open(const char *directory, const protected_rank_t *self, uint64_t job);

/* Whether changes to the file are rolled back. */
bool undo_covers(const char *path);

/* Whether a path that need not be resolved is the log's, which saves resolving it. */
bool undo_is_in_log(const char *path);

void undo_keep(const char *path, change_t change);
bool undo_has_kept(const char *path);

/* If an earlier incarnation looked at the file at this point, gives what it found. Otherwise notes
 * `value` for later ones, and returns false. */
bool undo_recall(const char *path, finding_t finding, int64_t *value);

/* Brackets a snapshot; the files that are open go into its journal through undo_keep. */
void undo_begin_snapshot(void);
void undo_end_snapshot(bool committed);

void undo_roll_back(void);

/* For the keeper, at the end. */
void undo_remove_journals(const char *directory, int rank);
