/* Tells the job's changes to its files from someone else's. Where that cannot be done, as within a
 * file that the job had mapped, the file is doubtful: it goes back, and its bytes are kept. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/times.h"
#include "lib/undo/plan.h"

typedef enum { OURS, DOUBTFUL, FOREIGN } verdict_t;

/* A server stamps a file by its own clock, and only when the data reaches it. */
static int64_t slack_of(const char *path)
{
    return is_on_local_disk(AT_FDCWD, path) ? LOCAL_SLACK_NS : 60000000000;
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

static bool appends_explain_size(const item_t *item, int64_t size)
{
    const int64_t more = size - (S_ISREG(item->mode) ? item->size : 0) - item->activity.appended;
    return more >= 0 && more <= item->activity.appending;
}

static bool calls_explain_size(const activity_t *ours, int64_t size)
{
    return size >= ours->least_size && size - ours->appended - ours->appending <= ours->most_size;
}

typedef struct {
    const keyed_burst_t *all;
    size_t count;
} bursts_t;

static bool was_left_at(bursts_t bursts, int64_t modified)
{
    for (size_t i = bursts.count; i-- > 0;) {
        if (modified == bursts.all[i].burst.left_modified) {
            return true;
        }
    }
    return false;
}

/* Whether a change by the job can have given the file the time that the burst at `index` found. */
static bool explain(bursts_t bursts, size_t index, int64_t time)
{
    size_t end = index;

    while (end < bursts.count && bursts.all[end].burst.began <= time) {
        end++;
    }
    /* The one that did is seldom far back. */
    while (end-- > 0) {
        const burst_t *burst = &bursts.all[end].burst;
        if (end != index && (time == burst->left_modified ||
                             (burst->began <= time && time <= burst->ended + LOCAL_SLACK_NS))) {
            return true;
        }
    }
    return false;
}

/* Whether someone else may have changed the file between two of the job's changes. An edit sets
 * both times, while the program may set one by itself and a rollback the other. */
static bool may_hide_edit(const plan_t *plan, inode_t inode, bursts_t bursts)
{
    const item_t *kept = plan_find_file(plan, inode);
    const item_t *first = NULL != kept && NULL != kept->links ? kept->links : kept;
    const int64_t at_checkpoint = NULL == first ? 0 : reprise_nanoseconds(first->modified);

    for (size_t i = 0; i < bursts.count; i++) {
        const burst_t *burst = &bursts.all[i].burst;
        if (0 != burst->found_touched && at_checkpoint != burst->found_modified &&
            !explain(bursts, i, burst->found_touched) &&
            !explain(bursts, i, burst->found_modified)) {
            return true;
        }
    }
    return false;
}

/* `path` is the item's name, or the journal's link to its file. */
static verdict_t judge_file(const plan_t *plan, const item_t *item, const char *path,
                            const struct stat *now)
{
    const inode_t inode = inode_at(AT_FDCWD, path, now);
    const activity_t by_inode = plan_activity_of(plan, key_of_inode(inode));
    const int64_t slack = slack_of(path);
    const int64_t modified = reprise_nanoseconds(now->st_mtim);
    const int64_t touched = reprise_nanoseconds(now->st_ctim);
    activity_t ours = item->activity;

    /* The inode has all appends that the name has. */
    ours.appended = ours.appending = 0;
    activity_add(&ours, &by_inode);
    const int64_t spell = most_of(ours.call, ours.mapping);
    const int64_t until = most_of(ours.changed_at, SPELL_LASTS == spell ? plan->ended_at : 0);

    /* The program may have set the time of modification itself. */
    if (item->activity.has_rewritten ? least_of(modified, touched) - slack > until
                                     : !appends_explain_size(item, now->st_size)) {
        return FOREIGN;
    }
    /* The job has never had this file. But an earlier rollback or a move to another disk makes a
     * copy, which is younger than its contents. */
    if (0 == by_inode.changed_at && NULL == plan_find_file(plan, inode) && now->st_size > 0) {
        return inode.birth - slack > ours.changed_at && modified + slack >= inode.birth ? FOREIGN
                                                                                        : DOUBTFUL;
    }
    /* Without a birth, a new and empty file may pass for one that had its number before. */
    if (0 != by_inode.changed_at && (0 != inode.birth || now->st_size > 0) &&
        !calls_explain_size(&ours, now->st_size)) {
        /* Another host's activities and data reach this one at different times. */
        return SPELL_NONE != spell && !plan->may_lack_activity ? FOREIGN : DOUBTFUL;
    }
    bursts_t bursts = {0};
    bursts.count = plan_bursts_of(plan, inode, &bursts.all);
    const bool is_late = touched - LOCAL_SLACK_NS > until && !was_left_at(bursts, modified);
    return SPELL_NONE != spell || is_late || may_hide_edit(plan, inode, bursts) ? DOUBTFUL : OURS;
}

/* Changes to files until `ours_until`, in nanoseconds since 1970, may be the job's. */
static verdict_t judge_at(const plan_t *plan, const item_t *item, const char *path,
                          int64_t ours_until)
{
    /* This host may have cached the status from before another's writes. */
    (void) statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS,
                 &(struct statx){0});
    const struct stat now = plan_status_of(plan, path);

    if (S_ISDIR(now.st_mode)) {
        return S_ISDIR(item->mode) || holds_only_ours(plan, path) ? OURS : FOREIGN;
    }
    const verdict_t verdict = S_ISREG(now.st_mode) ? judge_file(plan, item, path, &now) : OURS;
    return FOREIGN == verdict && reprise_nanoseconds(now.st_mtim) < ours_until ? DOUBTFUL : verdict;
}

