/* The log's writers and readers: what goes in comes out, however the files are cut or damaged. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "lib/log/event_log.h"
#include "lib/log/info.h"
#include "lib/log/message_log.h"

enum { RECEIVER = 3, LONGEST = 3 * MESSAGE_LONGEST_INLINE };

static char directory[64];
static const log_place_t place = {.directory = directory, .job = 42, .rank = 1};
static event_writer_t events;
static event_reader_t event_reader;
static message_writer_t messages;

static int set_up(void **state)
{
    (void) state;
    (void) snprintf(directory, sizeof directory, "/tmp/reprise é.XXXXXX");
    assert_non_null(mkdtemp(directory));
    log_info_write(&(log_info_t){.place = place, .size = 4, .texts = {{"/bin/app", 8}}});
    event_writer_init(&events, &place, LOG_CALLS);
    message_writer_init(&messages, &place, RECEIVER);
    events.segments.largest = messages.segments.largest = SEGMENT_SMALLEST;
    return 0;
}

static int tear_down(void **state)
{
    (void) state;
    event_writer_finish(&events);
    message_writer_finish(&messages);
    free(events.segments.stream.directory);
    free(messages.segments.stream.directory);
    assert_true(log_delete_rank(directory, place.rank));
    return rmdir(directory);
}

static uint64_t random_at(uint64_t number)
{
    return XXH3_64bits(&number, sizeof number);
}

/* Stretches of loops, of polls, of random peers and of noise. */
static event_t event_at(uint64_t number)
{
    const uint64_t noise = random_at(number);
    switch (random_at(number / 20) % 4) {
    case 0:
        return (event_t){.kind = EVENT_IRECV, .tag = (int32_t) (number % 3)};
    case 1:
        return (event_t){.kind = EVENT_POLL};
    case 2:
        return (event_t){.kind = EVENT_SEND, .peer = (int32_t) (noise % 40) - 1};
    default:
        return (event_t){noise % EVENT_MATCH, (uint32_t) noise, (int32_t) (noise >> 8),
                         (int32_t) (noise >> 32), noise};
    }
}

static log_message_t message_at(uint64_t number)
{
    static uint8_t payload[LONGEST];
    const uint64_t noise = random_at(number);
    const size_t length = (noise >> 8) % (0 == noise % 16 ? LONGEST : 20);
    memset(payload, (int) number, length);
    const uint64_t context = number / 7 % 3;
    return (log_message_t){context, (int32_t) context, (int32_t) noise, 0 == number % 11,
                           length,  .data = payload};
}

static void write_events(uint64_t count)
{
    while (events.count < count) {
        event_writer_append(&events, event_at(events.count));
    }
}

static void write_messages(uint64_t count)
{
    while (messages.count < count) {
        const log_message_t next = message_at(messages.count);
        if (next.synchronous || !message_writer_append_tiny(&messages, next.context, next.tag,
                                                            next.data, next.length)) {
            message_writer_append(&messages, &next);
        }
    }
}

/* Each checks what it can read from `first` on, and returns the number at which that ends. */
static uint64_t read_events(uint64_t first, log_status_t *status)
{
    event_reader_open(&event_reader, &place, LOG_CALLS, first);
    for (event_t event; event_reader_next(&event_reader, &event);) {
        const event_t expected = event_at(event_reader.number - 1);
        assert_true(event_equals(&expected, &event));
    }
    *status = event_reader.segments.error.status;
    event_reader_close(&event_reader);
    return event_reader.number;
}

static void expect_message(uint64_t number, const log_message_t *message)
{
    const log_message_t expected = message_at(number);
    assert_int_equal(expected.context, message->context);
    assert_int_equal(expected.source, message->source);
    assert_int_equal(expected.tag, message->tag);
    assert_int_equal(expected.synchronous, message->synchronous);
    assert_int_equal(expected.length, message->length);
    assert_memory_equal(expected.data, message->data, expected.length);
}

static uint64_t read_messages(uint64_t first, log_status_t *status)
{
    message_reader_t reader;
    message_reader_open(&reader, &place, RECEIVER, first);
    for (log_message_t message; message_reader_next(&reader, &message);) {
        expect_message(reader.number - 1, &message);
    }
    *status = reader.segments.error.status;
    message_reader_close(&reader);
    return reader.number;
}

typedef uint64_t read_t(uint64_t first, log_status_t *status);

static uint64_t read_soundly(read_t *read_stream, uint64_t first)
{
    log_status_t status = LOG_OK;
    const uint64_t end = read_stream(first, &status);
    assert_int_equal(LOG_OK, status);
    return end;
}

static off_t size_of(const char *path)
{
    struct stat status;
    assert_int_equal(0, stat(path, &status));
    return status.st_size;
}

static void flip(const char *path, off_t offset, int bits)
{
    FILE *file = fopen(path, "r+");
    assert_int_equal(0, fseeko(file, offset, SEEK_SET));
    const int byte = fgetc(file);
    assert_int_equal(0, fseeko(file, offset, SEEK_SET));
    assert_int_equal(byte ^ bits, fputc(byte ^ bits, file));
    assert_int_equal(0, fclose(file));
}

