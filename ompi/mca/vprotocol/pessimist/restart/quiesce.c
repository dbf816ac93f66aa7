/* The worker's part in the drain round of a checkpoint. It stands at a safe point and turns only
 * the PML: first until all that it has sent has arrived, and then for the sake of the others, until
 * they can say the same. A snapshot that is taken after that needs nothing from any log. */
#include "ompi_config.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "lib/supervisor/process.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/settings.h"

/* The keepers need processors too, so an idle worker yields, and soon sleeps. */
enum { YIELDS_BEFORE_SLEEP = 32, SLEEP_US = 100 };

/* A rank can fill its log faster than keepers answer, so it waits for the order. That may be held
 * up by a rank that recovers, so it serves those meanwhile. */
void quiesce_request(protection_t *rank, wish_t wish)
{
    worker_request_checkpoint(&rank->self, wish);

    const uint64_t patience = rank->recovering ? 0 : trim_patience(rank->trim);
    if (0 == patience) {
        return;
    }
    const int program_errno = errno;
    const uint64_t begun = process_now();

    rank->busy = true;
    while (!page_wants_snapshot(rank->page) && process_now() < begun + patience) {
        if (0 == peers_turn(rank)) {
            (void) usleep(SLEEP_US);
        }
    }
    rank->busy = false;
    trim_note_wait(rank->trim, process_now() - begun);
    errno = program_errno;
}

static bool await_all_drained(protection_t *rank, uint32_t round)
{
    const reprise_pml_drain_t *pml = &reprise_parts.pml->drain;
    bool has_reported = false;

    worker_tell(&rank->self, rank->self.rank, CONTROL_STANDING, round);
    for (unsigned idle = 0; page_is_draining(rank->page, round);) {
        /* A handshake may be under way, with resends to follow. */
        const int events = peers_turn(rank);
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
    rank->standing_since = process_now();
    bool is_drained = await_all_drained(rank, round);
    if (is_drained && !pml->flush()) {
        /* A peer has restarted since, so the order to abort is on its way. */
        worker_decline(&rank->self, round);
        is_drained = false;
    }
    if (is_drained) {
        rank->has_resends = false;
        pml->leave_log();
        sender_logs_close_files();
        trim_end_interval(rank->trim);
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
        pml->note_checkpoint(ROLLBACK_JOB != recovery_settings.rollback &&
                             !mode_policy()->only_records);
        trim_after_checkpoint(rank->trim, process_now() - rank->standing_since);
    } else if (SNAPSHOT_RESTARTED == result) {
        trim_after_restart(rank->trim, !rank->runs_freely);
    }
    pml->end();
    rank->busy = false;
    errno = program_errno;
}
