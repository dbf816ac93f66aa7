/* Puts a job's files back when all its ranks go back to a checkpoint, in memory or on disk.
 * Recovering one rank needs none of this, since that touches no file.
 *
 * Each checkpoint begins an interval, which has a journal that all ranks share. Before a rank first
 * changes a name or a block in an interval, it keeps the old state there. It does so by an
 * exclusive link, so of several ranks the first wins, whatever the order of the changes. For an
 * append only the old length is needed. To go back over several intervals, the oldest journal that
 * has a name or a block wins. Each rank also notes when it last changed a file and what size that
 * can have left, which tells our changes from someone else's. One that the job has followed with a
 * change of its own shows in the file's times, so each burst of changes begins with a look at
 * those.
 *
 * Names that were hard links to one file go back as one, to the oldest state kept under any.
 *
 * Once there is a checkpoint on disk, an old state is synced before the change is made.
 *
 * Going back destroys nothing. What it removes or overwrites is set aside in the log directory, and
 * stays there for good if it may be someone else's. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/log/error.h"

#define UNDO_DIRECTORY "%s/reprise-undo"

/* An interval is named by the latest checkpoint of each kind. As a place to go back to, it stands
 * for all intervals in which both numbers are at least as high. */
typedef struct {
    unsigned checkpoint;
    unsigned program_checkpoint; /* of reprise.h */
} undo_interval_t;

/* An inode's number is used again, and other file systems have it too. */
typedef struct {
    uint64_t number;
    int64_t birth; /* 0 if the file system does not tell */
} inode_t;

/* Zeros unless the status is an ordinary file's. An empty path stands for the descriptor itself. */
inode_t inode_at(int directory, const char *path, const struct stat *status);

/* keep.c is for the workers. It ends the process if it cannot write. */

typedef struct undo_journal undo_journal_t;
typedef struct undo_file undo_file_t;

/* `on_disk` is the interval that the latest checkpoint on disk began, or NULL if there is none.
 * Nothing is written until a file is kept. */
undo_journal_t *undo_open(const char *directory, undo_interval_t interval,
                          const undo_interval_t *on_disk, int rank);
/* A rank's own journal, for its files that have no name. It gives their paths in /proc/self/fd. */
undo_journal_t *undo_open_own(const char *directory, unsigned checkpoint, int rank);
void undo_close(undo_journal_t *journal);

/* Keeps what the name stands for, but not yet a file's bytes. `path` is absolute and canonical. The
 * result lasts as long as the journal. */
undo_file_t *undo_keep_name(undo_journal_t *journal, const char *path);
/* Keeps nothing. The changes that are noted for the result count for whichever names have the file
 * at a rollback. An empty path stands for the descriptor itself. */
undo_file_t *undo_keep_inode(undo_journal_t *journal, int directory, const char *path,
                             const struct stat *status);
/* Whether that file had several names when one of them was kept. */
bool undo_was_linked(const undo_file_t *inode);
/* The file is about to lose one of its several names. */
void undo_note_unlinked(undo_file_t *inode);
/* Gives it one in the journal too, by which a rollback can reach it. */
void undo_hold(const undo_file_t *inode, const char *path, const struct stat *status);
/* Whether any of these bytes have yet to be kept. A length of INT64_MAX reaches to the end. */
bool undo_lacks(const undo_file_t *file, int64_t offset, int64_t length);
void undo_keep_bytes(undo_file_t *file, int64_t offset, int64_t length);

typedef struct {
    enum {
        UNDO_CREATES,   /* or leaves the contents alone in another way */
        UNDO_APPENDS,   /* up to `length` bytes */
        UNDO_WRITES,    /* as many, at `offset` */
        UNDO_TRUNCATES, /* at `offset` */
        UNDO_RESIZES,   /* in any other way */
        UNDO_REWRITES,  /* anything else, such as a rename */
    } kind;
    int64_t offset, length;
} undo_change_t;

/* These come just before a change, and look for one that someone else has made since the last. */
void undo_watch(undo_file_t *inode, int fd);
void undo_watch_name(undo_journal_t *journal, const char *path, const struct stat *status);
/* The descriptor is about to be closed, which sends a server the rest of the file's changes. */
void undo_settle(undo_file_t *inode, int fd);

/* These go round each change. `result` is the system call's. */
void undo_begin_change(undo_file_t *file, undo_change_t change);
void undo_end_change(undo_file_t *file, int64_t result);
/* The file may change at any time, until the rank has no mapping left that it made by that name. */
void undo_note_mapped(undo_file_t *name, undo_file_t *inode);
void undo_note_unmapped(undo_journal_t *journal, const char *path);
/* Tells a later job of something that it cannot take back, such as "a command". */
void undo_note_effect(undo_journal_t *journal, const char *phrase);

/* Begins the list of the files that a rank has open at a checkpoint on disk, or returns NULL. Each
 * is its size, a space, its path and a zero byte. The caller closes it. */
FILE *undo_list_open_files(const char *directory, unsigned checkpoint, int rank);

/* check.c and restore.c are for the times when no worker runs. */

/* False if someone else has changed a file that would be put back. */
bool undo_check(const char *directory, unsigned checkpoint, log_error_t *error);

/* Of the processes that call this for one directory, one does the work and tells the user what it
 * has set aside. The others return at once. With `syncs`, the result outlasts the host. */
bool undo_roll_back(const char *directory, unsigned checkpoint, bool syncs, log_error_t *error);

/* The same for one rank's files without a name, by a worker that has them open. */
bool undo_roll_back_own(const char *directory, unsigned checkpoint, int rank, log_error_t *error);

/* These two are for one process of a later job. The check also fails for an effect that cannot be
 * taken back. */
bool undo_check_lost_job(const char *directory, undo_interval_t since, log_error_t *error);
bool undo_roll_back_lost_job(const char *directory, undo_interval_t since, log_error_t *error);

/* For each rank of that job, on its own host. False if a file of its list would be missing once the
 * files have gone back, or too short unless it `is_forced`. */
bool undo_check_open_files(const char *directory, unsigned checkpoint, int rank, bool is_forced,
                           log_error_t *error);

/* Whether the file has that time of modification, or would if rollbacks could have set it. Only a
 * file's owner can. */
bool undo_has_time(const char *directory, const struct stat *status, int64_t wanted);

/* tidy.c keeps the journals few. */

enum { UNDO_MOST_NEEDED = 4 };

/* The places that the job may go back to. */
typedef struct {
    unsigned checkpoints[UNDO_MOST_NEEDED];
    unsigned count;
    unsigned first_program_checkpoint; /* It and all later ones. */
} undo_needs_t;

/* Deletes the journals from before all of those. */
void undo_discard(const char *directory, const undo_needs_t *needs);
/* Joins neighbouring journals that none of those divides. Only one process may do so. */
void undo_merge(const char *directory, const undo_needs_t *needs);
/* Deletes all journals. If the job `has_finished`, what was set aside goes too. */
void undo_discard_all(const char *directory, bool has_finished);

/* A job calls this every few seconds. If a host is lost with the times of its changes, a file that
 * is much newer than the last call is known to be someone else's. */
void undo_note_alive(const char *directory);