static verdict_t judge(const plan_t *plan, const item_t *item, int64_t ours_until)
{
    char *held = is_first_link(item) ? plan_find_held(plan, item) : NULL;
    const verdict_t of_held = NULL == held ? OURS : judge_at(plan, item, held, ours_until);
    const verdict_t of_name = judge_at(plan, item, item->path, ours_until);

    free(held);
    return of_held > of_name ? of_held : of_name;
}

/* Unlike the activities, the note of that outlasts a host. */
static bool was_unlinked_after_change(const plan_t *plan, const item_t *item)
{
    bool has_changed = false;

    for (size_t i = 0; i < plan->journal_count && !has_changed; i++) {
        char *path = keyed_path(plan->journals[i], UNLINKED_PREFIX, key_of_inode(item->inode));
        const int fd = open(path, O_RDONLY | O_CLOEXEC);
        struct timespec modified;
        has_changed = fd >= 0 && sizeof modified == read(fd, &modified, sizeof modified) &&
                      reprise_nanoseconds(modified) != reprise_nanoseconds(item->modified);
        (void) (fd >= 0 && close(fd));
        free(path);
    }
    return has_changed;
}

/* Whether the job's writes would stay under a link that the plan lacks. */
static bool is_out_of_reach(const plan_t *plan, const item_t *item)
{
    if (!is_first_link(item) || item->names <= item->link_count ||
        !((plan_activity_of(plan, key_of_inode(item->inode)).has_unlinked &&
           plan_has_written(plan, item->inode)) ||
          was_unlinked_after_change(plan, item))) {
        return false;
    }
    char *held = plan_find_held(plan, item);
    bool is_reached = NULL != held;

    for (size_t i = 0; i < plan->count && !is_reached; i++) {
        is_reached = is_same_inode(item->inode, plan->items[i].present);
    }
    free(held);
    return !is_reached;
}

/* `ours_until` is INT64_MAX for files that were half way back, and have passed the check before. */
static bool can_go_back(const plan_t *plan, int64_t ours_until, log_error_t *error)
{
    for (const item_t *item = plan->items; item < plan->items + plan->count; item++) {
        const struct stat now = plan_status_of(plan, item->path);
        if (plan_lacks_bytes(plan, item, &now)) {
            return log_refuse(error, LOG_DAMAGED,
                              "someone else has removed or shortened %s since the checkpoint.",
                              item->path);
        }
        if (INT64_MAX != ours_until && FOREIGN == judge(plan, item, ours_until)) {
            return log_refuse(error, LOG_DAMAGED,
                              "someone else has changed %s since the checkpoint.", item->path);
        }
        if (INT64_MAX != ours_until && is_out_of_reach(plan, item)) {
            return log_refuse(error, LOG_DAMAGED,
                              "the job cannot take back its writes to %s, which it has removed and "
                              "which has a hard link elsewhere.",
                              item->path);
        }
    }
    return true;
}

void plan_mark_doubts(plan_t *plan)
{
    for (item_t *item = plan->items; item < plan->items + plan->count; item++) {
        item->is_doubtful = OURS != judge(plan, item, 0);
    }
}

bool undo_check(const char *directory, unsigned checkpoint, log_error_t *error)
{
    plan_t plan;
    const bool is_safe =
        plan_open(&plan, directory, (undo_interval_t){.checkpoint = checkpoint}, error) &&
        can_go_back(&plan, 0, error);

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
    is_safe =
        is_safe && can_go_back(&plan, 0 == access(in_use, F_OK) ? INT64_MAX : ours_until, error);
    plan_close(&plan);
    free(in_use);
    return is_safe;
}

static bool goes_back(const plan_t *plan, const char *path, const struct stat *now)
{
    return NULL != plan_find(plan, key_of(path)) ||
           (S_ISREG(now->st_mode) && NULL != plan_find_file(plan, inode_at(AT_FDCWD, path, now)));
}

bool undo_check_open_files(const char *directory, unsigned checkpoint, int rank, bool is_forced,
                           log_error_t *error)
{
    char *name = log_format(OPEN_FILES_PATH, directory, checkpoint, rank);
    FILE *list = fopen(name, "re");
    char *entry = NULL;
    size_t room = 0;
    plan_t plan;
    bool has_plan = false;
    bool is_readable = true;
    bool is_whole = true;

    while (NULL != list && is_whole && getdelim(&entry, &room, '\0', list) > 0 && !feof(list)) {
        char *path = NULL;
        const int64_t size = strtoll(entry, &path, 10);
        struct stat now = {0};
        if (' ' != *path++ || (0 == stat(path, &now) && (is_forced || now.st_size >= size))) {
            continue;
        }
        if (!has_plan) {
            has_plan = true;
            is_readable =
                plan_open_lost_job(&plan, directory, (undo_interval_t){checkpoint, 0}, error);
        }
        /* A damaged journal is for undo_check_lost_job to report. */
        is_whole =
            !is_readable || goes_back(&plan, path, &now) ||
            log_refuse(error, LOG_DAMAGED, "%s is %s.", path,
                       0 == now.st_mode
                           ? "open in the program, and has gone. Put it back"
                           : "shorter than the program left it. Put it back, or add --force");
    }
    if (has_plan) {
        plan_close(&plan);
    }
    (void) (NULL != list && fclose(list));
    free(entry);
    free(name);
    return is_whole;
}
