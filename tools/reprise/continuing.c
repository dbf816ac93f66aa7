/* Decides where a job goes on from. Each rank does so by itself, from files that do not change
 * until all have. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/log/checkpoint.h"
#include "lib/log/info.h"
#include "lib/undo/undo.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/keepers.h"
#include "tools/reprise/logging.h"
#include "tools/reprise/parameters.h"
#include "tools/reprise/restore.h"

static int own_rank(void)
{
    const char *rank = getenv("PMIX_RANK");
    return NULL == rank ? 0 : (int) strtol(rank, NULL, 10);
}

/* With a directory on each host, rank 0's may be elsewhere. */
static unsigned newest_program_checkpoint(void)
{
    char *first = log_rank_path(logging_directory, 0);
    const int rank = 0 == access(first, F_OK) ? 0 : own_rank();

    free(first);
    return (unsigned) checkpoint_newest(
        (checkpoint_series_t){logging_directory, rank, CHECKPOINT_MEMORY});
}

static _Noreturn void leave_finished(void)
{
    if (0 == own_rank()) {
        note("the job in %s has finished, so there is nothing to resume.", logging_directory);
    }
    exit(EXIT_SUCCESS);
}

static void take_files_back(const char *directory, const char *earlier_command)
{
    const char *command = getenv(SAVED_COMMAND_VARIABLE);
    const bool is_forced = parameter_is_true("vprotocol_pessimist_force");
    log_error_t error;

    if (!is_forced && 0 != strcmp(command, earlier_command)) {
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

/* A launch with --resume leaves its command, which says that its journals reach back to MPI_Init.
 */
static void start_over(const char *directory)
{
    char *earlier_command = saved_command_read(directory);

    if (keeper_answers(directory, 0)) {
        die("the job in %s is still running. End it first.", directory);
    }
    if (NULL != earlier_command) {
        take_files_back(directory, earlier_command);
    }
    free(earlier_command);
    undo_discard_all(directory, false);
    saved_delete_images(directory);
    const int cause = saved_command_write(directory, getenv(SAVED_COMMAND_VARIABLE));
    if (0 != cause) {
        die("cannot write in %s: %s. Choose another directory with -d.", directory,
            strerror(cause));
    }
}

static void prepare_to_start_over(void)
{
    log_error_t error;
    int claim = -1;

    log_directory_create(logging_directory);
    if (!log_claim(logging_directory, &claim, &error)) {
        die("%s", error.text);
    }
    log_act_once(logging_directory, start_over);
}

bool continue_saved_job(bool may_start)
{
    const unsigned program_checkpoint = newest_program_checkpoint();
    saved_index_t index;
    log_error_t error;

    if (!saved_index_read(logging_directory, &index, &error)) {
        die("%s", error.text);
    }
    /* A program with checkpoints of its own may be resumed for a longer run. */
    const bool may_repeat = !may_start && (0 != program_checkpoint || 0 == index.size);
    if (!may_repeat && saved_job_has_finished(logging_directory)) {
        leave_finished();
    }
    if (index.count > 0 && index.checkpoints[0].program_checkpoint >= program_checkpoint) {
        restore_rank(logging_directory, index, parameter_is_true("vprotocol_pessimist_force"));
    }
    char *command = saved_command_read(logging_directory);
    const bool starts_over = 0 == program_checkpoint && (may_start || NULL != command);
    if (starts_over) {
        prepare_to_start_over();
        parameter_set("vprotocol_pessimist_may_resume", "1");
    }
    free(command);
    return !starts_over;
}
