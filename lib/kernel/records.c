/* A window on the stream. Records may be used out of order, and leave it from the front. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/sizes.h"
#include "lib/kernel/clocks.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"

static struct {
    bool is_open;
    kernel_reader_t reader;
    size_t front, count;
    logged_t window[RECORDS_WINDOW];
} records;

static logged_t *at(size_t distance)
{
    return &records.window[(records.front + distance) % RECORDS_WINDOW];
}

static void require_sound(void)
{
    if (!segment_reader_is_ok(&records.reader.segments)) {
        log_stop("%s", records.reader.segments.error.text);
    }
}

static void free_parts(const logged_t *logged)
{
    if (NULL != logged->original) {
        free((void *) logged->original->pieces);
        free(logged->original);
    }
    free((void *) logged->pieces);
}

void records_open(const log_place_t *place, uint64_t number)
{
    for (; records.count > 0; records.count--) {
        free_parts(at(records.count - 1));
    }
    segment_reader_close(&records.reader.segments);
    kernel_reader_open(&records.reader, place, number);
    require_sound();
    if (records.reader.number < number) {
        log_stop("system calls are gone from %s. Leave the log directory alone while the job runs.",
                 records.reader.segments.stream.directory);
    }
    records.is_open = true;
}

/* A kill may have left pieces that belong to no record. */
static bool read_record(logged_t *logged)
{
    const kernel_record_t **pieces = NULL;
    const kernel_record_t *record = NULL;
    size_t count = 0;

    *logged = (logged_t){.first = records.reader.number};
    while (NULL != (record = kernel_reader_next(&records.reader)) &&
           KERNEL_DATA == record->number) {
        if (0 == (count & (count - 1))) {
            pieces = log_must_have(reallocarray((void *) pieces, 2 * count + 1, sizeof(void *)));
        }
        pieces[count++] = record;
    }
    require_sound();
    if (NULL == record || record->pieces > count) {
        free((void *) pieces);
        records.is_open = false;
        return false;
    }
    if (count > 0) {
        memmove((void *) pieces, (void *) (pieces + count - record->pieces),
                record->pieces * sizeof(void *));
    }
    logged->record = record;
    logged->pieces = pieces;
    logged->end = records.reader.number;
    return true;
}

/* Those that no call comes for count as parts of the next. If a kill has left two originals for one
 * call, the second may show what that call did. */
static bool read_next(logged_t *logged)
{
    const uint64_t first = records.reader.number;
    logged_t before = {0};
    bool is_read = false;

    while ((is_read = read_record(logged)) &&
           (KERNEL_ORIGINAL == logged->record->number || KERNEL_TIME == logged->record->number)) {
        if (KERNEL_ORIGINAL == logged->record->number &&
            (NULL == before.original || before.original->record->key != logged->record->key)) {
            free_parts(&before);
            before.original = log_must_have(malloc(sizeof *logged));
            *before.original = *logged;
        } else {
            free_parts(logged);
        }
    }
    if (!is_read) {
        free_parts(&before);
        return false;
    }
    logged->first = first;
    logged->original = before.original;
    return true;
}

logged_t *records_peek(size_t distance)
{
    while (records.count <= distance && records.is_open && read_next(at(records.count))) {
        records.count++;
    }
    return distance < records.count ? at(distance) : NULL;
}

void records_use(logged_t *logged)
{
    logged->is_used = true;
    while (records.count > 0 && at(0)->is_used) {
        kernel.writer.count = at(0)->end;
        free_parts(at(0));
        records.front++;
        records.count--;
    }
    segment_reader_release(&records.reader.segments, kernel.writer.count);
}

uint64_t records_end(void)
{
    return records.reader.number;
}

void records_look_ahead(void)
{
    const logged_t *next = kernel_is_replay() ? records_peek(0) : NULL;

    if (NULL != next && KERNEL_UNLOGGED == next->record->number && kernel.is_attached) {
        kernel.host.want_attention();
    }
    signals_look_ahead();
}

bool records_matches(const logged_t *logged, const call_t *call)
{
    return !logged->is_used && call->number == logged->record->number &&
           call->key == logged->record->key;
}

bool records_is_optional(const logged_t *logged)
{
    const long number = logged->record->number;
    return KERNEL_READING == number || KERNEL_MPI_INIT == number ||
           (number < REWRITE_SYSCALL_LIMIT &&
            SYSCALL_TIMING == syscall_describe(number, (const long[6]){0})->effect);
}

typedef struct {
    const logged_t *logged;
    uint32_t piece;
    size_t offset;
} scatter_t;

static void scatter(void *context, void *bytes, size_t length)
{
    scatter_t *from = context;
    const kernel_record_t *record = from->logged->record;

    for (size_t done = 0; done < length && from->piece <= record->pieces;) {
        const kernel_record_t *piece =
            from->piece < record->pieces ? from->logged->pieces[from->piece] : record;
        const size_t part = reprise_min(length - done, piece->length - from->offset);
        memcpy((char *) bytes + done, (const char *) (piece + 1) + from->offset, part);
        done += part;
        from->offset += part;
        if (from->offset == piece->length) {
            from->piece++;
            from->offset = 0;
        }
    }
}

char *records_payload(const logged_t *logged, size_t *length)
{
    *length = logged->record->length;
    for (uint32_t i = 0; i < logged->record->pieces; i++) {
        *length += logged->pieces[i]->length;
    }
    char *bytes = log_must_have(malloc(*length + 1));
    scatter(&(scatter_t){.logged = logged}, bytes, *length);
    return bytes;
}

long records_answer(logged_t *logged, call_t *call)
{
    const long result = logged->record->result;

    call->content = logged->record->content;
    if (usage_is_packed(call, result)) {
        usage_unpack((struct rusage *) call->arguments[1], (const uint8_t *) (logged->record + 1),
                     logged->record->length);
    } else {
        (void) call_visit_outputs(call, result, scatter, &(scatter_t){.logged = logged});
    }
    records_use(logged);
    return result;
}
