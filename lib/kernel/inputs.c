/* A large file that the program only reads is not copied into the log. The log names it, with its
 * size and time, and every so often has a hash of what has been read. A repeat reads it again.
 *
 * Its offset is kept here and not by the kernel, so that it goes back with a restart. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"
#include "lib/undo/undo.h"

enum {
    LARGE = 64 << 20,
    /* Once this much has been copied, files count as large from SMALLEST_INPUT. */
    MOST_COPIED = 1 << 30,
    DIGEST_INTERVAL = 16 << 20,
};

typedef struct input {
    int source; /* opened again by name, or -1 while the program's own descriptor serves */
    int64_t size, modified;
    uint64_t digest;
    size_t undigested;
} input_t;

static uint64_t copied;

void inputs_note_copied(size_t size)
{
    copied += size;
}

/* A file that the job has written is likely to be written again. */
bool inputs_is_large(int64_t size, int64_t modified)
{
    return size >= (copied < MOST_COPIED ? LARGE : SMALLEST_INPUT) && modified < kernel.started;
}

static long identify(call_t *call)
{
    kernel_identity_t *identity = (kernel_identity_t *) call->arguments[1];
    struct stat status;

    if (!descriptors_name((int) call->arguments[0], identity->path) ||
        0 != fstat((int) call->arguments[0], &status)) {
        return -ENOENT;
    }
    identity->size = status.st_size;
    identity->modified = reprise_nanoseconds(status.st_mtim);
    return (long) (offsetof(kernel_identity_t, path) + strlen(identity->path) + 1);
}

bool inputs_identify(int fd, kernel_identity_t *identity)
{
    static const syscall_t row = {"open", SYSCALL_QUERY,
                                  .arguments = {{ARG_FD, 0}, {ARG_BUFFER, 0}}};
    call_t call = {
        KERNEL_IDENTITY, {fd, (long) identity, sizeof *identity}, &row, .make = identify};
    return dispatch_locked(&call) > 0;
}

/* Under `protect` all ranks roll back instead, which undoes what the job has done to the file. */
static _Noreturn void stop_changed(const descriptor_t *descriptor, const char *how)
{
    if (kernel_is_protected()) {
        kernel_differ("%s %s since it was read, and is too large to be in the log.",
                      descriptor->path, how);
    }
    log_stop("%s %s since it was read. A file of that size is not copied into the log, so put it "
             "back as it was.",
             descriptor->path, how);
}

/* Returns whether the file has its time too, which only a replay can do without. */
static bool require_unchanged(const descriptor_t *descriptor, int fd)
{
    struct stat status;

    if (fd < 0 || 0 != fstat(fd, &status)) {
        stop_changed(descriptor, "has gone");
    }
    const bool has_its_time =
        undo_has_time(kernel.host.place.directory, &status, descriptor->input->modified);
    if (status.st_size != descriptor->input->size || (!has_its_time && !kernel_is_replay())) {
        stop_changed(descriptor, "has changed");
    }
    return has_its_time;
}

static void reopen(const descriptor_t *descriptor)
{
    input_t *input = descriptor->input;
    const int copy = kernel_is_replay() ? preserved_open(descriptor->path, input->modified) : -1;
    const int fd = copy >= 0 ? copy : open(descriptor->path, O_RDONLY | O_CLOEXEC);

    if (!require_unchanged(descriptor, fd)) {
        kernel_warn("%s has been written or copied since it was recorded. If it has changed, the "
                    "replay will stop.",
                    descriptor->path);
    }
    input->source = (int) descriptors_copy_high(fd, true);
    (void) close(fd);
}

int inputs_source(int fd)
{
    const descriptor_t *descriptor = descriptors_at(fd);

    if (descriptor->input->source < 0 && (descriptor->is_stand_in || repeat_is_under_way())) {
        reopen(descriptor);
    }
    return descriptor->input->source < 0 ? fd : descriptor->input->source;
}

void inputs_close_sources(void)
{
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        input_t *input = descriptors_at(fd)->input;
        if (FD_INPUT == descriptors_at(fd)->kind && NULL != input && input->source >= 0) {
            (void) close(input->source);
            input->source = -1;
        }
    }
}

