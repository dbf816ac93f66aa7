/* Memory that the program shares with other ranks goes back when they all do. lib/undo sees to the
 * files that have names. The rest are segments: shared-memory windows, System V's, and files that
 * have been deleted.
 *
 * A snapshot shares a segment with its worker, so it needs a private copy. That is taken while all
 * ranks and all their threads stand still, by whichever of the sharers comes first. In a rollback
 * that one copies it back, and the others wait for it before they run. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/kernel/state.h"

/* A shared mapping as it was at the snapshot. */
typedef struct {
    uintptr_t start;
    size_t size;
    int protection;
    uint64_t device, inode, offset;
    char *path; /* NULL for a segment */

    int claim; /* a socket whose name keeps the other sharers from copying, or -1 */
    void *copy;
    size_t copied; /* less than the size, if the file ends sooner */
} mapping_t;

static struct {
    mapping_t *items;
    size_t count;
} segments;

static bool parse_mapping(char *line, mapping_t *segment)
{
    char *rest = line;

    line[strcspn(line, "\n")] = '\0';
    segment->start = strtoull(rest, &rest, 16);
    segment->size = strtoull(rest + 1, &rest, 16) - segment->start;
    const char *access = rest + 1;
    segment->protection = ('r' == access[0] ? PROT_READ : 0) | ('w' == access[1] ? PROT_WRITE : 0) |
                          ('x' == access[2] ? PROT_EXEC : 0);
    segment->offset = strtoull(access + strlen("rwxs"), &rest, 16);
    segment->device = strtoull(rest, &rest, 16) << 32;
    segment->device |= strtoull(rest + 1, &rest, 16);
    segment->inode = strtoull(rest, &rest, 10);
    segment->path = rest + strspn(rest, " ");
    return 's' == access[3];
}

/* The path lasts only for the call. */
static void visit_shared_mappings(void (*visit)(mapping_t segment, void *context), void *context)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    size_t room = 0;

    if (NULL == maps) {
        log_stop("cannot read /proc/self/maps: %s. See that /proc is mounted.", strerror(errno));
    }
    while (getline(&line, &room, maps) > 0) {
        mapping_t segment = {.claim = -1};
        if (parse_mapping(line, &segment)) {
            visit(segment, context);
        }
    }
    free(line);
    (void) fclose(maps);
}

static void add_if_at(mapping_t segment, void *address)
{
    if ((uintptr_t) address - segment.start < segment.size) {
        mappings_add_segment(segment.start, segment.size, "a shared-memory window");
    }
}

void segments_add_window(void *address)
{
    kernel_lock();
    visit_shared_mappings(add_if_at, address);
    kernel_unlock();
}

/* Only one process of a host can give a socket a name. If that fails otherwise, all copy. */
static bool claim(mapping_t *segment)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    (void) snprintf(name.sun_path + 1, sizeof name.sun_path - 1,
                    "reprise-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%zx",
                    kernel.host.place.job, segment->device, segment->inode, segment->offset,
                    segment->size);
    segment->claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return 0 == bind(segment->claim, (const struct sockaddr *) &name, sizeof name) ||
           EADDRINUSE != errno;
}

/* Unlike memcpy, this stops at the end of a file. Returns how much it has copied. */
static size_t copy_mapped(void *to, const void *from, size_t size)
{
    size_t done = 0;

    for (ssize_t part = 1; done < size && part > 0; done += part > 0 ? (size_t) part : 0) {
        const struct iovec target = {(char *) to + done, size - done};
        const struct iovec source = {(char *) from + done, size - done};
        part = process_vm_readv(kernel_real_pid(), &target, 1, &source, 1, 0);
        if (part < 0 && EFAULT != errno) {
            memcpy(target.iov_base, source.iov_base, size - done);
            return size;
        }
    }
    return done;
}

static void take_copy(mapping_t *segment)
{
    void *copy =
        mmap(NULL, segment->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    segment->copy = log_must_have(MAP_FAILED == copy ? NULL : copy);
    (void) madvise(copy, segment->size, MADV_HUGEPAGE);
    segment->copied = copy_mapped(copy, (const void *) segment->start, segment->size);
}

static void save(mapping_t segment, void *may_copy)
{
    struct stat status = {0};

    if (!mappings_is_writable_file(segment.start)) {
        return;
    }
    if (reprise_ends_with(segment.path, " (deleted)")) {
        segment.path = NULL;
        if (*(bool *) may_copy && 0 != (segment.protection & PROT_WRITE) && claim(&segment)) {
            take_copy(&segment);
        }
    } else {
        /* Some file systems show another inode in the list of mappings. */
        segment.path = log_format("%s", 0 == stat(segment.path, &status) ? segment.path : "");
        segment.inode = status.st_ino;
    }
    segments.items =
        log_must_have(reallocarray(segments.items, segments.count + 1, sizeof *segments.items));
    segments.items[segments.count++] = segment;
}

/* Ranks do not wait for each other at the first checkpoint, and none goes back to the last. */
static bool is_consistent(unsigned checkpoint)
{
    return 0 != checkpoint && KERNEL_LAST_CHECKPOINT != checkpoint;
}

void segments_save(unsigned checkpoint)
{
    bool may_copy = is_consistent(checkpoint) && kernel.host.may_roll_back;

    for (; segments.count > 0; segments.count--) {
        free(segments.items[segments.count - 1].path);
    }
    if (kernel.shared->shares_memory) {
        system_v_hold();
        visit_shared_mappings(save, &may_copy);
    }
}

static void drop_copies(void)
{
    for (mapping_t *one = segments.items; one < segments.items + segments.count; one++) {
        if (NULL != one->copy) {
            (void) munmap(one->copy, one->size);
        }
        one->copy = NULL;
        one->claim = -1;
    }
    system_v_let_go();
}

void segments_discard(void)
{
    for (const mapping_t *one = segments.items; one < segments.items + segments.count; one++) {
        (void) close(one->claim);
    }
    drop_copies();
}

/* A mapping may be extended, so all that follows it in the file is kept too. */
void segments_begin_interval(unsigned checkpoint)
{
    for (const mapping_t *one = segments.items; one < segments.items + segments.count; one++) {
        if (NULL != one->path) {
            changes_note_mapping(one->path, (int64_t) one->offset, INT64_MAX);
        } else if (!is_consistent(checkpoint)) {
            changes_note_irreversible("the use of shared memory from before MPI_Init");
        }
    }
}

/* If the file was deleted or replaced, lib/undo has made a new one. */
static bool map_again(const mapping_t *segment)
{
    struct stat status;

    if ('/' != *segment->path ||
        (0 == stat(segment->path, &status) && segment->inode == status.st_ino)) {
        return true;
    }
    const int fd = open(segment->path, O_RDWR | O_CLOEXEC);
    const bool is_mapped =
        MAP_FAILED != mmap((void *) segment->start, segment->size, segment->protection,
                           MAP_SHARED | MAP_FIXED, fd, (off_t) segment->offset);
    (void) close(fd);
    return is_mapped;
}

const char *segments_roll_back(unsigned checkpoint)
{
    const char *problem = NULL;

    system_v_roll_back(checkpoint);
    for (const mapping_t *one = segments.items; one < segments.items + segments.count; one++) {
        if (NULL != one->path
                ? !map_again(one)
                : one->copied != copy_mapped((void *) one->start, one->copy, one->copied)) {
            problem = "cannot put back the memory that it shares";
        }
    }
    drop_copies();
    return problem;
}

void segments_restart(void)
{
    drop_copies();
}
