#include "lib/undo/plan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/log/file.h"

item_t *plan_find(const plan_t *plan, XXH128_hash_t key)
{
    return 0 == plan->count ? NULL
                            : bsearch(&key, plan->items, plan->count, sizeof(item_t), compare_keys);
}

/* Such an entry was not synced, and may be empty. */
static bool is_in_earlier_journal(const plan_t *plan, size_t journal, const char *name)
{
    bool is_there = false;

    for (size_t i = 0; i < journal && !is_there; i++) {
        char *path = log_format("%s/%s", plan->journals[i], name);
        is_there = 0 == access(path, F_OK);
        free(path);
    }
    return is_there;
}

static bool add_item(plan_t *plan, const char *path, log_error_t *error)
{
    entry_t entry;

    if (!entry_read(path, &entry)) {
        return log_refuse_unreadable(error, path);
    }
    plan->items = log_must_have(reallocarray(plan->items, plan->count + 1, sizeof *plan->items));
    plan->items[plan->count++] = (item_t){.activity.key = key_of(entry.texts),
                                          .path = log_format("%s", entry.texts),
                                          .target = log_format("%s", strchr(entry.texts, '\0') + 1),
                                          .mode = entry.mode,
                                          .size = entry.size,
                                          .inode = entry.inode,
                                          .modified = entry.modified};
    return true;
}

static void add_activities(const plan_t *plan, FILE *file)
{
    for (activity_t one; 1 == fread(&one, sizeof one, 1, file);) {
        item_t *item = plan_find(plan, one.key);
        if (NULL != item) {
            activity_t *all = &item->activity;
            all->changed_at = one.changed_at > all->changed_at ? one.changed_at : all->changed_at;
            all->appended += one.appended;
            all->appending += one.appending;
            all->has_rewritten |= one.has_rewritten;
        }
    }
}

static void add_notes(plan_t *plan, const char *journal, const char *name)
{
    char *path = log_format("%s/%s", journal, name);
    FILE *file = NULL == after_key(name) ? fopen(path, "re") : NULL;

    free(path);
    if (NULL == file) {
        return;
    }
    if (reprise_starts_with(name, ACTIVITY_PREFIX)) {
        plan->may_lack_activity |=
            log_boot_id() != strtoull(name + strlen(ACTIVITY_PREFIX), NULL, 16);
        add_activities(plan, file);
    } else if (0 == strcmp(name, EFFECT_NAME)) {
        (void) !fgets(plan->effect, sizeof plan->effect, file);
    }
    (void) fclose(file);
}

static bool load_entries(plan_t *plan, size_t index, log_error_t *error)
{
    const char *journal = plan->journals[index];
    DIR *names = opendir(journal);
    bool is_sound = NULL != names || ENOENT == errno || log_refuse_unreadable(error, journal);

    for (const struct dirent *entry;
         NULL != names && is_sound && NULL != (entry = readdir(names));) {
        const char *name = entry->d_name;
        if (NULL != after_key(name) && '\0' == *after_key(name) &&
            !is_in_earlier_journal(plan, index, name)) {
            char *path = log_format("%s/%s", journal, name);
            is_sound = add_item(plan, path, error);
            free(path);
        }
    }
    (void) (NULL != names && closedir(names));
    return is_sound;
}

static void load_notes(plan_t *plan, const char *journal)
{
    DIR *names = opendir(journal);

    for (const struct dirent *entry; NULL != names && NULL != (entry = readdir(names));) {
        add_notes(plan, journal, entry->d_name);
    }
    (void) (NULL != names && closedir(names));
}

/* An interrupted merge may have moved an activity ahead of its entry. */
static bool load(plan_t *plan, log_error_t *error)
{
    for (size_t i = 0; i < plan->journal_count; i++) {
        if (!load_entries(plan, i, error)) {
            return false;
        }
    }
    if (plan->count > 0) {
        qsort(plan->items, plan->count, sizeof *plan->items, compare_keys);
    }
    for (size_t i = 0; i < plan->journal_count; i++) {
        load_notes(plan, plan->journals[i]);
    }
    return true;
}

bool plan_open(plan_t *plan, const char *directory, undo_interval_t since, log_error_t *error)
{
    undo_interval_t *intervals = NULL;
    const size_t count = journal_list(directory, since, &intervals);

    *plan = (plan_t){.journals = (char **) log_must_have(calloc(count + 1, sizeof(char *))),
                     .journal_count = count};
    for (size_t i = 0; i < count; i++) {
        plan->journals[i] = journal_path(directory, intervals[i]);
    }
    free(intervals);
    return load(plan, error);
}

bool plan_open_own(plan_t *plan, const char *directory, unsigned checkpoint, int rank,
                   log_error_t *error)
{
    *plan = (plan_t){.journals = (char **) log_must_have(malloc(sizeof(char *))),
                     .journal_count = 1,
                     .is_own = true};
    plan->journals[0] = own_journal_path(directory, checkpoint, rank);
    return load(plan, error);
}

void plan_close(const plan_t *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->items[i].path);
        free(plan->items[i].target);
    }
    for (size_t i = 0; i < plan->journal_count; i++) {
        free(plan->journals[i]);
    }
    free(plan->items);
    free((void *) plan->journals);
}

int plan_open_block(const plan_t *plan, const item_t *item, int64_t block)
{
    int fd = -1;

    for (size_t i = 0; i < plan->journal_count && fd < 0; i++) {
        char *entry = entry_path(plan->journals[i], item->activity.key);
        char *path = log_format("%s.%ld", entry, block);
        fd = open(path, O_RDONLY | O_CLOEXEC);
        free(path);
        free(entry);
    }
    return fd;
}

bool plan_has_block(const plan_t *plan, const item_t *item, int64_t block)
{
    const int fd = plan_open_block(plan, item, block);
    return fd >= 0 && 0 == close(fd);
}

bool plan_lacks_bytes(const plan_t *plan, const item_t *item, const struct stat *now)
{
    const int64_t present = S_ISREG(now->st_mode) ? now->st_size : 0;

    if (!S_ISREG(item->mode) || present >= item->size) {
        return false;
    }
    for (int64_t block = present / BLOCK; block < block_count(item->size); block++) {
        if (!plan_has_block(plan, item, block)) {
            return true;
        }
    }
    return false;
}

struct stat plan_status_of(const plan_t *plan, const char *path)
{
    struct stat status = {0};
    (void) fstatat(AT_FDCWD, path, &status, plan->is_own ? 0 : AT_SYMLINK_NOFOLLOW);
    return status;
}
