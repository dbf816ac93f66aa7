/* An undo journal on disk: how files were before they changed. A kill at any moment, in writing or
 * in rolling back, leaves a journal that can be rolled back again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *directory; /* holds entry I as the file I, and its copy, if any, as I.copy */
    uint64_t count;
    uint64_t findings_passed;
} journal_t;

typedef enum { JOURNAL_ABSENCE, JOURNAL_SIZE, JOURNAL_CONTENT } journal_depth_t;

/* What the program found when it looked at a file. Rolling back keeps these, for the replay. */
typedef struct {
    uint64_t call; /* the latest that it had entered */
    uint64_t subject;
    int64_t value;
} journal_finding_t;

/* These return false, with errno set, on failure. */

/* Empties the journal, and creates its directory. */
bool journal_reset(journal_t *journal);

/* Records that `path` is absent, a directory, or an ordinary file, to the given depth. */
bool journal_add(journal_t *journal, const char *path, journal_depth_t depth);

bool journal_note_finding(journal_t *journal, const journal_finding_t *finding);

/* Undoes every entry on disk, newest first, but for the paths that `spare` picks. Then drops those
 * beyond `count`, which a later state of this process added. */
bool journal_roll_back(const journal_t *journal, bool (*spare)(const char *path));

/* Fills in the value, if the next findings have one with that call and subject. */
bool journal_recall(journal_t *journal, journal_finding_t *finding);
