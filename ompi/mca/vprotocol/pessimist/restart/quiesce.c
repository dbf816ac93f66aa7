/* The worker's part in the drain round of a checkpoint. It stands at a safe point and turns only
 * the PML: first until all that it has sent has arrived, and then for the sake of the others, until
 * they can say the same. A snapshot that is taken after that needs nothing from any log. */
#include "ompi_config.h"

#include <errno.h>
#include <sched.h>

#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

/* The keepers need processors too, so an idle worker yields, and soon sleeps. */
enum { YIELDS_BEFORE_SLEEP = 32, SLEEP_US = 100 };

static bool await_all_drained(protection_t *rank, uint32_t round)
{
    const reprise_pml_drain_t *pml = &reprise_parts.pml->drain;
    bool has_reported = false;

    worker_tell(&rank->self, rank->self.rank, CONTROL_STANDING, round);
    for (unsigned idle = 0; page_is_draining(rank->page, round);) {
        /* A handshake may be under way, with resends to follow. */
        int events = peers_read_messages(rank);
        events += pml->turn();
        if (!has_reported && pml->flush()) {
            has_reported = true;
            worker_tell(&rank->self, rank->self.rank, CONTROL_DRAINED, round);
        }
        idle = 0 == events ? idle + 1 : 0;
        if (idle > YIELDS_BEFORE_SLEEP) {
            worker_nap(&rank->self, round, SLEEP_US);
        } else if (idle > 0) {
            (void) sched_yield();
        }
    }
    return rank->page->decided_round < round;
}

bool quiesce_begin(protection_t *rank, uint32_t round)
{
    const reprise_pml_drain_t *pml = &reprise_parts.pml->drain;
    const int program_errno = errno;

    rank->busy = true;
    bool is_drained = await_all_drained(rank, round);
    if (is_drained && !pml->flush()) {
        /* A peer has restarted since, so the order to abort is on its way. */
        worker_decline(&rank->self, round);
        is_drained = false;
    }
    if (is_drained) {
        pml->leave_log();
        rollback_close_sent();
    } else {
        pml->end();
    }
    rank->busy = false;
    errno = program_errno;
    return is_drained;
}

void quiesce_end(protection_t *rank, snapshot_result_t result)
{
    const reprise_pml_drain_t *pml = &reprise_parts.pml->drain;
    const int program_errno = errno;

    rank->busy = true;
    if (SNAPSHOT_TAKEN == result) {
        pml->note_checkpoint(true);
        trim_after_snapshot(rank->trim);
    } else if (SNAPSHOT_RESTARTED == result && rank->runs_freely) {
        /* What lies before the cut may be another history's. */
        trim_after_snapshot(rank->trim);
    } else if (SNAPSHOT_RESTARTED == result) {
        trim_begin_interval(rank->trim);
    }
    pml->end();
    rank->busy = false;
    errno = program_errno;
}
