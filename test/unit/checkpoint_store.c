/* A checkpoint's file reads back as it was written, or is refused. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/log/checkpoint.h"
#include "lib/log/info.h"

enum { RANK = 2, LONG = 700001 };

static char directory[] = "/tmp/reprise-store.XXXXXX";
static const checkpoint_series_t series = {directory, RANK, CHECKPOINT_MEMORY};
static char first_path[64];
static uint8_t bytes[LONG];
static region_t items[] = {{1, bytes, 3}, {7, bytes + 5, 9}, {8, bytes, LONG}};

static int write_one(int number, size_t region_count)
{
    const checkpoint_t checkpoint = {
        .job = 42, .size = 4, .number = number, .regions = {items, region_count}};
    return checkpoint_write(series, &checkpoint);
}

static log_status_t status_of(int number)
{
    checkpoint_t checkpoint;
    log_error_t error = {LOG_OK, ""};
    if (checkpoint_read(series, number, &checkpoint, &error)) {
        checkpoint_close(&checkpoint);
    }
    return error.status;
}

static int set_up(void **state)
{
    (void) state;
    log_info_write(&(log_info_t){.place = {directory, 42, RANK}, .size = 4});
    return 0;
}

static int tear_down(void **state)
{
    (void) state;
    return log_delete_rank(directory, RANK) ? 0 : -1;
}

static void reads_back(void **state)
{
    checkpoint_t checkpoint;
    log_error_t error;

    (void) state;
    assert_int_equal(0, write_one(1, 3));
    assert_true(checkpoint_read(series, 1, &checkpoint, &error));
    assert_int_equal(42, checkpoint.job);
    assert_int_equal(4, checkpoint.size);
    for (size_t i = 0; i < 3; i++) {
        const region_t *region = checkpoint_region(&checkpoint, items[i].id);
        assert_int_equal(items[i].size, region->size);
        assert_memory_equal(items[i].address, region->address, region->size);
    }
    assert_null(checkpoint_region(&checkpoint, 0));
    checkpoint_close(&checkpoint);
}

static void lists_by_number(void **state)
{
    (void) state;
    assert_int_equal(0, checkpoint_newest(series));
    assert_int_equal(0, write_one(9, 1));
    assert_int_equal(0, write_one(10, 1));
    assert_int_equal(10, checkpoint_newest(series));
    assert_int_equal(9, checkpoint_before(series, 10));
    checkpoint_delete(series, 9);
    assert_int_equal(0, checkpoint_before(series, 10));
}

static void refuses_every_flip_and_cut(void **state)
{
    uint8_t whole[256];

    (void) state;
    assert_int_equal(0, write_one(1, 2));
    FILE *file = fopen(first_path, "re");
    const size_t size = fread(whole, 1, sizeof whole, file);
    assert_int_equal(0, fclose(file));
    for (size_t at = 0; at < size; at++) {
        log_file_write(first_path, &(uint8_t){whole[at] ^ 0x10}, 1, at);
        assert_int_not_equal(LOG_OK, status_of(1));
        assert_int_equal(0, truncate(first_path, (off_t) at));
        assert_int_equal(LOG_DAMAGED, status_of(1));
        log_file_write(first_path, whole, size, 0);
        assert_int_equal(LOG_OK, status_of(1));
    }
}

static void a_failed_write_leaves_the_one_before(void **state)
{
    struct rlimit limit;

    (void) state;
    assert_int_equal(0, write_one(1, 3));
    assert_int_equal(0, getrlimit(RLIMIT_FSIZE, &limit));
    assert_int_equal(0, setrlimit(RLIMIT_FSIZE, &(struct rlimit){LONG, limit.rlim_max}));
    const int cause = write_one(2, 3);
    assert_int_equal(0, setrlimit(RLIMIT_FSIZE, &limit));

    assert_int_equal(EFBIG, cause);
    assert_int_equal(1, checkpoint_newest(series));
    assert_int_equal(LOG_OK, status_of(1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(reads_back, set_up, tear_down),
        cmocka_unit_test_setup_teardown(lists_by_number, set_up, tear_down),
        cmocka_unit_test_setup_teardown(refuses_every_flip_and_cut, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failed_write_leaves_the_one_before, set_up, tear_down),
    };
    if (NULL == mkdtemp(directory)) {
        return EXIT_FAILURE;
    }
    (void) snprintf(first_path, sizeof first_path, "%s/rank-%d/checkpoint-1", directory, RANK);
    for (size_t i = 0; i < LONG; i++) {
        bytes[i] = (uint8_t) (i * i % 251);
    }
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return 0 == rmdir(directory) ? failures : EXIT_FAILURE;
}
