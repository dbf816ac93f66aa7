/* Follows symbolic links one name at a time. A replay cannot leave that to the kernel, since a link
 * in the upper directory may lead back to a real file. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/kernel/overlay.h"

/* Removes ".", ".." and doubled slashes, without asking the file system. */
static char *normalize(char *path)
{
    char *end = path;
    for (const char *next = path; '\0' != *(next += strspn(next, "/"));) {
        const size_t length = strcspn(next, "/");
        if (2 == length && 0 == strncmp(next, "..", 2)) {
            while (end > path && '/' != *--end) {
            }
        } else if (1 != length || '.' != *next) {
            *end++ = '/';
            end = (char *) memmove(end, next, length) + length;
        }
        next += length;
    }
    *(end == path ? end + 1 : end) = '\0';
    return path;
}

char *links_read(const char *path)
{
    char target[PATH_MAX];
    const ssize_t length = readlink(path, target, sizeof target);

    return length > 0 ? log_format("%.*s", (int) length, target) : NULL;
}

char *links_name_of(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    char path[PATH_MAX];

    if (descriptor->is_stand_in) {
        const bool is_file = fd_kind_is_file(descriptor->kind) || FD_INPUT == descriptor->kind;
        return is_file && NULL != descriptor->path ? log_format("%s", descriptor->path) : NULL;
    }
    return descriptors_name(fd, path) && (S_IFREG == path_type(path) || S_IFDIR == path_type(path))
               ? log_format("%s", path)
               : NULL;
}

/* Some of the kernel's links lead to ordinary files. The standard streams stay what they are. */
static char *read_special_link(const char *path)
{
    static const char *const tables[] = {"/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"};

    if (0 == strcmp(path, "/proc/self/cwd")) {
        return kernel_is_replay() ? log_format("%s", overlay_directory()) : getcwd(NULL, 0);
    }
    if (0 == strcmp(path, "/proc/self/root")) {
        return log_format("/");
    }
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        char *end = NULL;
        const long fd =
            reprise_starts_with(path, tables[i]) ? strtol(path + strlen(tables[i]), &end, 10) : 0;
        if (fd > STDERR_FILENO && '\0' == *end) {
            return links_name_of((int) fd);
        }
    }
    return NULL;
}

static char *read_link(const char *path, links_view_t view)
{
    if (path_is_special(path)) {
        return read_special_link(path);
    }
    if (LINKS_NONE == view) {
        return NULL;
    }
    return LINKS_REAL == view ? links_read(path) : overlay_read_link(path);
}

followed_t links_follow(const char *base, const char *path, bool follows_last, links_view_t view)
{
    enum { MOST_LINKS = 40 };
    followed_t done = {.path = log_format("%s", '/' == *path ? "/" : base)};
    char *rest = NULL;

    while (done.links <= MOST_LINKS && '\0' != *(path += strspn(path, "/"))) {
        const size_t length = strcspn(path, "/");
        char *longer = normalize(log_format("%s/%.*s", done.path, (int) length, path));
        path += length;
        const bool is_last = '\0' == path[strspn(path, "/")];
        char *target = !is_last || follows_last ? read_link(longer, view) : NULL;
        if (NULL == target) {
            free(done.path);
            done.path = longer;
            continue;
        }
        if ('/' == *target) {
            done.path[1] = '\0';
            done.has_absolute_link = true;
        }
        char *new_rest = log_format("%s%s", target, path);
        free(rest);
        path = rest = new_rest;
        done.links++;
        free(target);
        free(longer);
    }
    free(rest);
    if (done.links > MOST_LINKS) {
        free(done.path);
        done.path = NULL;
    }
    return done;
}
