/* Closes the gap between a call's effect and its record. The worker announces the call in shared
 * memory first, and after a kill the next worker looks there. What it can tell depends on the call:
 *
 *   - A call that moves a file's offset is made again, once the offset has been put back.
 *   - An append has happened if the offset has moved. A kill may cut a longer one in two, and the
 *     next worker then writes the rest. Where others append too, that one goes to the helper.
 *   - A `close` is completed by the next worker, before another thread can be given the number.
 *   - Any other call that must not be made twice is made by a helper. This is a process on the
 *     worker's memory, which outlives the worker and leaves the outcome in shared memory. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"

typedef enum {
    INTENT_NONE,
    INTENT_SEEK_BACK,
    INTENT_APPEND,
    INTENT_CLOSE,
    INTENT_ANNOUNCED,
    INTENT_TAKEN, /* the helper is making the call */
    INTENT_DONE,
    INTENT_STAGES = 8
} stage_t;

/* The longest append that the next worker may have to finish. Beside a longer one, a helper costs
 * little. */
enum { LONGEST_FINISHED = 128 << 10 };

/* The intent is a dead incarnation's call, which is done and not logged. */
static bool is_inherited;

static intent_t *intent(void)
{
    return &kernel.shared->intent;
}

static stage_t stage(void)
{
    return (stage_t) (atomic_load_explicit(&intent()->ticket, memory_order_acquire) %
                      INTENT_STAGES);
}

static uint64_t at_stage(uint64_t ticket, stage_t next)
{
    return ticket - ticket % INTENT_STAGES + next;
}

static void set_stage(stage_t next)
{
    const uint64_t ticket = atomic_load_explicit(&intent()->ticket, memory_order_relaxed);
    atomic_store_explicit(&intent()->ticket, at_stage(ticket, next), memory_order_release);
}

static uint64_t announce(const call_t *call, stage_t first)
{
    const uint64_t ticket = at_stage(intent()->ticket + INTENT_STAGES, first);

    intent()->logged_at = UINT64_MAX;
    intent()->number = call->number;
    intent()->key = call->key;
    intent()->fd = call_fd(call);
    atomic_store_explicit(&intent()->ticket, ticket, memory_order_release);
    return ticket;
}

uint64_t once_announce(const call_t *call)
{
    return announce(call, INTENT_ANNOUNCED);
}

bool once_take(uint64_t ticket)
{
    pid_t last = intent()->helper;

    /* A helper whose call is withdrawn just here must not replace the pid of its successor. */
    do {
        if (ticket != intent()->ticket) {
            return false;
        }
    } while (!atomic_compare_exchange_strong(&intent()->helper, &last, kernel_real_pid()));
    return atomic_compare_exchange_strong(&intent()->ticket, &ticket,
                                          at_stage(ticket, INTENT_TAKEN));
}

static void save_output(void *context, void *bytes, size_t length)
{
    uint8_t **to = context;
    *to = mempcpy(*to, bytes, length);
}

static void restore_output(void *context, void *bytes, size_t length)
{
    uint8_t **from = context;
    memcpy(bytes, *from, length);
    *from += length;
}

void once_complete(const call_t *call, long result)
{
    (void) call_visit_outputs(call, result, save_output, &(uint8_t *){intent()->outputs});
    descriptors_claim(call, result);
    intent()->result = result;
    intent()->content = result > 0 && call_writes(call) ? call_data_hash(call, (size_t) result) : 0;
    set_stage(INTENT_DONE);
}

void once_await_completion(pid_t child)
{
    siginfo_t ended = {0};
    while (INTENT_DONE != stage() && 0 == ended.si_pid &&
           0 == RAW(SYS_waitid, P_PID, child, (long) &ended, WEXITED | WNOHANG | WNOWAIT)) {
        (void) sched_yield();
    }
}

typedef struct {
    call_t *call;
    uint64_t ticket;
} errand_t;

static int help(void *argument)
{
    const errand_t *errand = argument;
    if (once_take(errand->ticket)) {
        once_complete(errand->call, call_make(errand->call));
    }
    return 0;
}

static _Noreturn void stop_in_doubt(void)
{
    const char *name = syscall_describe(intent()->number, (const long[6]){0})->name;
    log_stop("cannot tell whether a call of %s took effect before the kill. Check the program's "
             "files, and start the job again.",
             name);
}

