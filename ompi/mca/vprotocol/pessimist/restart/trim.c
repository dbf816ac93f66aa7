/* Keeps the log short and cheap. A checkpoint needs nothing that was logged before it, so each one
 * empties the log, and a log that grows asks for the next.
 *
 * The log only spares the other ranks a rollback. So where one is allowed, a rank gives up its log
 * until the next checkpoint, rather than exceed the limit or spend too much time on it.
 *
 * A recording has no limit, and only begins new files at a checkpoint. Its keeper deletes old ones.
 */
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/base/sizes.h"
#include "lib/process/memory.h"
#include "lib/supervisor/process.h"
#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"
#include "ompi/mca/vprotocol/pessimist/engine/meter.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/settings.h"

/* Shares of the limit, in 32nds. At the first a rank asks for a checkpoint, at the second it waits
 * for one, and at the third its log is full. The rest is for a new file of each of the four streams
 * of determinants, for the notes, and for spare files. Those may also take what the log leaves. */
enum { ASKS = 16, WAITS = 20, FULL = 24, SEGMENT = 1, SPARES = 3, FEW_DETERMINANTS = 4 };

/* The spare files of the system calls count as part of the log, and must not ask for a checkpoint.
 */
enum { SYSTEM_CALL_SPARES = 12 };

/* The rank earns a share of its time, and spends that on logging messages and on the checkpoints
 * that they force. It may carry some savings into an interval, which pay for a burst. If it could
 * not afford the last interval it keeps less, so as not to waste much on each new attempt. */
enum { EARNED_PER_MILLE = 10, RETRY_PER_MILLE = 1, MOST_SAVED_US = 500000 };

/* So short a log costs a few milliseconds, and is kept however little the rank has earned. If it
 * forces a checkpoint, the rank may borrow for that as much as it could have saved. */
enum { ALWAYS_AFFORDABLE = 16 << 20 };

/* Starting a file is timed. The messages in between are not, as a clock would cost more. */
enum { MESSAGES_PER_US = 40, BYTES_PER_US = 4096 };

/* How long a rank waits for a checkpoint at a time, and in all if its log must not have a gap. */
enum { PATIENCE_US = 250000, MOST_PATIENCE_US = 10000000 };

typedef struct {
    uint64_t bytes, count;
} ledger_t;

typedef struct trim {
    const protected_rank_t *self;
    uint64_t limit;
    bool must_log; /* The user wants each rank to recover alone, or to be checked. */

    _Atomic uint64_t message_bytes, event_bytes, system_call_bytes, spare_bytes;
    atomic_bool has_gap;
    bool has_paid; /* For the checkpoint that it has asked for. */
    uint64_t waited_us;
    bool has_warned;

    int64_t savings_us;
    uint64_t interval_begun_at, earned_until, growth_begun_at;
    uint64_t pause_us;      /* At the last checkpoint. */
    uint64_t checkpoint_us; /* An estimate for the next, or 0 until it is needed. */
    uint64_t new_pages_us;  /* Spent in this interval on files that no spare could serve. */
    bool has_looked_ahead;  /* Since the log last grew. */
    bool has_ledgers;
    ledger_t ledgers[]; /* What has been counted of the messages to each peer. */
} trim_t;

static uint64_t share(const trim_t *trim, int parts)
{
    return trim->limit / 32 * parts;
}

static uint64_t total(const trim_t *trim)
{
    return trim->message_bytes + trim->event_bytes + trim->system_call_bytes;
}

/* Whether checkpoints come by the clock, so that a gap in the log will end. */
static bool is_timed(void)
{
    return 0 != recovery_settings.every;
}

/* A rank that still repeats itself needs its log. */
static bool may_leave_gap(const trim_t *trim)
{
    return !trim->must_log && !trim->self->page->released && cursor_is_at_end();
}

static void note_gap(trim_t *trim, const char *missing)
{
    trim->self->page->trimmed = true;
    if (!atomic_exchange(&trim->has_gap, true)) {
        pessimist.kernel->forgo_recovery(missing);
        supervisor_trace(trim->self, TRACE_STEPS, "worker %u: its log will lack %s",
                         trim->self->incarnation, missing);
    }
}

static void stop_logging_messages(trim_t *trim, const char *missing)
{
    trim->self->page->lacks_messages = true;
    note_gap(trim, missing);
    sender_logs_suspend(missing);
}

/* A restarted rank inherits what earlier incarnations have logged since the checkpoint. */
static void open_ledgers(trim_t *trim)
{
    for (int peer = 0; peer < trim->self->size; peer++) {
        trim->ledgers[peer] = (ledger_t){sender_log_size(peer), sender_log_count(peer)};
        trim->message_bytes += trim->ledgers[peer].bytes;
    }
    trim->has_ledgers = true;
}

