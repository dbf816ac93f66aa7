/* A log directory as a whole: a user's files in it are safe, and the loss of ours shows. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/proc_stat.h"
#include "lib/base/tree.h"
#include "lib/log/checkpoint.h"
#include "lib/log/ends.h"
#include "lib/log/event_log.h"
#include "lib/log/message_log.h"
#include "lib/log/ownership.h"
#include "lib/log/replayed.h"
#include "lib/log/saved.h"

#define USER_TEXT "my results"

enum { REFUSED = 7 };

static char scratch[] = "/tmp/reprise-directory.XXXXXX";
static const log_place_t place = {.directory = "log", .job = 42};
static const checkpoint_series_t series = {"log", 0, CHECKPOINT_MEMORY};

static int clear(void **state)
{
    (void) state;
    (void) reprise_remove_tree("log");
    return 0;
}

static void plant(const char *path)
{
    char *parent = log_format("%.*s", (int) (strrchr(path, '/') - path), path);
    log_directory_create(parent);
    free(parent);
    assert_int_equal(0, log_replace_bytes(path, USER_TEXT, sizeof USER_TEXT));
}

static void expect_planted(const char *path)
{
    log_mapping_t file;
    log_error_t error;
    assert_true(log_file_map(path, &file, &error));
    assert_string_equal(USER_TEXT, (const char *) file.bytes);
    log_file_unmap(&file);
}

/* Two segments of calls, and one long message. */
static void record(uint32_t flags)
{
    static event_writer_t calls;
    static const char payload[2 * MESSAGE_LONGEST_INLINE];
    message_writer_t messages;

    log_info_write(&(log_info_t){.place = place, .size = 2, .flags = flags});
    event_writer_init(&calls, &place, LOG_CALLS);
    for (int segment = 0; segment < 2; segment++) {
        event_writer_append(&calls, (event_t){.kind = EVENT_SEND, .peer = 1});
        event_writer_finish(&calls);
    }
    free(calls.segments.stream.directory);

    message_writer_init(&messages, &place, 1);
    message_writer_append(&messages, &(log_message_t){.data = payload, .length = sizeof payload});
    message_writer_finish(&messages);
    free(messages.segments.stream.directory);
    log_ends_write(&place);
}

static void exit_refused(const char *text)
{
    _exit(NULL != strstr(text, "is not part of a recording") ? REFUSED : EXIT_FAILURE);
}

static void expect_refusal_to_record(void)
{
    int status = 0;
    const pid_t child = fork();
    if (0 == child) {
        log_on_write_failure = exit_refused;
        record(0);
        _exit(EXIT_SUCCESS);
    }
    assert_int_equal(child, waitpid(child, &status, 0));
    assert_int_equal(REFUSED, WEXITSTATUS(status));
}

static void expect_kept_and_refused(const char *path)
{
    plant(path);
    assert_false(log_delete_rank("log", 0));
    expect_refusal_to_record();
    expect_planted(path);
    clear(NULL);
}

static void keeps_a_file_of_any_name(void **state)
{
    (void) state;
    for (log_name_t name = 0; name < LOG_NAME_COUNT; name++) {
        char *path = log_numbered_path("log", 0, name, 1);
        expect_kept_and_refused(path);
        free(path);
    }
    expect_kept_and_refused("log/rank-0/info.new");
    expect_kept_and_refused("log/rank-0/calls/0000000000000000");
    expect_kept_and_refused("log/rank-0/to-1/0000000000000000.data");
}

static void keeps_files_that_came_later(void **state)
{
    static const char *const paths[] = {"log/rank-0/checkpoint-1", "log/rank-0/checkpoint-2.new",
                                        "log/rank-0/failures",     "log/rank-0/pid",
                                        "log/rank-0/undo/notes",   "log/rank-0/calls/notes"};
    enum { COUNT = sizeof paths / sizeof *paths };

    (void) state;
    record(0);
    for (int i = 0; i < COUNT; i++) {
        plant(paths[i]);
    }
    assert_int_equal(EEXIST, checkpoint_write(series, &(checkpoint_t){.number = 1}));
    assert_int_equal(EEXIST, checkpoint_write(series, &(checkpoint_t){.number = 2}));
    checkpoint_delete(series, 1);
    assert_true(log_delete_rank("log", 0));
    for (int i = 0; i < COUNT; i++) {
        expect_planted(paths[i]);
    }
    assert_int_equal(-1, access("log/rank-0/to-1", F_OK));
}

