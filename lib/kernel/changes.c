/* What a rollback of the whole job would have to take back. Before each new call that changes a
 * file, lib/undo keeps the old state. An effect that cannot be taken back is noted instead. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/base/times.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static struct {
    undo_journal_t *shared, *own;
    unsigned interval; /* counts the journals, so that descriptors can remember their files */
    unsigned first_of_checkpoint; /* that count, as the checkpoint in memory was taken */
    undo_interval_t now;
    undo_interval_t on_disk; /* as undo_open takes it */
    bool has_on_disk;
} changes;

static void open_journals(void)
{
    const log_place_t *place = &kernel.host.place;
    const bool is_last = KERNEL_LAST_CHECKPOINT == changes.now.checkpoint;

    undo_close(changes.shared);
    undo_close(changes.own);
    changes.shared = changes.own = NULL;
    changes.interval++;
    if (changes.has_on_disk || (kernel.host.may_roll_back && !is_last)) {
        changes.shared = undo_open(place->directory, changes.now,
                                   changes.has_on_disk ? &changes.on_disk : NULL, place->rank);
        changes.own = undo_open_own(place->directory, changes.now.checkpoint, place->rank);
    }
}

static void note_on_disk(void)
{
    if (!changes.has_on_disk && 0 == kernel.host.place.rank) {
        undo_note_alive(kernel.host.place.directory);
    }
    changes.on_disk = changes.now;
    changes.has_on_disk = true;
}

void changes_begin_interval(unsigned checkpoint, bool is_saved)
{
    /* A rank may have to do without its last snapshot, so that begins no journal of its own. */
    if (KERNEL_LAST_CHECKPOINT != checkpoint || !changes.has_on_disk) {
        changes.now.checkpoint = checkpoint;
    }
    if (is_saved && !kernel.host.only_records) {
        note_on_disk();
    }
    changes.first_of_checkpoint = changes.interval + 1;
    open_journals();
}

void changes_note_program_checkpoint(unsigned number)
{
    kernel_lock();
    if (kernel_is_protected() && !kernel.host.only_records) {
        changes.now.program_checkpoint = number;
        note_on_disk();
        open_journals();
        regions_begin_interval();
    } else {
        changes.interval++;
    }
    kernel_unlock();
}

void changes_stop(void)
{
    changes.shared = changes.own = NULL;
}

static void note_irreversible_in_place(const char *phrase)
{
    call_text_t *text = &kernel.shared->irreversible_text;

    if (NULL != changes.shared && kernel.shared->irreversible_until <= changes.now.checkpoint) {
        (void) snprintf(text->text, sizeof text->text, "%s", phrase);
        kernel.shared->irreversible_until = changes.now.checkpoint + 1;
        kernel.host.want_checkpoint();
    }
}

void changes_note_irreversible(const char *phrase)
{
    note_irreversible_in_place(phrase);
    if (NULL != changes.shared) {
        undo_note_effect(changes.shared, phrase);
    }
}

typedef struct {
    undo_file_t *file;
    int64_t offset, length;
} range_t;

static void keep_range(void *argument)
{
    const range_t *range = argument;
    undo_keep_bytes(range->file, range->offset, range->length);
}

static void keep_bytes(undo_file_t *file, int64_t offset, int64_t length)
{
    if (NULL != file && undo_lacks(file, offset, length)) {
        file_locks_spare(keep_range, &(range_t){file, offset, length});
    }
}

static bool holds_results(const char *path)
{
    static const char *const others[] = {"/dev/", "/proc/", "/sys/", NULL};
    return '/' == *path &&
           (!reprise_starts_with_any(path, others) || reprise_starts_with(path, "/dev/shm/"));
}

