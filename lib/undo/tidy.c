/* A job may take a hundred checkpoints in memory between two on disk, and may write over the same
 * file after each. So their journals are merged, which keeps only the oldest state of each block.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/file.h"
#include "lib/undo/journal.h"

/* How many of the places to go back to are at or before the interval. */
static uint64_t needs_met(const undo_needs_t *needs, undo_interval_t interval)
{
    const unsigned first = needs->first_program_checkpoint;
    uint64_t count =
        interval.program_checkpoint >= first ? interval.program_checkpoint - first + 1 : 0;

    for (unsigned i = 0; i < needs->count; i++) {
        count += interval.checkpoint >= needs->checkpoints[i];
    }
    return count;
}

static void remove_matching(const char *directory, bool (*matches)(const char *, const void *),
                            const void *context)
{
    char *all = log_format(UNDO_DIRECTORY, directory);

    reprise_remove_matching(all, matches, context);
    free(all);
}

static bool is_unneeded(const char *name, const void *needs)
{
    char *end = NULL;
    undo_interval_t interval = {.checkpoint = (unsigned) strtoul(name, &end, 10)};

    if (end == name) {
        return false;
    }
    /* A rank's own journal serves only the checkpoint in memory, which is the latest. */
    if (reprise_starts_with(end, ".rank-")) {
        return needs_met(needs, interval) < ((const undo_needs_t *) needs)->count;
    }
    if ('-' != *end) {
        return false;
    }
    interval.program_checkpoint = (unsigned) strtoul(end + 1, NULL, 10);
    return 0 == needs_met(needs, interval);
}

void undo_discard(const char *directory, const undo_needs_t *needs)
{
    remove_matching(directory, is_unneeded, needs);
}

static bool is_own_journal(const char *name, const void *unused)
{
    (void) unused;
    return NULL != strstr(name, ".rank-");
}

void tidy_own_journals(const char *directory)
{
    remove_matching(directory, is_own_journal, NULL);
}

static bool is_set_aside(const char *name, const void *unused)
{
    (void) unused;
    return reprise_starts_with(name, ASIDE_PREFIX);
}

void undo_discard_all(const char *directory, bool has_finished)
{
    char *all = log_format(UNDO_DIRECTORY, directory);
    char *alive = log_format(ALIVE_PATH, directory);
    char *in_use = log_format(IN_USE_PATH, directory);

    undo_discard(directory, &(undo_needs_t){.checkpoints = {UINT_MAX},
                                            .count = 1,
                                            .first_program_checkpoint = UINT_MAX});
    (void) rmdir(in_use);
    if (has_finished) {
        remove_matching(directory, is_set_aside, NULL);
        (void) unlink(alive);
        (void) rmdir(all);
    }
    free(in_use);
    free(alive);
    free(all);
}

/* An activity moves, so that it never counts twice. The rest is linked, and the older one wins. */
static bool merge_file(const char *journal, const char *into, const char *name)
{
    char *source = log_format("%s/%s", journal, name);
    char *target = log_format("%s/%s", into, name);
    char *entry = log_format("%s/%.*s", into, KEY_DIGITS, name);
    const char *block = after_key(name);
    bool is_merged = true;

    if (reprise_starts_with(name, ACTIVITY_PREFIX)) {
        is_merged = 0 == rename(source, target);
    } else if (NULL == block
                   ? 0 == strcmp(name, EFFECT_NAME) || reprise_starts_with(name, LINK_PREFIX) ||
                         reprise_starts_with(name, UNLINKED_PREFIX)
                   : '\0' == *block || !entry_covers_block(entry, strtol(block + 1, NULL, 10))) {
        is_merged = 0 == link(source, target) || EEXIST == errno;
    }
    free(entry);
    free(target);
    free(source);
    return is_merged;
}

static bool merge_journal(const char *journal, const char *into)
{
    struct dirent **names = NULL;
    const int count = scandir(journal, &names, NULL, NULL);
    bool is_merged = count >= 0;

    for (int i = 0; i < count; i++) {
        is_merged = is_merged && merge_file(journal, into, names[i]->d_name);
        free(names[i]);
    }
    free((void *) names);
    return is_merged && log_sync(into) && 0 == reprise_remove_tree(journal);
}

/* Workers are writing to the journals of the latest checkpoint. */
static bool is_closed(const undo_needs_t *needs, undo_interval_t interval)
{
    bool is_earlier = false;

    for (unsigned i = 0; i < needs->count; i++) {
        is_earlier |= interval.checkpoint < needs->checkpoints[i];
    }
    return is_earlier;
}

void undo_merge(const char *directory, const undo_needs_t *needs)
{
    undo_interval_t *intervals = NULL;
    const size_t count = journal_list(directory, (undo_interval_t){0}, &intervals);

    for (size_t kept = 0, next = 1; next < count && is_closed(needs, intervals[next]); next++) {
        char *into = journal_path(directory, intervals[kept]);
        char *journal = journal_path(directory, intervals[next]);
        if (needs_met(needs, intervals[kept]) != needs_met(needs, intervals[next]) ||
            !merge_journal(journal, into)) {
            kept = next;
        }
        free(journal);
        free(into);
    }
    free(intervals);
}

void undo_note_alive(const char *directory)
{
    char *all = log_format(UNDO_DIRECTORY, directory);
    char *path = log_format(ALIVE_PATH, directory);

    (void) (0 == mkdir(all, S_IRWXU) && log_sync_name(all));
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    (void) futimens(fd, NULL);
    (void) fsync(fd);
    (void) close(fd);
    free(path);
    free(all);
}
