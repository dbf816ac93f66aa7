#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>

#include "ompi/proc/proc.h"

#include "lib/base/sizes.h"
#include "lib/log/info.h"
#include "lib/log/paths.h"
#include "ompi/mca/vprotocol/pessimist/engine/duplicates.h"
#include "ompi/mca/vprotocol/pessimist/engine/meter.h"
#include "ompi/mca/vprotocol/pessimist/engine/packing.h"
#include "ompi/mca/vprotocol/pessimist/engine/payloads.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"

sender_log_t **sender_logs;

static int receivers_with_duplicates;
static recycler_t recycler;
static file_pool_t pool;
static size_t largest_file = SEGMENT_LARGEST;
static const char *missing_messages;

/* Whether checkpoints empty the logs. */
static bool are_trimmed(void)
{
    return mode_policy()->is_recoverable && !mode_policy()->only_records;
}

static void clear_spares(void)
{
    if (are_trimmed()) {
        file_pool_clear(&pool);
    } else {
        recycler_clear(&recycler);
    }
}

/* A copy would need the recycler's thread, which is about to be stopped. */
static void finish_files(sender_log_t *log)
{
    recycler_t *own = log->writer.segments.recycler;

    log->writer.segments.recycler = NULL;
    message_writer_finish(&log->writer);
    log->writer.segments.recycler = own;
}

void sender_logs_open(void)
{
    sender_logs = reprise_must_have(calloc((size_t) pessimist.size, sizeof(sender_log_t *)));
    recycler.directory = log_rank_path(pessimist.place.directory, pessimist.place.rank);
    pool.directory = recycler.directory;
    payloads_start();
}

void sender_logs_finish(void)
{
    payloads_finish();
    if (!mode_policy()->writes_log) {
        return;
    }
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        if (NULL != sender_logs[receiver]) {
            sender_logs[receiver]->writer.segments.pool = NULL;
            finish_files(sender_logs[receiver]);
        }
    }
    clear_spares();
}

void sender_logs_pause(void)
{
    recycler_pause(&recycler);
}

__attribute__((noinline)) static sender_log_t *open_sender_log(int receiver)
{
    sender_log_t *log = reprise_must_have(calloc(1, sizeof *log));
    message_writer_init(&log->writer, &pessimist.place, receiver);
    log->writer.segments.pool = are_trimmed() ? &pool : NULL;
    log->writer.segments.recycler = are_trimmed() ? NULL : &recycler;
    log->writer.segments.largest = largest_file;
    return log;
}

static inline sender_log_t *sender_log_of(int receiver)
{
    if (OPAL_UNLIKELY(NULL == sender_logs[receiver])) {
        sender_logs[receiver] = open_sender_log(receiver);
    }
    return sender_logs[receiver];
}

/* A dead incarnation may have sent to ranks that the snapshot never had. */
static void open_all_with_files(void)
{
    DIR *directory = opendir(recycler.directory);

    if (NULL == directory) {
        log_write_failed(recycler.directory, errno);
    }
    for (const struct dirent *entry = NULL; errno = 0, NULL != (entry = readdir(directory));) {
        const int receiver = log_number_of(entry->d_name, LOG_NAME_SENT, "");
        if (receiver >= 0 && receiver < pessimist.size) {
            (void) sender_log_of(receiver);
        }
    }
    if (0 != errno) {
        log_write_failed(recycler.directory, errno);
    }
    (void) closedir(directory);
}

static void drop_duplicates(sender_log_t *log)
{
    if (NULL != log->duplicates) {
        duplicates_close(log->duplicates);
        log->duplicates = NULL;
        receivers_with_duplicates--;
    }
}

static void look_up_duplicates(int receiver)
{
    sender_log_t *log = sender_log_of(receiver);
    uint64_t end = 0;
    drop_duplicates(log);
    log->duplicates = duplicates_open(receiver, log->writer.count, &end);
    log->is_looked_up = true;
    receivers_with_duplicates += NULL != log->duplicates;
    message_writer_move(&log->writer, end);
}

