#include "ompi/mca/vprotocol/pessimist/engine/matches.h"

#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/lock_order.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"

/* A determinant is the receive's number, above its source in MPI_COMM_WORLD or this. */
enum { CANCELLED = (1 << RECEIVE_REST_BITS) - 1, REST_MASK = CANCELLED };

static struct {
    uint64_t *determinants; /* recorded ones, ascending */
    size_t count, capacity;
    size_t place;    /* of the first that is not before the receive last looked up */
    uint64_t passed; /* see matches_tell */
    event_writer_t writer;
} matches;

void matches_open(void)
{
    event_writer_init(&matches.writer, &pessimist.place, LOG_MATCHES);
}

void matches_finish(void)
{
    lock_order_flush();
    lock_order_set_logged(false);
    event_writer_finish(&matches.writer);
}

event_writer_t *matches_writer(void)
{
    return &matches.writer;
}

static int by_number(const void *left, const void *right)
{
    const uint64_t left_number = *(const uint64_t *) left >> RECEIVE_REST_BITS;
    const uint64_t right_number = *(const uint64_t *) right >> RECEIVE_REST_BITS;
    return (left_number > right_number) - (left_number < right_number);
}

static void add_determinant(uint64_t number, uint64_t outcome)
{
    if (matches.count == matches.capacity) {
        matches.capacity = 2 * matches.capacity + 256;
        matches.determinants = reprise_must_have(
            realloc(matches.determinants, matches.capacity * sizeof *matches.determinants));
    }
    matches.determinants[matches.count++] = number << RECEIVE_REST_BITS | (outcome & REST_MASK);
}

/* A replay loads all its determinants ahead, so the writer's count is then too high, and a later
 * replay that started there would miss some. The count from before it is safe. */
uint64_t matches_tell(void)
{
    if (!mode_is_replaying()) {
        matches.passed = matches.writer.count;
    }
    return matches.passed;
}

void matches_seek(uint64_t number)
{
    event_reader_t *reader = reprise_must_have(malloc(sizeof *reader));
    recording_open_events(reader, LOG_MATCHES, number);

    matches.passed = number;
    matches.count = matches.place = 0;
    lock_order_clear();
    for (event_t event; event_reader_next(reader, &event);) {
        if (EVENT_LOCK == event.kind) {
            lock_order_add(&event);
            continue;
        }
        add_determinant(reader->base,
                        EVENT_MATCH == event.kind ? (uint64_t) event.peer : CANCELLED);
    }
    require_sound(&reader->segments);
    if (matches.count > 0) {
        qsort(matches.determinants, matches.count, sizeof *matches.determinants, by_number);
    }

    event_writer_move(&matches.writer, reader->number, reader->base);
    event_reader_close(reader);
    free(reader);
}

static bool is_before(size_t place, uint64_t number)
{
    return place < matches.count && matches.determinants[place] >> RECEIVE_REST_BITS < number;
}

/* Receives mostly come in order, so the place of the last is tried first, and the one after. */
static const uint64_t *find_determinant(uint64_t number)
{
    if (0 == matches.count) {
        return NULL;
    }
    size_t place = matches.place + is_before(matches.place, number);
    if (is_before(place, number) || (place > 0 && !is_before(place - 1, number))) {
        place = 0;
        for (size_t end = matches.count; place < end;) {
            const size_t middle = (place + end) / 2;
            if (is_before(middle, number)) {
                place = middle + 1;
            } else {
                end = middle;
            }
        }
    }
    matches.place = place;
    return is_before(place, number + 1) ? &matches.determinants[place] : NULL;
}

int matches_source(uint64_t number, const ompi_communicator_t *comm, int asked)
{
    const uint64_t *determinant = find_determinant(number);
    if (NULL == determinant) {
        return asked;
    }
    const int outcome = (int) (*determinant & REST_MASK);
    const int source = CANCELLED == outcome ? MPI_PROC_NULL : comms_local_rank(comm, outcome);
    if (MPI_UNDEFINED == source) {
        divergence_stop("the program diverged from its recording: a receive got a message from "
                        "rank %d, which its communicator now lacks.",
                        outcome);
    }
    return source;
}

__attribute__((always_inline)) static inline void append(event_kind_t kind, uint64_t number,
                                                         int source)
{
    event_writer_append(
        &matches.writer,
        (event_t){.kind = kind, .peer = source, .value = number - matches.writer.base});
}

/* After a rollback, a receive may get again the match that the log already has. */
static void append_slowly(event_kind_t kind, uint64_t number, int source)
{
    call_log_hold();
    if (mode_policy()->writes_log && NULL == find_determinant(number)) {
        append(kind, number, source);
    }
    call_log_release();
}

void matches_note(uint64_t token, int source)
{
    const uint64_t number = token >> RECEIVE_REST_BITS;
    const int world_rank = comm_entries[token & REST_MASK].world_ranks[source];
    if (OPAL_UNLIKELY(serializer_is_needed() || !mode_policy()->writes_log || 0 != matches.count)) {
        append_slowly(EVENT_MATCH, number, world_rank);
    } else {
        append(EVENT_MATCH, number, world_rank);
    }
}

void matches_note_cancelled(uint64_t number)
{
    append_slowly(EVENT_CANCELLED, number, 0);
}
