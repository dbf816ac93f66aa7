/* A writer is a fork of a snapshot that saves itself to disk. Its image comes back to life here, in
 * a later launch. */
#include "ompi_config.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ompi/proc/proc.h"

#include "lib/base/descriptors.h"
#include "lib/base/text.h"
#include "lib/log/file.h"
#include "lib/log/message_log.h"
#include "lib/log/paths.h"
#include "lib/process/memory.h"
#include "lib/supervisor/process.h"
#include "lib/undo/undo.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"

typedef struct {
    char *log, *journals, *build; /* The beginnings of paths. */
    bool is_for_replay;
} places_t;

static bool is_our_build(const places_t *places, const char *path)
{
    const char *name = strrchr(path, '/');

    /* Our plugins may share a directory with Open MPI's, which are then copied too. */
    return reprise_starts_with(path, places->build) ||
           (NULL != name && reprise_starts_with(name, "/libreprise"));
}

static image_treatment_t treat(const image_mapping_t *mapping, void *context)
{
    const places_t *places = context;
    const kernel_mapping_t kind = pessimist.kernel->classify_mapping(mapping->start);

    if (KERNEL_MAPPING_SEGMENT == kind) {
        return IMAGE_BLANK;
    }
    if (KERNEL_MAPPING_OTHER != kind) {
        const bool has_file = mapping->is_shared && !mapping->is_deleted;
        /* A replay needs none of the program's files. */
        if (KERNEL_MAPPING_COPY == kind || (has_file && places->is_for_replay)) {
            return IMAGE_COPY;
        }
        return has_file ? IMAGE_BY_PATH : IMAGE_USUAL;
    }
    if (reprise_starts_with(mapping->path, places->log) ||
        reprise_starts_with(mapping->path, places->journals) ||
        reprise_starts_with(mapping->path, REPRISE_RINGS_PATH)) {
        return IMAGE_BLANK;
    }
    /* The launcher's segments go with it. */
    if (mapping->is_shared) {
        return IMAGE_COPY_SHARED;
    }
    return is_our_build(places, mapping->path) ? IMAGE_COPY : IMAGE_USUAL;
}

static char *build_directory(void)
{
    Dl_info self = {0};

    (void) dladdr((const void *) writer_save, &self);
    char *path = realpath(self.dli_fname, NULL);
    /* An upgrade may have removed the file. */
    const char *known = NULL == path ? self.dli_fname : path;
    char *directory = log_format("%.*s/", (int) (strrchr(known, '/') - known), known);
    free(path);
    return directory;
}

static saved_label_t make_label(const protection_t *rank)
{
    const char *command = getenv(SAVED_COMMAND_VARIABLE);
    const char *loss = rank->self.page->saves_for_replay ? NULL : pessimist.kernel->loss();
    saved_label_t label = {.job = pessimist.place.job,
                           .rank = (uint32_t) rank->self.rank,
                           .size = (uint32_t) rank->self.size,
                           .stack_limit = pessimist.kernel->stack_limit(),
                           .stdin_read = pessimist.kernel->stdin_read()};

    (void) snprintf(label.directory, sizeof label.directory, "%s", rank->directory);
    (void) snprintf(label.command, sizeof label.command, "%s", NULL == command ? "" : command);
    (void) snprintf(label.loss, sizeof label.loss, "%s", NULL == loss ? "" : loss);
    (void) snprintf(label.sharing_host, sizeof label.sharing_host, "%s",
                    pessimist.kernel->sharing_host());
    return label;
}

/* The rank's description must outlast the host, or a later job would not know its files. */
static bool sync_files(const protection_t *rank, const char *images)
{
    char *info = log_path(rank->directory, rank->self.rank, LOG_NAME_INFO);
    char *store = log_format(SAVED_DIRECTORY, rank->directory);
    const bool is_synced = (0 == mkdir(store, S_IRWXU) || EEXIST == errno) &&
                           (0 == mkdir(images, S_IRWXU) || EEXIST == errno) &&
                           (rank->self.page->saves_for_replay || pessimist.kernel->sync_files()) &&
                           log_sync(info) && log_sync_name(info) && log_sync(store) &&
                           log_sync(rank->directory);

    (void) log_sync_name(rank->directory);
    free(store);
    free(info);
    return is_synced;
}

/* The callbacks below take no argument, and this process ends once they are done. */
static const protection_t *saved_rank;

static void report_log_failure(const char *text)
{
    save_report_t *report = &saved_rank->self.page->save_report;

    (void) snprintf(report->failure, sizeof report->failure, "Rank %d %s", saved_rank->self.rank,
                    text);
}

static void write_pending(ompi_proc_t *peer, uint64_t number, const reprise_message_t *message)
{
    message_writer_t writer;

    message_writer_init_stream(&writer,
                               interval_pending_stream(&pessimist.place, saved_rank->checkpoint,
                                                       (int) peer->super.proc_name.vpid));
    message_writer_move(&writer, number);
    message_writer_append(&writer, &(log_message_t){.context = message->context,
                                                    .source = message->source,
                                                    .tag = message->tag,
                                                    .length = message->length,
                                                    .data = message->data});
    message_writer_finish(&writer);
    free(writer.segments.stream.directory);
}

/* This comes after the image, which is to have none of its copies. A failure ends the process. */
static void write_interval(const protection_t *rank)
{
    size_t count = 0;
    stream_start_t *starts = cursor_list_streams(&count);

    saved_rank = rank;
    log_on_write_failure = report_log_failure;
    const int cause = interval_begin(&pessimist.place, rank->checkpoint, starts, count);
    if (0 != cause) {
        log_write_failed(rank->directory, cause);
    }
    free(starts);
    reprise_parts.pml->drain.note_checkpoint(true);
    reprise_parts.pml->drain.visit_carried(write_pending);
}

image_range_t writer_save(const protection_t *rank)
{
    shared_page_t *page = rank->self.page;
    const saved_label_t label = make_label(rank);
    places_t places = {log_format("%s/rank-", rank->directory),
                       log_format(UNDO_DIRECTORY "/", rank->directory), build_directory(),
                       page->saves_for_replay};
    char *images = saved_images_path(rank->directory, rank->self.rank);
    const image_request_t request = {.directory = images,
                                     .number = rank->checkpoint,
                                     .has_previous = 0 != page->saved_checkpoint,
                                     .previous = page->saved_checkpoint,
                                     .label = &label,
                                     .label_size = sizeof label,
                                     .progress = &page->save_status.progress,
                                     .treat = treat,
                                     .context = &places};
    image_result_t result = {0};
    save_report_t report = {0};

    /* Peers must see a connection close when the worker closes it. */
    reprise_close_from(STDERR_FILENO + 1);
    memory_set_oom_score(getpid(), MEMORY_KILL_FIRST);
    if ('\0' != *label.loss && !rank->accepts_loss) {
        /* The root tries again later. */
    } else if (!sync_files(rank, images)) {
        (void) snprintf(report.failure, sizeof report.failure,
                        "Rank %d cannot sync its files and %s: %s. Make room on the disk.",
                        rank->self.rank, rank->directory, strerror(errno));
    } else if (IMAGE_RESTORED == image_save(&request, &result)) {
        free(images);
        free(places.log);
        free(places.journals);
        free(places.build);
        return result.message;
    } else if (0 != result.error.fault) {
        memcpy(report.failure, result.error.text, sizeof report.failure);
    } else {
        report = (save_report_t){.held = result.held, .written = result.written};
        write_interval(rank);
    }
    memcpy(report.loss, label.loss, sizeof report.loss);
    page->save_report = report;
    _exit(EXIT_SUCCESS);
}
