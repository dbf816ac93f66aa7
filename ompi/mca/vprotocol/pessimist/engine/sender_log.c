#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

#include <inttypes.h>

#include "ompi/proc/proc.h"

#include "ompi/mca/vprotocol/pessimist/engine/duplicates.h"
#include "ompi/mca/vprotocol/pessimist/engine/packing.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/restart/recovery.h"

sender_log_t **sender_logs;

static int receivers_with_repeats;
static recycler_t recycler;

void sender_logs_open(void)
{
    sender_logs = reprise_must_have(calloc((size_t) pessimist.size, sizeof(sender_log_t *)));
    recycler.directory = log_format("%s/rank-%d", pessimist.place.directory, pessimist.place.rank);
}

void sender_logs_finish(void)
{
    if (!pessimist.is_writing) {
        return;
    }
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        if (NULL != sender_logs[receiver]) {
            sender_logs[receiver]->writer.segments.recycler = NULL;
            message_writer_finish(&sender_logs[receiver]->writer);
        }
    }
    recycler_clear(&recycler);
}

void sender_logs_pause(void)
{
    recycler_pause(&recycler);
}

sender_log_t *sender_log_of(int receiver)
{
    if (NULL == sender_logs[receiver]) {
        sender_logs[receiver] = reprise_must_have(calloc(1, sizeof(sender_log_t)));
        message_writer_init(&sender_logs[receiver]->writer, &pessimist.place, receiver);
        sender_logs[receiver]->writer.segments.recycler = &recycler;
    }
    return sender_logs[receiver];
}

static void drop_repeats(sender_log_t *outbox)
{
    if (NULL != outbox->repeats) {
        duplicates_close(outbox->repeats);
        outbox->repeats = NULL;
        receivers_with_repeats--;
    }
}

static void look_up_repeats(int receiver)
{
    sender_log_t *outbox = sender_log_of(receiver);
    uint64_t end = 0;
    drop_repeats(outbox);
    outbox->repeats = duplicates_open(receiver, outbox->writer.count, &end);
    outbox->is_looked_up = true;
    receivers_with_repeats += NULL != outbox->repeats;
    message_writer_move(&outbox->writer, end);
}

void sender_logs_start_replay(void)
{
    recycler_clear(&recycler);
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        look_up_repeats(receiver);
        message_writer_measure(&sender_logs[receiver]->writer);
    }
}

void sender_log_seek(int receiver, uint64_t number)
{
    message_writer_move(&sender_log_of(receiver)->writer, number);
    sender_logs[receiver]->is_looked_up = false;
}

bool sender_logs_expect_repeats(void)
{
    return receivers_with_repeats > 0;
}

static bool is_repeat(int receiver, const log_message_t *message, uint64_t *number)
{
    sender_log_t *outbox = sender_log_of(receiver);
    if (!pessimist.is_writing && !outbox->is_looked_up) {
        look_up_repeats(receiver);
    }
    if (NULL == outbox->repeats || !duplicates_claim(outbox->repeats, message, number)) {
        return false;
    }
    if (duplicates_are_done(outbox->repeats)) {
        drop_repeats(outbox);
    }
    return true;
}

bool sender_log_submit(const transfer_t *send, uint64_t *number)
{
    if (!pessimist.has_payloads || (!pessimist.is_writing && !pessimist.is_replaying)) {
        return false;
    }
    const int receiver = comms_world_rank(send->comm, send->rank);
    log_message_t message = {.context = comms_entry(send->comm)->context,
                             .source = send->comm->c_my_rank,
                             .tag = send->tag,
                             .synchronous = MCA_PML_BASE_SEND_SYNCHRONOUS == send->mode,
                             .length = transfer_length(send),
                             .data = packing_find(send)};
    void *packed = NULL;
    if (NULL == message.data) {
        message.data = packed = reprise_must_have(malloc(message.length));
        packing_copy(send, packed);
    }

    const bool repeats = is_repeat(receiver, &message, number);
    if (!repeats && pessimist.is_writing) {
        if (message_writer_append(&sender_log_of(receiver)->writer, &message) &&
            pessimist_protects()) {
            recovery_log_grew(receiver);
        }
    } else if (!repeats && transfer_is_background(send) && recording_is_complete()) {
        duplicates_diverged(receiver, NULL, &message);
    }
    free(packed);
    return repeats;
}

/* `read` is message_reader_next or message_reader_skim. */
static log_message_t find_logged(int receiver, uint64_t number,
                                 bool (*read)(message_reader_t *, log_message_t *))
{
    sender_log_t *outbox = sender_log_of(receiver);
    if (NULL == outbox->resender) {
        outbox->resender = reprise_must_have(malloc(sizeof *outbox->resender));
        message_reader_open(outbox->resender, &pessimist.place, receiver, number);
    } else {
        message_reader_seek(outbox->resender, number);
    }

    log_message_t logged;
    if (number != outbox->resender->number || !read(outbox->resender, &logged)) {
        pessimist_require_sound(&outbox->resender->segments);
        reprise_fatal("rank %d needs message %" PRIu64 " again, but it is gone from %s. Leave the "
                      "log directory alone while the job runs.",
                      receiver, number, outbox->writer.segments.stream.directory);
    }
    return logged;
}

void sender_log_read_back(struct ompi_proc_t *peer, uint64_t number, reprise_message_t *message)
{
    const log_message_t logged =
        find_logged((int) peer->super.proc_name.vpid, number, message_reader_next);
    *message = sender_log_message_for_pml(&logged);
}

uint64_t sender_log_length_of(int receiver, uint64_t number)
{
    return find_logged(receiver, number, message_reader_skim).length;
}
