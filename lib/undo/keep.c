#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/log/file.h"
#include "lib/undo/journal.h"

enum { SHEET_SIZE = 16 << 10 };

/* One file of activities. */
typedef struct sheet {
    struct sheet *older;
    log_mapping_t file;
    size_t used;
} sheet_t;

struct undo_journal {
    char *path;
    bool follows_links;
    uint64_t name; /* sets this worker's drafts and activities apart */
    unsigned sheet_count;
    sheet_t *sheet;
    void *files; /* a tree, by key */
};

struct undo_file {
    XXH128_hash_t key;
    undo_journal_t *journal;
    char *path;
    activity_t *activity;
    bool is_mapped;
    int64_t size;   /* at the checkpoint; 0 unless it was an ordinary file */
    bool is_kept[]; /* by block */
};

undo_journal_t *undo_open(const char *directory, unsigned checkpoint, int rank)
{
    undo_journal_t *journal = log_must_have(calloc(1, sizeof *journal));

    journal->path = journal_path(directory, checkpoint, rank);
    journal->follows_links = UNDO_SHARED != rank;
    (void) !getrandom(&journal->name, sizeof journal->name, 0);
    return journal;
}

static void free_file(void *file)
{
    free(((undo_file_t *) file)->path);
    free(file);
}

void undo_close(undo_journal_t *journal)
{
    if (NULL == journal) {
        return;
    }
    while (NULL != journal->sheet) {
        sheet_t *sheet = journal->sheet;
        journal->sheet = sheet->older;
        log_file_unmap(&sheet->file);
        free(sheet);
    }
    tdestroy(journal->files, free_file);
    free(journal->path);
    free(journal);
}

static activity_t *add_activity(undo_journal_t *journal, XXH128_hash_t key)
{
    if (NULL == journal->sheet || journal->sheet->used == SHEET_SIZE / sizeof(activity_t)) {
        char *path = log_format("%s/" ACTIVITY_PREFIX "%016lx-%u", journal->path, journal->name,
                                journal->sheet_count++);
        sheet_t *sheet = log_must_have(malloc(sizeof *sheet));
        log_directory_create(journal->path);
        *sheet = (sheet_t){journal->sheet, log_file_create(path, "", 0, SHEET_SIZE), 0};
        journal->sheet = sheet;
        free(path);
    }
    activity_t *activity =
        (activity_t *) (void *) journal->sheet->file.bytes + journal->sheet->used++;
    activity->key = key;
    return activity;
}

static _Noreturn void fail(const undo_journal_t *journal, const char *path)
{
    log_stop("cannot keep the old state of %s in %s: %s. Make room there, choose another directory "
             "with -d, or give --rollback rank.",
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
static bool publish_draft(const undo_journal_t *journal, int fd, const char *name)
{
    char *draft = draft_path(journal);
    const bool is_there = 0 == close(fd) && (0 == link(draft, name) || EEXIST == errno);
    const int cause = errno;

    (void) unlink(draft);
    free(draft);
    errno = cause;
    return is_there;
}

static bool write_entry(const undo_journal_t *journal, const char *name, const char *path)
{
    struct stat status = {0};
    entry_t entry;

    (void) fstatat(AT_FDCWD, path, &status, journal->follows_links ? 0 : AT_SYMLINK_NOFOLLOW);
    entry = (entry_t){status.st_mode, status.st_size, status.st_ino, status.st_mtim, ""};
    char *target = stpncpy(entry.texts, path, PATH_MAX - 1) + 1;
    if (S_ISLNK(status.st_mode)) {
        (void) !readlink(path, target, PATH_MAX - 1);
    }
    const ssize_t size = target + strlen(target) + 1 - (char *) &entry;
    const int fd = begin_draft(journal);
    errno = fd < 0 ? errno : ENOSPC;
    return fd >= 0 && size == write(fd, &entry, (size_t) size) && publish_draft(journal, fd, name);
}

static int compare_keys(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(XXH128_hash_t));
}

undo_file_t *undo_keep_name(undo_journal_t *journal, const char *path)
{
    const XXH128_hash_t key = key_of(path);
    undo_file_t *const *known = (undo_file_t *const *) tfind(&key, &journal->files, compare_keys);
    entry_t entry;

    if (NULL != known) {
        return *known;
    }
    activity_t *activity = add_activity(journal, key);
    char *name = entry_path(journal->path, key);
    if (!entry_read(name, &entry) &&
        !(write_entry(journal, name, path) && entry_read(name, &entry))) {
        fail(journal, path);
    }
    free(name);

    const int64_t size = S_ISREG(entry.mode) ? entry.size : 0;
    undo_file_t *file = log_must_have(calloc(1, sizeof *file + (size_t) block_count(size)));
    file->key = key;
    file->journal = journal;
    file->path = log_format("%s", path);
    file->activity = activity;
    file->size = size;
    (void) log_must_have(tsearch(file, &journal->files, compare_keys));
    return file;
}

/* The first such block, or -1. */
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

static void keep_block(const undo_file_t *file, const char *name, int64_t block)
{
    const int64_t left = file->size - block * BLOCK;
    const int source = open(file->path, O_RDONLY | O_CLOEXEC);
    const int draft = begin_draft(file->journal);
    const bool is_copied =
        draft >= 0 && journal_copy(source, block * BLOCK, draft, 0, left < BLOCK ? left : BLOCK);

    /* Another rank may have kept the file and removed it meanwhile. */
    if (is_copied ? !publish_draft(file->journal, draft, name) : 0 != access(name, F_OK)) {
        fail(file->journal, file->path);
    }
    if (!is_copied) {
        (void) publish_draft(file->journal, draft, name);
    }
    (void) close(source);
}

void undo_keep_bytes(undo_file_t *file, int64_t offset, int64_t length)
{
    char *entry = entry_path(file->journal->path, file->key);

    for (int64_t block; (block = find_lacking(file, offset, length)) >= 0;) {
        char *name = log_format("%s.%ld", entry, block);
        if (0 != access(name, F_OK)) {
            keep_block(file, name, block);
        }
        file->is_kept[block] = true;
        free(name);
    }
    free(entry);
}

void undo_begin_change(undo_file_t *file, undo_change_t change, int64_t length)
{
    file->activity->changed_at = INT64_MAX;
    file->activity->appending = UNDO_APPENDS == change ? length : 0;
    file->activity->has_rewritten |= UNDO_REWRITES == change;
}

void undo_end_change(undo_file_t *file, int64_t length)
{
    activity_t *activity = file->activity;
    struct timespec now = {0};

    (void) clock_gettime(CLOCK_REALTIME_COARSE, &now);
    activity->changed_at = file->is_mapped ? INT64_MAX : now.tv_sec * 1000000000 + now.tv_nsec;
    activity->appended += activity->appending > 0 && length > 0 ? length : 0;
    activity->appending = 0;
}

void undo_note_mapped(undo_file_t *file)
{
    file->is_mapped = true;
    undo_begin_change(file, UNDO_REWRITES, 0);
}