bool once_run_helper(int (*work)(void *), void *argument, int sharing)
{
    static _Alignas(64) char stack[256 << 10];
    const uint64_t all = UINT64_MAX;
    uint64_t mask = 0;

    (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &all, (long) &mask, sizeof mask);
    const pid_t helper =
        clone(work, stack + sizeof stack, CLONE_VM | CLONE_VFORK | sharing, argument);
    if (helper > 0) {
        (void) RAW(SYS_wait4, helper, 0, (long) __WCLONE);
    }
    (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &mask, 0, sizeof mask);
    return helper > 0;
}

static long make_by_helper(call_t *call)
{
    if (!once_run_helper(help, &(errand_t){call, once_announce(call)}, CLONE_FILES | CLONE_FS)) {
        log_stop("cannot start a helper process: %s. Raise the limit that `ulimit -u` shows.",
                 strerror(errno));
    }
    if (INTENT_DONE != stage()) {
        stop_in_doubt();
    }
    if (-EPIPE == intent()->result) {
        (void) RAW(SYS_tgkill, kernel_real_pid(), RAW(SYS_gettid, 0), SIGPIPE);
    }
    return intent()->result;
}

/* A kill can cut a write short only at the end of a page. */
static bool may_be_cut(long start, size_t length)
{
    return (size_t) start % SMALLEST_PAGE + length >= SMALLEST_PAGE;
}

/* Whether the file has long grown only by this descriptor's appends. */
static bool appends_alone(int fd, long start, size_t length)
{
    enum { ENOUGH = 16 };
    appender_t *seen = &kernel.shared->appenders[fd % APPENDER_SLOTS];

    if (fd != seen->fd || kernel.shared->claims[fd] != seen->claim) {
        *seen = (appender_t){fd, kernel.shared->claims[fd], 0, start, start};
    }
    /* After a kill, the latest may come again. */
    if (start != seen->end && start != seen->start) {
        seen->lone_count = -1;
    } else if (seen->lone_count >= 0 && seen->lone_count < ENOUGH) {
        seen->lone_count++;
    }
    seen->start = start;
    seen->end = start + (long) length;
    return ENOUGH == seen->lone_count;
}

static long append(call_t *call)
{
    const size_t length = call_data_length(call);
    const long end = SYSCALL_POSITIONAL == call->syscall->effect
                         ? RAW(SYS_lseek, call_fd(call), 0, SEEK_END)
                         : -1;
    const bool can_be_finished = appends_alone(call_fd(call), end, length) &&
                                 SYS_write == call->number && length <= LONGEST_FINISHED &&
                                 !file_locks_are_used();

    if (end < 0 || (may_be_cut(end, length) && !can_be_finished)) {
        return make_by_helper(call);
    }
    intent()->offset = end;
    intent()->result = (long) length;
    intent()->content = call_data_hash(call, length);
    (void) announce(call, INTENT_APPEND);
    return call_make(call);
}

/* The program may have opened the file only for writing. */
static bool file_holds(int fd, long offset, const char *bytes, long length)
{
    char path[32];

    (void) snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const bool is_same = length == pread(file, intent()->outputs, (size_t) length, offset) &&
                         0 == memcmp(intent()->outputs, bytes, (size_t) length);
    (void) close(file);
    return is_same;
}

/* Writes what a kill has cut off the append, and returns the result of the whole. */
static long finish_append(const call_t *call)
{
    const int fd = intent()->fd;
    const char *bytes = (const char *) call->arguments[1];
    const long length = intent()->result;
    const long offset = RAW(SYS_lseek, fd, 0, SEEK_CUR);
    const long done = offset - intent()->offset;
    struct stat status = {0};

    if (0 != offset % SMALLEST_PAGE) {
        return length;
    }
    if (SYS_write == call->number && done > 0 && done <= length &&
        file_holds(fd, intent()->offset, bytes, done)) {
        if (done == length) {
            return length;
        }
        if (0 == fstat(fd, &status) && offset == status.st_size) {
            const long rest = RAW(SYS_write, fd, (long) (bytes + done), length - done);
            if (rest <= 0 || offset + rest == RAW(SYS_lseek, fd, 0, SEEK_CUR)) {
                return rest <= 0 ? done : done + rest;
            }
        }
    }
    kernel_differ("the kill may have cut an append in two, and another process has appended to the "
                  "same file.");
    stop_in_doubt();
}

