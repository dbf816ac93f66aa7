/* The kernel is one more peer of a rank. What the program learns from a system call is a
 * determinant, and what it writes is a send. So each call is logged with its result. A rank that
 * repeats itself is answered from the log, and its writes are compared and suppressed. Neither a
 * replay nor a rank that recovers alone touches a file.
 *
 * This is the one library that `reprise` preloads. A call passes through it like this:
 *
 *   rewrite.c     Has libc's system-call instructions call us, so no entry of libc is left out.
 *   dispatch.c    Tells the program's calls from Open MPI's, by descriptor or by caller.
 *   syscalls.c    Says what each call reads, writes and does. An unknown one is never guessed at.
 *   record.c      Makes a new call and logs it, and once.c sees that a kill cannot double it.
 *   repeat.c      Answers a restarted rank, which must make the same calls in the same order.
 *   replay.c      Answers a replay, which may make more or fewer.
 *   overlay.c     Keeps the files that a replay changes apart from the real ones.
 *
 * A snapshot and the workers that it forks share one table of descriptors. So the program's open
 * files, with their offsets and locks, outlive a worker, and are as the log left them when the next
 * worker has caught up. snapshots.c rolls back only Open MPI's descriptors.
 *
 * The hooks take no argument, so the state is the process's. This header is all that the logger
 * sees of it; state.h and the other headers are for the files here. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "lib/base/export.h"
#include "lib/log/event.h"
#include "lib/log/format.h"

#define KERNEL_LIBRARY "libreprise_preload.so"

/* The `comm` of a reading from before MPI_Init. */
enum { READING_IS_EARLY = 1 };

/* Logs a reading that the program is about to get, or replaces its value by the logged one. */
typedef void kernel_settle_t(event_t *reading);

/* A call has these: before its effect, between that and its record, and after both. */
enum { KERNEL_MOMENTS = 3 };

/* The number of the checkpoint in MPI_Finalize, after which the job cannot roll back. */
#define KERNEL_LAST_CHECKPOINT UINT_MAX

typedef enum { KERNEL_RECORD, KERNEL_PROTECT, KERNEL_REPLAY } kernel_mode_t;

typedef enum {
    KERNEL_MAPPING_OTHER,
    KERNEL_MAPPING_PROGRAMS, /* The program shares it, or its file. */
    KERNEL_MAPPING_COPY,     /* It was made for an image to take in. */
    KERNEL_MAPPING_SEGMENT,  /* Ranks share it, and one of them has a private copy. */
} kernel_mapping_t;

/* What the logger gives this library. Any of the program's threads may make these calls. */
typedef struct {
    kernel_mode_t mode;
    log_place_t place;
    bool has_stream;        /* The recording that is replayed has system calls. */
    const char *outputs;    /* Where a replay writes its files, or NULL. */
    const uint64_t *events; /* The rank's logical clock. */

    /* Asks for one call of `attend`. Safe in a signal handler. */
    void (*want_attention)(void);
    /* The program has not done what the log says. This returns only in a replay. */
    void (*on_difference)(const char *reason);
    void (*on_failure)(const char *text);
    /* The calling thread is about to start one that gets a name; see kernel_t.thread_name. */
    void (*on_thread)(void);

    /* The rest is only for KERNEL_PROTECT. */
    /* Whether a dead incarnation has been where the program is now, and went on to an MPI call. */
    bool (*is_repeating)(void);
    /* The stream now takes `size` bytes. True has the records so far deleted. */
    bool (*on_growth)(uint64_t size);
    /* The snapshots are only saved for replays, so no file will ever go back. */
    bool only_records;
    /* Whether all ranks may roll back, so that the old state of files must be kept. */
    bool may_roll_back;
    /* The program has done something that a rollback could not take back. */
    void (*want_checkpoint)(void);
    /* Called at each moment of each new call, with a number that a later moment exceeds, until
     * it returns false. */
    bool (*may_inject_fault)(uint64_t moment);
    /* Called in a signal handler of the thread that started MPI, if a prompt has found that outside
     * MPI and free to use libc. True if it returns in a new worker. */
    bool (*on_prompt)(void);
    void (*on_prompt_end)(void); /* called after each prompt, wherever it has found the thread */
} kernel_host_t;

