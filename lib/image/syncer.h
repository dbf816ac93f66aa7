/* A thread that syncs a file while it is being written. A disk's own cache, or an NFS server's,
 * takes writes at once and makes us wait in the sync. So only syncs keep the disk busy and measure
 * it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#include "lib/image/buffer.h"

enum { SYNCER_CHUNK = 2 << 20 };

/* All zero but the file is a new one. It must not move. */
typedef struct {
    int file;
    atomic_uint written, synced; /* in chunks */
    _Atomic long failure;        /* a negated errno */
    /* The time that a sync takes for each byte, or 0 before the first. */
    _Atomic double nanoseconds;

    double time_by_size, size_squared;
    image_buffer_t stack;
    pid_t thread;
    _Atomic pid_t is_alive;
} image_syncer_t;

/* One more chunk has been written. Waits if the disk is far behind. Returns the failure, or 0. */
long image_syncer_advance(image_syncer_t *syncer);
/* Ends the thread, which may leave chunks unsynced. Returns the failure, which the kernel will not
 * report again, or 0. */
long image_syncer_stop(image_syncer_t *syncer);
