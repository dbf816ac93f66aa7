#include "tools/reprise/restore.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/log/checkpoint.h"
#include "lib/undo/undo.h"
#include "tools/reprise/envoy.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/keepers.h"
#include "tools/reprise/logging.h"

/* The worst of the ranks' verdicts is the job's. */
typedef enum { SOUND, DAMAGED, REFUSED } verdict_t;

typedef struct {
    const char *directory;
    char *images;
    saved_index_t index;
    bool is_forced;
    envoy_t envoy;
    int claim;
    saved_label_t label; /* of the chosen checkpoint */
    char objection[4096];
} restoration_t;

__attribute__((format(printf, 3, 4))) static verdict_t object(restoration_t *job, verdict_t verdict,
                                                              const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void) vsnprintf(job->objection, sizeof job->objection, format, arguments);
    va_end(arguments);
    return verdict;
}

/* The first rank with the worst verdict says why. A refusal ends the launch. */
static verdict_t agree(const restoration_t *job, verdict_t own)
{
    uint8_t *all = envoy_gather(&job->envoy, &(uint8_t){own}, 1);
    int worst = 0;

    for (int rank = 0; rank < job->envoy.place.size; rank++) {
        worst = all[rank] > all[worst] ? rank : worst;
    }
    const verdict_t verdict = (verdict_t) all[worst];
    free(all);
    if (SOUND != verdict && worst == job->envoy.place.rank) {
        note("%s", job->objection);
    }
    /* The launcher would end that rank before it had spoken. */
    if (REFUSED == verdict) {
        free(envoy_gather(&job->envoy, &(uint8_t){0}, 1));
        exit(EXIT_FAILURE);
    }
    return verdict;
}

/* Frees the path. */
static verdict_t judge_privacy(restoration_t *job, char *path)
{
    struct stat status;
    const bool is_private =
        0 != stat(path, &status) ||
        (geteuid() == status.st_uid && 0 == (status.st_mode & (S_IWGRP | S_IWOTH)));
    const verdict_t verdict =
        is_private ? SOUND
                   : object(job, REFUSED,
                            "another user could have written to %s. Resume only your own jobs. If "
                            "you trust this one, run `chmod -R go-w` on it.",
                            path);
    free(path);
    return verdict;
}

static verdict_t judge_launch(restoration_t *job)
{
    const int size = (int) job->index.size;

    if (size != job->envoy.place.size) {
        return object(job, REFUSED,
                      "%s is from a job of %d rank%s, but this one has %d. Use mpirun -n %d.",
                      job->directory, size, 1 == size ? "" : "s", job->envoy.place.size, size);
    }
    if (SOUND != judge_privacy(job, log_format(SAVED_DIRECTORY, job->directory)) ||
        SOUND != judge_privacy(job, log_format(UNDO_DIRECTORY, job->directory))) {
        return REFUSED;
    }
    if (keeper_answers(job->directory, job->envoy.place.rank)) {
        return object(job, REFUSED, "rank %d of the job in %s is still running. End it first.",
                      job->envoy.place.rank, job->directory);
    }
    return SOUND;
}

/* A label keeps only as much of a text as fits its `room`. */
static bool begins(const char *whole, const char *cut, size_t room)
{
    return 0 == strncmp(whole, cut, room - 1);
}

static verdict_t judge_label(restoration_t *job, const saved_label_t *label, unsigned number)
{
    const char *command = protected_command;

    if (label->job != job->index.job || (int) label->rank != job->envoy.place.rank) {
        return object(job, DAMAGED,
                      "checkpoint %u is passed over, as the image in %s is another rank's or "
                      "another job's.",
                      number, job->images);
    }
    if (!begins(job->directory, label->directory, sizeof label->directory)) {
        return object(job, REFUSED,
                      "the job was saved in %s, and can go on only there. Move %s back.",
                      label->directory, job->directory);
    }
    if (!job->is_forced && '\0' != *label->command &&
        !begins(command, label->command, sizeof label->command)) {
        return object(job, REFUSED,
                      "%s holds a job whose command was `%s`, and this is `%s`. Give the same "
                      "command, or another directory with -d. --force resumes the saved job all "
                      "the same.",
                      job->directory, label->command, command);
    }
    if (!job->is_forced && '\0' != *label->loss) {
        return object(job, REFUSED,
                      "rank %u's image of checkpoint %u cannot hold %s. --force resumes the job "
                      "without that.",
                      label->rank, number, label->loss);
    }
    return SOUND;
}

static verdict_t object_to_image(restoration_t *job, unsigned number, const image_error_t *error)
{
    return IMAGE_DAMAGED == error->fault
               ? object(job, DAMAGED, "checkpoint %u is passed over. %s", number, error->text)
               : object(job, REFUSED, "cannot resume from checkpoint %u. %s", number, error->text);
}

static verdict_t judge_image(restoration_t *job, unsigned number)
{
    image_label_t bytes = {0};
    image_error_t error;

    if (!image_read_label(job->images, number, &bytes, &error)) {
        return object_to_image(job, number, &error);
    }
    memcpy(&job->label, bytes.bytes, sizeof job->label);
    const verdict_t verdict = judge_label(job, &job->label, number);
    if (SOUND == verdict && !image_check(job->images, number, job->envoy.progress, &error)) {
        return object_to_image(job, number, &error);
    }
    return verdict;
}

