#include "tools/reprise/inspect/survey.h"

#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/log/checkpoint.h"
#include "lib/log/ends.h"
#include "lib/log/message_log.h"
#include "tools/reprise/inspect/calls.h"
#include "tools/reprise/inspect/memory.h"

/* What one rank sent to each other. It is emptied in time that depends on the receivers alone. */
typedef struct {
    int size;
    traffic_t *to;
    int *receivers;
    size_t receiver_count;
} tally_t;

static void tally_add(tally_t *tally, int receiver, uint64_t bytes)
{
    if (receiver < 0 || receiver >= tally->size) {
        return;
    }
    traffic_t *traffic = &tally->to[receiver];
    if (0 == traffic->messages++) {
        traffic->receiver = receiver;
        tally->receivers[tally->receiver_count++] = receiver;
    }
    traffic->bytes += bytes;
}

static int ascending(const void *left, const void *right)
{
    return *(const int *) left - *(const int *) right;
}

static void tally_hand_over(tally_t *tally, rank_survey_t *sender, rank_survey_t *ranks)
{
    qsort(tally->receivers, tally->receiver_count, sizeof *tally->receivers, ascending);
    sender->traffic = allocate_zeroed(tally->receiver_count, sizeof *sender->traffic);
    for (size_t i = 0; i < tally->receiver_count; i++) {
        traffic_t *traffic = &tally->to[tally->receivers[i]];
        sender->traffic[sender->traffic_count++] = *traffic;
        sender->messages_out += traffic->messages;
        sender->bytes_out += traffic->bytes;
        ranks[traffic->receiver].messages_in += traffic->messages;
        ranks[traffic->receiver].bytes_in += traffic->bytes;
        *traffic = (traffic_t){0};
    }
    tally->receiver_count = 0;
}

static void note_faults(rank_survey_t *rank, const segment_reader_t *stream)
{
    rank->is_cut |= stream->is_cut;
    if (LOG_OK == rank->error.status) {
        rank->error = stream->error;
    }
}

/* Only the snapshots of a protected rank drop the beginning of a stream. */
static void note_start(rank_survey_t *rank, const segment_reader_t *stream, uint64_t first)
{
    if (first > 0 && 0 != (rank->info.flags & LOG_IS_RECOVERABLE)) {
        rank->is_trimmed = true;
    } else if (first > 0 && LOG_OK == rank->error.status) {
        log_refuse_damaged(&rank->error, stream->stream.directory, "lacks its beginning");
    }
}

static void open_events(event_reader_t *reader, rank_survey_t *rank, log_content_t content)
{
    event_reader_open(reader, &rank->info.place, content, 0);
    note_start(rank, &reader->segments, reader->number);
}

static void close_events(event_reader_t *reader, rank_survey_t *rank)
{
    note_faults(rank, &reader->segments);
    event_reader_close(reader);
}

static uint64_t count_events(rank_survey_t *rank, log_content_t content)
{
    event_reader_t reader;
    call_t call;
    uint64_t count = 0;

    open_events(&reader, rank, content);
    while (call_next(&reader, &call)) {
        count += EVENT_CANCELLED != call.event.kind;
    }
    close_events(&reader, rank);
    return count;
}

static void keep_last_calls(rank_survey_t *rank, size_t wanted)
{
    if (rank->last_call_count > wanted) {
        memmove(rank->last_calls, &rank->last_calls[rank->last_call_count - wanted],
                wanted * sizeof *rank->last_calls);
        rank->last_call_count = wanted;
    }
}

/* There is room for twice the calls that are `wanted`, and one more. */
static void remember_call(rank_survey_t *rank, const call_t *call, size_t wanted)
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

/* `tally` is NULL if the sends are counted elsewhere. */
static void survey_calls(rank_survey_t *rank, tally_t *tally, size_t last_calls)
{
    event_reader_t reader;
    call_t call;

    rank->last_calls = allocate_zeroed(2 * last_calls + 1, sizeof call);
    open_events(&reader, rank, LOG_CALLS);
    while (call_next(&reader, &call)) {
        if (EVENT_POLL == call.event.kind) {
            rank->polls += call.repeats;
        } else if (NULL != tally && call_is_send(&call)) {
            tally_add(tally, call.event.peer, call.event.value);
        }
        rank->receives += event_is_receive(&call.event);
        remember_call(rank, &call, last_calls);
    }
    keep_last_calls(rank, last_calls);
    rank->events = reader.number;
    close_events(&reader, rank);
}

