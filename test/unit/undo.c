/* Files go back as they were, whichever ranks changed them, and nothing is destroyed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/tree.h"
#include "lib/log/format.h"
#include "lib/undo/undo.h"
#include "test/random.h"

enum { RANKS = 3, NAMES = 4, LONGEST = 3 << 20, CHECKPOINT = 7 };

static char home[PATH_MAX];
static char bytes[LONGEST];

static undo_file_t *keep(undo_journal_t *journal, const char *name, int64_t offset, int64_t length,
                         undo_change_t change)
{
    char *path = log_format("%s/%s", home, name);
    undo_file_t *file = undo_keep_name(journal, path);

    undo_keep_bytes(file, offset, UNDO_REWRITES == change ? length : 0);
    undo_begin_change(file, change, length);
    free(path);
    return file;
}

static long write_at(const char *name, int flags, int64_t offset, const void *data, size_t length)
{
    const int fd = open(name, O_WRONLY | O_CREAT | O_NOFOLLOW | flags, 0640);
    const long written = pwrite(fd, data, length, offset);
    (void) close(fd);
    return written;
}

static void change_at_random(undo_journal_t *journal, uint64_t *state)
{
    const char name[] = {(char) ('a' + random_below(state, NAMES)), '\0'};
    const char other[] = {(char) ('a' + random_below(state, NAMES)), '\0'};
    const int64_t offset = random_below(state, LONGEST);
    const int length = 1 + random_below(state, 1 << random_below(state, 22));
    const int kind = random_below(state, 9);
    struct stat status = {0};
    long result = 0;

    (void) lstat(name, &status);
    memset(bytes, (int) random_next(state), (size_t) length);
    undo_file_t *file = keep(journal, name, kind < 4 ? offset : 0, kind < 3 ? length : INT64_MAX,
                             0 == kind ? UNDO_APPENDS : UNDO_REWRITES);
    if (kind < 3) {
        result = write_at(name, 0 == kind ? O_APPEND : 0, offset, bytes, (size_t) length);
    } else if (3 == kind && S_ISREG(status.st_mode)) {
        result = truncate(name, offset) + chmod(name, 0600 + length % 8);
    } else if (4 == kind) {
        result = remove(name);
    } else if (5 == kind && !S_ISDIR(status.st_mode)) {
        undo_file_t *replaced = keep(journal, other, 0, INT64_MAX, UNDO_REWRITES);
        undo_end_change(replaced, rename(name, other));
    } else if (kind > 6) {
        result = 7 == kind ? mkdir(name, 0750) : symlink(other, name);
    }
    undo_end_change(file, result);
}

static uint64_t digest_files(void)
{
    uint64_t digest = 0;

    for (char name[] = "a"; name[0] < 'a' + NAMES; name[0]++) {
        struct stat status = {0};
        const int fd = open(name, O_RDONLY | O_NOFOLLOW);
        (void) lstat(name, &status);
        digest = digest * 31 + status.st_mode;
        ssize_t length =
            S_ISLNK(status.st_mode) ? readlink(name, bytes, LONGEST) : read(fd, bytes, LONGEST);
        for (; length > 0; length = read(fd, bytes, LONGEST)) {
            digest = XXH3_64bits_withSeed(bytes, (size_t) length, digest);
        }
        (void) close(fd);
    }
    return digest;
}

static void change_files(undo_interval_t interval, const undo_interval_t *on_disk, uint64_t *state)
{
    undo_journal_t *journals[RANKS];

    for (int rank = 0; rank < RANKS; rank++) {
        journals[rank] = undo_open("log", interval, on_disk);
    }
    for (int steps = 2 + random_below(state, 10); steps > 0; steps--) {
        change_at_random(journals[random_below(state, RANKS)], state);
    }
    for (int rank = 0; rank < RANKS; rank++) {
        undo_close(journals[rank]);
    }
}

static void any_changes_go_back_again_and_again(void **unused)
{
    uint64_t state = 1;
    log_error_t error = {0};

    (void) unused;
    for (unsigned checkpoint = 0; checkpoint < 25; checkpoint++) {
        const uint64_t before = digest_files();
        for (unsigned attempt = 0; attempt < 2; attempt++) {
            change_files((undo_interval_t){checkpoint, 0}, NULL, &state);
            assert_true(undo_check("log", checkpoint, &error));
            assert_true(undo_roll_back("log", checkpoint, false, &error));
            assert_true(undo_roll_back("log", checkpoint, false, &error));
            assert_int_equal(before, digest_files());
        }
        change_files((undo_interval_t){checkpoint, 0}, NULL, &state);
        undo_discard_all("log", true);
        assert_int_equal(-1, access("log/reprise-undo", F_OK));
    }
}

static size_t count_journals(void)
{
    glob_t found = {0};

    (void) glob("log/reprise-undo/[0-9]*", 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* The job saves two of its checkpoints, rolls back in memory at times, and is then lost. */