/* Drops from the index the checkpoints that are damaged. */
static void choose_checkpoint(restoration_t *job)
{
    saved_index_t *index = &job->index;

    while (index->count > 0 &&
           SOUND != agree(job, judge_image(job, index->checkpoints[0].number))) {
        memmove(index->checkpoints, index->checkpoints + 1,
                --index->count * sizeof *index->checkpoints);
    }
    if (0 == index->count) {
        (void) agree(job, object(job, REFUSED,
                                 "no checkpoint in %s is whole on all ranks. Restore it from a "
                                 "copy, or start again with `reprise protect --force`.",
                                 job->directory));
    }
}

static verdict_t judge_placement(restoration_t *job)
{
    const launch_place_t place = job->envoy.place;
    const char *former = job->label.sharing_host;
    char host[HOST_NAME_MAX + 1] = "";
    verdict_t verdict = SOUND;

    (void) gethostname(host, sizeof host);
    const uint64_t own[2] = {XXH3_64bits(former, strnlen(former, sizeof job->label.sharing_host)),
                             XXH3_64bits(host, strlen(host))};
    uint64_t(*all)[2] = envoy_gather(&job->envoy, own, sizeof own);
    for (int rank = place.size - 1; rank >= 0 && '\0' != *former && !job->is_forced; rank--) {
        if (own[0] == all[rank][0] && own[1] != all[rank][1]) {
            verdict = object(job, REFUSED,
                             "ranks %d and %d had shared windows or mappings on one host, and are "
                             "now on two. Place them together again. If they share nothing with "
                             "each other, use --force.",
                             place.rank, rank);
        }
    }
    free(all);
    return verdict;
}

static verdict_t judge_open_files(restoration_t *job)
{
    log_error_t error;

    return undo_check_open_files(job->directory, job->index.checkpoints[0].number,
                                 job->envoy.place.rank, job->is_forced, &error)
               ? SOUND
               : object(job, REFUSED, "%s Nothing has been changed.", error.text);
}

static verdict_t skip_stdin(restoration_t *job)
{
    uint64_t left = job->label.stdin_read;
    char skipped[1 << 16];

    for (ssize_t part = 1; left > 0 && part > 0; left -= part > 0 ? (uint64_t) part : 0) {
        part = read(STDIN_FILENO, skipped, left < sizeof skipped ? left : sizeof skipped);
    }
    return 0 == left || job->is_forced
               ? SOUND
               : object(job, REFUSED,
                        "rank %d cannot be resumed, as its stdin ends before the place that the "
                        "program had read to. Give it the same input as before, or add --force. "
                        "Nothing has been changed.",
                        job->envoy.place.rank);
}

/* The index goes first, so that no later launch takes a checkpoint that the files are behind. */
static verdict_t take_files_back(restoration_t *job)
{
    const undo_interval_t since = {.checkpoint = job->index.checkpoints[0].number};
    log_error_t error;

    if (!undo_check_lost_job(job->directory, since, &error) && !job->is_forced) {
        return object(
            job, REFUSED,
            "the job must go back to checkpoint %u, but %s Nothing has been changed. With "
            "--force it would go on.",
            since.checkpoint, error.text);
    }
    const int cause = saved_index_write(job->directory, &job->index);
    if (0 != cause) {
        return object(job, REFUSED, "cannot write in %s: %s. Make room there.", job->directory,
                      strerror(cause));
    }
    checkpoint_delete_after(job->directory, 0, (int) job->index.checkpoints[0].program_checkpoint);
    note("resuming from checkpoint %u.", since.checkpoint);
    if (saved_job_has_wrapper(job->directory)) {
        note("only the MPI program is resumed, and not the script or command that started it. Run "
             "its later lines yourself once the job has finished. For the next job, %s",
             SAVED_WRAPPER_ADVICE);
    }
    return undo_roll_back_lost_job(job->directory, since, &error)
               ? SOUND
               : object(job, REFUSED, "%s", error.text);
}

static _Noreturn void become_rank(const restoration_t *job)
{
    const saved_greeting_t greeting = {.index = job->index,
                                       .exchange = job->envoy.socket,
                                       .claim = job->claim,
                                       .node_ranks = job->envoy.place.node_ranks,
                                       .is_forced = job->is_forced};
    size_t size = 0;
    const void *message = saved_greeting_pack(greeting, &size);
    image_error_t error;

    image_restore(&(image_restore_t){.directory = job->images,
                                     .number = job->index.checkpoints[0].number,
                                     .progress = job->envoy.progress,
                                     .message = message,
                                     .message_size = size},
                  &error);
    die("cannot restore rank %d. %s", job->envoy.place.rank, error.text);
}

void restore_rank(const char *directory, saved_index_t index, int claim, bool is_forced)
{
    restoration_t job = {.directory = must_have(realpath(directory, NULL)),
                         .index = index,
                         .claim = claim,
                         .is_forced = is_forced,
                         .envoy = envoy_start()};
    const int rank = job.envoy.place.rank;

    job.images = saved_images_path(job.directory, rank);
    (void) agree(&job, judge_launch(&job));
    choose_checkpoint(&job);
    (void) agree(&job, judge_placement(&job));
    (void) agree(&job, judge_open_files(&job));
    (void) agree(&job, skip_stdin(&job));
    job.index.has_stopped = false;
    job.index.crash = (saved_checkpoint_t){0};
    saved_note_rank_running(job.directory, rank);
    (void) agree(&job, 0 == rank ? take_files_back(&job) : SOUND);
    become_rank(&job);
}
