#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"
#include "ompi/mca/vprotocol/pessimist/engine/lock_order.h"
#include "ompi/mca/vprotocol/pessimist/engine/notes.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

void rollback_adopt(void)
{
    ending_set_rank(getpid());
    clock_set_logged(true);
    lock_order_set_logged(true);
}

void rollback_abandon(void)
{
    ending_set_rank(0);
    clock_set_logged(false);
    lock_order_set_logged(false);
}

static void go_back(bool is_alone)
{
    rollback_adopt();
    /* The dead incarnation may have noted its signal, which is not how the rank ends. */
    ending_note_running();
    mode_note_restart(is_alone);

    const log_cursor_t snapshot = cursor_tell();
    cursor_seek(&snapshot);
    notes_restart(is_alone);
}

void rollback_restart(void)
{
    go_back(true);
    pessimist.kernel->repeat();
    requests_pin_posted();
}

void rollback_start_afresh(void)
{
    cursor_cut();
    checkpoints_roll_back();
    go_back(false);
}

void rollback_prepare_fork(void)
{
    sender_logs_pause();
}

bool rollback_is_replaying(void)
{
    return !cursor_is_at_end();
}
