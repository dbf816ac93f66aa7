/* When the rank made its calls, and how long it waited in them.
 *
 * Reading the clock costs as much as a short message, and a note takes more space than a loop of
 * events. So there are two budgets. The clock is read for each event while readings take little of
 * the rank's time, and otherwise for every so many events. Each reading is noted while there are
 * few notes, and otherwise one in each span of the resolution. Both ends of a longer gap always
 * are. A rank that computes saves up for the burst of calls that follows.
 *
 * Nothing is read as a call returns. A call that waits runs opal_progress, so the last reading in
 * there is as good, and a call that does not wait is spared the cost. */
#include "ompi/mca/vprotocol/pessimist/engine/notes.h"

#include "lib/base/sizes.h"
#include "lib/base/times.h"
#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

enum {
    READINGS_PER_NOTE = 25, /* which by default take about 0.5% of the time */
    MOST_SAVED = 4096,      /* readings, and notes */
    LONGEST_STRIDE = 1024,  /* in events */
    NOTES_PER_DOUBLING = 1 << 17,
    MOST_DOUBLINGS = 16,

    TURNS_BEFORE_READING = 4, /* of progress, in one call */
    SHORTEST_WAIT_NS = 10000, /* that is worth a note */
};

typedef struct {
    uint64_t calls; /* before it */
    uint64_t time;
} reading_t;

uint64_t times_due = UINT64_MAX;

static struct {
    /* Each budget is the time up to which it has been spent. */
    uint64_t read_until, noted_until;
    uint64_t stride;
    reading_t latest;
    uint32_t latest_kind; /* of its note */
    bool is_latest_noted;

    uint64_t turns_at; /* the place of the latest turn of progress */
    unsigned turns;
    uint64_t waiting_since; /* or 0 */
    reading_t waiting;
    uint64_t waiting_at;
} times;

static uint64_t read_clock(void)
{
    return (uint64_t) reprise_clock(CLOCK_REALTIME);
}

/* A log without payloads is meant to stay small, so its times thin out as they add up. */
static uint64_t resolution(void)
{
    const uint64_t doublings =
        pessimist.has_payloads ? 0 : (notes.times.count - notes.first_time) / NOTES_PER_DOUBLING;
    const double finest = pessimist.parameters.resolution * REPRISE_NANOSECONDS;

    return (uint64_t) (finest * (double) (UINT64_C(1) << reprise_min(doublings, MOST_DOUBLINGS)));
}

/* Spends one `price` of a budget, and returns how many more it has. */
static uint64_t spend(uint64_t *until, uint64_t now, uint64_t price)
{
    const uint64_t earliest = now - reprise_min(now, MOST_SAVED * price);
    *until = reprise_min(reprise_max(*until, earliest), now) + price;
    return *until < now ? (now - *until) / reprise_max(price, 1) : 0;
}

bool times_may_note(uint64_t calls)
{
    return notes_are_on() && !mode_is_replaying() && calls >= notes.times.base;
}

static void note(uint32_t kind, reading_t reading, uint32_t duration)
{
    if (times_may_note(reading.calls)) {
        note_append(&notes.times, reading.calls, note_of_time(kind, reading.time, duration));
        (void) spend(&times.noted_until, reading.time, resolution());
    }
}

static bool is_worth_noting(uint64_t now)
{
    return now - times.latest.time >= resolution() || times.noted_until <= now;
}

static void note_latest(void)
{
    if (!times.is_latest_noted) {
        note(times.latest_kind, times.latest, 0);
        times.is_latest_noted = true;
    }
}

static void note_wait(void)
{
    const uint64_t waited = times.waiting.time - times.waiting_since;

    if (waited >= SHORTEST_WAIT_NS && is_worth_noting(times.waiting.time)) {
        note_latest();
        note(NOTE_WAITED, times.waiting, (uint32_t) reprise_min(waited / 1000, UINT32_MAX));
    }
    times.waiting_since = 0;
}

void times_end_wait(void)
{
    if (0 != times.waiting_since) {
        note_wait();
    }
}

void times_sample(uint32_t kind)
{
    notes.times.kept_from = UINT64_MAX; /* Any stall is over. */
    if (notes.are_too_long) {
        notes_shorten();
    }
    const reading_t now = {call_log_events(), read_clock()};

    times_end_wait();
    if (now.time - times.latest.time >= resolution()) {
        note_latest();
    }
    const bool is_noted = is_worth_noting(now.time) || EVENT_FINALIZE == kind;
    times.latest = now;
    times.latest_kind = NOTE_ENTERED == kind ? NOTE_ENTERED : NOTE_TIME;
    times.is_latest_noted = false;
    if (is_noted) {
        note_latest();
    }

    const uint64_t price = resolution() / (notes_are_sparse() ? 1 : READINGS_PER_NOTE);
    const uint64_t left = spend(&times.read_until, now.time, price);
    times.stride = 0 == left ? reprise_min(2 * times.stride, LONGEST_STRIDE)
                             : reprise_max(times.stride / left, 1);
    times_due = now.calls + times.stride - (NOTE_ENTERED == kind);
}

void times_note_now(void)
{
    times.waiting_since = 0;
    times.stride = 1;
    times.is_latest_noted = true;
    times_due = 0;
    note(NOTE_WAITED, (reading_t){call_log_events(), read_clock()}, 0);
}

/* It changes with each call, even one that has no event. */
static uint64_t place(void)
{
    return call_log_events() + notes.named_calls;
}

static void see_wait(void)
{
    const reading_t now = {call_log_events(), read_clock()};

    if (place() != times.waiting_at) {
        times.waiting_at = place();
        times_end_wait();
        stalls_forget();
    }
    times.waiting = now;
    if (0 == times.waiting_since) {
        times.waiting_since = now.time;
    } else if (now.time - times.waiting_since >= SHORTEST_WAIT_NS) {
        times_due = 0;
    }
    stalls_watch(now.calls, now.time);
}

/* Threads share the count of turns without the lock. A lost update only shifts a reading. */
int times_progress(void)
{
    if (place() != times.turns_at) {
        times.turns_at = place();
        times.turns = 0;
    } else if (times.turns < TURNS_BEFORE_READING) {
        times.turns++;
    } else if (!serializer_is_needed()) {
        see_wait();
    } else if (reprise_try_lock()) {
        see_wait();
        reprise_unlock();
    }
    return 0;
}
