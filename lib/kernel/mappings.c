/* The program's mappings. Those of its main thread go to a region of their own, one after another,
 * so their addresses do not depend on what the runtime has mapped. A mapped file is logged as its
 * bytes, and repeats as a copy in memory. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/text.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static const uintptr_t START = 0x300000000000;
static const uintptr_t END = 0x400000000000;

static const char shared_file[] = "a shared mapping of a file that is open for writing";

enum { HUGE_PAGE = 2 << 20, MOST_TRIES = 1 << 16 };
enum { ADDRESS, LENGTH, ACCESS, FLAGS, FD, OFFSET };

/* The parts of one mapping share this, and so do all writable mappings by one name. */
typedef struct {
    const char *phrase; /* why a rank that has it cannot recover alone, or NULL */
    int64_t modified;   /* when it was logged, for one that is only read; or else 0 */
    char path[];
} mapped_file_t;

/* Memory that a fork shares, so that a snapshot does not hold it. */
typedef struct region {
    struct region *next;
    uintptr_t start, end;
    const mapped_file_t *file; /* NULL for anonymous memory */
    void *copy;                /* of anonymous memory, as it was at the snapshot */
} region_t;

static struct {
    uintptr_t next;
    region_t *regions;
    _Atomic uintptr_t lowest, highest; /* of all regions so far */
    const char *lasting;
} mappings;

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
            reprise_round_up(mappings.next, length < HUGE_PAGE ? getpagesize() : HUGE_PAGE);
        hint = is_placed(hint) && is_placed(hint + length) ? hint : START;
        mappings.next = hint + length;
        const long address = RAW(SYS_mmap, (long) hint, arguments[LENGTH], arguments[ACCESS],
                                 arguments[FLAGS], arguments[FD], arguments[OFFSET]);
        if (syscall_failed(address) || (long) hint == address) {
            return address;
        }
        (void) RAW(SYS_munmap, address, arguments[LENGTH]);
    }
    return reprise_syscall(SYS_mmap, arguments);
}

static void add_region(uintptr_t start, uintptr_t end, const mapped_file_t *file)
{
    region_t *region = log_must_have(malloc(sizeof *region));

    *region = (region_t){mappings.regions, start, reprise_round_up(end, getpagesize()), file, NULL};
    mappings.regions = region;
    mappings.lowest = 0 == mappings.highest || start < mappings.lowest ? start : mappings.lowest;
    mappings.highest = region->end > mappings.highest ? region->end : mappings.highest;
}

/* The log has a shared mapping only as it was at first. */
static void check_unchanged(const mapped_file_t *file)
{
    struct stat status;

    if (NULL != file && 0 != file->modified && 0 == stat(file->path, &status) &&
        reprise_nanoseconds(status.st_mtim) != file->modified) {
        record_unlogged("the changes to a file while it was mapped");
    }
}

void mappings_finish(void)
{
    for (const region_t *region = mappings.regions; NULL != region; region = region->next) {
        check_unchanged(region->file);
    }
}

/* Returns whether any region lay there, and sets `file` for the last. */
static bool remove_regions(uintptr_t start, uintptr_t end, const mapped_file_t **file)
{
    bool has_found = false;

    for (region_t **link = &mappings.regions; NULL != *link;) {
        const region_t old = **link;
        if (old.end <= start || old.start >= end) {
            link = &(*link)->next;
            continue;
        }
        free(*link);
        *link = old.next;
        if (old.start < start) {
            add_region(old.start, start, old.file);
        }
        if (old.end > end) {
            add_region(end, old.end, old.file);
        }
        has_found = true;
        check_unchanged(old.file);
        *file = old.file;
    }
    return has_found;
}

static bool may_be_region(uintptr_t start, size_t length)
{
    return start < mappings.highest && start + length > mappings.lowest;
}

static const region_t *find_overlap(uintptr_t start, uintptr_t end)
{
    const region_t *region = mappings.regions;

    while (NULL != region && (end <= region->start || start >= region->end)) {
        region = region->next;
    }
    return region;
}

static bool is_written_file(const mapped_file_t *file)
{
    return NULL != file && shared_file == file->phrase;
}

static const mapped_file_t *find_written_file(const char *path)
{
    for (const region_t *region = mappings.regions; NULL != region; region = region->next) {
        if (is_written_file(region->file) && 0 == strcmp(path, region->file->path)) {
            return region->file;
        }
    }
    return NULL;
}

