/* A snapshot shares the worker's table of descriptors, and the program's part of it must not go
 * back. The runtime's part must. So each of the runtime's descriptors gets a spare copy before a
 * snapshot, and a restart puts those back and closes all others. */
#include <fcntl.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"

enum { IS_CONNECTION = -1 };

typedef struct {
    int fd;
    int spare; /* or IS_CONNECTION */
    int flags; /* for dup3 */
} saved_t;

typedef struct {
    saved_t *items;
    size_t count;
} saved_set_t;

static struct {
    saved_set_t committed, next;
    ino_t *spared_sockets;
    size_t spared_count;
    unsigned checkpoint; /* that `next` is for */
    bool is_saved;
    unsigned unlogged; /* the shared count at the snapshot */
    uint64_t prefaces; /* likewise */
    uint64_t records;  /* their number then */
    int set_aside[STDERR_FILENO + 1];
} snapshots;

static bool is_programs(int fd)
{
    return FD_NONE != descriptors_at(fd)->kind;
}

static int flags_of(int fd)
{
    return 0 != (fcntl(fd, F_GETFD) & FD_CLOEXEC) ? O_CLOEXEC : 0;
}

static int socket_option(int fd, int option)
{
    int value = 0;
    (void) getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return value;
}

static ino_t inode_of(int fd)
{
    struct stat status = {0};
    (void) fstat(fd, &status);
    return status.st_ino;
}

/* Whether it leads to another rank, which must see it close when the worker closes it. */
static bool is_connection(int fd)
{
    const int domain = socket_option(fd, SO_DOMAIN);
    bool is_one = (AF_INET == domain || AF_INET6 == domain) &&
                  SOCK_STREAM == socket_option(fd, SO_TYPE) &&
                  0 == socket_option(fd, SO_ACCEPTCONN);

    for (size_t i = 0; is_one && i < snapshots.spared_count; i++) {
        is_one = inode_of(fd) != snapshots.spared_sockets[i];
    }
    return is_one;
}

static void spare_socket(int fd)
{
    if (is_connection(fd)) {
        snapshots.spared_sockets = log_must_have(
            reallocarray(snapshots.spared_sockets, snapshots.spared_count + 1, sizeof(ino_t)));
        snapshots.spared_sockets[snapshots.spared_count++] = inode_of(fd);
    }
}

void snapshots_spare_sockets(void)
{
    kernel_lock();
    descriptors_visit(spare_socket);
    kernel_unlock();
}

static int must(long result)
{
    if (result < 0) {
        log_stop("has too many open files for a snapshot. Raise the limit that `ulimit -n` shows.");
    }
    return (int) result;
}

static void put_closed_connection(int fd, int flags)
{
    int ends[2];

    (void) must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    const int closed = must(descriptors_copy_high(ends[0], true));
    (void) close(ends[0]);
    (void) close(ends[1]);
    if (closed != fd) {
        (void) dup3(closed, fd, flags);
        (void) close(closed);
    }
}

static void put_placeholder(int fd)
{
    const long null = RAW(SYS_openat, AT_FDCWD, (long) "/dev/null", O_RDWR | O_CLOEXEC);
    (void) RAW(SYS_dup3, null, fd, O_CLOEXEC);
    (void) RAW(SYS_close, null);
}

static bool holds(const saved_set_t *set, int fd, bool as_spare)
{
    for (size_t i = 0; i < set->count; i++) {
        if (fd == (as_spare ? set->items[i].spare : set->items[i].fd)) {
            return true;
        }
    }
    return false;
}

/* A restart will need the number, so the program must not get it. */
long snapshots_close(int fd)
{
    if (kernel_is_protected() && !descriptors_is_high(fd) &&
        holds(&snapshots.committed, fd, false)) {
        put_placeholder(fd);
        return 0;
    }
    return RAW(SYS_close, fd);
}

static void save(int fd)
{
    saved_set_t *set = &snapshots.next;

    if (!is_programs(fd) && !holds(&snapshots.committed, fd, true)) {
        set->items = log_must_have(reallocarray(set->items, set->count + 1, sizeof *set->items));
        set->items[set->count++] =
            (saved_t){fd, is_connection(fd) ? IS_CONNECTION : must(descriptors_copy_high(fd, true)),
                      flags_of(fd)};
    }
}

void snapshots_keep_descriptors(void)
{
    snapshots.next = (saved_set_t){0};
    descriptors_visit(save);
}

void snapshots_forget(int placeholder)
{
    for (size_t i = 0; i < snapshots.next.count; i++) {
        if (snapshots.next.items[i].fd > STDERR_FILENO) {
            (void) dup3(placeholder, snapshots.next.items[i].fd, O_CLOEXEC);
        }
    }
    free(snapshots.next.items);
    free(snapshots.committed.items);
    snapshots.next = snapshots.committed = (saved_set_t){0};
}

void snapshots_prepare(unsigned checkpoint, bool is_saved)
{
    kernel_lock();
    snapshots.checkpoint = checkpoint;
    snapshots.is_saved = is_saved;
    /* A rollback then cuts the stream between two files. */
    record_finish();
    open_files_save();
    snapshots_keep_descriptors();
    steady_save();
    timers_save(false);
    children_note_ends();
    moving_prepare(checkpoint, is_saved);
    regions_save();
    segments_save(checkpoint, is_saved);
    snapshots.unlogged = kernel.shared->unlogged;
    snapshots.prefaces = kernel.shared->prefaces;
    snapshots.records = kernel.writer.count;
    kernel_unlock();
}

static void begin_interval(void)
{
    changes_begin_interval(snapshots.checkpoint, snapshots.is_saved);
    regions_begin_interval();
    segments_begin_interval(snapshots.checkpoint);
    system_v_begin_interval(snapshots.checkpoint);
}

