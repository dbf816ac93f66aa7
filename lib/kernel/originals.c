/* A program may append to a file, write into it or rename it. A replay's output must then begin
 * with the original: what the file held when the recorded run came to it. A rank logs that before
 * its first such call on a file in each interval, since a replay may start at any checkpoint.
 *
 * A small file's bytes go into the record, and preserved.c copies a larger one once the job changes
 * it. Failing both, today's file will do if nobody has touched it since the job did: the replay
 * makes the job's changes again, and that leaves the same bytes. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"

enum {
    KNOWN_SLOTS = 1 << 12,
    MOST_LOGGED = 64 << 20, /* of the originals' bytes, in an interval */
    /* File times move in ticks. */
    SLACK_NANOSECONDS = 20000000,
};

static struct {
    unsigned interval;
    uint64_t known[KNOWN_SLOTS]; /* the files that a replay of this interval has by now */
    int64_t logged;
    int64_t noted_time;
    unsigned first_interval; /* of a replay, or UINT_MAX if it cannot tell */
} originals;

uint64_t originals_identify(int directory, const char *path, const struct stat *status)
{
    const inode_t inode = inode_at(directory, path, status);
    return XXH3_64bits(&inode, sizeof inode);
}

/* What preserved.c knows the file by. The caller frees it. */
static char *name_of(uint64_t identity)
{
    return log_format("%016" PRIx64, identity);
}

static uint64_t *known_slot(uint64_t identity)
{
    if (changes_interval() != originals.interval) {
        originals.interval = changes_interval();
        originals.logged = 0;
        memset(originals.known, 0, sizeof originals.known);
    }
    return &originals.known[identity % KNOWN_SLOTS];
}

/* An empty path stands for the descriptor itself. */
typedef struct {
    int directory;
    const char *path;
    struct stat status;
    uint64_t identity; /* 0 unless it is an ordinary file */
} subject_t;

static subject_t look_at(int directory, const char *path, bool follows)
{
    subject_t file = {.directory = directory, .path = path};

    if (0 == fstatat(directory, path, &file.status,
                     AT_EMPTY_PATH | (follows ? 0 : AT_SYMLINK_NOFOLLOW)) &&
        S_ISREG(file.status.st_mode)) {
        file.identity = originals_identify(directory, path, &file.status);
    }
    return file;
}

typedef struct {
    const subject_t *file;
    char *bytes;
    int64_t length;
} reading_t;

