#include "tools/reprise/inspect/summary.h"

#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/base/sizes.h"
#include "lib/log/arrays.h"
#include "lib/log/checkpoint.h"
#include "lib/log/ends.h"
#include "lib/log/kernel_log.h"
#include "lib/log/message_log.h"
#include "lib/trace/names.h"
#include "tools/reprise/errors.h"

/* One rank's row of the traffic matrix. It lists its receivers, so that emptying it for the next
 * rank does not take time in proportion to the job's size. */
typedef struct {
    int size;
    traffic_t *to;
    int *receivers;
    size_t receiver_count;
} traffic_row_t;

static void traffic_row_add(traffic_row_t *row, int receiver, uint64_t bytes)
{
    if (receiver < 0 || receiver >= row->size) {
        return;
    }
    traffic_t *traffic = &row->to[receiver];
    if (0 == traffic->messages++) {
        traffic->receiver = receiver;
        row->receivers[row->receiver_count++] = receiver;
    }
    traffic->bytes += bytes;
}

static int ascending(const void *left, const void *right)
{
    return *(const int *) left - *(const int *) right;
}

static void traffic_row_hand_over(traffic_row_t *row, rank_summary_t *sender, rank_summary_t *ranks)
{
    qsort(row->receivers, row->receiver_count, sizeof *row->receivers, ascending);
    sender->traffic = allocate_zeroed(row->receiver_count, sizeof *sender->traffic);
    for (size_t i = 0; i < row->receiver_count; i++) {
        traffic_t *traffic = &row->to[row->receivers[i]];
        sender->traffic[sender->traffic_count++] = *traffic;
        sender->messages_out += traffic->messages;
        sender->bytes_out += traffic->bytes;
        ranks[traffic->receiver].messages_in += traffic->messages;
        ranks[traffic->receiver].bytes_in += traffic->bytes;
        *traffic = (traffic_t){0};
    }
    row->receiver_count = 0;
}

static void note_faults(rank_summary_t *rank, const segment_reader_t *stream)
{
    rank->is_cut |= stream->is_cut;
    if (LOG_OK == rank->error.status) {
        rank->error = stream->error;
    }
}

/* Only the snapshots of a protected rank drop the beginning of a stream. */
static void note_start(rank_summary_t *rank, const segment_reader_t *stream, uint64_t first)
{
    if (first > 0 && 0 != (rank->info.flags & LOG_IS_RECOVERABLE)) {
        rank->is_trimmed = true;
    } else if (first > 0 && LOG_OK == rank->error.status) {
        log_refuse_damaged(&rank->error, stream->stream.directory, "lacks its beginning");
    }
}

static void open_events(event_reader_t *reader, rank_summary_t *rank, log_content_t content)
{
    event_reader_open(reader, &rank->info.place, content, 0);
    note_start(rank, &reader->segments, reader->number);
}

static void close_events(event_reader_t *reader, rank_summary_t *rank)
{
    note_faults(rank, &reader->segments);
    event_reader_close(reader);
}

static uint64_t count_events(rank_summary_t *rank, log_content_t content)
{
    event_reader_t reader;
    call_t call;
    uint64_t count = 0;

    open_events(&reader, rank, content);
    while (call_next(&reader, &call)) {
        count += EVENT_CANCELLED != call.event.kind && EVENT_LOCK != call.event.kind;
    }
    close_events(&reader, rank);
    return count;
}

static void keep_last_calls(rank_summary_t *rank, size_t wanted)
{
    if (rank->last_call_count > wanted) {
        memmove(rank->last_calls, &rank->last_calls[rank->last_call_count - wanted],
                wanted * sizeof *rank->last_calls);
        rank->last_call_count = wanted;
    }
}

/* There is room for twice the calls that are `wanted`, and one more. */
static void remember_call(rank_summary_t *rank, const call_t *call, size_t wanted)
{
    call_t *end = &rank->last_calls[rank->last_call_count];
    if (rank->last_call_count > 0 && EVENT_POLL == call->event.kind &&
        EVENT_POLL == end[-1].event.kind) {
        end[-1].repeats += call->repeats;
        return;
    }
    *end = *call;
    if (++rank->last_call_count > 2 * wanted) {
        keep_last_calls(rank, wanted);
    }
}

static void read_names(name_reader_t *names, uint64_t calls, traffic_row_t *row)
{
    for (name_t name; name_reader_next(names, calls, &name);) {
        if (NOTE_BACKGROUND == name.note.kind) {
            traffic_row_add(row, name.note.peer, name.note.value);
        }
    }
}

static bool is_call(const event_t *event)
{
    return EVENT_STEP != event->kind && (event->kind < EVENT_THREAD || event->kind > EVENT_PINNED);
}

static void note_latest(trace_rank_t *traced, const call_t *call)
{
    if (EVENT_POLL == call->event.kind && EVENT_POLL == traced->latest.event.kind &&
        0 != traced->latest.number) {
        traced->latest.repeats += call->repeats;
    } else if (is_call(&call->event)) {
        traced->latest = *call;
    }
}

/* Returns whether it has counted the messages. Without the names, only the payloads have those of
 * nonblocking collectives. */
