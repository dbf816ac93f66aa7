#include "ompi/mca/vprotocol/pessimist/engine/notes.h"

#include "lib/base/sizes.h"

notes_t notes;

static size_t limit;

void notes_open(void)
{
    event_writer_init(&notes.names, &pessimist.place, LOG_NAMES);
    event_writer_init(&notes.times, &pessimist.place, LOG_TIMES);
    notes.main_thread = __builtin_thread_pointer();
}

void notes_start(void)
{
    if (notes_are_on()) {
        times_note_now();
        (void) opal_progress_register(times_progress);
    }
}

void notes_finish(void)
{
    (void) opal_progress_unregister(times_progress);
    if (notes_are_on()) {
        times_note_now();
        event_writer_finish(&notes.names);
        event_writer_finish(&notes.times);
    }
}

static void begin_anew(void)
{
    event_writer_finish(&notes.names);
    event_writer_finish(&notes.times);
    notes.are_too_long = false;
    notes.first_name = notes.names.count;
    notes.first_time = notes.times.count;
    names_restate();
    times_note_now();
    stalls_restate();
}

/* This comes last, so that a kill at any moment leaves notes that say where the rank was. */
static void drop_earlier(void)
{
    event_writer_drop(&notes.names, notes.first_name);
    event_writer_drop(&notes.times, notes.first_time);
}

void notes_begin_interval(void)
{
    if (notes_are_on()) {
        begin_anew();
        unmatched_restate();
    }
}

void notes_trim(void)
{
    if (notes_are_on()) {
        notes_begin_interval();
        drop_earlier();
    }
}

static bool move_to_end(event_writer_t *writer)
{
    event_reader_t *reader = reprise_must_have(malloc(sizeof *reader));

    event_reader_open(reader, &pessimist.place, writer->segments.stream.content, UINT64_MAX);
    const bool is_sound = segment_reader_is_ok(&reader->segments);
    if (is_sound) {
        event_writer_move(writer, reader->number, reader->base);
    }
    event_reader_close(reader);
    free(reader);
    return is_sound;
}

void notes_restart(bool is_alone)
{
    if (!notes_are_on()) {
        return;
    }
    if (!is_alone || !move_to_end(&notes.times)) {
        event_writer_cut(&notes.times);
    }
    /* The names are written again as the calls are repeated. */
    event_writer_cut(&notes.names);
    names_restate();
    unmatched_restate();
    times_note_now();
    stalls_forget();
}

/* This comes in the middle of a note, so it deletes nothing yet. */
static bool check_length(void)
{
    notes.are_too_long =
        event_writer_growth(&notes.names) + event_writer_growth(&notes.times) > limit;
    return false;
}

void notes_limit(size_t bytes)
{
    const size_t segment = reprise_max(reprise_min(bytes / 8, SEGMENT_LARGEST), SEGMENT_SMALLEST);

    limit = reprise_max(bytes - reprise_min(bytes, segment), 2 * segment);
    notes.names.on_growth = notes.times.on_growth = check_length;
    notes.names.segments.largest = notes.times.segments.largest = segment;
}

void notes_shorten(void)
{
    begin_anew();
    drop_earlier();
}
