/* A muted descriptor gets its file back, and no other descriptor is touched. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/undo/mute.h"

void reprise_fatal(const char *format, ...)
{
    fail_msg("%s", format);
    abort();
}

static void expect_content(const char *path, const char *expected)
{
    char found[16] = "";
    const int fd = open(path, O_RDONLY);
    assert_true(read(fd, found, sizeof found - 1) >= 0);
    assert_string_equal(expected, found);
    assert_int_equal(0, close(fd) | unlink(path));
}

static void only_writes_after_the_end_reach_the_file(void **state)
{
    (void) state;
    const int fd = open("muted", O_WRONLY | O_CREAT | O_APPEND, 0600);
    mute_descriptor(fd);
    assert_int_equal(3, write(fd, "old", 3));
    mute_end();
    assert_int_equal(3, write(fd, "new", 3));
    assert_int_equal(0, close(fd));
    expect_content("muted", "new");
}

/* A file system such as ext4 would give it the inode number of a sink that was gone. */
static void a_later_file_at_the_same_descriptor_is_left_alone(void **state)
{
    (void) state;
    const int fd = open("muted", O_WRONLY | O_CREAT | O_APPEND, 0600);
    mute_descriptor(fd);
    assert_int_equal(0, close(fd));
    assert_int_equal(fd, open("later", O_WRONLY | O_CREAT, 0600));
    mute_end();
    assert_int_equal(3, write(fd, "own", 3));
    assert_int_equal(0, close(fd));
    expect_content("muted", "");
    expect_content("later", "own");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_writes_after_the_end_reach_the_file),
        cmocka_unit_test(a_later_file_at_the_same_descriptor_is_left_alone),
    };
    mute_open(".");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
