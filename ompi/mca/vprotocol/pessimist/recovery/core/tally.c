#include "ompi/mca/vprotocol/pessimist/recovery/core/tally.h"

#include <string.h>

static bool is_repeated(const tally_t *tally, char byte)
{
    return tally->worker.line < tally->shown.line ||
           (tally->worker.column < tally->shown.column && '\n' != byte);
}

static void advance(tally_place_t *place, const char *bytes, size_t length)
{
    const char *end = bytes + length;
    for (const char *newline; NULL != (newline = memchr(bytes, '\n', end - bytes));) {
        *place = (tally_place_t){.line = place->line + 1};
        bytes = newline + 1;
    }
    place->column += end - bytes;
}

size_t tally_count_repeated(tally_t *tally, const char *bytes, size_t length)
{
    size_t repeated = 0;
    while (repeated < length && is_repeated(tally, bytes[repeated])) {
        advance(&tally->worker, bytes + repeated++, 1);
    }
    if (repeated < length) {
        advance(&tally->worker, bytes + repeated, length - repeated);
        tally->shown = tally->worker;
    }
    return repeated;
}
