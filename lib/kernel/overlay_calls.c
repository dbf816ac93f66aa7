/* Makes a replay's calls on the overlay. A call that the log has answered goes where the recorded
 * one went, whatever the links are today. Any other follows the links that the replay sees. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/kernel/logging.h"
#include "lib/kernel/overlay.h"

static const original_t unknown = {.size = UNKNOWN_SIZE};

/* A call that the log lacks finds today's files. But a log of format 1 lacks even those calls that
 * have changed them, and after a skip the call may be one of those that were passed over. */
static const original_t *unlogged_original(void)
{
    const bool may_have_changed = !kernel.host.has_stream || overlay_has_skipped();
    return overlay_has_outputs() && may_have_changed ? &unknown : NULL;
}

static char *absolute(int directory, const char *path)
{
    const char *base =
        AT_FDCWD == directory ? overlay_directory() : descriptors_at(directory)->path;
    char real[PATH_MAX];

    if (NULL == base) {
        (void) descriptors_name(directory, real);
        base = real;
    }
    return '/' == *path ? log_format("%s", path) : log_format("%s/%s", base, path);
}

char *overlay_path(const call_t *call, int index)
{
    const char *given = (const char *) call->arguments[index];
    const char *route = routes_path(call, index);

    return absolute('/' == *given ? AT_FDCWD : call_directory(call, index),
                    NULL == route ? given : route);
}

/* This takes the path over, and the caller frees the result. That is NULL if the links loop. */
static char *resolve(char *path, bool follows_last, bool is_logged)
{
    char *resolved =
        links_follow("/", path, follows_last, is_logged ? LINKS_NONE : LINKS_OVERLAID).path;

    free(path);
    return resolved;
}

void overlay_change_directory(const call_t *call, bool is_logged)
{
    char *directory = resolve(SYS_chdir == call->number ? overlay_path(call, 0)
                                                        : absolute((int) call->arguments[0], "."),
                              true, is_logged);
    if (NULL == directory) {
        log_stop("cannot follow the program into a directory, as the links to it form a loop. Put "
                 "them back as they were.");
    }
    overlay_enter(directory);
    free(directory);
}

/* A real descriptor for a stand-in's file, or -1 with errno set. */
static int open_for(const descriptor_t *descriptor, const original_t *original)
{
    const bool is_written = O_RDONLY != (descriptor->flags & O_ACCMODE);
    const int flags = (descriptor->flags & ~(O_TRUNC | O_EXCL | O_CREAT)) | O_CLOEXEC;
    char *path = resolve(log_format("%s", descriptor->path), true, false);

    if (NULL == path) {
        errno = ELOOP;
        return -1;
    }
    char *place = is_written ? overlay_place_to_change(path, COPY_TARGET, original)
                             : overlay_place_to_read(path);
    const int file =
        open(place, flags | (is_written && O_TMPFILE != (flags & O_TMPFILE) ? O_CREAT : 0), 0666);
    free(place);
    free(path);
    return file;
}

static void materialize(int fd, const original_t *original)
{
    descriptor_t *descriptor = descriptors_at(fd);

    if (NULL == descriptor->path || FD_STREAM == descriptor->kind ||
        FD_OVERLAY == descriptor->kind) {
        return;
    }
    if (descriptor->is_stand_in) {
        const int file = open_for(descriptor, original);
        if (file < 0) {
            log_stop("the replay has left its recording and needs %s: %s. Put the file back, or "
                     "replay the recorded build with the recorded arguments.",
                     descriptor->path, strerror(errno));
        }
        (void) dup3(file, fd, descriptor->flags & O_CLOEXEC);
        (void) close(file);
        descriptor->is_stand_in = false;
    }
    (void) lseek(fd, listings_offset(descriptor), SEEK_SET);
}

void overlay_materialize(int fd)
{
    materialize(fd, unlogged_original());
}

static bool removes_first_path(const call_t *call)
{
    return call_unlinks(call) || OLD_rmdir == call->number || call_renames(call);
}

static bool needs_contents(const call_t *call)
{
    return !call_unlinks(call) &&
           (SYS_openat != call->number || 0 == (call->arguments[2] & O_TRUNC));
}

