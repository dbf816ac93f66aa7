#include "lib/log/ownership.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/tree.h"
#include "lib/log/info.h"

/* What an info file says about the unmarked files beside it. */
typedef enum { RUN_NONE, RUN_RECORDED, RUN_PROTECTED } run_t;

typedef enum { START_MARKED, START_EMPTY, START_OTHER } start_t;

/* Something in a rank's directory that has one of our names. */
typedef struct {
    log_name_t name;
    const char *path;
    const char *relative; /* the end of the path, from the slash after the rank's directory */
    bool is_draft;
    bool is_ours;
} entry_t;

/* Returns 0, or an errno value that ends the walk. */
typedef int visitor_t(const entry_t *entry, void *context);

typedef struct {
    char *root; /* the rank's directory */
    run_t run;
    visitor_t *visit;
    void *context;
} walk_t;

static bool has_type(const char *path, mode_t type)
{
    struct stat status;
    return 0 == lstat(path, &status) && type == (status.st_mode & S_IFMT);
}

static start_t start_of(const char *path, const char *mark)
{
    char bytes[16] = "";
    const int file = has_type(path, S_IFREG) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) {
        return START_OTHER;
    }
    const ssize_t length = read(file, bytes, sizeof bytes);
    (void) close(file);
    /* A host that loses power may have stored a file's length, and not its bytes. */
    if (length >= 0 && 0 == memcmp(bytes, (const char[sizeof bytes]){0}, sizeof bytes)) {
        return START_EMPTY;
    }
    return 0 == strncmp(bytes, mark, strlen(mark)) ? START_MARKED : START_OTHER;
}

/* A crash of the machine can leave an empty info beside the streams. */
static bool has_own_info(const char *directory, int rank)
{
    char *info = log_path(directory, rank, LOG_NAME_INFO);
    char *calls = log_path(directory, rank, LOG_NAME_CALLS);
    const start_t start = start_of(info, LOG_MAGIC_TEXT);
    const bool is_ours =
        START_MARKED == start || (START_EMPTY == start && has_type(calls, S_IFDIR));

    free(calls);
    free(info);
    return is_ours;
}

static run_t run_in(const char *directory, int rank)
{
    log_info_t info;
    log_error_t error;

    if (!has_own_info(directory, rank)) {
        return RUN_NONE;
    }
    /* An info that is damaged may have been that of a protected rank. */
    const bool is_protected =
        !log_info_read(&info, directory, rank, &error) || 0 != (info.flags & LOG_IS_RECOVERABLE);
    log_info_close(&info);
    return is_protected ? RUN_PROTECTED : RUN_RECORDED;
}

/* During a resume the info has moved aside while the checkpoints stay. What only a protected rank
 * makes has gone before it. */
static run_t run_of(const char *directory, int rank)
{
    run_t run = run_in(directory, rank);
    if (RUN_NONE == run) {
        char *earlier = log_format(EARLIER_RECORDING, directory);
        run = has_own_info(earlier, rank) ? RUN_RECORDED : RUN_NONE;
        free(earlier);
    }
    return run;
}

static bool is_ours(const char *path, log_name_t name, bool is_draft, run_t run)
{
    const log_name_row_t *row = log_name_row(name);

    switch (row->form) {
    case LOG_FORM_MARKED: {
        const start_t start = start_of(path, row->mark);
        return START_MARKED == start || (START_EMPTY == start && (is_draft || RUN_NONE != run));
    }
    case LOG_FORM_STREAM:
        return has_type(path, S_IFDIR);
    case LOG_FORM_SCRATCH:
        return RUN_NONE != run && has_type(path, S_IFREG);
    case LOG_FORM_PROTECTED:
        return RUN_PROTECTED == run && has_type(path, S_IFREG);
    case LOG_FORM_TREE:
        return RUN_PROTECTED == run && has_type(path, S_IFDIR);
    }
    return false;
}

