/* A call's route is where its path led, if that was through symbolic links. The job may change
 * those later, so the call's record has the route, and a replay follows no link for a logged call.
 * docs/log-format.md has the form. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "lib/kernel/overlay.h"

/* Each of a call's two paths has a route, and a target. */
enum { TEXTS_PER_PATH = 2, TEXTS = 2 * TEXTS_PER_PATH };

static int first_text_of(const call_t *call, int index)
{
    const int first = call_find(call, ARG_CHANGED_PATH);
    return first >= 0 && index > first ? TEXTS_PER_PATH : 0;
}

static const char *skip_texts(const char *text, int count)
{
    for (int i = 0; i < count; i++) {
        text += strlen(text) + 1;
    }
    return text;
}

static const char *text_at(const call_t *call, int number)
{
    const char *text = NULL == call->routes ? "" : skip_texts(call->routes, number);
    return '\0' == *text ? NULL : text;
}

const char *routes_path(const call_t *call, int index)
{
    return text_at(call, first_text_of(call, index));
}

const char *routes_target(const call_t *call, int index)
{
    return text_at(call, first_text_of(call, index) + 1);
}

size_t routes_size(const char *routes)
{
    return (size_t) (skip_texts(routes, TEXTS) - routes);
}

/* The intent holds them, so that they outlive a worker that has made the call and not logged it. */
static char *buffer(void)
{
    return kernel.shared->intent.routes;
}

void routes_recall(call_t *call)
{
    call->routes = routes_are_needed(call) && routes_size(buffer()) > TEXTS ? buffer() : NULL;
}

void routes_answer(call_t *call, const kernel_record_t *record)
{
    if (record->length > 0 && !call_has(call, ARG_ANY_OUTPUT) &&
        record->length + TEXTS <= KERNEL_LONGEST_PAYLOAD) {
        memset(mempcpy(buffer(), record + 1, record->length), 0, TEXTS);
        call->routes = buffer();
    }
}

/* Takes the texts over. */
static void keep(call_t *call, char *texts[TEXTS])
{
    size_t size = TEXTS;

    for (int i = 0; i < TEXTS; i++) {
        size += NULL == texts[i] ? 0 : strlen(texts[i]);
    }
    const bool fits = size + TEXTS <= KERNEL_LONGEST_PAYLOAD;
    char *end = buffer();
    for (int i = 0; i < TEXTS; i++) {
        end = stpcpy(end, fits && NULL != texts[i] ? texts[i] : "") + 1;
        free(texts[i]);
    }
    call->routes = fits && size > TEXTS ? buffer() : NULL;
}

/* It takes at most one system call. Before Linux 5.6, that cannot clear a path of several names. */
static bool may_have_links(int directory, const char *path, bool with_last)
{
    enum { NO_SYMLINKS = 4 };
    static bool is_refused;
    /* Nothing can be opened like this, so there is nothing to close. */
    const struct {
        uint64_t flags, mode, resolve;
    } how = {O_WRONLY | O_DIRECTORY | (with_last ? 0 : O_NOFOLLOW), 0, NO_SYMLINKS};

    if (NULL == strchr(path, '/')) {
        return with_last && RAW(SYS_readlinkat, directory, (long) path, (long) &(char){0}, 1) > 0;
    }
    if (is_refused || RUNNING_ON_VALGRIND) {
        return true;
    }
    const long result = RAW(NEW_openat2, directory, (long) path, (long) &how, sizeof how);
    is_refused = -ENOSYS == result || -EPERM == result;
    return -ENOENT != result && -ENOTDIR != result && -EISDIR != result;
}

static char *relative_to(const char *base, const char *path)
{
    char *shared = log_format("%s", base);
    char *route = log_format(".");

    while (!path_is_below(path, shared)) {
        char *higher = log_format("%s/..", route);
        free(route);
        route = higher;
        *strrchr(shared, '/') = '\0';
    }
    char *whole = log_format("%s%s", route, path + strlen(shared));
    free(route);
    free(shared);
    return whole;
}

/* A route is relative where it can be, since the job's directory may be moved before a replay. */
static void trace(const call_t *call, int index, bool follows_last, char *texts[TEXTS_PER_PATH])
{
    const char *given = (const char *) call->arguments[index];
    const bool is_absolute = '/' == *given;
    const int directory = is_absolute ? AT_FDCWD : call_directory(call, index);
    char *base = AT_FDCWD == directory ? getcwd(NULL, 0) : links_name_of(directory);

    if (NULL == base && !is_absolute) {
        return;
    }
    const followed_t led = links_follow(base, given, follows_last, LINKS_REAL);
    if (NULL != led.path && led.links > 0) {
        const bool stays_relative = !is_absolute && !led.has_absolute_link;
        const bool comes_back = (!is_absolute || path_is_special(given)) && NULL != base &&
                                path_is_below(led.path, base);
        texts[0] =
            stays_relative || comes_back ? relative_to(base, led.path) : log_format("%s", led.path);
    }
    if (NULL != led.path && call_takes_name(call, index)) {
        texts[1] = links_read(led.path);
    }
    free(led.path);
    free(base);
}

/* As in the usual rename, from one name to another in the same directory. */
static bool is_beside_first(const call_t *call, int index)
{
    const int first = call_find(call, ARG_CHANGED_PATH);
    const char *path = (const char *) call->arguments[index];
    const char *slash = strrchr(path, '/');

    return first >= 0 && first < index && NULL != slash && 0 != call->arguments[first] &&
           call_directory(call, first) == call_directory(call, index) &&
           0 == strncmp(path, (const char *) call->arguments[first], (size_t) (slash + 1 - path));
}

/* `is_first_clear` says that the call's first path has no links. Returns the same of this one. */
static bool find_for_path(const call_t *call, int index, bool is_first_clear, char *texts[TEXTS])
{
    const char *given = (const char *) call->arguments[index];
    const bool follows_last = call_follows_link_at(call, index) || '/' == given[strlen(given) - 1];
    const bool with_last = follows_last || call_takes_name(call, index);

    if ((is_first_clear && !with_last && is_beside_first(call, index)) ||
        !may_have_links(call_directory(call, index), given, with_last)) {
        return true;
    }
    trace(call, index, follows_last, texts + first_text_of(call, index));
    return false;
}

/* Opening a file only to read it logs no route, so a call that changes its attributes must. */
static char *find_for_descriptor(int fd)
{
    char *path = O_RDONLY == (descriptors_at(fd)->flags & O_ACCMODE) ? links_name_of(fd) : NULL;
    char *base = NULL == path ? NULL : getcwd(NULL, 0);

    if (NULL != base && path_is_below(path, base)) {
        char *absolute = path;
        path = relative_to(base, absolute);
        free(absolute);
    }
    free(base);
    return path;
}

void routes_find(call_t *call)
{
    char *texts[TEXTS] = {call_fd(call) < 0 ? NULL : find_for_descriptor(call_fd(call))};
    bool is_clear = false;

    for (int i = 0; i < 6; i++) {
        const char *given = (const char *) call->arguments[i];
        if (argument_is_path(call->syscall->arguments[i]) && NULL != given && '\0' != *given) {
            is_clear = find_for_path(call, i, is_clear, texts);
        }
    }
    keep(call, texts);
}
