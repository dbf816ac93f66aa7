/* Times and sizes, as people type them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "lib/base/units.h"

static void expect_time(const char *text, double expected)
{
    double seconds = -1;
    if (NULL != reprise_parse_time(text, &seconds) || seconds < expected * (1 - 1e-15) ||
        seconds > expected * (1 + 1e-15)) {
        fail_msg("%s gave %g seconds", text, seconds);
    }
}

static void reads_times(void **state)
{
    static const struct {
        const char *text;
        double seconds;
    } cases[] = {{"0", 0},
                 {"90", 90},
                 {"090", 90},
                 {".5", 0.5},
                 {"+5", 5},
                 {"1e3", 1000},
                 {"5e-2", 0.05},
                 {"0x10", 16},
                 {"90s", 90},
                 {"50ms", 0.05},
                 {"5m", 300},
                 {"5min", 300},
                 {"5 Minutes", 300},
                 {"1h", 3600},
                 {"1.5h", 5400},
                 {"1h30m", 5400},
                 {"2d", 172800},
                 {"00:30:00", 1800},
                 {"48:08:09.5", 173289.5},
                 {"1-12", 129600},
                 {"1-12:30", 131400},
                 {"1-12:00:00", 129600},
                 {"1e9", 1e9}};

    (void) state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        expect_time(cases[i].text, cases[i].seconds);
    }
}

static void spellings_of_a_time_agree(void **state)
{
    unsigned short seed[3] = {1, 2, 3};
    char text[64];

    (void) state;
    for (int trial = 0; trial < 1000; trial++) {
        const long total = nrand48(seed) % 1000000;
        const long minutes = total / 60 % 60;
        (void) snprintf(text, sizeof text, "%ld:%02ld:%02ld", total / 3600, minutes, total % 60);
        expect_time(text, (double) total);
        (void) snprintf(text, sizeof text, "%ld-%02ld:%02ld:%02ld", total / 86400,
                        total / 3600 % 24, minutes, total % 60);
        expect_time(text, (double) total);
        (void) snprintf(text, sizeof text, "%ldh%ldm%lds", total / 3600, minutes, total % 60);
        expect_time(text, (double) total);
    }
}

static void expect_refusal(const char *text, const char *wanted, const char *advice)
{
    if (NULL == wanted || NULL == strstr(wanted, advice)) {
        fail_msg("%s was answered with: %s", text, NULL == wanted ? "yes" : wanted);
    }
}

static void refuses_other_times(void **state)
{
    static const char *const cases[][2] = {
        {"", "such as"},        {"-1", "such as"},
        {"5x", "such as"},      {"m", "such as"},
        {".", "such as"},       {"nan", "such as"},
        {"inf", "such as"},     {"1,5h", "such as"},
        {"1h30", "such as"},    {"5m1h", "such as"},
        {"1 2", "such as"},     {"0:60:00", "such as"},
        {"1-24", "such as"},    {"1-", "such as"},
        {"1:2:3:4", "such as"}, {"1::3", "such as"},
        {"1:2-3", "such as"},   {"1:30", "in full"},
        {"1e99999", "at most"}, {"99999999999999999999h", "at most"},
        {"99999-00", "at most"}};

    (void) state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        expect_refusal(cases[i][0], reprise_parse_time(cases[i][0], &(double){0}), cases[i][1]);
    }
}

static void reads_sizes(void **state)
{
    static const struct {
        const char *text;
        size_t bytes;
    } cases[] = {{"0", 0},
                 {"1048577", 1048577},
                 {"0x100000", 1 << 20},
                 {"12B", 12},
                 {"4k", 4096},
                 {"08M", 8 << 20},
                 {"010M", 10 << 20},
                 {"1G", 1 << 30},
                 {"1g", 1 << 30},
                 {"1GB", 1 << 30},
                 {"1GiB", 1 << 30},
                 {"1.5G", 3 << 29},
                 {"0.1k", 102},
                 {"2 TB", (size_t) 2 << 40},
                 {"18446744073709551615", SIZE_MAX}};

    (void) state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        size_t bytes = 1;
        assert_null(reprise_parse_size(cases[i].text, &bytes));
        assert_int_equal(cases[i].bytes, bytes);
    }
}

static void refuses_other_sizes(void **state)
{
    static const char *const cases[][2] = {{"", "such as"},
                                           {"-1", "such as"},
                                           {"G", "such as"},
                                           {"1X", "such as"},
                                           {"1Gigs", "such as"},
                                           {"1G1M", "such as"},
                                           {"1,5G", "such as"},
                                           {"inf", "such as"},
                                           {"1.5", "whole number"},
                                           {"99999999999G", "below"},
                                           {"18446744073709551616", "below"},
                                           {"1e99999", "below"}};

    (void) state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        expect_refusal(cases[i][0], reprise_parse_size(cases[i][0], &(size_t){0}), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_times),         cmocka_unit_test(spellings_of_a_time_agree),
        cmocka_unit_test(refuses_other_times), cmocka_unit_test(reads_sizes),
        cmocka_unit_test(refuses_other_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