void snapshots_resume(bool is_committed)
{
    const saved_set_t loser = is_committed ? snapshots.committed : snapshots.next;

    kernel_lock();
    snapshots.committed = is_committed ? snapshots.next : snapshots.committed;
    for (size_t i = 0; i < loser.count; i++) {
        (void) close(loser.items[i].spare);
    }
    free(loser.items);
    regions_discard();
    segments_discard();
    carried_discard();
    open_files_settle(is_committed);
    if (is_committed) {
        begin_interval();
    }
    kernel_unlock();
}

/* The program's threads and signal handlers are running again, and may have added records. */
void snapshots_trim(void)
{
    kernel_lock();
    record_trim(snapshots.records);
    kernel_unlock();
}

/* A file that the dead worker had just opened for the program is left open, since closing it would
 * drop the program's locks on it. */
static void close_if_stray(int fd)
{
    struct stat status;
    const bool may_be_programs =
        (fd < MOST_DESCRIPTORS && kernel.shared->is_programs[fd]) ||
        (!descriptors_is_high(fd) && 0 == fstat(fd, &status) && S_ISREG(status.st_mode));

    if (!may_be_programs && !holds(&snapshots.next, fd, false) &&
        !holds(&snapshots.next, fd, true)) {
        (void) close(fd);
    }
}

void snapshots_become_rank(void)
{
    kernel.role = ROLE_RANK;
    kernel.shared->worker = kernel_real_pid();
    kernel.main_thread = (pid_t) RAW(SYS_gettid, 0);
    thread.fork = KERNEL_FORK_COPIES;
}

/* What every new worker does. */
static void restore_runtime(void)
{
    once_restart();
    kernel_writer_clear_spares(&kernel.writer);
    descriptors_visit(close_if_stray);
    free(snapshots.committed.items);
    snapshots.committed = snapshots.next;
    for (const saved_t *one = snapshots.next.items;
         one < snapshots.next.items + snapshots.next.count; one++) {
        if (IS_CONNECTION == one->spare) {
            put_closed_connection(one->fd, one->flags);
        } else {
            (void) dup3(one->spare, one->fd, one->flags);
        }
    }
    regions_restore();
    signals_restart();
    carried_discard();
    steady_restart();
    open_files_settle(true);
}

const char *snapshots_roll_back(void)
{
    static log_error_t error;
    const log_place_t *place = &kernel.host.place;

    snapshots_become_rank();
    kernel_lock();
    restore_runtime();
    once_roll_back();
    kernel_writer_cut(&kernel.writer);
    kernel.shared->unlogged = snapshots.unlogged;
    kernel.shared->prefaces = snapshots.prefaces;
    kernel.shared->irreversible_until = 0;
    const char *problem =
        undo_roll_back_own(place->directory, snapshots.checkpoint, place->rank, &error)
            ? open_files_restore()
            : error.text;
    problem = NULL != problem ? problem : segments_roll_back(snapshots.checkpoint);
    begin_interval();
    signals_roll_back();
    kernel_unlock();
    return RUNNING_ON_VALGRIND ? "it runs under valgrind" : problem;
}

const char *snapshots_irreversible(unsigned checkpoint)
{
    return kernel.shared->irreversible_until > checkpoint ? kernel.shared->irreversible_text.text
                                                          : NULL;
}

const char *snapshots_restart(void)
{
    snapshots_become_rank();
    kernel_lock();
    restore_runtime();
    segments_restart();
    begin_interval();
    kernel_unlock();

    if (RUNNING_ON_VALGRIND) {
        return "a run under valgrind";
    }
    if (snapshots.unlogged != kernel.shared->unlogged) {
        return kernel.shared->unlogged_text.text;
    }
    return NULL != timers_unlogged() ? timers_unlogged() : regions_unlogged();
}

static fd_kind_t kind_of_standard(int fd)
{
    return STDOUT_FILENO == fd ? FD_STDOUT : FD_STDERR;
}

void snapshots_before_split(void)
{
    kernel_lock();
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (kind_of_standard(fd) != descriptors_at(fd)->kind) {
            snapshots.set_aside[fd] = (int) descriptors_copy_high(fd, true);
            (void) dup2(descriptors_output(kind_of_standard(fd)), fd);
        }
    }
    timers_save(true);
    thread.fork = KERNEL_FORK_HANDS_OVER;
    kernel_unlock();
}

void snapshots_after_split(void)
{
    snapshots_become_rank();
    kernel_lock();
    descriptors_save_outputs();
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (snapshots.set_aside[fd] > 0) {
            (void) dup2(snapshots.set_aside[fd], fd);
            (void) close(snapshots.set_aside[fd]);
        } else if (snapshots.set_aside[fd] < 0) {
            (void) close(fd);
        }
    }
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        if (fd_kind_is_output(descriptors_at(fd)->kind)) {
            (void) dup3(descriptors_output(descriptors_at(fd)->kind), fd, flags_of(fd));
        }
    }
    signals_catch_up();
    kernel_unlock();
}

/* The numbers stay taken, in case something flushes one of the program's streams. */
static void let_go_of(int fd)
{
    if ((is_programs(fd) && STDOUT_FILENO != fd && STDERR_FILENO != fd) ||
        (fd > 0 && (fd == snapshots.set_aside[1] || fd == snapshots.set_aside[2]))) {
        put_placeholder(fd);
    } else if (is_connection(fd)) {
        put_closed_connection(fd, flags_of(fd));
    }
}

void snapshots_let_go(void)
{
    threads_dismiss(&program_threads);
    (void) setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    __fpurge(stdout);
    __fpurge(stderr);
    descriptors_visit(let_go_of);
}
