#include "lib/log/event_log.h"

#include <string.h>

#include "lib/base/sizes.h"

/* A record's first byte, which is never 0. It stands for a run of predicted events, then one event
 * that is either spelled out or is the prediction with another peer. */
enum {
    IS_SPELLED_OUT = 0x80,
    RUN_SHIFT = 5,
    LONG_RUN = 3,         /* the rest of the run follows as a number */
    PEER_PLUS_ONE = 0x1f, /* unless spelled out */

    /* Each of these fields follows. The last four are differences from the last of that kind. */
    HAS_KIND = 0x10,
    HAS_COMM = 0x08,
    HAS_PEER = 0x04,
    HAS_TAG = 0x02,
    HAS_VALUE = 0x01,
};

enum { LONGEST_NUMBER = 10, LONGEST_RECORD = 1 + 6 * LONGEST_NUMBER, TALLY_BITS = 48 };

/* Polls come in long runs, so a poll always predicts another. */
enum { POLL_SLOT = 0 };

_Static_assert(24 == sizeof(event_t), "the format hashes events as they lie in memory");

#define TALLY_UNIT_INVERSE UINT64_C(0xf1de83e19937733d)
_Static_assert(1 == EVENT_TALLY_UNIT * TALLY_UNIT_INVERSE, "modulo 2^64");

static void learn(event_model_t *model, const event_t *event)
{
    event_slot_t *slot = &model->slots[model->current];
    uint32_t after = POLL_SLOT;
    if (EVENT_POLL != event->kind) {
        const uint64_t hash = XXH3_64bits(event, sizeof *event);
        after = 1 + (uint32_t) (hash >> 32) % (EVENT_SLOTS - 1);
        if (model->slots[after].owner != (uint32_t) hash) {
            /* A new event is probably followed by what followed the one it replaces. */
            model->slots[after] = model->slots[slot->after];
            model->slots[after].owner = (uint32_t) hash;
        }
    }
    if (POLL_SLOT != model->current) {
        slot->prediction = *event;
        slot->after = after;
    }
    model->current = after;
}

static uint8_t *put_number(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7) {
        *at++ = (uint8_t) (number | 0x80);
    }
    *at++ = (uint8_t) number;
    return at;
}

static uint64_t take_number(const uint8_t **at)
{
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        const uint8_t byte = *(*at)++;
        number |= (uint64_t) (byte & 0x7f) << shift;
        if (byte < 0x80) {
            return number;
        }
    }
}

static uint8_t *put_difference(uint8_t *head, uint8_t *at, uint8_t field, int64_t difference)
{
    if (0 == difference) {
        return at;
    }
    *head |= field;
    return put_number(at, (uint64_t) difference << 1 ^ (difference < 0 ? UINT64_MAX : 0));
}

static uint64_t take_difference(uint8_t head, const uint8_t **at, uint8_t field)
{
    const uint64_t number = 0 != (head & field) ? take_number(at) : 0;
    return number >> 1 ^ (0 != (number & 1) ? UINT64_MAX : 0);
}

static uint8_t *put_event(event_model_t *model, uint8_t *head, uint8_t *at, const event_t *event)
{
    event_t other_peer = model->slots[model->current].prediction;
    other_peer.peer = event->peer;
    if (event->peer >= 0 && event->peer < PEER_PLUS_ONE && event_equals(&other_peer, event)) {
        *head |= (uint8_t) (event->peer + 1);
        return at;
    }

    *head |= IS_SPELLED_OUT;
    if (event->kind != model->last_kind) {
        *head |= HAS_KIND;
        at = put_number(at, event->kind);
    }
    event_t *last = &model->last_of_kind[event->kind];
    at = put_difference(head, at, HAS_COMM, (int64_t) event->comm - last->comm);
    at = put_difference(head, at, HAS_PEER, (int64_t) event->peer - last->peer);
    at = put_difference(head, at, HAS_TAG, (int64_t) event->tag - last->tag);
    at = put_difference(head, at, HAS_VALUE, (int64_t) (event->value - last->value));
    model->last_kind = event->kind;
    *last = *event;
    return at;
}

