/* Files go back as they were, whichever ranks changed them, and nothing is destroyed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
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
                         int kind)
{
    char *path = log_format("%s/%s", home, name);
    undo_file_t *file = undo_keep_name(journal, path);

    undo_keep_bytes(file, offset, UNDO_APPENDS == kind ? 0 : length);
    undo_begin_change(file, (undo_change_t){kind, offset, length});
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
    static const int changes[] = {UNDO_APPENDS, UNDO_WRITES, UNDO_WRITES, UNDO_TRUNCATES};
    const char name[] = {(char) ('a' + random_below(state, NAMES)), '\0'};
    const char other[] = {(char) ('a' + random_below(state, NAMES)), '\0'};
    const int64_t offset = random_below(state, LONGEST);
    const int length = 1 + random_below(state, 1 << random_below(state, 22));
    const int kind = random_below(state, 9);
    struct stat status = {0};
    long result = 0;

    memset(bytes, (int) random_next(state), (size_t) length);
    const int change = kind < 4 ? changes[kind] : UNDO_REWRITES;
    undo_file_t *file =
        keep(journal, name, kind < 4 ? offset : 0, kind < 3 ? length : INT64_MAX, change);
    if (kind < 3) {
        (void) write_at(name, 0, 0, "", 0);
    }
    (void) lstat(name, &status);
    if (kind < 4 && S_ISREG(status.st_mode)) {
        undo_file_t *inode = undo_keep_inode(journal, AT_FDCWD, name, &status);
        undo_begin_change(inode, (undo_change_t){change, offset, kind < 3 ? length : 0});
        result = kind < 3 ? write_at(name, 0 == kind ? O_APPEND : 0, offset, bytes, (size_t) length)
                          : truncate(name, offset) + chmod(name, 0600 + length % 8);
        undo_end_change(inode, result);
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
        journals[rank] = undo_open("log", interval, on_disk, rank);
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

static undo_journal_t *open_journal(unsigned checkpoint, int rank)
{
    return undo_open("log", (undo_interval_t){checkpoint, 0}, NULL, rank);
}

static struct stat status_of(const char *name)
{
    struct stat status;

    assert_int_equal(0, stat(name, &status));
    return status;
}

static undo_file_t *keep_inode(undo_journal_t *journal, const char *name)
{
    const struct stat status = status_of(name);
    return undo_keep_inode(journal, AT_FDCWD, name, &status);
}

static void map(undo_journal_t *journal, const char *name)
{
    undo_file_t *file = keep(journal, name, 0, INT64_MAX, UNDO_REWRITES);

    undo_end_change(file, 0);
    undo_note_mapped(file, keep_inode(journal, name));
}

static void unmap(undo_journal_t *journal, const char *name)
{
    char *path = log_format("%s/%s", home, name);

    undo_note_unmapped(journal, path);
    free(path);
}

/* For longer than file times may be off. */
static void let_time_pass(void)
{
    (void) usleep(60000);
}

static void put(const char *name, const char *text)
{
    assert_int_equal(strlen(text), write_at(name, O_TRUNC, 0, text, strlen(text)));
}

static void expect_text(const char *name, const char *text)
{
    const int fd = open(name, O_RDONLY);

    assert_int_equal(strlen(text), read(fd, bytes, LONGEST));
    assert_memory_equal(text, bytes, strlen(text));
    (void) close(fd);
}

static void roll_back(void)
{
    log_error_t error = {0};

    assert_true(undo_check("log", CHECKPOINT, &error));
    assert_true(undo_roll_back("log", CHECKPOINT, false, &error));
}

/* Ends the job. Returns where the file's one version is kept then, or NULL. */
static const char *find_kept(const char *name)
{
    static char path[PATH_MAX];
    char *pattern = log_format("log/reprise-undo/*%s/%s", home, name);
    glob_t found = {0};

    undo_discard_all("log", true);
    const bool is_kept = 0 == glob(pattern, 0, NULL, &found);
    assert_int_equal(is_kept, found.gl_pathc);
    (void) snprintf(path, sizeof path, "%s", is_kept ? found.gl_pathv[0] : "");
    globfree(&found);
    free(pattern);
    return is_kept ? path : NULL;
}

static void expect_foreign(const char *name)
{
    log_error_t error = {0};

    assert_false(undo_check("log", CHECKPOINT, &error));
    assert_non_null(strstr(error.text, name));
}

