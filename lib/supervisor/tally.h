/* Decides which of a worker's output is new. A restarted worker prints again what its predecessor
 * printed since the snapshot. Places are counted in lines, not bytes, so a line whose length
 * differs the second time, as one with a CPU time may, does not shift those after it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TALLY_LINES = 256, TALLY_COLUMNS = 48 };

typedef struct {
    uint64_t line, column;
} tally_place_t;

typedef struct {
    tally_place_t shown;    /* how far the user has read */
    tally_place_t worker;   /* how far this incarnation has written */
    tally_place_t snapshot; /* where the next one will start */

    /* A crash leaves a report that no replay prints. Then the first line that begins otherwise than
     * the one that was shown is new, and so is all after it. */
    bool may_end_in_crash;
    char beginnings[TALLY_LINES][TALLY_COLUMNS]; /* of the last lines shown */
} tally_t;

/* Takes the worker's next bytes, and returns how many at their start have been shown before. */
size_t tally_count_repeated(tally_t *tally, const char *bytes, size_t length);
