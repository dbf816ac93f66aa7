#include "ompi/mca/vprotocol/pessimist/restart/trim.h"

#include <stdlib.h>

#include "lib/base/report.h"
#include "lib/supervisor/worker.h"
#include "ompi/mca/vprotocol/pessimist/restart/peers.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

/* Counts are of the first messages between this rank and the peer. */
typedef struct {
    uint64_t kept_bytes;
    uint64_t sent_at_snapshot;
    uint64_t held_by_peer; /* in its snapshot */
    uint64_t held_by_us;   /* as we last told it */
    bool awaits_answer;
} ledger_t;

static struct {
    ledger_t *ledgers;
    uint64_t limit;
    uint64_t kept_bytes;
    uint64_t alarm; /* the size at which to ask for snapshots */
} trim;

static void measure(int peer)
{
    ledger_t *ledger = &trim.ledgers[peer];
    const uint64_t kept = rollback_kept_bytes(peer);

    trim.kept_bytes += kept - ledger->kept_bytes;
    ledger->kept_bytes = kept;
}

/* Half the limit leaves peers time to answer. If they cannot, we do not keep asking at once. */
static void set_alarm(void)
{
    const uint64_t later = trim.kept_bytes + trim.limit / 8;
    trim.alarm = later > trim.limit / 2 ? later : trim.limit / 2;
}

static void trim_log(int peer)
{
    const ledger_t *ledger = &trim.ledgers[peer];
    const uint64_t below = ledger->held_by_peer < ledger->sent_at_snapshot
                               ? ledger->held_by_peer
                               : ledger->sent_at_snapshot;
    if (below > 0) {
        worker_family.page->trimmed = true;
        rollback_trim_sent(peer, below);
        measure(peer);
        set_alarm();
    }
}

void trim_note_growth(int peer)
{
    measure(peer);
    if (trim.kept_bytes < trim.alarm) {
        return;
    }
    set_alarm();
    family_want_snapshot(worker_family.page);
    for (int rank = 0; rank < worker_family.size; rank++) {
        if (rank != worker_family.rank &&
            rollback_sent_count(rank) > trim.ledgers[rank].held_by_peer) {
            worker_tell(rank, LETTER_SNAPSHOT_WANTED, 0);
        }
    }
}

void trim_after_snapshot(void)
{
    worker_family.page->trimmed = true;
    rollback_trim_events();
    for (int rank = 0; rank < worker_family.size; rank++) {
        ledger_t *ledger = &trim.ledgers[rank];
        ledger->sent_at_snapshot = rollback_sent_count(rank);
        if (rank == worker_family.rank) {
            ledger->held_by_peer = ledger->sent_at_snapshot;
        } else {
            const uint64_t held = peers_messages_held(rank);
            if (held > ledger->held_by_us || ledger->awaits_answer) {
                worker_tell(rank, LETTER_MAY_TRIM, held);
            }
            ledger->held_by_us = held;
            ledger->awaits_answer = false;
        }
        trim_log(rank);
    }
}

void trim_receive(const letter_t *letter)
{
    ledger_t *ledger = &trim.ledgers[letter->from];

    if (LETTER_SNAPSHOT_WANTED == letter->kind) {
        ledger->awaits_answer = true;
        family_want_snapshot(worker_family.page);
    } else {
        ledger->held_by_peer = letter->value;
        trim_log(letter->from);
    }
}

void trim_open(uint64_t limit)
{
    trim.ledgers = reprise_must_have(calloc(worker_family.size, sizeof *trim.ledgers));
    trim.limit = limit;
    set_alarm();
    rollback_set_largest_segment(limit / 16);
}