long once_make(call_t *call)
{
    const fd_kind_t kind = descriptors_at(call_fd(call))->kind;
    const syscall_effect_t effect = call->syscall->effect;

    if (FDS_CLOSES == call->syscall->fds) {
        intent()->result = 0;
        (void) announce(call, INTENT_CLOSE);
        kernel.shared->is_programs[call_fd(call)] = false;
        return call_make(call);
    }
    /* Valgrind runs no helper, and a rank under it does not restart. */
    if (RUNNING_ON_VALGRIND || SYS_clone == call->number || FD_DEVICE == kind) {
        return call_make(call);
    }
    if (FD_APPEND == kind && call_writes(call)) {
        return append(call);
    }
    if (SYSCALL_ONCE == effect || (SYSCALL_POSITIONAL == effect && FD_STREAM == kind)) {
        return make_by_helper(call);
    }
    if (SYSCALL_POSITIONAL == effect &&
        (intent()->offset = descriptors_offset(call_fd(call))) >= 0) {
        (void) announce(call, INTENT_SEEK_BACK);
    }
    return call_make(call);
}

bool once_awaits_other(const call_t *call)
{
    return is_inherited && SYSCALL_TIMING != call->syscall->effect &&
           (call->number != intent()->number || call->key != intent()->key);
}

bool once_recall(call_t *call, long *result)
{
    if (!is_inherited || SYSCALL_TIMING == call->syscall->effect) {
        return false;
    }
    if (once_awaits_other(call) ||
        (intent()->result > 0 && call_writes(call) &&
         ((size_t) intent()->result > call_data_length(call) ||
          intent()->content != call_data_hash(call, (size_t) intent()->result)))) {
        kernel_differ("after event %u, the program called %s, unlike its last incarnation.",
                      kernel_now(), call_describe(call).text);
    }
    is_inherited = false;
    *result = INTENT_APPEND == stage() ? finish_append(call) : intent()->result;
    call->content = intent()->content;
    (void) call_visit_outputs(call, *result, restore_output, &(uint8_t *){intent()->outputs});
    return true;
}

void once_before_commit(void)
{
    if (!is_inherited) {
        intent()->logged_at = kernel.writer.count + 1;
    }
}

void once_after_commit(void)
{
    if (!is_inherited) {
        set_stage(INTENT_NONE);
    }
}

/* A helper that has yet to take the call then leaves it alone. */
static void withdraw_announcement(void)
{
    uint64_t announced = at_stage(intent()->ticket, INTENT_ANNOUNCED);

    (void) atomic_compare_exchange_strong(&intent()->ticket, &announced,
                                          at_stage(announced, INTENT_NONE));
}

/* Waiting would not do, as the call may block. A helper that is no child has been reaped. */
void once_end_helper(void)
{
    withdraw_announcement();
    if (INTENT_TAKEN == stage()) {
        const pid_t helper = intent()->helper;
        if (0 == RAW(SYS_wait4, helper, 0, WNOHANG | __WALL)) {
            (void) RAW(SYS_kill, helper, SIGKILL);
            (void) RAW(SYS_wait4, helper, 0, __WALL);
        }
        set_stage(INTENT_NONE);
    }
}

void once_restart(void)
{
    is_inherited = false;
    withdraw_announcement();
    /* The keeper has adopted the helper, and reaps it. */
    while (INTENT_TAKEN == stage()) {
        if (-ESRCH == RAW(SYS_kill, intent()->helper, 0) && INTENT_TAKEN == stage()) {
            stop_in_doubt();
        }
        (void) usleep(100);
    }
}

void once_roll_back(void)
{
    memset(kernel.shared->appenders, 0, sizeof kernel.shared->appenders);
    set_stage(INTENT_NONE);
}

void once_catch_up(void)
{
    if (intent()->logged_at > kernel.writer.count) {
        intent()->logged_at = UINT64_MAX;
        if (INTENT_SEEK_BACK == stage()) {
            (void) RAW(SYS_lseek, intent()->fd, intent()->offset, SEEK_SET);
        }
        if (INTENT_CLOSE == stage()) {
            kernel.shared->is_programs[intent()->fd] = false;
            (void) RAW(SYS_close, intent()->fd);
            set_stage(INTENT_DONE);
        }
        is_inherited = INTENT_DONE == stage() ||
                       (INTENT_APPEND == stage() &&
                        intent()->offset != RAW(SYS_lseek, intent()->fd, 0, SEEK_CUR));
    }
    once_after_commit();
}
