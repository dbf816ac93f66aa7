/* Lets a busy log go on writing to the same few pages of memory.
 *
 * Most of what a mapped log costs is the kernel finding, clearing and mapping new pages. So once a
 * large file is finished, a thread copies it to disk with direct I/O, the copy takes its name in
 * one step, and the original, still mapped, becomes a later file. A kill at any moment leaves a
 * whole file under every name.
 *
 * Only a pause waits for the disk. While that is behind, and on a file system that cannot do
 * this, files are made and left in the page cache as usual.
 *
 * A log that each checkpoint empties need not reach the disk. It has file_pool.h instead. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "lib/log/file.h"

/* Files whose size is a power of two within these bounds are recycled. */
enum { RECYCLER_SMALLEST = 4 << 20, RECYCLER_LARGEST = 32 << 20 };

enum { RECYCLER_SLOTS = 32, RECYCLER_MOST_BYTES = 128 << 20 };

typedef enum {
    SLOT_EMPTY,
    SLOT_QUEUED,   /* the slot's name is that of the copy */
    SLOT_COPYING,  /* only the thread changes this state */
    SLOT_COPIED,   /* the two files have yet to swap names */
    SLOT_UNCOPIED, /* the write failed, or was called off */
    SLOT_SPARE,    /* the slot's name is that of the original, which is free to use */
} recycler_state_t;

typedef struct {
    _Atomic recycler_state_t state;
    log_mapping_t pages;
    size_t used;
    char *path; /* of the finished file */
    int copy;
} recycler_slot_t;

/* Starts as zeros, but for the directory. One thread at a time may call it. */
typedef struct {
    char *directory; /* for its own files, on the same file system as those that it is given */
    bool is_unable, is_proven; /* as to that file system */
    bool has_thread;
    atomic_bool is_stopping;
    pthread_t thread;
    sem_t work;
    uint64_t reused; /* files so far */
    recycler_slot_t slots[RECYCLER_SLOTS];
} recycler_t;

/* As log_file_create and log_file_finish, which is all they do if `recycler` is NULL. A new file
 * may hold old bytes after its head, and a finished one after `used`; its size is returned. */
log_mapping_t recycler_create(recycler_t *recycler, const char *path, const void *head,
                              size_t head_size, size_t size);
size_t recycler_finish(recycler_t *recycler, const char *path, log_mapping_t *mapping, size_t used);

/* Ends the thread until it is needed again, so that the process can be forked. */
void recycler_pause(recycler_t *recycler);

/* Pauses, and deletes the spare files, whichever process made them. After a fork this is due before
 * any other use, since the parent may have reused them. */
void recycler_clear(recycler_t *recycler);
