/* A rank that is saved to disk comes back in another launch, with its memory and nothing else. This
 * gives it the table of descriptors and the shared state that a snapshot has. A rollback of all
 * ranks then does the rest, and opens the program's files again by name. A replay opens none. */
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"

static struct {
    const char *loss;
    int highest;         /* of the descriptors at the snapshot */
    struct rlimit files; /* the limit on them */
    int *kept;           /* while the table is cleared */
    size_t kept_count;
    int silent_peer;
} moving;

void moving_note_written(int fd, dev_t device)
{
    file_system_t *const systems = kernel.shared->file_systems;
    char path[PATH_MAX];

    for (file_system_t *one = systems; one < systems + MOST_FILE_SYSTEMS; one++) {
        if ('\0' == *one->path && descriptors_name(fd, path)) {
            one->device = device;
            (void) snprintf(one->path, sizeof one->path, "%s", dirname(path));
        }
        if ('\0' == *one->path || device == one->device) {
            return;
        }
    }
}

/* The directory may have been removed, and another above it then serves. */
static bool sync_file_system(const char *directory)
{
    char copy[PATH_MAX];
    const char *path = copy;
    int fd = -1;

    (void) snprintf(copy, sizeof copy, "%s", directory);
    while ((fd = open(path, O_RDONLY | O_CLOEXEC)) < 0 && '\0' != path[1]) {
        path = dirname(copy);
    }
    const int cause = fd < 0 || 0 == syncfs(fd) ? 0 : errno;
    (void) close(fd);
    errno = cause;
    return 0 == cause;
}

bool moving_sync_files(void)
{
    const file_system_t *const systems = kernel.shared->file_systems;
    const bool was_inside = thread.is_inside;
    bool is_synced = true;

    thread.is_inside = true;
    /* A full list may lack some. */
    if ('\0' != *systems[MOST_FILE_SYSTEMS - 1].path) {
        sync();
    }
    for (const file_system_t *one = systems; one < systems + MOST_FILE_SYSTEMS; one++) {
        is_synced = is_synced && ('\0' == *one->path || sync_file_system(one->path));
    }
    thread.is_inside = was_inside;
    return is_synced;
}

static void note_number(int fd)
{
    moving.highest = fd > moving.highest ? fd : moving.highest;
}

static void note_loss(const char *phrase)
{
    moving.loss = NULL == phrase ? moving.loss : phrase;
}

/* Any snapshot may be saved for a replay, which has the log in place of what is carried. */
void moving_prepare(unsigned checkpoint, bool is_saved)
{
    moving.loss = NULL;
    if (is_saved && !kernel.host.only_records) {
        open_files_list(checkpoint);
        note_loss(carried_save());
        note_loss(open_files_copy_nameless());
        note_loss(children_are_running() ? "a command that is still running" : NULL);
        note_loss(regions_loss());
    }
    if (is_saved) {
        open_files_take_digests();
    }
    threads_note_cpus(&program_threads);
    (void) getrlimit(RLIMIT_NOFILE, &moving.files);
    moving.highest = STDERR_FILENO;
    descriptors_visit(note_number);
}

const char *moving_loss(void)
{
    return NULL != moving.loss ? moving.loss : segments_loss();
}

kernel_mapping_t moving_classify(uintptr_t address)
{
    if (carried_hold(address)) {
        return KERNEL_MAPPING_COPY;
    }
    if (segments_hold(address)) {
        return KERNEL_MAPPING_SEGMENT;
    }
    return regions_hold(address) ? KERNEL_MAPPING_PROGRAMS : KERNEL_MAPPING_OTHER;
}

static void close_unless_kept(int fd)
{
    for (size_t i = 0; i < moving.kept_count; i++) {
        if (fd == moving.kept[i]) {
            return;
        }
    }
    if (fd > STDERR_FILENO) {
        (void) close(fd);
    }
}

/* A copy that is out of the way of every number that the image uses. */
static int copy_above(int fd)
{
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, moving.highest + 1);

    if (copy < 0) {
        log_stop("has too many open files to be resumed. Raise the limit that `ulimit -n` shows.");
    }
    return copy;
}

static int move_above(int fd)
{
    const int copy = copy_above(fd);

    (void) close(fd);
    return copy;
}

