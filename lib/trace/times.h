/* Reads a rank's times alongside its calls, and fills in those that were not sampled.
 *
 * Each function is given a place, as the number of calls before it, and the places must not go
 * back. Times are nanoseconds since 1970, and are all 0 if the rank has none. */
#pragma once

#include "lib/trace/trace.h"

typedef struct {
    event_reader_t stream;
    event_t next;
    bool has_next;
    uint64_t calls, time; /* the latest point that is known */
} time_reader_t;

void time_reader_open(time_reader_t *reader, const log_place_t *place);
void time_reader_close(time_reader_t *reader);

/* Until when the rank was seen waiting, after the event before that place, or 0. */
uint64_t time_of_wait(time_reader_t *reader, uint64_t calls);

/* When it entered a named call there, and when it logged the event after that place. */
uint64_t time_of_entry(time_reader_t *reader, uint64_t calls);
uint64_t time_of_event(time_reader_t *reader, uint64_t calls);

/* When it next entered a named call or logged an event. This reads no further. */
uint64_t time_of_next(const time_reader_t *reader, uint64_t calls);

/* The last that is known of the rank. */
uint64_t time_of_end(time_reader_t *reader);