static const mapped_file_t *new_file(const char *path, const char *phrase, int64_t modified)
{
    mapped_file_t *file = log_must_have(malloc(sizeof *file + strlen(path) + 1));

    *file = (mapped_file_t){phrase, modified};
    memcpy(file->path, path, strlen(path) + 1);
    return file;
}

static const mapped_file_t *written_file(const char *path)
{
    const mapped_file_t *file = find_written_file(path);
    return NULL != file ? file : new_file(path, shared_file, 0);
}

/* A region has let go of the file. */
static void release(const mapped_file_t *file)
{
    if (!is_written_file(file) || NULL != find_written_file(file->path)) {
        return;
    }
    if (ROLE_RANK == kernel.role) {
        changes_note_mapping(file->path, 0, 0);
    }
    free((void *) file);
}

void mappings_forget(uintptr_t start, size_t length)
{
    const uintptr_t end = reprise_round_up(start + length, getpagesize());

    if (!may_be_region(start, length)) {
        return;
    }
    kernel_lock();
    for (const region_t *region; start < end && NULL != (region = find_overlap(start, end));) {
        const mapped_file_t *file = NULL;
        (void) remove_regions(reprise_max(start, region->start), reprise_min(end, region->end),
                              &file);
        release(file);
    }
    kernel_unlock();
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
            add_region((uintptr_t) address, (uintptr_t) (address + call->arguments[LENGTH]), NULL);
        } else {
            mappings_note_lasting("shared memory whose protection changes");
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
        mappings.next = old < mappings.next && end > mappings.next ? end : mappings.next;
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
    const uintptr_t old = (uintptr_t) call->arguments[0];
    const long address = move(call->arguments);
    const mapped_file_t *file = NULL;

    if (!syscall_failed(address) && may_be_region(old, (size_t) call->arguments[1])) {
        kernel_lock();
        if (remove_regions(old, reprise_round_up(old + call->arguments[1], getpagesize()), &file)) {
            add_region((uintptr_t) address, (uintptr_t) (address + call->arguments[2]), file);
        }
        kernel_unlock();
    }
    return address;
}

static void map_again(void *argument)
{
    const maps_line_t *line = argument;
    const int fd = open(line->path, O_RDWR | O_CLOEXEC);

    (void) RAW(SYS_mmap, (long) line->start, (long) line->size, line->protection,
               MAP_SHARED | MAP_FIXED, fd, (long) line->offset);
    (void) close(fd);
}

/* The name of a mapped file, or NULL. If a rollback has linked it again, the kernel still lists it
 * as deleted, and a saved job would lose its tie to the file. */
static const char *name_mapping(maps_line_t line, const char *last_name)
{
    struct stat status;

    if (!reprise_ends_with(line.path, " (deleted)")) {
        return 0 == access(line.path, F_OK) ? line.path : NULL;
    }
    if (0 != stat(last_name, &status) || status.st_ino != line.inode) {
        return NULL;
    }
    line.path = (char *) last_name;
    file_locks_spare(map_again, &line);
    return last_name;
}

static void keep_still_mapped(maps_line_t line, void *unused)
{
    (void) unused;
    for (region_t *region = mappings.regions; line.is_shared && NULL != region;
         region = region->next) {
        const mapped_file_t *old = region->file;
        const bool is_here = region->start < line.start + line.size && region->end > line.start;
        const char *path = is_here && is_written_file(old) ? name_mapping(line, old->path) : NULL;
        if (NULL != path) {
            region->file = written_file(path);
            changes_note_mapping(path, (int64_t) line.offset, INT64_MAX);
            if (NULL == find_written_file(old->path)) {
                free((void *) old);
            }
        }
    }
}

void mappings_begin_interval(void)
{
    const region_t *region = mappings.regions;

    while (NULL != region && !is_written_file(region->file)) {
        region = region->next;
    }
    if (NULL != region) {
        maps_visit(keep_still_mapped, NULL);
    }
    if (NULL != mappings.lasting) {
        changes_note_irreversible(mappings.lasting);
    }
}

static void add_shared(uintptr_t start, size_t length, const mapped_file_t *file)
{
    if (NULL != file->phrase) {
        record_unlogged(file->phrase);
    }
    kernel.shared->shares_memory = true;
    add_region(start, start + length, file);
}