static void clear_table(int *kept, size_t count)
{
    struct rlimit files;

    if (0 == getrlimit(RLIMIT_NOFILE, &files) && files.rlim_cur < moving.files.rlim_cur) {
        files.rlim_cur = files.rlim_max;
        (void) setrlimit(RLIMIT_NOFILE, &files);
    }
    for (size_t i = 0; i < count; i++) {
        kept[i] = move_above(kept[i]);
    }
    moving.kept = kept;
    moving.kept_count = count;
    descriptors_visit(close_unless_kept);
}

/* The runtime's descriptors led to the old launcher and the old peers. PMIx ends the process if its
 * socket closes, so each becomes one that stays open and silent. */
static void hold_numbers(void)
{
    int ends[2] = {-1, -1};

    (void) socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
    const int silent = move_above(ends[0]);
    moving.silent_peer = move_above(ends[1]);
    for (int fd = STDERR_FILENO + 1; fd < descriptors_limit(); fd++) {
        (void) (FD_NONE != descriptors_at(fd)->kind && dup3(silent, fd, O_CLOEXEC));
    }
    snapshots_forget(silent);
    (void) close(silent);
}

/* The image has this as it was some time after the snapshot. */
static void reset_shared_state(void)
{
    shared_t *shared = kernel.shared;

    memset(shared->is_programs, 0, sizeof shared->is_programs);
    shared->orphan_count = 0;
    shared->is_handed_over = false;
    shared->intent.ticket = 0;
    shared->intent.helper = 0;
    for (file_system_t *one = shared->file_systems; one < shared->file_systems + MOST_FILE_SYSTEMS;
         one++) {
        struct stat status = {0};
        (void) stat(one->path, &status);
        one->device = status.st_dev;
    }
}

const char *moving_arrive(int *kept, size_t count, bool is_forced)
{
    const char *problem = NULL;

    kernel_lock();
    clear_table(kept, count);
    const int input = copy_above(STDIN_FILENO);
    hold_numbers();
    reset_shared_state();
    if (!carried_restore()) {
        problem = "it cannot make its pipes and its files without a name again. Make room in the "
                  "log directory";
    } else if (!is_forced) {
        problem = open_files_find_shortened();
    }
    carried_restore_stdin(input);
    (void) close(input);
    system_v_arrive();
    open_files_arrive();
    signals_arrive(steady_arrive());
    threads_move(&program_threads);
    snapshots_become_rank();
    thread.fork = KERNEL_FORK_HANDS_OVER;
    kernel_unlock();
    return problem;
}

void moving_settle(void)
{
    kernel_lock();
    threads_move_caller(&program_threads);
    if (!kernel_is_replay()) {
        (void) close(moving.silent_peer);
        descriptors_save_outputs();
        snapshots_keep_descriptors();
        kernel.role = ROLE_DORMANT;
        thread.fork = KERNEL_FORK_SHARES;
    }
    kernel_unlock();
}

/* The overlay is the new launch's, while the program keeps its own environment. */
static void start_overlay(char **environment)
{
    char **programs = environ;

    environ = environment;
    overlay_start(kernel.host.outputs, open_files_directory());
    environ = programs;
    overlay_confine_children();
}

static const char *find_unlogged(void)
{
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        if (FD_UNLOGGED == descriptors_at(fd)->kind) {
            return "a socket or a device in use";
        }
    }
    return NULL != timers_unlogged() ? timers_unlogged() : regions_unlogged();
}

const char *moving_rewind(const kernel_host_t *host, char **environment, int *kept)
{
    kernel_lock();
    kernel.host = *host;
    kernel.writer.has_place = false;
    kernel.writer.segments.pool = NULL;
    changes_stop();
    originals_rewind();
    clear_table(kept, 1);
    hold_numbers();
    reset_shared_state();
    carried_discard();
    descriptors_save_outputs();
    start_overlay(environment);
    open_files_stand_in();
    system_v_arrive();
    regions_restore();
    signals_arrive(steady_arrive());
    steady_restart();
    threads_move(&program_threads);
    snapshots_become_rank();
    records_open(&host->place, kernel.writer.count);
    host->want_attention();
    kernel_unlock();
    return find_unlogged();
}