/* A companion has no mark, so its segment's counts for it. */
static bool is_own_segment(const char *path, bool is_companion, run_t run)
{
    if (RUN_NONE != run) {
        return has_type(path, S_IFREG);
    }
    const size_t length = strlen(path) - (is_companion ? strlen(SEGMENT_DATA_SUFFIX) : 0);
    char *segment = log_format("%.*s", (int) length, path);
    const bool is_marked = START_MARKED == start_of(segment, LOG_MAGIC_TEXT);
    free(segment);
    return is_marked;
}

typedef struct {
    struct dirent **entries;
    int count;
} listing_t;

/* A name sorts after the longer ones that begin with it, so a companion is judged and removed while
 * its segment is still there. */
static int by_name(const struct dirent **left, const struct dirent **right)
{
    const size_t left_length = strlen((*left)->d_name);
    const size_t right_length = strlen((*right)->d_name);
    const int order =
        memcmp((*left)->d_name, (*right)->d_name, reprise_min(left_length, right_length));
    return 0 != order ? order : (int) right_length - (int) left_length;
}

static int list(const char *path, listing_t *listing)
{
    *listing = (listing_t){0};
    listing->count = scandir(path, &listing->entries, NULL, by_name);
    return listing->count >= 0 || ENOENT == errno || ENOTDIR == errno ? 0 : errno;
}

static void free_listing(listing_t *listing)
{
    for (int i = 0; i < listing->count; i++) {
        free(listing->entries[i]);
    }
    free((void *) listing->entries);
}

static int report(const walk_t *walk, entry_t entry)
{
    entry.relative = entry.path + strlen(walk->root);
    return walk->visit(&entry, walk->context);
}

static int walk_stream(const walk_t *walk, log_name_t name, const char *stream)
{
    listing_t listing;
    int cause = list(stream, &listing);

    for (int i = 0; 0 == cause && i < listing.count; i++) {
        const char *entry = listing.entries[i]->d_name;
        const bool is_companion = log_is_segment_name(entry, SEGMENT_DATA_SUFFIX);
        if (is_companion || log_is_segment_name(entry, "")) {
            char *path = log_format("%s/%s", stream, entry);
            const bool is_own = is_own_segment(path, is_companion, walk->run);
            cause = report(walk, (entry_t){name, path, .is_ours = is_own});
            free(path);
        }
    }
    free_listing(&listing);
    return cause;
}

static int walk_entry(const walk_t *walk, log_name_t name, const char *entry)
{
    const log_form_t form = log_name_row(name)->form;
    const bool has_drafts = LOG_FORM_MARKED == form || LOG_FORM_PROTECTED == form;
    const bool is_draft = has_drafts && log_number_of(entry, name, LOG_DRAFT_SUFFIX) >= 0;
    if (!is_draft && log_number_of(entry, name, "") < 0) {
        return 0;
    }

    char *path = log_format("%s/%s", walk->root, entry);
    errno = 0;
    const bool is_own = is_ours(path, name, is_draft, walk->run);
    /* The rank's keeper may have renamed a draft since it was listed. */
    const bool is_gone = !is_own && ENOENT == errno;
    int cause = is_own && LOG_FORM_STREAM == form ? walk_stream(walk, name, path) : 0;
    if (0 == cause && !is_gone) {
        cause = report(walk, (entry_t){name, path, .is_draft = is_draft, .is_ours = is_own});
    }
    free(path);
    return cause;
}

/* Goes in the order of log_name_t, and visits a stream's directory after its segments. */
static int walk_rank(const char *directory, int rank, visitor_t *visit, void *context)
{
    const walk_t walk = {log_rank_path(directory, rank), run_of(directory, rank), visit, context};
    listing_t listing;
    int cause = list(walk.root, &listing);

    for (log_name_t name = 0; name < LOG_NAME_COUNT; name++) {
        for (int i = 0; 0 == cause && i < listing.count; i++) {
            cause = walk_entry(&walk, name, listing.entries[i]->d_name);
        }
    }
    free_listing(&listing);
    free(walk.root);
    return cause;
}