static void someone_elses_change_is_found(void **unused)
{
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);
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
    let_time_pass();
    assert_int_equal(4, write_at("state", 0, 0, "them", 4));
    expect_foreign("/state");
    undo_close(journal);

    assert_true(undo_roll_back("log", CHECKPOINT, false, &error));
    assert_int_equal(-1, access("state", F_OK));
    expect_text(find_kept("state"), "them");
}

/* A rank that is killed leaves its call unfinished. */
static void write_text(undo_journal_t *journal, const char *name, int64_t offset, const char *text,
                       bool finishes)
{
    const int64_t length = (int64_t) strlen(text);
    undo_file_t *file = keep(journal, name, offset, length, UNDO_WRITES);

    assert_int_equal(0, write_at(name, 0, 0, "", 0));
    undo_file_t *inode = keep_inode(journal, name);
    undo_begin_change(inode, (undo_change_t){UNDO_WRITES, offset, length});
    assert_int_equal(length, write_at(name, 0, offset, text, (size_t) length));
    if (finishes) {
        undo_end_change(file, length);
        undo_end_change(inode, length);
    }
}

static void rewrite(undo_journal_t *journal, const char *name, int64_t offset, const char *text)
{
    write_text(journal, name, offset, text, true);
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
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);
    struct stat scratch;

    (void) unused;
    rewrite(journal, "result", 0, "ours");
    rewrite(journal, "scratch", 0, "x");
    assert_int_equal(0, stat("scratch", &scratch));
    map(journal, "scratch");
    remove_name(journal, "scratch");
    undo_close(journal);
    let_time_pass();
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
    undo_journal_t *journal = undo_open("log", since, &since, 0);
    log_error_t error = {0};

    (void) unused;
    put("mapped", "o");
    map(journal, "mapped");
    undo_close(journal);
    undo_note_alive("log");
    let_time_pass();
    put("mapped", "x");
    assert_true(undo_check_lost_job("log", since, &error));
    set_times("log/reprise-undo/alive", time(NULL) - 3600);
    assert_false(undo_check_lost_job("log", since, &error));
    assert_non_null(strstr(error.text, "/mapped"));
    undo_note_alive("log");
    assert_true(undo_roll_back_lost_job("log", since, &error));
    expect_text(find_kept("mapped"), "x");
}

static bool is_on_server;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
int statfs(const char *path, struct statfs *system)
{
    const int result = (int) syscall(SYS_statfs, path, system);

    system->f_type = is_on_server ? NFS_SUPER_MAGIC : system->f_type;
    return result;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
int fstatfs(int fd, struct statfs *system)
{
    (void) fd;
    return statfs(".", system);
}

/* As a worker does. A server may stamp the file as late as the close, and by a clock that is ahead
 * by `lead` seconds. */
static void write_watched(undo_journal_t *journal, const char *name, bool closes, int lead)
{
    const int fd = open(name, O_WRONLY);
    undo_file_t *file = keep(journal, name, 0, 1, UNDO_WRITES);
    undo_file_t *inode = keep_inode(journal, name);

    undo_watch(inode, fd);
    undo_begin_change(inode, (undo_change_t){UNDO_WRITES, 0, 1});
    assert_int_equal(1, write(fd, "!", 1));
    undo_end_change(file, 1);
    undo_end_change(inode, 1);
    if (0 != lead) {
        set_times(name, time(NULL) + lead);
    }
    if (closes) {
        undo_settle(inode, fd);
    }
    (void) close(fd);
}

static void edit_in_place(const char *name)
{
    let_time_pass();
    assert_int_equal(4, write_at(name, 0, 0, "them", 4));
    let_time_pass();
}

static void an_edit_between_two_writes_is_kept(void **unused)
{
    static const char *const names[] = {"plain", "edited", "before", "across"};
    undo_journal_t *journals[] = {open_journal(CHECKPOINT, 0), open_journal(CHECKPOINT, 1),
                                  open_journal(CHECKPOINT + 1, 0)};

    (void) unused;
    for (int name = 0; name < 4; name++) {
        put(names[name], "old!");
    }
    edit_in_place("before");
    for (int turn = 0; turn < 3; turn++) {
        for (int name = 0; name < 4; name++) {
            write_watched(journals[turn], names[name], true, 0);
        }
        if (turn < 2) {
            edit_in_place(0 == turn ? "edited" : "across");
        }
        undo_close(journals[turn]);
    }
    roll_back();
    expect_text(find_kept("edited"), "!hem");
    expect_text(find_kept("across"), "!hem");
    expect_text("before", "them");
    assert_null(find_kept("before"));
    assert_null(find_kept("plain"));
}

static void a_server_keeps_only_what_may_be_edited(void **unused)
{
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);

    (void) unused;
    is_on_server = true;
    put("edited", "old!");
    put("open", "old!");
    put("closed", "old!");
    write_watched(journal, "edited", true, 0);
    write_watched(journal, "open", false, 0);
    write_watched(journal, "closed", true, 5);
    edit_in_place("edited");
    write_watched(journal, "open", true, 0);
    write_watched(journal, "closed", true, 10);
    undo_close(journal);
    /* That makes its other time late too. */
    let_time_pass();
    assert_int_equal(0, chmod("closed", 0640));
    assert_true(undo_check("log", CHECKPOINT, &(log_error_t){0}));
    undo_note_alive("log");
    assert_true(
        undo_roll_back_lost_job("log", (undo_interval_t){CHECKPOINT, 0}, &(log_error_t){0}));
    expect_text(find_kept("edited"), "them");
    assert_non_null(find_kept("open"));
    assert_null(find_kept("closed"));
}

