/* The state that all files of lib/kernel share. kernel.h has the overview. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "lib/base/times.h"
#include "lib/kernel/kernel.h"
#include "lib/kernel/syscalls.h"
#include "lib/log/kernel_log.h"

#pragma GCC visibility push(hidden)

typedef enum {
    ROLE_NONE,    /* a shell, a debugger, the keeper, or a child of the program: calls go through */
    ROLE_RANK,    /* the process that runs the program */
    ROLE_DORMANT, /* a snapshot, which shares the rank's descriptors and must leave them alone */
    ROLE_CONFINED, /* a command that a replay has started: it changes files only in the overlay */
} role_t;

enum { MOST_DESCRIPTORS = 1 << 16, MOST_ORPHANS = 256, MOST_NEW_SEGMENTS = 256 };
enum { MOST_FILE_SYSTEMS = 16, SMALLEST_PAGE = 4096 };

/* A call that may have had its effect without having been logged; see once.c. */
typedef struct {
    _Atomic uint64_t ticket; /* a serial number, and in the low bits how far the call has got */
    uint64_t logged_at;      /* the length of the stream once it has the call's record */
    long number;
    uint32_t key;
    uint64_t content;
    int fd;
    long offset;
    _Atomic pid_t helper;
    long result;
    char routes[KERNEL_LONGEST_PAYLOAD];
    uint8_t outputs[1 << 20];
} intent_t;

typedef struct {
    dev_t device;
    char path[PATH_MAX]; /* of a directory on it */
} file_system_t;

/* What once.c has seen of a file that the program appends to. */
typedef struct {
    int fd;
    unsigned claim;  /* tells one opening from the next */
    int lone_count;  /* the appends so far, or -1 once the file has had another writer */
    long start, end; /* of the latest */
} appender_t;

enum { APPENDER_SLOTS = 64 };

/* This is shared by all processes of a protected rank, so a restart does not roll it back. */
typedef struct {
    atomic_uint signals_received[NSIG];
    siginfo_t signal_information[NSIG];
    _Atomic pid_t worker;
    _Atomic uint64_t signals_caught; /* a bit for each that has had a handler */

    atomic_uint unlogged; /* counts the things that could not be logged */
    call_text_t unlogged_text;
    /* 0, or one more than the checkpoint that the effect follows. A worker that dies as a
     * checkpoint is committed could not clear a flag. */
    atomic_uint irreversible_until;
    call_text_t irreversible_text;
    atomic_bool is_handed_over;
    uint64_t prefaces; /* counts the records of record_preface, with their pieces */

    /* In some history the rank has had memory that other ranks may write. */
    atomic_bool shares_memory;
    /* System V's segments that it has made since a checkpoint; see system_v.c. */
    struct {
        atomic_uint checkpoint, count;
        int ids[MOST_NEW_SEGMENTS];
    } new_segments;

    /* The program's children that ended after the keeper had adopted them. */
    atomic_uint orphan_count;
    struct {
        pid_t pid;
        int status;
    } orphans[MOST_ORPHANS];

    file_system_t
        file_systems[MOST_FILE_SYSTEMS]; /* that the program has opened files to write on */

    bool is_programs[MOST_DESCRIPTORS]; /* by descriptor, as the real table stands */
    unsigned claims[MOST_DESCRIPTORS];  /* how often each has become the program's */
    appender_t appenders[APPENDER_SLOTS];
    intent_t intent;
} shared_t;

typedef struct {
    role_t role;
    kernel_host_t host;
    bool is_attached;
    bool is_python;
    atomic_bool has_threads; /* more than one of the program's */
    pid_t pid;               /* the one that the program sees, in every incarnation and replay */
    int64_t started;         /* nanoseconds since 1970 */
    pid_t main_thread;
    char difference[1024];
    shared_t *shared;

    /* The lock covers the stream, the table of descriptors and all that follows from them. */
    pthread_mutex_t lock;
    kernel_writer_t writer; /* its count says where the program is, while it repeats too */
} kernel_state_t;

/* What becomes of the table of descriptors when the calling thread forks. */
typedef enum {
    KERNEL_FORK_COPIES,
    KERNEL_FORK_SHARES,
    /* The child goes on as the program with the table itself, and the parent gets the copy. */
    KERNEL_FORK_HANDS_OVER,
} kernel_fork_t;

typedef struct {
    bool is_inside;  /* this library is at work, so the calls are its own */
    bool is_waiting; /* it has let go of the lock for a call that blocks */
    bool is_main;
    bool is_runtime;         /* Open MPI or the logger started this thread */
    bool is_starting_mpi;    /* all that it does is for the runtime, which spares unwinding */
    uint32_t name, children; /* see kernel_t.thread_name */
    bool claims_memory;
    const char *claimed_name;
    bool is_spawning;         /* a child of posix_spawn is running on this thread's memory */
    const void *clock_reader; /* the caller, while libc reads a clock for it */
    kernel_fork_t fork;
    sigjmp_buf *start_of_call; /* where it goes back to if it is revived while waiting */
} thread_state_t;

extern kernel_state_t kernel;
extern __thread thread_state_t thread __attribute__((tls_model("initial-exec")));

static inline void kernel_lock(void)
{
    thread.is_inside = true;
    (void) pthread_mutex_lock(&kernel.lock);
}

static inline void kernel_unlock(void)
{
    (void) pthread_mutex_unlock(&kernel.lock);
    thread.is_inside = false;
}

static inline bool kernel_is_replay(void)
{
    return KERNEL_REPLAY == kernel.host.mode;
}

/* Before MPI_Init there is no snapshot to restart from. */
static inline bool kernel_is_protected(void)
{
    return KERNEL_PROTECT == kernel.host.mode && kernel.is_attached;
}

static inline uint32_t kernel_now(void)
{
    return NULL == kernel.host.events ? 0 : (uint32_t) *kernel.host.events;
}

/* How many events ago the record was made. */
static inline int32_t kernel_age(const kernel_record_t *record)
{
    return (int32_t) (kernel_now() - record->event);
}

static inline pid_t kernel_real_pid(void)
{
    return (pid_t) RAW(SYS_getpid, 0);
}

/* start.c */

/* Some programs send variables that they never set. Starting leaves other bytes on the stack in
 * each kind of run, so this clears them. */
void kernel_clear_stack(void);
void kernel_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
void kernel_differ(const char *format, ...) __attribute__((format(printf, 1, 2)));

#pragma GCC visibility pop