static void everything_is_readable_without_closing(void **state)
{
    (void) state;
    for (uint64_t count = 0; count < 20000; count += 1 + count / 4) {
        write_events(count);
        write_messages(count / 8);
        assert_int_equal(count, read_soundly(read_events, count / 3));
        assert_int_equal(events.base, event_reader.base);
        assert_int_equal(count / 8, read_soundly(read_messages, count / 24));
    }
}

static void a_million_polls_take_a_few_bytes(void **state)
{
    (void) state;
    for (int i = 0; i < 1000000; i++) {
        event_writer_append(&events, (event_t){.kind = EVENT_POLL});
    }
    event_writer_append(&events, (event_t){.kind = EVENT_TEST, .value = 1});
    assert_in_range(events.segments.at - events.segments.file.bytes, 0, 64 + 8);
}

/* Stretches of a clock that ticks at every reading, and of one that stands still. */
static event_t reading_at(uint64_t number)
{
    return (event_t){.kind = EVENT_GETTIMEOFDAY,
                     .value = 0 == number / 5000 % 2 ? number : number / 100};
}

static void readings_survive_a_writer_that_stops_predicting(void **state)
{
    enum { COUNT = 100000 };
    static event_writer_t clock;
    bool has_stopped = false;

    (void) state;
    event_writer_init(&clock, &place, LOG_CLOCK);
    clock.segments.largest = SEGMENT_SMALLEST;
    for (uint64_t number = 0; number < COUNT; number++) {
        event_writer_append(&clock, reading_at(number));
        has_stopped |= clock.misses > 100;
    }
    event_writer_finish(&clock);
    free(clock.segments.stream.directory);
    assert_true(has_stopped);

    event_reader_open(&event_reader, &place, LOG_CLOCK, 0);
    for (event_t reading; event_reader_next(&event_reader, &reading);) {
        const event_t expected = reading_at(event_reader.number - 1);
        assert_true(event_equals(&expected, &reading));
    }
    assert_int_equal(COUNT, event_reader.number);
    event_reader_close(&event_reader);
}

static void cut_everywhere(const char *path, read_t *read_stream, uint64_t count)
{
    for (off_t size = size_of(path) - 1; size >= 0; size--) {
        assert_int_equal(0, truncate(path, size));
        const uint64_t end = read_soundly(read_stream, 0);
        assert_in_range(end, count > 60 ? count - 60 : 0, count);
        count = end;
    }
    assert_int_equal(0, count);
}

static void a_cut_stream_reads_up_to_its_last_whole_record(void **state)
{
    (void) state;
    write_events(200);
    event_writer_finish(&events);
    char *path = log_stream_path(&events.segments.stream, 0, "");
    cut_everywhere(path, read_events, 200);
    free(path);

    write_messages(20);
    message_writer_finish(&messages);
    path = log_stream_path(&messages.segments.stream, 0, "");
    cut_everywhere(path, read_messages, 20);
    free(path);
}

static void damage_everywhere(const char *path, off_t stride, read_t *read_stream, uint64_t count)
{
    const off_t commit = offsetof(segment_header_t, commit);
    for (off_t offset = 0; offset < size_of(path); offset += stride) {
        log_status_t status = LOG_OK;
        flip(path, offset, 1 << offset % 8);
        const uint64_t end = read_stream(0, &status);
        flip(path, offset, 1 << offset % 8);

        /* A larger `commit` looks like a cut, which loses no record; and messages have no tally. */
        const bool is_harmless = offset >= commit && offset < (off_t) sizeof(segment_header_t);
        assert_true(LOG_OK != status || (is_harmless && end <= count));
    }
}

static void damage_is_found(void **state)
{
    (void) state;
    write_events(200);
    event_writer_finish(&events);
    char *path = log_stream_path(&events.segments.stream, 0, "");
    damage_everywhere(path, 1, read_events, 200);
    free(path);

    while (0 == messages.data_used) {
        write_messages(messages.count + 1);
    }
    message_writer_finish(&messages);
    path = log_stream_path(&messages.segments.stream, 0, "");
    damage_everywhere(path, 3, read_messages, messages.count);
    free(path);
    path = log_stream_path(&messages.segments.stream, 0, SEGMENT_DATA_SUFFIX);
    damage_everywhere(path, 997, read_messages, messages.count);
    free(path);
}

