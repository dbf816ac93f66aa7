#include "lib/process/waits.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "lib/base/times.h"
#include "lib/process/machine.h"

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

enum { NANOSECONDS_PER_MILLISECOND = 1000000 };

typedef enum {
    TIMEOUT_NONE, /* or the kernel counts it down in place */
    TIMEOUT_MILLISECONDS,
    TIMEOUT_TIMESPEC,
} timeout_kind_t;

typedef struct {
    long number;
    timeout_kind_t kind;
    int argument;
} wait_t;

static const wait_t waits[] = {
#if defined(__x86_64__)
    {SYS_poll, TIMEOUT_MILLISECONDS, 2},
    {SYS_epoll_wait, TIMEOUT_MILLISECONDS, 3},
    {SYS_select, TIMEOUT_NONE, 0},
    {SYS_pause, TIMEOUT_NONE, 0},
#endif
    {SYS_epoll_pwait, TIMEOUT_MILLISECONDS, 3},
    {SYS_epoll_pwait2, TIMEOUT_TIMESPEC, 3},
    {SYS_nanosleep, TIMEOUT_TIMESPEC, 0},
    {SYS_clock_nanosleep, TIMEOUT_TIMESPEC, 2},
    {SYS_rt_sigtimedwait, TIMEOUT_TIMESPEC, 2},
    {SYS_semtimedop, TIMEOUT_TIMESPEC, 3},
    {SYS_io_getevents, TIMEOUT_TIMESPEC, 4},
    {SYS_ppoll, TIMEOUT_NONE, 0},
    {SYS_pselect6, TIMEOUT_NONE, 0},
    {SYS_rt_sigsuspend, TIMEOUT_NONE, 0},
    {SYS_semop, TIMEOUT_NONE, 0},
    {SYS_msgrcv, TIMEOUT_NONE, 0},
    {SYS_msgsnd, TIMEOUT_NONE, 0},
};

static __thread volatile bool was_stopped __attribute__((tls_model("initial-exec")));
static __thread volatile bool is_half_done __attribute__((tls_model("initial-exec")));

void waits_note_stop(void)
{
    was_stopped = true;
}

bool waits_take_stop(void)
{
    const bool result = was_stopped;
    was_stopped = false;
    return result;
}

static const wait_t *find(long number)
{
    for (const wait_t *wait = waits; wait < waits + sizeof waits / sizeof *waits; wait++) {
        if (number == wait->number) {
            return wait;
        }
    }
    return NULL;
}

bool waits_include(long number)
{
    return NULL != find(number);
}

static bool has_relative_timeout(const wait_t *wait, const long arguments[6])
{
    if (NULL == wait || TIMEOUT_NONE == wait->kind ||
        (SYS_clock_nanosleep == wait->number && 0 != (arguments[1] & TIMER_ABSTIME))) {
        return false;
    }
    const long timeout = arguments[wait->argument];
    return TIMEOUT_MILLISECONDS == wait->kind ? (int) timeout > 0 : 0 != timeout;
}

static void shorten(struct timespec *time, int64_t nanoseconds)
{
    time->tv_sec -= nanoseconds / REPRISE_NANOSECONDS;
    time->tv_nsec -= nanoseconds % REPRISE_NANOSECONDS;
    if (time->tv_nsec < 0) {
        time->tv_nsec += REPRISE_NANOSECONDS;
        time->tv_sec--;
    }
    if (time->tv_sec < 0) {
        *time = (struct timespec){0};
    }
}

/* A sleep may write what is left of it over its timeout, as sleep(3) has it do. It has then done
 * the subtraction, and on the right clock. */
static long time_left(const wait_t *wait, const long arguments[6], int64_t elapsed,
                      struct timespec *room)
{
    const long timeout = arguments[wait->argument];

    if (TIMEOUT_MILLISECONDS == wait->kind) {
        const int64_t left = (int) timeout - elapsed / NANOSECONDS_PER_MILLISECOND;
        return left > 0 ? left : 0;
    }
    const bool is_sleep = SYS_nanosleep == wait->number || SYS_clock_nanosleep == wait->number;
    if (is_sleep && timeout == arguments[wait->argument + 1]) {
        return timeout;
    }
    *room = *(const struct timespec *) timeout;
    shorten(room, elapsed);
    return (long) room;
}

