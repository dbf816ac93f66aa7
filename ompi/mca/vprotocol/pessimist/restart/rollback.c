#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

void rollback_adopt(void)
{
    ending_set_rank(getpid());
    clock_set_logged(true);
}

void rollback_abandon(void)
{
    ending_set_rank(0);
    clock_set_logged(false);
}

void rollback_restart(void)
{
    rollback_adopt();
    /* The dead incarnation may have noted its signal, which is not how the rank ends. */
    ending_note_running();
    mode_note_restart();

    const log_cursor_t snapshot = cursor_tell();
    cursor_seek(&snapshot);
    pessimist.kernel->repeat();
    requests_pin_posted();
}

void rollback_diverged(const char *reason)
{
    reprise_fatal("%s\n"
                  "This rank was restarted and did not repeat itself, but the other ranks have "
                  "acted on what it did before. The job stops, since its result could be wrong. "
                  "What a protected program does and sends must not depend on uninitialized "
                  "bytes, or on the order in which its threads run.",
                  reason);
}

void rollback_prepare_fork(void)
{
    sender_logs_pause();
}

bool rollback_is_replaying(void)
{
    return !cursor_is_at_end();
}

uint64_t rollback_sent_count(int peer)
{
    return sender_log_count(peer);
}

uint64_t rollback_sent_length(int peer, uint64_t number)
{
    return sender_log_length_of(peer, number);
}

uint64_t rollback_kept_bytes(int peer)
{
    return sender_log_size(peer);
}

void rollback_trim_sent(int peer, uint64_t below)
{
    sender_log_trim(peer, below);
}

void rollback_trim_events(void)
{
    cursor_trim();
}

void rollback_set_largest_segment(size_t bytes)
{
    sender_logs_limit_segments(bytes);
    cursor_watch_growth(bytes);
}
