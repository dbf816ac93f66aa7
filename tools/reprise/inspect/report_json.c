#include "tools/reprise/inspect/report.h"

#include <inttypes.h>
#include <string.h>

#include "tools/reprise/inspect/formatting.h"

/* Prints as it goes, since a large job's traffic would make a large tree. Inside an array, each
 * `name` is NULL. */
typedef struct {
    int depth;
    bool follows_value;
} json_t;

static void begin_value(json_t *json, const char *name)
{
    if (json->depth > 0) {
        printf("%s\n%*s", json->follows_value ? "," : "", 2 * json->depth, "");
    }
    if (NULL != name) {
        printf("\"%s\": ", name);
    }
    json->follows_value = true;
}

static void open_bracket(json_t *json, const char *name, char bracket)
{
    begin_value(json, name);
    putchar(bracket);
    json->depth++;
    json->follows_value = false;
}

static void close_bracket(json_t *json, char bracket)
{
    json->depth--;
    if (json->follows_value) {
        printf("\n%*s", 2 * json->depth, "");
    }
    putchar(bracket);
    json->follows_value = true;
}

static void put_text(json_t *json, const char *name, const char *text)
{
    begin_value(json, name);
    putchar('"');
    print_quoted(stdout, text, QUOTE_FOR_JSON);
    putchar('"');
}

static void put_count(json_t *json, const char *name, uint64_t count)
{
    begin_value(json, name);
    printf("%" PRIu64, count);
}

static void put_integer(json_t *json, const char *name, int integer)
{
    begin_value(json, name);
    printf("%d", integer);
}

static void put_flag(json_t *json, const char *name, bool flag)
{
    begin_value(json, name);
    printf("%s", flag ? "true" : "false");
}

static void put_condition(json_t *json, const rank_summary_t *rank)
{
    static const char *const endings[] = {
        [LOG_ENDED_UNKNOWN] = "unknown",      [LOG_ENDED_FINALIZED] = "finalized",
        [LOG_ENDED_EXITED] = "exited",        [LOG_ENDED_EARLY] = "exited_early",
        [LOG_ENDED_ABORTED] = "aborted",      [LOG_ENDED_SIGNALLED] = "signalled",
        [LOG_ENDED_LOG_FAILED] = "log_failed"};
    static const char *const states[] = {[LOG_OK] = "intact",
                                         [LOG_MISSING] = "missing",
                                         [LOG_DAMAGED] = "damaged",
                                         [LOG_TOO_NEW] = "too_new",
                                         [LOG_UNREADABLE] = "unreadable"};

    put_text(json, "host", rank->has_info ? rank->info.texts[LOG_TEXT_HOST].bytes : "");
    put_text(json, "ending", endings[rank->has_info ? rank->info.ending : LOG_ENDED_UNKNOWN]);
    put_integer(json, "ending_code", rank->has_info ? rank->info.ending_detail : 0);
    put_text(json, "integrity", states[rank->error.status]);
    put_text(json, "problem", LOG_OK == rank->error.status ? "" : rank->error.text);
    put_flag(json, "cut", rank->is_cut);
    put_flag(json, "trimmed", rank->is_trimmed);
}

static void put_totals(json_t *json, const rank_summary_t *rank)
{
    put_count(json, "events", rank->events);
    put_count(json, "polls", rank->polls);
    put_count(json, "wildcard_matches", rank->wildcard_matches);
    put_count(json, "clock_readings", rank->clock_readings);
    put_count(json, "system_calls", rank->system_calls);
    put_count(json, "messages_out", rank->messages_out);
    put_count(json, "bytes_out", rank->bytes_out);
    put_count(json, "messages_in", rank->messages_in);
    put_count(json, "bytes_in", rank->bytes_in);
    put_count(json, "log_bytes", rank->disk_bytes);
}

