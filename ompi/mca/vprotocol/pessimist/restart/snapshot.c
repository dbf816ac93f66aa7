/* A snapshot is a dormant fork of the worker. */
#include <fcntl.h>
#include <unistd.h>

#include "lib/base/invariant.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"

static void explain_once(const protected_rank_t *self, obstacle_t obstacle)
{
    if (!atomic_exchange(&self->page->explained, true)) {
        worker_tell(self, 0, CONTROL_OBSTRUCTED, obstacle);
    }
}

static void await_order(const protected_rank_t *self, snapshot_order_t order)
{
    siginfo_t info;
    sigset_t orders;

    (void) sigemptyset(&orders);
    (void) sigaddset(&orders, SNAPSHOT_SIGNAL);
    while (sigwaitinfo(&orders, &info) < 0 || info.si_pid != self->keeper ||
           info.si_value.sival_int != (int) order) {
    }
}

/* The life of a snapshot. Returns in each worker that it forks. */
static void lie_dormant(protected_rank_t *self, int to_worker)
{
    process_title_t title;

    process_disguise("reprise-dormant", &title);
    participants_lie_dormant();
    worker_tell(self, self->rank, CONTROL_SNAPSHOT_READY, getpid());
    await_order(self, ORDER_COMMITTED);
    /* This fails only if the worker has died meanwhile. */
    (void) !write(to_worker, "", 1);
    (void) close(to_worker);

    process_side_t side = PROCESS_PARENT;
    while (PROCESS_PARENT == side) {
        await_order(self, ORDER_RESTART);
        side = process_fork_for(self->keeper, &self->page->worker);
    }
    if (PROCESS_FAILED == side) {
        _exit(1);
    }
    REPRISE_ASSERT(self->page->incarnation > self->incarnation);
    self->incarnation = self->page->incarnation;
    process_unmask(&title);
}

/* The worker stands still until the keeper has committed the snapshot, so whichever of the two
 * snapshots a death leaves in force, the output and the undo log agree with it. */
static snapshot_result_t fork_snapshot(protected_rank_t *self, bool then_die)
{
    int ends[2];
    char committed = 0;

    system_must(pipe2(ends, O_CLOEXEC), "make a pipe");
    const process_side_t side = process_fork_for(self->keeper, NULL);
    if (PROCESS_CHILD == side) {
        (void) close(ends[0]);
        lie_dormant(self, ends[1]);
        return SNAPSHOT_RESTARTED;
    }
    if (then_die) {
        worker_die(self);
    }
    if (PROCESS_FAILED == side) {
        explain_once(self, OBSTACLE_FORK);
    }
    (void) close(ends[1]);
    const bool taken = 1 == read(ends[0], &committed, 1);
    (void) close(ends[0]);
    return taken ? SNAPSHOT_TAKEN : SNAPSHOT_NOT_TAKEN;
}

snapshot_result_t snapshot_take(protection_t *rank, bool needed, bool then_die)
{
    snapshot_result_t result = SNAPSHOT_NOT_TAKEN;
    const int program_errno = errno;

    REPRISE_ASSERT(rank->busy);
    if (0 != rank->stubborn_thread && process_has_thread(rank->stubborn_thread)) {
        return SNAPSHOT_NOT_TAKEN;
    }
    rank->page->snapshot_begun_at = process_now();
    const obstacle_t obstacle = participants_prepare(rank);
    if (OBSTACLE_NONE == obstacle) {
        result = fork_snapshot(&rank->self, then_die);
        if (SNAPSHOT_RESTARTED == result) {
            participants_restart(rank);
        } else {
            participants_resume(rank, SNAPSHOT_TAKEN == result);
        }
    } else if (needed) {
        explain_once(&rank->self, obstacle);
    }
    errno = program_errno;
    return result;
}
