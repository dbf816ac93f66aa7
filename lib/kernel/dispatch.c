/* The choke point. It decides who deals with each call. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/kernel/callers.h"
#include "lib/kernel/clocks.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/waits.h"

__attribute__((used)) bool rewrite_ignored[REWRITE_SYSCALL_LIMIT];

bool dispatch_answer(call_t *call, long *result)
{
    call->key = call_key(call, descriptors_key);
    return kernel_is_replay() ? replay_call(call, result) : repeat_call(call, result);
}

/* Inlined beside sigsetjmp, it would keep nothing in registers. */
__attribute__((noinline)) static long answer_or_make(call_t *call)
{
    long result = 0;

    if (dispatch_answer(call, &result)) {
        return result;
    }
    if (kernel_is_replay()) {
        return replay_unrecorded(call);
    }
    result = record_call(call);
    descriptors_apply(call, result);
    return result;
}

long dispatch_locked(call_t *call)
{
    sigjmp_buf *outer = thread.start_of_call;
    sigjmp_buf start;

    if (0 != sigsetjmp(start, false)) {
        kernel_lock();
        thread.is_waiting = false;
        call->is_started_over = true;
    }
    thread.start_of_call = &start;
    const long result = answer_or_make(call);
    thread.start_of_call = outer;
    return result;
}

long dispatch(call_t *call)
{
    long result = 0;

    signals_deliver_before(call);
    kernel_lock();
    preserved_before(call);
    if (FD_INPUT != descriptors_at(call_fd(call))->kind || !inputs_call(call, &result)) {
        result = dispatch_locked(call);
    }
    if (FDS_OPENS == call->syscall->fds && FD_INPUT == descriptors_at((int) result)->kind) {
        inputs_open((int) result);
    }
    kernel_unlock();
    return result;
}

static const syscall_t reading_row = {"a reading", SYSCALL_TIMING,
                                      .arguments = {{ARG_NUMBER, 0}, {ARG_BUFFER, 0}}};

static bool logs_readings(void)
{
    return ROLE_RANK == kernel.role && thread.is_main && !thread.is_inside;
}

void dispatch_reading(int source, void *bytes, size_t size)
{
    call_t call = {KERNEL_READING,
                   {source, (long) bytes, (long) size},
                   &reading_row,
                   .make = call_keep_buffer};
    const int program_errno = errno;

    if (logs_readings()) {
        (void) dispatch(&call);
    }
    errno = program_errno;
}

void rewrite_on_cycles(rewrite_cycles_t *cycles)
{
    dispatch_reading(SOURCE_CYCLES, cycles, sizeof *cycles);
    if (logs_readings()) {
        prompts_take_due(NULL);
    }
}

/* It takes only a new reading that fits in the open file. A sanitizer, which keeps the heap in one
 * piece, would run its own code for the lock. */
bool rewrite_on_cycles_quickly(const rewrite_cycles_t *cycles)
{
    static const call_t call = {KERNEL_READING, {SOURCE_CYCLES}, .syscall = &reading_row};

    if (!logs_readings()) {
        return true;
    }
    if (kernel_is_replay() || prompts_are_due || signals_may_be_due() || !heap_is_split() ||
        !locks_try_kernel()) {
        return false;
    }
    const bool is_quick = !repeat_is_under_way() && segment_writer_room(&kernel.writer.segments) >=
                                                        kernel_record_size(sizeof *cycles);
    if (is_quick) {
        kernel_record_t *record = kernel_writer_reserve(&kernel.writer, sizeof *cycles);
        *record = (kernel_record_t){.length = sizeof *cycles,
                                    .number = KERNEL_READING,
                                    .event = kernel_now(),
                                    .key = call_key(&call, descriptors_key),
                                    .result = sizeof *cycles};
        *(rewrite_cycles_t *) (record + 1) = *cycles;
        kernel_writer_commit(&kernel.writer, record);
    }
    locks_release_kernel();
    return is_quick;
}