/* The spares give way to a log that is about to grow by that much. */
static void limit_spares(trim_t *trim, uint64_t growth)
{
    const uint64_t room = share(trim, FULL + SPARES);

    trim->spare_bytes = sender_logs_limit_spares(
        reprise_min(share(trim, WAITS), room - reprise_min(room, total(trim) + growth)));
}

bool trim_admits_growth(trim_t *trim, uint64_t bytes)
{
    trim->growth_begun_at = process_now();
    if (!trim->has_ledgers) {
        open_ledgers(trim);
    }
    limit_spares(trim, bytes);
    if (total(trim) + bytes <= share(trim, FULL) || !may_leave_gap(trim)) {
        return true;
    }
    stop_logging_messages(trim, "its latest messages, which did not fit within --log-limit");
    if (!is_timed()) {
        page_want_checkpoint(trim->self->page, WISH_NOW);
    }
    return false;
}

static void earn(trim_t *trim, uint64_t now)
{
    trim->savings_us += (int64_t) ((now - trim->earned_until) * EARNED_PER_MILLE / 1000);
    trim->earned_until = now;
}

static void keep_savings(trim_t *trim, int64_t most_us)
{
    trim->savings_us = trim->savings_us < most_us ? trim->savings_us : most_us;
}

static void count_growth(trim_t *trim, int peer, uint64_t length)
{
    const ledger_t before = trim->ledgers[peer];
    const ledger_t after = {sender_log_size(peer), sender_log_count(peer)};
    const uint64_t untimed = after.bytes - reprise_min(after.bytes, before.bytes + length);
    const uint64_t now = process_now();
    const uint64_t spares_before = trim->spare_bytes;

    trim->ledgers[peer] = after;
    trim->message_bytes += after.bytes - before.bytes;
    limit_spares(trim, 0);
    trim->new_pages_us += trim->spare_bytes == spares_before ? now - trim->growth_begun_at : 0;
    earn(trim, now);
    trim->savings_us -= (int64_t) (now - trim->growth_begun_at + untimed / BYTES_PER_US +
                                   (after.count - before.count) / MESSAGES_PER_US);
}

static uint64_t checkpoint_cost(trim_t *trim)
{
    if (0 == trim->checkpoint_us) {
        trim->checkpoint_us = 1 + trim->pause_us + memory_copy_us(getpid());
    }
    return trim->checkpoint_us;
}

/* A checkpoint frees the log's pages for reuse. The rank asks for one once new pages have cost as
 * much as it would, which also keeps a small program's log small. */
static bool has_outgrown_checkpoint(trim_t *trim)
{
    return trim->must_log && CHECKPOINTS_BY_COST == recovery_settings.every &&
           trim->message_bytes > ALWAYS_AFFORDABLE && trim->new_pages_us > checkpoint_cost(trim);
}

static bool pay_for_checkpoint(trim_t *trim)
{
    const int64_t cost = (int64_t) checkpoint_cost(trim);
    const int64_t credit = trim->message_bytes <= ALWAYS_AFFORDABLE ? MOST_SAVED_US : 0;

    trim->has_paid = cost <= trim->savings_us + credit;
    trim->savings_us -= trim->has_paid ? cost : 0;
    return trim->has_paid;
}

void trim_note_growth(trim_t *trim, int peer, uint64_t length)
{
    count_growth(trim, peer, length);
    trim->has_looked_ahead = false;

    const bool is_long = total(trim) >= share(trim, ASKS);
    const bool is_thrifty = is_timed() && may_leave_gap(trim);
    if (is_thrifty && trim->savings_us < 0 && trim->message_bytes > ALWAYS_AFFORDABLE) {
        stop_logging_messages(trim, "its latest messages, which took too much time to log");
    } else if (is_thrifty && is_long && !trim->has_paid && !pay_for_checkpoint(trim)) {
        stop_logging_messages(trim, "its latest messages, which would force checkpoints too often");
    } else if (is_long || has_outgrown_checkpoint(trim)) {
        page_want_checkpoint(trim->self->page, WISH_NOW);
    }
}

void trim_use_idle_time(trim_t *trim)
{
    if (!trim->must_log || trim->has_looked_ahead || !pessimist.has_payloads) {
        return;
    }
    const size_t size = sender_logs_lacking_size();
    const uint64_t begun = process_now();

    trim->has_looked_ahead = true;
    if (0 != size && total(trim) + trim->spare_bytes + size <= share(trim, ASKS)) {
        sender_logs_stock();
        limit_spares(trim, 0);
        trim->new_pages_us += process_now() - begun;
    }
}

