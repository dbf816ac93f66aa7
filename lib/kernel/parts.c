/* Calls that are logged as several simpler ones. */
#include <fcntl.h>
#include <poll.h>
#include <sys/uio.h>

#include "lib/base/sizes.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

/* A write may be cut short to spare the lock. The program sees the parts as one. */
static long write_pieces(long fd, const struct iovec *pieces, int count)
{
    long total = 0;

    for (int i = 0; i < count; i++) {
        for (size_t done = 0; done < pieces[i].iov_len;) {
            call_t part = {SYS_write, .arguments = {fd, (long) pieces[i].iov_base + (long) done,
                                                    (long) (pieces[i].iov_len - done)}};
            syscall_normalize(&part);
            const long written = dispatch(&part);
            if (written <= 0) {
                return total > 0 ? total : written;
            }
            done += (size_t) written;
            total += written;
        }
    }
    return total;
}

/* A pipe keeps up to PIPE_BUF bytes of one call together, whoever else writes to it. */
__attribute__((noinline)) static long write_joined(long fd, const struct iovec *pieces, int count)
{
    char bytes[PIPE_BUF];
    struct iovec whole = {bytes, 0};

    for (int i = 0; i < count; i++) {
        if (pieces[i].iov_len > 0) {
            memcpy(bytes + whole.iov_len, pieces[i].iov_base, pieces[i].iov_len);
            whole.iov_len += pieces[i].iov_len;
        }
    }
    return write_pieces(fd, &whole, 1);
}

long parts_write(const call_t *call)
{
    const long *given = call->arguments;

    if (ARG_DATA == call->syscall->arguments[1].kind) {
        return write_pieces(given[0], &(struct iovec){(void *) given[1], (size_t) given[2]}, 1);
    }
    return call_data_length(call) <= PIPE_BUF
               ? write_joined(given[0], (const struct iovec *) given[1], (int) given[2])
               : write_pieces(given[0], (const struct iovec *) given[1], (int) given[2]);
}

long parts_close(const call_t *call)
{
    enum { ONLY_ON_EXEC = 4 };

    for (unsigned fd = (unsigned) call->arguments[0];
         fd <= (unsigned) call->arguments[1] && fd < (unsigned) descriptors_limit(); fd++) {
        call_t one = {0 != (call->arguments[2] & ONLY_ON_EXEC) ? SYS_fcntl : SYS_close,
                      .arguments = {fd, F_SETFD, FD_CLOEXEC}};
        syscall_normalize(&one);
        if (FD_NONE != descriptors_at((int) fd)->kind) {
            (void) dispatch(&one);
        }
    }
    return 0;
}

typedef struct {
    long fd;
    off_t *offset; /* NULL to use the file's own */
} end_t;

static long transfer(long number, long placed_number, end_t end, char *bytes, long length)
{
    const long result = dispatch_part(
        NULL == end.offset ? number : placed_number,
        (const long[6]){end.fd, (long) bytes, length, NULL == end.offset ? 0 : *end.offset});
    if (NULL != end.offset && result > 0) {
        *end.offset += result;
    }
    return result;
}

/* The next call must read again what could not be written. */
static void give_back(end_t from, long length)
{
    if (NULL != from.offset) {
        *from.offset -= length;
    } else {
        (void) dispatch_part(SYS_lseek, (const long[6]){from.fd, -length, SEEK_CUR});
    }
}

/* A pipe takes nothing back, so no more is read from one than is sure to be written. Returns how
 * much that is, or -EAGAIN. */
static long room_at(long fd, long most)
{
    struct pollfd wanted = {.fd = (int) fd, .events = POLLOUT};
    const struct timespec no_wait = {0};
    call_t look = {SYS_ppoll, .arguments = {(long) &wanted, 1, (long) &no_wait}};
    const long flags = dispatch_part(SYS_fcntl, (const long[6]){fd, F_GETFL});

    if (flags < 0 || 0 == (flags & O_NONBLOCK)) {
        return most;
    }
    syscall_normalize(&look);
    return dispatch(&look) > 0 ? PIPE_BUF : -EAGAIN;
}

/* The kernel would copy bytes that neither the program nor the log sees. */
long parts_copy(const call_t *call)
{
    enum { PIECE = 1 << 20, MOST = 0x7ffff000 };
    const long *given = call->arguments;
    const bool is_sendfile = SYS_sendfile == call->number;
    const end_t from = {given[is_sendfile], (off_t *) given[1 + is_sendfile]};
    const end_t to = {given[is_sendfile ? 0 : 2], is_sendfile ? NULL : (off_t *) given[3]};
    const bool is_from_pipe = FD_STREAM == descriptors_at((int) from.fd)->kind;
    const long room = is_from_pipe ? room_at(to.fd, PIECE) : MOST;

    if (room < 0) {
        return room;
    }
    const long wanted = (long) reprise_min((size_t) given[is_sendfile ? 3 : 4], (size_t) room);
    char *bytes = log_must_have(side_heap_allocate(PIECE, 1));
    long total = 0;
    long result = 1;

    /* A pipe gives what it has, and must not be waited for again. */
    while (result > 0 && total < wanted && (0 == total || !is_from_pipe)) {
        const long length = result = transfer(SYS_read, SYS_pread64, from, bytes,
                                              (long) reprise_min((size_t) (wanted - total), PIECE));
        long done = 0;
        while (done < length && (result > 0 || (-EINTR == result && is_from_pipe))) {
            result = transfer(SYS_write, SYS_pwrite64, to, bytes + done, length - done);
            done += result > 0 ? result : 0;
        }
        if (done < length) {
            give_back(from, length - done);
        }
        total += done;
    }
    side_heap_free(bytes);
    return 0 == total && result < 0 ? result : total;
}
