#include "ompi/mca/vprotocol/pessimist/engine/recording.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "ompi/proc/proc.h"
#include "ompi/runtime/mpiruntime.h"

#include "lib/base/times.h"
#include "lib/base/tree.h"
#include "lib/log/checkpoint.h"
#include "lib/log/ends.h"
#include "lib/log/ownership.h"
#include "lib/log/program.h"
#include "lib/log/saved.h"
#include "lib/undo/undo.h"
#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/common/reprise/compat.h"
#include "ompi/mca/common/reprise/modex.h"
#include "ompi/mca/vprotocol/pessimist/engine/payloads.h"

/* A launch's id may repeat, so a job's differs from it in the lower half, by rank 0's salt. */
#define SALT_KEY "reprise.salt"
static uint32_t salt;

/* Of the run that is being replayed. */
static log_info_t recorded;
static bool starts_from_image;

static char *absolute_directory(void)
{
    const char *given = pessimist.parameters.directory;
    if (NULL == given || '\0' == given[0]) {
        reprise_fatal("the log directory's name is empty. Give one with -d.");
    }
    return log_absolute_path(given);
}

/* Whether the rank's program did anything that is worth keeping: it made an MPI call or a
 * checkpoint, or it crashed by itself. A start that fails leaves none of these. */
static bool has_begun(const log_info_t *info)
{
    const log_place_t *place = &info->place;
    const log_stream_t calls = log_stream(place, LOG_CALLS, 0);
    const bool has_calls = log_stream_size(&calls) > 0;
    const bool has_crashed = LOG_ENDED_SIGNALLED == info->ending &&
                             SIGTERM != info->ending_detail && SIGINT != info->ending_detail;
    free(calls.directory);
    return has_calls || has_crashed ||
           checkpoint_newest(
               (checkpoint_series_t){place->directory, place->rank, CHECKPOINT_MEMORY}) > 0;
}

/* When one rank fails in MPI_Init, the others may run on for a moment and make calls. */
static bool a_rank_failed_to_start(const log_info_t *own)
{
    bool has_failed = false;
    for (int rank = 0; !has_failed && rank < own->size; rank++) {
        log_info_t info;
        log_error_t error = {0};
        if (log_info_read(&info, own->place.directory, rank, &error)) {
            has_failed = info.place.job == own->place.job && LOG_ENDED_EARLY == info.ending &&
                         !has_begun(&info);
            log_info_close(&info);
        }
    }
    return has_failed;
}

typedef enum { PART_ABSENT, PART_DISPENSABLE, PART_KEPT } part_t;

static part_t judge_part(const char *directory, int rank)
{
    log_info_t info;
    log_error_t error = {0};
    log_require_own_names(directory, rank);
    if (!log_info_read(&info, directory, rank, &error)) {
        return LOG_DAMAGED == error.status || LOG_TOO_NEW == error.status ? PART_KEPT : PART_ABSENT;
    }
    /* If the launcher does not wait for the modex, a rank of this very job may have written it. */
    const bool is_earlier =
        rank == (int) OMPI_PROC_MY_NAME->vpid || (info.place.job ^ log_launch_id()) > UINT32_MAX;
    const bool is_unfinished_launch = pessimist.parameters.may_resume &&
                                      log_flags_say_protected(info.flags) &&
                                      program_is(info.texts[LOG_TEXT_PROGRAM].bytes);
    const bool is_kept =
        is_earlier && !is_unfinished_launch &&
        (log_info_is_finished(&info) || (has_begun(&info) && !a_rank_failed_to_start(&info)));
    log_info_close(&info);
    return is_kept ? PART_KEPT : PART_DISPENSABLE;
}

/* Looks at the parts that recording_make_room would delete. A rank that has none looks at rank 0's,
 * so that it adds nothing to a smaller job's recording. */
static bool holds_earlier_run(const char *directory)
{
    /* Open MPI 5 has not made its own ompi_proc_t yet. */
    int rank = (int) OMPI_PROC_MY_NAME->vpid;
    part_t part = judge_part(directory, rank);
    if (PART_ABSENT == part) {
        return PART_KEPT == judge_part(directory, 0);
    }
    while (PART_DISPENSABLE == part) {
        rank += (int) ompi_process_info.num_procs;
        part = judge_part(directory, rank);
    }
    return PART_KEPT == part;
}

