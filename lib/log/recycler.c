#include "lib/log/recycler.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/thread.h"
#include "lib/log/paths.h"

/* Direct I/O takes whole blocks. */
enum { BLOCK = 4096 };
enum { MOST_UNUSED = 256 << 10 };

/* Freeing disk space may wait for the disk, behind our copies, so a little is not worth it. */
static size_t finish_in_place(const char *path, log_mapping_t *mapping, size_t used)
{
    const size_t kept = mapping->size - used > MOST_UNUSED ? used : mapping->size;
    log_file_finish(path, mapping, kept);
    return kept;
}

static char *slot_name(const recycler_t *recycler, size_t index)
{
    return log_spare_path(recycler->directory, index);
}

static bool write_copy(const recycler_slot_t *slot)
{
    const size_t size = reprise_round_up(slot->used, BLOCK);
    return (ssize_t) size == pwrite(slot->copy, slot->pages.bytes, size, 0);
}

static bool claim(recycler_slot_t *slot, recycler_state_t state)
{
    recycler_state_t expected = SLOT_QUEUED;
    return atomic_compare_exchange_strong(&slot->state, &expected, state);
}

/* It is woken once for each file. */
static void *work(void *argument)
{
    recycler_t *recycler = argument;

    while (0 != sem_wait(&recycler->work) || !recycler->is_stopping) {
        for (size_t i = 0; i < RECYCLER_SLOTS; i++) {
            recycler_slot_t *slot = &recycler->slots[i];
            if (claim(slot, SLOT_COPYING)) {
                slot->state = write_copy(slot) ? SLOT_COPIED : SLOT_UNCOPIED;
            }
        }
    }
    return NULL;
}

static bool ensure_thread(recycler_t *recycler)
{
    if (!recycler->has_thread) {
        recycler->is_stopping = false;
        (void) sem_init(&recycler->work, 0, 0);
        recycler->has_thread =
            0 == reprise_thread_start(&recycler->thread, "reprise-log", work, recycler);
    }
    return recycler->has_thread;
}

static void empty_slot(recycler_t *recycler, size_t index)
{
    char *name = slot_name(recycler, index);
    (void) unlink(name);
    free(name);
    log_file_unmap(&recycler->slots[index].pages);
    recycler->slots[index].state = SLOT_EMPTY;
}

/* Ends the work on a slot that the thread is done with. */
static void collect(recycler_t *recycler, size_t index)
{
    recycler_slot_t *slot = &recycler->slots[index];
    char *name = slot_name(recycler, index);

    const bool is_copied = 0 == close(slot->copy) && SLOT_COPIED == slot->state;
    const bool is_swapped =
        is_copied && 0 == renameat2(AT_FDCWD, name, AT_FDCWD, slot->path, RENAME_EXCHANGE);
    if (!is_swapped) {
        /* A file that has been trimmed meanwhile is no fault of the file system's. */
        recycler->is_unable |= is_copied ? ENOENT != errno : !recycler->is_stopping;
        finish_in_place(slot->path, &slot->pages, slot->used);
    } else if (!recycler->is_proven) {
        recycler->is_proven = log_file_shows_readers(name);
        recycler->is_unable |= !recycler->is_proven;
    }
    if (is_swapped && !recycler->is_unable && !log_file_has_readers(name)) {
        slot->state = SLOT_SPARE;
    } else {
        empty_slot(recycler, index);
    }
    free(slot->path);
    free(name);
}

static void collect_all(recycler_t *recycler)
{
    for (size_t i = 0; i < RECYCLER_SLOTS; i++) {
        const recycler_state_t state = recycler->slots[i].state;
        if (SLOT_COPIED == state || SLOT_UNCOPIED == state) {
            collect(recycler, i);
        }
    }
}

static bool is_recyclable(const recycler_t *recycler, size_t size)
{
    return NULL != recycler && size >= RECYCLER_SMALLEST && size <= RECYCLER_LARGEST &&
           0 == (size & (size - 1));
}

static log_mapping_t reuse(recycler_t *recycler, size_t index, const char *path, const void *head,
                           size_t head_size)
{
    recycler_slot_t *slot = &recycler->slots[index];
    char *name = slot_name(recycler, index);

    log_file_reuse(&slot->pages, name, path, head, head_size);
    free(name);
    const log_mapping_t pages = slot->pages;
    slot->pages = (log_mapping_t){0};
    slot->state = SLOT_EMPTY;
    recycler->reused++;
    return pages;
}