static void a_prefix_can_be_dropped(void **state)
{
    (void) state;
    write_messages(2000);
    segment_writer_drop(&messages.segments, 1500);

    message_reader_t reader;
    message_reader_open(&reader, &place, RECEIVER, 0);
    assert_in_range(reader.number, 1000, 1500);
    write_messages(3000);
    for (uint64_t i = 0; i < 200; i++) {
        const uint64_t number = 1500 + random_at(i) % 1500;
        log_message_t message;
        message_reader_seek(&reader, number);
        assert_true(message_reader_next(&reader, &message));
        expect_message(number, &message);
    }
    message_reader_close(&reader);

    write_events(5000);
    event_writer_drop_all(&events);
    write_events(6000);
    event_reader_open(&event_reader, &place, LOG_CALLS, 0);
    assert_int_equal(5000, event_reader.number);
    event_reader_close(&event_reader);
    assert_int_equal(6000, read_soundly(read_events, 5000));
}

static void a_successor_appends_at_the_true_end(void **state)
{
    (void) state;
    for (uint64_t count = 100; count <= 500; count += 100) {
        write_events(count);
        write_messages(count);
        const uint64_t end = read_soundly(read_events, count / 2);
        event_writer_move(&events, end, event_reader.base);
        message_writer_move(&messages, read_soundly(read_messages, count / 2));
    }
    assert_int_equal(500, read_soundly(read_events, 0));
    assert_int_equal(500, read_soundly(read_messages, 0));
}

#if defined(__x86_64__)
static bool uses_upper_halves(void)
{
    enum { AVX_STATE = 4 };
    uint32_t in_use = 0;

    __asm__ volatile("xgetbv" : "=a"(in_use) : "c"(1) : "edx", "memory");
    return 0 != (in_use & AVX_STATE);
}
#endif

static void hashing_leaves_the_vector_registers_clean(void **state)
{
    (void) state;
#if defined(__x86_64__)
    enum { STATE_LEAF = 13, TELLS_USE = 4 };
    static const char payload[1 << 16];
    unsigned words[4] = {0};

    (void) __get_cpuid_count(STATE_LEAF, 1, &words[0], &words[1], &words[2], &words[3]);
    if (__builtin_cpu_supports("avx") && 0 != (words[0] & TELLS_USE)) {
        __asm__ volatile("vzeroupper");
        const bool always_says_so = uses_upper_halves();
        (void) payload_hash(payload, sizeof payload);
        assert_int_equal(always_says_so, uses_upper_halves());
        (void) payload_hash_seeded(payload, sizeof payload, 1);
        assert_int_equal(always_says_so, uses_upper_halves());
        return;
    }
#endif
    skip();
}

static void info_is_checked(void **state)
{
    (void) state;
    log_info_t info;
    log_error_t error = {0};
    char *path = log_info_path(directory, place.rank);
    log_info_write_ending(path, LOG_ENDED_ABORTED, 7);
    assert_true(log_info_read(&info, directory, place.rank, &error));
    assert_string_equal("/bin/app", info.texts[LOG_TEXT_PROGRAM].bytes);
    assert_int_equal(place.job, info.place.job);
    assert_int_equal(LOG_ENDED_ABORTED, info.ending);
    assert_int_equal(7, info.ending_detail);
    log_info_close(&info);

    for (off_t offset = 0; offset < size_of(path); offset++) {
        const bool is_version = 4 == offset || 5 == offset;
        flip(path, offset, 4);
        assert_false(log_info_read(&info, directory, place.rank, &error));
        assert_int_equal(is_version ? LOG_TOO_NEW : LOG_DAMAGED, error.status);
        flip(path, offset, 4);
    }
    assert_false(log_info_read(&info, directory, 0, &error));
    assert_int_equal(LOG_MISSING, error.status);
    free(path);
}

static void another_processors_recording_is_read_but_not_run(void **state)
{
    (void) state;
    log_info_t info;
    log_error_t error = {0};
    assert_true(log_info_read(&info, directory, place.rank, &error));
    assert_true(log_info_check_processor(&info, &error));
    const bool is_x86 = EM_X86_64 == info.processor;
    log_info_close(&info);

    log_info_write(&(log_info_t){.place = place,
                                 .size = 4,
                                 .flags = LOG_HAS_KERNEL | LOG_HAS_CLOCK,
                                 .processor = is_x86 ? EM_AARCH64 : EM_X86_64});
    log_info_clear_flags(&place, LOG_HAS_CLOCK);
    assert_true(log_info_read(&info, directory, place.rank, &error));
    assert_int_equal(LOG_HAS_KERNEL, info.flags);
    assert_false(log_info_check_processor(&info, &error));
    assert_non_null(strstr(error.text, is_x86 ? "recorded on aarch64, and this host is x86-64"
                                              : "recorded on x86-64, and this host is aarch64"));
    log_info_close(&info);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(everything_is_readable_without_closing),
        TEST(a_million_polls_take_a_few_bytes),
        TEST(readings_survive_a_writer_that_stops_predicting),
        TEST(a_cut_stream_reads_up_to_its_last_whole_record),
        TEST(damage_is_found),
        TEST(a_prefix_can_be_dropped),
        TEST(a_successor_appends_at_the_true_end),
        TEST(hashing_leaves_the_vector_registers_clean),
        TEST(info_is_checked),
        TEST(another_processors_recording_is_read_but_not_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
