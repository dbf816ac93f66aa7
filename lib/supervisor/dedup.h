/* Output de-duplication decides which of a worker's output is new. A restarted worker prints again
 * what its predecessor printed since the snapshot. Places are counted in lines, not bytes, so a
 * line whose length differs the second time, as one with a CPU time may, does not shift those after
 * it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DEDUP_LINES = 256, DEDUP_COLUMNS = 48 };

typedef struct {
    uint64_t line, column;
} dedup_place_t;

typedef struct {
    dedup_place_t shown;    /* how far the user has read */
    dedup_place_t worker;   /* how far this incarnation has written */
    dedup_place_t snapshot; /* where the next one will start */

    /* A worker that crashes prints a report, which its successor does not repeat. So after a crash,
     * the first line that begins differently from the one shown in its place counts as new, and so
     * do all after it. */
    bool may_end_in_crash;
    char beginnings[DEDUP_LINES][DEDUP_COLUMNS]; /* of the last lines shown */
} dedup_t;

/* Takes the worker's next bytes, and returns how many at their start have been shown before. */
size_t dedup_count_repeated(dedup_t *dedup, const char *bytes, size_t length);
