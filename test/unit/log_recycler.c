/* A log whose files are recycled reads the same as any other, whoever reads it and when. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/log/info.h"
#include "lib/log/kernel_log.h"
#include "lib/log/message_log.h"
#include "test/random.h"

/* A round of messages fills at least one file of each kind. */
enum { RECEIVER = 1, LONGEST = 300000, ROUND = 1600 };

static char directory[64];
static const log_place_t place = {.directory = directory, .job = 7};
static recycler_t recycler;
static file_pool_t pool;
static message_writer_t writer;

static int set_up(void **state)
{
    (void) state;
    (void) snprintf(directory, sizeof directory, "log.XXXXXX");
    assert_non_null(mkdtemp(directory));
    log_info_write(&(log_info_t){.place = place, .size = 2});
    recycler = (recycler_t){.directory = log_format("%s/rank-0", directory)};
    message_writer_init(&writer, &place, RECEIVER);
    writer.segments.recycler = &recycler;
    return 0;
}

static int set_up_pool(void **state)
{
    (void) set_up(state);
    pool = (file_pool_t){.directory = recycler.directory};
    writer.segments.recycler = NULL;
    writer.segments.pool = &pool;
    return 0;
}

static int tear_down(void **state)
{
    (void) state;
    glob_t spares;
    char *pattern = log_format("%s/spare*", recycler.directory);

    message_writer_finish(&writer);
    if (NULL != writer.segments.pool) {
        file_pool_clear(&pool);
    } else {
        recycler_clear(&recycler);
    }
    assert_int_equal(GLOB_NOMATCH, glob(pattern, 0, NULL, &spares));
    free(pattern);
    free(recycler.directory);
    free(writer.segments.stream.directory);
    assert_true(log_delete_rank(directory, 0));
    return rmdir(directory);
}

/* Rounds of short payloads and of long ones take turns. */
static log_message_t message_at(uint64_t number)
{
    static uint8_t payload[LONGEST];
    const uint64_t noise = XXH3_64bits(&number, sizeof number);
    const bool is_long = 1 == number / ROUND % 2 && 0 == number % 40;
    const size_t length = is_long ? LONGEST - noise % 200000 : 4000 - noise % 1000;

    memset(payload, (int) (number % 251), length);
    return (log_message_t){.tag = (int32_t) number, .length = length, .data = payload};
}

static void await_copies(void)
{
    for (size_t i = 0; i < RECYCLER_SLOTS; i++) {
        while (SLOT_QUEUED == recycler.slots[i].state || SLOT_COPYING == recycler.slots[i].state) {
            sched_yield();
        }
    }
}

static void append_next(void)
{
    const log_message_t message = message_at(writer.count);
    message_writer_append(&writer, &message);
}

/* As on a disk that is never behind. */
static void write_rounds(uint64_t rounds)
{
    for (uint64_t i = 0; i < rounds * ROUND; i++) {
        append_next();
        await_copies();
    }
}

static void expect_message(uint64_t number, const log_message_t *message)
{
    const log_message_t expected = message_at(number);
    assert_int_equal(expected.tag, message->tag);
    assert_int_equal(expected.length, message->length);
    assert_int_equal(0, memcmp(expected.data, message->data, expected.length));
}

/* Returns the number at which the stream ends. */
static uint64_t read_from(uint64_t first)
{
    message_reader_t reader;
    message_reader_open(&reader, &place, RECEIVER, first);
    for (log_message_t message; message_reader_next(&reader, &message);) {
        expect_message(reader.number - 1, &message);
    }
    assert_int_equal(LOG_OK, reader.segments.error.status);
    message_reader_close(&reader);
    return reader.number;
}

static void expect_reuse_since(uint64_t earlier)
{
    if (recycler.is_unable) {
        skip();
    }
    assert_true(recycler.reused > earlier);
}

