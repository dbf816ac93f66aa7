#include <math.h>
#include <stdlib.h>

#include "lib/supervisor/faults.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

struct schedule {
    const protocol_t *protocol;
    const keeper_settings_t *settings;
    signals_t *signals;
    struct event *snapshot_timer, *failure_timer;
    uint64_t failures_drawn;
};

static void on_snapshot_due(int fd, short what, void *argument)
{
    const schedule_t *schedule = argument;
    shared_page_t *page = schedule->protocol->self->page;

    (void) fd, (void) what;
    if (page->event != schedule->protocol->snapshot_event) {
        page_want_snapshot(page);
    }
    system_set_timer(schedule->snapshot_timer, schedule->settings->snapshot_seconds);
}

void schedule_note_snapshot(schedule_t *schedule)
{
    const shared_page_t *page = schedule->protocol->self->page;
    const double period = schedule->settings->snapshot_seconds;
    const double taken = (double) (process_now() - page->snapshot_begun_at) / 1e6;

    if (period > 0) {
        /* However short the period, the program gets most of the time. */
        system_set_timer(schedule->snapshot_timer, fmax(period, 4 * taken));
    }
}

static void plan_failure(schedule_t *schedule)
{
    const protected_rank_t *self = schedule->protocol->self;
    const double mean = schedule->settings->failure_seconds * self->size;
    const double draw =
        faults_draw(schedule->settings->seed, self->rank, schedule->failures_drawn++);
    system_set_timer(schedule->failure_timer, mean * draw);
}

static void on_failure_due(int fd, short what, void *argument)
{
    schedule_t *schedule = argument;

    (void) fd, (void) what;
    signals_kill_worker(schedule->signals);
    plan_failure(schedule);
}

schedule_t *schedule_open(struct event_base *base, const protocol_t *protocol,
                          const keeper_settings_t *settings, signals_t *signals)
{
    schedule_t *schedule = reprise_must_have(malloc(sizeof *schedule));

    *schedule = (schedule_t){
        .protocol = protocol,
        .settings = settings,
        .signals = signals,
        .snapshot_timer = reprise_must_have(evtimer_new(base, on_snapshot_due, schedule)),
        .failure_timer = reprise_must_have(evtimer_new(base, on_failure_due, schedule)),
    };
    if (settings->failure_seconds > 0) {
        plan_failure(schedule);
    }
    return schedule;
}
