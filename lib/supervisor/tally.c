#include "lib/supervisor/tally.h"

#include <string.h>

#include "lib/base/sizes.h"

static bool is_repeated(const tally_t *tally, char byte)
{
    return tally->worker.line < tally->shown.line ||
           (tally->worker.column < tally->shown.column && '\n' != byte);
}

static size_t rest_of_line(const char *bytes, size_t length)
{
    const char *newline = memchr(bytes, '\n', length);
    return NULL == newline ? length : (size_t) (newline + 1 - bytes);
}

/* The bytes are within one line. */
static void advance(tally_place_t *place, const char *bytes, size_t length)
{
    place->column += length;
    if ('\n' == bytes[length - 1]) {
        *place = (tally_place_t){.line = place->line + 1};
    }
}

static bool contradicts_shown(const tally_t *tally, const char *bytes, size_t length)
{
    const tally_place_t at = tally->worker;
    const size_t known = at.line < tally->shown.line
                             ? TALLY_COLUMNS
                             : reprise_min(TALLY_COLUMNS, tally->shown.column);

    return tally->may_end_in_crash && tally->shown.line - at.line < TALLY_LINES &&
           at.column < known &&
           0 != memcmp(&tally->beginnings[at.line % TALLY_LINES][at.column], bytes,
                       reprise_min(rest_of_line(bytes, length), known - at.column));
}

static void note_shown(tally_t *tally, const char *bytes, size_t length)
{
    tally_place_t *at = &tally->worker;

    for (size_t piece = 0; length > 0; bytes += piece, length -= piece) {
        piece = rest_of_line(bytes, length);
        if (at->column < TALLY_COLUMNS) {
            memcpy(&tally->beginnings[at->line % TALLY_LINES][at->column], bytes,
                   reprise_min(piece, TALLY_COLUMNS - at->column));
        }
        advance(at, bytes, piece);
    }
    tally->shown = *at;
    tally->may_end_in_crash = false;
}

size_t tally_count_repeated(tally_t *tally, const char *bytes, size_t length)
{
    size_t repeated = 0;
    while (repeated < length && is_repeated(tally, bytes[repeated]) &&
           !contradicts_shown(tally, bytes + repeated, length - repeated)) {
        advance(&tally->worker, bytes + repeated++, 1);
    }
    if (repeated < length) {
        note_shown(tally, bytes + repeated, length - repeated);
    }
    return repeated;
}
