#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/copy.h"
#include "lib/base/times.h"
#include "lib/log/file.h"
#include "lib/undo/worker.h"

static undo_journal_t *open_at(char *path, int rank)
{
    undo_journal_t *journal = log_must_have(calloc(1, sizeof *journal));

    journal->path = path;
    journal->rank = rank;
    (void) !getrandom(&journal->name, sizeof journal->name, 0);
    return journal;
}

undo_journal_t *undo_open(const char *directory, undo_interval_t interval,
                          const undo_interval_t *on_disk, int rank)
{
    undo_journal_t *journal = open_at(journal_path(directory, interval), rank);

    journal->on_disk = NULL == on_disk ? NULL : journal_path(directory, *on_disk);
    return journal;
}

undo_journal_t *undo_open_own(const char *directory, unsigned checkpoint, int rank)
{
    undo_journal_t *journal = open_at(own_journal_path(directory, checkpoint, rank), rank);

    journal->follows_links = true;
    return journal;
}

static void free_file(void *file)
{
    free(((undo_file_t *) file)->path);
    free(file);
}

void close_sheets(sheet_t *newest)
{
    for (sheet_t *sheet; NULL != (sheet = newest); free(sheet)) {
        newest = sheet->older;
        log_file_unmap(&sheet->file);
    }
}

void undo_close(undo_journal_t *journal)
{
    if (NULL == journal) {
        return;
    }
    close_sheets(journal->sheet);
    close_sheets(journal->history);
    tdestroy(journal->files, free_file);
    free(journal->on_disk);
    free(journal->path);
    free(journal);
}

static void create_directory(const undo_journal_t *journal)
{
    log_directory_create(journal->path);
    if (NULL != journal->on_disk) {
        (void) log_sync_name(journal->path);
    }
}

activity_t *add_to_sheets(undo_journal_t *journal, sheet_t **newest, size_t size, XXH128_hash_t key)
{
    if (NULL == *newest || (*newest)->used == size / sizeof(activity_t)) {
        char *path = log_format("%s/" ACTIVITY_PREFIX "%016lx-%016lx-%u", journal->path,
                                log_boot_id(), journal->name, journal->sheet_count++);
        sheet_t *sheet = log_must_have(malloc(sizeof *sheet));
        create_directory(journal);
        *sheet = (sheet_t){*newest, log_file_create(path, "", 0, size), 0};
        *newest = sheet;
        free(path);
    }
    activity_t *activity = (activity_t *) (void *) (*newest)->file.bytes + (*newest)->used++;
    *activity = no_activity(key);
    activity->rank = journal->rank;
    return activity;
}

static activity_t *add_activity(undo_journal_t *journal, XXH128_hash_t key)
{
    enum { SHEET_SIZE = 32 << 10 };
    return add_to_sheets(journal, &journal->sheet, SHEET_SIZE, key);
}

static _Noreturn void fail(const undo_journal_t *journal, const char *path)
{
    log_stop("cannot keep the old state of %s in %s: %s. Make room there, or choose another "
             "directory with -d.",
             path, journal->path, strerror(errno));
}

static char *draft_path(const undo_journal_t *journal)
{
    return log_format("%s/draft-%016lx", journal->path, journal->name);
}

static int begin_draft(const undo_journal_t *journal)
{
    char *draft = draft_path(journal);
    const int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    free(draft);
    return fd;
}

/* Another rank may have been first, and then what we have read may already be changed. */
static bool publish_draft(const undo_journal_t *journal, int fd, const char *name, bool syncs)
{
    char *draft = draft_path(journal);
    const bool is_written = !syncs || 0 == fdatasync(fd);
    const bool is_there =
        0 == close(fd) && is_written && (0 == link(draft, name) || EEXIST == errno);
    const int cause = errno;

    (void) unlink(draft);
    free(draft);
    errno = cause;
    return is_there;
}

