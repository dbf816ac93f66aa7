/* Makes the program's new calls, and logs them. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "lib/base/sizes.h"
#include "lib/kernel/clocks.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/process/waits.h"

typedef struct {
    kernel_record_t *record;
    size_t left; /* of the whole payload */
    size_t length, room;
    uint32_t pieces;
} gather_t;

static void reserve(gather_t *to)
{
    to->room = reprise_min(to->left, KERNEL_LONGEST_PAYLOAD);
    to->length = 0;
    to->record = kernel_writer_reserve(&kernel.writer, to->room);
}

static void gather(void *context, void *bytes, size_t length)
{
    gather_t *to = context;

    for (size_t done = 0; done < length;) {
        if (to->length == to->room) {
            *to->record = (kernel_record_t){.length = (uint16_t) to->length, .number = KERNEL_DATA};
            kernel_writer_commit(&kernel.writer, to->record);
            to->pieces++;
            reserve(to);
        }
        const size_t part = reprise_min(length - done, to->room - to->length);
        memcpy((char *) (to->record + 1) + to->length, (const char *) bytes + done, part);
        to->length += part;
        to->left -= part;
        done += part;
    }
}

static uint64_t kept_from = UINT64_MAX;
static uint64_t known_size; /* to the host */

void record_keep(void)
{
    kept_from = kernel.writer.count;
}

void record_trim(uint64_t below)
{
    kernel_writer_drop(&kernel.writer, reprise_min(kept_from, below));
    known_size = 0;
}

/* The caller has filled in the fields that are its own. */
static void commit(const gather_t *to)
{
    to->record->length = (uint16_t) to->length;
    to->record->event = kernel_now();
    to->record->pieces = to->pieces;
    kernel_writer_commit(&kernel.writer, to->record);
    if (kernel_is_protected() && known_size != kernel_writer_size(&kernel.writer)) {
        known_size = kernel_writer_size(&kernel.writer);
        if (kernel.host.on_growth(known_size)) {
            record_trim(kernel.writer.count);
        }
    }
}

void record_append(kernel_record_t head, const void *payload, size_t length)
{
    gather_t to = {.left = length};

    reserve(&to);
    gather(&to, (void *) payload, length);
    *to.record = head;
    commit(&to);
}

void record_preface(kernel_record_t head, const void *payload, size_t length)
{
    const uint64_t before = kernel.writer.count;

    record_append(head, payload, length);
    kernel.shared->prefaces += kernel.writer.count - before;
}

void record_outcome(call_t *call, long result)
{
    const bool is_packed = usage_is_packed(call, result);
    gather_t to = {.left =
                       is_packed ? USAGE_LONGEST : call_visit_outputs(call, result, NULL, NULL)};

    if (result >= 0 && (FDS_OPENS == call->syscall->fds || FDS_PAIR == call->syscall->fds)) {
        bool is_directory = false;
        call->content = descriptors_classify(call, (int) result, &is_directory);
        /* The paths of later calls may start from it. */
        if (is_directory) {
            routes_find(call);
        }
    } else if (result > 0 && call_writes(call)) {
        call->content = call_data_hash(call, (size_t) result);
    }
    const bool has_routes = NULL != call->routes && result >= 0;
    if (has_routes) {
        to.left = routes_size(call->routes);
    }
    reserve(&to);
    if (has_routes) {
        gather(&to, (void *) call->routes, to.left);
    } else if (is_packed) {
        to.length =
            usage_pack((const struct rusage *) call->arguments[1], (uint8_t *) (to.record + 1));
    } else if (to.left > 0) {
        inputs_note_copied(to.left);
        (void) call_visit_outputs(call, result, gather, &to);
    }
    once_before_commit();
    to.record->number = (uint16_t) call->number;
    to.record->key = call->key;
    to.record->result = result;
    to.record->content = call->content;
    commit(&to);
    once_after_commit();
}

static void name_unlogged(const char *phrase)
{
    call_text_t *text = &kernel.shared->unlogged_text;
    (void) snprintf(text->text, sizeof text->text, "%s", phrase);
}

void record_forgo_recovery(const char *phrase)
{
    name_unlogged(phrase);
    kernel.shared->unlogged++;
}

/* The hash of the latest phrase in this interval of the log, where a replay may start. */
static uint64_t last_noted;

void record_unlogged(const char *phrase)
{
    const uint64_t hash = XXH3_64bits(phrase, strlen(phrase));

    record_forgo_recovery(phrase);
    if (hash != last_noted && !kernel_is_replay() && !repeat_has_records()) {
        last_noted = hash;
        record_append((kernel_record_t){.number = KERNEL_UNLOGGED}, phrase, strlen(phrase) + 1);
    }
}

long record_wait(call_t *call)
{
    thread.is_waiting = true;
    kernel_unlock();
    const long result =
        NULL != call->make ? call->make(call) : waits_make(call->number, call->arguments);
    kernel_lock();
    thread.is_waiting = false;
    return result;
}

/* A call that fails has done nothing, so its result can be logged like any other. */
static long make_unknown(call_t *call, descriptor_t *descriptor)
{
    const bool is_on_socket = FD_IDLE == descriptor->kind;
    call_text_t phrase = call_describe(call);

    if (is_on_socket) {
        (void) snprintf(phrase.text, sizeof phrase.text, "%s on a socket or a device",
                        NULL == call->syscall->name ? "a call" : call->syscall->name);
    }
    name_unlogged(phrase.text);
    kernel.shared->unlogged += !call->is_started_over;
    const bool is_reversible = system_v_is_reversible(call);
    const long result = record_wait(call);
    if (syscall_failed(result) && -EINPROGRESS != result && -EINTR != result) {
        kernel.shared->unlogged--;
        record_outcome(call, result);
        return result;
    }
    record_unlogged(phrase.text);
    if (!system_v_note(call, result) || !is_reversible) {
        changes_note_irreversible(phrase.text);
    }
    descriptors_claim(call, result);
    call->content = FD_UNLOGGED;
    if (is_on_socket) {
        descriptor->kind = FD_UNLOGGED;
    }
    return result;
}

