#include "lib/log/tail.h"

#include <errno.h>
#include <stdlib.h>

#include "lib/log/event_log.h"

/* Too large for a program's stack. */
typedef struct {
    event_reader_t reader;
    event_writer_t writer;
} copier_t;

static uint64_t start_of(const tail_t *tail, log_content_t content)
{
    const uint64_t starts[] = {[LOG_CALLS] = tail->position.calls,
                               [LOG_MATCHES] = tail->position.matches,
                               [LOG_CLOCK] = tail->position.readings};
    return starts[content];
}

/* A position may count fewer matches than had been logged. The surplus is about receives from
 * before the position, so it is no part of the tail. Locks are about no receive. */
static bool next_in_tail(event_reader_t *reader, const tail_t *tail, event_t *event)
{
    while (event_reader_next(reader, event)) {
        if (LOG_MATCHES != reader->segments.stream.content || EVENT_LOCK == event->kind ||
            reader->base > tail->position.receives) {
            return true;
        }
    }
    return false;
}

bool tail_is_sound(const tail_t *tail)
{
    event_reader_t *reader = malloc(sizeof *reader);
    bool is_sound = NULL != reader;

    for (log_content_t content = LOG_CALLS; is_sound && content <= LOG_CLOCK; content++) {
        event_reader_open(reader, &tail->place, content, start_of(tail, content));
        is_sound = reader->number == start_of(tail, content);
        for (event_t event; event_reader_next(reader, &event);) {
        }
        /* A kill can leave the last file empty, and then no event is lost. */
        const bool lacks_events = reader->segments.is_cut && NULL != reader->segments.at;
        is_sound = is_sound && segment_reader_is_ok(&reader->segments) && !lacks_events;
        event_reader_close(reader);
    }
    free(reader);
    return is_sound;
}

static bool close_reader(event_reader_t *reader, log_error_t *error)
{
    *error = reader->segments.error;
    event_reader_close(reader);
    return LOG_OK == error->status;
}

static void renumber(event_t *event, const copier_t *copier, const tail_t *from, const tail_t *to)
{
    const log_content_t content = copier->reader.segments.stream.content;
    if (LOG_MATCHES == content && EVENT_LOCK != event->kind) {
        const uint64_t receive =
            copier->reader.base - from->position.receives + to->position.receives;
        event->value = receive - copier->writer.base;
    } else if (LOG_CLOCK == content) {
        event->tag = (int32_t) ((uint32_t) event->tag - from->position.calls + to->position.calls);
    }
}

static bool copy_stream(copier_t *copier, log_content_t content, const tail_t *from,
                        const tail_t *to, log_error_t *error)
{
    event_reader_open(&copier->reader, &to->place, content, UINT64_MAX);
    const uint64_t end = copier->reader.number;
    const uint64_t base = copier->reader.base;
    if (!close_reader(&copier->reader, error)) {
        return false;
    }

    event_writer_init(&copier->writer, &to->place, content);
    event_writer_move(&copier->writer, end, base);
    event_reader_open(&copier->reader, &from->place, content, start_of(from, content));
    event_t event;
    for (uint64_t number = start_of(to, content); next_in_tail(&copier->reader, from, &event);
         number++) {
        if (number >= end) {
            renumber(&event, copier, from, to);
            event_writer_append(&copier->writer, event);
        }
    }
    event_writer_finish(&copier->writer);
    free(copier->writer.segments.stream.directory);
    return close_reader(&copier->reader, error);
}

bool tail_copy(const tail_t *from, const tail_t *to, log_error_t *error)
{
    copier_t *copier = malloc(sizeof *copier);
    bool is_copied = true;

    if (NULL == copier) {
        log_write_failed(to->place.directory, ENOMEM);
    }
    for (log_content_t content = LOG_CALLS; is_copied && content <= LOG_CLOCK; content++) {
        is_copied = copy_stream(copier, content, from, to, error);
    }
    free(copier);
    return is_copied;
}