static bool publish_bytes(const undo_journal_t *journal, const char *name, const void *bytes,
                          size_t size, bool syncs)
{
    const int fd = begin_draft(journal);

    errno = fd < 0 ? errno : ENOSPC;
    return fd >= 0 && (ssize_t) size == write(fd, bytes, size) &&
           publish_draft(journal, fd, name, syncs);
}

enum { NO_BLOCK = -1 };

/* A later job needs only the first state that is kept after a checkpoint on disk. */
static bool must_sync(const undo_journal_t *journal, XXH128_hash_t key, int64_t block)
{
    if (NULL == journal->on_disk || 0 == strcmp(journal->on_disk, journal->path)) {
        return NULL != journal->on_disk;
    }
    char *entry = entry_path(journal->on_disk, key);
    const bool is_covered =
        NO_BLOCK == block ? 0 == access(entry, F_OK) : entry_covers_block(entry, block);
    free(entry);
    return !is_covered;
}

static bool write_entry(const undo_journal_t *journal, const char *name, const char *path,
                        bool syncs)
{
    struct stat status = {0};

    (void) fstatat(AT_FDCWD, path, &status, journal->follows_links ? 0 : AT_SYMLINK_NOFOLLOW);
    entry_t entry = {.mode = status.st_mode,
                     .names = S_ISREG(status.st_mode) ? (uint32_t) status.st_nlink : 0,
                     .size = status.st_size,
                     .inode = inode_at(AT_FDCWD, path, &status),
                     .kept_at = reprise_clock(CLOCK_REALTIME),
                     .modified = status.st_mtim};
    char *target = stpncpy(entry.texts, path, PATH_MAX - 1) + 1;
    if (S_ISLNK(status.st_mode)) {
        (void) !readlink(path, target, PATH_MAX - 1);
    }
    return publish_bytes(journal, name, &entry,
                         (size_t) (target + strlen(target) + 1 - (char *) &entry), syncs);
}

static undo_file_t *add_file(undo_journal_t *journal, activity_t *activity, int64_t size)
{
    undo_file_t *file = log_must_have(calloc(1, sizeof *file + (size_t) block_count(size)));

    file->key = activity->key;
    file->journal = journal;
    file->activity = activity;
    file->size = size;
    (void) log_must_have(tsearch(file, &journal->files, compare_keys));
    return file;
}

static undo_file_t *find_file(undo_journal_t *journal, XXH128_hash_t key)
{
    undo_file_t *const *known = (undo_file_t *const *) tfind(&key, &journal->files, compare_keys);
    return NULL == known ? NULL : *known;
}

undo_file_t *keep_inode(undo_journal_t *journal, inode_t inode)
{
    const XXH128_hash_t key = key_of_inode(inode);
    undo_file_t *known = find_file(journal, key);

    return NULL != known ? known : add_file(journal, add_activity(journal, key), 0);
}

undo_file_t *undo_keep_inode(undo_journal_t *journal, int directory, const char *path,
                             const struct stat *status)
{
    undo_file_t *file = keep_inode(journal, inode_at(directory, path, status));

    file->activity->least_size = status->st_size;
    file->activity->most_size = most_of(file->activity->most_size, status->st_size);
    return file;
}

undo_file_t *undo_keep_name(undo_journal_t *journal, const char *path)
{
    const XXH128_hash_t key = key_of(path);
    undo_file_t *known = find_file(journal, key);
    entry_t entry;

    if (NULL != known) {
        return known;
    }
    activity_t *activity = add_activity(journal, key);
    char *name = entry_path(journal->path, key);
    const bool syncs = must_sync(journal, key, NO_BLOCK);
    if (!entry_read(name, &entry) &&
        !(write_entry(journal, name, path, syncs) && entry_read(name, &entry))) {
        fail(journal, path);
    }
    /* A rank that was first may not have got this far. */
    if (syncs && !log_sync_name(name)) {
        fail(journal, path);
    }
    free(name);

    undo_file_t *file = add_file(journal, activity, S_ISREG(entry.mode) ? entry.size : 0);
    file->path = log_format("%s", path);
    if (entry.names > 1) {
        keep_inode(journal, entry.inode)->was_linked = true;
    }
    return file;
}

