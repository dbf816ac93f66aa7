/* Keeps the sender logs short. A message can go once the receiver's snapshot holds it, and the
 * sender's is past it too, since a restarted sender checks what it repeats against the log. */
#include <stdlib.h>

#include "lib/base/report.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

/* The counts are of messages between this rank and one peer, from the first on. */
typedef struct {
    uint64_t kept_bytes;
    uint64_t sent_at_snapshot;
    uint64_t held_by_peer; /* The peer's snapshot holds this many of ours. */
} ledger_t;

typedef struct trim {
    const protected_rank_t *self;
    uint64_t limit;
    uint64_t kept_bytes;
    _Atomic uint64_t event_bytes, system_call_bytes;
    uint64_t alarm; /* The size at which to ask for a checkpoint. */
    ledger_t ledgers[];
} trim_t;

static uint64_t determinant_bytes(const trim_t *trim)
{
    return trim->event_bytes + trim->system_call_bytes;
}

static void measure(trim_t *trim, int peer)
{
    ledger_t *ledger = &trim->ledgers[peer];
    const uint64_t kept = rollback_kept_bytes(peer);

    trim->kept_bytes += kept - ledger->kept_bytes;
    ledger->kept_bytes = kept;
}

/* Half the limit leaves peers time to answer. If they cannot, we do not keep asking at once. */
static void set_alarm(trim_t *trim)
{
    const uint64_t later = trim->kept_bytes + trim->limit / 8;
    trim->alarm = later > trim->limit / 2 ? later : trim->limit / 2;
}

static void trim_log(trim_t *trim, int peer)
{
    const ledger_t *ledger = &trim->ledgers[peer];
    const uint64_t below = ledger->held_by_peer < ledger->sent_at_snapshot
                               ? ledger->held_by_peer
                               : ledger->sent_at_snapshot;
    if (below > 0) {
        trim->self->page->trimmed = true;
        rollback_trim_sent(peer, below);
        measure(trim, peer);
        set_alarm(trim);
    }
}

void trim_note_growth(trim_t *trim, int peer)
{
    measure(trim, peer);
    if (trim->kept_bytes + determinant_bytes(trim) < trim->alarm) {
        return;
    }
    set_alarm(trim);
    page_want_checkpoint(trim->self->page, WISH_NOW);
}

static void check_determinants(trim_t *trim)
{
    const uint64_t size = determinant_bytes(trim);

    if (size >= trim->limit / 8 && trim->kept_bytes + size >= trim->limit / 2) {
        page_want_checkpoint(trim->self->page, WISH_NOW);
    }
}

void trim_note_events(trim_t *trim, uint64_t size)
{
    trim->event_bytes = size;
    check_determinants(trim);
}

void trim_note_system_calls(trim_t *trim, uint64_t size)
{
    trim->system_call_bytes = size;
    check_determinants(trim);
}

bool trim_is_urgent(const trim_t *trim)
{
    return trim->kept_bytes + determinant_bytes(trim) >= trim->limit / 4 * 3;
}

void trim_after_snapshot(trim_t *trim)
{
    trim->event_bytes = 0;
    trim->system_call_bytes = 0;
    trim->self->page->trimmed = true;
    rollback_trim_events();
    for (int rank = 0; rank < trim->self->size; rank++) {
        ledger_t *ledger = &trim->ledgers[rank];
        ledger->sent_at_snapshot = rollback_sent_count(rank);
        if (rank == trim->self->rank) {
            ledger->held_by_peer = ledger->sent_at_snapshot;
        } else {
            const uint64_t held = peers_messages_held(rank);
            /* It is said even if it is not new, since a restart may have made the peer forget. */
            if (held > 0) {
                worker_tell(trim->self, rank, CONTROL_MAY_TRIM, held);
            }
        }
        trim_log(trim, rank);
    }
}

void trim_receive(trim_t *trim, const control_message_t *message)
{
    trim->ledgers[message->from].held_by_peer = message->value;
    trim_log(trim, message->from);
}

trim_t *trim_open(const protected_rank_t *self, uint64_t limit)
{
    trim_t *trim = reprise_must_have(calloc(1, sizeof *trim + self->size * sizeof(ledger_t)));

    trim->self = self;
    trim->limit = limit;
    set_alarm(trim);
    rollback_set_largest_segment(limit / 16);
    return trim;
}
