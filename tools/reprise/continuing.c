/* Decides where a job goes on from. Each rank does so by itself, from files that do not change
 * until all have. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/log/checkpoint.h"
#include "lib/log/info.h"
#include "lib/supervisor/process.h"
#include "lib/undo/undo.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/keepers.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/logging.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/restore.h"

static bool has_directory(int rank)
{
    char *path = log_rank_path(logging_directory, rank);
    const bool is_there = 0 == access(path, F_OK);

    free(path);
    return is_there;
}

static unsigned newest_checkpoint_of(int rank)
{
    return (unsigned) checkpoint_newest(
        (checkpoint_series_t){logging_directory, rank, CHECKPOINT_MEMORY});
}

/* Whether the program has finished a checkpoint of its own since that one. With a directory on each
 * host, rank 0's may be elsewhere. */
static bool has_program_checkpoint_after(unsigned number)
{
    const unsigned newest = newest_checkpoint_of(has_directory(0) ? 0 : launched_rank());

    for (int rank = 1; newest == number + 1 && has_directory(0) && has_directory(rank); rank++) {
        if (newest_checkpoint_of(rank) < newest) {
            return false;
        }
    }
    return newest > number;
}

/* The caller frees it. */
static char *quote_arguments(log_text_t arguments)
{
    char *text = NULL;
    size_t length = 0;
    FILE *line = must_have(open_memstream(&text, &length));

    for (size_t at = 0; at < arguments.length; at += strlen(arguments.bytes + at) + 1) {
        process_quote(line, arguments.bytes + at);
    }
    text = must_have(0 == fclose(line) ? text : NULL);
    memmove(text, text + 1, length);
    return text;
}

/* A job that has saved nothing is known only by its program's arguments. Those lack a prefix such
 * as `env`, and have a script's interpreter. */
static bool may_come_from(const char *arguments, const char *command)
{
    return reprise_ends_with(command, arguments) || reprise_ends_with(arguments, command);
}

static _Noreturn void refuse_finished(const char *difference)
{
    die("%s holds a finished job %s. Choose another directory with -d, or start this job there "
        "with `reprise protect --force` and no --resume.",
        logging_directory, difference);
}

/* Each rank knows only its own command, so they could not agree to start another job instead. */
static void require_same_job(void)
{
    const int rank = launched_rank();
    char *command = saved_rank_command_read(logging_directory, rank);
    bool is_same = NULL == command || 0 == strcmp(command, protected_command);
    log_info_t info;

    if (log_info_read(&info, logging_directory, rank, &(log_error_t){0}) ||
        log_info_read(&info, logging_directory, 0, &(log_error_t){0})) {
        const int size = launched_size();
        if (0 != size && size != info.size) {
            refuse_finished(log_format("of %d rank%s, but this one has %d", info.size,
                                       1 == info.size ? "" : "s", size));
        }
        if (NULL == command) {
            command = quote_arguments(info.texts[LOG_TEXT_ARGUMENTS]);
            is_same = may_come_from(command, protected_command);
        }
        log_info_close(&info);
    }
    if (!is_same) {
        refuse_finished(
            log_format("whose command was `%s`, and this is `%s`", command, protected_command));
    }
    free(command);
}

/* The launch that finished may have been killed as it tidied up. */
static _Noreturn void leave_finished(const saved_index_t *index)
{
    if (0 == launched_rank()) {
        note("the job in %s has finished, so there is nothing to resume.", logging_directory);
        if ((index->count > 0 || index->has_finished) &&
            saved_note_job_finished(logging_directory)) {
            undo_discard_all(logging_directory, true);
        }
    }
    exit(EXIT_SUCCESS);
}

static void take_files_back(const char *directory, const char *earlier_command)
{
    const char *command = protected_command;
    const bool is_forced = parameter_is_true("vprotocol_pessimist_force");
    log_error_t error;

    if (0 != strcmp(command, earlier_command)) {
        /* The new job would not write another job's results again. */
        if (is_forced) {
            return;
        }
        die("%s holds a job whose command was `%s`, and this is `%s`. Give the same command, or "
            "another directory with -d, or overwrite it with --force.",
            directory, earlier_command, command);
    }
    if (!undo_check_lost_job(directory, (undo_interval_t){0}, &error) && !is_forced) {
        die("the job has no saved checkpoint and must start again, but %s Nothing has been "
            "changed. With --force it would go on.",
            error.text);
    }
    note("%s has no saved checkpoint, so the job starts from its beginning.", directory);
    if (!undo_roll_back_lost_job(directory, (undo_interval_t){0}, &error)) {
        die("%s", error.text);
    }
}

static void require_written(int cause)
{
    if (0 != cause) {
        die("cannot write in %s: %s. Choose another directory with -d.", logging_directory,
            strerror(cause));
    }
}

/* Only a launch with --resume saves its command, and only such a launch's journals reach back to
 * MPI_Init. */
static void start_over(const char *directory)
{
    char *earlier_command = saved_command_read(directory);
    char *own_command = saved_rank_command_read(directory, launched_rank());
    log_info_t info;

    if (keeper_answers(directory, 0)) {
        die("the job in %s is still running. End it first.", directory);
    }
    if (NULL != earlier_command) {
        take_files_back(directory, NULL != own_command ? own_command : earlier_command);
    } else if (log_info_read_any(&info, directory, &(log_error_t){0})) {
        if (!parameter_is_true("vprotocol_pessimist_force")) {
            die("%s holds a job that has no saved checkpoint, and whose files cannot go back to "
                "its start, as it was launched without --resume. Put them back yourself, and "
                "start again with --force.",
                directory);
        }
        log_info_close(&info);
    }
    free(own_command);
    free(earlier_command);
    undo_discard_all(directory, false);
    saved_delete(directory);
    require_written(saved_command_write(directory, protected_command));
}

static void start_from_beginning(void)
{
    log_act_once(logging_directory, start_over);
    require_written(
        saved_rank_command_write(logging_directory, launched_rank(), protected_command));
    parameter_set("vprotocol_pessimist_may_resume", "1");
}

bool continue_saved_job(bool may_start)
{
    saved_index_t index;
    log_error_t error;
    int claim = -1;

    log_directory_create(logging_directory);
    if (!log_claim(logging_directory, &claim, &error) ||
        !saved_index_read(logging_directory, &index, &error)) {
        die("%s", error.text);
    }
    if (index.is_recording) {
        if (!may_start || !parameter_is_true("vprotocol_pessimist_force")) {
            die("%s holds a recording, whose checkpoints serve only `reprise replay`. Choose "
                "another directory with -d, or overwrite it with --force.",
                logging_directory);
        }
        index = (saved_index_t){0};
    }
    const bool has_own_checkpoint = has_program_checkpoint_after(
        0 == index.count ? 0 : index.checkpoints[0].program_checkpoint);
    /* A program with checkpoints of its own may be resumed for a longer run. */
    if ((may_start || !has_own_checkpoint) && saved_job_has_finished(logging_directory)) {
        require_same_job();
        leave_finished(&index);
    }
    if (index.count > 0 && !has_own_checkpoint) {
        restore_rank(logging_directory, index, claim,
                     parameter_is_true("vprotocol_pessimist_force"));
    }
    char *command = saved_command_read(logging_directory);
    const bool starts_over = !has_own_checkpoint && (may_start || NULL != command);
    if (starts_over) {
        start_from_beginning();
    }
    free(command);
    return !starts_over;
}