static bool summarize_calls(rank_summary_t *rank, trace_t *trace, traffic_row_t *row,
                            size_t last_calls)
{
    trace_rank_t *traced = &trace->ranks[rank->info.place.rank];
    event_reader_t reader;
    name_reader_t names;
    call_t call;

    traced->place = &rank->info.place;
    name_reader_open(&names, trace, rank->info.place.rank);
    traced->has_names = names.has_next;
    const bool counts = traced->has_names || 0 == (rank->info.flags & LOG_HAS_PAYLOADS);

    rank->last_calls = allocate_zeroed(2 * last_calls + 1, sizeof call);
    open_events(&reader, rank, LOG_CALLS);
    while (call_next(&reader, &call)) {
        read_names(&names, call.number - 1, row);
        call.within = (mpi_call_t) names.call.tag;
        if (EVENT_POLL == call.event.kind) {
            rank->polls += call.repeats;
        } else if (counts && call_is_send(&call)) {
            traffic_row_add(row, call.event.peer, call.event.value);
        }
        note_latest(traced, &call);
        remember_call(rank, &call, last_calls);
    }
    read_names(&names, reader.number, row);
    keep_last_calls(rank, last_calls);
    traced->events = rank->events = reader.number;
    close_events(&reader, rank);
    for (name_t name; name_reader_next(&names, UINT64_MAX, &name);) {
    }
    note_faults(rank, &names.stream.segments);
    name_reader_close(&names);
    return counts;
}

static void check_times(rank_summary_t *rank)
{
    event_reader_t reader;

    event_reader_open(&reader, &rank->info.place, LOG_TIMES, 0);
    for (call_t note; call_next(&reader, &note);) {
    }
    close_events(&reader, rank);
}

static void summarize_messages(rank_summary_t *rank, traffic_row_t *row, int receiver)
{
    message_reader_t reader;
    log_message_t message;

    message_reader_open(&reader, &rank->info.place, receiver, 0);
    note_start(rank, &reader.segments, reader.number);
    while (message_reader_next(&reader, &message)) {
        if (NULL != row) {
            traffic_row_add(row, receiver, message.length);
        }
        segment_reader_release(&reader.segments, reader.number);
    }
    note_faults(rank, &reader.segments);
    message_reader_close(&reader);
}

/* Measures the rank's directory, and reads the messages to each receiver that it names. */
static void summarize_files(rank_summary_t *rank, traffic_row_t *row)
{
    const log_place_t *place = &rank->info.place;
    char *roots[] = {log_rank_path(place->directory, place->rank), NULL};
    FTS *walk = log_must_have(fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL));

    for (const FTSENT *entry = fts_read(walk); NULL != entry; entry = fts_read(walk)) {
        const int receiver =
            1 == entry->fts_level ? log_number_of(entry->fts_name, LOG_NAME_SENT, "") : -1;
        if (FTS_F == entry->fts_info) {
            rank->disk_bytes += (uint64_t) entry->fts_statp->st_size;
        } else if (receiver >= 0 && FTS_DP != entry->fts_info) {
            summarize_messages(rank, row, receiver);
        }
    }
    fts_close(walk);
    free(roots[0]);
}

static void summarize_checkpoints(rank_summary_t *rank)
{
    const checkpoint_series_t series = {rank->info.place.directory, rank->info.place.rank,
                                        CHECKPOINT_MEMORY};
    int number = INT_MAX;

    while (0 != (number = checkpoint_before(series, number))) {
        checkpoint_t checkpoint;
        log_error_t error;
        if (checkpoint_read(series, number, &checkpoint, &error)) {
            rank->checkpoints =
                grow_by_one(rank->checkpoints, rank->checkpoint_count, sizeof *rank->checkpoints);
            rank->checkpoints[rank->checkpoint_count++] =
                (checkpoint_summary_t){number, checkpoint.file.size};
            checkpoint_close(&checkpoint);
        } else if (LOG_MISSING != error.status && LOG_OK == rank->error.status) {
            rank->error = error;
        }
    }
}

static uint64_t count_system_calls(rank_summary_t *rank)
{
    kernel_reader_t reader;
    uint64_t count = 0;

    kernel_reader_open(&reader, &rank->info.place, 0);
    for (const kernel_record_t *record; NULL != (record = kernel_reader_next(&reader));) {
        count += record->number < KERNEL_DATA;
        segment_reader_release(&reader.segments, reader.number);
    }
    note_faults(rank, &reader.segments);
    segment_reader_close(&reader.segments);
    return count;
}

static void check_table(rank_summary_t *rank, log_name_t name, bool is_read)
{
    const int cause = errno;

    if (!is_read && LOG_OK == rank->error.status) {
        char *path = log_path(rank->info.place.directory, rank->info.place.rank, name);
        log_refuse(&rank->error, LOG_DAMAGED, "cannot read %s: %s.", path, strerror(cause));
        free(path);
    }
}