static void files_are_reused_and_nothing_is_lost(void **state)
{
    (void) state;
    write_rounds(4);
    assert_int_equal(writer.count, read_from(0));
    recycler_pause(&recycler);
    const uint64_t reused = recycler.reused;
    write_rounds(2);
    assert_int_equal(writer.count, read_from(0));
    expect_reuse_since(reused);
}

static void what_a_reader_holds_stays_in_place(void **state)
{
    (void) state;
    message_reader_t readers[2];
    log_message_t held[2];

    write_rounds(3);
    for (int i = 0; i < 2; i++) {
        append_next();
        message_reader_open(&readers[i], &place, RECEIVER, writer.count - 1);
        assert_true(message_reader_next(&readers[i], &held[i]));
    }
    assert_true(message_is_long(&held[0]) && !message_is_long(&held[1]));
    const uint64_t reused = recycler.reused;
    write_rounds(3);
    for (int i = 0; i < 2; i++) {
        expect_message(readers[i].number - 1, &held[i]);
        message_reader_close(&readers[i]);
    }
    expect_reuse_since(reused);
}

static void a_file_may_be_trimmed_while_it_is_copied(void **state)
{
    (void) state;
    write_rounds(4);
    const bool was_unable = recycler.is_unable;
    message_writer_finish(&writer);
    append_next();
    segment_writer_drop(&writer.segments, writer.count);
    write_rounds(2);
    assert_int_equal(writer.count, read_from(0));
    assert_int_equal(was_unable, recycler.is_unable);

    recycler_pause(&recycler);
    message_writer_measure(&writer);
    write_rounds(2);
    recycler_pause(&recycler);
    const uint64_t size = log_stream_size(&writer.segments.stream);
    assert_int_equal(size, message_writer_size(&writer));
}

static void clearing_leaves_the_files_in_use_alone(void **state)
{
    (void) state;
    while (0 == recycler.reused && !recycler.is_unable) {
        append_next();
        await_copies();
    }
    recycler_clear(&recycler);
    write_rounds(1);
    assert_int_equal(writer.count, read_from(0));
}

static void a_successor_goes_on_after_a_kill(void **state)
{
    (void) state;
    write_rounds(2);
    for (uint64_t kills = 1; kills <= 3; kills++) {
        const uint64_t first = writer.count;
        recycler_pause(&recycler);
        const pid_t child = fork();
        if (0 == child) {
            while (writer.count < first + kills * (ROUND - 300)) {
                append_next();
            }
            (void) raise(SIGKILL);
        }
        assert_int_equal(child, waitpid(child, NULL, 0));
        recycler_clear(&recycler);
        message_writer_move(&writer, read_from(first));
        assert_int_equal(first + kills * (ROUND - 300), writer.count);
    }
    write_rounds(1);
    assert_int_equal(writer.count, read_from(0));
}

/* As at a checkpoint. Returns the number of the next message. */
static uint64_t trim(void)
{
    message_writer_finish(&writer);
    message_writer_drop_all(&writer);
    assert_int_equal(0, log_stream_size(&writer.segments.stream));
    if (pool.is_unable) {
        skip();
    }
    return writer.count;
}

static uint64_t size_of_spares(void)
{
    uint64_t size = 0;
    glob_t spares;
    char *pattern = log_format("%s/spare*", recycler.directory);

    (void) glob(pattern, 0, NULL, &spares);
    for (size_t i = 0; i < spares.gl_pathc; i++) {
        struct stat file;
        assert_int_equal(0, stat(spares.gl_pathv[i], &file));
        size += (uint64_t) file.st_size;
    }
    globfree(&spares);
    free(pattern);
    return size;
}

