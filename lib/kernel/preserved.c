/* A restart file is often read, and later written over. A recording has only the name of a large
 * one (inputs.c), so whichever rank is about to change it first copies it into the log. The readers
 * leave a note for that, which has the numbers that they will look for the copy by. originals.c
 * does the same for the files that a replay's outputs begin with. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/copy.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"

/* An input from before MPI_Init, when the log's directory is still an earlier run's. */
typedef struct early {
    struct early *next;
    uint64_t key;
    int number;
    int copy; /* a file without a name, or -1 */
} early_t;

static early_t *early;

typedef struct {
    int directory;
    const char *path;
    struct stat status;
    uint64_t key;
} target_t;

static bool is_recording(void)
{
    return KERNEL_RECORD == kernel.host.mode || kernel.host.only_records;
}

/* Until MPI_Init, the host's mode is that of a recording all the same. */
static bool will_protect(void)
{
    const char *mode = getenv("OMPI_MCA_vprotocol_pessimist_mode");
    return NULL != mode && 0 == strcmp(mode, "protect");
}

/* The same under each of the file's names, and on each host. It changes with the file. */
static uint64_t key_of(const struct stat *status)
{
    const int64_t facts[] = {(int64_t) status->st_ino, status->st_size,
                             reprise_nanoseconds(status->st_mtim)};
    return XXH3_64bits(facts, sizeof facts);
}

static int number_of(const char *name, int64_t modified)
{
    return (int) (XXH3_64bits_withSeed(name, strlen(name), (uint64_t) modified) % 1000000000);
}

/* The caller frees these two. */
static char *note_path(uint64_t key)
{
    return log_format(LOG_INPUT_NOTES "/%016" PRIx64, kernel.host.place.directory, key);
}

static char *copy_path(int rank, int number)
{
    return log_numbered_path(kernel.host.place.directory, rank, LOG_NAME_INPUT, number);
}

static void leave_note(uint64_t key, int number)
{
    char *notes = log_format(LOG_INPUT_NOTES, kernel.host.place.directory);
    char *path = note_path(key);
    int last = -1;

    log_directory_create(notes);
    const int note = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    while (number != last && sizeof last == read(note, &last, sizeof last)) {
    }
    if ((number != last && sizeof number != write(note, &number, sizeof number)) ||
        0 != close(note)) {
        log_write_failed(path, errno);
    }
    free(path);
    free(notes);
}

void preserved_note(const struct stat *status, const char *name, int64_t modified)
{
    if (!is_recording()) {
        return;
    }
    if (kernel.is_attached) {
        leave_note(key_of(status), number_of(name, modified));
    } else if (!will_protect()) {
        early_t *one = log_must_have(malloc(sizeof *one));
        *one = (early_t){early, key_of(status), number_of(name, modified), -1};
        early = one;
    }
}

static void copy_with_time(int from, const struct stat *status, int to, const char *place)
{
    if (!reprise_copy_bytes(from, 0, to, 0, INT64_MAX) ||
        0 != futimens(to, (struct timespec[]){status->st_atim, status->st_mtim})) {
        log_write_failed(place, errno);
    }
}

/* Where locks do not work, another rank may finish its copy first and then change the file. */
static void copy_into_log(int from, const struct stat *status, int number)
{
    char *path = copy_path(kernel.host.place.rank, number);
    char *draft = log_format("%s" LOG_DRAFT_SUFFIX, path);
    struct stat after = {0};

    if (0 != access(path, F_OK)) {
        const int to = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        copy_with_time(from, status, to, draft);
        (void) fstat(from, &after);
        if (0 != close(to) ||
            0 != (key_of(status) == key_of(&after) ? rename(draft, path) : unlink(draft))) {
            log_write_failed(path, errno);
        }
    }
    free(draft);
    free(path);
}