/* NULL if a rollback will do without the file. */
static undo_file_t *file_of(int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);
    char path[PATH_MAX];

    if (changes.interval != descriptor->undo_interval) {
        const int spare = open_files_spare_of(descriptor);
        descriptor->undo_interval = changes.interval;
        descriptor->undo = descriptor->undo_inode = NULL;
        struct stat status = {0};
        (void) fstat(fd, &status);
        const bool is_named = descriptors_name(fd, path);
        if (S_ISREG(status.st_mode) && (!is_named || holds_results(path))) {
            descriptor->undo_inode = undo_keep_inode(changes.shared, fd, "", &status);
        }
        if (!is_named && S_ISREG(status.st_mode) && status.st_nlink > 0) {
            undo_note_effect(changes.shared, "a change to " UNKNOWN_NAME);
        }
        if (spare >= 0) {
            (void) snprintf(path, sizeof path, "/proc/self/fd/%d", spare);
            descriptor->undo = undo_keep_name(changes.own, path);
        } else if (is_named && holds_results(path)) {
            descriptor->undo = undo_keep_name(changes.shared, path);
        }
    }
    return descriptor->undo;
}

/* Keeps the bytes that the call may overwrite. */
static undo_change_t keep_written(const call_t *call, int fd, undo_file_t *file)
{
    const long *given = call->arguments;

    if (SYS_ftruncate == call->number) {
        keep_bytes(file, given[1], INT64_MAX);
        return (undo_change_t){UNDO_TRUNCATES, given[1], 0};
    }
    if (SYS_fallocate == call->number) {
        keep_bytes(file, given[2], 0 == given[1] ? 0 : INT64_MAX);
        return (undo_change_t){0 == given[1] ? UNDO_WRITES : UNDO_RESIZES, given[2], given[3]};
    }
    if (!call_writes(call)) {
        return (undo_change_t){.kind = UNDO_REWRITES};
    }
    const int64_t length = (int64_t) call_data_length(call);
    if (FD_APPEND == descriptors_at(fd)->kind) {
        return (undo_change_t){UNDO_APPENDS, 0, length};
    }
    const bool is_placed = ARG_NUMBER == call->syscall->arguments[3].kind && given[3] >= 0;
    const int64_t offset = is_placed ? given[3] : descriptors_offset(fd);
    keep_bytes(file, offset, length);
    /* The flags of pwritev2 can make it append. */
    return (undo_change_t){SYS_pwritev2 == call->number ? UNDO_RESIZES : UNDO_WRITES, offset,
                           length};
}

/* It changes under all its names, which may be others by now than the one that was kept. */
static void begin_on_inode(change_t *change, undo_file_t *inode, undo_change_t what)
{
    change->files[1] = inode;
    if (NULL != inode) {
        undo_begin_change(inode, what);
    }
}

static undo_file_t *begin_on_descriptor(const call_t *call, int index, change_t *change)
{
    const int fd = (int) call->arguments[index];

    if (!fd_kind_is_file(descriptors_at(fd)->kind)) {
        return NULL;
    }
    undo_file_t *file = file_of(fd);
    undo_file_t *inode = descriptors_at(fd)->undo_inode;
    const undo_change_t what = keep_written(call, fd, file);

    if (NULL != file) {
        undo_begin_change(file, what);
    }
    if (NULL != inode) {
        undo_watch(inode, fd);
    }
    begin_on_inode(change, inode, what);
    return file;
}

/* Replaces a path by its canonical form, but for its last name. False if its directory is missing.
 */
static bool resolve_directory(char path[PATH_MAX])
{
    char directory[PATH_MAX];
    size_t length = strlen(path);

    while (length > 1 && '/' == path[length - 1]) {
        path[--length] = '\0';
    }
    char *slash = strrchr(path, '/');
    char *name = log_format("%s", slash + 1);
    slash[1] = '\0';
    const bool is_found =
        NULL != realpath(path, directory) &&
        snprintf(path, PATH_MAX, "%s/%s", '\0' == directory[1] ? "" : directory, name) < PATH_MAX &&
        0 != strcmp(name, ".") && 0 != strcmp(name, "..");
    free(name);
    return is_found;
}

