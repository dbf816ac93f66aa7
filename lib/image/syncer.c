#include "lib/image/syncer.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "lib/base/times.h"
#include "lib/process/machine.h"

enum { MOST_BEHIND = 32, STACK_SIZE = 64 << 10 };
static const unsigned STOPPED = UINT_MAX;

static void await_change(void *word, unsigned value)
{
    (void) RAW(SYS_futex, (long) word, FUTEX_WAIT, value);
}

static void publish(atomic_uint *word, unsigned value)
{
    *word = value;
    (void) RAW(SYS_futex, (long) word, FUTEX_WAKE, 1);
}

/* The speed is a least-squares fit, so that short syncs, which are mostly latency, count for
 * little. What has been synced leaves the cache, where it would push out the job's files. */
static void sync_to(image_syncer_t *syncer, unsigned end)
{
    const long start = (long) syncer->synced * SYNCER_CHUNK;
    const long size = (long) end * SYNCER_CHUNK - start;
    const int64_t begun = reprise_raw_clock(CLOCK_MONOTONIC);
    const long result = RAW(SYS_fdatasync, syncer->file);

    if (result < 0) {
        syncer->failure = result;
    }
    syncer->time_by_size += (double) (reprise_raw_clock(CLOCK_MONOTONIC) - begun) * (double) size;
    syncer->size_squared += (double) size * (double) size;
    syncer->nanoseconds = syncer->time_by_size / syncer->size_squared;
    publish(&syncer->synced, end);
    (void) RAW(SYS_fadvise64, syncer->file, start, size, POSIX_FADV_DONTNEED);
}

/* libc does not know of this thread, so it makes only raw calls. */
static void run(void *argument)
{
    image_syncer_t *syncer = *(image_syncer_t **) argument;

    for (unsigned written; STOPPED != (written = syncer->written);) {
        if (written == syncer->synced) {
            await_change(&syncer->written, written);
        } else {
            sync_to(syncer, written);
        }
    }
    (void) RAW(SYS_exit, 0);
}

static void start(image_syncer_t *syncer)
{
    if (image_buffer_reserve(&syncer->stack, STACK_SIZE)) {
        image_syncer_t **top = (image_syncer_t **) ((char *) syncer->stack.bytes + STACK_SIZE) - 1;
        *top = syncer;
        syncer->is_alive = true;
        syncer->thread = (pid_t) machine_start_thread(run, top, machine_thread_pointer(),
                                                      (pid_t *) &syncer->is_alive);
    }
}

long image_syncer_advance(image_syncer_t *syncer)
{
    const unsigned written = syncer->written + 1;

    publish(&syncer->written, written);
    if (1 == written) {
        start(syncer);
    }
    for (unsigned synced; written - (synced = syncer->synced) >= MOST_BEHIND;) {
        if (syncer->thread > 0) {
            await_change(&syncer->synced, synced);
        } else {
            sync_to(syncer, written);
        }
    }
    return syncer->failure;
}

long image_syncer_stop(image_syncer_t *syncer)
{
    if (syncer->thread > 0) {
        publish(&syncer->written, STOPPED);
        while (syncer->is_alive) {
            await_change(&syncer->is_alive, true);
        }
        /* For a moment longer it counts as a thread, which would fail another save. */
        while (0 == RAW(SYS_tgkill, RAW(SYS_getpid, 0), syncer->thread, 0)) {
            (void) RAW(SYS_sched_yield, 0);
        }
    }
    syncer->thread = 0;
    image_buffer_free(&syncer->stack);
    return syncer->failure;
}
