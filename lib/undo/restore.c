#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/file.h"
#include "lib/undo/journal.h"

/* Up to this size a file is set aside whole, and beyond it only the parts that are changed. */
enum { LARGEST_WHOLE = 16 << 20 };

typedef struct {
    activity_t activity; /* of all ranks together; its key comes first, for searching */
    char *path, *target;
    uint32_t mode;
    int64_t size;
    uint64_t inode;
    struct timespec modified;
} item_t;

typedef struct {
    char *journal;
    char *aside;
    bool is_own;
    item_t *items;
    size_t count;
    size_t aside_count;
} plan_t;

static int by_key(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(XXH128_hash_t));
}

/* A directory comes before what is in it. */
static int by_path(const void *one, const void *other)
{
    return strcmp(((const item_t *) one)->path, ((const item_t *) other)->path);
}

static item_t *find_item(const plan_t *plan, XXH128_hash_t key)
{
    return 0 == plan->count ? NULL
                            : bsearch(&key, plan->items, plan->count, sizeof(item_t), by_key);
}

static bool add_item(plan_t *plan, const char *path, log_error_t *error)
{
    entry_t entry;

    if (!entry_read(path, &entry)) {
        return log_refuse_unreadable(error, path);
    }
    plan->items[plan->count++] = (item_t){.activity.key = key_of(entry.texts),
                                          .path = log_format("%s", entry.texts),
                                          .target = log_format("%s", strchr(entry.texts, '\0') + 1),
                                          .mode = entry.mode,
                                          .size = entry.size,
                                          .inode = entry.inode,
                                          .modified = entry.modified};
    return true;
}

static void add_activities(const plan_t *plan, const char *path)
{
    FILE *file = fopen(path, "re");

    for (activity_t one; NULL != file && 1 == fread(&one, sizeof one, 1, file);) {
        item_t *item = find_item(plan, one.key);
        if (NULL != item) {
            activity_t *all = &item->activity;
            all->changed_at = one.changed_at > all->changed_at ? one.changed_at : all->changed_at;
            all->appended += one.appended;
            all->appending += one.appending;
            all->has_rewritten |= one.has_rewritten;
        }
    }
    if (NULL != file) {
        (void) fclose(file);
    }
}

/* Leaves the items in the order of their keys. */
static bool load(plan_t *plan, log_error_t *error)
{
    struct dirent **names = NULL;
    const int count = scandir(plan->journal, &names, NULL, NULL);
    bool is_sound = count >= 0 || ENOENT == errno || log_refuse_unreadable(error, plan->journal);

    plan->items = log_must_have(calloc(count < 0 ? 1 : (size_t) count, sizeof *plan->items));
    for (int i = 0; i < count && is_sound; i++) {
        const char *name = names[i]->d_name;
        if (KEY_DIGITS == strspn(name, "0123456789abcdef") && '\0' == name[KEY_DIGITS]) {
            char *path = log_format("%s/%s", plan->journal, name);
            is_sound = add_item(plan, path, error);
            free(path);
        }
    }
    qsort(plan->items, plan->count, sizeof *plan->items, by_key);
    for (int i = 0; i < count; i++) {
        if (reprise_starts_with(names[i]->d_name, ACTIVITY_PREFIX)) {
            char *path = log_format("%s/%s", plan->journal, names[i]->d_name);
            add_activities(plan, path);
            free(path);
        }
        free(names[i]);
    }
    free((void *) names);
    return is_sound;
}

static void unload(const plan_t *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->items[i].path);
        free(plan->items[i].target);
    }
    free(plan->items);
    free(plan->journal);
    free(plan->aside);
}

/* All zeros if there is no such name. */
static struct stat status_of(const plan_t *plan, const char *path)
{
    struct stat status = {0};
    (void) fstatat(AT_FDCWD, path, &status, plan->is_own ? 0 : AT_SYMLINK_NOFOLLOW);
    return status;
}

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
                   NULL != find_item(plan, key_of(inner));
        free(inner);
    }
    if (NULL != directory) {
        (void) closedir(directory);
    }
    return is_ours;
}