static void require_free_of_saved_job(const char *directory)
{
    saved_index_t index;
    log_error_t error;

    if (!saved_index_read(directory, &index, &error)) {
        reprise_fatal("%s", error.text);
    }
    if (index.count > 0 && !index.is_recording) {
        reprise_fatal("%s holds a saved job. Go on with `reprise resume`, choose another directory "
                      "with -d, or overwrite it with --force (vprotocol_pessimist_force).",
                      directory);
    }
}

void recording_claim(void)
{
    const pessimist_parameters_t *parameters = &pessimist.parameters;
    char *directory = absolute_directory();
    log_error_t error;

    if (!parameters->resume) {
        log_directory_create(directory);
    }
    if (!log_claim(directory, &(int){-1}, &error)) {
        reprise_fatal("%s", error.text);
    }
    if (!parameters->resume && !parameters->force) {
        require_free_of_saved_job(directory);
        if (holds_earlier_run(directory)) {
            reprise_fatal("%s already holds a recording. Choose another directory with -d, or "
                          "overwrite it with --force (vprotocol_pessimist_force).",
                          directory);
        }
    }
    /* What an earlier job has set aside stays. */
    if (!parameters->resume && !parameters->may_resume) {
        saved_delete(directory);
        undo_discard_all(directory, false);
        char *notes = log_format(LOG_INPUT_NOTES, directory);
        (void) reprise_remove_tree(notes);
        free(notes);
    }
    free(directory);
    if (0 == OMPI_PROC_MY_NAME->vpid) {
        salt = (uint32_t) reprise_raw_clock(CLOCK_REALTIME);
        (void) reprise_modex_publish(SALT_KEY, &salt, sizeof salt);
    }
}

/* If the launcher does not wait for the modex, PMIx waits only 2 s for a rank that starts late. */
static uint64_t job_id(void)
{
    enum { PATIENCE_SECONDS = 60, PAUSE_US = 100000 };
    const int64_t begun = reprise_raw_clock(CLOCK_MONOTONIC);
    ompi_proc_t first = {.super.proc_name = {OMPI_PROC_MY_NAME->jobid, 0}};

    while (0 != pessimist.place.rank &&
           !reprise_modex_fetch(&first, SALT_KEY, &salt, sizeof salt)) {
        if ((reprise_raw_clock(CLOCK_MONOTONIC) - begun) / REPRISE_NANOSECONDS >=
            PATIENCE_SECONDS) {
            reprise_fatal("rank 0 has not begun its log in %d s. Put the same `reprise` command "
                          "before the program of every rank.",
                          PATIENCE_SECONDS);
        }
        (void) usleep(PAUSE_US);
    }
    return log_launch_id() ^ salt;
}

void recording_make_room(void)
{
    /* The earlier run may have had more ranks. */
    for (int rank = pessimist.place.rank; log_delete_rank(pessimist.place.directory, rank);) {
        rank += pessimist.size;
    }
}

static log_text_t text_of(const char *string)
{
    return (log_text_t){string, strlen(string)};
}

static char *read_arguments(size_t *length)
{
    char *arguments = NULL;
    FILE *copy = reprise_must_have(open_memstream(&arguments, length));
    FILE *original = fopen("/proc/self/cmdline", "re");
    for (int byte = 0; NULL != original && EOF != (byte = fgetc(original));) {
        (void) fputc(byte, copy);
    }
    if (NULL != original) {
        (void) fclose(original);
    }
    (void) fclose(copy);
    return arguments;
}

