/* A stream of events. MPI programs repeat themselves, so writer and reader both predict each event
 * from the one before, and only a wrong prediction needs a record. A right one is just counted, in
 * the segment's header. Loops and failed polls therefore take no space, and next to no time. */
#pragma once

#include "lib/log/event.h"
#include "lib/log/segment.h"

enum { EVENT_SLOTS = 1024 };

/* The tally grows by this for each event. Few words are small multiples of it, so damage shows. */
#define EVENT_TALLY_UNIT UINT64_C(0x9e3779b97f4a7c15)

/* What came after some event the last time. */
typedef struct {
    event_t prediction;
    uint32_t after; /* the slot of `prediction` */
    uint32_t owner; /* the low bits of that earlier event's hash */
} event_slot_t;

/* All zero at the start of each segment. */
typedef struct {
    uint32_t current;
    uint32_t last_kind;
    event_slot_t slots[EVENT_SLOTS];
    event_t last_of_kind[EVENT_KIND_LIMIT]; /* of those that were spelled out */
} event_model_t;

typedef struct {
    uint64_t count; /* the number of the next event */
    /* The sum of event_base_step so far: for calls, the number of the latest receive; for matches,
     * the number of the receive that the latest event is about. */
    uint64_t base;
    uint64_t count_at_record; /* as it was after the latest record */
    unsigned misses;          /* the latest events in a row that were not predicted */
    uint64_t kept_from;       /* the events from here on are still needed */
    /* If not NULL, it is called when a segment has filled up. True has the events so far deleted.
     */
    bool (*on_growth)(void);
    segment_writer_t segments;
    event_model_t model;
} event_writer_t;

/* Touches no file before the first event. */
void event_writer_init(event_writer_t *writer, const log_place_t *place, log_content_t content);

/* Ends the open segment. Appending again starts another. */
void event_writer_finish(event_writer_t *writer);

/* Goes on from a reader's `number` and `base`, leaving the files as another process left them. */
void event_writer_move(event_writer_t *writer, uint64_t count, uint64_t base);

/* As segment_writer_cut. */
void event_writer_cut(event_writer_t *writer);

/* Deletes the segments that end by event `number`, but none with events from `kept_from` on. */
void event_writer_drop(event_writer_t *writer, uint64_t number);
/* The same for every event so far. */
void event_writer_drop_all(event_writer_t *writer);

/* The bytes of the files that it has opened since it last dropped any. */
uint64_t event_writer_growth(const event_writer_t *writer);

/* Takes the event apart, so that its callers can keep theirs in registers. */
void event_writer_spell_out(event_writer_t *writer, uint32_t kind, uint32_t comm, int32_t peer,
                            int32_t tag, uint64_t value);

__attribute__((always_inline)) static inline void event_writer_count(event_writer_t *writer,
                                                                     const event_t *event)
{
    writer->count++;
    writer->base += event_base_step(event);

    /* Pairs with the load in verify_records. */
    _Atomic uint64_t *tally = &segment_writer_header(&writer->segments)->tally;
    const uint64_t earlier = atomic_load_explicit(tally, memory_order_relaxed);
    atomic_store_explicit(tally, earlier + EVENT_TALLY_UNIT, memory_order_release);
}

/* Appends the event only if it is the predicted one, which takes no call. */
__attribute__((always_inline)) static inline bool
event_writer_append_predicted(event_writer_t *writer, event_t event)
{
    const event_slot_t *slot = writer->model.slots + writer->model.current;
    if (__builtin_expect(!event_equals(&slot->prediction, &event), 0)) {
        return false;
    }
    writer->model.current = slot->after;
    event_writer_count(writer, &event);
    return true;
}

/* For the calls: whether the latest event was a poll, which is the one kind that leads to the first
 * slot. */
static inline bool event_writer_is_polling(const event_writer_t *writer)
{
    return 0 == writer->model.current && NULL != writer->segments.at;
}

/* The event outlives the process once this returns. */
__attribute__((always_inline)) static inline void event_writer_append(event_writer_t *writer,
                                                                      event_t event)
{
    if (!event_writer_append_predicted(writer, event)) {
        event_writer_spell_out(writer, event.kind, event.comm, event.peer, event.tag, event.value);
        event_writer_count(writer, &event);
    }
}

typedef struct {
    uint64_t number; /* of the next event */
    uint64_t base;   /* as the writer's was then */
    segment_reader_t segments;

    uint64_t predicted; /* how many come before the next record's own event */
    bool is_in_record;
    event_model_t model;
} event_reader_t;

/* Starts at event `number`, or at the nearest that the stream has: see `reader->number`. A stream
 * that was never written is empty. The reader sees no event that is appended to a segment after it
 * got there. Errors, here and later, end the stream and show in `reader->segments.error`. */
void event_reader_open(event_reader_t *reader, const log_place_t *place, log_content_t content,
                       uint64_t number);
bool event_reader_next(event_reader_t *reader, event_t *event);
void event_reader_close(event_reader_t *reader);
