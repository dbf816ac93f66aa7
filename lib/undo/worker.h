/* A journal as a worker has it open, for keep.c and bursts.c. */
#pragma once

#include "lib/log/file.h"
#include "lib/undo/journal.h"

/* One file of activities. */
typedef struct sheet {
    struct sheet *older;
    log_mapping_t file;
    size_t used;
} sheet_t;

struct undo_journal {
    char *path;
    char *on_disk; /* the journal of the latest checkpoint on disk, or NULL */
    int rank;
    bool follows_links, has_effect;
    uint64_t name; /* sets this worker's drafts and activities apart */
    unsigned sheet_count;
    sheet_t *sheet;
    sheet_t *history; /* of the bursts that are over */
    void *files;      /* a tree, by key */
    dev_t device;     /* the last that was asked about */
    bool is_device_local;
};

struct undo_file {
    XXH128_hash_t key;
    undo_journal_t *journal;
    char *path;
    activity_t *activity;
    undo_change_t change;  /* the latest */
    undo_file_t *mapped;   /* the inode that is mapped by this name, or NULL */
    unsigned mapped_names; /* by how many this inode is */
    bool was_linked;
    bool is_on_server;
    bool is_unsent; /* The server may lack some of our changes. */
    int64_t size;   /* at the checkpoint; 0 unless it was an ordinary file */
    bool is_kept[]; /* by block */
};

/* keep.c */

undo_file_t *keep_inode(undo_journal_t *journal, inode_t inode);
/* Adds a sheet of that size if the newest is full. */
activity_t *add_to_sheets(undo_journal_t *journal, sheet_t **newest, size_t size,
                          XXH128_hash_t key);
void close_sheets(sheet_t *newest);

/* bursts.c: a change to the inode has just ended. */
void bursts_extend(undo_file_t *inode);