static bool resolve(const call_t *call, int index, char path[PATH_MAX])
{
    enum { MOST_LINKS = 40 };
    const int directory = call_directory(call, index);
    const char *given = (const char *) call->arguments[index];
    char target[PATH_MAX];
    int length = 0;

    if (NULL == given || '/' == *given) {
        length = snprintf(path, PATH_MAX, "%s", NULL == given ? "/" : given);
    } else if (AT_FDCWD != directory) {
        length = snprintf(path, PATH_MAX, "/proc/self/fd/%d/%s", directory, given);
    } else {
        length = snprintf(path, PATH_MAX, "./%s", given);
    }
    for (int links = 0; length < PATH_MAX && links < MOST_LINKS && resolve_directory(path);
         links++) {
        const ssize_t size =
            call_follows_link_at(call, index) ? readlink(path, target, sizeof target - 1) : -1;
        if (size < 0) {
            return holds_results(path);
        }
        target[size] = '\0';
        char *start = '/' == *target ? path : strrchr(path, '/') + 1;
        length = (int) (start - path);
        length += snprintf(start, (size_t) (PATH_MAX - length), "%s", target);
    }
    return false;
}

/* The offset from which the file's bytes must be kept, because the call may remove them, or give
 * the file another name under which they could change. INT64_MAX if there is none. */
static int64_t first_byte_at_risk(const call_t *call)
{
    switch (call->number) {
    case SYS_openat:
        return 0 != (call->arguments[2] & O_TRUNC) ? 0 : INT64_MAX;
    case SYS_truncate:
        return call->arguments[1];
    case OLD_unlink:
    case SYS_unlinkat:
    case OLD_link:
    case SYS_linkat:
        return 0;
    default:
        return call_renames(call) ? 0 : INT64_MAX;
    }
}

/* A descriptor that can write to the file, or -1. */
static int find_writer(const struct stat *file)
{
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        struct stat status;
        if (descriptor_is_written(descriptors_at(fd)) && 0 == fstat(fd, &status) &&
            status.st_ino == file->st_ino && status.st_dev == file->st_dev) {
            return fd;
        }
    }
    return -1;
}

/* The file lives on under another name. With that in the journal, a rollback gives the lost name to
 * the same file again. A copy would leave the undone writes in the file, and take the new ones. */
static void keep_other_name(const undo_file_t *inode, const struct stat *file, const char *lost)
{
    const int fd = find_writer(file);
    char path[PATH_MAX];

    /* A copy will do for a file that the job has never changed. File times lag by a tick. */
    if (fd < 0 && reprise_nanoseconds(file->st_ctim) < kernel.started - REPRISE_NANOSECONDS) {
        return;
    }
    (void) snprintf(path, sizeof path, "%s", lost);
    if ((fd < 0 || descriptors_name(fd, path)) &&
        (0 != strcmp(path, lost) || descriptors_find_other_name(file, path))) {
        (void) undo_keep_name(changes.shared, path);
    } else if (fd < 0) {
        undo_hold(inode, lost, file);
    } else {
        changes_note_irreversible("the unlinking of " UNKNOWN_NAME);
    }
}

/* Whether the file at `index` gets the call's other name, which is kept too. */
static bool moves_file(const call_t *call, int index)
{
    return call_renames(call) &&
           (index == call_find(call, ARG_CHANGED_PATH) || call_exchanges(call));
}

static undo_file_t *begin_on_name(const call_t *call, int index, change_t *change)
{
    const int64_t at_risk = first_byte_at_risk(call);
    char path[PATH_MAX];
    struct stat status = {0};

    if ((SYS_openat == call->number && 0 == (call->arguments[2] & (O_CREAT | O_TRUNC))) ||
        !resolve(call, index, path)) {
        return NULL;
    }
    (void) lstat(path, &status);
    if (call_renames(call) && S_ISDIR(status.st_mode)) {
        changes_note_irreversible("the renaming of a directory");
    }
    undo_file_t *file = undo_keep_name(changes.shared, path);
    keep_bytes(file, at_risk, INT64_MAX);
    const bool takes_name = call_unlinks(call) || call_renames(call);
    const bool truncates = INT64_MAX != at_risk && !takes_name && !call_links(call);
    const undo_change_t what = {truncates ? UNDO_TRUNCATES
                                          : (INT64_MAX == at_risk ? UNDO_CREATES : UNDO_REWRITES),
                                at_risk, 0};
    undo_begin_change(file, what);
    if (S_ISREG(status.st_mode) && (!call_unlinks(call) || status.st_nlink > 1)) {
        undo_watch_name(changes.shared, path, &status);
    }
    if (!S_ISREG(status.st_mode) || (status.st_nlink < 2 && !truncates) || call_links(call)) {
        return file;
    }
    undo_file_t *inode = undo_keep_inode(changes.shared, AT_FDCWD, path, &status);
    if (!takes_name) {
        begin_on_inode(change, inode, what);
    } else if (!moves_file(call, index)) {
        if (undo_was_linked(inode)) {
            keep_other_name(inode, &status, path);
        }
        undo_note_unlinked(inode);
    }
    return file;
}

