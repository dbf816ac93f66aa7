#include <math.h>
#include <stdlib.h>

#include "lib/process/memory.h"
#include "lib/supervisor/faults.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

/* The program runs for at least this many times what the last attempt at a checkpoint cost, before
 * one that comes by default, by --every, or for a rank that wishes it soon or now. */
enum { DEFAULT_SPACING = 100, TIMED_SPACING = 4, SOON_SPACING = 20, NOW_SPACING = 1 };

/* More frequent checkpoints would save next to no work, and a run that ends sooner keeps its whole
 * log for a replay. */
static const double least_default_seconds = 10;

/* How long ranks wait for one that computes. It doubles whenever it has not been enough. */
static const double least_patience = 0.1, most_patience = 60;

struct schedule {
    protocol_t *protocol;
    const keeper_settings_t *settings;
    signals_t *signals;
    struct event *checkpoint_timer, *patience_timer, *failure_timer;
    uint64_t failures_drawn;

    /* These are the root's, and in seconds. */
    double due_at[WISH_NOW + 1]; /* When the next checkpoint is due, by what is wished. */
    double committed_at;
    double patience;
};

static double seconds_now(void)
{
    return (double) process_now() / 1e6;
}

void schedule_plan_checkpoint(schedule_t *schedule)
{
    double due = INFINITY;

    for (wish_t wish = WISH_NONE; wish <= schedule->protocol->wish; wish++) {
        due = fmin(due, schedule->due_at[wish]);
    }
    if (isfinite(due)) {
        system_set_timer(schedule->checkpoint_timer, fmax(0, due - seconds_now()));
    } else {
        (void) event_del(schedule->checkpoint_timer);
    }
}

/* `cost` is that of the last attempt, and `period` the least time until the next. */
static void space_out(schedule_t *schedule, double cost, double period)
{
    const double every = schedule->settings->checkpoint_seconds;
    const int spacing = CHECKPOINTS_BY_COST == every ? DEFAULT_SPACING : TIMED_SPACING;

    schedule->due_at[WISH_SOON] = seconds_now() + SOON_SPACING * cost;
    schedule->due_at[WISH_NONE] =
        0 == every ? INFINITY : seconds_now() + fmax(period, spacing * cost);
}

void schedule_note_outcome(schedule_t *schedule, outcome_t outcome, cost_t cost)
{
    const double every = schedule->settings->checkpoint_seconds;
    const double pause = (double) cost.pause_us / 1e6;

    if (OUTCOME_COMMITTED == outcome) {
        schedule->committed_at = seconds_now();
        const double copy = (double) cost.copy_us / 1e6;
        if (CHECKPOINTS_BY_COST == every) {
            space_out(schedule, pause + copy, least_default_seconds);
        } else {
            space_out(schedule, pause, every);
        }
        schedule->due_at[WISH_NOW] = seconds_now() + NOW_SPACING * pause;
        schedule->patience = fmin(most_patience, fmax(least_patience, 2 * pause));
    } else if (OUTCOME_DISTURBED != outcome) {
        const double lost = OUTCOME_LATE == outcome ? schedule->patience : least_patience;
        space_out(schedule, lost, 0);
        schedule->due_at[WISH_NOW] = seconds_now() + TIMED_SPACING * lost;
        if (OUTCOME_LATE == outcome) {
            schedule->patience = fmin(most_patience, 2 * schedule->patience);
        }
    }
    schedule_plan_checkpoint(schedule);
}

/* The program may have taken most of its memory since the last checkpoint. The root's own rank
 * stands for all. */
static double time_to_afford(const schedule_t *schedule)
{
    const protocol_t *protocol = schedule->protocol;

    if (CHECKPOINTS_BY_COST != schedule->settings->checkpoint_seconds ||
        WISH_NONE != protocol->wish) {
        return 0;
    }
    return schedule->committed_at +
           DEFAULT_SPACING * (double) memory_copy_us(protocol->self->page->worker) / 1e6;
}

static void on_checkpoint_due(int fd, short what, void *argument)
{
    schedule_t *schedule = argument;
    const double affordable_at = time_to_afford(schedule);

    (void) fd, (void) what;
    if (affordable_at > seconds_now()) {
        schedule->due_at[WISH_NONE] = affordable_at;
        schedule_plan_checkpoint(schedule);
    } else {
        protocol_begin_checkpoint(schedule->protocol, (uint64_t) (schedule->patience * 1e6));
    }
}

static void on_patience_lost(int fd, short what, void *protocol)
{
    (void) fd, (void) what;
    protocol_lose_patience(protocol);
}

void schedule_wait_for_others(schedule_t *schedule, uint64_t patience_us)
{
    system_set_timer(schedule->patience_timer, (double) patience_us / 1e6);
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

schedule_t *schedule_open(struct event_base *base, protocol_t *protocol,
                          const keeper_settings_t *settings, signals_t *signals)
{
    schedule_t *schedule = reprise_must_have(malloc(sizeof *schedule));

    *schedule = (schedule_t){
        .protocol = protocol,
        .settings = settings,
        .signals = signals,
        .checkpoint_timer = reprise_must_have(evtimer_new(base, on_checkpoint_due, schedule)),
        .patience_timer = reprise_must_have(evtimer_new(base, on_patience_lost, protocol)),
        .failure_timer = reprise_must_have(evtimer_new(base, on_failure_due, schedule)),
    };
    if (protocol_is_root(protocol)) {
        schedule_note_outcome(schedule, OUTCOME_COMMITTED, (cost_t){0});
    }
    if (settings->failure_seconds > 0) {
        plan_failure(schedule);
    }
    return schedule;
}