static bool call_for_runtime(call_t *call, long *result)
{
    const int fd = call_fd(call);
    const char *path = call_path(call);

    if (NULL != path && owners_withhold(call, path)) {
        *result = -EACCES;
    } else if ((unsigned) fd < MOST_DESCRIPTORS && repeat_has_records() &&
               FD_NONE == descriptors_at(fd)->kind && kernel.shared->is_programs[fd]) {
        /* The program has yet to open it again. */
        *result = -EBADF;
    } else if (FDS_CLOSES == call->syscall->fds) {
        *result = snapshots_close(fd);
    } else if (FDS_NONE != call->syscall->fds) {
        *result = descriptors_lift(call, call_make(call));
    } else {
        return false;
    }
    return true;
}

/* The real descriptor may be something else by now. */
static bool call_on_output(call_t *call, fd_kind_t kind, long *result)
{
    if (!repeat_has_records()) {
        return false;
    }
    call->arguments[0] = descriptors_output(kind);
    *result = call_make(call);
    return true;
}

/* Without the cache daemon, libc looks a user's name up in files, which can be logged. */
static bool asks_name_cache(const call_t *call)
{
    const struct sockaddr_un *address = (const struct sockaddr_un *) call->arguments[1];
    return NULL != address && AF_UNIX == address->sun_family &&
           reprise_ends_with(address->sun_path, "/nscd/socket");
}

static bool call_specially(call_t *call, long *result)
{
    switch (call->number) {
    case SYS_getpid:
        *result = kernel.pid;
        return true;
    case SYS_wait4:
        *result = children_wait(call);
        return true;
    case SYS_waitid:
        return children_wait_plainly(call, result);
    case SYS_kill:
        *result = pids_kill(call);
        return true;
    case OLD_alarm:
    case SYS_setitimer:
        *result = signals_set_timer(call);
        return true;
    case SYS_timer_create:
    case SYS_timer_settime:
    case SYS_timer_gettime:
    case SYS_timer_getoverrun:
    case SYS_timer_delete:
        *result = timers_call(call);
        return true;
    case SYS_process_vm_readv:
    case SYS_process_vm_writev:
    case SYS_perf_event_open:
    case SYS_ioprio_get:
    case SYS_ioprio_set:
    case NEW_pidfd_open:
        *result = pids_reach(call);
        return true;
    case NEW_close_range:
        *result = parts_close(call);
        return true;
    case SYS_sendfile:
    case SYS_copy_file_range:
    case SYS_splice:
        *result = parts_copy(call);
        return true;
    case SYS_connect:
        *result = -ENOENT;
        return asks_name_cache(call);
    default:
        return false;
    }
}

__attribute__((noinline)) static long dispatch_with_own_pid(call_t *call, const char *path)
{
    char own[PATH_MAX];
    const int length = snprintf(own, sizeof own, "/proc/%d/", kernel.pid);

    if (reprise_starts_with(path, own)) {
        (void) snprintf(own, sizeof own, "/proc/self/%s", path + length);
        call->arguments[path == (const char *) call->arguments[0] ? 0 : 1] = (long) own;
    }
    return dispatch(call);
}

static bool call_for_program(call_t *call, long *result)
{
    const fd_kind_t kind = descriptors_at(call_fd(call))->kind;

    if (call_specially(call, result)) {
        return true;
    }
    if (fd_kind_is_output(kind) && FDS_NONE == call->syscall->fds) {
        return call_on_output(call, kind, result);
    }
    if (SYSCALL_TIMING == call->syscall->effect && !thread.is_main) {
        return false;
    }
    if (FD_UNLOGGED == kind && FDS_NONE == call->syscall->fds && !call_only_handles_fd(call)) {
        kernel.shared->unlogged++;
        changes_note_irreversible("the use of a socket or a device");
        return false;
    }
    if (FD_STREAM == kind && (SYS_write == call->number || SYS_writev == call->number)) {
        *result = parts_write(call);
    } else {
        const char *path = call_path(call);
        *result = NULL != path && '/' == *path && reprise_starts_with(path, "/proc/")
                      ? dispatch_with_own_pid(call, path)
                      : dispatch(call);
    }
    return true;
}

