/* Carries out a plan. Doing so again after an interruption gives the same files. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/copy.h"
#include "lib/base/times.h"
#include "lib/base/tree.h"
#include "lib/log/file.h"
#include "lib/undo/plan.h"

/* Up to this size a file is set aside whole, and beyond it only the parts that are changed. */
enum { LARGEST_WHOLE = 16 << 20 };

typedef struct {
    char *path;
    size_t count;
    const char *example; /* one of those files */
} place_t;

typedef struct {
    place_t ours, doubtful;
} aside_t;

/* A directory comes before what is in it. */
static int by_path(const void *one, const void *other)
{
    return strcmp(((const item_t *) one)->path, ((const item_t *) other)->path);
}

/* The caller frees it. */
static char *make_way_aside(aside_t *aside, const item_t *item, const char *suffix)
{
    place_t *place = item->is_doubtful ? &aside->doubtful : &aside->ours;
    char *path = log_format("%s%s%s", place->path, item->path, suffix);
    char *slash = strrchr(path, '/');

    *slash = '\0';
    log_directory_create(path);
    *slash = '/';
    place->count++;
    place->example = item->path;
    return path;
}

static int64_t kept_blocks(const plan_t *plan, const item_t *item)
{
    int64_t count = 0;

    for (int64_t block = 0; block < block_count(item->size); block++) {
        count += plan_has_block(plan, item, block);
    }
    return count;
}

/* Whether putting the block back would overwrite other bytes than its own. */
static bool block_differs(const plan_t *plan, const item_t *item, int fd, int64_t block)
{
    const int old = plan_open_block(plan, item, block);

    if (old < 0) {
        return false;
    }
    char *bytes = log_must_have(calloc(2, BLOCK));
    const ssize_t length = pread(fd, bytes, BLOCK, block * BLOCK);
    const bool is_same = length >= 0 &&
                         pread(old, bytes + BLOCK, BLOCK, sizeof(block_header_t)) >= length &&
                         0 == memcmp(bytes, bytes + BLOCK, (size_t) length);
    free(bytes);
    (void) close(old);
    return !is_same;
}

/* All of a mapped file is in the journal, whatever was stored into it. */
static bool would_lose_bytes(const plan_t *plan, const item_t *item, const char *path, int64_t size)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool differs = size > item->size;

    for (int64_t block = 0; !differs && block < block_count(size); block++) {
        differs = block_differs(plan, item, fd, block);
    }
    (void) close(fd);
    return differs;
}

