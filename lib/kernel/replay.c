/* A replay may run a program that was rebuilt to print more, or go on past its recording's end. So
 * a call is looked for among those that were logged between the same two MPI events. One that is
 * not there is made on the overlay.
 *
 * A file that the log opens is not really opened. A stand-in holds its number. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/kernel/clocks.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"

static void pass(logged_t *logged)
{
    if (KERNEL_UNLOGGED == logged->record->number) {
        kernel_warn("after event %u, the recording could not log %s. From here on the replay may "
                    "not be the recorded run.",
                    logged->record->event, (const char *) (logged->record + 1));
    }
    records_use(logged);
}

static bool is_early_end(const logged_t *logged)
{
    return KERNEL_MPI_INIT == logged->record->number && !kernel.is_attached;
}

void replay_drop_old(bool even_other_threads)
{
    for (logged_t *next; NULL != (next = records_peek(0)) && !is_early_end(next);) {
        const int32_t age = kernel_age(next->record);
        const bool may_still_come = KERNEL_SIGNAL == next->record->number ||
                                    (kernel.has_threads && !records_is_optional(next) &&
                                     (NULL == records_peek(RECORDS_WINDOW / 2) ||
                                      !records_peek(RECORDS_WINDOW / 2)->is_used));
        if ((age <= 0 || (may_still_come && !even_other_threads)) &&
            (age < 0 || KERNEL_UNLOGGED != next->record->number)) {
            break;
        }
        pass(next);
    }
}

static logged_t *find(const call_t *call)
{
    replay_drop_old(false);
    for (size_t distance = 0; distance < RECORDS_WINDOW; distance++) {
        logged_t *logged = records_peek(distance);
        if (NULL == logged || is_early_end(logged) ||
            (thread.is_main && !kernel.has_threads && kernel_age(logged->record) < 0)) {
            break;
        }
        if (records_matches(logged, call) &&
            (SYSCALL_TIMING != call->syscall->effect || kernel_age(logged->record) >= 0)) {
            /* Calls that were left out must not fill the window. */
            if (distance > RECORDS_WINDOW / 2 && !records_peek(0)->is_used) {
                pass(records_peek(0));
            }
            return logged;
        }
    }
    return NULL;
}

/* Gives a new descriptor the recorded number, if that is free. */
static int renumber(long fd, int recorded)
{
    if (fd < 0) {
        log_stop("cannot open a file for the replay: %s.", strerror((int) -fd));
    }
    if (fd == recorded || RAW(SYS_fcntl, recorded, F_GETFD) >= 0) {
        return (int) fd;
    }
    const int flags = 0 != RAW(SYS_fcntl, fd, F_GETFD) ? O_CLOEXEC : 0;
    if (RAW(SYS_dup3, fd, recorded, flags) < 0) {
        return (int) fd;
    }
    (void) RAW(SYS_close, fd);
    return recorded;
}

static long open_stand_in(void)
{
    return RAW(SYS_openat, AT_FDCWD, (long) "/dev/null", O_RDWR | O_CLOEXEC);
}

static long open_file(call_t *call, int recorded, const original_t *original)
{
    const fd_kind_t kind = content_kind(call->content);
    long fd = -1;

    if (fd_kind_is_output(kind)) {
        fd = RAW(SYS_dup, descriptors_output(kind));
    } else if (FD_IDLE == kind) {
        fd = call_make(call);
    } else if (overlay_has_outputs() && call_changes_files(call) && FD_STREAM != kind) {
        call_t open = *call;
        if (O_TMPFILE != (call->arguments[2] & O_TMPFILE)) {
            open.arguments[2] = (open.arguments[2] & ~O_EXCL) | O_CREAT;
            open.arguments[3] = 0 != (call->arguments[2] & O_CREAT) ? call->arguments[3] : 0666;
        }
        fd = overlay_mirror(&open, original);
    }
    const bool is_stand_in = fd < 0;
    fd = renumber(is_stand_in ? open_stand_in() : fd, recorded);
    descriptors_apply(call, fd);
    descriptors_at((int) fd)->recorded = recorded;
    descriptors_at((int) fd)->is_stand_in = is_stand_in;
    return fd;
}

