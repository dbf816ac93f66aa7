/* Output de-duplication decides which of a worker's output is new. A restarted worker prints again
 * much of what its predecessor printed since the snapshot, but its threads may do so in another
 * order, and after a rollback some lines may differ. So lines are compared by content. One is left
 * out as often as dead workers have shown it, and all others are shown. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A longer line counts as several. */
enum { DEDUP_LONGEST_LINE = 64 * 1024 };

typedef struct {
    size_t length;
    char bytes[DEDUP_LONGEST_LINE];
} dedup_text_t;

typedef struct {
    uint64_t hash, count;
} dedup_line_t;

/* The owner sets the first two members, and zeroes the rest. */
typedef struct {
    void (*show)(void *context, const char *bytes, size_t length);
    void *context;

    /* The last line so far, if it has no end yet: the worker's, the snapshot's and the user's. */
    dedup_text_t worker, snapshot, shown;

    uint64_t *written; /* The hashes of the worker's lines since the snapshot. */
    size_t written_count, written_capacity;
    dedup_line_t *expected; /* The lines that it has yet to repeat, by ascending hash. */
    size_t expected_count;
    uint64_t expected_total;
} dedup_t;

/* Takes the worker's next bytes. While lines are expected, it holds back one that has no end. */
void dedup_write(dedup_t *dedup, const char *bytes, size_t length);

void dedup_mark_snapshot(dedup_t *dedup);
void dedup_roll_back(dedup_t *dedup);

/* Expects no more repeats, and shows what it has held back. */
void dedup_forget(dedup_t *dedup);

void dedup_close(dedup_t *dedup);