typedef struct {
    /* From now on the calling thread's readings of clocks go to `settle`. Returns the early ones.
     * Only a preloaded library sees any. */
    const event_t *(*attach_readings)(kernel_settle_t *settle, size_t *early_count);
    /* Called once, by the thread that starts MPI. */
    void (*attach)(const kernel_host_t *host);
    /* Called as an MPI call returns. It may run the program's signal handlers. */
    void (*attend)(void);

    /* Until the next call, what the calling thread does with that file counts as the program's.
     * Takes and returns NULL for none, and returns what was claimed before. */
    const char *(*claim_file)(const char *path);
    /* The same for what the calling thread gets from mmap and posix_memalign. */
    void (*claim_memory)(bool is_claimed);
    /* The rank does what the phrase names, so it cannot recover alone from its snapshot. */
    void (*note_unlogged)(const char *phrase);

    /* A number for the calling thread that is the same in every run, since it follows from which
     * thread started it and after how many others. It is 0 if its start was not seen. */
    uint32_t (*thread_name)(void);
    /* Whether the calling thread has such a name, or has given one. */
    bool (*has_threads)(void);
    /* Whether the code at that address is the program's, and takes locks as often in every run. */
    bool (*locks_repeatably)(const void *caller);

    /* The mapping at that address is a window that other ranks share. */
    void (*add_window)(void *address);
    /* Whether the rank has had any such memory. It must then `freeze_threads` before any rank takes
     * its snapshot, and after a rollback it must not run until all ranks have restarted. */
    bool (*shares_memory)(void);

    /* Whether logged calls are left to repeat. */
    bool (*has_records)(void);
    /* The number of records before the place that the program has reached. */
    uint64_t (*tell)(void);
    /* A replay has jumped ahead to the present value of the logical clock. */
    void (*skip)(void);
    /* `trim` deletes the records so far, except those since the last `keep`. */
    void (*keep)(void);
    void (*trim)(void);
    /* Bounds each file. It keeps up to `spare_bytes` of those that it trims, for reuse. */
    void (*limit_segments)(size_t bytes, uint64_t spare_bytes);
    /* The log will lack what the phrase names, so the rank cannot recover alone from its snapshot.
     * This takes no lock and writes no record. */
    void (*forgo_recovery)(const char *phrase);

    /* Whether the calling thread's forks share its table of descriptors. */
    void (*share_on_fork)(bool is_shared);
    /* The keeper's standard streams must be the launcher's, whatever the program has done. After
     * the split the worker calls `after_split`, and the keeper `let_go`. */
    void (*before_split)(void);
    void (*after_split)(void);
    void (*let_go)(void);
    /* The keeper has reaped a process that it did not start. */
    void (*note_orphan)(pid_t child, int status);
    /* The sockets that are open now lead to the launcher, and outlive a worker. */
    void (*spare_sockets)(void);

    /* The program's threads, as in lib/process/threads.h; the runtime's must have ended. Those that
     * are revived also resume, and `let_go` ends those of the keeper. */
    bool (*stop_threads)(void);
    /* This may come before `stop_threads`, while the runtime's threads run. */
    bool (*freeze_threads)(void);
    void (*resume_threads)(void);
    int (*revive_threads)(void);
    /* The id of the thread that takes the prompts of lib/process/prompt.h, or 0 if none can. */
    pid_t (*prompted_thread)(void);
    /* That thread gets a prompt at its next system call or reading. Any thread may ask. */
    void (*make_prompt_due)(void);

    /* If it `is_saved`, a later job may go back to this checkpoint. */
    void (*prepare_snapshot)(unsigned checkpoint, bool is_saved);
    void (*resume)(bool is_committed);
    /* In a new worker. Returns NULL, or a phrase for something unlogged since the snapshot. */
    const char *(*restart)(void);
    /* Called once the logger has gone back too. */
    void (*repeat)(void);
    /* In place of those two, when all ranks roll back and the files have gone back. Returns NULL,
     * or a phrase that begins with "cannot". */
    const char *(*roll_back)(void);
    /* For a keeper whose rank is to roll back: ends any call that outlives the dead worker, and
     * might change a file after that has been put back. */
    void (*end_helper)(void);
    /* For a keeper with no worker: NULL, or a phrase for an effect since that checkpoint that
     * cannot be taken back. */
    const char *(*irreversible)(unsigned checkpoint);

    /* A later job or a replay may start here, which is that checkpoint of reprise.h's. */
    void (*note_program_checkpoint)(unsigned number);
    /* Has all that the program has written outlast the host. False, with errno set, if it fails. */
    bool (*sync_files)(void);
    /* The program does not get this signal, whatever it asks for. 0 gives it back. */
    void (*reserve_signal)(int signal);

    /* For a snapshot that is saved: NULL, or a phrase for something that its image will lack. */
    const char *(*loss)(void);
    /* The host's name if the rank may share memory with others there, and otherwise empty. */
    const char *(*sharing_host)(void);
    /* As it was when the process started. */
    uint64_t (*stack_limit)(void);
    /* How far the program has read. A restored process must be given its stdin from there. */
    uint64_t (*stdin_read)(void);
    kernel_mapping_t (*classify_mapping)(uintptr_t address);
    /* In a restored process, which is then the rank until it has split off a keeper. It closes all
     * descriptors but the standard ones and `kept`, and renumbers those. Returns NULL, or a cause
     * and its fix. After the split, `settle` makes the child a snapshot again. */
    const char *(*arrive)(int *kept, size_t count, bool is_forced);
    void (*settle)(void);
    /* In place of `arrive`, in a process that is restored to replay the log after its snapshot, and
     * stays the rank. `environment` is its launch's, and `kept` one descriptor. Returns NULL, or a
     * phrase for something that the log cannot hold. `settle` follows once all ranks are here. */
    const char *(*rewind)(const kernel_host_t *host, char **environment, int *kept);
    /* Every rank calls this after either of those, before the split. It makes the memory that ranks
     * share, with the help of a barrier. */
    void (*share_again)(void (*await_all)(void *context), void *context);
} kernel_t;

REPRISE_EXPORT extern const kernel_t reprise_kernel;
