#include "lib/undo/plan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/base/times.h"
#include "lib/log/file.h"

/* How long ranks may have outlived the last sign of life that reached the disk. */
enum { LAST_BREATH_SECONDS = 120 };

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
    const struct stat now = plan_status_of(plan, entry.texts);
    plan->items = log_must_have(reallocarray(plan->items, plan->count + 1, sizeof *plan->items));
    plan->items[plan->count++] = (item_t){.activity.key = key_of(entry.texts),
                                          .path = log_format("%s", entry.texts),
                                          .target = log_format("%s", strchr(entry.texts, '\0') + 1),
                                          .mode = entry.mode,
                                          .size = entry.size,
                                          .inode = entry.inode,
                                          .modified = entry.modified,
                                          .present = inode_at(AT_FDCWD, entry.texts, &now),
                                          .names = entry.names,
                                          .kept_at = entry.kept_at};
    return true;
}

void activity_add(activity_t *all, const activity_t *one)
{
    all->changed_at = most_of(all->changed_at, one->changed_at);
    all->appended += one->appended;
    all->appending += one->appending;
    all->least_size = least_of(all->least_size, one->least_size);
    all->most_size = most_of(all->most_size, one->most_size);
    all->has_rewritten |= one->has_rewritten;
    all->has_unlinked |= one->has_unlinked;
    all->call = (uint8_t) most_of(all->call, one->call);
    all->mapping = (uint8_t) most_of(all->mapping, one->mapping);
}

static void add_burst(plan_t *plan, const activity_t *activity)
{
    const size_t count = plan->burst_count++;

    if (0 == (count & (count - 1))) {
        plan->bursts =
            log_must_have(reallocarray(plan->bursts, 2 * count + 1, sizeof *plan->bursts));
    }
    plan->bursts[count] = (keyed_burst_t){activity->key, activity->burst};
}

static int by_key_and_beginning(const void *one, const void *other)
{
    const int order = compare_keys(one, other);
    const int64_t first = ((const keyed_burst_t *) one)->burst.began;
    const int64_t second = ((const keyed_burst_t *) other)->burst.began;

    return 0 != order ? order : (first > second) - (first < second);
}

size_t plan_bursts_of(const plan_t *plan, inode_t inode, const keyed_burst_t **first)
{
    const XXH128_hash_t key = key_of_inode(inode);
    const keyed_burst_t *end =
        0 == plan->burst_count
            ? NULL
            : bsearch(&key, plan->bursts, plan->burst_count, sizeof *end, compare_keys);

    *first = end;
    if (NULL == end) {
        return 0;
    }
    while (*first > plan->bursts && 0 == compare_keys(*first - 1, &key)) {
        --*first;
    }
    while (end < plan->bursts + plan->burst_count && 0 == compare_keys(end, &key)) {
        end++;
    }
    return (size_t) (end - *first);
}

static void add_activities(plan_t *plan, FILE *file)
{
    for (activity_t one; 1 == fread(&one, sizeof one, 1, file);) {
        if (0 != one.burst.began) {
            add_burst(plan, &one);
        }
        if (0 != one.changed_at) {
            plan->activities =
                log_must_have(reallocarray(plan->activities, plan->activity_count + 1, sizeof one));
            plan->activities[plan->activity_count++] = one;
        }
    }
}

static int by_key_and_rank(const void *one, const void *other)
{
    const int order = compare_keys(one, other);
    return 0 != order ? order
                      : ((const activity_t *) one)->rank - ((const activity_t *) other)->rank;
}

/* What a worker left unfinished is over once its rank has gone on with the file: after a restart,
 * or in a later interval, which notes a lasting mapping anew. */
static void end_spells(activity_t *first, const activity_t *end)
{
    int64_t changed_at = 0;
    int64_t mapped_at = 0;

    for (const activity_t *one = first; one < end; one++) {
        changed_at = most_of(changed_at, one->changed_at);
        mapped_at = most_of(mapped_at, SPELL_NONE == one->mapping ? 0 : one->changed_at);
    }
    for (activity_t *one = first; one < end; one++) {
        if (SPELL_LASTS == one->call && one->changed_at < changed_at) {
            one->call = SPELL_ENDED;
        }
        if (SPELL_LASTS == one->mapping && one->changed_at < mapped_at) {
            one->mapping = SPELL_ENDED;
        }
    }
}

static void join_activities(plan_t *plan)
{
    activity_t *all = plan->activities;
    const size_t count = plan->activity_count;
    size_t last = 0;

    if (0 == count) {
        return;
    }
    qsort(all, count, sizeof *all, by_key_and_rank);
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end == count || 0 != by_key_and_rank(&all[first], &all[end])) {
            end_spells(&all[first], &all[end]);
            first = end;
        }
    }
    for (size_t i = 1; i < count; i++) {
        if (0 == compare_keys(&all[last], &all[i])) {
            activity_add(&all[last], &all[i]);
        } else {
            all[++last] = all[i];
        }
    }
    plan->activity_count = last + 1;
}

activity_t plan_activity_of(const plan_t *plan, XXH128_hash_t key)
{
    const activity_t *found =
        0 == plan->activity_count
            ? NULL
            : bsearch(&key, plan->activities, plan->activity_count, sizeof *found, compare_keys);

    return NULL == found ? no_activity(key) : *found;
}

