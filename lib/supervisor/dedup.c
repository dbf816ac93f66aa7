#include "lib/supervisor/dedup.h"

#include <string.h>

#include "lib/base/sizes.h"

static bool is_repeated(const dedup_t *dedup, char byte)
{
    return dedup->worker.line < dedup->shown.line ||
           (dedup->worker.column < dedup->shown.column && '\n' != byte);
}

static size_t rest_of_line(const char *bytes, size_t length)
{
    const char *newline = memchr(bytes, '\n', length);
    return NULL == newline ? length : (size_t) (newline + 1 - bytes);
}

/* The bytes are within one line. */
static void advance(dedup_place_t *place, const char *bytes, size_t length)
{
    place->column += length;
    if ('\n' == bytes[length - 1]) {
        *place = (dedup_place_t){.line = place->line + 1};
    }
}

static bool contradicts_shown(const dedup_t *dedup, const char *bytes, size_t length)
{
    const dedup_place_t at = dedup->worker;
    const size_t known = at.line < dedup->shown.line
                             ? DEDUP_COLUMNS
                             : reprise_min(DEDUP_COLUMNS, dedup->shown.column);

    return dedup->may_end_in_crash && dedup->shown.line - at.line < DEDUP_LINES &&
           at.column < known &&
           0 != memcmp(&dedup->beginnings[at.line % DEDUP_LINES][at.column], bytes,
                       reprise_min(rest_of_line(bytes, length), known - at.column));
}

static void note_shown(dedup_t *dedup, const char *bytes, size_t length)
{
    dedup_place_t *at = &dedup->worker;

    for (size_t piece = 0; length > 0; bytes += piece, length -= piece) {
        piece = rest_of_line(bytes, length);
        if (at->column < DEDUP_COLUMNS) {
            memcpy(&dedup->beginnings[at->line % DEDUP_LINES][at->column], bytes,
                   reprise_min(piece, DEDUP_COLUMNS - at->column));
        }
        advance(at, bytes, piece);
    }
    dedup->shown = *at;
    dedup->may_end_in_crash = false;
}

size_t dedup_count_repeated(dedup_t *dedup, const char *bytes, size_t length)
{
    size_t repeated = 0;
    while (repeated < length && is_repeated(dedup, bytes[repeated]) &&
           !contradicts_shown(dedup, bytes + repeated, length - repeated)) {
        advance(&dedup->worker, bytes + repeated++, 1);
    }
    if (repeated < length) {
        note_shown(dedup, bytes + repeated, length - repeated);
    }
    return repeated;
}