/* Waits without the lock, and then asks no more of the stream than it can do at once. */
static long make_on_stream(call_t *call, int fd)
{
    struct pollfd wanted = {.fd = fd, .events = call_writes(call) ? POLLOUT : POLLIN};
    call_t wait = {.number = SYS_ppoll, .arguments = {(long) &wanted, 1}};
    const long flags = RAW(SYS_fcntl, fd, F_GETFL);
    const bool may_block = (flags & O_ACCMODE) != (call_writes(call) ? O_RDONLY : O_WRONLY) &&
                           0 == (flags & O_NONBLOCK) && 0 != call->arguments[2];

    while (may_block && -EINTR == record_wait(&wait)) {
        if (!signals_restart_calls()) {
            return -EINTR;
        }
    }
    long most = sizeof kernel.shared->intent.outputs;
    if (call_writes(call)) {
        int queued = 1;
        (void) RAW(SYS_ioctl, fd, FIONREAD, (long) &queued);
        most = 0 == queued ? RAW(SYS_fcntl, fd, F_GETPIPE_SZ) : 0;
        most = most > PIPE_BUF ? most : PIPE_BUF;
    }
    const long length = call->arguments[2];
    call->arguments[2] = (long) reprise_min((size_t) length, (size_t) most);
    const long result = once_make(call);
    call->arguments[2] = length;
    return result;
}

/* That blocks until the other end is opened, perhaps by a thread or a handler that needs the lock.
 */
static bool opens_fifo(const call_t *call)
{
    struct stat status;

    if (SYS_openat != call->number || (!kernel.has_threads && 0 == kernel.shared->signals_caught)) {
        return false;
    }
    status.st_mode = 0;
    return 0 == RAW(SYS_newfstatat, call->arguments[0], call->arguments[1], (long) &status) &&
           S_ISFIFO(status.st_mode);
}

/* parts.c goes on after a short write, so each part that a stop of the threads cuts off is logged.
 */
static long write_part(call_t *call)
{
    long result = 0;

    do {
        (void) waits_take_stop();
        result = reprise_syscall(call->number, call->arguments);
    } while (-EINTR == result && waits_take_stop());
    return result;
}

static long make(call_t *call, const descriptor_t *descriptor)
{
    const bool is_on_stream = FD_STREAM == descriptor->kind &&
                              SYSCALL_POSITIONAL == call->syscall->effect &&
                              SYS_lseek != call->number;
    long result = 0;

    if (once_recall(call, &result)) {
        routes_recall(call);
        return result;
    }
    if (is_on_stream && !kernel_is_protected() && SYS_write == call->number) {
        call->make = write_part;
    }
    if (call->syscall->may_block || opens_fifo(call) || (is_on_stream && !kernel_is_protected())) {
        return record_wait(call);
    }
    if (is_on_stream) {
        return make_on_stream(call, call_fd(call));
    }
    /* The call itself may change a link on its way. */
    if (routes_are_needed(call)) {
        routes_find(call);
    }
    if (FDS_CLOSES == call->syscall->fds && !kernel_is_protected()) {
        kernel.shared->is_programs[call_fd(call)] = false;
    }
    return kernel_is_protected() ? once_make(call) : call_make(call);
}

long record_call(call_t *call)
{
    descriptor_t *descriptor = descriptors_at(call_fd(call));
    const uint64_t moment = KERNEL_MOMENTS * (kernel.writer.count - kernel.shared->prefaces);
    const bool may_fault = NULL != kernel.host.may_inject_fault && kernel_is_protected() &&
                           SYSCALL_TIMING != call->syscall->effect && thread.is_main;

    if (SYSCALL_UNKNOWN == call->syscall->effect ||
        (FD_IDLE == descriptor->kind && !call_only_handles_fd(call))) {
        return make_unknown(call, descriptor);
    }
    if (may_fault) {
        (void) kernel.host.may_inject_fault(moment);
    }
    const bool changes_files = call_changes_files(call);
    const uint64_t original = changes_files ? originals_before(call) : 0;
    const change_t change = changes_begin(call);
    const long result = make(call, descriptor);
    if (ROLE_RANK != kernel.role) {
        return result;
    }
    changes_end(call, change, result);
    descriptors_claim(call, result);
    if (changes_files) {
        originals_after(call, original, result);
    }
    /* A server may get the data only at the close. */
    if (changes_files || (FDS_CLOSES == call->syscall->fds && descriptor_is_written(descriptor))) {
        originals_note_time();
    }
    if (may_fault) {
        (void) kernel.host.may_inject_fault(moment + 1);
    }
    seeds_note_cpu_time(call, result, true);
    record_outcome(call, result);
    if (may_fault && !kernel.host.may_inject_fault(moment + 2)) {
        kernel.host.may_inject_fault = NULL;
    }
    return result;
}

void record_finish(void)
{
    last_noted = 0;
    if (kernel.writer.has_place && !repeat_has_records()) {
        segment_writer_finish(&kernel.writer.segments);
    }
}