static bool copy_aside(const plan_t *plan, const item_t *item, const char *path, const char *aside,
                       bool is_whole)
{
    const int from = open(path, O_RDONLY | O_CLOEXEC);
    const int to = open(aside, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const int64_t start = is_whole ? 0 : item->size;
    bool is_copied = reprise_copy_bytes(from, start, to, start, INT64_MAX);

    for (int64_t block = 0; is_copied && block < block_count(start); block++) {
        is_copied = !block_differs(plan, item, from, block) ||
                    reprise_copy_bytes(from, block * BLOCK, to, block * BLOCK, BLOCK);
    }
    /* It may be the only copy of someone's work. */
    if (is_copied && item->is_doubtful) {
        (void) (0 == fdatasync(to) && log_sync_name(aside));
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
static bool can_stay(const plan_t *plan, const item_t *item, const struct stat *now)
{
    if ((now->st_mode & S_IFMT) != (item->mode & S_IFMT)) {
        return false;
    }
    if (!S_ISREG(item->mode)) {
        return !S_ISLNK(item->mode) || has_link_target(item);
    }
    /* Replacing a file keeps all its blocks. So without those, this is the same file, though an
     * earlier rollback or a move to another disk has made it anew. */
    return now->st_ino == item->inode.number || kept_blocks(plan, item) < block_count(item->size);
}

static bool is_untouched(const item_t *item, const struct stat *now)
{
    return now->st_size == item->size && 0 == item->activity.has_rewritten;
}

/* Sets aside what a file loses by going back in place. */
static bool save_changes(const plan_t *plan, const item_t *item, const char *path, aside_t *aside)
{
    const int64_t size = plan_status_of(plan, path).st_size;

    if (!would_lose_bytes(plan, item, path, size)) {
        return true;
    }
    char *copy = make_way_aside(aside, item, path == item->path ? "" : ".reprise-unlinked");
    const bool is_done = copy_aside(plan, item, path, copy, size <= LARGEST_WHOLE);
    free(copy);
    return is_done;
}

static bool save_held(const plan_t *plan, const item_t *item, aside_t *aside)
{
    char *held = is_first_link(item) ? plan_find_held(plan, item) : NULL;
    const bool is_done = NULL == held || save_changes(plan, item, held, aside);

    free(held);
    return is_done;
}

/* A name for the file while all its own are taken, in the directory that ends at that slash of its
 * oldest. The caller frees it. */
static char *spare_name(const item_t *links, const char *slash)
{
    return log_format("%.*s/.reprise-%016lx", (int) (slash - links->path), links->path,
                      links->activity.key.low64);
}

static const char *slash_before(const char *path, const char *end)
{
    return memrchr(path, '/', (size_t) (end - path));
}

/* The job may have removed the directory, or put a symbolic link in its place. */
static bool give_spare_name(const item_t *links, const char *path)
{
    const char *slash = strchr(links->path, '\0');
    bool is_given = false;

    while (!is_given && NULL != (slash = slash_before(links->path, slash))) {
        char *spare = spare_name(links, slash);
        char real[PATH_MAX];
        is_given = 0 == link(path, spare) || EEXIST == errno;
        if (is_given && (NULL == realpath(spare, real) || 0 != strcmp(real, spare))) {
            (void) unlink(spare);
            is_given = false;
        }
        free(spare);
    }
    return is_given;
}

/* A file that the job has renamed may have links that the plan lacks, so a copy will not do. */
static bool hold_if_linked(const plan_t *plan, const item_t *item)
{
    const item_t *file = plan_find_file(plan, item->present);

    return NULL == file || NULL == file->links || give_spare_name(file->links, item->path) ||
           !plan_has_written(plan, item->present);
}

/* Sets aside what will be lost, and frees the name unless its file can stay. */
static bool clear(const plan_t *plan, const item_t *item, aside_t *aside)
{
    const struct stat now = plan_status_of(plan, item->path);
    const bool stays = can_stay(plan, item, &now);

    if (0 == now.st_mode || plan->is_own || plan_lacks_bytes(plan, item, &now)) {
        return true;
    }
    if (stays) {
        return !S_ISREG(now.st_mode) || is_untouched(item, &now) ||
               save_changes(plan, item, item->path, aside);
    }
    /* One that is not empty is someone else's too, and the user has said to go on. */
    if (S_ISDIR(now.st_mode)) {
        return 0 == rmdir(item->path) || (ENOTEMPTY == errno && 0 == item->mode);
    }
    if (S_ISREG(now.st_mode) && now.st_nlink > 1 && !hold_if_linked(plan, item)) {
        return false;
    }
    char *copy = make_way_aside(aside, item, "");
    /* Another link to it may be put back in place. */
    const bool is_done =
        (1 == now.st_nlink && 0 == rename(item->path, copy)) ||
        ((!S_ISREG(now.st_mode) || copy_aside(plan, item, item->path, copy, true)) &&
         0 == unlink(item->path));
    free(copy);
    return is_done;
}

/* Whatever has one of the file's other names by now is that file. */
static void link_again(const plan_t *plan, const item_t *item)
{
    const char *oldest = item->links->path;
    char *held = plan_find_held(plan, item);

    (void) (NULL != held && link(held, item->path));
    free(held);
    for (const char *slash = strrchr(oldest, '/'); NULL != slash;
         slash = slash_before(oldest, slash)) {
        char *spare = spare_name(item->links, slash);
        (void) !link(spare, item->path);
        (void) unlink(spare);
        free(spare);
    }
    for (size_t i = 0; i < item->link_count; i++) {
        if (0 == link(item->links[i].path, item->path) || EEXIST == errno) {
            return;
        }
    }
}

/* A link whose target is the time that the file's present one stands for. It goes with what is set
 * aside. */
static char *time_note_path(const char *directory, ino_t inode, int64_t time)
{
    return log_format(UNDO_DIRECTORY "/" ASIDE_PREFIX "time-%" PRIu64 "-%" PRId64, directory,
                      (uint64_t) inode, time);
}

bool undo_has_time(const char *directory, const struct stat *status, int64_t wanted)
{
    int64_t time = reprise_nanoseconds(status->st_mtim);

    for (int64_t later = INT64_MAX; wanted < time && time < later;) {
        char old[24] = "";
        char *note = time_note_path(directory, status->st_ino, time);
        later = time;
        time = readlink(note, old, sizeof old - 1) > 0 ? strtoll(old, NULL, 10) : time;
        free(note);
    }
    return wanted == time;
}

static void note_old_time(const char *directory, const item_t *item)
{
    struct stat now;

    if (0 != stat(item->path, &now)) {
        return;
    }
    char *note = time_note_path(directory, now.st_ino, reprise_nanoseconds(now.st_mtim));
    char *old = log_format("%" PRId64, reprise_nanoseconds(item->modified));
    (void) !symlink(old, note);
    free(old);
    free(note);
}

static bool restore_file(const plan_t *plan, const item_t *item, const char *directory)
{
    if (NULL != item->links) {
        link_again(plan, item);
    }
    const struct stat now = plan_status_of(plan, item->path);

    /* The user has said to go on without the lost bytes, and zeros must not pass for them. */
    if ((0 != now.st_mode && is_untouched(item, &now)) || plan_lacks_bytes(plan, item, &now)) {
        return true;
    }
    (void) chmod(item->path, S_IRUSR | S_IWUSR | now.st_mode);
    const int fd = open(item->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool is_done = fd >= 0;

    for (int64_t block = 0; is_done && block < block_count(item->size); block++) {
        const int old = plan_open_block(plan, item, block);
        is_done =
            old < 0 || reprise_copy_bytes(old, sizeof(block_header_t), fd, block * BLOCK, BLOCK);
        (void) close(old);
    }
    /* A later journal's last block may be longer. */
    is_done = is_done && 0 == ftruncate(fd, item->size);
    const bool has_time =
        0 == futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, item->modified});
    is_done = 0 == close(fd) && is_done;
    if (is_done && !has_time) {
        note_old_time(directory, item);
    }
    return is_done;
}

static bool restore(const plan_t *plan, const item_t *item, const char *directory)
{
    if (S_ISREG(item->mode)) {
        return restore_file(plan, item, directory);
    }
    if (0 == item->mode || 0 != plan_status_of(plan, item->path).st_mode) {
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
        strerror(errno), plan->journals[0]);
}

static bool carry_out(plan_t *plan, const char *directory, aside_t *aside, log_error_t *error)
{
    if (plan->count > 0) {
        qsort(plan->items, plan->count, sizeof *plan->items, by_path);
    }
    for (size_t i = plan->count; i-- > 0;) {
        if (!save_held(plan, &plan->items[i], aside) || !clear(plan, &plan->items[i], aside)) {
            return refuse(plan, &plan->items[i], error);
        }
    }
    for (size_t i = 0; i < plan->count; i++) {
        if (!restore(plan, &plan->items[i], directory)) {
            return refuse(plan, &plan->items[i], error);
        }
    }
    for (size_t i = plan->count; i-- > 0;) {
        const item_t *item = &plan->items[i];
        if (0 != item->mode && !S_ISLNK(item->mode) &&
            item->mode != plan_status_of(plan, item->path).st_mode) {
            (void) chmod(item->path, item->mode & ~S_IFMT);
        }
    }
    return true;
}

static void sync_files(const plan_t *plan)
{
    for (const item_t *item = plan->items; item < plan->items + plan->count; item++) {
        if (S_ISREG(item->mode)) {
            (void) log_sync(item->path);
        }
        (void) log_sync_name(item->path);
    }
}

/* A later journal without those before it would take the files forward again. */
static void remove_journals(const plan_t *plan, bool syncs)
{
    for (size_t i = plan->journal_count; i-- > 0;) {
        (void) reprise_remove_tree(plan->journals[i]);
        (void) (syncs && log_sync_name(plan->journals[i]));
    }
}

static char *place_path(const char *directory, const char *prefix, struct timespec time)
{
    return log_format(UNDO_DIRECTORY "/%s%ld.%09ld", directory, prefix, (long) time.tv_sec,
                      time.tv_nsec);
}

static void report(const aside_t *aside)
{
    const place_t *ours = &aside->ours;
    const place_t *doubtful = &aside->doubtful;

    if (ours->count > 0) {
        (void) dprintf(STDERR_FILENO,
                       "reprise: what was written to %zu file%s since the checkpoint is set aside "
                       "in %s until the job has finished.\n",
                       ours->count, 1 == ours->count ? "" : "s", ours->path);
    }
    if (doubtful->count > 0) {
        (void) dprintf(STDERR_FILENO,
                       "reprise: what was written to %s%s since the checkpoint may not all be the "
                       "job's, so it is set aside in %s until you delete it.\n",
                       doubtful->example, 1 == doubtful->count ? "" : " and others",
                       doubtful->path);
    }
}

static bool take_back(plan_t *plan, const char *directory, bool syncs, log_error_t *error)
{
    struct timespec now = {0};

    (void) clock_gettime(CLOCK_REALTIME, &now);
    aside_t aside = {.ours.path = place_path(directory, ASIDE_PREFIX, now),
                     .doubtful.path = place_path(directory, KEPT_PREFIX, now)};
    const bool is_done = carry_out(plan, directory, &aside, error);

    if (is_done && syncs) {
        sync_files(plan);
    }
    if (is_done) {
        remove_journals(plan, syncs);
    }
    report(&aside);
    free(aside.ours.path);
    free(aside.doubtful.path);
    return is_done;
}

/* False if another process is at it. */
static bool mark_in_use(const char *path, bool syncs)
{
    const bool is_marked = 0 == mkdir(path, S_IRWXU);

    (void) (is_marked && syncs && log_sync_name(path));
    return is_marked;
}

bool undo_roll_back(const char *directory, unsigned checkpoint, bool syncs, log_error_t *error)
{
    char *in_use = log_format(IN_USE_PATH, directory);
    plan_t plan;
    bool is_done = true;

    if (mark_in_use(in_use, syncs)) {
        is_done = plan_open(&plan, directory, (undo_interval_t){.checkpoint = checkpoint}, error);
        if (is_done) {
            plan_mark_doubts(&plan);
            is_done = take_back(&plan, directory, syncs, error);
        }
        plan_close(&plan);
        (void) (is_done && rmdir(in_use));
    } else if (EEXIST != errno && ENOENT != errno) {
        is_done = log_refuse_unreadable(error, in_use);
    }
    free(in_use);
    return is_done;
}

bool undo_roll_back_lost_job(const char *directory, undo_interval_t since, log_error_t *error)
{
    char *in_use = log_format(IN_USE_PATH, directory);
    plan_t plan;
    bool is_done = plan_open_lost_job(&plan, directory, since, error);

    if (is_done) {
        plan_mark_doubts(&plan);
    }
    for (item_t *item = plan.items; item < plan.items + plan.count; item++) {
        item->activity.has_rewritten |= S_ISREG(item->mode) && kept_blocks(&plan, item) > 0;
    }
    tidy_own_journals(directory);
    (void) mark_in_use(in_use, true);
    is_done = is_done && take_back(&plan, directory, true, error);
    (void) (is_done && rmdir(in_use));
    plan_close(&plan);
    free(in_use);
    return is_done;
}

bool undo_roll_back_own(const char *directory, unsigned checkpoint, int rank, log_error_t *error)
{
    plan_t plan;
    const bool is_done = plan_open_own(&plan, directory, checkpoint, rank, error) &&
                         take_back(&plan, directory, false, error);

    plan_close(&plan);
    return is_done;
}
