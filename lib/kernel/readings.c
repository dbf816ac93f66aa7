/* Where a reading of the clock goes, before and after the logger has loaded. */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "lib/kernel/callers.h"
#include "lib/kernel/clocks.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/log/event_log.h"

/* Programs seed themselves before MPI_Init, when there is no log yet. So early readings wait in
 * memory, up to this many: we are also loaded into shells and debuggers, which never start MPI. */
enum { MOST_EARLY = 1 << 16 };

static struct {
    kernel_settle_t *settle;
    volatile sig_atomic_t is_busy; /* a signal handler may read the clock too */

    size_t early_count;
    size_t recorded_count; /* in a replay, `early` starts out as recorded */
    size_t next_recorded[EVENT_KIND_LIMIT];
    event_t early[MOST_EARLY];
} readings;

void readings_load_early(const log_place_t *place)
{
    static event_reader_t reader;
    event_reader_open(&reader, place, LOG_CLOCK, 0);
    for (event_t reading; readings.recorded_count < MOST_EARLY &&
                          event_reader_next(&reader, &reading) &&
                          READING_IS_EARLY == reading.comm;) {
        readings.early[readings.recorded_count++] = reading;
    }
    event_reader_close(&reader);
}

/* An interpreter's start-up varies with its caches, so each kind of reading keeps its own place. */
static void replay_early(event_t *reading)
{
    size_t *next = &readings.next_recorded[reading->kind];
    for (size_t i = *next; i < readings.recorded_count; i++) {
        if (readings.early[i].kind == reading->kind && readings.early[i].peer == reading->peer) {
            reading->value = readings.early[i].value;
            *next = i + 1;
            return;
        }
    }
}

uint64_t reading_settle(const void *caller, event_kind_t kind, int detail, uint64_t live)
{
    if (!thread.is_main || thread.is_inside || thread.is_starting_mpi || readings.is_busy ||
        !callers_is_program_code(caller)) {
        return live;
    }
    event_t reading = {.kind = kind, .peer = detail, .value = live};
    readings.is_busy = true;
    if (NULL != readings.settle) {
        readings.settle(&reading);
    } else if (readings.recorded_count > 0) {
        replay_early(&reading);
    } else if (readings.early_count < MOST_EARLY) {
        reading.comm = READING_IS_EARLY;
        readings.early[readings.early_count++] = reading;
    }
    readings.is_busy = false;
    prompts_take_due(NULL);
    return reading.value;
}

void reading_settle_bytes(const void *caller, event_kind_t kind, char *bytes, size_t length)
{
    for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        const size_t size = length - done < sizeof word ? length - done : sizeof word;
        memcpy(&word, bytes + done, size);
        word = reading_settle(caller, kind, (int) size, word);
        memcpy(bytes + done, &word, size);
    }
}

const event_t *readings_attach(kernel_settle_t *settle, size_t *early_count)
{
    readings.settle = settle;
    *early_count = readings.early_count;
    return readings.early;
}
