/* The keeper's relay of a worker's output, on a clock that the test sets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"

#define SECOND UINT64_C(1000000)
#define DAY (86400 * SECOND)

static uint64_t uptime;

void reprise_fatal(const char *format, ...)
{
    print_error("%s\n", format);
    abort();
}

uint64_t process_now(void)
{
    return uptime;
}

static void print_as_worker(const output_t *output, const char *line)
{
    const pid_t worker = fork();

    if (0 == worker) {
        output_redirect(output);
        _exit(dprintf(STDOUT_FILENO, "%s\n", line) < 0);
    }
    (void) waitpid(worker, NULL, 0);
}

/* A keeper that is restored from disk begins with a rollback, and not with a snapshot. */
static void relay_for_restored_rank(uint64_t pause)
{
    uptime = 30 * DAY;
    output_t *output = output_prepare();
    output_roll_back(output);
    print_as_worker(output, "line");
    uptime += SECOND;
    output_roll_back(output);
    uptime += pause;
    output_mark_snapshot(output);
    print_as_worker(output, "line");
    output_finish(output);
}

static void expect_shown(const char *expected, uint64_t pause)
{
    const int shown = memfd_create("shown", 0);
    const pid_t keeper = fork();
    char text[64] = "";

    if (0 == keeper) {
        (void) dup2(shown, STDOUT_FILENO);
        relay_for_restored_rank(pause);
        _exit(0);
    }
    assert_int_equal(keeper, waitpid(keeper, NULL, 0));
    assert_true(pread(shown, text, sizeof text - 1, 0) > 0);
    assert_string_equal(expected, text);
    (void) close(shown);
}

static void a_line_counts_as_repeated_only_for_a_while(void **unused)
{
    (void) unused;
    expect_shown("line\n", 30 * SECOND);
    expect_shown("line\nline\n", DAY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_counts_as_repeated_only_for_a_while)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