/* What has a name today may be the work of the logged call itself, or of a later one. */
static copy_t choose_copy(const call_t *call, int index, bool is_logged)
{
    if (is_logged && SYS_openat == call->number) {
        return O_TMPFILE == (call->arguments[2] & O_TMPFILE) ? COPY_TARGET : COPY_FILE;
    }
    if (call_follows_link_at(call, index)) {
        return COPY_TARGET;
    }
    if (!is_logged) {
        return COPY_NAME;
    }
    return call_takes_name(call, index) ? COPY_UNLESS_LINK : COPY_NOTHING;
}

/* What the call's success shows that the name may have been. `source` is where it finds its first
 * path, if this is the second. */
static unsigned infer_type(const call_t *call, int index, const char *source)
{
    if (SYS_openat == call->number) {
        return O_TMPFILE == (call->arguments[2] & O_TMPFILE) ? MAY_BE_DIRECTORY : MAY_BE_FILE;
    }
    if (!call_makes_name(call, index) || (call_renames(call) && NULL == source)) {
        return MAY_BE_FILE | MAY_BE_DIRECTORY;
    }
    if (!call_renames(call)) {
        /* Another rank may have made it already, for a file of its own. */
        return OLD_mkdir == call->number || SYS_mkdirat == call->number ? MAY_BE_DIRECTORY : 0;
    }
    const mode_t type = path_type(source);
    return (S_IFDIR != type ? MAY_BE_FILE : 0) |
           (S_IFDIR == type || 0 == type ? MAY_BE_DIRECTORY : 0);
}

static bool needs_real_file(const call_t *call)
{
    return FDS_CLOSES != call->syscall->fds && FDS_COPIES != call->syscall->fds;
}

/* A call whose arguments name the overlay's files, and what it holds for that. */
typedef struct {
    call_t call;
    bool is_logged;
    const original_t *original; /* of its first file */
    char *paths[2], *places[2];
    int count;
    int copy; /* or -1 */
} redirected_t;

/* A descriptor that only reads is one of the real file, and yet can change its attributes or link
 * it. For such a one, this gives a descriptor of the copy, or -1, and returns true. */
static bool open_copy(redirected_t *to, int fd)
{
    const char *route = routes_path(&to->call, 0);

    if (O_RDONLY != (descriptors_at(fd)->flags & O_ACCMODE)) {
        return false;
    }
    char *path = NULL == route ? links_name_of(fd) : absolute(AT_FDCWD, route);
    if (NULL == path) {
        return false;
    }
    path = resolve(path, true, NULL != route);
    if (NULL == path) {
        return true;
    }
    if (NULL != route) {
        overlay_make_way(path, MAY_BE_FILE | MAY_BE_DIRECTORY, NULL);
    }
    char *place = overlay_place_to_change(path, COPY_TARGET, to->original);
    to->copy = open(place, O_RDONLY | O_CLOEXEC);
    free(place);
    free(path);
    return true;
}

static void redirect_descriptor(redirected_t *to, int index, bool is_changed)
{
    const int fd = (int) to->call.arguments[index];

    if (is_changed && !call_writes(&to->call) && open_copy(to, fd)) {
        to->call.arguments[index] = to->copy;
    } else {
        materialize(fd, to->original);
    }
}

/* Where the call finds the path at `index`. The caller frees it. */
static char *place_of(const redirected_t *to, const call_t *call, int index)
{
    const char *path = to->paths[to->count];

    if (ARG_CHANGED_PATH != call->syscall->arguments[index].kind) {
        return overlay_place_to_read(path);
    }
    if (to->is_logged) {
        overlay_make_way(path, infer_type(call, index, to->places[0]), routes_target(call, index));
    }
    const copy_t copy = choose_copy(call, index, to->is_logged);
    if (!needs_contents(call)) {
        return overlay_place_to_change(path, copy, &(original_t){0});
    }
    if (NULL == to->original || to->count > 0) {
        /* A name that the call replaces has nothing to verify. */
        return overlay_place_to_change(
            path, copy, NULL != to->original && call_exchanges(call) ? &unknown : NULL);
    }
    original_t original = *to->original;
    char *next_path = call_renames(call) ? overlay_path(call, 2 * index + 1) : NULL;
    original.is_appended_to = SYS_openat == call->number && 0 != (call->arguments[2] & O_APPEND);
    original.next_path = next_path;
    char *place = overlay_place_to_change(path, copy, &original);
    free(next_path);
    return place;
}

