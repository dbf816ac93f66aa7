#include "lib/log/saved.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/info.h"

#define INDEX_PATH SAVED_DIRECTORY "/index"
#define COMMAND_PATH SAVED_DIRECTORY "/command"
#define RANK_COMMAND_PREFIX "command-"
#define RANK_COMMAND_PATH SAVED_DIRECTORY "/" RANK_COMMAND_PREFIX "%d"
#define WRAPPER_PATH SAVED_DIRECTORY "/wrapper"

char *saved_images_path(const char *directory, int rank)
{
    char *store = log_format(SAVED_DIRECTORY, directory);
    char *path = log_rank_path(store, rank);

    free(store);
    return path;
}

void *saved_greeting_pack(saved_greeting_t greeting, size_t *size)
{
    char *message = NULL;
    FILE *text = log_must_have(open_memstream(&message, size));

    for (char **variable = environ; NULL != *variable; variable++) {
        greeting.variable_count++;
    }
    (void) fwrite(&greeting, sizeof greeting, 1, text);
    for (char **variable = environ; NULL != *variable; variable++) {
        (void) fwrite(*variable, strlen(*variable) + 1, 1, text);
    }
    return log_must_have(0 == fclose(text) ? message : NULL);
}

char **saved_greeting_environment(saved_greeting_t *greeting)
{
    char **variables =
        (char **) log_must_have(calloc(greeting->variable_count + 1, sizeof(char *)));
    char *next = (char *) (greeting + 1);

    for (uint32_t i = 0; i < greeting->variable_count; i++) {
        variables[i] = next;
        next += strlen(next) + 1;
    }
    return variables;
}

static uint64_t checksum_of(const saved_index_t *index)
{
    return XXH3_64bits(index, offsetof(saved_index_t, checksum));
}

static bool read_index(int fd, const char *path, saved_index_t *index, log_error_t *error)
{
    const ssize_t length = read(fd, index, sizeof *index);

    if (length < 0) {
        return log_refuse_unreadable(error, path);
    }
    return log_preamble_check(index->preamble, LOG_SAVED, path, error) &&
           ((sizeof *index == length && checksum_of(index) == index->checksum &&
             index->count <= SAVED_MOST_KEPT) ||
            log_refuse_damaged(error, path, "fails its checksum"));
}

bool saved_index_read(const char *directory, saved_index_t *index, log_error_t *error)
{
    char *path = log_format(INDEX_PATH, directory);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_sound = fd >= 0 || ENOENT == errno || ENOTDIR == errno;

    *index = (saved_index_t){0};
    if (fd >= 0) {
        is_sound = read_index(fd, path, index, error);
        (void) close(fd);
    } else if (!is_sound) {
        (void) log_refuse_unreadable(error, path);
    }
    free(path);
    return is_sound;
}

void saved_index_add(saved_index_t *index, saved_checkpoint_t newest, unsigned most)
{
    index->count = index->count < most ? index->count + 1 : most;
    memmove(index->checkpoints + 1, index->checkpoints, (index->count - 1) * sizeof newest);
    index->checkpoints[0] = newest;
}

/* Frees the path. */
static int replace_synced(char *path, const void *bytes, size_t size)
{
    const int cause = log_replace_synced(path, bytes, size);

    free(path);
    return cause;
}

/* Frees the path. */
static bool exists(char *path)
{
    const bool is_there = 0 == access(path, F_OK);

    free(path);
    return is_there;
}

void saved_note_wrapper(const char *directory)
{
    (void) replace_synced(log_format(WRAPPER_PATH, directory), "", 0);
}

bool saved_job_has_wrapper(const char *directory)
{
    return exists(log_format(WRAPPER_PATH, directory));
}

int saved_index_write(const char *directory, const saved_index_t *index)
{
    saved_index_t sealed = *index;

    sealed.preamble = log_preamble(LOG_SAVED);
    sealed.checksum = checksum_of(&sealed);
    return replace_synced(log_format(INDEX_PATH, directory), &sealed, sizeof sealed);
}

/* Frees the path. */
static char *read_command(char *path)
{
    FILE *file = fopen(path, "re");
    char *command = NULL;

    if (NULL != file && getdelim(&command, &(size_t){0}, '\0', file) < 0) {
        free(command);
        command = NULL;
    }
    (void) (NULL != file && fclose(file));
    free(path);
    return command;
}

char *saved_command_read(const char *directory)
{
    return read_command(log_format(COMMAND_PATH, directory));
}

