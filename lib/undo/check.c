/* Tells the job's changes to its files from someone else's. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/base/times.h"
#include "lib/undo/plan.h"

/* A server stamps a file by its own clock, and only when the data reaches it. */
static int64_t slack_of(const char *path)
{
    struct statfs system = {0};

    (void) statfs(path, &system);
    switch (system.f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return 20000000;
    default:
        return 60000000000;
    }
}

static bool holds_only_ours(const plan_t *plan, const char *path)
{
    DIR *directory = opendir(path);
    bool is_ours = true;

    for (const struct dirent *entry; NULL != directory && NULL != (entry = readdir(directory));) {
        char *inner = log_format("%s/%s", path, entry->d_name);
        is_ours &= 0 == strcmp(entry->d_name, ".") || 0 == strcmp(entry->d_name, "..") ||
                   NULL != plan_find(plan, key_of(inner));
        free(inner);
    }
    if (NULL != directory) {
        (void) closedir(directory);
    }
    return is_ours;
}

static bool is_older(const plan_t *plan, const struct stat *now, int64_t changed_at, int64_t slack)
{
    const int64_t time = INT64_MAX == changed_at ? plan->ended_at : changed_at;

    /* The program may have set the time of modification itself. */
    return reprise_nanoseconds(now->st_mtim) - slack <= time ||
           reprise_nanoseconds(now->st_ctim) - slack <= time;
}

static bool is_as_we_left_it(const plan_t *plan, const item_t *item, const struct stat *now)
{
    const activity_t *ours = &item->activity;

    if (S_ISDIR(now->st_mode)) {
        return S_ISDIR(item->mode) || holds_only_ours(plan, item->path);
    }
    if (!S_ISREG(now->st_mode)) {
        return true;
    }
    if (0 == ours->has_rewritten) {
        const int64_t more = now->st_size - (S_ISREG(item->mode) ? item->size : 0) - ours->appended;
        return more >= 0 && more <= ours->appending;
    }
    const int64_t slack = slack_of(item->path);
    return is_older(plan, now, ours->changed_at, slack) ||
           is_older(plan, now, plan_changed_at(plan, inode_at(AT_FDCWD, item->path)), slack);
}

/* Changes to files until `ours_until`, in nanoseconds since 1970, count as the job's. */
static bool has_no_foreign_change(const plan_t *plan, int64_t ours_until, log_error_t *error)
{
    for (const item_t *item = plan->items; item < plan->items + plan->count; item++) {
        const struct stat now = plan_status_of(plan, item->path);
        if (plan_lacks_bytes(plan, item, &now)) {
            return log_refuse(error, LOG_DAMAGED,
                              "someone else has removed or shortened %s since the checkpoint.",
                              item->path);
        }
        if (!is_as_we_left_it(plan, item, &now) && INT64_MAX != ours_until &&
            !(S_ISREG(now.st_mode) && reprise_nanoseconds(now.st_mtim) < ours_until)) {
            return log_refuse(error, LOG_DAMAGED,
                              "someone else has changed %s since the checkpoint.", item->path);
        }
    }
    return true;
}

bool plan_explains_files(const plan_t *plan)
{
    return has_no_foreign_change(plan, 0, &(log_error_t){0});
}

bool undo_check(const char *directory, unsigned checkpoint, log_error_t *error)
{
    plan_t plan;
    const bool is_safe =
        plan_open(&plan, directory, (undo_interval_t){.checkpoint = checkpoint}, error) &&
        has_no_foreign_change(&plan, 0, error);

    plan_close(&plan);
    return is_safe;
}

bool undo_check_lost_job(const char *directory, undo_interval_t since, log_error_t *error)
{
    char *in_use = log_format(IN_USE_PATH, directory);
    plan_t plan;
    bool is_safe = plan_open_lost_job(&plan, directory, since, error);

    if (is_safe && '\0' != *plan.effect) {
        is_safe = log_refuse(error, LOG_DAMAGED, "the job cannot take back %s.", plan.effect);
    }
    const int64_t ours_until =
        plan.may_lack_activity && INT64_MAX != plan.ended_at ? plan.ended_at : 0;
    /* Files that were half way back have passed the check before. */
    is_safe = is_safe && has_no_foreign_change(
                             &plan, 0 == access(in_use, F_OK) ? INT64_MAX : ours_until, error);
    plan_close(&plan);
    free(in_use);
    return is_safe;
}
