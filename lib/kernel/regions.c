/* The program's memory that a fork shares, so that a snapshot does not hold it. Anonymous memory is
 * copied for a snapshot, and a mapped file goes back through changes.c. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/text.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static const char shared_file[] = SHARED_FILE;

/* The parts of one mapping share this, and so do all writable mappings by one name. */
typedef struct {
    const char *phrase; /* why a rank that has it cannot recover alone, or NULL */
    int64_t modified;   /* when it was logged, for one that is only read; or else 0 */
    char path[];
} mapped_file_t;

typedef struct region {
    struct region *next;
    uintptr_t start, end;
    const mapped_file_t *file; /* NULL for anonymous memory */
    void *copy;                /* of anonymous memory, as it was at the snapshot */
} region_t;

static struct {
    region_t *first;
    _Atomic uintptr_t lowest, highest; /* of all regions so far */
    const char *lasting;
} regions;

static void add_region(uintptr_t start, uintptr_t end, const mapped_file_t *file)
{
    region_t *region = log_must_have(malloc(sizeof *region));

    *region = (region_t){regions.first, start, reprise_round_up(end, getpagesize()), file, NULL};
    regions.first = region;
    regions.lowest = 0 == regions.highest || start < regions.lowest ? start : regions.lowest;
    regions.highest = region->end > regions.highest ? region->end : regions.highest;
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

void regions_finish(void)
{
    for (const region_t *region = regions.first; NULL != region; region = region->next) {
        check_unchanged(region->file);
    }
}

/* Returns whether any region lay there, and sets `file` for the last. */
static bool remove_regions(uintptr_t start, uintptr_t end, const mapped_file_t **file)
{
    bool has_found = false;

    for (region_t **link = &regions.first; NULL != *link;) {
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
    return start < regions.highest && start + length > regions.lowest;
}

static const region_t *find_overlap(uintptr_t start, uintptr_t end)
{
    const region_t *region = regions.first;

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
    for (const region_t *region = regions.first; NULL != region; region = region->next) {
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

void regions_forget(uintptr_t start, size_t length)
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
    for (region_t *region = regions.first; line.is_shared && NULL != region;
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

void regions_begin_interval(void)
{
    const region_t *region = regions.first;

    while (NULL != region && !is_written_file(region->file)) {
        region = region->next;
    }
    if (NULL != region) {
        maps_visit(keep_still_mapped, NULL);
    }
    if (NULL != regions.lasting) {
        changes_note_irreversible(regions.lasting);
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

void regions_add_anonymous(uintptr_t start, size_t length)
{
    add_region(start, start + length, NULL);
}

void regions_add_read_file(uintptr_t start, size_t length, const char *path, int64_t modified)
{
    add_region(start, start + length, new_file(path, NULL, modified));
}

void regions_add_written_file(uintptr_t start, size_t length, const char *path)
{
    add_shared(start, length, written_file(path));
}

void regions_move(uintptr_t old, size_t old_length, uintptr_t start, size_t length)
{
    const mapped_file_t *file = NULL;

    if (!may_be_region(old, old_length)) {
        return;
    }
    kernel_lock();
    if (remove_regions(old, reprise_round_up(old + old_length, getpagesize()), &file)) {
        add_region(start, start + length, file);
    }
    kernel_unlock();
}

void regions_add_segment(uintptr_t start, size_t length, const char *phrase)
{
    static const mapped_file_t unseen;
    add_shared(start, length, NULL == phrase ? &unseen : new_file("", phrase, 0));
}

static const region_t *find_region(uintptr_t address)
{
    return find_overlap(address, address + 1);
}

void regions_remove_segment(uintptr_t start)
{
    const region_t *region = find_region(start);

    if (NULL != region) {
        (void) remove_regions(start, region->end, &(const mapped_file_t *){NULL});
    }
}

bool regions_is_writable_file(uintptr_t address)
{
    const region_t *region = find_region(address);
    return NULL != region && NULL != region->file && 0 == region->file->modified;
}

void regions_note_lasting(const char *phrase)
{
    regions.lasting = phrase;
    record_unlogged(phrase);
}

void regions_note_fork(void)
{
    for (const region_t *region = regions.first; NULL != region; region = region->next) {
        if (NULL == region->file) {
            regions_note_lasting("memory that is shared with a child process");
            return;
        }
    }
}

const char *regions_unlogged(void)
{
    for (const region_t *region = regions.first; NULL != region; region = region->next) {
        if (NULL != region->file && NULL != region->file->phrase) {
            return region->file->phrase;
        }
    }
    return regions.lasting;
}

const char *regions_loss(void)
{
    return regions.lasting;
}

bool regions_hold(uintptr_t address)
{
    return NULL != find_region(address);
}

typedef enum { TO_COPIES, FROM_COPIES } direction_t;

/* The program may have protected any part of a region. */
static void copy_part(maps_line_t line, void *direction)
{
    for (const region_t *region = regions.first; NULL != region; region = region->next) {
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
    for (const region_t *region = regions.first; NULL != region; region = region->next) {
        if (NULL != region->copy) {
            maps_visit(copy_part, &direction);
            return;
        }
    }
}

void regions_save(void)
{
    for (region_t *region = regions.first; NULL != region; region = region->next) {
        if (NULL == region->file) {
            region->copy = log_must_have(malloc(region->end - region->start));
        }
    }
    copy_regions(TO_COPIES);
}

void regions_discard(void)
{
    for (region_t *region = regions.first; NULL != region; region = region->next) {
        free(region->copy);
        region->copy = NULL;
    }
}

void regions_restore(void)
{
    copy_regions(FROM_COPIES);
    regions_discard();
}