void sender_logs_seek(const uint64_t *numbers)
{
    const bool writes_log = mode_policy()->writes_log;
    if (writes_log) {
        clear_spares();
        open_all_with_files();
    }
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        if (NULL == sender_logs[receiver] && 0 == numbers[receiver]) {
            continue;
        }
        sender_log_t *log = sender_log_of(receiver);
        message_writer_move(&log->writer, numbers[receiver]);
        log->is_looked_up = false;
        /* A restarted rank must tell its peers at once how many messages its log has. */
        if (writes_log) {
            look_up_duplicates(receiver);
            message_writer_measure(&log->writer);
        }
    }
}

void sender_logs_close_files(void)
{
    recycler_pause(&recycler);
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        sender_log_t *log = sender_logs[receiver];
        if (NULL == log) {
            continue;
        }
        if (NULL != log->resender) {
            message_reader_close(log->resender);
            free(log->resender);
            log->resender = NULL;
        }
        finish_files(log);
    }
}

/* A replay and `reprise inspect` then do without the payloads. */
static void note_incomplete(void)
{
    log_info_clear_flags(&pessimist.place, LOG_HAS_PAYLOADS);
}

void sender_logs_trim(void)
{
    note_incomplete();
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        sender_log_t *log = sender_logs[receiver];
        if (NULL != log && log->writer.count != log->trimmed_at && NULL == log->duplicates) {
            log->trimmed_at = log->writer.count;
            message_writer_drop_all(&log->writer);
        }
    }
}

void sender_logs_cut(void)
{
    clear_spares();
    open_all_with_files();
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        sender_log_t *log = sender_logs[receiver];
        if (NULL != log) {
            REPRISE_ASSERT(NULL == log->resender && NULL == log->duplicates);
            log->trimmed_at = log->writer.count;
            message_writer_drop_all(&log->writer);
        }
    }
}

void sender_logs_suspend(const char *missing)
{
    REPRISE_ASSERT(mode_policy()->is_recoverable && !sender_logs_expect_duplicates());
    note_incomplete();
    missing_messages = missing;
    pessimist.has_payloads = false;
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        if (NULL != sender_logs[receiver]) {
            sender_logs[receiver]->suspended_at = sender_log_count(receiver);
        }
    }
}

void sender_logs_resume(void)
{
    missing_messages = NULL;
    pessimist.has_payloads = true;
}

const char *sender_logs_missing(void)
{
    return missing_messages;
}

uint64_t sender_log_logged_count(int receiver)
{
    return NULL == missing_messages || NULL == sender_logs[receiver]
               ? sender_log_count(receiver)
               : sender_logs[receiver]->suspended_at;
}

uint64_t sender_log_count(int receiver)
{
    return NULL == sender_logs[receiver] ? 0 : sender_logs[receiver]->writer.count;
}

uint64_t sender_log_size(int receiver)
{
    return NULL == sender_logs[receiver] ? 0 : message_writer_size(&sender_logs[receiver]->writer);
}

void sender_logs_limit_files(size_t largest)
{
    largest_file = reprise_min(largest, SEGMENT_LARGEST);
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        if (NULL != sender_logs[receiver]) {
            sender_logs[receiver]->writer.segments.largest = largest_file;
        }
    }
}

uint64_t sender_logs_limit_spares(uint64_t most_bytes)
{
    file_pool_shrink(&pool, most_bytes);
    return pool.spare_bytes;
}

size_t sender_logs_lacking_size(void)
{
    return file_pool_lacking_size(&pool);
}

void sender_logs_stock(void)
{
    file_pool_stock(&pool);
}

bool sender_logs_expect_duplicates(void)
{
    return receivers_with_duplicates > 0;
}

