/* The Trace Event Format is JSON, with one event to a line here. Each rank is a process, whose
 * threads are its two tracks. A call is a slice, and a message is a flow between two of those. */
#include "tools/reprise/inspect/export.h"

#include <inttypes.h>
#include <string.h>

#include "lib/log/arrays.h"

typedef enum { TRACK_CALLS, TRACK_EPISODES, TRACKS } track_t;

typedef struct {
    FILE *out;
    const summary_t *summary;
    bool *has_episodes; /* by rank plus 1 */
} perfetto_t;

/* The job counts as rank -1. As in Linux, a process has the id of its first thread, and none is 0.
 */
static int id_of(int rank, track_t track)
{
    return (rank + 1) * TRACKS + (int) track + 1;
}

/* It leaves the object open. Times are in microseconds. */
static void begin_event(FILE *out, char phase, int rank, track_t track, uint64_t time)
{
    (void) fprintf(out, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,\"ts\":%" PRIu64 ".%03u", phase,
                   id_of(rank, TRACK_CALLS), id_of(rank, track), time / 1000,
                   (unsigned) (time % 1000));
}

static void put_label(FILE *out, int rank, track_t track, const char *what, const char *label)
{
    begin_event(out, 'M', rank, track, 0);
    (void) fprintf(out, ",\"name\":\"%s\",\"args\":{\"name\":\"", what);
    print_quoted(out, label, QUOTE_FOR_JSON);
    (void) fputs("\"}}", out);
}

static void put_process(FILE *out, int rank, const char *name)
{
    put_label(out, rank, TRACK_CALLS, "process_name", name);
    begin_event(out, 'M', rank, TRACK_CALLS, 0);
    (void) fprintf(out, ",\"name\":\"process_sort_index\",\"args\":{\"sort_index\":%d}}", rank + 1);
}

static void put_entry(FILE *out, const mark_t *mark, uint64_t time)
{
    const event_t *call = &mark->call;
    const int root = communicator_member(mark->comm, call->peer);

    begin_event(out, 'B', mark->at.rank, TRACK_CALLS, time);
    (void) fprintf(out, ",\"name\":\"%s\",\"args\":{\"event\":%" PRIu64, region_name(mark->region),
                   mark->at.event + (NOTE_ENTER == call->kind));
    if (NOTE_ENTER == call->kind && NOTE_NO_COMM != call->comm) {
        (void) fprintf(out, ",\"communicator\":%" PRIu32, call->comm);
    }
    if (NOTE_ENTER == call->kind && root >= 0) {
        const bool is_target = MPI_CLASS_ONE_SIDED == mpi_call_class(mark->region);
        (void) fprintf(out, ",\"%s\":%d", is_target ? "target" : "root", root);
    } else if (call->kind >= EVENT_SEND && call->kind <= EVENT_IRECV) {
        (void) fprintf(out,
                       ",\"communicator\":%" PRIu32 ",\"peer\":%" PRId32 ",\"tag\":%" PRId32
                       ",\"bytes\":%" PRIu64,
                       call->comm, call->peer, call->tag, call->value);
    }
    (void) fputs("}}", out);
}

/* Each end of a flow binds to the slice that is open. A message whose send is no logged event has
 * only an instant. */
static void put_message(FILE *out, const mark_t *mark, uint64_t time)
{
    const bool is_send = MARK_SEND == mark->kind;

    if (0 == mark->message) {
        begin_event(out, 'i', mark->at.rank, TRACK_CALLS, time);
        (void) fprintf(out,
                       ",\"s\":\"t\",\"name\":\"%s\",\"args\":{\"peer\":%d,\"bytes\":%" PRIu64 "}}",
                       is_send ? "send" : "receive", is_send ? mark->call.peer : mark->sent.rank,
                       mark->call.value);
        return;
    }
    begin_event(out, is_send ? 's' : 'f', mark->at.rank, TRACK_CALLS, time);
    (void) fprintf(out, ",\"cat\":\"mpi\",\"name\":\"message\",\"id\":%" PRIu64 "%s}",
                   mark->message, is_send ? "" : ",\"bp\":\"e\"");
}

static void put_mark(void *context, const mark_t *mark, uint64_t time)
{
    const perfetto_t *perfetto = context;
    FILE *out = perfetto->out;

    if (MARK_ENTER == mark->kind) {
        put_entry(out, mark, time);
    } else if (MARK_LEAVE == mark->kind) {
        begin_event(out, 'E', mark->at.rank, TRACK_CALLS, time);
        (void) fputc('}', out);
    } else if (MARK_END == mark->kind) {
        begin_event(out, 'i', mark->at.rank, TRACK_CALLS, time);
        (void) fprintf(out, ",\"s\":\"t\",\"name\":\"%s\"}",
                       phrase_ending(&perfetto->summary->ranks[mark->at.rank]).text);
    } else {
        put_message(out, mark, time);
    }
}

static void put_episode(void *context, const episode_t *episode, uint64_t begin, uint64_t end)
{
    const perfetto_t *perfetto = context;
    FILE *out = perfetto->out;
    const track_t track = episode->rank < 0 ? TRACK_CALLS : TRACK_EPISODES;
    const bool is_instant = EPISODE_DEATH == episode->kind;

    if (!perfetto->has_episodes[episode->rank + 1]) {
        perfetto->has_episodes[episode->rank + 1] = true;
        put_label(out, episode->rank, track, "thread_name",
                  episode->rank < 0 ? "checkpoints and rollbacks" : "failures");
    }
    begin_event(out, is_instant ? 'i' : 'B', episode->rank, track, begin);
    (void) fprintf(out, "%s,\"cat\":\"%s\",\"name\":\"%s\"}", is_instant ? ",\"s\":\"t\"" : "",
                   episode_name(episode->kind), phrase_episode(episode).text);
    if (!is_instant) {
        begin_event(out, 'E', episode->rank, track, end);
        (void) fputc('}', out);
    }
}

void export_perfetto(FILE *out, const summary_t *summary)
{
    perfetto_t perfetto = {out, summary, allocate_zeroed((size_t) summary->size + 1, sizeof(bool))};

    (void) fprintf(out,
                   "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
                   "{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"",
                   id_of(-1, TRACK_CALLS));
    print_quoted(out, basename(summary->job->texts[LOG_TEXT_PROGRAM].bytes), QUOTE_FOR_JSON);
    (void) fputs("\"}}", out);
    for (int rank = 0; rank < summary->size; rank++) {
        const rank_summary_t *own = &summary->ranks[rank];
        put_process(out, rank,
                    phrase("rank %d%s%s", rank, own->has_info ? " on " : "",
                           own->has_info ? own->info.texts[LOG_TEXT_HOST].bytes : "")
                        .text);
        put_label(out, rank, TRACK_CALLS, "thread_name", phrase("rank %d", rank).text);
    }
    (void) export_walk(summary, &(exporter_t){put_mark, put_episode, &perfetto});
    (void) fputs("\n]}\n", out);
    free(perfetto.has_episodes);
}
