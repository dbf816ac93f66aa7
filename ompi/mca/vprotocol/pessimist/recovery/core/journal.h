/* An undo journal on disk: how files were before they changed. A kill at any moment, in writing or
 * in rolling back, leaves a journal that can be rolled back again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *directory; /* holds entry I as the file I, and its copy, if any, as I.copy */
    uint64_t count;
} journal_t;

/* These return false, with errno set, on failure. */

/* Empties the journal, and creates its directory. */
bool journal_reset(journal_t *journal);

/* Records that `path` is absent, a directory, or an ordinary file: all of it, or else its size. */
bool journal_add(journal_t *journal, const char *path, bool whole);

/* Undoes every entry on disk, newest first, but for the paths that `spare` picks. Then drops those
 * beyond `count`, which a later state of this process added. */
bool journal_roll_back(const journal_t *journal, bool (*spare)(const char *path));

void journal_remove_tree(const char *directory);