/* Of the ranks that come to change the file, the first copies it while the others wait. */
static void copy_if_noted(void *argument)
{
    const target_t *file = argument;
    char *path = note_path(file->key);
    const int note = open(path, O_RDWR | O_CLOEXEC);

    if (note >= 0) {
        while (0 != flock(note, LOCK_EX) && EINTR == errno) {
        }
        const int from = 0 == access(path, F_OK)
                             ? openat(file->directory, file->path, O_RDONLY | O_CLOEXEC)
                             : -1;
        for (int number = 0; from >= 0 && sizeof number == read(note, &number, sizeof number);) {
            copy_into_log(from, &file->status, number);
        }
        (void) (from >= 0 && (close(from), unlink(path)));
        (void) close(note);
    }
    free(path);
}

typedef struct {
    const target_t *file;
    int to;
    const char *place;
    bool is_copied;
} held_t;

static void copy_if_readable(void *argument)
{
    held_t *held = argument;
    const int from = openat(held->file->directory, held->file->path, O_RDONLY | O_CLOEXEC);

    if (from >= 0) {
        copy_with_time(from, &held->file->status, held->to, held->place);
        held->is_copied = true;
        (void) close(from);
    }
}

static void hold_copy(early_t *input, const target_t *file)
{
    char *path = log_format(LOG_INPUT_NOTES "-XXXXXX", kernel.host.place.directory);

    log_directory_create(kernel.host.place.directory);
    held_t held = {file, mkostemp(path, O_CLOEXEC), path, false};
    (void) unlink(path);
    file_locks_spare(copy_if_readable, &held);
    input->copy = held.is_copied ? (int) descriptors_copy_high(held.to, true) : -1;
    (void) close(held.to);
    free(path);
}

static bool is_noted(const target_t *file)
{
    char *path = note_path(file->key);
    const bool has_note = 0 == access(path, F_OK);

    free(path);
    return has_note;
}

static void preserve(int directory, const char *path)
{
    target_t file = {.directory = directory, .path = path};

    if (0 != fstatat(directory, path, &file.status, 0) || !S_ISREG(file.status.st_mode) ||
        file.status.st_size < SMALLEST_INPUT) {
        return;
    }
    file.key = key_of(&file.status);
    for (early_t *one = early; NULL != one; one = one->next) {
        if (one->key == file.key && one->copy < 0) {
            hold_copy(one, &file);
        }
    }
    if (kernel.is_attached && is_noted(&file)) {
        file_locks_spare(copy_if_noted, &file);
    }
}

static void preserve_open(int fd)
{
    char path[32];

    (void) snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    preserve(AT_FDCWD, path);
}

void preserved_before_mapping(int fd)
{
    if (is_recording()) {
        preserve_open(fd);
    }
}

void preserved_before(const call_t *call)
{
    if (!is_recording() || !call_changes_files(call) || (!kernel.is_attached && NULL == early)) {
        return;
    }
    for (int i = 0; i < 4; i++) {
        if (ARG_CHANGED_PATH == call->syscall->arguments[i].kind) {
            preserve(call_directory(call, i), (const char *) call->arguments[i]);
        }
    }
    /* It may have been opened before the file was read. Once written, that is too new for an input.
     */
    descriptor_t *descriptor = descriptors_at(call_fd(call));
    if (fd_kind_is_file(descriptor->kind) && !descriptor->has_written) {
        preserve_open(call_fd(call));
        descriptor->has_written = call_writes(call) && call_data_length(call) > 0;
    }
}

void preserved_attach(void)
{
    struct stat status;

    for (early_t *one; NULL != (one = early); free(one)) {
        early = one->next;
        if (is_recording() && one->copy < 0) {
            leave_note(one->key, one->number);
        } else if (is_recording() && 0 == fstat(one->copy, &status)) {
            copy_into_log(one->copy, &status, one->number);
        }
        (void) (one->copy >= 0 && close(one->copy));
    }
}

int preserved_open(const char *name, int64_t modified)
{
    DIR *ranks = opendir(kernel.host.place.directory);
    int fd = -1;

    for (const struct dirent *entry; NULL != ranks && fd < 0 && NULL != (entry = readdir(ranks));) {
        char *copy = copy_path(log_rank_of(entry->d_name), number_of(name, modified));
        fd = open(copy, O_RDONLY | O_CLOEXEC);
        free(copy);
    }
    if (NULL != ranks) {
        (void) closedir(ranks);
    }
    return fd;
}