bool plan_has_written(const plan_t *plan, inode_t inode)
{
    const activity_t activity = plan_activity_of(plan, key_of_inode(inode));
    return activity.has_rewritten || activity.appended + activity.appending > 0;
}

/* In a copy of the log directory, it is a link no longer. */
char *plan_find_held(const plan_t *plan, const item_t *item)
{
    for (size_t i = 0; NULL != item->links && i < plan->journal_count; i++) {
        char *path = keyed_path(plan->journals[i], LINK_PREFIX, key_of_inode(item->inode));
        const struct stat status = plan_status_of(plan, path);
        if (is_same_inode(item->inode, inode_at(AT_FDCWD, path, &status))) {
            return path;
        }
        free(path);
    }
    return NULL;
}

static int by_inode(const void *one, const void *other)
{
    return memcmp(&((const item_t *) one)->inode, &((const item_t *) other)->inode,
                  sizeof(inode_t));
}

static int by_inode_and_age(const void *first, const void *second)
{
    const item_t *one = first;
    const item_t *other = second;
    const int order = by_inode(one, other);

    return 0 != order ? order : (one->kept_at > other->kept_at) - (one->kept_at < other->kept_at);
}

const item_t *plan_find_file(const plan_t *plan, inode_t inode)
{
    return bsearch(&(item_t){.inode = inode}, plan->files, plan->file_count, sizeof(item_t),
                   by_inode);
}

/* What was kept under a later name may have been changed under an earlier one. */
static void join_links_of_file(const plan_t *plan, item_t *links, size_t count)
{
    activity_t all = no_activity(links->activity.key);
    bool is_linked = false;

    for (size_t i = 0; i < count; i++) {
        activity_add(&all, &links[i].activity);
        /* The others may have gone by the time that the last name is kept. */
        is_linked |= links[i].names > 1;
    }
    for (size_t i = 0; is_linked && i < count; i++) {
        item_t *item = plan_find(plan, links[i].activity.key);
        all.key = item->activity.key;
        item->activity = all;
        item->mode = links->mode;
        item->size = links->size;
        item->modified = links->modified;
        item->links = links[i].links = links;
        item->link_count = count;
    }
}

static void join_links(plan_t *plan)
{
    item_t *files = plan->files = log_must_have(calloc(plan->count + 1, sizeof *files));

    for (size_t i = 0; i < plan->count; i++) {
        if (S_ISREG(plan->items[i].mode)) {
            files[plan->file_count++] = plan->items[i];
        }
    }
    qsort(files, plan->file_count, sizeof *files, by_inode_and_age);
    for (size_t first = 0, end = 1; end <= plan->file_count; end++) {
        if (end == plan->file_count || 0 != by_inode(&files[first], &files[end])) {
            join_links_of_file(plan, &files[first], end - first);
            first = end;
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

static bool load(plan_t *plan, log_error_t *error)
{
    plan->ended_at = INT64_MAX;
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
    join_activities(plan);
    if (plan->burst_count > 0) {
        qsort(plan->bursts, plan->burst_count, sizeof *plan->bursts, by_key_and_beginning);
    }
    for (item_t *item = plan->items; item < plan->items + plan->count; item++) {
        item->activity = plan_activity_of(plan, item->activity.key);
    }
    join_links(plan);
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

bool plan_open_lost_job(plan_t *plan, const char *directory, undo_interval_t since,
                        log_error_t *error)
{
    const bool is_open = plan_open(plan, directory, since, error);
    char *path = log_format(ALIVE_PATH, directory);
    struct stat alive;

    if (0 == stat(path, &alive)) {
        alive.st_mtim.tv_sec += LAST_BREATH_SECONDS;
        plan->ended_at = reprise_nanoseconds(alive.st_mtim);
    }
    free(path);
    return is_open;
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
    free(plan->files);
    free(plan->activities);
    free(plan->bursts);
    free((void *) plan->journals);
}

/* Of the blocks that one journal has under the file's names, the oldest. */
static int open_block_in(const char *journal, const item_t *names, size_t count, int64_t block)
{
    int64_t oldest = INT64_MAX;
    int fd = -1;

    for (const item_t *name = names; name < names + count; name++) {
        char *entry = entry_path(journal, name->activity.key);
        char *path = log_format("%s.%ld", entry, block);
        const int other = open(path, O_RDONLY | O_CLOEXEC);
        block_header_t header = {INT64_MAX};
        (void) (other >= 0 && count > 1 && read(other, &header, sizeof header));
        const bool is_older = fd < 0 || header.kept_at < oldest;
        const int loser = is_older ? fd : other;
        if (is_older) {
            oldest = header.kept_at;
            fd = other;
        }
        (void) (loser >= 0 && close(loser));
        free(path);
        free(entry);
    }
    return fd;
}

int plan_open_block(const plan_t *plan, const item_t *item, int64_t block)
{
    int fd = -1;

    for (size_t i = 0; i < plan->journal_count && fd < 0; i++) {
        fd = NULL == item->links
                 ? open_block_in(plan->journals[i], item, 1, block)
                 : open_block_in(plan->journals[i], item->links, item->link_count, block);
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
