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

enum { LENGTH = 2000 };

typedef struct {
    dedup_t dedup;
    size_t length;
    char shown[DEDUP_LONGEST_LINE * 4];
} screen_t;

static void show(void *context, const char *bytes, size_t length)
{
    screen_t *screen = context;

    assert_true(screen->length + length < sizeof screen->shown);
    memcpy(screen->shown + screen->length, bytes, length);
    screen->length += length;
}

static screen_t *open_screen(void)
{
    screen_t *screen = test_calloc(1, sizeof *screen);

    screen->dedup.show = show;
    screen->dedup.context = screen;
    return screen;
}

static void close_screen(screen_t *screen, const char *expected)
{
    dedup_forget(&screen->dedup);
    assert_string_equal(expected, screen->shown);
    dedup_close(&screen->dedup);
    test_free(screen);
}

static void output_is_shown_once_whatever_the_restarts(void **unused)
{
    uint64_t draws = 0;

    (void) unused;
    for (int trial = 0; trial < 200; trial++) {
        char text[LENGTH + 1] = "";
        size_t snapshot = 0;
        screen_t *screen = open_screen();

        for (size_t i = 0; i < LENGTH; i++) {
            text[i] = "\nabcdef"[random_below(&draws, 7)];
        }
        for (size_t at = 0; at < LENGTH;) {
            const size_t length = 1 + random_below(&draws, LENGTH - at) % 40;
            dedup_write(&screen->dedup, text + at, length);
            at += length;

            const size_t turn = random_below(&draws, 6);
            if (0 == turn) {
                dedup_mark_snapshot(&screen->dedup);
                snapshot = at;
            } else if (1 == turn) {
                dedup_roll_back(&screen->dedup);
                at = snapshot;
            }
        }
        close_screen(screen, text);
    }
}

/* In `output`, '|' stands for a snapshot and '<' for a restart. */
static void expect_shown(const char *output, const char *expected)
{
    screen_t *screen = open_screen();

    for (; '\0' != *output; output++) {
        if ('|' == *output) {
            dedup_mark_snapshot(&screen->dedup);
        } else if ('<' == *output) {
            dedup_roll_back(&screen->dedup);
        } else {
            dedup_write(&screen->dedup, output, 1);
        }
    }
    close_screen(screen, expected);
}

static void lines_are_compared_by_content(void **unused)
{
    (void) unused;
    expect_shown("a\nb\n<c\nb\nd\na\n", "a\nb\nc\nd\n");
    expect_shown("a\na\n<a\na\na\n", "a\na\na\n");
    expect_shown("a\n|b\n<a\nb\n", "a\nb\na\n");
    expect_shown("a\nb\nc\n<a\n|b\n<b\nc\nd\n", "a\nb\nc\nd\n");
    expect_shown("took 9 s\nhal<took 9 s\nhalf\n", "took 9 s\nhalf\n");
    expect_shown("took 9 s\nhal<took 10 s\nhalf\n", "took 9 s\nhal\ntook 10 s\nhalf\n");
    expect_shown("sum |1\n<2\n", "sum 1\nsum 2\n");
    expect_shown("1\nsignal 11\n<1\n2\nend", "1\nsignal 11\n2\nend");
}

static void a_very_long_line_is_shown_once(void **unused)
{
    static char text[3 * DEDUP_LONGEST_LINE];
    screen_t *screen = open_screen();

    (void) unused;
    memset(text, 'x', sizeof text - 1);
    dedup_write(&screen->dedup, text, 3 * DEDUP_LONGEST_LINE / 2);
    dedup_roll_back(&screen->dedup);
    dedup_write(&screen->dedup, text, sizeof text - 1);
    close_screen(screen, text);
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
        cmocka_unit_test(lines_are_compared_by_content),
        cmocka_unit_test(a_very_long_line_is_shown_once),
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
