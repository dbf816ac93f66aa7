/* A plan is all that some journals hold: the names to put back, and what the job did to them. */
#pragma once

#include <sys/stat.h>

#include "lib/undo/journal.h"

typedef struct item {
    activity_t activity; /* of all ranks together; its key comes first, for searching */
    char *path, *target;
    uint32_t mode;
    int64_t size;
    inode_t inode;
    struct timespec modified;

    bool is_linked;
    int64_t kept_at;
    /* If the file had several names, all that the plan has. This one is among them. */
    const struct item *links;
    size_t link_count;
} item_t;

typedef struct {
    char **journals; /* oldest first */
    size_t journal_count;
    bool is_own;

    item_t *items; /* by key */
    size_t count;
    item_t *files; /* copies of those that were ordinary files, by inode and oldest first */
    size_t file_count;
    activity_t *inodes; /* the activities that are no item's, by key */
    size_t inode_count;
    /* Activities are not synced, so those from another host or boot may have lost their ends. */
    bool may_lack_activity;
    int64_t ended_at; /* The job has changed nothing since. INT64_MAX unless it was lost. */
    char effect[256];
} plan_t;

/* Each must be followed by plan_close, even if it fails. */
bool plan_open(plan_t *plan, const char *directory, undo_interval_t since, log_error_t *error);
bool plan_open_lost_job(plan_t *plan, const char *directory, undo_interval_t since,
                        log_error_t *error);
bool plan_open_own(plan_t *plan, const char *directory, unsigned checkpoint, int rank,
                   log_error_t *error);
void plan_close(const plan_t *plan);

item_t *plan_find(const plan_t *plan, XXH128_hash_t key);
/* When the job last changed the file that has this inode, under any name; or 0. */
int64_t plan_changed_at(const plan_t *plan, inode_t inode);
/* The first of that file's names, if it had several; or NULL. */
const item_t *plan_find_links(const plan_t *plan, inode_t inode);
/* A descriptor for the block's header and old bytes, or -1 if it was never changed. */
int plan_open_block(const plan_t *plan, const item_t *item, int64_t block);
bool plan_has_block(const plan_t *plan, const item_t *item, int64_t block);
/* Whether the file has lost bytes that the job never changed, and that no journal has therefore. */
bool plan_lacks_bytes(const plan_t *plan, const item_t *item, const struct stat *now);
/* What has the name now. All zeros if nothing has. */
struct stat plan_status_of(const plan_t *plan, const char *path);

/* check.c: whether the activities account for the state of every file. */
bool plan_explains_files(const plan_t *plan);