void recording_create(const char *pml_name, unsigned format)
{
    pessimist.place.job = job_id();
    pessimist.format = format;
    pessimist.has_payloads = pessimist.parameters.payloads;

    char host[256] = "";
    (void) gethostname(host, sizeof host - 1);
    size_t arguments_length = 0;
    size_t placement_length = 0;
    char *arguments = read_arguments(&arguments_length);
    char *placement = reprise_placement_describe(&placement_length);
    char *version =
        log_format("%d.%d.%d", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);

    log_info_write(&(log_info_t){
        .place = pessimist.place,
        .version = (int) format,
        .size = pessimist.size,
        .flags = (pessimist.has_payloads ? LOG_HAS_PAYLOADS : 0) |
                 (NULL != system_calls_preloaded() ? LOG_HAS_CLOCK : 0) | LOG_HAS_KERNEL |
                 (mode_policy()->is_recoverable ? LOG_IS_RECOVERABLE : 0) |
                 (mode_policy()->only_records ? LOG_ONLY_RECORDS : 0),
        .started = time(NULL),
        .texts = {[LOG_TEXT_PROGRAM] = text_of(program_path()),
                  [LOG_TEXT_ARGUMENTS] = {arguments, arguments_length},
                  [LOG_TEXT_HOST] = text_of(host),
                  [LOG_TEXT_OPEN_MPI] = text_of(version),
                  [LOG_TEXT_PML] = text_of(pml_name),
                  [LOG_TEXT_PLACEMENT] = {placement, placement_length}},
    });
    free(version);
    free(placement);
    free(arguments);
    ending_watch();
    ending_note_starting();
}

void recording_finish(void)
{
    if (mode_policy()->writes_log) {
        log_ends_write(&pessimist.place);
    }
    ending_note_finalized();
}

/* The log of a killed rank may stop anywhere, but not that of one which finished. */
static void require_whole(const log_info_t *info)
{
    log_error_t error = {0};
    if (!log_check_finished(info, &error)) {
        reprise_fatal("%s", error.text);
    }
}

static void require_same_job(const log_info_t *other)
{
    if (other->place.job != recorded.place.job) {
        reprise_fatal("in %s, ranks %d and %d are from different runs. Replay from one run's "
                      "directory.",
                      recorded.place.directory, other->place.rank, recorded.place.rank);
    }
}

static void require_same_size(const log_info_t *info)
{
    if (info->size != pessimist.size) {
        reprise_fatal("%s was recorded with %d rank%s, but this job has %d. Use mpirun -n %d, or "
                      "replay one rank alone with --rank.",
                      info->place.directory, info->size, 1 == info->size ? "" : "s", pessimist.size,
                      info->size);
    }
}

static _Noreturn void refuse_without_payloads(const log_info_t *info)
{
    const int checkpoint = pessimist.parameters.checkpoint;

    if (log_flags_say_protected(info->flags)) {
        reprise_fatal("%s lacks messages that `reprise protect` trimmed or never logged. To replay "
                      "a rank alone, make the run with `reprise record`.",
                      info->place.directory);
    }
    reprise_fatal("%s was recorded with --no-payloads, so it has no messages for a rank alone. Add "
                  "them with: mpirun -n %d reprise replay -d %s%s --payloads-for %d PROGRAM...",
                  info->place.directory, info->size, info->place.directory,
                  0 == checkpoint ? "" : log_format(" --checkpoint %d", checkpoint),
                  pessimist.place.rank);
}

/* A protected rank deletes its messages at each checkpoint, and may have logged all those since. */
static bool has_recent_messages(const log_info_t *info)
{
    return starts_from_image && log_flags_say_protected(info->flags);
}

static void require_fit_for_one_rank(void)
{
    if (NULL == reprise_parts.pml) {
        reprise_fatal("replaying one rank alone needs pml/custom. Leave out --mca pml.");
    }
    /* Any one peer shows now what the rank would otherwise learn at its first receive. */
    if (!pessimist.has_payloads && pessimist.size > 1 && !has_recent_messages(&recorded)) {
        message_reader_t reader;
        (void) recording_open_messages(&reader, (pessimist.place.rank + 1) % pessimist.size, 0);
        message_reader_close(&reader);
    }
}

/* A stream that has been quiet may still have its first file, while others have lost theirs. */
static void require_beginning(const char *directory)
{
    saved_index_t index;

    if (saved_index_read(directory, &index, &(log_error_t){0}) && index.lacks_beginning) {
        reprise_fatal("%s has lost its beginning, and only `reprise replay` can start from its "
                      "checkpoints. Put that before the program.",
                      directory);
    }
}

