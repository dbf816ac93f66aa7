#include "ompi/mca/vprotocol/pessimist/engine/recording.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "ompi/proc/proc.h"
#include "ompi/runtime/mpiruntime.h"

#include "lib/log/claim.h"
#include "lib/log/program.h"
#include "ompi/mca/common/reprise/compat.h"
#include "ompi/mca/common/reprise/placement.h"
#include "ompi/mca/vprotocol/pessimist/engine/clock.h"
#include "ompi/mca/vprotocol/pessimist/engine/ending.h"
#include "ompi/mca/vprotocol/pessimist/restart/checkpoint.h"

/* Of the run that is being replayed. */
static log_info_t recorded;

static char *absolute_directory(void)
{
    const char *given = pessimist.parameters.directory;
    if (NULL == given || '\0' == given[0]) {
        reprise_fatal("the log directory's name is empty. Give one with -d.");
    }
    return log_absolute_path(given);
}

/* The same on all ranks, without a message between them. */
static uint64_t name_job(void)
{
    static const char *const variables[] = {"PMIX_NAMESPACE",
                                            "OMPI_MCA_orte_precondition_transports"};
    uint64_t job = OMPI_PROC_MY_NAME->jobid;
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        job = NULL == value ? job : XXH3_64bits_withSeed(value, strlen(value), job);
    }
    return job;
}

void recording_claim(void)
{
    /* The processes of a job that has just been killed take a moment to go. */
    enum { MOST_TRIES = 300, PAUSE_US = 10000 };

    if (PESSIMIST_REPLAY == pessimist.parameters.mode || NULL != pessimist.place.directory) {
        return;
    }
    char *directory = absolute_directory();
    if (!pessimist.parameters.resume) {
        log_directory_create(directory);
    }
    for (int tries = 0; !log_claim(directory, name_job()); tries++) {
        if (MOST_TRIES == tries) {
            reprise_fatal("a job is still writing to %s. End all of its processes first, or choose "
                          "another directory with -d.",
                          directory);
        }
        (void) usleep(PAUSE_US);
    }
    free(directory);
}

static bool holds_earlier_run(int rank)
{
    log_info_t info;
    log_error_t error = {0};
    if (!log_info_read(&info, pessimist.place.directory, rank, &error)) {
        return LOG_DAMAGED == error.status || LOG_TOO_NEW == error.status;
    }
    log_info_close(&info);
    return rank == pessimist.place.rank || info.place.job != pessimist.place.job;
}

static void make_room(void)
{
    const log_place_t *place = &pessimist.place;
    if (pessimist.parameters.force) {
        /* The earlier run may have had more ranks. */
        for (int rank = place->rank; log_delete_rank(place->directory, rank);) {
            rank += pessimist.size;
        }
    } else if (holds_earlier_run(place->rank) || holds_earlier_run(0)) {
        reprise_fatal("%s already holds a recording. Choose another directory with -d, or "
                      "overwrite it with --force (vprotocol_pessimist_force).",
                      place->directory);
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

static void create(const char *host_pml)
{
    if (pessimist_protects() && (!pessimist.parameters.payloads || NULL == reprise_parts.pml)) {
        reprise_fatal("protecting a job needs pml/custom and the payloads. Use --mca pml custom,v "
                      "and leave vprotocol_pessimist_payloads on.");
    }
    pessimist.place.job = name_job();
    pessimist.has_payloads = pessimist.parameters.payloads;
    pessimist.is_writing = true;
    if (pessimist.parameters.resume) {
        checkpoint_prepare_resume();
    } else {
        make_room();
    }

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
        .size = pessimist.size,
        .flags = (pessimist.has_payloads ? LOG_HAS_PAYLOADS : 0) |
                 (clock_is_preloaded() ? LOG_HAS_CLOCK : 0) |
                 (pessimist_protects() ? LOG_IS_RECOVERABLE : 0),
        .started = time(NULL),
        .texts = {[LOG_TEXT_PROGRAM] = text_of(program_path()),
                  [LOG_TEXT_ARGUMENTS] = {arguments, arguments_length},
                  [LOG_TEXT_HOST] = text_of(host),
                  [LOG_TEXT_OPEN_MPI] = text_of(version),
                  [LOG_TEXT_PML] = text_of(host_pml),
                  [LOG_TEXT_PLACEMENT] = {placement, placement_length}},
    });
    free(version);
    free(placement);
    free(arguments);
    ending_watch();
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

static void require_fit_for_one_rank(void)
{
    if (NULL == reprise_parts.pml) {
        reprise_fatal("replaying one rank alone needs pml/custom. Leave out --mca pml.");
    }
    if (!pessimist.has_payloads) {
        reprise_fatal("%s was recorded with --no-payloads, so it has no messages for a rank alone. "
                      "Replay the whole job under mpirun, or record again with payloads.",
                      recorded.place.directory);
    }
}

static void load(void)
{
    const char *directory = pessimist.place.directory;
    log_info_t first;
    log_error_t error = {0};
    /* With a directory on each host, rank 0's log may be elsewhere. */
    const bool has_first = log_info_read(&first, directory, 0, &error);
    if (has_first) {
        require_same_size(&first);
    }
    if (!log_info_read(&recorded, directory, pessimist.place.rank, &error)) {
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
    pessimist.place.job = recorded.place.job;
    pessimist.has_payloads = 0 != (recorded.flags & LOG_HAS_PAYLOADS);
    if (pessimist_is_alone()) {
        require_fit_for_one_rank();
    }
}

void recording_open(const char *host_pml)
{
    pessimist.size = (int) ompi_process_info.num_procs;
    pessimist.place =
        (log_place_t){.directory = absolute_directory(), .rank = reprise_world_rank()};
    if (PESSIMIST_REPLAY == pessimist.parameters.mode) {
        load();
        checkpoint_prepare_replay();
    } else if (pessimist_is_alone()) {
        reprise_fatal("vprotocol_pessimist_rank is only for a replay. Leave it out.");
    } else {
        create(host_pml);
    }
}

bool recording_is_complete(void)
{
    return LOG_ENDED_FINALIZED == recorded.ending || LOG_ENDED_EXITED == recorded.ending;
}

bool recording_has_clock(void)
{
    return 0 != (recorded.flags & LOG_HAS_CLOCK);
}

void recording_require_untrimmed(uint64_t number, uint64_t wanted)
{
    if (number > wanted) {
        reprise_fatal("%s lacks its beginning, which `reprise protect` trimmed as it took "
                      "snapshots. To replay a run, make it with `reprise record`.",
                      pessimist.place.directory);
    }
}

void recording_open_events(event_reader_t *reader, log_content_t content, uint64_t number)
{
    event_reader_open(reader, &pessimist.place, content, number);
    pessimist_require_sound(&reader->segments);
    recording_require_untrimmed(reader->number, number);
    if (reader->number < number) {
        reprise_fatal("events are gone from %s. Leave the log directory alone while the job runs.",
                      reader->segments.stream.directory);
    }
}

log_place_t recording_place_of_peer(int rank)
{
    log_info_t info;
    log_error_t error = {0};
    if (!log_info_read(&info, pessimist.place.directory, rank, &error)) {
        reprise_fatal("%s%s", error.text,
                      LOG_MISSING == error.status
                          ? " If each host has its own, copy their rank-* directories into one."
                          : "");
    }
    require_same_job(&info);
    log_info_close(&info);
    return info.place;
}
