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

    inode_t present;  /* what had the name when the plan was opened */
    bool is_doubtful; /* That may hold someone else's bytes. */

    uint32_t names;
    int64_t kept_at;
    /* If the file had several names, all that the plan has. This one is among them. */
    const struct item *links;
    size_t link_count;
} item_t;

typedef struct {
    XXH128_hash_t key;
    burst_t burst;
} keyed_burst_t;

typedef struct {
    char **journals; /* oldest first */
    size_t journal_count;
    bool is_own;

    item_t *items; /* by key */
    size_t count;
    item_t *files; /* copies of those that were ordinary files, by inode and oldest first */
    size_t file_count;
    activity_t *activities; /* of all ranks together, by key */
    size_t activity_count;
    keyed_burst_t *bursts; /* by key, and earliest first */
    size_t burst_count;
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
/* What the job did by that name or inode. Its `changed_at` is 0 if it did nothing. */
activity_t plan_activity_of(const plan_t *plan, XXH128_hash_t key);
/* All ranks' bursts on the inode, earliest first. Returns how many there are. */
size_t plan_bursts_of(const plan_t *plan, inode_t inode, const keyed_burst_t **first);
void activity_add(activity_t *all, const activity_t *one);
/* A name that the file had at the checkpoint, or NULL. */
const item_t *plan_find_file(const plan_t *plan, inode_t inode);
/* Whether the job has written to the file, under any name. */
bool plan_has_written(const plan_t *plan, inode_t inode);
/* The journals' own link to the item's file, or NULL. The caller frees it. */
char *plan_find_held(const plan_t *plan, const item_t *item);
/* A descriptor for the block's header and old bytes, or -1 if it was never changed. */
int plan_open_block(const plan_t *plan, const item_t *item, int64_t block);
bool plan_has_block(const plan_t *plan, const item_t *item, int64_t block);
/* Whether the file has lost bytes that the job never changed, and that no journal has therefore. */
bool plan_lacks_bytes(const plan_t *plan, const item_t *item, const struct stat *now);
/* What has the name now. All zeros if nothing has. */
struct stat plan_status_of(const plan_t *plan, const char *path);

/* So that something is done once for a file that had several names. */
static inline bool is_first_link(const item_t *item)
{
    return NULL != item->links && item->path == item->links->path;
}

/* check.c: sets each item's `is_doubtful`. */
void plan_mark_doubts(plan_t *plan);