log_mapping_t recycler_create(recycler_t *recycler, const char *path, const void *head,
                              size_t head_size, size_t size)
{
    if (is_recyclable(recycler, size)) {
        collect_all(recycler);
        for (size_t i = 0; i < RECYCLER_SLOTS; i++) {
            if (SLOT_SPARE == recycler->slots[i].state && size == recycler->slots[i].pages.size) {
                return reuse(recycler, i, path, head, head_size);
            }
        }
    }
    return log_file_create(path, head, head_size, size);
}

/* An empty slot with room for `size` bytes more, or RECYCLER_SLOTS. Spares give way if need be. */
static size_t make_room(recycler_t *recycler, size_t size)
{
    for (;;) {
        size_t empty = RECYCLER_SLOTS;
        size_t spare = RECYCLER_SLOTS;
        size_t total = size;
        for (size_t i = RECYCLER_SLOTS; i-- > 0;) {
            const recycler_state_t state = recycler->slots[i].state;
            empty = SLOT_EMPTY == state ? i : empty;
            spare = SLOT_SPARE == state && size != recycler->slots[i].pages.size ? i : spare;
            total += SLOT_EMPTY == state ? 0 : recycler->slots[i].pages.size;
        }
        if (RECYCLER_SLOTS != empty && total <= RECYCLER_MOST_BYTES) {
            return empty;
        }
        if (RECYCLER_SLOTS == spare) {
            return RECYCLER_SLOTS;
        }
        empty_slot(recycler, spare);
    }
}

/* On tmpfs the pages are the disk, so a copy would only add to the work. */
static int open_copy(const recycler_t *recycler, size_t index)
{
    struct statfs disk;
    if (!recycler->is_proven &&
        (0 != statfs(recycler->directory, &disk) || TMPFS_MAGIC == disk.f_type)) {
        return -1;
    }
    char *name = slot_name(recycler, index);
    (void) unlink(name); /* a killed process may have left it */
    const int copy = open(name, O_WRONLY | O_CREAT | O_EXCL | O_DIRECT | O_CLOEXEC, 0600);
    if (copy < 0) {
        (void) unlink(name);
    }
    free(name);
    return copy;
}

static bool enqueue(recycler_t *recycler, const char *path, log_mapping_t pages, size_t used)
{
    const size_t index = make_room(recycler, pages.size);
    if (RECYCLER_SLOTS == index) {
        return false;
    }
    recycler_slot_t *slot = &recycler->slots[index];
    slot->copy = ensure_thread(recycler) ? open_copy(recycler, index) : -1;
    if (slot->copy < 0) {
        recycler->is_unable = true;
        return false;
    }
    slot->pages = pages;
    slot->used = used;
    slot->path = log_format("%s", path);
    slot->state = SLOT_QUEUED;
    (void) sem_post(&recycler->work);
    return true;
}

size_t recycler_finish(recycler_t *recycler, const char *path, log_mapping_t *mapping, size_t used)
{
    if (NULL == recycler) {
        log_file_finish(path, mapping, used);
        return used;
    }
    if (is_recyclable(recycler, mapping->size) && !recycler->is_unable &&
        enqueue(recycler, path, *mapping, used)) {
        *mapping = (log_mapping_t){0};
        return reprise_round_up(used, BLOCK);
    }
    return finish_in_place(path, mapping, used);
}

void recycler_pause(recycler_t *recycler)
{
    if (!recycler->has_thread) {
        return;
    }
    for (size_t i = 0; i < RECYCLER_SLOTS; i++) {
        (void) claim(&recycler->slots[i], SLOT_UNCOPIED);
    }
    recycler->is_stopping = true;
    (void) sem_post(&recycler->work);
    (void) pthread_join(recycler->thread, NULL);
    (void) sem_destroy(&recycler->work);
    recycler->has_thread = false;
    collect_all(recycler);
}

void recycler_clear(recycler_t *recycler)
{
    recycler_pause(recycler);
    for (size_t i = 0; i < RECYCLER_SLOTS; i++) {
        empty_slot(recycler, i);
    }
}