void recording_load(void)
{
    const char *directory = pessimist.place.directory;
    log_info_t first;
    log_error_t error = {0};
    /* With a directory on each host, rank 0's log may be elsewhere. */
    const bool has_first = log_info_read(&first, directory, 0, &error);
    if (has_first) {
        require_same_size(&first);
    }
    if (!log_info_read(&recorded, directory, pessimist.place.rank, &error) ||
        !log_info_check_processor(&recorded, &error)) {
        reprise_fatal("%s", error.text);
    }
    require_same_size(&recorded);
    if (has_first) {
        require_same_job(&first);
        log_info_close(&first);
    }

    const char *program = recorded.texts[LOG_TEXT_PROGRAM].bytes;
    if (!program_is(program) && !pessimist.parameters.force) {
        reprise_fatal("%s is a recording of another program, %s, and this is %s. If it is only "
                      "another build of it, add --force.",
                      directory, program, program_path());
    }
    require_whole(&recorded);
    if (!starts_from_image) {
        require_beginning(directory);
    }
    pessimist.place.job = recorded.place.job;
    pessimist.format = (unsigned) recorded.version;
    pessimist.has_payloads = 0 != (recorded.flags & LOG_HAS_PAYLOADS);
    if (mode_policy()->is_alone) {
        require_fit_for_one_rank();
    }
}

void recording_load_for_image(void)
{
    pessimist.place.directory = absolute_directory();
    starts_from_image = true;
    recording_load();
}

void recording_locate(void)
{
    pessimist.size = (int) ompi_process_info.num_procs;
    pessimist.place =
        (log_place_t){.directory = absolute_directory(), .rank = reprise_world_rank()};
    if (mode_policy()->only_records && NULL == reprise_parts.pml) {
        reprise_fatal("a recording with checkpoints needs pml/custom. Leave out --mca pml, or "
                      "--save-every and --keep.");
    }
    if (mode_policy()->is_recoverable && !mode_policy()->only_records &&
        (!pessimist.parameters.payloads || NULL == reprise_parts.pml)) {
        reprise_fatal("protecting a job needs pml/custom and the payloads. Use --mca pml custom,v "
                      "and leave vprotocol_pessimist_payloads on.");
    }
}

bool recording_is_complete(void)
{
    return log_info_is_finished(&recorded);
}

bool recording_has_system_calls(void)
{
    return 0 != (recorded.flags & LOG_HAS_KERNEL);
}

bool recording_has_clock(void)
{
    return 0 != (recorded.flags & LOG_HAS_CLOCK);
}

/* Ends the job if a stream that should have opened at `wanted` opened at a later `number`. */
static void require_untrimmed(uint64_t number, uint64_t wanted)
{
    if (number > wanted && 0 != (recorded.flags & LOG_ONLY_RECORDS)) {
        reprise_fatal("%s no longer has that part of its log. Start from a later checkpoint.",
                      pessimist.place.directory);
    }
    if (number > wanted) {
        reprise_fatal("%s lacks its beginning, which `reprise protect` trimmed as it took "
                      "snapshots. To replay a run, make it with `reprise record`.",
                      pessimist.place.directory);
    }
}

void recording_open_events(event_reader_t *reader, log_content_t content, uint64_t number)
{
    event_reader_open(reader, &pessimist.place, content, number);
    require_sound(&reader->segments);
    require_untrimmed(reader->number, number);
    if (reader->number < number) {
        reprise_fatal("events are gone from %s. Leave the log directory alone while the job runs.",
                      reader->segments.stream.directory);
    }
}

bool recording_open_messages(message_reader_t *reader, int sender, uint64_t first)
{
    log_info_t info;
    log_error_t error = {0};
    if (!log_info_read(&info, pessimist.place.directory, sender, &error)) {
        reprise_fatal("%s%s", error.text,
                      LOG_MISSING == error.status
                          ? " If each host has its own, copy their rank-* directories into one."
                          : "");
    }
    require_same_job(&info);
    require_whole(&info);
    const bool has_payloads = 0 != (info.flags & LOG_HAS_PAYLOADS);
    const bool is_recorded = has_payloads || !payloads_open(reader, &info.place);
    if (is_recorded) {
        if (!has_payloads && !has_recent_messages(&info)) {
            refuse_without_payloads(&info);
        }
        message_reader_open(reader, &info.place, pessimist.place.rank, first);
        require_untrimmed(reader->number, first);
    }
    log_info_close(&info);
    return is_recorded;
}
