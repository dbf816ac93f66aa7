#include "test/unit/image_fixture.h"

#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/tree.h"

restorer_report_t *shared;

static int subject;
static char directory[] = "/tmp/reprise-image-XXXXXX";

void prepare_cases(int count, char **arguments)
{
    if (count > 1) {
        cmocka_set_test_filter(arguments[1]);
    }
    subject = openat(open(dirname(arguments[0]), O_PATH | O_CLOEXEC), "../plain/image_subject",
                     O_RDONLY | O_CLOEXEC);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

void become_ordinary_user(void)
{
    if (0 == getuid() && 0 == setgroups(0, NULL) && 0 == setgid(NOBODY) && 0 == setuid(NOBODY)) {
        (void) prctl(PR_SET_DUMPABLE, 1);
    }
}

void install_subject(const char *name)
{
    off_t offset = 0;

    (void) unlink(name);
    const int copy = open(name, O_WRONLY | O_CREAT | O_EXCL, 0700);
    assert_true(sendfile(copy, subject, &offset, INT32_MAX) > 0);
    assert_int_equal(0, close(copy));
}

int enter_directory(void **unused)
{
    (void) unused;
    memset(strrchr(directory, '-') + 1, 'X', 6);
    assert_non_null(mkdtemp(directory));
    assert_int_equal(0, chdir(directory));
    install_subject("subject");
    return 0;
}

int remove_directory(void **unused)
{
    (void) unused;
    (void) umount2(STORE, MNT_DETACH);
    return reprise_remove_tree(directory);
}

static int status_of(pid_t child)
{
    int status = 0;
    assert_int_equal(child, waitpid(child, &status, 0));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int run(const char *program, const char *scenario, const char *argument)
{
    const pid_t child = fork();
    if (0 == child) {
        (void) execl(program, program, scenario, argument, NULL);
        _exit(1);
    }
    return status_of(child);
}

void save(const char *scenario)
{
    assert_int_equal(SUBJECT_IS_WELL, run("./subject", scenario, NULL));
}

int try_restore(uint64_t number)
{
    const image_restore_t request = {.directory = STORE,
                                     .number = number,
                                     .progress = &shared->progress,
                                     .message = MESSAGE,
                                     .message_size = sizeof MESSAGE};
    const pid_t child = fork();

    if (0 == child) {
        (void) dup3(STDERR_FILENO, RESTORERS_DESCRIPTOR, O_CLOEXEC);
        image_restore(&request, &shared->error);
        _exit(NOT_RESTORED);
    }
    return status_of(child);
}

void expect_good(uint64_t number)
{
    image_error_t error;

    if (!image_check(STORE, number, NULL, &error)) {
        fail_msg("%s", error.text);
    }
}

void restore(uint64_t number)
{
    expect_good(number);
    assert_int_equal(SUBJECT_IS_WELL, try_restore(number));
    assert_true(shared->progress.total > 0);
    assert_int_equal(shared->progress.total, shared->progress.done);
}

void expect_words(const char *text, const char *words)
{
    if (NULL == strstr(text, words)) {
        fail_msg("\"%s\" lacks \"%s\"", text, words);
    }
}

void expect_fault(uint64_t number, image_fault_t fault, const char *words)
{
    image_error_t error;

    assert_false(image_check(STORE, number, NULL, &error));
    expect_words(error.text, words);
    assert_int_equal(fault, error.fault);
    assert_int_equal(NOT_RESTORED, try_restore(number));
    assert_string_equal(error.text, shared->error.text);
}

listing_t list(const char *pattern)
{
    listing_t listing = {0};
    glob_t found = {0};

    (void) glob(pattern, 0, NULL, &found);
    for (listing.count = 0; listing.count < found.gl_pathc; listing.count++) {
        struct stat status;
        assert_int_equal(0, stat(found.gl_pathv[listing.count], &status));
        listing.size += (size_t) status.st_size;
        (void) snprintf(listing.first, sizeof listing.first, "%s", found.gl_pathv[0]);
    }
    globfree(&found);
    return listing;
}

void flip(const char *path, size_t offset)
{
    const int file = open(path, O_RDWR);
    unsigned char byte = 0;

    assert_int_equal(1, pread(file, &byte, 1, (off_t) offset));
    byte ^= 0x10;
    assert_int_equal(1, pwrite(file, &byte, 1, (off_t) offset));
    assert_int_equal(0, close(file));
}

void expect_save_error(const char *words)
{
    char text[1024] = "";
    const int file = open("error", O_RDONLY);

    assert_true(read(file, text, sizeof text - 1) > 0);
    assert_int_equal(0, close(file));
    expect_words(text, words);
}
