#include "lib/supervisor/dedup.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/sizes.h"
#include "lib/log/error.h"
#include "lib/log/format.h"

static void copy_text(dedup_text_t *to, const dedup_text_t *from)
{
    to->length = from->length;
    memcpy(to->bytes, from->bytes, from->length);
}

static int by_hash(const void *left, const void *right)
{
    const uint64_t one = ((const dedup_line_t *) left)->hash;
    const uint64_t other = ((const dedup_line_t *) right)->hash;
    return (one > other) - (one < other);
}

/* Notes the worker's line, which is whole, and returns whether it is a repeat. */
static bool count_line(dedup_t *dedup)
{
    const dedup_line_t key = {.hash = XXH3_64bits(dedup->worker.bytes, dedup->worker.length)};

    if (dedup->written_count == dedup->written_capacity) {
        dedup->written_capacity = 2 * dedup->written_capacity + 256;
        dedup->written = log_must_have(
            reallocarray(dedup->written, dedup->written_capacity, sizeof *dedup->written));
    }
    dedup->written[dedup->written_count++] = key.hash;

    dedup_line_t *line =
        0 == dedup->expected_total
            ? NULL
            : bsearch(&key, dedup->expected, dedup->expected_count, sizeof key, by_hash);
    if (NULL == line || 0 == line->count) {
        return false;
    }
    line->count--;
    dedup->expected_total--;
    return true;
}

/* Shows the worker's line, but for a beginning that the user has already. */
static void reveal(dedup_t *dedup)
{
    const dedup_text_t *line = &dedup->worker;
    dedup_text_t *shown = &dedup->shown;

    if (0 != memcmp(line->bytes, shown->bytes, reprise_min(line->length, shown->length))) {
        dedup->show(dedup->context, "\n", 1);
        shown->length = 0;
    }
    if (line->length > shown->length) {
        const size_t more = line->length - shown->length;
        memcpy(shown->bytes + shown->length, line->bytes + shown->length, more);
        dedup->show(dedup->context, shown->bytes + shown->length, more);
        shown->length = line->length;
    }
}

void dedup_write(dedup_t *dedup, const char *bytes, size_t length)
{
    dedup_text_t *line = &dedup->worker;

    for (size_t piece = 0; length > 0; bytes += piece, length -= piece) {
        piece = reprise_min(length, DEDUP_LONGEST_LINE - line->length);
        const char *newline = memchr(bytes, '\n', piece);
        piece = NULL == newline ? piece : (size_t) (newline + 1 - bytes);
        memcpy(line->bytes + line->length, bytes, piece);
        line->length += piece;

        if (NULL != newline || DEDUP_LONGEST_LINE == line->length) {
            if (!count_line(dedup)) {
                reveal(dedup);
                dedup->shown.length = 0;
            }
            line->length = 0;
        } else if (0 == dedup->expected_total) {
            reveal(dedup);
        }
    }
}

void dedup_mark_snapshot(dedup_t *dedup)
{
    copy_text(&dedup->snapshot, &dedup->worker);
    dedup->written_count = 0;
}

void dedup_roll_back(dedup_t *dedup)
{
    size_t count = dedup->expected_count;
    dedup_line_t *lines = log_must_have(
        reallocarray(dedup->expected, count + dedup->written_count + 1, sizeof *lines));

    for (size_t i = 0; i < dedup->written_count; i++) {
        lines[count++] = (dedup_line_t){dedup->written[i], 1};
    }
    qsort(lines, count, sizeof *lines, by_hash);

    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && lines[kept - 1].hash == lines[i].hash) {
            lines[kept - 1].count += lines[i].count;
        } else if (lines[i].count > 0) {
            lines[kept++] = lines[i];
        }
    }
    dedup->expected = lines;
    dedup->expected_count = kept;
    dedup->expected_total += dedup->written_count;
    dedup->written_count = 0;
    copy_text(&dedup->worker, &dedup->snapshot);
}

void dedup_forget(dedup_t *dedup)
{
    dedup->expected_count = 0;
    dedup->expected_total = 0;
    reveal(dedup);
}

void dedup_close(dedup_t *dedup)
{
    free(dedup->written);
    free(dedup->expected);
}
