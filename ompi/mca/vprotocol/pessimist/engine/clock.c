#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include <pthread.h>

#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log_polls.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/engine/serializer.h"

/* clock_gettime's clocks, then the other kinds of reading. */
enum { CLOCK_IDS = 17, CLOCKS = CLOCK_IDS + EVENT_GETRANDOM - EVENT_WTIME };

static struct {
    bool is_on;
    bool has_next; /* recorded readings remain */
    bool has_warned;
    pthread_t thread;

    /* By clock: the latest replayed value, and what keeps live ones from falling behind it. */
    uint64_t replayed[CLOCKS];
    uint64_t offsets[CLOCKS];

    event_t next;
    event_reader_t reader;
    event_writer_t writer; /* its count says where the program is, in a replay too */
} readings;

static void read_next(void)
{
    readings.has_next = event_reader_next(&readings.reader, &readings.next);
    if (!readings.has_next) {
        require_sound(&readings.reader.segments);
        event_reader_close(&readings.reader);
    }
}

static void advance(void)
{
    readings.writer.count++;
    read_next();
}

void clock_seek(uint64_t number)
{
    event_writer_move(&readings.writer, number, 0);
    event_reader_close(&readings.reader);
    recording_open_events(&readings.reader, LOG_CLOCK, number);
    read_next();
    while (readings.has_next && READING_IS_EARLY == readings.next.comm) {
        advance();
    }
}

bool clock_has_recorded_readings(void)
{
    return readings.has_next;
}

static bool is_time(const event_t *reading)
{
    return reading->kind < EVENT_GETRANDOM;
}

static size_t clock_of(const event_t *reading)
{
    return EVENT_CLOCK_GETTIME == reading->kind ? (size_t) reading->peer
                                                : CLOCK_IDS + reading->kind - EVENT_WTIME;
}

/* MPI_Wtime's are doubles; this puts all times in nanoseconds and back. */
static uint64_t nanoseconds_of(const event_t *reading)
{
    double seconds = 0;
    memcpy(&seconds, &reading->value, sizeof seconds);
    return EVENT_WTIME == reading->kind ? (uint64_t) (seconds * 1e9) : reading->value;
}

static void set_nanoseconds(event_t *reading, uint64_t nanoseconds)
{
    const double seconds = (double) nanoseconds / 1e9;
    reading->value = nanoseconds;
    if (EVENT_WTIME == reading->kind) {
        memcpy(&reading->value, &seconds, sizeof seconds);
    }
}

/* A replay is faster than its recording, or runs on another boot, but time must not go back. */
static void keep_ahead_of_replay(event_t *reading)
{
    const size_t clock = clock_of(reading);
    if (!is_time(reading) || 0 == readings.replayed[clock]) {
        return;
    }
    const uint64_t live = nanoseconds_of(reading);
    if (live + readings.offsets[clock] <= readings.replayed[clock]) {
        readings.offsets[clock] = readings.replayed[clock] + 1 - live;
    }
    if (readings.offsets[clock] > 0) {
        set_nanoseconds(reading, live + readings.offsets[clock]);
    }
}

static void report_difference(const char *what, const event_t *reading)
{
    divergence_in_data(&readings.has_warned,
                       "after event %" PRIu64 ", the program %s %s, unlike its recording.",
                       call_log_events(), what, event_describe(reading).text);
}

/* How far other threads have got meanwhile is a matter of chance. */
static int32_t place_among_calls(void)
{
    return (int32_t) (uint32_t) (turns_are_taken() ? turns_own_events() : call_log_events());
}

/* Each reading belongs after a certain call, so one more or less does not shift the later ones. */
static bool replay(event_t *reading)
{
    const int32_t ahead = (int32_t) ((uint32_t) readings.next.tag - (uint32_t) reading->tag);

    if (ahead > 0 && readings.next.kind == reading->kind && readings.next.peer == reading->peer) {
        call_log_skip_polls((uint32_t) ahead);
        reading->tag = place_among_calls();
    }
    if (!mode_is_replaying()) {
        /* Past the call log's end, the count includes events that the recording never had. */
        reading->tag = readings.next.tag;
    }
    while (readings.has_next &&
           (int32_t) ((uint32_t) reading->tag - (uint32_t) readings.next.tag) > 0) {
        report_difference("left out", &readings.next);
        advance();
    }
    if (!readings.has_next) {
        return false;
    }
    const event_t *next = &readings.next;
    if (next->tag != reading->tag || next->kind != reading->kind || next->peer != reading->peer) {
        report_difference("called", reading);
        keep_ahead_of_replay(reading);
        return true;
    }

    reading->value = next->value;
    if (is_time(reading)) {
        readings.replayed[clock_of(reading)] = nanoseconds_of(reading);
        readings.offsets[clock_of(reading)] = 0;
    }
    advance();
    return true;
}

static void settle(event_t *reading)
{
    reading->tag = place_among_calls();
    if (!readings.has_next || !replay(reading)) {
        keep_ahead_of_replay(reading);
        if (mode_policy()->writes_log) {
            event_writer_append(&readings.writer, *reading);
        }
    }
}

static void record_or_replay(event_t *reading)
{
    if (!readings.is_on || mode_is_volatile()) {
        return;
    }
    if (!serializer_is_needed()) {
        settle(reading);
        return;
    }
    /* Another thread may be taking a snapshot, or trimming this stream. */
    reprise_lock();
    settle(reading);
    reprise_unlock();
}

static void leave_child_alone(void)
{
    readings.is_on = false;
}

void clock_set_logged(bool is_logged)
{
    readings.is_on = is_logged;
}

/* Readings from before MPI_Init may be a library's, and of no consequence. */
static void do_without_readings(void)
{
    clock_seek(0);
    if (readings.has_next) {
        reprise_fatal("%s has the program's clock readings, which only `reprise replay` can give "
                      "back. Put it before the program.",
                      pessimist.place.directory);
    }
    if (readings.writer.count > 0 && 0 == pessimist.place.rank) {
        reprise_warn("%s has clock readings or random numbers from before MPI_Init, which only "
                     "`reprise replay` can give back.",
                     pessimist.place.directory);
    }
}

void clock_open(void)
{
    event_writer_init(&readings.writer, &pessimist.place, LOG_CLOCK);

    if (!mode_policy()->writes_log && !recording_has_clock()) {
        divergence_set_advice(
            " This recording was made without `reprise record`, so it has no clock "
            "readings or random numbers.");
        return;
    }
    if (NULL == system_calls_preloaded()) {
        if (!mode_policy()->writes_log) {
            do_without_readings();
        }
        return;
    }

    size_t early_count = 0;
    const event_t *early = pessimist.kernel->attach_readings(record_or_replay, &early_count);
    if (mode_policy()->writes_log) {
        for (size_t i = 0; i < early_count; i++) {
            event_writer_append(&readings.writer, early[i]);
        }
    } else {
        clock_seek(0);
    }
    readings.thread = pthread_self();
    (void) pthread_atfork(NULL, NULL, leave_child_alone);
    readings.is_on = true;
}

event_writer_t *clock_writer(void)
{
    return &readings.writer;
}

__attribute__((destructor)) static void finish(void)
{
    if (readings.is_on && pthread_equal(pthread_self(), readings.thread)) {
        readings.is_on = false;
        event_writer_finish(&readings.writer);
    }
}
