#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"

#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/clock.h"
#include "ompi/mca/vprotocol/pessimist/engine/ending.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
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

void rollback_prepare_fork(void)
{
    sender_logs_pause();
}

void rollback_restart(void)
{
    rollback_adopt();
    matches_start_replay();
    requests_pin_posted();
    sender_logs_start_replay();
    clock_start_replay();
    call_log_start_replay();
}

bool rollback_is_replaying(void)
{
    return pessimist.is_replaying || clock_is_replaying() || sender_logs_expect_repeats();
}

uint64_t rollback_sent_count(int peer)
{
    return NULL == sender_logs[peer] ? 0 : sender_logs[peer]->writer.count;
}

uint64_t rollback_sent_length(int peer, uint64_t number)
{
    return sender_log_length_of(peer, number);
}

uint64_t rollback_kept_bytes(int peer)
{
    return NULL == sender_logs[peer] ? 0 : message_writer_size(&sender_logs[peer]->writer);
}

void rollback_trim_sent(int peer, uint64_t below)
{
    sender_log_t *outbox = sender_logs[peer];
    if (NULL != outbox) {
        if (NULL != outbox->resender) {
            segment_reader_release(&outbox->resender->segments, below);
        }
        segment_writer_drop(&outbox->writer.segments, below);
        message_writer_measure(&outbox->writer);
    }
}

void rollback_trim_events(void)
{
    event_writer_drop_all(&pessimist.calls);
    matches_drop_all();
    clock_drop_all();
}

void rollback_set_largest_segment(size_t bytes)
{
    for (int peer = 0; peer < pessimist.size; peer++) {
        sender_log_of(peer)->writer.segments.largest =
            bytes < SEGMENT_LARGEST ? bytes : SEGMENT_LARGEST;
    }
}
