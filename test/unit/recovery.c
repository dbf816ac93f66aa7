/* The parts of recovery that need no job: output de-duplication, faults and records. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/tree.h"
#include "lib/log/failures.h"
#include "lib/supervisor/dedup.h"
#include "lib/supervisor/faults.h"

static size_t random_below(uint64_t *draws, size_t limit)
{
    return (size_t) (faults_draw(1, 0, (*draws)++) * 1e6) % limit;
}

static void output_is_shown_once_whatever_the_restarts(void **unused)
{
    enum { LENGTH = 2000 };
    uint64_t draws = 0;

    (void) unused;
    for (int trial = 0; trial < 200; trial++) {
        char text[LENGTH];
        char shown[2 * LENGTH];
        char *shown_end = shown;
        size_t snapshot = 0;
        dedup_t dedup = {0};

        for (size_t i = 0; i < LENGTH; i++) {
            text[i] = "\nabcdef"[random_below(&draws, 7)];
        }
        for (size_t at = 0; at < LENGTH;) {
            dedup.may_end_in_crash = 0 == trial % 2;
            const size_t length = 1 + random_below(&draws, LENGTH - at) % 40;
            const size_t repeated = dedup_count_repeated(&dedup, text + at, length);
            shown_end = mempcpy(shown_end, text + at + repeated, length - repeated);
            assert_true(shown_end <= shown + LENGTH);
            at += length;

            const size_t turn = random_below(&draws, 6);
            if (0 == turn) {
                dedup.snapshot = dedup.worker;
                snapshot = at;
            } else if (1 == turn) {
                dedup.worker = dedup.snapshot;
                at = snapshot;
            }
        }
        assert_int_equal(LENGTH, shown_end - shown);
        assert_memory_equal(text, shown, LENGTH);
    }
}

static void a_line_of_another_length_shifts_nothing(void **unused)
{
    dedup_t dedup = {0};

    (void) unused;
    assert_int_equal(0, dedup_count_repeated(&dedup, "took 9 s\nhal", 12));
    dedup.worker = dedup.snapshot;
    assert_int_equal(13, dedup_count_repeated(&dedup, "took 10 s\nhalf\n", 15));
}

static void the_report_of_a_crash_hides_nothing(void **unused)
{
    dedup_t dedup = {0};

    (void) unused;
    assert_int_equal(0, dedup_count_repeated(&dedup, "step 1\nsignal 11\nbacktrace\n", 27));
    dedup.worker = dedup.snapshot;
    dedup.may_end_in_crash = true;
    assert_int_equal(7, dedup_count_repeated(&dedup, "step 1\nstep 2\n", 14));
    assert_int_equal(0, dedup_count_repeated(&dedup, "step 3\n", 7));
}

static void faults_follow_the_list_and_then_the_seed(void **unused)
{
    static const char *const bad[] = {"4:1", "1", "1:", "-1:5", "1:5x", "1:5,,2:1", "1:exits"};
    const faults_t faults = {"1:50,0:7,1:finalize", 100, 3};

    (void) unused;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        assert_false(faults_list_is_valid(bad[i], 4));
    }
    assert_true(faults_list_is_valid(faults.list, 2));
    assert_int_equal(50, faults_next(&faults, 1, 0));
    assert_int_equal(FAULT_IN_FINALIZE, faults_next(&faults, 1, 1));
    assert_int_equal(FAULT_NEVER, faults_next(&(faults_t){faults.list, 0, 0}, 0, 1));
    assert_in_range(faults_next(&faults, 2, 10000), 950000, 1050000);
}

static void put(const char *path, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);
    assert_true(NULL != file && fputs(text, file) >= 0 && 0 == fclose(file));
}

static void records_of_failures_are_read_back(void **unused)
{
    const failure_t written = {.signal = 9, .event = 12, .detect_us = FAILURE_UNKNOWN};
    failure_t *failures = NULL;
    size_t count = 0;

    (void) unused;
    assert_true(0 == mkdir("rank-0", 0700) && 0 == mkdir("rank-1", 0700));
    assert_true(failures_read(".", 0, &failures, &count) && 0 == count);
    assert_true(failures_write(".", 0, &written, 1) && failures_read(".", 0, &failures, &count));
    assert_int_equal(1, count);
    assert_memory_equal(&written, failures, sizeof written);
    free(failures);

    put("rank-1/failures", "w", "future\tevent\nx\t5\n");
    assert_true(failures_read(".", 1, &failures, &count) && 5 == failures[0].event);
    free(failures);
    put("rank-1/failures", "a", "x\n");
    assert_false(failures_read(".", 1, &failures, &count));
    free(failures);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_is_shown_once_whatever_the_restarts),
        cmocka_unit_test(a_line_of_another_length_shifts_nothing),
        cmocka_unit_test(the_report_of_a_crash_hides_nothing),
        cmocka_unit_test(faults_follow_the_list_and_then_the_seed),
        cmocka_unit_test(records_of_failures_are_read_back),
    };
    char scratch[] = "recovery.XXXXXX";

    if (NULL == mkdtemp(scratch) || 0 != chdir(scratch)) {
        return 1;
    }
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (0 == chdir("..")) {
        (void) reprise_remove_tree(scratch);
    }
    return failed;
}
