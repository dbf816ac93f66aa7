/* When the job is saved: by the clock, on request, and soon after an effect that a later job could
 * not take back. Only the root has a plan. */
#include <math.h>
#include <stdlib.h>

#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "lib/supervisor/terminal.h"
#include "lib/undo/undo.h"

/* Between two saves, the job runs for at least this many times what the earlier one took: if the
 * later comes by default, and if it follows such an effect. */
enum { DEFAULT_SPACING = 100, SOON_SPACING = 20 };

enum { LEAST_DEFAULT_SECONDS = 15 * 60, ALIVE_SECONDS = 10 };
static const double progress_seconds = 0.25;

/* A save that is put off waits twice as long each time. */
enum { MOST_DELAYS = 5 };
static const double first_delay_seconds = 0.1;

struct save_plan {
    protocol_t *protocol;
    const keeper_settings_t *settings;
    struct event *due_timer, *alive_timer, *progress_timer, *retry_timer;
    save_t wanted, under_way;
    int delays;                  /* How often the save has been put off. */
    uint64_t begun_at, ended_at; /* Those of the last save. */
    terminal_line_t line;
};

static save_status_t *status_of(const save_plan_t *plan)
{
    return &plan->protocol->self->page->save_status;
}

static bool is_saving(const save_plan_t *plan)
{
    return status_of(plan)->begun != status_of(plan)->ended;
}

void save_plan_pursue(save_plan_t *plan)
{
    protocol_t *protocol = plan->protocol;

    protocol->wanted_save =
        is_saving(plan) || evtimer_pending(plan->retry_timer, NULL) ? SAVE_NONE : plan->wanted;
    if (SAVE_NONE != protocol->wanted_save) {
        checkpoint_request(protocol, protocol->self->page->checkpoint, WISH_NOW);
    }
}

void save_plan_want(save_plan_t *plan, save_t kind)
{
    /* No job could go on from where a recording stopped. */
    kind = plan->settings->only_records && SAVE_AND_STOP == kind ? SAVE_AND_GO_ON : kind;
    plan->wanted = kind > plan->wanted ? kind : plan->wanted;
    save_plan_pursue(plan);
}

static double last_duration(const save_plan_t *plan)
{
    return (double) (plan->ended_at - plan->begun_at) / 1e6;
}

static void plan_next(const save_plan_t *plan)
{
    const double every = plan->settings->save_seconds;

    if (CHECKPOINTS_BY_COST == every) {
        system_set_timer(plan->due_timer,
                         fmax(LEAST_DEFAULT_SECONDS, DEFAULT_SPACING * last_duration(plan)));
    } else if (every > 0) {
        system_set_timer(plan->due_timer, fmax(0, every - last_duration(plan)));
    }
}

void save_plan_note_effect(save_plan_t *plan)
{
    const double since = (double) (process_now() - plan->ended_at) / 1e6;
    const double left = is_saving(plan) ? 0 : SOON_SPACING * last_duration(plan) - since;
    const double every = plan->settings->save_seconds;

    if (plan->protocol->self->page->outlives_launch && 0 != every &&
        (CHECKPOINTS_BY_COST == every || since + left < every)) {
        system_set_timer(plan->due_timer, fmax(0, left));
    }
}

static void on_due(int fd, short what, void *argument)
{
    save_plan_t *plan = argument;

    (void) fd, (void) what;
    /* A program that takes checkpoints of its own needs no images, unless the user asks. */
    if (CHECKPOINTS_BY_COST != plan->settings->save_seconds || plan->settings->only_records ||
        0 == plan->protocol->self->page->program_checkpoints.whole) {
        save_plan_want(plan, SAVE_AND_GO_ON);
    }
}

static void on_time_up(int fd, short what, void *plan)
{
    (void) fd, (void) what;
    save_plan_want(plan, SAVE_AND_STOP);
}

static void on_alive(int fd, short what, void *argument)
{
    const save_plan_t *plan = argument;

    (void) fd, (void) what;
    if (plan->protocol->self->page->outlives_launch && !plan->protocol->self->page->released) {
        undo_note_alive(plan->settings->directory);
    }
    system_set_timer(plan->alive_timer, ALIVE_SECONDS);
}

static void on_progress(int fd, short what, void *argument)
{
    save_plan_t *plan = argument;
    const image_progress_t *progress = &status_of(plan)->progress;

    (void) fd, (void) what;
    terminal_show(&plan->line, progress->done, progress->total);
    system_set_timer(plan->progress_timer, progress_seconds);
}

void save_plan_note_begin(save_plan_t *plan, save_t kind)
{
    status_of(plan)->begun++;
    plan->begun_at = process_now();
    plan->under_way = kind;
    plan->wanted = kind >= plan->wanted ? SAVE_NONE : plan->wanted;
    plan->protocol->wanted_save = SAVE_NONE;
    (void) event_del(plan->due_timer);
    /* A job that goes on has the terminal for its own output. */
    if (SAVE_AND_STOP == kind) {
        plan->line = (terminal_line_t){.verb = "saving", .begun_at = plan->begun_at};
        system_set_timer(plan->progress_timer, progress_seconds);
    }
}

static void on_retry(int fd, short what, void *plan)
{
    (void) fd, (void) what;
    save_plan_pursue(plan);
}

void save_plan_put_off(save_plan_t *plan)
{
    (void) event_del(plan->progress_timer);
    status_of(plan)->begun--;
    system_set_timer(plan->retry_timer, ldexp(first_delay_seconds, plan->delays++));
    plan->protocol->accepts_loss = MOST_DELAYS == plan->delays;
    save_plan_want(plan, plan->under_way);
}

void save_plan_note_end(save_plan_t *plan, unsigned number, const char *failure)
{
    save_status_t *status = status_of(plan);

    (void) event_del(plan->progress_timer);
    terminal_clear(&plan->line);
    plan->delays = 0;
    plan->protocol->accepts_loss = false;
    status->ended++;
    status->checkpoint = number;
    (void) snprintf(status->failure, sizeof status->failure, "%s", failure);
    plan->ended_at = process_now();
    plan_next(plan);
    save_plan_pursue(plan);
}

save_plan_t *save_plan_open(struct event_base *base, protocol_t *protocol,
                            const keeper_settings_t *settings)
{
    save_plan_t *plan = reprise_must_have(malloc(sizeof *plan));
    const uint64_t now = process_now();

    *plan = (save_plan_t){
        .protocol = protocol,
        .settings = settings,
        .due_timer = reprise_must_have(evtimer_new(base, on_due, plan)),
        .alive_timer = reprise_must_have(evtimer_new(base, on_alive, plan)),
        .progress_timer = reprise_must_have(evtimer_new(base, on_progress, plan)),
        .retry_timer = reprise_must_have(evtimer_new(base, on_retry, plan)),
        .begun_at = now,
        .ended_at = now,
    };
    plan_next(plan);
    on_alive(-1, 0, plan);
    /* A launch that was slow to start must still make some progress. */
    if (settings->stop_seconds > 0) {
        system_set_timer(reprise_must_have(evtimer_new(base, on_time_up, plan)),
                         fmax(settings->stop_seconds - process_age(), settings->stop_seconds / 2));
    }
    return plan;
}
