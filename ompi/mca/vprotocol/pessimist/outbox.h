/* The sender-based log: every message that this rank sends, by receiver. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/comms.h"
#include "ompi/mca/vprotocol/pessimist/core/message_log.h"

typedef struct {
    message_writer_t writer;
    struct repeats *repeats;    /* logged messages that a replay has yet to send again */
    message_reader_t *resender; /* for outbox_read_back */
    bool is_looked_up;          /* whether a replay has looked for those */
} outbox_t;

/* By rank in MPI_COMM_WORLD; NULL until needed. */
PESSIMIST_HIDDEN extern outbox_t **outboxes;

void outboxes_open(void);
void outboxes_finish(void);
/* Leaves no thread of theirs running, until a later message needs one. */
void outboxes_pause(void);
outbox_t *outbox_of(int receiver);

/* Logs a message; or, if the log has it from an earlier run or incarnation, checks it against that
 * and returns true, with its number. */
bool outbox_submit(const transfer_t *send, uint64_t *number);

/* The same for a call that needs no care. */
__attribute__((always_inline)) static inline void outbox_record(const transfer_t *send)
{
    if (!pessimist.has_payloads) {
        return;
    }
    const comm_entry_t *entry = comms_entry(send->comm);
    outbox_t *outbox = outboxes[entry->world_ranks[send->rank]];
    const opal_datatype_t *type = &send->datatype->super;
    if (OPAL_UNLIKELY(NULL == outbox || 0 == (type->flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
                      MCA_PML_BASE_SEND_SYNCHRONOUS == send->mode ||
                      !message_writer_append_tiny(&outbox->writer, entry->context, send->tag,
                                                  (const char *) send->buffer + type->true_lb,
                                                  transfer_length(send)))) {
        /* A copy, so that the caller's own can stay in registers. */
        const transfer_t copy = *send;
        uint64_t number = 0;
        (void) outbox_submit(&copy, &number);
    }
}

/* Takes the messages that the log holds beyond this process's own as due to be repeated. */
void outboxes_start_replay(void);
bool outboxes_expect_repeats(void);

/* Has a replay go on from message `number`. */
void outbox_seek(int receiver, uint64_t number);

/* As reprise_logger_t.logged_message. */
void outbox_read_back(struct ompi_proc_t *peer, uint64_t number, reprise_message_t *message);

/* The length of that message, whose payload is not fetched. */
uint64_t outbox_length_of(int receiver, uint64_t number);

static inline reprise_message_t outbox_message_for_pml(const log_message_t *message)
{
    return (reprise_message_t){message->context,     message->source, message->tag,
                               message->synchronous, message->length, message->data};
}