static bool call_on_memory(call_t *call, long *result)
{
    enum { DROPPABLE = 0x08 };

    /* Without MAP_DROPPABLE, libc gets its random numbers by system calls and not from the vDSO. */
    if (SYS_mmap == call->number && DROPPABLE == (call->arguments[3] & MAP_TYPE)) {
        *result = -EINVAL;
        return true;
    }
    if (SYS_munmap == call->number ||
        (SYS_mmap == call->number && 0 != (call->arguments[3] & MAP_FIXED))) {
        regions_forget((uintptr_t) call->arguments[0], (size_t) call->arguments[1]);
    }
    if (SYS_munmap == call->number) {
        return false;
    }
    if (SYS_mmap == call->number && 0 == (call->arguments[3] & MAP_ANONYMOUS)) {
        if (FD_NONE == descriptors_at((int) call->arguments[4])->kind) {
            return false;
        }
        *result = mappings_map_file(call);
        return true;
    }
    if (!thread.claims_memory && !callers_map_for_program(call->frame->resume, call->frame)) {
        return false;
    }
    *result = SYS_mmap == call->number ? mappings_map_anonymous(call) : mappings_remap(call);
    return true;
}

static bool call_locally(call_t *call, long *result)
{
    const int index = call_find(call, ARG_PID);

    if (index < 0 || kernel.pid != (pid_t) call->arguments[index]) {
        return false;
    }
    call->arguments[index] = kernel_real_pid();
    *result = call_make(call);
    return true;
}

long dispatch_part(long number, const long arguments[6])
{
    call_t part = {.number = number};
    long result = 0;

    memcpy(part.arguments, arguments, sizeof part.arguments);
    syscall_normalize(&part);
    const bool is_programs = FD_NONE != descriptors_at(call_fd(&part))->kind;
    return is_programs && call_for_program(&part, &result) ? result : call_make(&part);
}

static bool call_in_rank(call_t *call, long *result)
{
    switch (call->number) {
    case SYS_mmap:
    case SYS_mremap:
    case SYS_munmap:
        return call_on_memory(call, result);
    case SYS_clone:
    case NEW_clone3:
        return clones_make(call, owners_caller_is_program(call), result);
    case SYS_rt_sigaction:
        *result = signals_set_action(call);
        return true;
    case SYS_exit_group:
        /* The lock stays taken, so that no other thread logs any more. */
        kernel_lock();
        regions_finish();
        record_finish();
        overlay_finish();
        return false;
    default:
        break;
    }
    if (SYSCALL_LOCAL == call->syscall->effect) {
        return call_locally(call, result);
    }
    const fd_kind_t kind = descriptors_at(call_fd(call))->kind;
    const bool is_output = fd_kind_is_output(kind) && call_writes(call);
    if (!is_output && !owners_is_programs(call)) {
        return call_for_runtime(call, result);
    }
    prompts_take_due(call);
    return is_output ? call_on_output(call, kind, result) : call_for_program(call, result);
}

static bool call_confined(call_t *call, long *result)
{
    if (NULL == call_path(call) && SYS_getcwd != call->number && SYS_fchdir != call->number) {
        return false;
    }
    kernel_lock();
    *result = overlay_make(call);
    kernel_unlock();
    return true;
}

static bool call_dormant(call_t *call, long *result)
{
    return SYS_clone == call->number && clones_make(call, false, result);
}

bool rewrite_on_syscall(rewrite_frame_t *frame)
{
    if (ROLE_NONE == kernel.role || (thread.is_inside && !thread.is_spawning)) {
        return false;
    }
    const long *given = frame->arguments;
    const int program_errno = errno;
    call_t call = {frame->number,
                   {given[0], given[1], given[2], given[3], given[4], given[5]},
                   .frame = frame};
    long result = 0;
    bool is_made = true;

    syscall_normalize(&call);
    if (thread.is_spawning) {
        result = clones_call_in_spawn(&call);
    } else if (ROLE_RANK == kernel.role) {
        is_made = call_in_rank(&call, &result);
        if (!is_made && program_threads_could_interrupt(&call)) {
            result = waits_make(frame->number, given);
            is_made = true;
        }
    } else {
        is_made = ROLE_DORMANT == kernel.role ? call_dormant(&call, &result)
                                              : call_confined(&call, &result);
    }
    frame->number = is_made ? result : frame->number;
    errno = program_errno;
    return is_made;
}
