/* Rolls the rank's files back with it. Before a file first changes after a snapshot, its state goes
 * into a journal. A file that several ranks write cannot be rolled back for one of them; there a
 * replay leaves out the changes that are not safe to repeat. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ompi/mca/vprotocol/pessimist/recovery/core/file_hooks.h"

/* `job` is the same for all ranks, and tells this job's notes from any left in `directory`. */
void undo_open(const char *directory, int rank, uint64_t job);

/* Whether changes to the file with this absolute path are rolled back. */
bool undo_covers(const char *path);

/* Brackets a snapshot; the files that are open go into its journal through undo_keep. */
void undo_begin_snapshot(void);
void undo_keep(const char *path, change_t change);
void undo_end_snapshot(bool committed);

/* Brackets the first part of a restart, until the rank is as far as it had been. */
void undo_roll_back(void);
void undo_mute_if_shared(int fd, const char *path);
void undo_catch_up(void);

/* For the keeper, at the end. */
void undo_remove_journals(const char *directory, int rank);
