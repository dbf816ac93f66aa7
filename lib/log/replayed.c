#include "lib/log/replayed.h"

#include <stdlib.h>

#define SET_SPAN (UINT64_C(1) << 40)

/* What a stream holds, for one checkpoint. Sets are named by their first numbers. */
typedef struct {
    uint64_t next;
    uint64_t longest, longest_count; /* The count is 0 if there is none. */
    uint64_t damaged;
    bool has_damaged, has_other;
} survey_t;

static log_stream_t stream_of(const log_place_t *sender, int receiver)
{
    char *directory =
        log_numbered_path(sender->directory, sender->rank, LOG_NAME_REPLAYED, receiver);
    return (log_stream_t){directory, LOG_SENT, sender->job, sender->rank, receiver};
}

static uint64_t set_of(uint64_t number)
{
    return number - number % SET_SPAN;
}

/* Returns false if the set has no first message. */
static bool open_set(message_reader_t *reader, const log_place_t *sender, int receiver,
                     uint64_t set, int *checkpoint)
{
    log_message_t start = {0};

    message_reader_open_stream(reader, stream_of(sender, receiver), set);
    segment_reader_end_before(&reader->segments, set + SET_SPAN);
    const bool has_start = set == reader->number && message_reader_next(reader, &start);
    *checkpoint = start.tag;
    return has_start;
}

static void add_to_survey(survey_t *survey, const log_place_t *sender, int receiver, uint64_t set,
                          int checkpoint)
{
    message_reader_t reader;
    int its_checkpoint = 0;

    if (!open_set(&reader, sender, receiver, set, &its_checkpoint)) {
        if (!segment_reader_is_ok(&reader.segments)) {
            survey->has_damaged = true;
            survey->damaged = set;
        }
    } else if (checkpoint != its_checkpoint) {
        survey->has_other = true;
    } else {
        message_reader_seek(&reader, set + SET_SPAN - 1);
        /* Of two as long, the later may have been written to replace one that is damaged. */
        if (reader.number - set >= survey->longest_count) {
            survey->longest = set;
            survey->longest_count = reader.number - set;
        }
    }
    message_reader_close(&reader);
}

static survey_t take_survey(const log_place_t *sender, int receiver, int checkpoint)
{
    const log_stream_t stream = stream_of(sender, receiver);
    segment_t *segments = NULL;
    size_t count = 0;
    survey_t survey = {.has_damaged = !log_stream_find_segments(&stream, &segments, &count)};

    for (size_t i = 0; i < count; i++) {
        if (segments[i].first >= survey.next) {
            add_to_survey(&survey, sender, receiver, set_of(segments[i].first), checkpoint);
            survey.next = set_of(segments[i].first) + SET_SPAN;
        }
    }
    free(segments);
    free(stream.directory);
    return survey;
}

static bool is_from_elsewhere(const log_place_t *sender, int receiver, uint64_t set, int checkpoint)
{
    message_reader_t reader;
    int its_checkpoint = 0;
    const bool has_start = open_set(&reader, sender, receiver, set, &its_checkpoint);

    message_reader_close(&reader);
    return has_start && checkpoint != its_checkpoint;
}

void replayed_begin(message_writer_t *writer, const log_place_t *sender, int receiver,
                    int checkpoint)
{
    const survey_t survey = take_survey(sender, receiver, checkpoint);

    message_writer_init_stream(writer, stream_of(sender, receiver));
    /* Replays that never finish must not pile up. */
    for (uint64_t set = 0; set < survey.next; set += SET_SPAN) {
        const bool is_longest = 0 != survey.longest_count && set == survey.longest;
        if (!is_longest && !is_from_elsewhere(sender, receiver, set, checkpoint)) {
            segment_writer_delete(&writer->segments, set, set + SET_SPAN);
        }
    }
    message_writer_move(writer, survey.next);
    message_writer_append(writer, &(log_message_t){.tag = checkpoint});
}

void replayed_finish(message_writer_t *writer)
{
    message_writer_finish(writer);
    segment_writer_delete(&writer->segments, 0, set_of(writer->count));
}

replayed_t replayed_open(message_reader_t *reader, const log_place_t *sender, int receiver,
                         int checkpoint)
{
    const survey_t survey = take_survey(sender, receiver, checkpoint);

    if (0 == survey.longest_count && !survey.has_damaged) {
        return survey.has_other ? REPLAYED_FROM_ELSEWHERE : REPLAYED_NONE;
    }
    (void) open_set(reader, sender, receiver,
                    0 != survey.longest_count ? survey.longest : survey.damaged, &checkpoint);
    return REPLAYED_OPEN;
}