static bool is_as_we_left_it(const plan_t *plan, const item_t *item)
{
    const activity_t *ours = &item->activity;
    const struct stat now = status_of(plan, item->path);

    if (S_ISDIR(now.st_mode)) {
        return S_ISDIR(item->mode) || holds_only_ours(plan, item->path);
    }
    if (!S_ISREG(now.st_mode)) {
        return true;
    }
    if (0 == ours->has_rewritten) {
        const int64_t more = now.st_size - (S_ISREG(item->mode) ? item->size : 0) - ours->appended;
        return more >= 0 && more <= ours->appending;
    }
    return now.st_mtim.tv_sec * 1000000000 + now.st_mtim.tv_nsec - slack_of(item->path) <=
               ours->changed_at ||
           /* The program may have set the time itself. */
           now.st_ctim.tv_sec * 1000000000 + now.st_ctim.tv_nsec - slack_of(item->path) <=
               ours->changed_at;
}

bool undo_check(const char *directory, unsigned checkpoint, log_error_t *error)
{
    plan_t plan = {.journal = journal_path(directory, checkpoint, UNDO_SHARED)};
    bool is_safe = load(&plan, error);

    for (size_t i = 0; is_safe && i < plan.count; i++) {
        is_safe =
            is_as_we_left_it(&plan, &plan.items[i]) ||
            log_refuse(error, LOG_DAMAGED, "someone else has changed %s since the checkpoint.",
                       plan.items[i].path);
    }
    unload(&plan);
    return is_safe;
}

/* The caller frees it. */
static char *make_way_aside(plan_t *plan, const item_t *item)
{
    char *path = log_format("%s%s", plan->aside, item->path);
    char *slash = strrchr(path, '/');

    *slash = '\0';
    log_directory_create(path);
    *slash = '/';
    plan->aside_count++;
    return path;
}

static int open_block(const plan_t *plan, const item_t *item, int64_t block)
{
    char *entry = entry_path(plan->journal, item->activity.key);
    char *path = log_format("%s.%ld", entry, block);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);

    free(path);
    free(entry);
    return fd;
}

static bool has_block(const plan_t *plan, const item_t *item, int64_t block)
{
    const int fd = open_block(plan, item, block);
    return fd >= 0 && 0 == close(fd);
}

static bool copy_aside(const plan_t *plan, const item_t *item, const char *aside, bool is_whole)
{
    const int from = open(item->path, O_RDONLY | O_CLOEXEC);
    const int to = open(aside, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const int64_t start = is_whole ? 0 : item->size;
    bool is_copied = journal_copy(from, start, to, start, INT64_MAX);

    for (int64_t block = 0; is_copied && block < block_count(start); block++) {
        is_copied = !has_block(plan, item, block) ||
                    journal_copy(from, block * BLOCK, to, block * BLOCK, BLOCK);
    }
    const int cause = errno;
    (void) close(from);
    if (0 != close(to)) {
        return false;
    }
    errno = cause;
    return is_copied;
}

static bool has_link_target(const item_t *item)
{
    char target[PATH_MAX] = "";
    return readlink(item->path, target, sizeof target - 1) > 0 && 0 == strcmp(target, item->target);
}

/* Whether what has the name now can be made into what had it then. */
static bool can_stay(const item_t *item, const struct stat *now)
{
    if ((now->st_mode & S_IFMT) != (item->mode & S_IFMT)) {
        return false;
    }
    return S_ISLNK(item->mode) ? has_link_target(item)
                               : !S_ISREG(item->mode) || now->st_ino == item->inode;
}

static bool is_untouched(const item_t *item, const struct stat *now)
{
    return now->st_size == item->size && 0 == item->activity.has_rewritten;
}

/* Sets aside what will be lost, and frees the name unless its file can stay. */
static bool clear(plan_t *plan, const item_t *item)
{
    const struct stat now = status_of(plan, item->path);
    const bool stays = can_stay(item, &now);

    if (0 == now.st_mode || plan->is_own ||
        (stays && (!S_ISREG(now.st_mode) || is_untouched(item, &now)))) {
        return true;
    }
    /* One that is not empty is someone else's too, and the user has said to go on. */
    if (S_ISDIR(now.st_mode)) {
        return 0 == rmdir(item->path) || (ENOTEMPTY == errno && 0 == item->mode);
    }
    char *aside = make_way_aside(plan, item);
    /* Another link to it may be put back in place. */
    const bool is_moved = !stays && 1 == now.st_nlink && 0 == rename(item->path, aside);
    const bool is_done =
        is_moved || ((!S_ISREG(now.st_mode) ||
                      copy_aside(plan, item, aside, !stays || now.st_size <= LARGEST_WHOLE)) &&
                     (stays || 0 == unlink(item->path)));
    free(aside);
    return is_done;
}

static bool restore_file(const plan_t *plan, const item_t *item)
{
    const struct stat now = status_of(plan, item->path);

    if (0 != now.st_mode && is_untouched(item, &now)) {
        return true;
    }
    (void) chmod(item->path, S_IRUSR | S_IWUSR | now.st_mode);
    const int fd = open(item->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool is_done = fd >= 0 && 0 == ftruncate(fd, item->size);

    for (int64_t block = 0; is_done && block < block_count(item->size); block++) {
        const int old = open_block(plan, item, block);
        /* A file that is made anew needs them all. */
        is_done = old < 0 ? 0 != now.st_mode : journal_copy(old, 0, fd, block * BLOCK, BLOCK);
        (void) close(old);
    }
    (void) futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, item->modified});
    return 0 == close(fd) && is_done;
}

