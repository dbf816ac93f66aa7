/* A snapshot is a dormant fork of the worker. */
#include <unistd.h>

#include "lib/base/invariant.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"

static void explain_once(const protected_rank_t *self, obstacle_t obstacle)
{
    if (!atomic_exchange(&self->page->explained, true)) {
        worker_tell(self, 0, CONTROL_OBSTRUCTED, obstacle);
    }
}

static void await_restart(const protected_rank_t *self)
{
    siginfo_t info;
    sigset_t orders;

    (void) sigemptyset(&orders);
    (void) sigaddset(&orders, RESTART_SIGNAL);
    while (sigwaitinfo(&orders, &info) < 0 || info.si_pid != self->keeper) {
    }
}

/* The life of a snapshot. Returns in each worker that it forks. */
static void lie_dormant(protected_rank_t *self, uint32_t round)
{
    process_title_t title;

    process_disguise("reprise-dormant", &title);
    worker_offer_snapshot(self, round);

    process_side_t side = PROCESS_PARENT;
    while (PROCESS_PARENT == side) {
        await_restart(self);
        side = process_fork_for(self->keeper, &self->page->worker);
    }
    if (PROCESS_FAILED == side) {
        _exit(1);
    }
    REPRISE_ASSERT(self->page->incarnation > self->incarnation);
    self->incarnation = self->page->incarnation;
    process_unmask(&title);
}

/* The worker stands still until the round has ended. That keeps the ranks' snapshots consistent,
 * and whichever of the two snapshots a death leaves in force, the output agrees with it. */
static snapshot_result_t fork_snapshot(protected_rank_t *self, uint32_t round, bool then_die)
{
    pessimist.kernel->share_on_fork(true);
    const process_side_t side = process_fork_for(self->keeper, &self->page->offered);
    if (PROCESS_CHILD == side) {
        lie_dormant(self, round);
        return SNAPSHOT_RESTARTED;
    }
    pessimist.kernel->share_on_fork(false);
    if (then_die) {
        worker_die(self);
    }
    if (PROCESS_FAILED == side) {
        explain_once(self, OBSTACLE_FORK);
        worker_decline(self, round);
        return SNAPSHOT_NOT_TAKEN;
    }
    return worker_await_commit(self, round) ? SNAPSHOT_TAKEN : SNAPSHOT_NOT_TAKEN;
}

snapshot_result_t snapshot_take(protection_t *rank, uint32_t round, bool needed, bool then_die)
{
    snapshot_result_t result = SNAPSHOT_NOT_TAKEN;
    const int program_errno = errno;

    REPRISE_ASSERT(rank->busy);
    const obstacle_t obstacle = participants_prepare(rank);
    if (OBSTACLE_NONE == obstacle) {
        result = fork_snapshot(&rank->self, round, then_die);
        if (SNAPSHOT_RESTARTED == result) {
            participants_restart(rank);
        } else {
            participants_resume(rank, SNAPSHOT_TAKEN == result);
        }
    } else {
        if (needed && OBSTACLE_PASSING != obstacle) {
            explain_once(&rank->self, obstacle);
        }
        worker_decline(&rank->self, round);
    }
    errno = program_errno;
    return result;
}