static void a_lost_job_goes_back_to_either_saved_checkpoint(void **unused)
{
    enum { OLDER = 1, NEWER = 4, LAST = 8 };
    log_error_t error = {0};

    (void) unused;
    for (uint64_t seed = 1; seed <= 6; seed++) {
        uint64_t state = seed;
        uint64_t digests[LAST + 1];
        for (unsigned checkpoint = OLDER; checkpoint <= LAST; checkpoint++) {
            const undo_interval_t on_disk = {checkpoint < NEWER ? OLDER : NEWER, 0};
            const undo_needs_t needs = {{checkpoint, OLDER, on_disk.checkpoint}, 3, 1};
            digests[checkpoint] = digest_files();
            undo_discard("log", &needs);
            undo_merge("log", &needs);
            assert_in_range(count_journals(), 0, 2);
            change_files((undo_interval_t){checkpoint, 0}, &on_disk, &state);
            if (0 == random_below(&state, 3)) {
                assert_true(undo_roll_back("log", checkpoint, true, &error));
                assert_int_equal(digests[checkpoint], digest_files());
            }
        }
        const undo_interval_t since = {0 == seed % 2 ? OLDER : NEWER, 0};
        assert_true(undo_check_lost_job("log", since, &error));
        assert_true(undo_roll_back_lost_job("log", since, &error));
        assert_int_equal(digests[since.checkpoint], digest_files());
        undo_discard_all("log", true);
    }
}

static void expect_foreign(const char *name)
{
    log_error_t error = {0};

    assert_false(undo_check("log", CHECKPOINT, &error));
    assert_non_null(strstr(error.text, name));
}

static void someone_elses_change_is_found(void **unused)
{
    undo_journal_t *journal = undo_open("log", (undo_interval_t){CHECKPOINT, 0}, NULL);
    log_error_t error = {0};

    (void) unused;
    undo_file_t *file = keep(journal, "made", 0, 0, UNDO_CREATES);
    undo_end_change(file, mkdir("made", 0700));
    file = keep(journal, "state", 0, 4, UNDO_REWRITES);
    undo_end_change(file, write_at("state", 0, 0, "ours", 4));
    file = keep(journal, "lines", 0, 5, UNDO_APPENDS);
    undo_end_change(file, write_at("lines", O_APPEND, 0, "ours\n", 5));
    assert_true(undo_check("log", CHECKPOINT, &error));

    assert_int_equal(7, write_at("lines", O_APPEND, 0, "theirs\n", 7));
    expect_foreign("/lines");
    assert_int_equal(0, truncate("lines", 5));
    assert_int_equal(1, write_at("made/theirs", 0, 0, "x", 1));
    expect_foreign("/made");
    assert_int_equal(0, unlink("made/theirs"));
    (void) usleep(60000);
    assert_int_equal(4, write_at("state", 0, 0, "them", 4));
    expect_foreign("/state");
    undo_close(journal);

    glob_t found;
    assert_true(undo_roll_back("log", CHECKPOINT, false, &error));
    assert_int_equal(-1, access("state", F_OK));
    undo_discard_all("log", true);
    char *pattern = log_format("log/reprise-undo/kept-*%s/state", home);
    assert_int_equal(0, glob(pattern, 0, NULL, &found));
    const int fd = open(found.gl_pathv[0], O_RDONLY);
    assert_int_equal(4, read(fd, bytes, 9));
    assert_memory_equal("them", bytes, 4);
    globfree(&found);
    free(pattern);
}

static void rewrite(undo_journal_t *journal, const char *name, int64_t offset, const char *text)
{
    undo_file_t *file = keep(journal, name, offset, (int64_t) strlen(text), UNDO_REWRITES);
    undo_end_change(file, write_at(name, 0, offset, text, strlen(text)));
}

static void remove_name(undo_journal_t *journal, const char *name)
{
    undo_file_t *file = keep(journal, name, 0, INT64_MAX, UNDO_REWRITES);
    undo_end_change(file, unlink(name));
}

/* Makes an empty file, which gets that inode if the file system uses free ones again. */
static void create_with_inode(const char *name, ino_t inode)
{
    struct stat status = {0};
    char attempt[32] = "";

    for (int i = 0; i < 1000 && inode != status.st_ino; i++) {
        (void) snprintf(attempt, sizeof attempt, "attempt-%d", i);
        assert_int_equal(0, write_at(attempt, 0, 0, "", 0));
        assert_int_equal(0, stat(attempt, &status));
    }
    assert_int_equal(0, rename(attempt, name));
}

static void an_inode_that_is_used_again_is_not_ours(void **unused)
{
    undo_journal_t *journal = undo_open("log", (undo_interval_t){CHECKPOINT, 0}, NULL);
    struct stat scratch;

    (void) unused;
    rewrite(journal, "result", 0, "ours");
    rewrite(journal, "scratch", 0, "x");
    assert_int_equal(0, stat("scratch", &scratch));
    undo_note_mapped(undo_keep_inode(journal, AT_FDCWD, "scratch"));
    remove_name(journal, "scratch");
    undo_close(journal);
    (void) usleep(60000);
    create_with_inode("result", scratch.st_ino);
    expect_foreign("/result");
}

