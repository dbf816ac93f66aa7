#include "lib/undo/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/log/error.h"
#include "lib/supervisor/system.h"
#include "lib/undo/mute.h"
#include "lib/undo/undo.h"
#include "lib/undo/writers.h"

#define LINK_PATH "/proc/self/fd/%d"

typedef struct {
    int fd;
    int flags;
    struct stat status;
    off_t offset;
    char *path;
} descriptor_t;

typedef struct {
    descriptor_t *items;
    size_t count;
} descriptors_t;

static descriptors_t spared_sockets, spared_pipes, saved_files;

static descriptors_t list_of_type(mode_t type)
{
    descriptors_t list = {0};
    DIR *table = opendir("/proc/self/fd");

    (void) system_must(NULL == table ? -1 : 0, "list open files");
    for (const struct dirent *entry; NULL != table && NULL != (entry = readdir(table));) {
        descriptor_t one = {.fd = (int) strtol(entry->d_name, NULL, 10)};
        if ('.' != entry->d_name[0] && 0 == fstat(one.fd, &one.status) &&
            type == (one.status.st_mode & S_IFMT)) {
            one.flags = fcntl(one.fd, F_GETFL);
            list.items = reprise_must_have(reallocarray(list.items, list.count + 1, sizeof one));
            list.items[list.count++] = one;
        }
    }
    if (NULL != table) {
        (void) closedir(table);
    }
    return list;
}

/* Whether the list has the same file open in a way other than `unlike_access`. */
static bool list_has(const descriptors_t *list, const descriptor_t *wanted, int unlike_access)
{
    for (size_t i = 0; i < list->count; i++) {
        if (system_is_same_file(&list->items[i].status, &wanted->status) &&
            (list->items[i].flags & O_ACCMODE) != unlike_access) {
            return true;
        }
    }
    return false;
}

static int socket_option(int fd, int option)
{
    int value = 0;
    (void) getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return value;
}

static bool is_connection(int fd)
{
    const int domain = socket_option(fd, SO_DOMAIN);
    return (AF_INET == domain || AF_INET6 == domain) && SOCK_STREAM == socket_option(fd, SO_TYPE) &&
           0 == socket_option(fd, SO_ACCEPTCONN);
}

void descriptors_spare_sockets(void)
{
    spared_sockets = list_of_type(S_IFSOCK);
}

static void drop_connections(void)
{
    const descriptors_t sockets = list_of_type(S_IFSOCK);

    for (size_t i = 0; i < sockets.count; i++) {
        const descriptor_t *one = &sockets.items[i];
        int ends[2];
        if (is_connection(one->fd) && !list_has(&spared_sockets, one, -1)) {
            system_must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "make a socket");
            system_replace_descriptor(one->fd, ends[0]);
            (void) close(ends[0]);
            (void) close(ends[1]);
        }
    }
    free(sockets.items);
}

static void reopen(const descriptor_t *file, const char *path)
{
    const int reopened = open(path, file->flags & ~O_NOFOLLOW);
    system_replace_descriptor(file->fd, reopened);
    (void) close(reopened);
}

static bool holds_lock(int fd)
{
    char text[512] = "";
    char *path = log_format("/proc/self/fdinfo/%d", fd);
    const int information = open(path, O_RDONLY | O_CLOEXEC);

    (void) !read(information, text, sizeof text - 1);
    (void) close(information);
    free(path);
    return NULL != strstr(text, "\nlock:");
}

/* Such a lock as HDF5 takes lasts until every process has closed the descriptor. */
static void drop_locks(void)
{
    const descriptors_t files = list_of_type(S_IFREG);

    for (size_t i = 0; i < files.count; i++) {
        if (holds_lock(files.items[i].fd)) {
            char *link = log_format(LINK_PATH, files.items[i].fd);
            reopen(&files.items[i], link);
            free(link);
        }
    }
    free(files.items);
}

void descriptors_let_go(void)
{
    drop_connections();
    drop_locks();
}

void descriptors_spare_pipes(void)
{
    spared_pipes = list_of_type(S_IFIFO);
}

bool descriptors_lead_to_child(void)
{
    const descriptors_t pipes = list_of_type(S_IFIFO);
    bool found = false;

    for (size_t i = 0; i < pipes.count; i++) {
        const descriptor_t *end = &pipes.items[i];
        found = found || (!list_has(&spared_pipes, end, -1) &&
                          !list_has(&pipes, end, end->flags & O_ACCMODE));
    }
    free(pipes.items);
    return found;
}

/* Returns NULL for shared memory too, which is not the program's data. */
static char *target_of(int fd)
{
    char link[32];
    char target[PATH_MAX] = "";

    (void) snprintf(link, sizeof link, LINK_PATH, fd);
    const bool is_data = readlink(link, target, sizeof target - 1) > 0 &&
                         !reprise_starts_with(target, "/memfd:") && undo_covers(target);
    return is_data ? reprise_must_have(strdup(target)) : NULL;
}

char *descriptors_name_of(int fd)
{
    struct stat status;
    const bool is_named = 0 == fstat(fd, &status) && S_ISREG(status.st_mode) && status.st_nlink > 0;
    return is_named ? target_of(fd) : NULL;
}

/* A path that opens the file, or NULL. */
static char *path_of(const descriptor_t *file)
{
    char *target = target_of(file->fd);

    if (NULL == target || file->status.st_nlink > 0) {
        return target;
    }
    free(target);
    return log_format(LINK_PATH, file->fd);
}

void descriptors_save_files(void)
{
    static bool is_past_first;

    for (size_t i = 0; i < saved_files.count; i++) {
        free(saved_files.items[i].path);
    }
    free(saved_files.items);

    saved_files = list_of_type(S_IFREG);
    for (size_t i = 0; i < saved_files.count; i++) {
        descriptor_t *file = &saved_files.items[i];
        const int access = file->flags & O_ACCMODE;

        file->offset = lseek(file->fd, 0, SEEK_CUR);
        file->path = path_of(file);
        if (NULL != file->path && O_RDONLY != access) {
            /* Where it cannot read, a replay that writes the same bytes again is enough. */
            const bool rereads = O_RDWR == access && 0 == (file->flags & O_APPEND);
            undo_keep(file->path, rereads ? CHANGE_OVERWRITE : CHANGE_APPEND);
        }
        /* Nobody saw it opened. */
        if (NULL != file->path && O_RDWR == access && !is_past_first) {
            writers_note_reading_back(file->path);
        }
    }
    is_past_first = true;
}

void descriptors_restore_files(void)
{
    for (size_t i = 0; i < saved_files.count; i++) {
        const descriptor_t *file = &saved_files.items[i];
        struct stat named;

        if (NULL == file->path) {
            continue;
        }
        /* A file that was renamed or removed has come back as a copy. */
        if (0 == stat(file->path, &named) && !system_is_same_file(&named, &file->status)) {
            reopen(file, file->path);
        }
        (void) lseek(file->fd, file->offset, SEEK_SET);
        if (0 != (file->flags & O_APPEND) && writers_are_several(file->path)) {
            mute_descriptor(file->fd);
        }
    }
}
