#include "ompi/mca/vprotocol/pessimist/recovery/core/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ompi/mca/vprotocol/pessimist/recovery/core/system.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/undo.h"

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

static void replace(int fd, int replacement)
{
    const bool closes_on_exec = 0 != (fcntl(fd, F_GETFD) & FD_CLOEXEC);
    (void) dup3(replacement, fd, closes_on_exec ? O_CLOEXEC : 0);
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

void descriptors_drop_connections(void)
{
    const descriptors_t sockets = list_of_type(S_IFSOCK);

    for (size_t i = 0; i < sockets.count; i++) {
        const descriptor_t *one = &sockets.items[i];
        int ends[2];
        if (is_connection(one->fd) && !list_has(&spared_sockets, one, -1)) {
            system_must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "make a socket");
            replace(one->fd, ends[0]);
            (void) close(ends[0]);
            (void) close(ends[1]);
        }
    }
    free(sockets.items);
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

/* A path that opens the file. Returns NULL for shared memory, which is not the program's data. */
static char *path_of(const descriptor_t *file)
{
    char target[PATH_MAX] = "";
    char *link = system_format("/proc/self/fd/%d", file->fd);

    if (readlink(link, target, sizeof target - 1) < 0 || system_starts_with(target, "/memfd:") ||
        !undo_covers(target)) {
        free(link);
        return NULL;
    }
    if (0 == file->status.st_nlink) {
        return link;
    }
    free(link);
    return reprise_must_have(strdup(target));
}

void descriptors_save_files(void)
{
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
    }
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
            const int reopened = open(file->path, file->flags);
            replace(file->fd, reopened);
            (void) close(reopened);
        }
        (void) lseek(file->fd, file->offset, SEEK_SET);
        if (0 != (file->flags & O_APPEND)) {
            undo_mute_if_shared(file->fd, file->path);
        }
    }
}