void inputs_open(int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);
    kernel_identity_t identity = {0};
    struct stat status;

    if (!inputs_identify(fd, &identity)) {
        descriptor->kind = FD_FILE;
        return;
    }
    free(descriptor->path);
    descriptor->path = log_format("%s", identity.path);
    descriptor->input = log_must_have(malloc(sizeof *descriptor->input));
    *descriptor->input = (input_t){-1, identity.size, identity.modified, 0, 0};
    if (0 == fstat(fd, &status)) {
        preserved_note(&status, identity.path, identity.modified);
    }
}

static void check_digest(int fd)
{
    static const syscall_t row = {"read", SYSCALL_QUERY,
                                  .arguments = {{ARG_FD, 0}, {ARG_BUFFER, 0}}};
    const descriptor_t *descriptor = descriptors_at(fd);
    uint64_t logged = descriptor->input->digest;
    call_t call = {
        KERNEL_DIGEST, {fd, (long) &logged, sizeof logged}, &row, .make = call_keep_buffer};

    descriptor->input->undigested = 0;
    (void) dispatch_locked(&call);
    if (logged != descriptor->input->digest) {
        stop_changed(descriptor, "has changed");
    }
}

static long read_input(call_t *call, int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);
    input_t *input = descriptor->input;
    const bool moves = call_moves_offset(call);
    const long result =
        RAW(ARG_BUFFER == call->syscall->arguments[1].kind ? SYS_pread64 : SYS_preadv,
            inputs_source(fd), call->arguments[1], call->arguments[2],
            moves ? descriptor->offset : call->arguments[3]);

    /* Another rank may be further on, and writing to the file. */
    if (input->source >= 0 && kernel_is_protected() && repeat_is_under_way()) {
        (void) require_unchanged(descriptor, input->source);
    }
    if (result > 0) {
        descriptor->offset += moves ? result : 0;
        input->digest = input->digest * 0x9e3779b97f4a7c15U + call_data_hash(call, (size_t) result);
        input->undigested += (size_t) result;
    }
    if (input->undigested >= DIGEST_INTERVAL || (0 == result && input->undigested > 0)) {
        check_digest(fd);
    }
    return result;
}

static long seek(const call_t *call, int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);
    const bool is_relative = SEEK_CUR == (int) call->arguments[2];
    const long result = RAW(SYS_lseek, inputs_source(fd),
                            call->arguments[1] + (is_relative ? descriptor->offset : 0),
                            is_relative ? SEEK_SET : call->arguments[2]);

    descriptor->offset = result < 0 ? descriptor->offset : result;
    return result;
}

static long set_offset(call_t *call)
{
    return RAW(SYS_lseek, call->arguments[0], call->arguments[1], SEEK_SET);
}

static void share(int fd)
{
    static const syscall_t row = {"lseek", SYSCALL_IDEMPOTENT, .arguments = {{ARG_FD, 0}}};
    call_t call = {SYS_lseek, {fd, descriptors_at(fd)->offset}, &row, .make = set_offset};
    (void) dispatch_locked(&call);
}

/* From here on its reads are logged like those of any file. */
static void end(int fd)
{
    descriptor_t *descriptor = descriptors_at(fd);

    if (descriptor->input->undigested > 0) {
        check_digest(fd);
    }
    share(fd);
    if (descriptor->input->source >= 0) {
        (void) close(descriptor->input->source);
    }
    free(descriptor->input);
    descriptor->input = NULL;
    descriptor->kind = FD_FILE;
}

bool inputs_call(call_t *call, long *result)
{
    const int fd = call_fd(call);
    const int kind = call->syscall->arguments[1].kind;

    if (FDS_NONE != call->syscall->fds) {
        end(fd);
        return false;
    }
    if (SYS_lseek == call->number) {
        *result = seek(call, fd);
        return true;
    }
    if (ARG_BUFFER == kind || ARG_BUFFER_VECTOR == kind) {
        *result = read_input(call, fd);
        return true;
    }
    return false;
}

void inputs_share(void)
{
    for (int fd = 0; fd < descriptors_limit(); fd++) {
        if (FD_INPUT == descriptors_at(fd)->kind) {
            share(fd);
        }
    }
}
