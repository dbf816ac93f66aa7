/* Reads a call's arguments, as the table describes them. */
#include "lib/kernel/syscalls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>

#include "lib/base/sizes.h"
#include "lib/log/format.h"
#include "lib/log/payload_hash.h"

int call_find(const call_t *call, argument_kind_t kind)
{
    for (int i = 0; i < 6; i++) {
        if (kind == call->syscall->arguments[i].kind) {
            return i;
        }
    }
    return -1;
}

bool call_follows_link(const call_t *call)
{
    switch (call->number) {
    case SYS_openat:
        return 0 == (call->arguments[2] & (O_NOFOLLOW | O_EXCL));
    case SYS_statx:
        return 0 == (call->arguments[2] & AT_SYMLINK_NOFOLLOW);
    case SYS_newfstatat:
    case SYS_utimensat:
    case NEW_faccessat2:
    case NEW_fchmodat2:
        return 0 == (call->arguments[3] & AT_SYMLINK_NOFOLLOW);
    case SYS_fchownat:
        return 0 == (call->arguments[4] & AT_SYMLINK_NOFOLLOW);
    // clang-format off
    case OLD_lstat: case OLD_readlink: case SYS_readlinkat: case OLD_lchown:
    case OLD_mkdir: case SYS_mkdirat: case OLD_mknod: case SYS_mknodat: case OLD_rmdir:
    case OLD_unlink: case SYS_unlinkat: case OLD_rename: case SYS_renameat: case SYS_renameat2:
    case OLD_link: case SYS_linkat: case OLD_symlink: case SYS_symlinkat:
    case SYS_lgetxattr: case SYS_llistxattr: case SYS_lsetxattr: case SYS_lremovexattr:
        // clang-format on
        return false;
    default:
        return true;
    }
}

/* The upper half of a register that holds an int may be anything, so only the lower counts. */
static uint64_t mix(uint64_t key, uint32_t argument)
{
    key = (key ^ argument) * 0x9e3779b97f4a7c15U;
    return key ^ key >> 32;
}

uint32_t call_key(const call_t *call, uint32_t (*key_of)(const call_t *call, int fd))
{
    /* A call that cannot be logged may name a thread, whose id is another after a restart. */
    const unsigned numbers =
        SYSCALL_UNKNOWN == call->syscall->effect ? ARG_NUMBER : ARG_NUMBER | ARG_PID;
    uint64_t key = (uint64_t) call->number;
#pragma GCC unroll 6
    for (int i = 0; i < 6; i++) {
        const unsigned kind = call->syscall->arguments[i].kind;
        const long argument = call->arguments[i];
        if (0 != (kind & numbers)) {
            key = mix(key, (uint32_t) argument);
        } else if (0 != (kind & (ARG_ANY_FD | ARG_DIRECTORY))) {
            key = mix(key, key_of(call, (int) argument));
        } else if (0 != (kind & (ARG_ANY_PATH | ARG_TEXT)) && 0 != argument) {
            key = XXH3_64bits_withSeed((char *) argument, strlen((char *) argument), key);
        }
    }
    return (uint32_t) key;
}

static size_t visit_vector(const call_t *call, int index, size_t length, call_visitor_t *visit,
                           void *context)
{
    const struct iovec *pieces = (const struct iovec *) call->arguments[index];
    size_t done = 0;
    for (int i = 0; i < (int) call->arguments[index + 1] && done < length; i++) {
        const size_t part = reprise_min(pieces[i].iov_len, length - done);
        if (NULL != visit) {
            visit(context, pieces[i].iov_base, part);
        }
        done += part;
    }
    return done;
}

size_t call_data_length(const call_t *call)
{
    switch (call->syscall->arguments[1].kind) {
    case ARG_DATA:
        return (size_t) call->arguments[2];
    case ARG_DATA_VECTOR:
        return visit_vector(call, 1, SIZE_MAX, NULL, NULL);
    default:
        return 0;
    }
}

static void add_to_hash(void *context, void *bytes, size_t length)
{
    uint64_t *hash = context;
    *hash = *hash * 0x9e3779b97f4a7c15U +
            (length > XXH3_MIDSIZE_MAX ? payload_hash(bytes, length) : XXH3_64bits(bytes, length));
}

uint64_t call_data_hash(const call_t *call, size_t length)
{
    uint64_t hash = 0;
    switch (call->syscall->arguments[1].kind) {
    case ARG_DATA:
    case ARG_BUFFER:
        add_to_hash(&hash, (void *) call->arguments[1], length);
        break;
    case ARG_DATA_VECTOR:
    case ARG_BUFFER_VECTOR:
        (void) visit_vector(call, 1, length, add_to_hash, &hash);
        break;
    default:
        break;
    }
    return hash;
}

static size_t output_size(const call_t *call, int index, long result)
{
    const argument_t argument = call->syscall->arguments[index];
    switch (argument.kind) {
    case ARG_BUFFER:
        /* Given no room, some calls return how much they would need. */
        return result < 0 ? 0 : reprise_min(result, call->arguments[index + 1]);
    case ARG_OUT:
        return argument.size;
    case ARG_POLL_FDS:
        return (unsigned) call->arguments[index + 1] * sizeof(struct pollfd);
    case ARG_FD_SET:
        return reprise_round_up((unsigned) call->arguments[0], 64) / 8;
    default:
        return 0;
    }
}

size_t call_visit_outputs(const call_t *call, long result, call_visitor_t *visit, void *context)
{
    size_t total = 0;
    /* An interrupted sleep tells how much of it is left. */
    if (!call_has(call, ARG_ANY_OUTPUT) || (syscall_failed(result) && -EINTR != result)) {
        return 0;
    }
#pragma GCC unroll 6
    for (int i = 0; i < 6; i++) {
        if (0 == (call->syscall->arguments[i].kind & ARG_ANY_OUTPUT)) {
            continue;
        }
        if (ARG_BUFFER_VECTOR == call->syscall->arguments[i].kind && result > 0) {
            total += visit_vector(call, i, result, visit, context);
            continue;
        }
        const size_t size = 0 == call->arguments[i] ? 0 : output_size(call, i, result);
        if (size > 0 && NULL != visit) {
            visit(context, (void *) call->arguments[i], size);
        }
        total += size;
    }
    return total;
}

call_text_t call_describe(const call_t *call)
{
    call_text_t phrase;
    const char *name = call->syscall->name;
    const int changed = call_find(call, ARG_CHANGED_PATH);
    const int path = changed >= 0 ? changed : call_find(call, ARG_PATH);

    if (NULL == name) {
        (void) snprintf(phrase.text, sizeof phrase.text, "system call %ld", call->number);
    } else if (path >= 0 && 0 != call->arguments[path] && '\0' != *(char *) call->arguments[path]) {
        (void) snprintf(phrase.text, sizeof phrase.text, "%s of \"%s\"", name,
                        (const char *) call->arguments[path]);
    } else {
        (void) snprintf(phrase.text, sizeof phrase.text, "%s", name);
    }
    return phrase;
}