/* False if a path has too many links. */
static bool redirect(redirected_t *to, const call_t *call)
{
    for (int i = 0; i < 6; i++) {
        const argument_t argument = call->syscall->arguments[i];
        const bool is_changed = 0 != (argument.kind & (ARG_CHANGED_FD | ARG_CHANGED_PATH));
        const char *given = (const char *) call->arguments[i];
        if (argument_is_fd(argument) && needs_real_file(call)) {
            redirect_descriptor(to, i, is_changed);
        } else if (argument_is_path(argument) && to->count < 2 && NULL != given && '\0' != *given) {
            char *path =
                resolve(overlay_path(call, i), call_follows_link_at(call, i), to->is_logged);
            if (NULL == path) {
                return false;
            }
            to->paths[to->count] = path;
            to->places[to->count] = place_of(to, call, i);
            to->call.arguments[i] = (long) to->places[to->count++];
        } else if (argument_is_path(argument) && 1 == i && call_fd(call) >= 0) {
            redirect_descriptor(to, 0, is_changed);
        }
    }
    return true;
}

/* The mark goes with a file to its next name, and ends when the file is emptied. */
static void move_marks(const redirected_t *to)
{
    const bool is_first_marked = to->count > 0 && overlay_is_unverified(to->places[0]);
    const bool is_second_marked = to->count > 1 && overlay_is_unverified(to->places[1]);

    if (2 == to->count && is_first_marked != is_second_marked) {
        overlay_set_unverified(to->paths[1], is_first_marked);
        if (call_exchanges(&to->call)) {
            overlay_set_unverified(to->paths[0], is_second_marked);
        }
    } else if (is_first_marked && SYS_openat == to->call.number && !needs_contents(&to->call)) {
        overlay_set_unverified(to->paths[0], false);
    }
}

static long make_redirected(const call_t *call, const original_t *original, bool is_logged)
{
    redirected_t to = {*call, is_logged, original, .copy = -1};
    const bool may_block = call->syscall->may_block || SYSCALL_UNKNOWN == call->syscall->effect ||
                           (SYSCALL_POSITIONAL == call->syscall->effect && kernel.has_threads);
    long result = -ELOOP;

    if (redirect(&to, call)) {
        result = may_block ? record_wait(&to.call) : call_make(&to.call);
    }
    if (result >= 0) {
        move_marks(&to);
    }
    const bool is_gone = is_logged && -ENOENT == result;
    /* The recorded run has moved the real file, most likely to where this call does. */
    if (is_gone && 2 == to.count) {
        free(overlay_place_to_change(to.paths[1], COPY_UNLESS_LINK, original));
    }
    if ((0 == result || is_gone) && removes_first_path(call) && to.count > 0) {
        overlay_white_out(to.paths[0]);
    }
    for (int i = 0; i < to.count; i++) {
        free(to.paths[i]);
        free(to.places[i]);
    }
    (void) (to.copy >= 0 && close(to.copy));
    return result;
}

long overlay_mirror(call_t *call, const original_t *original)
{
    return make_redirected(call, original, true);
}

long overlay_make(call_t *call)
{
    if (SYS_getcwd == call->number) {
        const size_t length = strlen(overlay_directory()) + 1;
        if (length > (size_t) call->arguments[1]) {
            return -ERANGE;
        }
        memcpy((void *) call->arguments[0], overlay_directory(), length);
        return (long) length;
    }
    const long result = make_redirected(call, unlogged_original(), false);
    if (0 == result && (SYS_chdir == call->number || SYS_fchdir == call->number)) {
        overlay_change_directory(call, false);
    }
    return result;
}
