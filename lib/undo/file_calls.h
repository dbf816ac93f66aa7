/* Answers libreprise_files. A file of this rank's alone goes into the journal before it changes. A
 * shared one cannot be rolled back for one rank. There a replay leaves out the changes that have
 * been made, and finds the file as long as it was, so that what it does write lands in place. */
#pragma once

#include <stdbool.h>

#include "lib/supervisor/supervisor.h"

void file_calls_open(const shared_page_t *shared_page);

/* What MPI-IO knows of a file, and does not show when it opens it. */
typedef struct {
    bool is_write_only;
    bool is_for_one_rank;
} file_hints_t;

/* They hold for this thread's calls until it gives others. */
void file_calls_hint(file_hints_t given);

/* Brackets our own work on the program's files. */
void file_calls_ignore(bool are_ignored);