static void a_pool_reuses_what_is_trimmed(void **state)
{
    (void) state;
    write_rounds(2);
    for (int interval = 0; interval < 3; interval++) {
        const uint64_t reused = pool.reused;
        const uint64_t size = message_writer_size(&writer);
        assert_int_equal(size, log_stream_size(&writer.segments.stream));
        file_pool_shrink(&pool, 0);
        const uint64_t first = trim();
        assert_int_equal(size, pool.spare_bytes);
        assert_int_equal(size, size_of_spares());
        write_rounds(2);
        assert_int_equal(writer.count, read_from(first));
        assert_true(pool.reused > reused);
    }
    (void) trim();
    file_pool_shrink(&pool, RECYCLER_SMALLEST);
    assert_in_range(size_of_spares(), 0, RECYCLER_SMALLEST);
    assert_int_equal(pool.spare_bytes, size_of_spares());
}

static void a_pool_makes_the_next_file_ahead(void **state)
{
    (void) state;
    uint64_t stocked = 0;

    while (writer.count < 4 * ROUND) {
        append_next();
        if (0 != file_pool_lacking_size(&pool)) {
            file_pool_stock(&pool);
            stocked++;
            assert_int_equal(RECYCLER_SMALLEST, size_of_spares());
        }
    }
    assert_true(stocked > 1);
    assert_int_equal(stocked - 1, pool.reused);
    assert_int_equal(writer.count, read_from(0));
}

static void a_pool_leaves_a_reader_its_files(void **state)
{
    (void) state;
    message_reader_t reader;
    log_message_t held[2];

    write_rounds(4);
    message_reader_open(&reader, &place, RECEIVER, (uint64_t) 3 * ROUND);
    assert_true(message_reader_next(&reader, &held[0]) && message_is_long(&held[0]));
    assert_true(message_reader_next(&reader, &held[1]) && !message_is_long(&held[1]));
    (void) trim();
    write_rounds(6);
    assert_int_equal(0, pool.spare_bytes / RECYCLER_SMALLEST);
    expect_message((uint64_t) 3 * ROUND, &held[0]);
    expect_message((uint64_t) 3 * ROUND + 1, &held[1]);
    message_reader_close(&reader);
}

/* The parent stands for a snapshot, whose spares its child has reused. */
static void a_pool_goes_on_after_a_kill(void **state)
{
    (void) state;
    write_rounds(4);
    const uint64_t first = trim();
    const pid_t child = fork();
    if (0 == child) {
        write_rounds(2);
        (void) raise(SIGKILL);
    }
    assert_int_equal(child, waitpid(child, NULL, 0));
    file_pool_clear(&pool);
    assert_int_equal(0, size_of_spares());
    message_writer_move(&writer, read_from(first));
    assert_int_equal(first + (uint64_t) 2 * ROUND, writer.count);
    write_rounds(4);
    assert_int_equal(writer.count, read_from(first));
}

static void a_pool_frees_what_a_snapshot_has_mapped(void **state)
{
    (void) state;
    struct stat file;

    write_rounds(1);
    char *path = log_stream_path(&writer.segments.stream, writer.segments.first, "");
    const int snapshots = open(path, O_RDONLY);
    message_writer_finish(&writer);
    file_pool_clear(&pool);
    (void) trim();
    assert_int_equal(0, fstat(snapshots, &file));
    close(snapshots);
    free(path);
    if (!pool.is_proven) {
        skip();
    }
    assert_int_equal(0, file.st_size);
}

static void add_system_calls(kernel_writer_t *calls, size_t kibibytes)
{
    enum { LENGTH = 1024 - sizeof(kernel_record_t) };

    for (size_t i = 0; i < kibibytes; i++) {
        kernel_record_t *record = kernel_writer_reserve(calls, LENGTH);
        *record = (kernel_record_t){.length = LENGTH, .result = (int64_t) calls->count};
        kernel_writer_commit(calls, record);
    }
}

static void expect_system_calls(uint64_t first, uint64_t end)
{
    kernel_reader_t reader;

    kernel_reader_open(&reader, &place, first);
    assert_int_equal(first, reader.number);
    for (const kernel_record_t *record = NULL; NULL != (record = kernel_reader_next(&reader));) {
        assert_int_equal(reader.number - 1, record->result);
    }
    assert_int_equal(LOG_OK, reader.segments.error.status);
    assert_int_equal(end, reader.number);
    segment_reader_close(&reader.segments);
}

