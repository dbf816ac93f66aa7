#include "lib/supervisor/barrier.h"

#include "lib/supervisor/post.h"

enum { BRANCHES = 2 };

static struct {
    const family_t *family;
    bool finished;
    bool branch_finished[BRANCHES];
    bool reported; /* what the parent believes of this subtree */
} barrier;

static int child(int branch)
{
    return BRANCHES * barrier.family->rank + 1 + branch;
}

static void tell(int rank, letter_kind_t kind, bool value)
{
    post_send(&(letter_t){.kind = kind, .from = barrier.family->rank, .to = rank, .value = value});
}

static void report(bool finished)
{
    barrier.reported = finished;
    if (0 != barrier.family->rank) {
        tell((barrier.family->rank - 1) / BRANCHES, LETTER_SUBTREE_STATE, finished);
    } else if (finished) {
        tell(0, LETTER_RELEASE, true);
    }
}

static void report_change(void)
{
    bool finished = barrier.finished;
    for (int branch = 0; branch < BRANCHES && child(branch) < barrier.family->size; branch++) {
        finished = finished && barrier.branch_finished[branch];
    }
    if (finished != barrier.reported) {
        report(finished);
    }
}

void barrier_open(const family_t *family)
{
    barrier.family = family;
    /* Finds out now, not at the end, whether the keepers can reach each other. */
    report(false);
}

void barrier_set_finished(bool finished)
{
    barrier.finished = finished;
    report_change();
}

bool barrier_is_finished(void)
{
    return barrier.finished;
}

void barrier_receive(const letter_t *letter)
{
    if (LETTER_SUBTREE_STATE == letter->kind) {
        barrier.branch_finished[letter->from != child(0)] = 0 != letter->value;
        report_change();
        return;
    }
    barrier.family->page->released = true;
    for (int branch = 0; branch < BRANCHES && child(branch) < barrier.family->size; branch++) {
        tell(child(branch), LETTER_RELEASE, true);
    }
}