bool undo_was_linked(const undo_file_t *inode)
{
    return inode->was_linked;
}

static void stamp(activity_t *activity)
{
    struct timespec now = {0};

    (void) clock_gettime(CLOCK_REALTIME_COARSE, &now);
    activity->changed_at = reprise_nanoseconds(now);
}

void undo_note_unlinked(undo_file_t *inode)
{
    inode->activity->has_unlinked = true;
    stamp(inode->activity);
}

static bool note_not_held(const undo_file_t *inode, const char *journal, struct timespec modified)
{
    const bool syncs = NULL != inode->journal->on_disk;
    char *name = keyed_path(journal, UNLINKED_PREFIX, inode->key);

    log_directory_create(journal);
    const bool is_noted = publish_bytes(inode->journal, name, &modified, sizeof modified, syncs) &&
                          (!syncs || log_sync_name(name));
    free(name);
    return is_noted;
}

/* The journal may be on another file system. A later job must then know so, even if a rollback in
 * this one has removed the journal. */
void undo_hold(const undo_file_t *inode, const char *path, const struct stat *status)
{
    const undo_journal_t *journal = inode->journal;
    const char *lasting = NULL != journal->on_disk ? journal->on_disk : journal->path;
    char *name = keyed_path(journal->path, LINK_PREFIX, inode->key);
    const bool is_held = (0 == link(path, name) || EEXIST == errno) &&
                         (NULL == journal->on_disk || log_sync_name(name));

    free(name);
    if (!is_held && !(note_not_held(inode, journal->path, status->st_mtim) &&
                      note_not_held(inode, lasting, status->st_mtim))) {
        fail(journal, path);
    }
}

/* The first block of the range that has yet to be kept, or -1. */
static int64_t find_lacking(const undo_file_t *file, int64_t offset, int64_t length)
{
    if (offset < 0 || offset >= file->size || length <= 0) {
        return -1;
    }
    const int64_t end = length < file->size - offset ? offset + length : file->size;
    for (int64_t block = offset / BLOCK; block < block_count(end); block++) {
        if (!file->is_kept[block]) {
            return block;
        }
    }
    return -1;
}

bool undo_lacks(const undo_file_t *file, int64_t offset, int64_t length)
{
    return find_lacking(file, offset, length) >= 0;
}

static bool copy_block(int source, int64_t offset, int64_t length, int draft)
{
    if (draft < 0 || !reprise_copy_bytes(source, offset, draft, sizeof(block_header_t), length)) {
        return false;
    }
    const block_header_t header = {reprise_clock(CLOCK_REALTIME)};
    return sizeof header == pwrite(draft, &header, sizeof header, 0);
}

static void keep_block(const undo_file_t *file, const char *name, int64_t block, bool syncs)
{
    const int64_t left = file->size - block * BLOCK;
    const int source = open(file->path, O_RDONLY | O_CLOEXEC);
    const int draft = begin_draft(file->journal);
    const bool is_copied = copy_block(source, block * BLOCK, left < BLOCK ? left : BLOCK, draft);

    /* Another rank may have kept the file and removed it meanwhile. */
    if (is_copied ? !publish_draft(file->journal, draft, name, syncs) : 0 != access(name, F_OK)) {
        fail(file->journal, file->path);
    }
    if (!is_copied) {
        (void) publish_draft(file->journal, draft, name, false);
    }
    (void) close(source);
}

void undo_keep_bytes(undo_file_t *file, int64_t offset, int64_t length)
{
    char *entry = entry_path(file->journal->path, file->key);
    bool has_synced = false;

    for (int64_t block; (block = find_lacking(file, offset, length)) >= 0;) {
        char *name = log_format("%s.%ld", entry, block);
        const bool syncs = must_sync(file->journal, file->key, block);
        if (0 != access(name, F_OK)) {
            keep_block(file, name, block, syncs);
        }
        has_synced |= syncs;
        file->is_kept[block] = true;
        free(name);
    }
    if (has_synced && !log_sync_name(entry)) {
        fail(file->journal, file->path);
    }
    free(entry);
}