static void deletes_what_a_kill_left(void **state)
{
    static const char *const paths[] = {"log/rank-0/keeper", "log/rank-0/pid.new",
                                        "log/rank-0/spare-3", "log/rank-0/undo/0/1"};

    (void) state;
    record(LOG_IS_RECOVERABLE);
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        plant(paths[i]);
    }
    assert_int_equal(0, log_replace_bytes("log/rank-0/checkpoint-1.new", "", 0));
    assert_true(log_delete_rank("log", 0));
    assert_int_equal(0, rmdir("log"));
}

/* A negative size deletes the file. */
static void expect_loss_shows(const char *path, off_t size, const char *words)
{
    log_info_t info = {.place = place, .ending = LOG_ENDED_EXITED};
    log_error_t error = {0};

    record(0);
    assert_true(log_check_finished(&info, &error));
    assert_int_equal(0, size < 0 ? reprise_remove_tree(path) : truncate(path, size));
    assert_false(log_check_finished(&info, &error));
    assert_int_equal(LOG_DAMAGED, error.status);
    assert_non_null(strstr(error.text, path));
    assert_non_null(strstr(error.text, words));

    info.ending = LOG_ENDED_UNKNOWN;
    assert_true(log_check_finished(&info, &error));
    clear(NULL);
}

static void finds_lost_ends(void **state)
{
    (void) state;
    expect_loss_shows("log/rank-0/calls/0000000000000001", 65, "cut short");
    expect_loss_shows("log/rank-0/calls/0000000000000001", 0, "cut short");
    expect_loss_shows("log/rank-0/to-1/0000000000000000.data", 100, "cut short");
    expect_loss_shows("log/rank-0/calls/0000000000000001", -1, "missing");
    expect_loss_shows("log/rank-0/to-1", -1, "missing");
    expect_loss_shows("log/rank-0/ends", 32, "checksum");
}

static void accepts_the_empty_segment_of_a_survived_kill(void **state)
{
    const log_info_t info = {
        .place = place, .flags = LOG_IS_RECOVERABLE, .ending = LOG_ENDED_EXITED};
    log_error_t error;

    (void) state;
    record(LOG_IS_RECOVERABLE);
    assert_int_equal(0, log_replace_bytes("log/rank-0/to-1/0000000000000001", "", 0));
    log_ends_write(&place);
    assert_true(log_check_finished(&info, &error));
}

static void replay(int checkpoint, int count, bool finishes)
{
    static const char payload[2 * MESSAGE_LONGEST_INLINE];
    message_writer_t writer;

    replayed_begin(&writer, &place, 1, checkpoint);
    for (int tag = 0; tag < count; tag++) {
        message_writer_append(
            &writer, &(log_message_t){.tag = tag, .data = payload, .length = sizeof payload});
    }
    if (finishes) {
        replayed_finish(&writer);
    }
    message_writer_move(&writer, 0);
    free(writer.segments.stream.directory);
}

static int count_replayed(int checkpoint)
{
    message_reader_t reader;
    int count = 0;

    assert_int_equal(REPLAYED_OPEN, replayed_open(&reader, &place, 1, checkpoint));
    for (log_message_t message; message_reader_next(&reader, &message); count++) {
        assert_int_equal(count, message.tag);
    }
    assert_int_equal(LOG_OK, reader.segments.error.status);
    message_reader_close(&reader);
    return count;
}

