/* The sender-based log: every message that this rank sends, by receiver. */
#pragma once

#include "lib/log/message_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

typedef struct {
    message_writer_t writer;
    struct duplicates *duplicates; /* logged messages that a replay has yet to send again */
    message_reader_t *resender;    /* for sender_log_read_back */
    uint64_t suspended_at;         /* the count when the logs were suspended */
    uint64_t trimmed_at;           /* the count when all were last deleted */
    bool is_looked_up;             /* whether a replay has looked for duplicates */
} sender_log_t;

/* By rank in MPI_COMM_WORLD; NULL until needed. Visible only for sender_log_record. */
PESSIMIST_HIDDEN extern sender_log_t **sender_logs;

void sender_logs_open(void);
void sender_logs_finish(void);
/* Leaves no thread of theirs running, until a later message needs one. */
void sender_logs_pause(void);

/* Logs a message; or, if the log has it from an earlier run or incarnation, checks it against that
 * and returns true, with its number. */
bool sender_log_submit(const transfer_t *send, uint64_t *number);

/* The same for the fast path. `receiver` is in MPI_COMM_WORLD, as in the send's event. */
__attribute__((always_inline)) static inline void sender_log_record(const transfer_t *send,
                                                                    int receiver)
{
    if (!pessimist.has_payloads) {
        return;
    }
    const comm_entry_t *entry = comms_entry(send->comm);
    sender_log_t *log = sender_logs[receiver];
    const opal_datatype_t *type = &send->datatype->super;
    if (OPAL_UNLIKELY(NULL == log || 0 == (type->flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
                      MCA_PML_BASE_SEND_SYNCHRONOUS == send->mode ||
                      !message_writer_append_tiny(&log->writer, entry->context, send->tag,
                                                  (const char *) send->buffer + type->true_lb,
                                                  transfer_length(send)))) {
        /* A copy, so that the caller's own can stay in registers. */
        const transfer_t copy = *send;
        uint64_t number = 0;
        (void) sender_log_submit(&copy, &number);
    }
}

/* Opens the log for a first message that is only counted. */
void sender_log_count_first(int receiver);

/* sender_log_record for a protected rank with no duplicates due. It counts what it does not log. */
__attribute__((always_inline)) static inline void sender_log_record_or_count(const transfer_t *send,
                                                                             int receiver)
{
    if (pessimist.has_payloads) {
        sender_log_record(send, receiver);
    } else if (OPAL_LIKELY(NULL != sender_logs[receiver])) {
        sender_logs[receiver]->writer.count++;
    } else {
        sender_log_count_first(receiver);
    }
}

/* Goes on from message `numbers[receiver]` of each log. Whatever it holds beyond that is due to be
 * sent again, and is then a duplicate. */
void sender_logs_seek(const uint64_t *numbers);
bool sender_logs_expect_duplicates(void);

/* Before a snapshot, so that the files can be trimmed after it. No resend may be using them. */
void sender_logs_close_files(void);

/* After a checkpoint, which needs no message from before it: deletes them all, unless a replay has
 * yet to repeat some. */
void sender_logs_trim(void);

/* The same in a process that a snapshot has forked, for whatever the files hold by now. */
void sender_logs_cut(void);

/* The number of messages to `receiver`, those of earlier incarnations included. */
uint64_t sender_log_count(int receiver);

/* The disk space that they take. */
uint64_t sender_log_size(int receiver);

/* Bounds the size of each file, but for a single longer message. */
void sender_logs_limit_files(size_t largest);

/* A protected rank keeps the files that it trims, for reuse. This deletes them until they take no
 * more than that, and returns what they take. */
uint64_t sender_logs_limit_spares(uint64_t most_bytes);

/* As file_pool_lacking_size and file_pool_stock. */
size_t sender_logs_lacking_size(void);
void sender_logs_stock(void);

/* For a protected rank: from now on its messages are only counted. The phrase names what the log
 * then lacks, and must last. They may be logged again once the logs have been trimmed. */
void sender_logs_suspend(const char *missing);
void sender_logs_resume(void);
/* That phrase, or NULL while all messages are logged. */
const char *sender_logs_missing(void);

/* How many of the first messages to `receiver` are from before any suspension. */
uint64_t sender_log_logged_count(int receiver);

/* As reprise_logger_t.logged_message. */
void sender_log_read_back(struct ompi_proc_t *peer, uint64_t number, reprise_message_t *message);

/* The length of that message, whose payload is not fetched. */
uint64_t sender_log_length_of(int receiver, uint64_t number);

static inline reprise_message_t sender_log_message_for_pml(const log_message_t *message)
{
    return (reprise_message_t){message->context,     message->source, message->tag,
                               message->synchronous, message->length, message->data};
}
