#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"

#include "lib/base/sizes.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

log_cursor_t cursor_tell(void)
{
    static uint64_t *sent;
    if (NULL == sent) {
        sent = reprise_must_have(calloc((size_t) pessimist.size, sizeof *sent));
    }
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        sent[receiver] = sender_log_count(receiver);
    }
    turns_restate();
    return (log_cursor_t){.calls = call_log_events(),
                          .receives = call_log_receives(),
                          .matches = matches_tell(),
                          .readings = clock_writer()->count,
                          .sent = sent};
}

stream_start_t *cursor_list_streams(size_t *count)
{
    const log_cursor_t cursor = cursor_tell();
    const stream_start_t own[] = {
        {LOG_CALLS, 0, cursor.calls},      {LOG_MATCHES, 0, cursor.matches},
        {LOG_CLOCK, 0, cursor.readings},   {LOG_KERNEL, 0, pessimist.kernel->tell()},
        {LOG_NAMES, 0, notes.names.count}, {LOG_TIMES, 0, notes.times.count}};
    stream_start_t *starts =
        reprise_must_have(malloc(sizeof own + (size_t) pessimist.size * sizeof *starts));

    memcpy(starts, own, sizeof own);
    *count = sizeof own / sizeof *own;
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        if (0 != cursor.sent[receiver]) {
            starts[(*count)++] = (stream_start_t){LOG_SENT, receiver, cursor.sent[receiver]};
        }
    }
    return starts;
}

void cursor_seek(const log_cursor_t *cursor)
{
    matches_seek(cursor->matches);
    if (NULL != cursor->sent) {
        sender_logs_seek(cursor->sent);
    }
    clock_seek(cursor->readings);
    call_log_seek(cursor->calls, cursor->receives);
    pessimist.kernel->skip();
}

static bool has_recorded_determinants(void)
{
    return mode_is_replaying() || clock_has_recorded_readings() || pessimist.kernel->has_records();
}

bool cursor_is_at_end(void)
{
    return !has_recorded_determinants() && !sender_logs_expect_duplicates();
}

static void for_each_stream(void (*act)(event_writer_t *writer))
{
    act(&call_log_writer);
    act(matches_writer());
    act(clock_writer());
}

static bool report_growth(void)
{
    return pessimist.observer.on_event_growth(event_writer_growth(&call_log_writer) +
                                              event_writer_growth(matches_writer()) +
                                              event_writer_growth(clock_writer()));
}

void cursor_watch_growth(size_t largest_segment, uint64_t spare_bytes)
{
    event_writer_t *writers[] = {&call_log_writer, matches_writer(), clock_writer()};

    for (size_t i = 0; i < sizeof writers / sizeof(event_writer_t *); i++) {
        writers[i]->on_growth = report_growth;
        writers[i]->segments.largest = reprise_min(writers[i]->segments.largest, largest_segment);
    }
    pessimist.kernel->limit_segments(largest_segment, spare_bytes);
    notes_limit(largest_segment);
}

void cursor_trim(void)
{
    REPRISE_ASSERT(mode_policy()->is_recoverable);
    /* Trimming starts new files here, which must not be in the middle of a resumed job's tail. */
    if (!has_recorded_determinants()) {
        for_each_stream(event_writer_drop_all);
        pessimist.kernel->trim();
        notes_trim();
    }
    sender_logs_trim();
}

void cursor_cut(void)
{
    for_each_stream(event_writer_cut);
    sender_logs_cut();
}

void cursor_keep(const log_cursor_t *cursor)
{
    call_log_writer.kept_from = cursor->calls;
    matches_writer()->kept_from = cursor->matches;
    clock_writer()->kept_from = cursor->readings;
    pessimist.kernel->keep();
}

void cursor_finish_streams(void)
{
    for_each_stream(event_writer_finish);
}

void cursor_begin_interval(void)
{
    cursor_finish_streams();
    notes_begin_interval();
}
