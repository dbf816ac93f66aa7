/* Decides which of a worker's output is new. A restarted worker prints again what its predecessor
 * printed since the snapshot. Places are counted in lines, not bytes, so a line whose length
 * differs the second time, as one with a CPU time may, does not shift those after it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t line, column;
} tally_place_t;

typedef struct {
    tally_place_t shown;    /* how far the user has read */
    tally_place_t worker;   /* how far this incarnation has written */
    tally_place_t snapshot; /* where the next one will start */
} tally_t;

/* Takes the worker's next bytes, and returns how many at their start have been shown before. */
size_t tally_count_repeated(tally_t *tally, const char *bytes, size_t length);