static size_t count_sets(void)
{
    glob_t found;

    assert_int_equal(0, glob("log/rank-0/replayed-to-1/*0000000000", 0, NULL, &found));
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void an_interrupted_replay_costs_no_added_payloads(void **state)
{
    message_reader_t reader;

    (void) state;
    assert_int_equal(REPLAYED_NONE, replayed_open(&reader, &place, 1, 0));
    replay(0, 50, true);
    assert_int_equal(REPLAYED_FROM_ELSEWHERE, replayed_open(&reader, &place, 1, 2));
    replay(2, 30, false);
    for (int count = 0; count < 25; count += 6) {
        replay(0, count, false);
        replay(2, count, false);
        assert_int_equal(50, count_replayed(0));
        assert_int_equal(30, count_replayed(2));
        assert_int_equal(4, count_sets());
    }
    replay(2, 40, false);
    assert_int_equal(40, count_replayed(2));
    replay(2, 45, true);
    assert_int_equal(45, count_replayed(2));
    assert_int_equal(1, count_sets());

    log_file_write("log/rank-0/replayed-to-1/00000d0000000000", "?", 1, sizeof(segment_header_t));
    assert_int_equal(REPLAYED_OPEN, replayed_open(&reader, &place, 1, 2));
    assert_int_equal(LOG_DAMAGED, reader.segments.error.status);
    message_reader_close(&reader);
    replay(2, 5, false);
    assert_int_equal(5, count_replayed(2));
}

static void plant_proof(const char *directory)
{
    (void) directory;
    plant("log/acted");
}

static void die(const char *directory)
{
    (void) directory;
    _exit(0);
}

/* Each launch is process 1 of a container. Returns false if this user can have none. */
static bool launch_in_container(void (*act)(const char *directory))
{
    enum { TICK_US = 10000, PATIENCE_SECONDS = 10 };
    const unsigned long started = reprise_stat_field(STAT_START_TIME);
    int status = 0;

    (void) usleep(2 * TICK_US);
    if (0 == fork()) {
        /* An emulator gives a fork its parent's start time. */
        if (started == reprise_stat_field(STAT_START_TIME) ||
            (0 != unshare(CLONE_NEWPID) && 0 != unshare(CLONE_NEWUSER | CLONE_NEWPID))) {
            _exit(REFUSED);
        }
        if (0 == fork()) {
            (void) prctl(PR_SET_PDEATHSIG, SIGKILL);
            log_act_once("log", act);
            _exit(0);
        }
        (void) alarm(PATIENCE_SECONDS);
        _exit(wait(NULL) < 0);
    }
    assert_true(wait(&status) > 0 && WIFEXITED(status));
    return REFUSED != WEXITSTATUS(status);
}

static void each_launch_acts_whatever_the_last_one_left(void **state)
{
    (void) state;
    if (!launch_in_container(die)) {
        skip();
    }
    for (int launch = 0; launch < 2; launch++) {
        assert_true(launch_in_container(plant_proof));
        assert_int_equal(0, unlink("log/acted"));
    }
}

static uint64_t launch_id_with(const char *ranks_here, const char *server)
{
    assert_int_equal(0, setenv("PMIX_NAMESPACE", "prterun-container-1@1", 1) |
                            setenv("OMPI_COMM_WORLD_SIZE", "4", 1) |
                            setenv("OMPI_COMM_WORLD_LOCAL_SIZE", ranks_here, 1) |
                            setenv("PMIX_SERVER_URI2", server, 1));
    const uint64_t id = log_launch_id();
    assert_int_equal(0, unsetenv("PMIX_NAMESPACE"));
    return id;
}

static void servers_tell_launches_apart_but_not_hosts(void **state)
{
    (void) state;
    assert_int_not_equal(launch_id_with("4", "one"), launch_id_with("4", "other"));
    assert_int_equal(launch_id_with("3", "one"), launch_id_with("1", "other"));
}

static void a_launch_takes_over_from_a_dead_one_with_its_id(void **state)
{
    static const struct timespec long_ago[2] = {{1, 0}, {1, 0}};

    (void) state;
    char *mark = log_format(SAVED_DIRECTORY "/launch-%016" PRIx64, "log", launch_id_with("1", ""));
    assert_int_equal(0, setenv("PMIX_NAMESPACE", "prterun-container-1@1", 1));
    if (0 == fork()) {
        log_act_once("log", die);
    }
    assert_true(wait(NULL) > 0);
    assert_int_equal(0, utimensat(AT_FDCWD, mark, long_ago, 0));
    (void) alarm(60);
    log_act_once("log", plant_proof);
    (void) alarm(0);
    assert_int_equal(0, unlink("log/acted") | unsetenv("PMIX_NAMESPACE"));
    free(mark);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(keeps_a_file_of_any_name, clear),
        cmocka_unit_test_teardown(keeps_files_that_came_later, clear),
        cmocka_unit_test_teardown(deletes_what_a_kill_left, clear),
        cmocka_unit_test_teardown(finds_lost_ends, clear),
        cmocka_unit_test_teardown(accepts_the_empty_segment_of_a_survived_kill, clear),
        cmocka_unit_test_teardown(an_interrupted_replay_costs_no_added_payloads, clear),
        cmocka_unit_test_teardown(each_launch_acts_whatever_the_last_one_left, clear),
        cmocka_unit_test(servers_tell_launches_apart_but_not_hosts),
        cmocka_unit_test_teardown(a_launch_takes_over_from_a_dead_one_with_its_id, clear),
    };
    if (NULL == mkdtemp(scratch) || 0 != chdir(scratch)) {
        return EXIT_FAILURE;
    }
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return 0 == rmdir(scratch) ? failures : EXIT_FAILURE;
}
