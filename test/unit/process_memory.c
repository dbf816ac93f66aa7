#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/process/memory.h"

static void put(const char *path, const char *text)
{
    char *directory = strdup(path);

    for (char *slash = directory; NULL != (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        (void) mkdir(directory, 0700);
    }
    free(directory);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0 && 0 == fclose(file));
}

static void expect_room(const char *root, uint64_t total, uint64_t available)
{
    const memory_room_t room = memory_room(root);
    assert_int_equal(total, room.total);
    assert_int_equal(available, room.available);
}

static void the_machine_counts_with_its_swap(void **state)
{
    (void) state;
    expect_room("nowhere", UINT64_MAX, UINT64_MAX);
    put("bare/proc/meminfo", "MemTotal:  100 kB\nMemFree: 1 kB\nMemAvailable: 40 kB\n"
                             "SwapTotal: 20 kB\nSwapFree: 10 kB\n");
    expect_room("bare", 120 * 1024, 50 * 1024);
}

static void the_tightest_group_above_counts(void **state)
{
    (void) state;
    put("two/proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 40 kB\n");
    put("two/proc/self/cgroup", "0::/job/step\n");
    put("two/sys/fs/cgroup/job/step/memory.max", "max\n");
    put("two/sys/fs/cgroup/job/memory.max", "9000\n");
    put("two/sys/fs/cgroup/job/memory.current", "8000\n");
    put("two/sys/fs/cgroup/job/memory.stat", "anon 7700\ninactive_file 100\nactive_file 200\n");
    expect_room("two", 9000, 1300);
}

static void groups_of_version_1_count(void **state)
{
    (void) state;
    put("one/proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 40 kB\n");
    put("one/proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n0::/\n");
    put("one/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("one/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
    put("one/sys/fs/cgroup/memory/job/memory.usage_in_bytes", "5100\n");
    expect_room("one", 5000, 0);
}

static void only_private_pages_count(void **state)
{
    enum { SIZE = 32 << 20 };
    const uint64_t before = memory_private(getpid());
    const int flags = MAP_ANONYMOUS | MAP_POPULATE;

    (void) state;
    assert_ptr_not_equal(MAP_FAILED, mmap(NULL, SIZE, PROT_WRITE, flags | MAP_SHARED, -1, 0));
    assert_ptr_not_equal(MAP_FAILED, mmap(NULL, SIZE, PROT_WRITE, flags | MAP_PRIVATE, -1, 0));
    assert_in_range(memory_private(getpid()) - before, SIZE / 2, SIZE * 3 / 2);
    assert_int_equal(0, memory_private(-1));
}

static void the_score_goes_up_and_back(void **state)
{
    const int usual = memory_oom_score(getpid());

    (void) state;
    memory_set_oom_score(getpid(), MEMORY_KILL_FIRST);
    assert_int_equal(MEMORY_KILL_FIRST, memory_oom_score(getpid()));
    memory_set_oom_score(getpid(), usual);
    assert_int_equal(usual, memory_oom_score(getpid()));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_machine_counts_with_its_swap),
        cmocka_unit_test(the_tightest_group_above_counts),
        cmocka_unit_test(groups_of_version_1_count),
        cmocka_unit_test(only_private_pages_count),
        cmocka_unit_test(the_score_goes_up_and_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
