/* A replay may leave its log while it reads a directory. A directory's offsets are the file
 * system's own, and those in the log may mean nothing to today's. So it is read again from where
 * the listing began, without the names that the log has given. */
#include <dirent.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/kernel/files.h"

typedef struct listing {
    struct listing *next;
    uint64_t opening;
    int64_t offset; /* of the real directory */
    void *names;    /* a tree */
} listing_t;

static listing_t *listings;

/* The place in the list that has it, or else the end. */
static listing_t **find_listing(uint64_t opening)
{
    listing_t **place = &listings;

    while (NULL != *place && opening != (*place)->opening) {
        place = &(*place)->next;
    }
    return place;
}

static listing_t *listing_of(const descriptor_t *descriptor)
{
    listing_t **place = find_listing(descriptor->opening);

    if (NULL == *place) {
        *place = log_must_have(malloc(sizeof **place));
        **place = (listing_t){.opening = descriptor->opening, .offset = descriptor->offset};
    }
    return *place;
}

void listings_resume(const descriptor_t *descriptor, int64_t offset)
{
    listing_of(descriptor)->offset = offset;
}

int64_t listings_offset(const descriptor_t *descriptor)
{
    const listing_t *listing = *find_listing(descriptor->opening);
    return NULL == listing ? descriptor->offset : listing->offset;
}

static bool is_last_copy(const descriptor_t *descriptor)
{
    for (int fd = 0; descriptor->has_copies && fd < descriptors_limit(); fd++) {
        if (descriptor != descriptors_at(fd) &&
            descriptor->opening == descriptors_at(fd)->opening) {
            return false;
        }
    }
    return true;
}

void listings_end(const call_t *call, long result)
{
    const descriptor_t *descriptor = descriptors_at(call_fd(call));
    listing_t **place = find_listing(descriptor->opening);
    listing_t *listing = *place;
    const bool seeks = SYS_lseek == call->number && result >= 0 &&
                       (0 != call->arguments[1] || SEEK_CUR != (int) call->arguments[2]);

    if (NULL != listing &&
        (seeks || (FDS_CLOSES == call->syscall->fds && is_last_copy(descriptor)))) {
        *place = listing->next;
        tdestroy(listing->names, free);
        free(listing);
    }
}

/* Where a name is in the entries that the call gives, or 0 if it lists no directory. */
static size_t name_offset(const call_t *call)
{
#ifdef SYS_getdents
    if (SYS_getdents == call->number) {
        return offsetof(struct dirent64, d_type);
    }
#endif
    return SYS_getdents64 == call->number ? offsetof(struct dirent64, d_name) : 0;
}

bool listings_are_read_by(const call_t *call)
{
    return 0 != name_offset(call);
}

static size_t length_of_entry(const char *entry)
{
    unsigned short length = 0;

    memcpy(&length, entry + offsetof(struct dirent64, d_reclen), sizeof length);
    return length;
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(one, other);
}

void listings_note(const call_t *call, size_t size)
{
    listing_t *listing = listing_of(descriptors_at(call_fd(call)));
    const char *entries = (const char *) call->arguments[1];

    for (const char *entry = entries; entry < entries + size; entry += length_of_entry(entry)) {
        char *name = log_format("%s", entry + name_offset(call));
        if (name != *(char **) log_must_have(tsearch(name, &listing->names, compare_names))) {
            free(name);
        }
    }
}

/* Returns the size of the entries that are left. */
static size_t drop_listed(const listing_t *listing, const call_t *call, size_t size)
{
    char *entries = (char *) call->arguments[1];
    size_t left = 0;

    for (size_t at = 0, length = 0; at < size; at += length) {
        length = length_of_entry(entries + at);
        if (NULL == tfind(entries + at + name_offset(call), &listing->names, compare_names)) {
            memmove(entries + left, entries + at, length);
            left += length;
        }
    }
    return left;
}

long listings_read(call_t *call)
{
    listing_t *listing = listing_of(descriptors_at(call_fd(call)));
    long result = 0;

    overlay_materialize(call_fd(call));
    do {
        result = call_make(call);
    } while (result > 0 && 0 == (result = (long) drop_listed(listing, call, (size_t) result)));
    listing->offset = RAW(SYS_lseek, call_fd(call), 0, SEEK_CUR);
    return result;
}