static bool is_duplicate(int receiver, const log_message_t *message, uint64_t *number)
{
    sender_log_t *log = sender_log_of(receiver);
    if (!mode_policy()->writes_log && !log->is_looked_up) {
        look_up_duplicates(receiver);
    }
    if (NULL == log->duplicates || !duplicates_claim(log->duplicates, message, number)) {
        return false;
    }
    if (duplicates_are_done(log->duplicates)) {
        drop_duplicates(log);
    }
    return true;
}

__attribute__((noinline)) static void append_to_new_file(int receiver, const log_message_t *message)
{
    message_writer_t *writer = &sender_log_of(receiver)->writer;
    const engine_observer_t *observer = &pessimist.observer;

    if (!mode_policy()->is_recoverable) {
        message_writer_append(writer, message);
    } else if (observer->admits_log_growth(message_writer_most_growth(writer, message))) {
        const uint64_t begun = meter_begin();
        message_writer_append(writer, message);
        meter_end(begun);
        observer->on_log_growth(receiver, message->length);
    } else {
        writer->count++;
    }
}

/* Scattered data is packed into `*packed`, which the caller frees. */
static inline log_message_t message_of(const transfer_t *send, void **packed)
{
    log_message_t message = {.context = comms_entry(send->comm)->context,
                             .source = send->comm->c_my_rank,
                             .tag = send->tag,
                             .synchronous = MCA_PML_BASE_SEND_SYNCHRONOUS == send->mode,
                             .length = transfer_length(send),
                             .data = packing_find(send)};
    if (NULL == message.data) {
        message.data = *packed = reprise_must_have(malloc(message.length));
        packing_copy(send, *packed);
    }
    return message;
}

void sender_log_count_first(int receiver)
{
    sender_log_of(receiver)->writer.count++;
}

static void note_unlogged(const transfer_t *send, int receiver)
{
    if (NULL != missing_messages) {
        sender_log_of(receiver)->writer.count++;
    } else if (payloads_are_wanted(receiver)) {
        void *packed = NULL;
        const log_message_t message = message_of(send, &packed);
        payloads_add(&message);
        free(packed);
    }
}

bool sender_log_submit(const transfer_t *send, uint64_t *number)
{
    const int receiver = comms_world_rank(send->comm, send->rank);
    if (!pessimist.has_payloads || PHASE_UNLOGGED == mode_phase()) {
        note_unlogged(send, receiver);
        return false;
    }
    void *packed = NULL;
    const log_message_t message = message_of(send, &packed);
    const bool is_logged = is_duplicate(receiver, &message, number);
    if (!is_logged && mode_policy()->writes_log) {
        const uint64_t begun = meter_begin_sample(message.length);
        if (!message_writer_append_in_place(&sender_log_of(receiver)->writer, &message)) {
            append_to_new_file(receiver, &message);
        } else if (OPAL_UNLIKELY(0 != begun)) {
            meter_end_sample(begun, message.length);
        }
    } else if (!is_logged && transfer_is_background(send) && recording_is_complete()) {
        duplicates_diverged(receiver, NULL, &message);
    }
    free(packed);
    return is_logged;
}

/* `read` is message_reader_next or message_reader_skim. */
static log_message_t find_logged(int receiver, uint64_t number,
                                 bool (*read)(message_reader_t *, log_message_t *))
{
    sender_log_t *log = sender_log_of(receiver);
    if (NULL == log->resender) {
        log->resender = reprise_must_have(malloc(sizeof *log->resender));
        message_reader_open(log->resender, &pessimist.place, receiver, number);
    } else {
        message_reader_seek(log->resender, number);
    }

    log_message_t logged;
    if (number != log->resender->number || !read(log->resender, &logged)) {
        require_sound(&log->resender->segments);
        reprise_fatal("rank %d needs message %" PRIu64 " again, but it is gone from %s. Leave the "
                      "log directory alone while the job runs.",
                      receiver, number, log->writer.segments.stream.directory);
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
