/* A worker looks at the shared page in each MPI call, which costs next to nothing. One that leaves
 * something there for long is computing or asleep, and gets a prompt (lib/process/prompt.h). A
 * prompt may find it at a place where it can do nothing, so more follow, ever less often. */
#include <math.h>
#include <stdlib.h>

#include "lib/process/prompt.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

/* In seconds. The worker itself asks for attention when its log grows, and tells nobody, so the
 * longest gap is also how often an idle keeper looks. */
static const double grace = 5e-3, shortest_gap = 2e-4, longest_gap = 0.25;

/* A gap is this share of the time for which nothing has changed. */
static const double gap_share = 0.05;

struct prompter {
    shared_page_t *page;
    struct event *timer;
    bool was_urgent;
    uint64_t changed_at;
    uint64_t calls; /* The worker's count at the last look. */
};

static bool is_urgent(const shared_page_t *page)
{
    return page->attention || page_wants_snapshot(page);
}

/* Returns whether the worker has just got something to do. */
static bool note_change(prompter_t *prompter)
{
    if (prompter->was_urgent == is_urgent(prompter->page)) {
        return false;
    }
    prompter->was_urgent = !prompter->was_urgent;
    prompter->changed_at = process_now();
    return prompter->was_urgent;
}

static void on_timer(int fd, short what, void *argument)
{
    prompter_t *prompter = argument;
    shared_page_t *page = prompter->page;
    const pid_t worker = page->worker;

    (void) fd, (void) what;
    const bool is_new = note_change(prompter);
    const bool is_wanted = prompter->was_urgent || page->wants_prompts;
    if (is_wanted && !is_new && 0 != worker && prompter->calls == page->calls) {
        const pid_t thread = atomic_exchange(&page->prompted_thread, 0);
        if (0 != thread) {
            prompt_send(worker, thread);
        }
    }
    prompter->calls = page->calls;

    const double gap = gap_share * (double) (process_now() - prompter->changed_at) / 1e6;
    const double least = prompter->was_urgent ? shortest_gap : grace;
    system_set_timer(prompter->timer,
                     is_wanted ? fmin(longest_gap, fmax(least, gap)) : longest_gap);
}

void prompter_review(prompter_t *prompter)
{
    if (note_change(prompter)) {
        prompter->calls = prompter->page->calls;
        system_set_timer(prompter->timer, grace);
    }
}

prompter_t *prompter_open(struct event_base *base, shared_page_t *page)
{
    prompter_t *prompter = reprise_must_have(malloc(sizeof *prompter));

    *prompter = (prompter_t){.page = page,
                             .timer = reprise_must_have(evtimer_new(base, on_timer, prompter))};
    system_set_timer(prompter->timer, longest_gap);
    return prompter;
}