/* The program's descriptor may be only for writing. */
static void read_whole(void *argument)
{
    reading_t *reading = argument;
    const subject_t *file = reading->file;
    char *path = '\0' == *file->path ? log_format("/proc/self/fd/%d", file->directory)
                                     : log_format("%s", file->path);
    const int fd = openat(file->directory, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (file->status.st_size == read(fd, reading->bytes, (size_t) file->status.st_size)) {
        reading->length = file->status.st_size;
    }
    (void) close(fd);
    free(path);
}

static void log_original(const call_t *call, const subject_t *file)
{
    const int64_t size = file->status.st_size;
    const int64_t modified = reprise_nanoseconds(file->status.st_mtim);
    const bool is_small = size > 0 && size < SMALLEST_INPUT && originals.logged < MOST_LOGGED;
    kernel_original_t *head = log_must_have(malloc(sizeof *head + (size_t) (is_small ? size : 0)));
    reading_t reading = {file, (char *) (head + 1), 0};

    *head = (kernel_original_t){modified, file->status.st_ino, file->status.st_mode,
                                originals.interval};
    if (is_small) {
        file_locks_spare(read_whole, &reading);
        originals.logged += reading.length;
    } else if (size >= SMALLEST_INPUT && modified < kernel.started &&
               !inputs_is_large(size, modified)) {
        char *name = name_of(file->identity);
        preserved_note(&file->status, name, modified);
        /* Many programs open their inputs for writing too. */
        if (SYS_openat != call->number) {
            preserved_before(call);
        }
        inputs_note_copied((size_t) size);
        free(name);
    }
    record_preface(
        (kernel_record_t){
            .number = KERNEL_ORIGINAL, .key = call->key, .result = size, .content = file->identity},
        head, sizeof *head + (size_t) reading.length);
    free(head);
}

/* The file that the call moves, links or alters, other than through a descriptor that writes. */
static subject_t subject_of(const call_t *call)
{
    const descriptor_t *descriptor = descriptors_at(call_fd(call));
    const int index = call_find(call, ARG_CHANGED_PATH);

    if (call_fd(call) >= 0) {
        return O_RDONLY == (descriptor->flags & O_ACCMODE) ? look_at(call_fd(call), "", true)
                                                           : (subject_t){0};
    }
    const bool follows = index >= 0 && call_follows_link_at(call, index);
    return follows || (index >= 0 && call_takes_name(call, index))
               ? look_at(call_directory(call, index), (const char *) call->arguments[index],
                         follows)
               : (subject_t){0};
}

uint64_t originals_before(const call_t *call)
{
    if (call_writes(call) || SYS_openat == call->number) {
        return 0;
    }
    const subject_t file = subject_of(call);
    if (0 != file.identity && file.identity != *known_slot(file.identity)) {
        log_original(call, &file);
    }
    return file.identity;
}

/* An empty file needs no original. But one that is appended to tells other ranks how it began. */
static uint64_t note_opened(const call_t *call, int fd)
{
    const subject_t file = look_at(fd, "", true);

    if (0 != file.identity && file.identity != *known_slot(file.identity) &&
        (file.status.st_size > 0 || 0 != (call->arguments[2] & O_APPEND))) {
        log_original(call, &file);
    }
    return file.identity;
}

void originals_after(const call_t *call, uint64_t identity, long result)
{
    if (SYS_openat == call->number && result >= 0) {
        identity = note_opened(call, (int) result);
    }
    if (0 != identity && result >= 0) {
        *known_slot(identity) = identity;
    }
}

void originals_note_time(void)
{
    if (reprise_clock(CLOCK_REALTIME_COARSE) - originals.noted_time > SLACK_NANOSECONDS / 4) {
        originals.noted_time = reprise_clock(CLOCK_REALTIME);
        record_preface((kernel_record_t){.number = KERNEL_TIME, .result = originals.noted_time},
                       NULL, 0);
    }
}

void originals_rewind(void)
{
    originals.first_interval = changes_interval() + 1;
}

void originals_skip(void)
{
    originals.first_interval = UINT_MAX;
}

original_t originals_read(const logged_t *logged)
{
    const kernel_record_t *record = logged->record;
    const logged_t *kept = logged->original;
    size_t length = 0;

    if (NULL == kept || record->key != kept->record->key) {
        return (original_t){.size = SYS_openat == record->number
                                        ? (int64_t) (record->content >> CONTENT_KIND_BITS)
                                        : UNKNOWN_SIZE};
    }
    char *payload = records_payload(kept, &length);
    original_t original = {.size = kept->record->result, .identity = kept->record->content};
    if (length >= sizeof original.facts) {
        memcpy(&original.facts, payload, sizeof original.facts);
    }
    if (length == sizeof original.facts + (size_t) original.size) {
        original.bytes = memmove(payload, payload + sizeof original.facts, (size_t) original.size);
    } else {
        free(payload);
    }
    return original;
}

/* Calls `visit` for each rank that the log has, this one first, until it returns true. */
static bool visit_ranks(bool (*visit)(const log_place_t *, void *), void *context)
{
    log_place_t place = kernel.host.place;
    bool is_done = visit(&place, context);
    DIR *ranks = is_done ? NULL : opendir(place.directory);

    for (const struct dirent *entry;
         NULL != ranks && !is_done && NULL != (entry = readdir(ranks));) {
        place.rank = log_rank_of(entry->d_name);
        is_done = place.rank >= 0 && place.rank != kernel.host.place.rank && visit(&place, context);
    }
    (void) (NULL != ranks && closedir(ranks));
    return is_done;
}

/* It reads the segments from the last one back, until one has a time. */
static bool has_changed_files_since(const log_place_t *place, void *time)
{
    const log_stream_t stream = log_stream(place, LOG_KERNEL, 0);
    segment_t *segments = NULL;
    size_t count = 0;
    int64_t latest = 0;

    (void) log_stream_find_segments(&stream, &segments, &count);
    for (uint64_t end = UINT64_MAX; 0 == latest && count > 0; end = segments[--count].first) {
        kernel_reader_t reader;
        kernel_reader_open(&reader, place, segments[count - 1].first);
        for (const kernel_record_t *record;
             reader.number < end && NULL != (record = kernel_reader_next(&reader));) {
            latest = KERNEL_TIME == record->number ? record->result : latest;
        }
        segment_reader_close(&reader.segments);
    }
    free(segments);
    free(stream.directory);
    return latest + SLACK_NANOSECONDS >= *(const int64_t *) time;
}

static bool will_do(const original_t *original, const char *path)
{
    const subject_t file = look_at(AT_FDCWD, path, true);

    if (0 == file.identity) {
        return false;
    }
    if (original->is_there ||
        (original->size == file.status.st_size &&
         original->facts.modified == reprise_nanoseconds(file.status.st_mtim))) {
        return true;
    }
    return original->identity == file.identity &&
           visit_ranks(has_changed_files_since,
                       &(int64_t){reprise_nanoseconds(file.status.st_ctim)});
}

/* The job may have given the file another name in that directory. */
static int open_near(const original_t *original, const char *path)
{
    char other[PATH_MAX];
    struct stat status = {0};

    if (will_do(original, path)) {
        return open(path, O_RDONLY | O_CLOEXEC);
    }
    (void) snprintf(other, sizeof other, "%s", path);
    strrchr(other, '/')[1] = '\0';
    (void) stat(other, &status);
    status.st_ino = original->facts.inode;
    (void) snprintf(other, sizeof other, "%s", path);
    return descriptors_find_other_name(&status, other) && will_do(original, other)
               ? open(other, O_RDONLY | O_CLOEXEC)
               : -1;
}

static int open_bytes(const original_t *original)
{
    const int fd = memfd_create("reprise-original", MFD_CLOEXEC);

    if (original->size != write(fd, original->bytes, (size_t) original->size)) {
        (void) log_must_have(NULL);
    }
    return fd;
}

int originals_open(const original_t *original, const char *path)
{
    if (NULL != original->bytes) {
        return open_bytes(original);
    }
    if (0 == original->identity) {
        return -1;
    }
    char *name = name_of(original->identity);
    int fd = preserved_open(name, original->facts.modified);
    free(name);
    fd = fd >= 0 ? fd : open_near(original, path);
    return fd >= 0 || NULL == original->next_path ? fd : open_near(original, original->next_path);
}

/* A rank that had appended to the file by then had logged its original too. */
static bool find_earlier(const log_place_t *place, void *context)
{
    original_t *original = context;
    const uint32_t since = reprise_min(originals.first_interval, original->facts.interval);
    kernel_reader_t reader;

    kernel_reader_open(&reader, place, 0);
    const kernel_record_t *first = NULL;
    for (const kernel_record_t *record; NULL != (record = kernel_reader_next(&reader));) {
        first = NULL == first ? record : first;
        if (KERNEL_TIME == record->number &&
            record->result > original->facts.modified + REPRISE_NANOSECONDS) {
            break;
        }
        if (KERNEL_ORIGINAL == record->number && original->identity == record->content &&
            record->result < original->size &&
            ((const kernel_original_t *) (first + 1))->interval >= since) {
            original->size = record->result;
        }
        if (KERNEL_DATA != record->number) {
            first = NULL;
            segment_reader_release(&reader.segments, reader.number);
        }
    }
    segment_reader_close(&reader.segments);
    return false;
}

int64_t originals_size_before_appends(const original_t *original)
{
    original_t earliest = *original;

    if (original->is_appended_to && 0 != original->identity) {
        (void) visit_ranks(find_earlier, &earliest);
    }
    return earliest.size;
}