static void an_edit_on_a_server_is_kept_by_a_live_rollback(void **unused)
{
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);

    (void) unused;
    is_on_server = true;
    put("state", "old!");
    rewrite(journal, "state", 0, "ours");
    undo_close(journal);
    edit_in_place("state");
    roll_back();
    expect_text(find_kept("state"), "them");
}

static void an_edit_on_a_server_just_after_the_loss_is_kept(void **unused)
{
    const undo_interval_t since = {CHECKPOINT, 0};
    undo_journal_t *journal = undo_open("log", since, &since, 0);
    log_error_t error = {0};

    (void) unused;
    put("state", "old!");
    rewrite(journal, "state", 0, "ours");
    undo_close(journal);
    undo_note_alive("log");
    let_time_pass();
    put("state", "them");
    is_on_server = true;
    assert_true(undo_check_lost_job("log", since, &error));
    assert_true(undo_roll_back_lost_job("log", since, &error));
    is_on_server = false;
    expect_text("state", "old!");
    expect_text(find_kept("state"), "them");
}

static bool has_births(void)
{
    struct statx status = {0};
    return 0 == statx(AT_FDCWD, ".", 0, STATX_BTIME, &status) &&
           0 != (status.stx_mask & STATX_BTIME);
}

static void meddle_with_busy_file(bool is_mapped)
{
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);

    put("busy", "old!");
    rewrite(journal, "plain", 0, "ours");
    if (is_mapped) {
        map(journal, "busy");
    } else {
        write_text(journal, "busy", 0, "ours", false);
    }
    undo_close(journal);
    let_time_pass();

    put("busy", "longer");
    expect_foreign("/busy");
    put("busy", "cut");
    expect_foreign("/busy");
    put("busy", "them");
    if (has_births()) {
        put("edited", "them");
        assert_int_equal(0, renameat2(AT_FDCWD, "edited", AT_FDCWD, "busy", RENAME_EXCHANGE));
        expect_foreign("/busy");
        assert_int_equal(0, rename("edited", "busy"));
    }
    roll_back();
    expect_text("busy", "old!");
    expect_text(find_kept("busy"), "them");
    assert_null(find_kept("plain"));
}

static void an_edit_to_a_mapped_file_is_found_or_kept(void **unused)
{
    (void) unused;
    meddle_with_busy_file(true);
}

static void an_edit_after_an_unfinished_write_is_found_or_kept(void **unused)
{
    (void) unused;
    meddle_with_busy_file(false);
}

static void a_mapping_ends_when_every_rank_has_unmapped(void **unused)
{
    undo_journal_t *earlier = open_journal(CHECKPOINT, 0);
    undo_journal_t *later = open_journal(CHECKPOINT + 1, 0);
    undo_journal_t *other = open_journal(CHECKPOINT, 1);

    (void) unused;
    put("mapped", "old");
    map(earlier, "mapped");
    map(other, "mapped");
    let_time_pass();
    map(later, "mapped");
    unmap(later, "mapped");
    let_time_pass();
    put("mapped", "new");
    assert_true(undo_check("log", CHECKPOINT, &(log_error_t){0}));
    unmap(other, "mapped");
    assert_true(undo_check("log", CHECKPOINT, &(log_error_t){0}));
    let_time_pass();
    put("mapped", "not");
    expect_foreign("/mapped");
    undo_close(earlier);
    undo_close(later);
    undo_close(other);
}

