/* The sender-based log: every message that this rank sends, by receiver. */
#pragma once

#include "lib/log/message_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

typedef struct {
    message_writer_t writer;
    struct repeats *repeats;    /* logged messages that a replay has yet to send again */
    message_reader_t *resender; /* for sender_log_read_back */
    bool is_looked_up;          /* whether a replay has looked for those */
} sender_log_t;

/* By rank in MPI_COMM_WORLD; NULL until needed. */
PESSIMIST_HIDDEN extern sender_log_t **sender_logs;

void sender_logs_open(void);
void sender_logs_finish(void);
/* Leaves no thread of theirs running, until a later message needs one. */
void sender_logs_pause(void);
sender_log_t *sender_log_of(int receiver);

/* Logs a message; or, if the log has it from an earlier run or incarnation, checks it against that
 * and returns true, with its number. */
bool sender_log_submit(const transfer_t *send, uint64_t *number);

/* The same for a call that needs no care. */
__attribute__((always_inline)) static inline void sender_log_record(const transfer_t *send)
{
    if (!pessimist.has_payloads) {
        return;
    }
    const comm_entry_t *entry = comms_entry(send->comm);
    sender_log_t *outbox = sender_logs[entry->world_ranks[send->rank]];
    const opal_datatype_t *type = &send->datatype->super;
    if (OPAL_UNLIKELY(NULL == outbox || 0 == (type->flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
                      MCA_PML_BASE_SEND_SYNCHRONOUS == send->mode ||
                      !message_writer_append_tiny(&outbox->writer, entry->context, send->tag,
                                                  (const char *) send->buffer + type->true_lb,
                                                  transfer_length(send)))) {
        /* A copy, so that the caller's own can stay in registers. */
        const transfer_t copy = *send;
        uint64_t number = 0;
        (void) sender_log_submit(&copy, &number);
    }
}

/* Takes the messages that the log holds beyond this process's own as due to be repeated. */
void sender_logs_start_replay(void);
bool sender_logs_expect_repeats(void);

/* Has a replay go on from message `number`. */
void sender_log_seek(int receiver, uint64_t number);

/* As reprise_logger_t.logged_message. */
void sender_log_read_back(struct ompi_proc_t *peer, uint64_t number, reprise_message_t *message);

/* The length of that message, whose payload is not fetched. */
uint64_t sender_log_length_of(int receiver, uint64_t number);

static inline reprise_message_t sender_log_message_for_pml(const log_message_t *message)
{
    return (reprise_message_t){message->context,     message->source, message->tag,
                               message->synchronous, message->length, message->data};
}