static long make_uninterrupted(long number, const long arguments[6])
{
    const wait_t *wait = find(number);
    const bool is_timed = has_relative_timeout(wait, arguments);
    const bool names_clock = SYS_clock_nanosleep == number && CLOCK_REALTIME != (int) arguments[0];
    const clockid_t clock = names_clock ? (clockid_t) arguments[0] : CLOCK_MONOTONIC;
    const int64_t start = is_timed ? reprise_raw_clock(clock) : 0;
    struct timespec room;
    long next[6];

    memcpy(next, arguments, sizeof next);
    for (;;) {
        was_stopped = false;
        const long result = reprise_syscall(number, next);
        if (-EINTR != result || !was_stopped) {
            return result;
        }
        if (is_timed) {
            /* A clock of processor time starts anew in a copy of the process. */
            const int64_t elapsed = reprise_raw_clock(clock) - start;
            next[wait->argument] = time_left(wait, arguments, elapsed > 0 ? elapsed : 0, &room);
        }
    }
}

static bool is_stream(long fd)
{
    int type = 0;

    (void) RAW(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, (long) &type,
               (long) &(socklen_t){sizeof type});
    return SOCK_STREAM == type;
}

static bool asks_for_all(long flags)
{
    return MSG_WAITALL == (flags & (MSG_WAITALL | MSG_PEEK | MSG_OOB | MSG_ERRQUEUE));
}

/* Whether only a signal, an error or the end of the stream makes the call move less than it could.
 */
static bool moves_all(long number, const long arguments[6])
{
    if (SYS_recvfrom == number || SYS_recvmsg == number) {
        return asks_for_all(arguments[SYS_recvmsg == number ? 2 : 3]) && is_stream(arguments[0]);
    }
    return SYS_write == number || SYS_writev == number || SYS_sendto == number ||
           SYS_sendmsg == number;
}

/* The kernel ends a receive there. */
static bool has_descriptors(struct msghdr *message)
{
    for (struct cmsghdr *one = CMSG_FIRSTHDR(message); NULL != one;
         one = CMSG_NXTHDR(message, one)) {
        if (SOL_SOCKET == one->cmsg_level && SCM_RIGHTS == one->cmsg_type) {
            return true;
        }
    }
    return false;
}

/* Makes the call again for one piece. Control data that is sent has gone with the first byte. */
static long move_piece(long number, const long arguments[6], struct iovec piece,
                       size_t control_room)
{
    struct msghdr *given = (struct msghdr *) arguments[1];
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    long next[6];

    memcpy(next, arguments, sizeof next);
    if (SYS_sendmsg != number && SYS_recvmsg != number) {
        next[1] = (long) piece.iov_base;
        next[2] = (long) piece.iov_len;
        return make_uninterrupted(SYS_writev == number ? SYS_write : number, next);
    }
    next[1] = (long) &message;
    if (SYS_sendmsg == number) {
        return make_uninterrupted(number, next);
    }
    if (has_descriptors(given)) {
        return 0;
    }
    message.msg_control = given->msg_control;
    message.msg_controllen = control_room;
    const long result = make_uninterrupted(number, next);
    if (result > 0) {
        given->msg_controllen = message.msg_controllen;
        given->msg_flags |= message.msg_flags;
    }
    return result;
}

/* A signal makes a blocked transfer return what it has moved so far. Returns the new total. */
static size_t move_rest(long number, const long arguments[6], size_t moved, size_t control_room)
{
    const struct iovec whole = {(void *) arguments[1], (size_t) arguments[2]};
    const struct iovec *piece = SYS_writev == number ? whole.iov_base : &whole;
    size_t count = SYS_writev == number ? (unsigned) arguments[2] : 1;

    if (SYS_sendmsg == number || SYS_recvmsg == number) {
        piece = ((const struct msghdr *) arguments[1])->msg_iov;
        count = ((const struct msghdr *) arguments[1])->msg_iovlen;
    }
    for (size_t end = 0; count > 0; count--, piece++) {
        for (end += piece->iov_len; moved < end;) {
            const size_t left = end - moved;
            const struct iovec rest = {(char *) piece->iov_base + piece->iov_len - left, left};
            const long result = move_piece(number, arguments, rest, control_room);
            if (result <= 0) {
                return moved;
            }
            moved += (size_t) result;
            if (moved < end && !was_stopped) {
                return moved;
            }
        }
    }
    return moved;
}

long waits_make(long number, const long arguments[6])
{
    const struct msghdr *message = (const struct msghdr *) arguments[1];
    const size_t control_room =
        SYS_recvmsg == number && asks_for_all(arguments[2]) && NULL != message
            ? message->msg_controllen
            : 0;
    const bool was_half_done = is_half_done;

    is_half_done = false;
    long result = make_uninterrupted(number, arguments);
    if (was_stopped && result > 0 && moves_all(number, arguments)) {
        is_half_done = true;
        result = (long) move_rest(number, arguments, (size_t) result, control_room);
    }
    is_half_done = was_half_done;
    return result;
}

bool waits_are_half_done(void)
{
    return is_half_done;
}