static int refuse_if_foreign(const entry_t *entry, void *unused)
{
    (void) unused;
    if (!entry->is_ours) {
        log_stop("%s is not part of a recording, but the log needs its name. Move it away, or "
                 "choose another directory with -d.",
                 entry->path);
    }
    return 0;
}

void log_require_own_names(const char *directory, int rank)
{
    const int cause = walk_rank(directory, rank, refuse_if_foreign, NULL);
    if (0 != cause) {
        log_write_failed(log_rank_path(directory, rank), cause);
    }
}

bool log_may_replace(const char *directory, int rank, log_name_t name, int number)
{
    char *path = log_numbered_path(directory, rank, name, number);
    char *draft = log_format("%s" LOG_DRAFT_SUFFIX, path);
    struct stat status;
    const bool is_allowed =
        (0 != lstat(path, &status) || is_ours(path, name, false, run_of(directory, rank))) &&
        (0 != lstat(draft, &status) || is_ours(draft, name, true, run_of(directory, rank)));

    free(draft);
    free(path);
    return is_allowed;
}

static bool is_stream_directory(const entry_t *entry)
{
    return LOG_FORM_STREAM == log_name_row(entry->name)->form &&
           NULL == strchr(entry->relative + 1, '/');
}

static int delete_entry(const entry_t *entry)
{
    if (is_stream_directory(entry)) {
        /* It stays if a user's files are in it. */
        (void) rmdir(entry->path);
        return 0;
    }
    const int status = LOG_FORM_TREE == log_name_row(entry->name)->form
                           ? reprise_remove_tree(entry->path)
                           : unlink(entry->path);
    return 0 == status || ENOENT == errno ? 0 : errno;
}

static int delete_all_but_info(const entry_t *entry, void *unused)
{
    (void) unused;
    const bool is_info = LOG_NAME_INFO == entry->name && !entry->is_draft;
    return entry->is_ours && !is_info ? delete_entry(entry) : 0;
}

bool log_delete_rank(const char *directory, int rank)
{
    char *root = log_rank_path(directory, rank);
    char *info = log_path(directory, rank, LOG_NAME_INFO);
    const bool has_info = has_own_info(directory, rank);

    /* The info goes last, so that after a kill the rest is still known to be ours. */
    int cause = walk_rank(directory, rank, delete_all_but_info, NULL);
    if (0 == cause && has_info && 0 != unlink(info) && ENOENT != errno) {
        cause = errno;
    }
    if (0 != cause) {
        log_write_failed(root, cause);
    }
    if (has_info) {
        (void) rmdir(root);
    }
    free(info);
    free(root);
    return has_info;
}

static int move_entry(const entry_t *entry, const char *target)
{
    char *path = log_format("%s%s", target, entry->relative);
    char *last_slash = strrchr(path, '/');

    *last_slash = '\0';
    log_directory_create(path);
    *last_slash = '/';
    const int cause = 0 == rename(entry->path, path) ? 0 : errno;
    free(path);
    return cause;
}

static int clear_unless_memory(const entry_t *entry, void *target)
{
    if (!entry->is_ours || (LOG_NAME_CHECKPOINT == entry->name && !entry->is_draft)) {
        return 0;
    }
    return NULL == target || is_stream_directory(entry) ? delete_entry(entry)
                                                        : move_entry(entry, target);
}

int checkpoint_clear_around(const char *directory, int rank, const char *target)
{
    char *root = NULL == target ? NULL : log_rank_path(target, rank);

    log_require_own_names(directory, rank);
    if (NULL != target) {
        log_require_own_names(target, rank);
        (void) log_delete_rank(target, rank);
        log_directory_create(root);
    }
    const int cause = walk_rank(directory, rank, clear_unless_memory, root);
    free(root);
    return cause;
}