static bool has_many_determinants(const trim_t *trim)
{
    return trim->event_bytes + trim->system_call_bytes >= share(trim, FEW_DETERMINANTS);
}

/* Another thread than the one in MPI may be here, and may hold lib/kernel's lock. A stream that
 * grows has been repeated to its end, so even a recovering worker is done with its older files. */
static bool must_drop_determinants(trim_t *trim)
{
    if (has_many_determinants(trim) && total(trim) + trim->spare_bytes >= share(trim, ASKS)) {
        page_want_checkpoint(trim->self->page, WISH_NOW);
        /* The program may make no MPI call, and the keeper looks too seldom to hold the limit. */
        pessimist.kernel->make_prompt_due();
    }
    if (total(trim) <= share(trim, FULL) || trim->must_log || trim->self->page->released) {
        return false;
    }
    note_gap(trim, "some of its calls, which did not fit within --log-limit");
    return true;
}

bool trim_note_events(trim_t *trim, uint64_t size)
{
    trim->event_bytes = size;
    return must_drop_determinants(trim);
}

bool trim_note_system_calls(trim_t *trim, uint64_t size)
{
    trim->system_call_bytes = size;
    return must_drop_determinants(trim);
}

uint64_t trim_patience(trim_t *trim)
{
    /* The thread that logs determinants cannot make room for them itself. */
    if (has_many_determinants(trim)) {
        trim->spare_bytes = sender_logs_limit_spares(0);
    }
    if (trim->has_gap || total(trim) < share(trim, WAITS)) {
        return 0;
    }
    if (0 == trim->waited_us) {
        return PATIENCE_US;
    }
    if (!trim->must_log || total(trim) < share(trim, FULL)) {
        return 0;
    }
    if (trim->waited_us >= MOST_PATIENCE_US && !trim->has_warned) {
        trim->has_warned = true;
        reprise_warn("the log grows past --log-limit, as some rank holds up the checkpoint. With "
                     "--rollback auto and without --strict, it would stop there.");
    }
    return trim->has_warned ? 0 : PATIENCE_US;
}

void trim_note_wait(trim_t *trim, uint64_t microseconds)
{
    trim->waited_us += 1 + microseconds;
}

void trim_begin_interval(trim_t *trim)
{
    trim->message_bytes = trim->event_bytes = trim->system_call_bytes = trim->spare_bytes = 0;
    trim->has_gap = trim->has_paid = trim->has_ledgers = false;
    trim->waited_us = trim->checkpoint_us = trim->new_pages_us = 0;
    trim->interval_begun_at = trim->earned_until = process_now();
    keep_savings(trim, MOST_SAVED_US);
    const bool logs_none =
        ROLLBACK_JOB == recovery_settings.rollback || !pessimist.parameters.payloads;
    trim->self->page->lacks_messages = logs_none;
    if (logs_none) {
        trim->self->page->trimmed |= !mode_policy()->only_records;
        sender_logs_suspend("its messages");
    } else {
        sender_logs_resume();
    }
}

void trim_end_interval(trim_t *trim)
{
    const uint64_t now = process_now();

    earn(trim, now);
    if (trim->has_gap) {
        keep_savings(trim, (int64_t) ((now - trim->interval_begun_at) * RETRY_PER_MILLE / 1000));
    }
}

void trim_after_checkpoint(trim_t *trim, uint64_t pause_us)
{
    trim->pause_us = pause_us;
    if (mode_policy()->only_records) {
        cursor_begin_interval();
    } else {
        trim->self->page->trimmed = true;
        /* Spares that no interval needs dwindle away. */
        (void) sender_logs_limit_spares(trim->spare_bytes / 2);
        cursor_trim();
    }
    trim_begin_interval(trim);
    limit_spares(trim, 0);
}

void trim_after_restart(trim_t *trim, bool is_alone)
{
    trim->self->page->trimmed = true;
    if (is_alone) {
        sender_logs_trim();
    } else {
        cursor_trim();
    }
}

trim_t *trim_open(const protected_rank_t *self)
{
    trim_t *trim = reprise_must_have(calloc(1, sizeof *trim + self->size * sizeof(ledger_t)));

    trim->self = self;
    trim->limit = recovery_settings.log_limit;
    trim->must_log = ROLLBACK_RANK == recovery_settings.rollback ||
                     (ROLLBACK_AUTO == recovery_settings.rollback && pessimist.parameters.strict);
    sender_logs_limit_files(share(trim, SEGMENT));
    cursor_watch_growth(share(trim, SEGMENT),
                        mode_policy()->only_records ? 0 : share(trim, SYSTEM_CALL_SPARES));
    meter_open(&self->page->logging_ns);
    trim_begin_interval(trim);
    return trim;
}
