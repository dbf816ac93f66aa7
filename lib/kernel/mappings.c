/* The program's mappings. Those of its main thread go to a region of their own, one after another,
 * so their addresses do not depend on what the runtime has mapped. A mapped file is logged as its
 * bytes, and repeats as a copy in memory. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static const uintptr_t START = 0x300000000000;
static const uintptr_t END = 0x400000000000;

enum { HUGE_PAGE = 2 << 20, MOST_TRIES = 1 << 16 };
enum { ADDRESS, LENGTH, ACCESS, FLAGS, FD, OFFSET };

static uintptr_t next_place;

static bool is_placed(uintptr_t address)
{
    return address >= START && address < END;
}

static long map(const long arguments[6])
{
    const long unplaced = MAP_FIXED | MAP_LOW_ADDRESSES | MAP_STACK | MAP_GROWSDOWN | MAP_HUGETLB;
    const size_t length = reprise_round_up((size_t) arguments[LENGTH], getpagesize());
    const bool is_ours_to_place = thread.is_main && heap_is_split() && 0 == arguments[ADDRESS] &&
                                  0 == (arguments[FLAGS] & unplaced) && length < END - START;

    for (int tries = 0; is_ours_to_place && tries < MOST_TRIES; tries++) {
        uintptr_t hint =
            reprise_round_up(next_place, length < HUGE_PAGE ? getpagesize() : HUGE_PAGE);
        hint = is_placed(hint) && is_placed(hint + length) ? hint : START;
        next_place = hint + length;
        const long address = RAW(SYS_mmap, (long) hint, arguments[LENGTH], arguments[ACCESS],
                                 arguments[FLAGS], arguments[FD], arguments[OFFSET]);
        if (syscall_failed(address) || (long) hint == address) {
            return address;
        }
        (void) RAW(SYS_munmap, address, arguments[LENGTH]);
    }
    return reprise_syscall(SYS_mmap, arguments);
}

static bool is_shared(const call_t *call)
{
    return MAP_PRIVATE != (call->arguments[FLAGS] & MAP_TYPE);
}

long mappings_map_anonymous(call_t *call)
{
    const long address = map(call->arguments);
    if (!syscall_failed(address) && is_shared(call)) {
        kernel_lock();
        if (0 != (call->arguments[ACCESS] & PROT_WRITE)) {
            regions_add_anonymous((uintptr_t) address, (size_t) call->arguments[LENGTH]);
        } else {
            regions_note_lasting("shared memory whose protection changes");
        }
        kernel_unlock();
    }
    return address;
}

static long move(const long arguments[6])
{
    const uintptr_t old = (uintptr_t) arguments[0];

    if (!thread.is_main || !is_placed(old) || MREMAP_MAYMOVE != (int) arguments[3]) {
        return reprise_syscall(SYS_mremap, arguments);
    }
    long address = RAW(SYS_mremap, arguments[0], arguments[1], arguments[2], 0);
    if (!syscall_failed(address)) {
        const uintptr_t end = reprise_round_up(old + (size_t) arguments[2], getpagesize());
        next_place = old < next_place && end > next_place ? end : next_place;
        return address;
    }
    const long room =
        map((const long[6]){0, arguments[2], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1});
    if (syscall_failed(room)) {
        return room;
    }
    address = RAW(SYS_mremap, arguments[0], arguments[1], arguments[2],
                  MREMAP_MAYMOVE | MREMAP_FIXED, room);
    if (syscall_failed(address)) {
        (void) RAW(SYS_munmap, room, arguments[2]);
    }
    return address;
}

long mappings_remap(call_t *call)
{
    const long address = move(call->arguments);

    if (!syscall_failed(address)) {
        regions_move((uintptr_t) call->arguments[0], (size_t) call->arguments[1],
                     (uintptr_t) address, (size_t) call->arguments[2]);
    }
    return address;
}

/* A file that had no name at the checkpoint has nothing kept of its pages. Any other without one is
 * new, or was kept as it lost its name. The mapping may be extended, so all after it is kept too.
 */
static void keep_mapped(int fd, int64_t offset, char path[PATH_MAX])
{
    const descriptor_t *descriptor = descriptors_at(fd);

    if (descriptors_name(fd, path)) {
        changes_note_mapping(path, offset, INT64_MAX);
        return;
    }
    if (FD_FILE != descriptor->kind || open_files_spare_of(descriptor) >= 0) {
        changes_note_mapping(NULL, offset, INT64_MAX);
    }
    *path = '\0';
}