/* A pipe that was made since the checkpoint goes with the rollback. */
static bool uses_outer_stream(const call_t *call)
{
    const descriptor_t *descriptor = descriptors_at(call_fd(call));
    return FD_STREAM == descriptor->kind &&
           descriptor->pipe_interval < changes.first_of_checkpoint &&
           (SYSCALL_POSITIONAL == call->syscall->effect || FDS_CLOSES == call->syscall->fds) &&
           SYS_lseek != call->number;
}

static const char *irreversible_effect_of(const call_t *call)
{
    switch (call->number) {
    case SYS_kill:
        return 0 == call->arguments[1] ? NULL : "a signal to another process";
    case SYS_wait4:
        return "the wait for a command";
    case SYS_setxattr:
    case SYS_lsetxattr:
    case SYS_fsetxattr:
    case SYS_removexattr:
    case SYS_lremovexattr:
    case SYS_fremovexattr:
        return "the change of an extended attribute";
    default:
        return uses_outer_stream(call) ? "the use of a pipe or a terminal, such as stdin" : NULL;
    }
}

static void note_effect(const call_t *call)
{
    const char *effect = irreversible_effect_of(call);
    /* A later job gets its stdin again from the start. */
    if (NULL != effect && descriptors_at(call_fd(call))->is_stdin) {
        note_irreversible_in_place(effect);
    } else if (NULL != effect) {
        changes_note_irreversible(effect);
    }
}

static void settle(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);

    if (changes.interval == descriptor->undo_interval && NULL != descriptor->undo_inode) {
        undo_settle(descriptor->undo_inode, fd);
    }
}

change_t changes_begin(const call_t *call)
{
    change_t change = {.interval = changes.interval};
    int count = 0;

    if (NULL == changes.shared) {
        return change;
    }
    note_effect(call);
    if (FDS_CLOSES == call->syscall->fds) {
        settle(call_fd(call));
    }
    if (!call_changes_files(call)) {
        return change;
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        if (2 == count) {
            break;
        }
        if (ARG_CHANGED_FD == call->syscall->arguments[i].kind) {
            change.files[count++] = begin_on_descriptor(call, i, &change);
        } else if (ARG_CHANGED_PATH == call->syscall->arguments[i].kind) {
            change.files[count++] = begin_on_name(call, i, &change);
        }
    }
    return change;
}

void changes_end(const call_t *call, change_t change, long result)
{
    /* A checkpoint may have come while the call was blocked, and has closed its journal. */
    if (change.interval != changes.interval) {
        note_effect(call);
        return;
    }
    /* Later changes through a descriptor must be noted under the file's new name. */
    for (int fd = 0; call_renames(call) && fd < descriptors_limit(); fd++) {
        descriptors_at(fd)->undo_interval = 0;
    }
    for (int i = 0; i < 2; i++) {
        if (NULL != change.files[i]) {
            undo_end_change(change.files[i], result);
        }
    }
}

unsigned changes_interval(void)
{
    return changes.interval;
}

/* We do not see stores into a mapping, so the file counts as changing until a call with a length
 * of 0 says that nothing is mapped by that name any longer. */
void changes_note_mapping(const char *path, int64_t offset, int64_t length)
{
    struct stat status = {0};

    if (NULL == changes.shared) {
        return;
    }
    if (0 == length) {
        undo_note_unmapped(changes.shared, path);
        return;
    }
    if (NULL == path || !holds_results(path)) {
        changes_note_irreversible("a shared mapping of a device, or of a file without a name");
        return;
    }
    undo_file_t *file = undo_keep_name(changes.shared, path);
    keep_bytes(file, offset, length);
    (void) stat(path, &status);
    undo_note_mapped(file, undo_keep_inode(changes.shared, AT_FDCWD, path, &status));
}