void mappings_add_segment(uintptr_t start, size_t length, const char *phrase)
{
    static const mapped_file_t unseen;
    add_shared(start, length, NULL == phrase ? &unseen : new_file("", phrase, 0));
}

static const region_t *find_region(uintptr_t address)
{
    return find_overlap(address, address + 1);
}

void mappings_remove_segment(uintptr_t start)
{
    const region_t *region = find_region(start);

    if (NULL != region) {
        (void) remove_regions(start, region->end, &(const mapped_file_t *){NULL});
    }
}

bool mappings_is_writable_file(uintptr_t address)
{
    const region_t *region = find_region(address);
    return NULL != region && NULL != region->file && 0 == region->file->modified;
}

/* A file that had no name at the checkpoint has nothing kept of its pages. Any other without one is
 * new, or was kept as it lost its name. The mapping may be extended, so all after it is kept too.
 */
static const mapped_file_t *keep_mapped(int fd, int64_t offset)
{
    const descriptor_t *descriptor = descriptors_at(fd);
    char path[PATH_MAX];

    if (descriptors_name(fd, path)) {
        changes_note_mapping(path, offset, INT64_MAX);
        return written_file(path);
    }
    if (FD_FILE != descriptor->kind || open_files_spare_of(descriptor) >= 0) {
        changes_note_mapping(NULL, offset, INT64_MAX);
    }
    return written_file("");
}

static long map_unlogged(call_t *call)
{
    if (repeat_has_records()) {
        kernel_differ("after event %u, the program made %s.", kernel_now(), shared_file);
    }
    if (kernel_is_replay()) {
        overlay_materialize((int) call->arguments[FD]);
    }
    const long address = map(call->arguments);
    if (!syscall_failed(address)) {
        add_shared((uintptr_t) address, (size_t) call->arguments[LENGTH],
                   keep_mapped((int) call->arguments[FD], call->arguments[OFFSET]));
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
        add_region((uintptr_t) address, (uintptr_t) (address + given[LENGTH]),
                   new_file(identity.path, NULL, identity.modified));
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

void mappings_note_lasting(const char *phrase)
{
    mappings.lasting = phrase;
    record_unlogged(phrase);
}

void mappings_note_fork(void)
{
    for (const region_t *region = mappings.regions; NULL != region; region = region->next) {
        if (NULL == region->file) {
            mappings_note_lasting("memory that is shared with a child process");
            return;
        }
    }
}

const char *mappings_unlogged(void)
{
    for (const region_t *region = mappings.regions; NULL != region; region = region->next) {
        if (NULL != region->file && NULL != region->file->phrase) {
            return region->file->phrase;
        }
    }
    return mappings.lasting;
}

const char *mappings_loss(void)
{
    return mappings.lasting;
}

bool mappings_hold(uintptr_t address)
{
    return NULL != find_region(address);
}

typedef enum { TO_COPIES, FROM_COPIES } direction_t;

/* The program may have protected any part of a region. */
static void copy_part(maps_line_t line, void *direction)
{
    for (const region_t *region = mappings.regions; NULL != region; region = region->next) {
        const uintptr_t start = reprise_max(line.start, region->start);
        const uintptr_t end = reprise_min(line.start + line.size, region->end);
        if (NULL == region->copy || start >= end) {
            continue;
        }
        char *copy = (char *) region->copy + (start - region->start);
        (void) mprotect((void *) start, end - start, line.protection | PROT_READ | PROT_WRITE);
        if (TO_COPIES == *(const direction_t *) direction) {
            memcpy(copy, (const void *) start, end - start);
        } else {
            memcpy((void *) start, copy, end - start);
        }
        (void) mprotect((void *) start, end - start, line.protection);
    }
}

static void copy_regions(direction_t direction)
{
    for (const region_t *region = mappings.regions; NULL != region; region = region->next) {
        if (NULL != region->copy) {
            maps_visit(copy_part, &direction);
            return;
        }
    }
}

void mappings_save(void)
{
    for (region_t *region = mappings.regions; NULL != region; region = region->next) {
        if (NULL == region->file) {
            region->copy = log_must_have(malloc(region->end - region->start));
        }
    }
    copy_regions(TO_COPIES);
}

void mappings_discard(void)
{
    for (region_t *region = mappings.regions; NULL != region; region = region->next) {
        free(region->copy);
        region->copy = NULL;
    }
}

void mappings_restore(void)
{
    copy_regions(FROM_COPIES);
    mappings_discard();
}