static void summarize_failures(rank_summary_t *rank)
{
    const log_place_t *place = &rank->info.place;

    check_table(
        rank, LOG_NAME_FAILURES,
        failures_read(place->directory, place->rank, &rank->failures, &rank->failure_count));
    check_table(rank, LOG_NAME_USAGE, usage_read(place->directory, place->rank, &rank->usage));
    if (0 == place->rank) {
        check_table(rank, LOG_NAME_COSTS,
                    costs_read(place->directory, &rank->costs, &rank->cost_count));
    }
}

rollback_summary_t summary_rollback(const summary_t *summary, uint64_t number)
{
    rollback_summary_t rollback = {0};

    for (const rank_summary_t *rank = summary->ranks; rank < summary->ranks + summary->size;
         rank++) {
        for (size_t i = 0; i < rank->failure_count; i++) {
            const failure_t *failure = &rank->failures[i];
            if (number == failure->rollback) {
                rollback.first = NULL == rollback.first ? failure : rollback.first;
                rollback.lost_us = reprise_max(rollback.lost_us, failure->lost_us);
                rollback.events += failure->events_replayed;
            }
        }
    }
    return rollback;
}

uint64_t summary_rollback_after(const rank_summary_t *rank, size_t failure)
{
    for (; failure < rank->failure_count; failure++) {
        if (failure_is_rollback(&rank->failures[failure])) {
            return rank->failures[failure].rollback;
        }
        if (FAILURE_UNKNOWN != rank->failures[failure].recover_us) {
            break;
        }
    }
    return 0;
}

static void summarize_rank(rank_summary_t *rank, trace_t *trace, traffic_row_t *row,
                           size_t last_calls)
{
    (void) log_check_finished(&rank->info, &rank->error);
    const bool has_counted = summarize_calls(rank, trace, row, last_calls);
    check_times(rank);
    rank->wildcard_matches = count_events(rank, LOG_MATCHES);
    rank->clock_readings = count_events(rank, LOG_CLOCK);
    rank->system_calls = count_system_calls(rank);
    summarize_files(rank, has_counted ? NULL : row);
    summarize_checkpoints(rank);
    summarize_failures(rank);
}

static void read_info(rank_summary_t *rank, const log_info_t *job, int number)
{
    const char *directory = job->place.directory;
    char *path = log_rank_path(directory, number);

    if (!log_info_read(&rank->info, directory, number, &rank->error)) {
        if (LOG_MISSING == rank->error.status) {
            log_refuse(&rank->error, LOG_MISSING,
                       "%s is missing. If that rank ran on another host, copy it here.", path);
        }
    } else if (rank->info.place.job != job->place.job || rank->info.size != job->size) {
        log_info_close(&rank->info);
        log_refuse(&rank->error, LOG_DAMAGED,
                   "%s is from another run than rank %d. Give each run its own directory.", path,
                   job->place.rank);
    } else {
        rank->has_info = true;
    }
    free(path);
}

summary_t summary_read(const char *directory, size_t last_calls)
{
    log_info_t job;
    log_error_t error;
    if (!log_info_read_any(&job, directory, &error)) {
        die("%s", error.text);
    }

    const size_t size = (size_t) job.size;
    rank_summary_t *ranks = allocate_zeroed(size, sizeof *ranks);
    const trace_t trace = {job.size, allocate_zeroed(size, sizeof *trace.ranks),
                           allocate_zeroed(1, sizeof *trace.communicators)};
    summary_t summary = {&ranks[job.place.rank].info, job.size, ranks, .trace = trace};
    traffic_row_t row = {.size = job.size,
                         .to = allocate_zeroed(size, sizeof *row.to),
                         .receivers = allocate_zeroed(size, sizeof *row.receivers)};

    for (int rank = 0; rank < job.size; rank++) {
        ranks[rank].usage.start_us = FAILURE_UNKNOWN;
        if (rank == job.place.rank) {
            ranks[rank].info = job;
            ranks[rank].has_info = true;
        } else {
            read_info(&ranks[rank], &job, rank);
        }
        if (ranks[rank].has_info) {
            summarize_rank(&ranks[rank], &summary.trace, &row, last_calls);
            traffic_row_hand_over(&row, &ranks[rank], ranks);
        }
    }
    free(row.to);
    free(row.receivers);
    if (!saved_index_read(directory, &summary.saved, &summary.saved_error)) {
        summary.saved = (saved_index_t){0};
    }
    if (0 != summary.saved.crash.number) {
        saved_index_add(&summary.saved, summary.saved.crash, SAVED_MOST_KEPT);
    }
    return summary;
}

void summary_free(summary_t *summary)
{
    for (int rank = 0; rank < summary->size; rank++) {
        log_info_close(&summary->ranks[rank].info);
        free(summary->ranks[rank].traffic);
        free(summary->ranks[rank].last_calls);
        free(summary->ranks[rank].checkpoints);
        free(summary->ranks[rank].failures);
        free(summary->ranks[rank].costs);
    }
    communicators_free(summary->trace.communicators);
    free(summary->trace.ranks);
    free(summary->ranks);
}

bool summary_is_intact(const summary_t *summary)
{
    for (int rank = 0; rank < summary->size; rank++) {
        if (LOG_OK != summary->ranks[rank].error.status) {
            return false;
        }
    }
    return LOG_OK == summary->saved_error.status;
}
