/* An undo journal on disk: how files were before they changed. A kill at any moment, in writing or
 * in rolling back, leaves a journal that can be rolled back again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *directory; /* holds entry I as the file I, and its copy, if any, as I.copy */
    uint64_t count;
    uint64_t findings_passed;
} file_journal_t;

typedef enum { JOURNAL_ABSENCE, JOURNAL_SIZE, JOURNAL_CONTENT } file_journal_depth_t;

/* What the program found when it looked at a file. Rolling back keeps these, for the replay. */
typedef struct {
    uint64_t call; /* the latest that it had entered */
    uint64_t subject;
    int64_t value;
} file_journal_finding_t;

/* These return false, with errno set, on failure. */

/* Empties the journal, and creates its directory. */
bool file_journal_reset(file_journal_t *journal);

/* Records that `path` is absent, a directory, or an ordinary file, to the given depth. */
bool file_journal_add(file_journal_t *journal, const char *path, file_journal_depth_t depth);

bool file_journal_note_finding(file_journal_t *journal, const file_journal_finding_t *finding);

/* Undoes every entry on disk, newest first, but for the paths that `spare` picks. Then drops those
 * beyond `count`, which a later state of this process added. */
bool file_journal_roll_back(const file_journal_t *journal, bool (*spare)(const char *path));

/* Fills in the value, if the next findings have one with that call and subject. */
bool file_journal_recall(file_journal_t *journal, file_journal_finding_t *finding);
