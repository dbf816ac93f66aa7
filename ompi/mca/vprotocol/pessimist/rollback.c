#include "ompi/mca/vprotocol/pessimist/rollback.h"

#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/clock.h"
#include "ompi/mca/vprotocol/pessimist/ending.h"
#include "ompi/mca/vprotocol/pessimist/journal.h"
#include "ompi/mca/vprotocol/pessimist/matches.h"
#include "ompi/mca/vprotocol/pessimist/outbox.h"
#include "ompi/mca/vprotocol/pessimist/requests.h"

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
    outboxes_pause();
}

void rollback_restart(void)
{
    rollback_adopt();
    matches_start_replay();
    requests_pin_posted();
    outboxes_start_replay();
    clock_start_replay();
    journal_start_replay();
}

bool rollback_is_replaying(void)
{
    return pessimist.is_replaying || clock_is_replaying() || outboxes_expect_repeats();
}

uint64_t rollback_sent_count(int peer)
{
    return NULL == outboxes[peer] ? 0 : outboxes[peer]->writer.count;
}

uint64_t rollback_sent_length(int peer, uint64_t number)
{
    return outbox_length_of(peer, number);
}

uint64_t rollback_kept_bytes(int peer)
{
    return NULL == outboxes[peer] ? 0 : message_writer_size(&outboxes[peer]->writer);
}

void rollback_trim_sent(int peer, uint64_t below)
{
    outbox_t *outbox = outboxes[peer];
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
        outbox_of(peer)->writer.segments.largest =
            bytes < SEGMENT_LARGEST ? bytes : SEGMENT_LARGEST;
    }
}