static bool take_event(event_model_t *model, uint8_t head, const uint8_t **at, event_t *event)
{
    if (0 == (head & IS_SPELLED_OUT)) {
        *event = model->slots[model->current].prediction;
        event->peer = (head & PEER_PLUS_ONE) - 1;
        return true;
    }

    const uint64_t kind = 0 != (head & HAS_KIND) ? take_number(at) : model->last_kind;
    if (kind >= EVENT_KIND_LIMIT) {
        return false;
    }
    event_t *last = &model->last_of_kind[kind];
    last->kind = model->last_kind = (uint32_t) kind;
    last->comm += (uint32_t) take_difference(head, at, HAS_COMM);
    last->peer = (int32_t) ((uint64_t) last->peer + take_difference(head, at, HAS_PEER));
    last->tag = (int32_t) ((uint64_t) last->tag + take_difference(head, at, HAS_TAG));
    last->value += take_difference(head, at, HAS_VALUE);
    *event = *last;
    return true;
}

/* While no segment is open, every prediction must be wrong. */
static void predict_nothing(event_writer_t *writer)
{
    writer->model.current = POLL_SLOT;
    writer->model.slots[POLL_SLOT].prediction.kind = EVENT_KIND_LIMIT;
}

static void start_segment(event_writer_t *writer)
{
    segment_writer_start(&writer->segments, writer->count, writer->base);
    memset(&writer->model, 0, sizeof writer->model);
    writer->count_at_record = writer->count;
    writer->misses = 0;
}

/* Times seldom repeat, and learning each costs a cache miss. So the writer may give up predicting
 * them until its next segment. A reader goes on learning, but no later record refers to a
 * prediction. */
static bool keeps_predicting(event_writer_t *writer, uint64_t run)
{
    enum { MOST_MISSES = 64 };
    const log_content_t content = writer->segments.stream.content;

    if (LOG_CLOCK != content && LOG_TIMES != content) {
        return true;
    }
    writer->misses = 0 == run ? writer->misses + 1 : 0;
    return writer->misses < MOST_MISSES;
}

void event_writer_init(event_writer_t *writer, const log_place_t *place, log_content_t content)
{
    segment_writer_init(&writer->segments, log_stream(place, content, 0));
    event_writer_move(writer, 0, 0);
    writer->kept_from = UINT64_MAX;
}

void event_writer_finish(event_writer_t *writer)
{
    segment_writer_finish(&writer->segments);
    predict_nothing(writer);
}

void event_writer_move(event_writer_t *writer, uint64_t count, uint64_t base)
{
    segment_writer_abandon(&writer->segments);
    predict_nothing(writer);
    writer->count = count;
    writer->base = base;
}

void event_writer_cut(event_writer_t *writer)
{
    segment_writer_cut(&writer->segments, writer->count, EVENT_TALLY_UNIT);
    /* If all else has been trimmed, only an empty segment can tell a reader the count. */
    if (writer->count > 0) {
        start_segment(writer);
    }
    event_writer_move(writer, writer->count, writer->base);
}

void event_writer_drop(event_writer_t *writer, uint64_t number)
{
    segment_writer_drop(&writer->segments, reprise_min(number, writer->kept_from));
    writer->segments.finished_size = 0;
}

void event_writer_drop_all(event_writer_t *writer)
{
    if (writer->count > 0) {
        start_segment(writer);
        event_writer_drop(writer, writer->count);
    }
}

uint64_t event_writer_growth(const event_writer_t *writer)
{
    return writer->segments.finished_size + writer->segments.file.size;
}

void event_writer_spell_out(event_writer_t *writer, uint32_t kind, uint32_t comm, int32_t peer,
                            int32_t tag, uint64_t value)
{
    /* The narrow fields are stored as one, or each wider load of them would stall. */
    const uint32_t fields
        __attribute__((vector_size(16))) = {kind, comm, (uint32_t) peer, (uint32_t) tag};
    event_t event = {.value = value};

    memcpy(&event, &fields, sizeof fields);
    if (segment_writer_room(&writer->segments) < LONGEST_RECORD) {
        start_segment(writer);
        if (NULL != writer->on_growth && writer->on_growth()) {
            event_writer_drop_all(writer);
        }
    }

    const uint64_t run = writer->count - writer->count_at_record;
    uint8_t *head = writer->segments.at;
    uint8_t *at = head + 1;
    *head = (uint8_t) ((run < LONG_RUN ? run : LONG_RUN) << RUN_SHIFT);
    if (run >= LONG_RUN) {
        at = put_number(at, run - LONG_RUN);
    }
    at = put_event(&writer->model, head, at, &event);
    segment_writer_commit(&writer->segments, (size_t) (at - head));

    if (keeps_predicting(writer, run)) {
        learn(&writer->model, &event);
    } else {
        predict_nothing(writer);
    }
    writer->count_at_record = writer->count + 1;
}