int saved_command_write(const char *directory, const char *command)
{
    return replace_synced(log_format(COMMAND_PATH, directory), command, strlen(command));
}

char *saved_rank_command_read(const char *directory, int rank)
{
    return read_command(log_format(RANK_COMMAND_PATH, directory, rank));
}

int saved_rank_command_write(const char *directory, int rank, const char *command)
{
    return replace_synced(log_format(RANK_COMMAND_PATH, directory, rank), command, strlen(command));
}

static char *finished_path(const char *directory, int rank)
{
    char *images = saved_images_path(directory, rank);
    char *path = log_format("%s/finished", images);

    free(images);
    return path;
}

static bool have_all_finished(const char *directory, int first, int size)
{
    int count = 0;

    while (count < size && exists(finished_path(directory, (first + count) % size))) {
        count++;
    }
    return count == size;
}

static bool is_of_ranks(const char *name, const void *unused)
{
    (void) unused;
    return log_rank_of(name) >= 0 || 0 == strcmp(name, "finishing");
}

static void delete_images(const char *directory)
{
    char *store = log_format(SAVED_DIRECTORY, directory);

    reprise_remove_matching(store, is_of_ranks, NULL);
    free(store);
}

bool saved_note_rank_finished(const char *directory, int rank, int size)
{
    char *path = finished_path(directory, rank);
    char *turn = log_format(SAVED_DIRECTORY "/finishing", directory);
    char *store = log_format(SAVED_DIRECTORY, directory);
    const char *command = getenv(SAVED_COMMAND_VARIABLE);

    log_directory_create(store);
    if (NULL != command && !exists(log_format(RANK_COMMAND_PATH, directory, rank))) {
        (void) saved_rank_command_write(directory, rank, command);
    }
    log_directory_create(path);
    (void) log_sync_name(path);
    /* Two ranks may each find that they are the last. */
    const bool is_last = have_all_finished(directory, rank, size) && 0 == mkdir(turn, S_IRWXU);
    free(store);
    free(turn);
    free(path);
    return is_last;
}

bool saved_note_job_finished(const char *directory)
{
    const bool is_noted = 0 == saved_index_write(directory, &(saved_index_t){.has_finished = true});

    if (is_noted) {
        delete_images(directory);
    }
    return is_noted;
}

void saved_note_rank_running(const char *directory, int rank)
{
    char *path = finished_path(directory, rank);

    (void) (0 == rmdir(path) && log_sync_name(path));
    free(path);
}

/* That rank's info says how many there are. */
static bool has_exited_well(const char *directory, int rank, int *size)
{
    log_info_t info;

    if (!log_info_read(&info, directory, rank, &(log_error_t){0})) {
        return false;
    }
    log_info_close(&info);
    *size = info.size;
    return LOG_ENDED_EXITED == info.ending && 0 == info.ending_detail;
}

bool saved_job_has_finished(const char *directory)
{
    char *command = saved_command_read(directory);
    const bool marks_ranks = NULL != command;
    saved_index_t index;
    int size = 1;
    int rank = 0;

    free(command);
    if (!saved_index_read(directory, &index, &(log_error_t){0}) || index.is_recording) {
        return false;
    }
    /* The log's endings come before the program's last output, and are not synced. */
    if (marks_ranks || index.has_finished || index.count > 0) {
        size = (int) index.size;
        (void) (0 == size && has_exited_well(directory, 0, &size));
        /* The marks go once the index has the news. */
        return (size > 0 && have_all_finished(directory, 0, size)) ||
               (saved_index_read(directory, &index, &(log_error_t){0}) && index.has_finished);
    }
    while (rank < size && has_exited_well(directory, rank, &size)) {
        rank++;
    }
    return rank == size;
}

static bool describes_launch(const char *name, const void *unused)
{
    (void) unused;
    return reprise_starts_with(name, RANK_COMMAND_PREFIX) || 0 == strcmp(name, "wrapper");
}

void saved_delete(const char *directory)
{
    char *store = log_format(SAVED_DIRECTORY, directory);
    char *command = log_format(COMMAND_PATH, directory);
    char *path = log_format(INDEX_PATH, directory);

    (void) (0 == unlink(command) && log_sync_name(command));
    (void) (0 == unlink(path) && log_sync_name(path));
    delete_images(directory);
    reprise_remove_matching(store, describes_launch, NULL);
    free(store);
    free(command);
    free(path);
}
