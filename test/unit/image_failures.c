/* Saves whose system calls fail, or that are killed. */
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "lib/image/machine.h"
#include "test/unit/image_fixture.h"

static void a_failed_save_leaves_the_one_before(void **unused)
{
    (void) unused;
    save("limit");
    assert_int_equal(SUBJECT_COULD_NOT_SAVE, try_restore(0));
    expect_save_error("File too large. Raise `ulimit -f`");
    assert_int_equal(2, list(STORE "/*").count);
    expect_good(0);
}

static int run_with_fault(const char *scenario, int call)
{
    char number[16];

    (void) snprintf(number, sizeof number, "%d", call);
    return run("./subject", scenario, number);
}

static void late_errors_fail_the_save(void **unused)
{
    static const int calls[] = {SYS_fsync, SYS_close, SYS_renameat, SYS_fdatasync};

    (void) unused;
    save("plain");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        assert_int_equal(
            SUBJECT_COULD_NOT_SAVE,
            run_with_fault(SYS_fdatasync == calls[i] ? "midway" : "failure", calls[i]));
        expect_save_error("Disk quota exceeded. Delete some files");
        assert_int_equal(2, list(STORE "/*").count);
    }
    restore(0);
}

static void a_save_does_without_a_thread(void **unused)
{
    (void) unused;
#if defined(__aarch64__)
    /* It takes a child to read the keys for pointer authentication. */
    if (0 != image_processor().register_sets) {
        skip();
    }
#endif
    assert_int_equal(SUBJECT_IS_WELL, run_with_fault("midway", SYS_clone));
    restore(1);
}

static void a_killed_save_leaves_no_image(void **unused)
{
    static const int calls[] = {SYS_write, SYS_fsync, SYS_renameat};
    image_error_t error;

    (void) unused;
    save("plain");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        assert_int_equal(SUBJECT_WAS_KILLED, run_with_fault("death", calls[i]));
        expect_fault(1, IMAGE_DAMAGED, "image.1 is missing");
    }
    assert_int_equal(7, list(STORE "/*").count);
    assert_true(image_prune(STORE, (uint64_t[]){0}, 1, &error));
    assert_int_equal(2, list(STORE "/*").count);
    restore(0);
}

static void code_that_is_lost_fails_the_save(void **unused)
{
    (void) unused;
    assert_int_equal(SUBJECT_COULD_NOT_SAVE, run("./subject", "lost", NULL));
    expect_save_error("library-own, which can no longer be read");
    assert_int_equal(0, list(STORE "/*").count);
}

/* The disk fills in the midst of the pack, and then of the manifest. */
static void a_full_disk_fails_the_save(void **unused)
{
    char options[64];
    int status = SUBJECT_COULD_NOT_SAVE;
    int pages = 1;

    (void) unused;
    assert_int_equal(0, mkdir(STORE, 0700));
    if (0 != unshare(CLONE_NEWNS) || 0 != mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        0 != mount("tmpfs", STORE, "tmpfs", 0, "mode=700")) {
        skip();
    }
    for (; SUBJECT_COULD_NOT_SAVE == status; pages++) {
        assert_int_equal(0, list(STORE "/*").count);
        (void) snprintf(options, sizeof options, "nr_blocks=%d", pages);
        assert_int_equal(0, mount(NULL, STORE, NULL, MS_REMOUNT, options));
        status = run("./subject", "plain", NULL);
        expect_save_error("No space left on device. Free some space");
    }
    assert_true(pages > 3);
    restore(0);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest as_root[] = {CASE(a_full_disk_fails_the_save)};
    const struct CMUnitTest as_user[] = {
        CASE(a_failed_save_leaves_the_one_before), CASE(late_errors_fail_the_save),
        CASE(a_save_does_without_a_thread),        CASE(a_killed_save_leaves_no_image),
        CASE(code_that_is_lost_fails_the_save),
    };

    prepare_cases(count, arguments);
    const int failed = cmocka_run_group_tests(as_root, NULL, NULL);
    become_ordinary_user();
    return failed + cmocka_run_group_tests(as_user, NULL, NULL);
}