static void expect_one_entry_for_each_file(const file_pool_t *files)
{
    for (size_t i = 0; i < files->count; i++) {
        assert_int_equal(0, access(files->files[i].path, F_OK));
        for (size_t j = 0; j < i; j++) {
            assert_string_not_equal(files->files[i].path, files->files[j].path);
        }
    }
}

/* A checkpoint after an idle interval finishes an empty file, and begins one of the same name. */
static void run_intervals_of_system_calls(uint64_t seed)
{
    static const size_t kibibytes[] = {0, 0, 0, 1, 50, 50, 300, 2000};
    kernel_writer_t calls = {0};
    uint64_t checkpoint = 0;

    kernel_writer_place(&calls, &place);
    kernel_writer_reuse_files(&calls, &place, 16 << 20);
    for (int interval = 0; interval < 30; interval++) {
        add_system_calls(&calls, kibibytes[random_below(&seed, 8)]);
        expect_system_calls(checkpoint, calls.count);

        const int fate = random_below(&seed, 10);
        if (0 == fate) { /* a rollback */
            kernel_writer_move(&calls, checkpoint);
            kernel_writer_clear_spares(&calls);
            kernel_writer_cut(&calls);
            continue;
        }
        segment_writer_finish(&calls.segments);
        if (1 != fate) { /* unless it is aborted */
            checkpoint = calls.count;
            add_system_calls(&calls, 2 == fate);
            kernel_writer_drop(&calls, checkpoint);
        }
        expect_one_entry_for_each_file(&calls.pool);
    }
    segment_writer_cut(&calls.segments, 0, 0);
    kernel_writer_clear_spares(&calls);
    free(calls.segments.stream.directory);
    free((char *) calls.pool.directory);
}

static void pooled_system_calls_are_on_disk_after_any_intervals(void **state)
{
    (void) state;
    for (uint64_t seed = 0; seed < 12; seed++) {
        run_intervals_of_system_calls(seed);
    }
}

static void pooled_messages_are_on_disk_after_any_intervals(void **state)
{
    (void) state;
    static const int counts[] = {0, 0, 1, 3, 40, 700};
    uint64_t seed = 1;
    uint64_t checkpoint = 0;

    for (int interval = 0; interval < 80; interval++) {
        for (int left = counts[random_below(&seed, 6)]; left > 0; left--) {
            append_next();
        }
        if (writer.count > checkpoint) {
            assert_int_equal(writer.count, read_from(checkpoint));
        }

        const int fate = random_below(&seed, 10);
        if (0 == fate) { /* a rollback */
            file_pool_clear(&pool);
            message_writer_move(&writer, checkpoint);
        }
        message_writer_finish(&writer);
        if (1 != fate) { /* unless it is aborted */
            checkpoint = trim();
        }
        if (2 == fate && 0 != file_pool_lacking_size(&pool)) {
            file_pool_stock(&pool);
        }
        expect_one_entry_for_each_file(&pool);
    }
}

#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_pool, tear_down)
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(files_are_reused_and_nothing_is_lost),
        TEST(what_a_reader_holds_stays_in_place),
        TEST(a_file_may_be_trimmed_while_it_is_copied),
        TEST(clearing_leaves_the_files_in_use_alone),
        TEST(a_successor_goes_on_after_a_kill),
        POOL_TEST(a_pool_reuses_what_is_trimmed),
        POOL_TEST(a_pool_makes_the_next_file_ahead),
        POOL_TEST(a_pool_leaves_a_reader_its_files),
        POOL_TEST(a_pool_goes_on_after_a_kill),
        POOL_TEST(a_pool_frees_what_a_snapshot_has_mapped),
        POOL_TEST(pooled_system_calls_are_on_disk_after_any_intervals),
        POOL_TEST(pooled_messages_are_on_disk_after_any_intervals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