static void a_write_ends_when_its_rank_has_recovered(void **unused)
{
    (void) unused;
    for (int incarnation = 0; incarnation < 2; incarnation++) {
        undo_journal_t *journal = open_journal(CHECKPOINT, 0);
        write_text(journal, "state", 0, "ours", 1 == incarnation);
        undo_close(journal);
        let_time_pass();
    }
    put("state", "them");
    expect_foreign("/state");
}

/* A move to another disk looks the same. */
static void an_old_file_in_the_place_of_ours_is_kept(void **unused)
{
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);

    (void) unused;
    put("mapped", "old");
    map(journal, "mapped");
    undo_close(journal);
    let_time_pass();
    put("backup", "older");
    set_times("backup", 1);
    assert_int_equal(0, rename("backup", "mapped"));
    roll_back();
    expect_text(find_kept("mapped"), "older");
}

/* One rank cuts the file short after another has extended it, and a third dies as it does so. */
static void sizes_from_several_ranks_are_ours(void **unused)
{
    undo_journal_t *journals[] = {open_journal(CHECKPOINT, 0), open_journal(CHECKPOINT, 1),
                                  open_journal(CHECKPOINT, 2)};

    (void) unused;
    put("mapped", "old");
    map(journals[0], "mapped");
    rewrite(journals[0], "mapped", 100, "far");
    undo_file_t *inode = keep_inode(journals[1], "mapped");
    undo_begin_change(inode, (undo_change_t){UNDO_TRUNCATES, 2, 0});
    undo_end_change(inode, truncate("mapped", 2));
    undo_begin_change(keep_inode(journals[2], "mapped"), (undo_change_t){UNDO_TRUNCATES, 200, 0});
    assert_true(undo_check("log", CHECKPOINT, &(log_error_t){0}));
    assert_int_equal(0, truncate("mapped", 200));
    roll_back();
    expect_text("mapped", "old");
    for (int rank = 0; rank < RANKS; rank++) {
        undo_close(journals[rank]);
    }
}

static void only_what_changed_in_a_large_mapping_is_kept(void **unused)
{
    enum { LAST = 17 << 20 };

    (void) unused;
    assert_int_equal(3, write_at("large", 0, LAST, "old", 3));
    for (int round = 0; round < 2; round++) {
        undo_journal_t *journal = open_journal(CHECKPOINT, 0);
        map(journal, "large");
        undo_close(journal);
        assert_int_equal(3, write_at("large", 0, LAST, 0 == round ? "old" : "new", 3));
        roll_back();
    }
    assert_int_equal(LAST + 3, status_of(find_kept("large")).st_size);
    assert_in_range(status_of(find_kept("large")).st_blocks * 512, 0, 4 << 20);
}

/* The job knows the file as `work/data`, and not as `other`. Returns its journal. */
static undo_journal_t *link_elsewhere(void)
{
    assert_int_equal(0, mkdir("work", 0700));
    put("work/data", "old");
    set_times("work/data", 1);
    assert_int_equal(0, link("work/data", "other"));
    return open_journal(CHECKPOINT, 0);
}

/* A path that cannot be linked stands for a journal on another file system. */
static void remove_work(undo_journal_t *journal, const char *held_path)
{
    const struct stat status = status_of("work/data");
    undo_file_t *inode = keep_inode(journal, "work/data");

    (void) keep(journal, "work/data", 0, INT64_MAX, UNDO_REWRITES);
    if (NULL != held_path) {
        undo_hold(inode, held_path, &status);
    }
    undo_note_unlinked(inode);
    remove_name(journal, "work/data");
    undo_end_change(keep(journal, "work", 0, 0, UNDO_REWRITES), 0);
    assert_int_equal(0, rmdir("work"));
    undo_close(journal);
}

static void expect_very_file(void)
{
    roll_back();
    expect_text("other", "old");
    assert_int_equal(status_of("other").st_ino, status_of("work/data").st_ino);
    assert_int_equal(2, status_of("other").st_nlink);
}

static void a_removed_file_goes_back_under_its_other_links(void **unused)
{
    undo_journal_t *journal = link_elsewhere();

    (void) unused;
    rewrite(journal, "work/data", 0, "ours");
    undo_close(journal);
    remove_work(open_journal(CHECKPOINT + 1, 0), "work/data");
    undo_merge("log", &(undo_needs_t){{CHECKPOINT, CHECKPOINT + 2}, 2, 1});
    assert_int_equal(1, count_journals());
    expect_very_file();
}

