#include "lib/supervisor/schedule.h"

#include <math.h>

#include "lib/supervisor/faults.h"
#include "lib/supervisor/history.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/signals.h"
#include "lib/supervisor/system.h"

static struct {
    const family_t *family;
    const keeper_settings_t *settings;
    struct event *snapshot_timer, *failure_timer;
    uint64_t failures_drawn;
} schedule;

static void on_snapshot_due(int fd, short what, void *unused)
{
    (void) fd, (void) what, (void) unused;
    if (schedule.family->page->event != history_snapshot_event()) {
        family_want_snapshot(schedule.family->page);
    }
    system_set_timer(schedule.snapshot_timer, schedule.settings->snapshot_seconds);
}

void schedule_note_snapshot(void)
{
    const double period = schedule.settings->snapshot_seconds;
    const double taken = (double) (process_now() - schedule.family->page->snapshot_begun) / 1e6;

    if (period > 0) {
        /* However short the period, the program gets most of the time. */
        system_set_timer(schedule.snapshot_timer, fmax(period, 4 * taken));
    }
}

void schedule_failure(void)
{
    const uint64_t now = process_now();
    if (signals_kill_worker()) {
        schedule.family->page->killed_at = now;
    }
}

static void plan_failure(void)
{
    const double mean = schedule.settings->failure_seconds * schedule.family->size;
    const double draw =
        faults_draw(schedule.settings->seed, schedule.family->rank, schedule.failures_drawn++);
    system_set_timer(schedule.failure_timer, mean * draw);
}

static void on_failure_due(int fd, short what, void *unused)
{
    (void) fd, (void) what, (void) unused;
    schedule_failure();
    plan_failure();
}

void schedule_open(struct event_base *base, const family_t *family,
                   const keeper_settings_t *settings)
{
    schedule.family = family;
    schedule.settings = settings;
    schedule.snapshot_timer = reprise_must_have(evtimer_new(base, on_snapshot_due, NULL));
    schedule.failure_timer = reprise_must_have(evtimer_new(base, on_failure_due, NULL));
    if (settings->failure_seconds > 0) {
        plan_failure();
    }
}
