#include "lib/undo/undo.h"

#include <glob.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/error.h"
#include "lib/supervisor/system.h"
#include "lib/undo/file_journal.h"
#include "lib/undo/mute.h"
#include "lib/undo/writers.h"

typedef struct {
    file_journal_t journal;
    void *sized, *whole; /* trees of the paths that it has */
} generation_t;

static struct {
    const shared_page_t *page;
    char *log_prefix;
    /* The one in use, and the last snapshot's until the next has been committed. */
    generation_t generations[2];
    int current;
    pthread_mutex_t lock;
} undo = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The program may keep files of its own beside the log's, as it does under `-d .`. */
static bool is_entry_of_log(const char *name, size_t length)
{
    const size_t stem = strlen("rank-");
    if (reprise_starts_with(name, "rank-")) {
        return length == stem + strspn(name + stem, "0123456789");
    }
    return (strlen("writers") == length && reprise_starts_with(name, "writers")) ||
           (strlen("earlier") == length && reprise_starts_with(name, "earlier"));
}

bool undo_is_in_log(const char *path)
{
    if (!reprise_starts_with(path, undo.log_prefix)) {
        return false;
    }
    const char *entry = path + strlen(undo.log_prefix);
    return is_entry_of_log(entry, strcspn(entry, "/")) && NULL == strstr(entry, "/..");
}

bool undo_covers(const char *path)
{
    static const char *const exempt[] = {"/dev/", "/proc/", "/sys/", NULL};
    return !undo_is_in_log(path) && !reprise_starts_with_any(path, exempt);
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(one, other);
}

static bool holds(void *const *tree, const char *path)
{
    return NULL != tfind(path, tree, compare_paths);
}

static void add_to_journal(file_journal_t *journal, const char *path, change_t change)
{
    const file_journal_depth_t of_old_file =
        CHANGE_APPEND == change ? JOURNAL_SIZE : JOURNAL_CONTENT;

    /* A file without a name is this rank's alone, whatever path others know theirs by. */
    if (!reprise_starts_with(path, "/proc/self/")) {
        writers_add_self(path);
    }
    if (!writers_are_several(path) &&
        !file_journal_add(journal, path,
                          CHANGE_CREATED == change ? JOURNAL_ABSENCE : of_old_file)) {
        reprise_fatal("cannot keep a copy of %s in %s: %s. Make room there, or choose another "
                      "directory with -d.",
                      path, journal->directory, strerror(errno));
    }
}

void undo_keep(const char *path, change_t change)
{
    generation_t *generation = &undo.generations[undo.current];
    void **tree = CHANGE_APPEND == change ? &generation->sized : &generation->whole;

    (void) pthread_mutex_lock(&undo.lock);
    if (!holds(tree, path) && !holds(&generation->whole, path)) {
        (void) reprise_must_have(tsearch(reprise_must_have(strdup(path)), tree, compare_paths));
        add_to_journal(&generation->journal, path, change);
    }
    (void) pthread_mutex_unlock(&undo.lock);
}

bool undo_has_kept(const char *path)
{
    const generation_t *generation = &undo.generations[undo.current];

    (void) pthread_mutex_lock(&undo.lock);
    const bool is_kept = holds(&generation->sized, path) || holds(&generation->whole, path);
    (void) pthread_mutex_unlock(&undo.lock);
    return is_kept;
}

static _Noreturn void fail_to_write(const file_journal_t *journal)
{
    reprise_fatal("cannot write to %s: %s. Make room there, or choose another directory with -d.",
                  journal->directory, strerror(errno));
}

bool undo_recall(const char *path, finding_t finding, int64_t *value)
{
    file_journal_t *journal = &undo.generations[undo.current].journal;
    file_journal_finding_t found = {undo.page->calls, XXH64(path, strlen(path), finding), *value};

    (void) pthread_mutex_lock(&undo.lock);
    const bool is_recalled = file_journal_recall(journal, &found);
    if (!is_recalled && !file_journal_note_finding(journal, &found)) {
        fail_to_write(journal);
    }
    (void) pthread_mutex_unlock(&undo.lock);
    *value = found.value;
    return is_recalled;
}

static void reset(generation_t *generation)
{
    tdestroy(generation->sized, free);
    tdestroy(generation->whole, free);
    generation->sized = generation->whole = NULL;
    if (!file_journal_reset(&generation->journal)) {
        fail_to_write(&generation->journal);
    }
}

void undo_begin_snapshot(void)
{
    undo.current = !undo.current;
    reset(&undo.generations[undo.current]);
}

void undo_end_snapshot(bool committed)
{
    undo.current = committed ? undo.current : !undo.current;
    reset(&undo.generations[!undo.current]);
}

void undo_roll_back(void)
{
    if (!file_journal_roll_back(&undo.generations[undo.current].journal, writers_are_several)) {
        reprise_fatal("cannot put its files back as they were at the snapshot: %s. Nothing else "
                      "may change them while the job runs.",
                      strerror(errno));
    }
}

void undo_open(const char *directory, const protected_rank_t *self, uint64_t job)
{
    const int rank = self->rank;
    char *shared = log_format("%s/writers", directory);
    char *own = log_format("%s/rank-%d/undo", directory, rank);

    (void) mkdir(shared, 0700);
    (void) mkdir(own, 0700);
    writers_open(shared, rank, job);
    mute_open(own);
    for (int i = 0; i < 2; i++) {
        undo.generations[i].journal.directory = log_format("%s/%d", own, i);
    }
    undo.page = self->page;
    undo.log_prefix = log_format("%s/", directory);
    free(own);
    free(shared);
}

void undo_remove_journals(const char *directory, int rank)
{
    char *own = log_format("rank-%d/undo", rank);
    glob_t others;

    if (0 == chdir(directory)) {
        (void) reprise_remove_tree(own);
        if (GLOB_NOMATCH == glob("rank-*/undo", GLOB_NOSORT, NULL, &others)) {
            (void) reprise_remove_tree("writers");
        }
        globfree(&others);
    }
    free(own);
}