static void an_edit_under_its_other_link_is_found(void **unused)
{
    undo_journal_t *journal = link_elsewhere();

    (void) unused;
    rewrite(journal, "work/data", 0, "ours");
    remove_work(journal, "work/data");
    let_time_pass();
    put("other", "them");
    expect_foreign("/work/data");
    assert_true(undo_roll_back("log", CHECKPOINT, false, &(log_error_t){0}));
    expect_text(find_kept("work/data.reprise-unlinked"), "them");
}

static void a_file_goes_back_into_a_removed_directory(void **unused)
{
    undo_journal_t *journal = link_elsewhere();

    (void) unused;
    rewrite(journal, "work/data", 0, "ours");
    undo_end_change(keep(journal, "work/data", 0, INT64_MAX, UNDO_REWRITES), 0);
    undo_file_t *moved = keep(journal, "moved", 0, INT64_MAX, UNDO_REWRITES);
    undo_end_change(moved, rename("work/data", "moved"));
    undo_file_t *directory = keep(journal, "work", 0, 0, UNDO_REWRITES);
    undo_end_change(directory, rmdir("work"));
    undo_close(journal);
    expect_very_file();
}

static void writes_that_are_out_of_reach_stop_a_rollback(void **unused)
{
    undo_journal_t *journal = link_elsewhere();

    (void) unused;
    rewrite(journal, "work/data", 0, "ours");
    remove_work(journal, NULL);
    expect_foreign("/work/data, which it has removed");
}

static void so_do_those_whose_activity_is_lost(void **unused)
{
    undo_journal_t *journal = link_elsewhere();

    (void) unused;
    undo_end_change(keep(journal, "work/data", 0, 4, UNDO_WRITES), 4);
    put("work/data", "ours");
    remove_work(journal, "nowhere");
    expect_foreign("/work/data, which it has removed");
}

static void a_linked_file_that_was_only_removed_goes_back(void **unused)
{
    (void) unused;
    remove_work(link_elsewhere(), "nowhere");
    roll_back();
    expect_text("work/data", "old");
    expect_text("other", "old");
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
    undo_journal_t *journal = open_journal(CHECKPOINT, 0);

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
        undo_journal_t *journal = open_journal(CHECKPOINT, 0);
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

static bool is_inside(const char *name, const void *unused)
{
    (void) unused;
    return 0 != strcmp(name, ".") && 0 != strcmp(name, "..");
}

static int remove_files(void **unused)
{
    (void) unused;
    is_on_server = false;
    reprise_remove_matching(home, is_inside, NULL);
    return 0;
}

#define TEST(name) cmocka_unit_test_teardown(name, remove_files)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_changes_go_back_again_and_again),
        TEST(a_lost_job_goes_back_to_either_saved_checkpoint),
        TEST(someone_elses_change_is_found),
        TEST(an_inode_that_is_used_again_is_not_ours),
        TEST(a_mapping_ends_with_its_job),
        TEST(an_edit_between_two_writes_is_kept),
        TEST(a_server_keeps_only_what_may_be_edited),
        TEST(an_edit_on_a_server_is_kept_by_a_live_rollback),
        TEST(an_edit_on_a_server_just_after_the_loss_is_kept),
        TEST(an_edit_to_a_mapped_file_is_found_or_kept),
        TEST(an_edit_after_an_unfinished_write_is_found_or_kept),
        TEST(a_mapping_ends_when_every_rank_has_unmapped),
        TEST(a_write_ends_when_its_rank_has_recovered),
        TEST(an_old_file_in_the_place_of_ours_is_kept),
        TEST(sizes_from_several_ranks_are_ours),
        TEST(only_what_changed_in_a_large_mapping_is_kept),
        TEST(a_removed_file_goes_back_under_its_other_links),
        TEST(an_edit_under_its_other_link_is_found),
        TEST(a_file_goes_back_into_a_removed_directory),
        TEST(writes_that_are_out_of_reach_stop_a_rollback),
        TEST(so_do_those_whose_activity_is_lost),
        TEST(a_linked_file_that_was_only_removed_goes_back),
        TEST(the_last_name_of_a_file_goes_back_with_the_others),
        TEST(hard_links_go_back_as_one_file),
    };
    char scratch[] = "undo.XXXXXX";

    if (NULL == mkdtemp(scratch) || 0 != chdir(scratch) || NULL == getcwd(home, sizeof home)) {
        return 1;
    }
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    (void) reprise_remove_tree(home);
    return failures;
}