static void survey_messages(rank_survey_t *rank, tally_t *tally, int receiver)
{
    message_reader_t reader;
    log_message_t message;

    message_reader_open(&reader, &rank->info.place, receiver, 0);
    note_start(rank, &reader.segments, reader.number);
    while (message_reader_next(&reader, &message)) {
        if (NULL != tally) {
            tally_add(tally, receiver, message.length);
        }
        segment_reader_release(&reader.segments, reader.number);
    }
    note_faults(rank, &reader.segments);
    message_reader_close(&reader);
}

/* Measures the rank's directory, and reads the messages to each receiver that it names. */
static void survey_files(rank_survey_t *rank, tally_t *tally)
{
    const log_place_t *place = &rank->info.place;
    char *roots[] = {log_rank_path(place->directory, place->rank), NULL};
    FTS *walk = must_have(fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL));

    for (const FTSENT *entry = fts_read(walk); NULL != entry; entry = fts_read(walk)) {
        const int receiver =
            1 == entry->fts_level ? log_number_of(entry->fts_name, LOG_NAME_SENT, "") : -1;
        if (FTS_F == entry->fts_info) {
            rank->disk_bytes += (uint64_t) entry->fts_statp->st_size;
        } else if (receiver >= 0 && FTS_DP != entry->fts_info) {
            survey_messages(rank, tally, receiver);
        }
    }
    fts_close(walk);
    free(roots[0]);
}

static void survey_checkpoints(rank_survey_t *rank)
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
                (checkpoint_survey_t){number, checkpoint.file.size};
            checkpoint_close(&checkpoint);
        } else if (LOG_MISSING != error.status && LOG_OK == rank->error.status) {
            rank->error = error;
        }
    }
}

static void survey_failures(rank_survey_t *rank)
{
    const log_place_t *place = &rank->info.place;
    char *path = log_path(place->directory, place->rank, LOG_NAME_FAILURES);

    if (!failures_read(place->directory, place->rank, &rank->failures, &rank->failure_count) &&
        LOG_OK == rank->error.status) {
        log_refuse(&rank->error, LOG_DAMAGED, "cannot read %s: %s.", path, strerror(errno));
    }
    free(path);
}

static void survey_rank(rank_survey_t *rank, tally_t *tally, size_t last_calls)
{
    /* Only the payload log has the messages of nonblocking collectives. */
    const bool has_payloads = 0 != (rank->info.flags & LOG_HAS_PAYLOADS);

    (void) log_check_finished(&rank->info, &rank->error);
    survey_calls(rank, has_payloads ? NULL : tally, last_calls);
    rank->wildcard_matches = count_events(rank, LOG_MATCHES);
    rank->clock_readings = count_events(rank, LOG_CLOCK);
    survey_files(rank, has_payloads ? tally : NULL);
    survey_checkpoints(rank);
    survey_failures(rank);
}

static void read_info(rank_survey_t *rank, const log_info_t *job, int number)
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

survey_t survey_take(const char *directory, size_t last_calls)
{
    log_info_t job;
    log_error_t error;
    if (!log_info_read_any(&job, directory, &error)) {
        die("%s", error.text);
    }

    const size_t size = (size_t) job.size;
    rank_survey_t *ranks = allocate_zeroed(size, sizeof *ranks);
    const survey_t survey = {directory, &ranks[job.place.rank].info, job.size, ranks};
    tally_t tally = {.size = job.size,
                     .to = allocate_zeroed(size, sizeof *tally.to),
                     .receivers = allocate_zeroed(size, sizeof *tally.receivers)};

    for (int rank = 0; rank < job.size; rank++) {
        if (rank == job.place.rank) {
            ranks[rank].info = job;
            ranks[rank].has_info = true;
        } else {
            read_info(&ranks[rank], &job, rank);
        }
        if (ranks[rank].has_info) {
            survey_rank(&ranks[rank], &tally, last_calls);
            tally_hand_over(&tally, &ranks[rank], ranks);
        }
    }
    free(tally.to);
    free(tally.receivers);
    return survey;
}

void survey_free(survey_t *survey)
{
    for (int rank = 0; rank < survey->size; rank++) {
        log_info_close(&survey->ranks[rank].info);
        free(survey->ranks[rank].traffic);
        free(survey->ranks[rank].last_calls);
        free(survey->ranks[rank].checkpoints);
        free(survey->ranks[rank].failures);
    }
    free(survey->ranks);
}

bool survey_is_intact(const survey_t *survey)
{
    for (int rank = 0; rank < survey->size; rank++) {
        if (LOG_OK != survey->ranks[rank].error.status) {
            return false;
        }
    }
    return true;
}