static int64_t end_of(int64_t offset, int64_t length)
{
    return offset < 0 || length < 0 || length > INT64_MAX - offset ? INT64_MAX : offset + length;
}

void undo_begin_change(undo_file_t *file, undo_change_t change)
{
    activity_t *activity = file->activity;

    file->change = change;
    if (UNDO_RESIZES == change.kind) {
        activity->least_size = 0;
        activity->most_size = INT64_MAX;
    } else if (UNDO_WRITES == change.kind || UNDO_TRUNCATES == change.kind) {
        activity->most_size = most_of(activity->most_size, end_of(change.offset, change.length));
    }
    if (UNDO_TRUNCATES == change.kind) {
        activity->least_size = least_of(activity->least_size, change.offset);
    }
    activity->call = SPELL_LASTS;
    activity->appending = UNDO_APPENDS == change.kind ? change.length : 0;
    activity->has_rewritten |= UNDO_CREATES != change.kind && UNDO_APPENDS != change.kind;
    if (0 == activity->changed_at) {
        stamp(activity);
    }
}

void undo_end_change(undo_file_t *file, int64_t result)
{
    activity_t *activity = file->activity;

    stamp(activity);
    if (0 != activity->burst.began) {
        bursts_extend(file);
    }
    if (UNDO_APPENDS == file->change.kind && result > 0) {
        activity->appended += result;
    } else if (UNDO_WRITES == file->change.kind && result > 0) {
        activity->least_size = most_of(activity->least_size, file->change.offset + result);
    } else if (UNDO_TRUNCATES == file->change.kind && result >= 0) {
        activity->least_size = file->change.offset;
    }
    /* A kill may come between any two stores. */
    atomic_signal_fence(memory_order_release);
    activity->appending = 0;
    activity->call = SPELL_NONE;
}

static void set_mapping(activity_t *activity, uint8_t spell)
{
    stamp(activity);
    atomic_signal_fence(memory_order_release);
    activity->has_rewritten = true;
    activity->mapping = spell;
}

void undo_note_mapped(undo_file_t *name, undo_file_t *inode)
{
    inode->mapped_names += inode != name->mapped;
    name->mapped = inode;
    name->activity->least_size = inode->activity->least_size;
    set_mapping(name->activity, SPELL_LASTS);
    set_mapping(inode->activity, SPELL_LASTS);
}

void undo_note_unmapped(undo_journal_t *journal, const char *path)
{
    undo_file_t *name = find_file(journal, key_of(path));

    if (NULL == name || NULL == name->mapped) {
        return;
    }
    set_mapping(name->activity, SPELL_ENDED);
    if (0 == --name->mapped->mapped_names) {
        set_mapping(name->mapped->activity, SPELL_ENDED);
    }
    name->mapped = NULL;
}

void undo_note_effect(undo_journal_t *journal, const char *phrase)
{
    if (NULL == journal->on_disk || journal->has_effect) {
        return;
    }
    char *name = log_format("%s/" EFFECT_NAME, journal->path);
    create_directory(journal);
    journal->has_effect =
        publish_bytes(journal, name, phrase, strlen(phrase), true) && log_sync_name(name);
    if (!journal->has_effect) {
        fail(journal, phrase);
    }
    free(name);
}

FILE *undo_list_open_files(const char *directory, unsigned checkpoint, int rank)
{
    char *all = log_format(UNDO_DIRECTORY, directory);
    char *path = log_format(OPEN_FILES_PATH, directory, checkpoint, rank);

    (void) (0 == mkdir(all, S_IRWXU) && log_sync_name(all));
    FILE *list = fopen(path, "we");
    free(path);
    free(all);
    return list;
}
