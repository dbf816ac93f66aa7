#include "ompi/mca/vprotocol/pessimist/restart/snapshot.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"
#include "lib/supervisor/worker.h"
#include "lib/undo/descriptors.h"
#include "lib/undo/file_calls.h"
#include "lib/undo/undo.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

/* The program's thread that last stood in the way, or 0. */
static pid_t stubborn_thread;

static void explain_once(obstacle_t obstacle)
{
    if (!atomic_exchange(&worker_family.page->explained, true)) {
        worker_tell(0, LETTER_OBSTRUCTED, obstacle);
    }
}

static obstacle_t find_obstacle(void)
{
    stubborn_thread = process_shed_threads();
    if (0 != stubborn_thread) {
        return OBSTACLE_THREADS;
    }
    return descriptors_lead_to_child() ? OBSTACLE_PIPE : OBSTACLE_NONE;
}

static void await_order(family_order_t order)
{
    siginfo_t info;
    sigset_t orders;

    (void) sigemptyset(&orders);
    (void) sigaddset(&orders, FAMILY_SIGNAL);
    while (sigwaitinfo(&orders, &info) < 0 || info.si_pid != worker_family.keeper ||
           info.si_value.sival_int != (int) order) {
    }
}

/* The life of a snapshot. Returns in each worker that it forks. */
static void lie_dormant(int to_worker)
{
    process_disguise("reprise-dormant");
    descriptors_let_go();
    worker_tell(worker_family.rank, LETTER_SNAPSHOT_READY, getpid());
    await_order(FAMILY_COMMITTED);
    /* This fails only if the worker has died meanwhile. */
    (void) !write(to_worker, "", 1);
    (void) close(to_worker);

    process_side_t side = PROCESS_PARENT;
    while (PROCESS_PARENT == side) {
        await_order(FAMILY_RESTART);
        side = process_fork_for(worker_family.keeper, &worker_family.page->worker);
    }
    if (PROCESS_FAILED == side) {
        _exit(1);
    }
    worker_family.incarnation = worker_family.page->incarnation;
    stubborn_thread = 0;
    process_unmask();
    undo_roll_back();
    descriptors_restore_files();
}

/* The worker stands still until the keeper has committed the snapshot, so whichever of the two
 * snapshots a death leaves in force, the output and the journal agree with it. */
static snapshot_result_t fork_snapshot(bool then_die)
{
    int ends[2];
    char committed = 0;

    system_must(pipe2(ends, O_CLOEXEC), "make a pipe");
    const process_side_t side = process_fork_for(worker_family.keeper, NULL);
    if (PROCESS_CHILD == side) {
        (void) close(ends[0]);
        lie_dormant(ends[1]);
        return SNAPSHOT_RESTARTED;
    }
    if (then_die) {
        worker_die();
    }
    if (PROCESS_FAILED == side) {
        explain_once(OBSTACLE_FORK);
    }
    (void) close(ends[1]);
    const bool taken = 1 == read(ends[0], &committed, 1);
    (void) close(ends[0]);
    return taken ? SNAPSHOT_TAKEN : SNAPSHOT_NOT_TAKEN;
}

snapshot_result_t snapshot_take(bool needed, bool then_die)
{
    snapshot_result_t result = SNAPSHOT_NOT_TAKEN;
    const int error = errno;
    sigset_t program_mask;
    sigset_t all;

    if (0 != stubborn_thread && process_has_thread(stubborn_thread)) {
        return SNAPSHOT_NOT_TAKEN;
    }
    worker_family.page->snapshot_begun = process_now();
    (void) sigfillset(&all);
    (void) pthread_sigmask(SIG_SETMASK, &all, &program_mask);
    host_pause();
    rollback_prepare_fork();
    const obstacle_t obstacle = find_obstacle();
    if (OBSTACLE_NONE == obstacle) {
        file_calls_ignore(true);
        undo_begin_snapshot();
        descriptors_save_files();
        result = fork_snapshot(then_die);
        undo_end_snapshot(SNAPSHOT_NOT_TAKEN != result);
        file_calls_ignore(false);
    } else if (needed) {
        explain_once(obstacle);
    }
    host_resume(SNAPSHOT_RESTARTED == result);
    (void) pthread_sigmask(SIG_SETMASK, &program_mask, NULL);
    errno = error;
    return result;
}
