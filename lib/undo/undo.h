/* Puts a job's files back when all its ranks roll back to a checkpoint. Recovering one rank needs
 * none of this, since that touches no file.
 *
 * Before a rank first changes a name or a block after a checkpoint, it keeps the old state in a
 * journal that all ranks share. It does so by an exclusive link, so of several ranks the first
 * wins, and the journal holds the state at the checkpoint whatever the order of the changes. For an
 * append only the old length is needed. Each rank also notes when it last changed a file and how
 * much it has appended, which tells our changes from someone else's.
 *
 * A rollback destroys nothing. What it removes or overwrites is set aside in the log directory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/log/error.h"

/* keep.c is for the workers. It ends the process if it cannot write. */

typedef struct undo_journal undo_journal_t;
typedef struct undo_file undo_file_t;

enum { UNDO_SHARED = -1 };

/* `rank` is UNDO_SHARED, or else this is that rank's journal for its files that have no name. It
 * gives those by their paths in /proc/self/fd. Nothing is written until a file is kept. */
undo_journal_t *undo_open(const char *directory, unsigned checkpoint, int rank);
void undo_close(undo_journal_t *journal);

/* Keeps what the name stands for, but not yet a file's bytes. `path` is absolute and canonical. The
 * result lasts as long as the journal. */
undo_file_t *undo_keep_name(undo_journal_t *journal, const char *path);
/* Whether any of these bytes have yet to be kept. A length of INT64_MAX reaches to the end. */
bool undo_lacks(const undo_file_t *file, int64_t offset, int64_t length);
void undo_keep_bytes(undo_file_t *file, int64_t offset, int64_t length);

typedef enum {
    UNDO_CREATES, /* or leaves the contents alone in another way */
    UNDO_APPENDS,
    UNDO_REWRITES,
} undo_change_t;

/* These go round each change. The lengths count only for an append. */
void undo_begin_change(undo_file_t *file, undo_change_t change, int64_t length);
void undo_end_change(undo_file_t *file, int64_t length);
/* The file may change at any time from now on. */
void undo_note_mapped(undo_file_t *file);

/* restore.c is for the keepers, while no worker runs. */

/* False if someone else has changed a file that would be put back. */
bool undo_check(const char *directory, unsigned checkpoint, log_error_t *error);

/* Of the processes that call this for one directory, one does the work and tells the user what it
 * has set aside. The others return at once. */
bool undo_roll_back(const char *directory, unsigned checkpoint, unsigned attempt,
                    log_error_t *error);

/* The same for one rank's files without a name, by a worker that has them open. */
bool undo_roll_back_own(const char *directory, unsigned checkpoint, int rank, log_error_t *error);

/* Deletes the journals of the checkpoints below that one. UINT_MAX says that the job has finished,
 * and deletes what was set aside as well. */
void undo_discard(const char *directory, unsigned below);