static unsigned short_run(uint8_t head)
{
    return head >> RUN_SHIFT & LONG_RUN;
}

static size_t measure_record(const uint8_t *bytes, size_t available)
{
    const uint8_t head = bytes[0];
    int numbers = LONG_RUN == short_run(head);
    if (0 != (head & IS_SPELLED_OUT)) {
        numbers += __builtin_popcount(head & PEER_PLUS_ONE);
    } else if (0 == (head & PEER_PLUS_ONE)) {
        return 0;
    }

    size_t size = 1;
    for (size_t start = size; numbers > 0; size++) {
        if (size == available || size - start == LONGEST_NUMBER) {
            return 0;
        }
        if (bytes[size] < 0x80) {
            numbers--;
            start = size + 1;
        }
    }
    return size;
}

/* Sets how many predicted events come next: those before the next record, or after the last. */
static void find_run(event_reader_t *reader)
{
    segment_reader_t *segments = &reader->segments;
    reader->predicted = 0;
    reader->is_in_record = segments->at != segments->end;
    if (reader->is_in_record) {
        const uint8_t *at = segments->at + 1;
        const unsigned run = short_run(*segments->at);
        reader->predicted = run + (LONG_RUN == run ? take_number(&at) : 0);
    } else if (0 != segments->tally) {
        const uint64_t read = reader->number - segments->segments[segments->current].first;
        const uint64_t total = segments->tally * TALLY_UNIT_INVERSE;
        reader->predicted = total > read ? total - read : 0;
    }
    if (0 != reader->predicted >> TALLY_BITS) {
        reader->predicted = 0;
        reader->is_in_record = segment_reader_refuse(segments, "", "miscounts its events");
    }
}

static void begin_segment(event_reader_t *reader)
{
    memset(&reader->model, 0, sizeof reader->model);
    reader->base = reader->segments.base;
    segment_reader_release(&reader->segments, reader->number);
    find_run(reader);
}

void event_reader_open(event_reader_t *reader, const log_place_t *place, log_content_t content,
                       uint64_t number)
{
    segment_reader_init(&reader->segments, log_stream(place, content, 0), measure_record);
    reader->number = segment_reader_enter(&reader->segments, number);
    if (reader->segments.is_cut && NULL == reader->segments.at && reader->number > 0) {
        /* Its header may be gone, and the base with it. */
        reader->number = segment_reader_enter(&reader->segments, reader->number - 1);
    }
    begin_segment(reader);

    event_t skipped;
    while (reader->number < number && event_reader_next(reader, &skipped)) {
    }
}

static bool take_record(event_reader_t *reader, event_t *event)
{
    segment_reader_t *segments = &reader->segments;
    const uint8_t head = *segments->at++;
    if (LONG_RUN == short_run(head)) {
        (void) take_number(&segments->at);
    }
    if (!take_event(&reader->model, head, &segments->at, event)) {
        reader->is_in_record = false;
        (void) segment_reader_refuse(segments, "", "holds an unknown event");
        return false;
    }
    learn(&reader->model, event);
    reader->number++;
    find_run(reader);
    return true;
}

bool event_reader_next(event_reader_t *reader, event_t *event)
{
    while (0 == reader->predicted && !reader->is_in_record) {
        reader->segments.base = reader->base;
        if (!segment_reader_advance(&reader->segments, reader->number)) {
            return false;
        }
        begin_segment(reader);
    }

    if (reader->predicted > 0) {
        const event_slot_t *slot = &reader->model.slots[reader->model.current];
        *event = slot->prediction;
        reader->model.current = slot->after;
        reader->predicted--;
        reader->number++;
    } else if (!take_record(reader, event)) {
        return false;
    }
    reader->base += event_base_step(event);
    return true;
}

void event_reader_close(event_reader_t *reader)
{
    segment_reader_close(&reader->segments);
    reader->predicted = 0;
    reader->is_in_record = false;
}