static bool restore(const plan_t *plan, const item_t *item)
{
    if (S_ISREG(item->mode)) {
        return restore_file(plan, item);
    }
    if (0 == item->mode || 0 != status_of(plan, item->path).st_mode) {
        return true;
    }
    if (S_ISLNK(item->mode)) {
        return 0 == symlink(item->target, item->path);
    }
    return 0 ==
           (S_ISDIR(item->mode) ? mkdir(item->path, S_IRWXU) : mknod(item->path, item->mode, 0));
}

static bool refuse(const plan_t *plan, const item_t *item, log_error_t *error)
{
    return log_refuse(
        error, LOG_UNREADABLE,
        "cannot put %s back as it was at the checkpoint: %s. Its old bytes are in %s.", item->path,
        strerror(errno), plan->journal);
}

static bool carry_out(plan_t *plan, log_error_t *error)
{
    if (!load(plan, error)) {
        return false;
    }
    qsort(plan->items, plan->count, sizeof *plan->items, by_path);
    for (size_t i = plan->count; i-- > 0;) {
        if (!clear(plan, &plan->items[i])) {
            return refuse(plan, &plan->items[i], error);
        }
    }
    for (size_t i = 0; i < plan->count; i++) {
        if (!restore(plan, &plan->items[i])) {
            return refuse(plan, &plan->items[i], error);
        }
    }
    for (size_t i = plan->count; i-- > 0;) {
        const item_t *item = &plan->items[i];
        if (0 != item->mode && !S_ISLNK(item->mode) &&
            item->mode != status_of(plan, item->path).st_mode) {
            (void) chmod(item->path, item->mode & ~S_IFMT);
        }
    }
    (void) reprise_remove_tree(plan->journal);
    return true;
}

bool undo_roll_back(const char *directory, unsigned checkpoint, unsigned attempt,
                    log_error_t *error)
{
    char *shared = journal_path(directory, checkpoint, UNDO_SHARED);
    plan_t plan = {.journal = log_format("%s.in-use-%u", shared, attempt),
                   .aside = log_format(UNDO_DIRECTORY "/set-aside-%ld-%u", directory,
                                       (long) time(NULL), attempt)};
    const bool is_done = 0 == rename(shared, plan.journal)
                             ? carry_out(&plan, error)
                             : ENOENT == errno || log_refuse_unreadable(error, shared);

    if (plan.aside_count > 0) {
        (void) dprintf(STDERR_FILENO,
                       "reprise: what the job had written to %zu file%s since checkpoint %u is set "
                       "aside in %s until it has finished.\n",
                       plan.aside_count, 1 == plan.aside_count ? "" : "s", checkpoint, plan.aside);
    }
    unload(&plan);
    free(shared);
    return is_done;
}

bool undo_roll_back_own(const char *directory, unsigned checkpoint, int rank, log_error_t *error)
{
    plan_t plan = {.journal = journal_path(directory, checkpoint, rank), .is_own = true};
    const bool is_done = carry_out(&plan, error);

    unload(&plan);
    return is_done;
}

void undo_discard(const char *directory, unsigned below)
{
    char *all = log_format(UNDO_DIRECTORY, directory);
    DIR *journals = opendir(all);

    for (const struct dirent *entry; NULL != journals && NULL != (entry = readdir(journals));) {
        char *end = NULL;
        const unsigned long checkpoint = strtoul(entry->d_name, &end, 10);
        const bool is_journal = end != entry->d_name && ('\0' == *end || '.' == *end);
        if ((is_journal && checkpoint < below) ||
            (UINT_MAX == below && reprise_starts_with(entry->d_name, "set-aside-"))) {
            char *path = log_format("%s/%s", all, entry->d_name);
            (void) reprise_remove_tree(path);
            free(path);
        }
    }
    if (NULL != journals) {
        (void) closedir(journals);
    }
    if (UINT_MAX == below) {
        (void) rmdir(all);
    }
    free(all);
}
