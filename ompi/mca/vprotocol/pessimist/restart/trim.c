/* Keeps the log short. A checkpoint needs nothing that was logged before it, so each one empties
 * the log, and a log that grows asks for the next. */
#include <stdlib.h>

#include "lib/base/report.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

typedef struct trim {
    const protected_rank_t *self;
    uint64_t limit;
    _Atomic uint64_t message_bytes, event_bytes, system_call_bytes;
    uint64_t bytes_to[]; /* The messages again, by peer. */
} trim_t;

static uint64_t total(const trim_t *trim)
{
    return trim->message_bytes + trim->event_bytes + trim->system_call_bytes;
}

/* Half the limit leaves the other ranks time to come to a safe point. */
static void check(const trim_t *trim)
{
    if (total(trim) >= trim->limit / 2) {
        page_want_checkpoint(trim->self->page, WISH_NOW);
    }
}

void trim_note_growth(trim_t *trim, int peer)
{
    const uint64_t kept = rollback_kept_bytes(peer);

    trim->message_bytes += kept - trim->bytes_to[peer];
    trim->bytes_to[peer] = kept;
    check(trim);
}

void trim_note_events(trim_t *trim, uint64_t size)
{
    trim->event_bytes = size;
    check(trim);
}

void trim_note_system_calls(trim_t *trim, uint64_t size)
{
    trim->system_call_bytes = size;
    check(trim);
}

bool trim_is_urgent(const trim_t *trim)
{
    return total(trim) >= trim->limit / 4 * 3;
}

void trim_begin_interval(trim_t *trim)
{
    trim->message_bytes = trim->event_bytes = trim->system_call_bytes = 0;
    memset(trim->bytes_to, 0, trim->self->size * sizeof *trim->bytes_to);
}

void trim_after_snapshot(trim_t *trim)
{
    trim->self->page->trimmed = true;
    rollback_trim();
    trim_begin_interval(trim);
}

trim_t *trim_open(const protected_rank_t *self, uint64_t limit)
{
    trim_t *trim = reprise_must_have(calloc(1, sizeof *trim + self->size * sizeof(uint64_t)));

    trim->self = self;
    trim->limit = limit;
    rollback_set_largest_segment(limit / 16);
    return trim;
}