static long open_pair(call_t *call)
{
    int *pair = call_pair(call);
    const int recorded[2] = {pair[0], pair[1]};
    const long made = FD_IDLE == content_kind(call->content) ? call_make(call) : -1;

    for (int end = 0; end < 2; end++) {
        pair[end] = renumber(made < 0 ? open_stand_in() : pair[end], recorded[end]);
    }
    descriptors_apply(call, 0);
    for (int end = 0; end < 2; end++) {
        descriptors_at(pair[end])->recorded = recorded[end];
    }
    return 0;
}

static long copy_descriptor(call_t *call, int recorded)
{
    long fd = call_make(call);

    if (!call_names_its_copy(call)) {
        fd = renumber(fd, recorded);
    }
    descriptors_apply(call, fd);
    descriptors_at((int) fd)->recorded = recorded;
    return fd;
}

static long compare_write(const call_t *call, long result)
{
    const size_t length = call_data_length(call);
    const descriptor_t *descriptor = descriptors_at(call_fd(call));

    if ((size_t) result <= length && call->content == call_data_hash(call, (size_t) result)) {
        return result;
    }
    kernel_differ("after event %u, the program wrote other data to %s than in its recording.",
                  kernel_now(), NULL == descriptor->path ? "a descriptor" : descriptor->path);
    return (long) length;
}

/* Does for real what a call that has been answered needs. */
static long follow(call_t *call, long result, const original_t *original)
{
    if (FDS_CLOSES == call->syscall->fds || SYS_umask == call->number) {
        (void) call_make(call);
    } else if (syscall_failed(result)) {
        return result;
    } else if (FDS_OPENS == call->syscall->fds) {
        return open_file(call, (int) result, original);
    } else if (FDS_PAIR == call->syscall->fds) {
        return open_pair(call);
    } else if (FDS_COPIES == call->syscall->fds) {
        return copy_descriptor(call, (int) result);
    } else if (SYS_chdir == call->number || SYS_fchdir == call->number) {
        overlay_change_directory(call, true);
    }
    if (call_sets_flags(call) && fd_kind_is_file(descriptors_at(call_fd(call))->kind)) {
        (void) call_make(call);
    }
    if (result > 0 && call_writes(call)) {
        result = compare_write(call, result);
    }
    if (overlay_has_outputs() && call_changes_files(call) &&
        FD_STREAM != descriptors_at(call_fd(call))->kind) {
        call_t mirror = *call;
        if (ARG_DATA == call->syscall->arguments[1].kind) {
            mirror.arguments[2] = result;
        }
        (void) overlay_mirror(&mirror, original);
    }
    if (result > 0 && listings_are_read_by(call)) {
        listings_note(call, (size_t) result);
    }
    listings_end(call, result);
    descriptors_apply(call, result);
    return result;
}

bool replay_call(call_t *call, long *result)
{
    logged_t *logged = FD_OVERLAY == descriptors_at(call_fd(call))->kind ? NULL : find(call);

    if (NULL == logged) {
        return false;
    }
    routes_answer(call, logged->record);
    const original_t original = overlay_has_outputs() ? originals_read(logged) : (original_t){0};
    *result = records_answer(logged, call);
    seeds_note_cpu_time(call, *result, false);
    *result = follow(call, *result, &original);
    free(original.bytes);
    records_look_ahead();
    return true;
}

long replay_unrecorded(call_t *call)
{
    long result = listings_are_read_by(call) ? listings_read(call) : overlay_make(call);

    listings_end(call, result);
    seeds_note_cpu_time(call, result, true);
    call->content = FD_OVERLAY;
    descriptors_apply(call, result);
    return result;
}

void replay_pass_early_calls(void)
{
    for (logged_t *next; NULL != (next = records_peek(0)) && 0 == next->record->event;) {
        const bool is_last = KERNEL_MPI_INIT == next->record->number;
        pass(next);
        if (is_last) {
            break;
        }
    }
}
