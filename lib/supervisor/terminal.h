/* A line of progress on the user's terminal. A rank's own streams lead to its launcher, so this
 * writes to the controlling terminal, which a batch job does not have. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The caller sets the first two members. Nothing is shown for the first two seconds. */
typedef struct {
    const char *verb; /* such as "saving" */
    uint64_t begun_at;
    bool is_shown;
} terminal_line_t;

void terminal_show(terminal_line_t *line, uint64_t done, uint64_t total);
void terminal_clear(terminal_line_t *line);