static long map_unlogged(call_t *call)
{
    if (repeat_has_records()) {
        kernel_differ("after event %u, the program made %s.", kernel_now(), SHARED_FILE);
    }
    if (kernel_is_replay()) {
        overlay_materialize((int) call->arguments[FD]);
    }
    preserved_before_mapping((int) call->arguments[FD]);
    const long address = map(call->arguments);
    if (!syscall_failed(address)) {
        char path[PATH_MAX];
        keep_mapped((int) call->arguments[FD], call->arguments[OFFSET], path);
        regions_add_written_file((uintptr_t) address, (size_t) call->arguments[LENGTH], path);
    }
    return address;
}

/* Its arguments are the descriptor, address, length, offset and flags. It sets the sixth. */
static long map_over(call_t *call)
{
    call->arguments[5] = true;
    const long *given = call->arguments;
    struct stat status = {0};
    long result = RAW(SYS_fstat, given[0], (long) &status);

    if (0 == result) {
        result =
            RAW(SYS_mmap, given[1], given[2], PROT_READ, given[4] | MAP_FIXED, given[0], given[3]);
    }
    if (syscall_failed(result) || status.st_size <= given[3]) {
        return syscall_failed(result) ? result : 0;
    }
    return (long) reprise_min((size_t) given[2], (size_t) (status.st_size - given[3]));
}

/* Once the rank has caught up, it must see what others write to the file. */
static void share_again(call_t *mapped, const char *path, size_t length)
{
    const uint64_t logged = call_data_hash(mapped, length);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);

    mapped->arguments[0] = fd;
    if (map_over(mapped) < (long) length || logged != call_data_hash(mapped, length)) {
        kernel_differ("%s has changed since the program made a shared mapping of it.", path);
    }
    (void) close(fd);
}

/* After MADV_DONTNEED, anonymous pages would come back as zeros and not as the file's bytes. */
static void back_by_file(long address, long length)
{
    const int fd = memfd_create("reprise-mapped", MFD_CLOEXEC);
    long done = 0;

    for (ssize_t part = 1; done < length && part > 0; done += part) {
        part = write(fd, (const char *) address + done, (size_t) (length - done));
    }
    if (done != length ||
        syscall_failed(RAW(SYS_mmap, address, length, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd))) {
        (void) log_must_have(NULL);
    }
    (void) close(fd);
}

static long map_logged(const call_t *call)
{
    static const syscall_t row = {
        "mmap", SYSCALL_QUERY,
        .arguments = {{ARG_FD, 0}, {ARG_BUFFER, 0}, {ARG_NUMBER, 0}, {ARG_NUMBER, 0}}};
    const long *given = call->arguments;
    const long flags = (given[FLAGS] & ~MAP_TYPE) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    const long address =
        map((const long[6]){given[ADDRESS], given[LENGTH], PROT_READ | PROT_WRITE, flags, -1});
    call_t mapped = {KERNEL_MAPPED,
                     {given[FD], address, given[LENGTH], given[OFFSET], given[FLAGS] & MAP_TYPE},
                     &row,
                     .make = map_over};
    kernel_identity_t identity = {0};

    if (syscall_failed(address)) {
        return address;
    }
    const bool is_named = is_shared(call) && inputs_identify((int) given[FD], &identity);
    const bool is_repeated = repeat_has_records();
    long result = dispatch_locked(&mapped);
    if (result >= 0 && is_named && is_repeated) {
        share_again(&mapped, identity.path, (size_t) result);
    }
    if (result > 0 && !mapped.arguments[5]) {
        back_by_file(address, result);
    } else if (result >= 0 && is_named && !kernel_is_replay() && 0 != identity.modified) {
        regions_add_read_file((uintptr_t) address, (size_t) given[LENGTH], identity.path,
                              identity.modified);
    }
    result = result < 0 ? result : RAW(SYS_mprotect, address, given[LENGTH], given[ACCESS]);
    if (result < 0) {
        (void) RAW(SYS_munmap, address, given[LENGTH]);
    }
    return result < 0 ? result : address;
}

long mappings_map_file(call_t *call)
{
    const descriptor_t *descriptor = descriptors_at((int) call->arguments[FD]);
    long address = 0;

    if (FD_DEVICE == descriptor->kind) {
        call->arguments[FLAGS] |= MAP_ANONYMOUS;
        return mappings_map_anonymous(call);
    }
    kernel_lock();
    if (FD_INPUT == descriptor->kind) {
        call->arguments[FD] = inputs_source((int) call->arguments[FD]);
        address = map(call->arguments);
    } else if (FD_OVERLAY == descriptor->kind) {
        address = map(call->arguments);
    } else if (FD_IDLE == descriptor->kind || FD_UNLOGGED == descriptor->kind ||
               (is_shared(call) && O_RDONLY != (descriptor->flags & O_ACCMODE))) {
        address = map_unlogged(call);
    } else {
        address = map_logged(call);
    }
    kernel_unlock();
    return address;
}
