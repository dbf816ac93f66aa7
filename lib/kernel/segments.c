/* Memory that the program shares with other ranks goes back when they all do. lib/undo sees to the
 * files that have names. The rest are segments: shared-memory windows, System V's, and files that
 * have been deleted.
 *
 * A snapshot shares a segment with its worker, so it needs a private copy. That is taken while all
 * ranks and all their threads stand still, by whichever of the sharers comes first. In a rollback
 * that one copies it back, and the others wait for it before they run.
 *
 * An image holds only that copy. The restored sharers meet in a new file, which it then fills. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/memory.h"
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
    char host[HOST_NAME_MAX + 1];
    const char *loss;
} segments;

typedef struct {
    bool may_copy, is_saved;
} purpose_t;

static void add_if_at(maps_line_t line, void *address)
{
    if (line.is_shared && (uintptr_t) address - line.start < line.size) {
        regions_add_segment(line.start, line.size, "a shared-memory window");
    }
}

void segments_add_window(void *address)
{
    kernel_lock();
    maps_visit(add_if_at, address);
    kernel_unlock();
}

/* Only one process of a host can give a socket a name. If that fails otherwise, all copy. */
static bool claim(mapping_t *segment)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    (void) snprintf(name.sun_path + 1, sizeof name.sun_path - 1,
                    "reprise-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%zx-%x",
                    kernel.host.place.job, segment->device, segment->inode, segment->offset,
                    segment->size, segment->protection);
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

static bool is_open(const mapping_t *segment)
{
    struct stat status;

    for (int fd = 0; fd < descriptors_limit(); fd++) {
        if (FD_NONE != descriptors_at(fd)->kind && 0 == fstat(fd, &status) &&
            segment->inode == status.st_ino) {
            return true;
        }
    }
    return false;
}

static void note_loss(const mapping_t *segment)
{
    if (reprise_starts_with(segment->path, "/SYSV")) {
        segments.loss = "the id of a System V segment";
    } else if (0 == (segment->protection & PROT_READ)) {
        segments.loss = "shared memory that cannot be read";
    } else if (is_open(segment)) {
        segments.loss = "the tie between a deleted file's descriptor and its mapping";
    }
}

static bool is_writable(const mapping_t *segment)
{
    return 0 != (segment->protection & PROT_WRITE);
}

static void save(maps_line_t line, void *context)
{
    const purpose_t *purpose = context;
    mapping_t segment = {line.start, line.size,   line.protection, line.device,
                         line.inode, line.offset, line.path,       .claim = -1};
    struct stat status = {0};

    if (!line.is_shared || !regions_is_writable_file(line.start)) {
        return;
    }
    if (reprise_ends_with(segment.path, " (deleted)")) {
        if (purpose->is_saved) {
            note_loss(&segment);
        }
        segment.path = NULL;
        if ((purpose->is_saved || (purpose->may_copy && is_writable(&segment))) &&
            claim(&segment)) {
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

void segments_save(unsigned checkpoint, bool is_saved)
{
    purpose_t purpose = {is_consistent(checkpoint) && kernel.host.may_roll_back,
                         is_consistent(checkpoint) && is_saved};

    segments.loss = NULL;
    for (; segments.count > 0; segments.count--) {
        free(segments.items[segments.count - 1].path);
    }
    if (kernel.shared->shares_memory) {
        system_v_hold();
        (void) gethostname(segments.host, sizeof segments.host);
        maps_visit(save, &purpose);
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

/* regions.c has kept the program's files, but not that of a window which still has its name, and
 * it passes over a name that leads nowhere. */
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

static bool put_back(const mapping_t *segment)
{
    if (NULL != segment->path) {
        return map_again(segment);
    }
    return NULL == segment->copy || !is_writable(segment) ||
           segment->copied == copy_mapped((void *) segment->start, segment->copy, segment->copied);
}

const char *segments_roll_back(unsigned checkpoint)
{
    const char *problem = NULL;

    system_v_roll_back(checkpoint);
    for (const mapping_t *one = segments.items; one < segments.items + segments.count; one++) {
        if (!put_back(one)) {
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

const char *segments_loss(void)
{
    return segments.loss;
}

const char *segments_host(void)
{
    return 0 == segments.count ? "" : segments.host;
}

bool segments_hold(uintptr_t address)
{
    for (const mapping_t *one = segments.items; one < segments.items + segments.count; one++) {
        if (NULL == one->path && address - one->start < one->size) {
            return true;
        }
    }
    return false;
}

/* The caller frees it. Ranks of several hosts may have come to one. */
static char *meeting_name(const mapping_t *segment)
{
    return log_format("/reprise-%" PRIx64 "-%s-%" PRIx64 "-%" PRIx64, kernel.host.place.job,
                      segments.host, segment->device, segment->inode);
}

/* A rollback fills only the mappings that it can write to. */
static bool map_shared(const mapping_t *segment, int fd)
{
    void *start = (void *) segment->start;

    if (0 != posix_fallocate(fd, (off_t) segment->offset, (off_t) segment->size) ||
        MAP_FAILED == mmap(start, segment->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                           (off_t) segment->offset)) {
        return false;
    }
    if (NULL != segment->copy && (!is_writable(segment) || kernel_is_replay())) {
        memcpy(start, segment->copy, segment->copied);
    }
    return 0 == mprotect(start, segment->size, segment->protection);
}

/* No rank makes a file until none has refused, and none grows one that still has a name. So a
 * launch that ends early leaves no memory taken. */
void segments_share_again(void (*await_all)(void *context), void *context)
{
    int *files = log_must_have(calloc(segments.count + 1, sizeof *files));
    struct rlimit limit = {0};
    bool is_whole = true;

    await_all(context);
    kernel_lock();
    /* All are open at once, though the program needed no descriptor for any. */
    (void) getrlimit(RLIMIT_NOFILE, &limit);
    (void) setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    for (size_t i = 0; i < segments.count; i++) {
        char *name = meeting_name(&segments.items[i]);
        files[i] = NULL == segments.items[i].path
                       ? shm_open(name, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR)
                       : -1;
        files[i] = files[i] < 0 ? -errno : files[i];
        free(name);
    }
    kernel_unlock();
    await_all(context);
    kernel_lock();
    for (size_t i = 0; i < segments.count; i++) {
        if (NULL == segments.items[i].path) {
            char *name = meeting_name(&segments.items[i]);
            (void) shm_unlink(name);
            is_whole = is_whole && map_shared(&segments.items[i], files[i]);
            (void) close(files[i]);
            free(name);
        }
    }
    (void) setrlimit(RLIMIT_NOFILE, &limit);
    for (size_t i = 0; i < segments.count; i++) {
        if (NULL == segments.items[i].path && files[i] < 0) {
            log_stop("cannot open a file in /dev/shm for each of %zu shared mappings: %s.",
                     segments.count, strerror(-files[i]));
        }
    }
    free(files);
    if (!is_whole) {
        log_stop("cannot make the memory that ranks share again. Make room in /dev/shm.");
    }
    if (kernel_is_replay()) {
        drop_copies();
    }
    kernel_unlock();
}