static void set_times(const char *pattern, time_t time)
{
    const struct timespec times[] = {{.tv_sec = time}, {.tv_sec = time}};
    glob_t found;

    assert_int_equal(0, glob(pattern, 0, NULL, &found));
    for (size_t i = 0; i < found.gl_pathc; i++) {
        assert_int_equal(0, utimensat(AT_FDCWD, found.gl_pathv[i], times, 0));
    }
    globfree(&found);
}

static void a_mapping_ends_with_its_job(void **unused)
{
    const undo_interval_t since = {CHECKPOINT, 0};
    undo_journal_t *journal = undo_open("log", since, &since);
    log_error_t error = {0};
    glob_t found;

    (void) unused;
    undo_note_mapped(keep(journal, "mapped", 0, INT64_MAX, UNDO_REWRITES));
    undo_close(journal);
    undo_note_alive("log");
    assert_int_equal(1, write_at("mapped", 0, 0, "x", 1));
    assert_true(undo_check_lost_job("log", since, &error));
    set_times("log/reprise-undo/alive", time(NULL) - 3600);
    assert_false(undo_check_lost_job("log", since, &error));
    assert_non_null(strstr(error.text, "/mapped"));
    assert_true(undo_roll_back_lost_job("log", since, &error));
    char *pattern = log_format("log/reprise-undo/kept-*%s/mapped", home);
    assert_int_equal(0, glob(pattern, 0, NULL, &found));
    globfree(&found);
    free(pattern);
}

/* Returns the digest. */
static uint64_t link_two_names(int64_t offset)
{
    (void) remove("a");
    (void) remove("b");
    assert_int_equal(3, write_at("a", 0, offset, "old", 3));
    assert_int_equal(0, link("a", "b"));
    return digest_files();
}

static void expect_linked_again(uint64_t digest)
{
    log_error_t error = {0};
    struct stat status;

    assert_true(undo_check("log", CHECKPOINT, &error));
    assert_true(undo_roll_back("log", CHECKPOINT, false, &error));
    assert_int_equal(digest, digest_files());
    assert_int_equal(0, stat("a", &status));
    assert_int_equal(2, status.st_nlink);
}

static void the_last_name_of_a_file_goes_back_with_the_others(void **unused)
{
    const uint64_t before = link_two_names(0);
    undo_journal_t *journal = undo_open("log", (undo_interval_t){CHECKPOINT, 0}, NULL);

    (void) unused;
    rewrite(journal, "a", 0, "1");
    remove_name(journal, "a");
    rewrite(journal, "b", 1, "2");
    undo_close(journal);
    expect_linked_again(before);
}

/* Each name is the first to change one block, and in each round another set of them is removed. */
static void hard_links_go_back_as_one_file(void **unused)
{
    enum { FAR = 2 << 20 };
    static const char *const names[] = {"a", "b"};
    const uint64_t before = link_two_names(FAR);

    (void) unused;
    for (int round = 0; round < 8; round++) {
        undo_journal_t *journal = undo_open("log", (undo_interval_t){CHECKPOINT, 0}, NULL);
        rewrite(journal, names[round / 4], FAR, "longer");
        rewrite(journal, names[1 - round / 4], 0, "1");
        rewrite(journal, names[round / 4], 1, "2");
        rewrite(journal, names[1 - round / 4], FAR, "3");
        for (int i = 0; i < 2; i++) {
            if (0 != (round & 1 << i)) {
                remove_name(journal, names[i]);
            }
        }
        undo_close(journal);
        /* A copy of the log directory has other times. */
        set_times("log/reprise-undo/*/*", 1);
        expect_linked_again(before);
    }
}

static int discard_journals(void **unused)
{
    (void) unused;
    undo_discard_all("log", true);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_changes_go_back_again_and_again),
        cmocka_unit_test(a_lost_job_goes_back_to_either_saved_checkpoint),
        cmocka_unit_test(someone_elses_change_is_found),
        cmocka_unit_test_teardown(an_inode_that_is_used_again_is_not_ours, discard_journals),
        cmocka_unit_test_teardown(a_mapping_ends_with_its_job, discard_journals),
        cmocka_unit_test_teardown(the_last_name_of_a_file_goes_back_with_the_others,
                                  discard_journals),
        cmocka_unit_test_teardown(hard_links_go_back_as_one_file, discard_journals),
    };
    char scratch[] = "undo.XXXXXX";

    if (NULL == mkdtemp(scratch) || 0 != chdir(scratch) || NULL == getcwd(home, sizeof home)) {
        return 1;
    }
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    (void) reprise_remove_tree(home);
    return failures;
}