static void put_traffic(json_t *json, const rank_summary_t *rank)
{
    open_bracket(json, "traffic", '[');
    for (size_t i = 0; i < rank->traffic_count; i++) {
        open_bracket(json, NULL, '{');
        put_integer(json, "to", rank->traffic[i].receiver);
        put_count(json, "messages", rank->traffic[i].messages);
        put_count(json, "bytes", rank->traffic[i].bytes);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_last_calls(json_t *json, const rank_summary_t *rank)
{
    open_bracket(json, "last_calls", '[');
    for (size_t i = 0; i < rank->last_call_count; i++) {
        const call_t *call = &rank->last_calls[i];
        open_bracket(json, NULL, '{');
        put_count(json, "event", call->number);
        put_count(json, "repeats", call->repeats);
        put_text(json, "call", event_describe(&call->event).text);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_checkpoints(json_t *json, const rank_summary_t *rank)
{
    open_bracket(json, "checkpoints", '[');
    for (size_t i = 0; i < rank->checkpoint_count; i++) {
        open_bracket(json, NULL, '{');
        put_integer(json, "number", rank->checkpoints[i].number);
        put_count(json, "bytes", rank->checkpoints[i].bytes);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_measure(json_t *json, const char *name, uint64_t value)
{
    if (FAILURE_UNKNOWN == value) {
        begin_value(json, name);
        printf("null");
    } else {
        put_count(json, name, value);
    }
}

static void put_failures(json_t *json, const rank_summary_t *rank)
{
    open_bracket(json, "failures", '[');
    for (size_t i = 0; i < rank->failure_count; i++) {
        const failure_t *failure = &rank->failures[i];
        if (0 == failure->signal) {
            continue;
        }
        const uint64_t rollback = summary_rollback_after(rank, i);
        open_bracket(json, NULL, '{');
        put_measure(json, "time_us", failure->time_us);
        put_measure(json, "signal", failure->signal);
        put_measure(json, "event", failure->event);
        put_measure(json, "snapshot_event", failure->snapshot_event);
        put_measure(json, "snapshots", failure->snapshots);
        put_measure(json, "detect_us", failure->detect_us);
        put_measure(json, "restart_us", failure->restart_us);
        put_measure(json, "recover_us", failure->recover_us);
        put_measure(json, "events_replayed", failure->events_replayed);
        put_measure(json, "bytes_resent", failure->bytes_resent);
        put_measure(json, "checkpoint", failure->checkpoint);
        put_measure(json, "lost_us", failure->lost_us);
        put_measure(json, "rollback", 0 == rollback ? FAILURE_UNKNOWN : rollback);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_rollbacks(json_t *json, const summary_t *summary)
{
    static const char *const causes[CAUSE_COUNT] = {[CAUSE_NONE] = "unknown",
                                                    [CAUSE_DEATH] = "death",
                                                    [CAUSE_DIFFERENCE] = "difference",
                                                    [CAUSE_UNLOGGED] = "unlogged",
                                                    [CAUSE_SAVED] = "resumed"};
    rollback_summary_t rollback;

    open_bracket(json, "rollbacks", '[');
    for (uint64_t number = 1; NULL != (rollback = summary_rollback(summary, number)).first;
         number++) {
        const failure_t *first = rollback.first;
        open_bracket(json, NULL, '{');
        put_count(json, "number", number);
        put_measure(json, "time_us", first->time_us);
        put_measure(json, "checkpoint", first->checkpoint);
        put_text(json, "cause", causes[first->cause < CAUSE_COUNT ? first->cause : CAUSE_NONE]);
        put_measure(json, "cause_rank", first->cause_rank);
        put_measure(json, "lost_us", rollback.lost_us);
        put_count(json, "events_repeated", rollback.events);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_costs(json_t *json, const rank_summary_t *root)
{
    open_bracket(json, "checkpoints_in_memory", '[');
    for (size_t i = 0; i < root->cost_count; i++) {
        open_bracket(json, NULL, '{');
        put_measure(json, "number", root->costs[i].checkpoint);
        put_measure(json, "time_us", root->costs[i].time_us);
        put_measure(json, "pause_us", root->costs[i].pause_us);
        put_measure(json, "copy_us", root->costs[i].copy_us);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_saved(json_t *json, const saved_index_t *index)
{
    open_bracket(json, "saved", '[');
    for (const saved_checkpoint_t *one = index->checkpoints;
         one < index->checkpoints + index->count; one++) {
        open_bracket(json, NULL, '{');
        put_measure(json, "number", one->number);
        put_text(json, "time", phrase_date(one->time).text);
        put_measure(json, "duration_us", one->duration_us);
        put_measure(json, "memory_bytes", one->held);
        put_measure(json, "written_bytes", one->written);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
}

static void put_job(json_t *json, const summary_t *summary)
{
    const log_info_t *job = summary->job;
    const log_text_t arguments = job->texts[LOG_TEXT_ARGUMENTS];
    bool has_finished = true;

    put_text(json, "program", job->texts[LOG_TEXT_PROGRAM].bytes);
    open_bracket(json, "arguments", '[');
    for (size_t at = 0; at < arguments.length; at += strlen(&arguments.bytes[at]) + 1) {
        put_text(json, NULL, &arguments.bytes[at]);
    }
    close_bracket(json, ']');
    put_text(json, "started", phrase_date(job->started).text);
    put_integer(json, "size", summary->size);
    put_text(json, "open_mpi", job->texts[LOG_TEXT_OPEN_MPI].bytes);
    put_text(json, "pml", job->texts[LOG_TEXT_PML].bytes);
    put_flag(json, "payloads", 0 != (job->flags & LOG_HAS_PAYLOADS));
    for (int rank = 0; rank < summary->size; rank++) {
        has_finished &= ended_well(&summary->ranks[rank]);
    }
    put_flag(json, "finished", has_finished);
    put_text(json, "outcome", phrase_outcome(summary).text);
    put_flag(json, "intact", summary_is_intact(summary));
}

void report_as_json(const summary_t *summary)
{
    json_t json = {0};

    open_bracket(&json, NULL, '{');
    put_job(&json, summary);
    put_rollbacks(&json, summary);
    put_costs(&json, &summary->ranks[0]);
    put_saved(&json, &summary->saved);
    open_bracket(&json, "ranks", '[');
    for (int number = 0; number < summary->size; number++) {
        const rank_summary_t *rank = &summary->ranks[number];
        open_bracket(&json, NULL, '{');
        put_integer(&json, "rank", number);
        put_condition(&json, rank);
        put_totals(&json, rank);
        put_traffic(&json, rank);
        put_last_calls(&json, rank);
        put_checkpoints(&json, rank);
        put_failures(&json, rank);
        close_bracket(&json, '}');
    }
    close_bracket(&json, ']');
    close_bracket(&json, '}');
    putchar('\n');
}
