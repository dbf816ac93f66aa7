/* What the files of lib/kernel share. kernel.h has the overview. */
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
#include "lib/process/threads.h"
#include "lib/undo/undo.h"

#pragma GCC visibility push(hidden)

typedef enum {
    ROLE_NONE,    /* a shell, a debugger, the keeper, or a child of the program: calls go through */
    ROLE_RANK,    /* the process that runs the program */
    ROLE_DORMANT, /* a snapshot, which shares the rank's descriptors and must leave them alone */
    ROLE_CONFINED, /* a command that a replay has started: it changes files only in the overlay */
} role_t;

enum { MOST_DESCRIPTORS = 1 << 16, MOST_ORPHANS = 256, MOST_NEW_SEGMENTS = 256, PAGE = 4096 };
enum { MOST_FILE_SYSTEMS = 16 };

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
    bool is_runtime;      /* Open MPI or the logger started this thread */
    bool is_starting_mpi; /* all that it does is for the runtime, which spares unwinding */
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

/* dispatch.c */

/* Makes and logs one of the program's calls, or answers it. The first takes the lock. */
long dispatch(call_t *call);
long dispatch_locked(call_t *call);
/* False if the log does not have it. */
bool dispatch_answer(call_t *call, long *result);
/* Logs or replaces bytes that the main thread has come by without a system call. */
void dispatch_reading(int source, void *bytes, size_t size);

/* One of the simpler calls that stand for a call of the program's. */
long dispatch_part(long number, const long arguments[6]);

/* owners.c */

bool owners_is_programs(const call_t *call);
bool owners_caller_is_program(const call_t *call);
/* Whether a call that is not logged must fail. */
bool owners_withhold(const call_t *call, const char *path);

/* parts.c */

long parts_write(const call_t *call);
long parts_close(const call_t *call);
long parts_copy(const call_t *call);

/* callers.c tells the program's code from the runtime: Open MPI, what it runs on, and Reprise. */

void callers_start(void);
bool callers_is_program_code(const void *address);
/* Looks up the stack past libc. `address` is a return address, and `stack` any place in its
 * callee's frame; together they key a cache. */
bool callers_include_program(const void *address, const void *stack);
/* Whether the program has asked for this very call, and not for formatted output or the like. */
bool callers_call_directly(const void *address);
/* As callers_include_program, but it also looks past the runtime's hooks on mmap. */
bool callers_map_for_program(const void *address, const void *stack);
/* For a signal handler: whether it has interrupted the program, outside MPI, at a place where the
 * runtime may use libc. A thread that `is_blocked` was asleep in a system call. */
bool callers_leave_runtime_free(const void *address, bool is_blocked);
bool callers_allocate_for_program(const void *address, const void *stack);
/* Whether the object's readings of the cycle counter steer the program. */
bool callers_object_reads_cycles(const struct dl_phdr_info *object);

/* descriptors.c: the program's descriptors, as of the place that it has reached. */

/* The numbers are part of the log format. */
typedef enum {
    FD_NONE,     /* closed, or the runtime's */
    FD_FILE,     /* a file or directory */
    FD_APPEND,   /* a file whose writes go to its end */
    FD_STREAM,   /* a pipe or terminal, which gives each byte once */
    FD_DEVICE,   /* such as /dev/null and /dev/urandom */
    FD_INPUT,    /* a large file that is only read; see inputs.c */
    FD_STDOUT,   /* the launcher's; writes are not logged, and the keeper shows them once */
    FD_STDERR,   /* the same */
    FD_IDLE,     /* a socket or the like, that nothing has been done with */
    FD_UNLOGGED, /* the same, once something has */
    FD_OVERLAY,  /* a replay opened it, and its recording did not */
} fd_kind_t;

typedef struct {
    fd_kind_t kind;
    int recorded;       /* its number in the log */
    int flags;          /* of the call that opened it */
    uint32_t opened_by; /* that call's key */
    bool is_stand_in;   /* in a replay, the real descriptor only holds the number */
    bool is_stdin;      /* the launcher's, or a copy */
    char *path;         /* absolute; known in a replay, and for FD_INPUT */
    int64_t offset;
    bool knows_offset; /* it is the real one: only plain calls on this descriptor have moved that */
    struct input *input;

    uint64_t opening; /* copies have the same */
    /* These are for changes.c. */
    undo_file_t *undo;
    unsigned undo_interval, pipe_interval;
} descriptor_t;

/* The `content` of a call that opens a file has its kind in the low byte, and then its size. */
enum { CONTENT_KIND_BITS = 8 };

static inline fd_kind_t content_kind(uint64_t content)
{
    return (fd_kind_t) (content & ((1 << CONTENT_KIND_BITS) - 1));
}

extern descriptor_t descriptor_table[MOST_DESCRIPTORS + 1];

/* Never NULL. The kind is FD_NONE for a number that is out of range. */
static inline descriptor_t *descriptors_at(int fd)
{
    return &descriptor_table[(unsigned) fd < MOST_DESCRIPTORS ? fd : MOST_DESCRIPTORS];
}

static inline bool fd_kind_is_output(fd_kind_t kind)
{
    return FD_STDOUT == kind || FD_STDERR == kind;
}

/* Takes over what is open when logging starts. */
void descriptors_start(void);
/* No descriptor of the program's is as high. */
int descriptors_limit(void);
bool descriptors_is_high(int fd);
uint32_t descriptors_key(const call_t *call, int fd);
/* The path that the file has now. False if it has none. */
bool descriptors_name(int fd, char path[PATH_MAX]);
/* The `content` for a descriptor that `call` has just made. */
uint64_t descriptors_classify(const call_t *call, int fd);
/* Brings the table up to date with a call that has been made or answered. */
void descriptors_apply(const call_t *call, long result);
/* A child is about to share them. */
void descriptors_share(void);
/* The real offset, or an error. */
int64_t descriptors_offset(int fd);
/* Notes in shared memory whose the call's new descriptors are. */
void descriptors_claim(const call_t *call, long result);
/* A copy among the runtime's descriptors, out of the program's way; or an error. */
long descriptors_copy_high(int fd, bool closes_on_exec);
/* Moves the call's new descriptors there, and returns its new result. */
long descriptors_lift(const call_t *call, long result);
/* Our own copy of the launcher's stream of that kind. */
int descriptors_output(fd_kind_t kind);
void descriptors_save_outputs(void);
/* Calls `visit` for each descriptor that is really open. */
void descriptors_visit(void (*visit)(int fd));

/* record.c */

long record_call(call_t *call);
/* Only logs it. */
void record_outcome(call_t *call, long result);
/* Adds a record that belongs to no call. */
void record_append(kernel_record_t head, const void *payload, size_t length);
/* Notes something that a recovery cannot cross. */
void record_unlogged(const char *phrase);
/* As kernel_t's functions of these names. */
void record_forgo_recovery(const char *phrase);
void record_keep(void);
/* Deletes the records with lower numbers, but for those that are kept. */
void record_trim(uint64_t below);
/* Makes a call that may block, with the lock released and the program's handlers free to run. */
long record_wait(call_t *call);
void record_finish(void);

/* once.c */

/* Runs `work` to its end in a process on this one's memory, with all signals blocked. `sharing` has
 * further flags for `clone`. False, with errno set, if it cannot. The lock is held. */
bool once_run_helper(int (*work)(void *), void *argument, int sharing);
/* Makes the call so that after a kill at any moment it has had its effect once. */
long once_make(call_t *call);
/* For a call whose child does the helper's part: `announce` returns the ticket that the child must
 * `take`, and the child then calls `complete`. */
uint64_t once_announce(const call_t *call);
bool once_take(uint64_t ticket);
void once_complete(const call_t *call, long result);
void once_await_completion(pid_t child);
/* Whether the dead incarnation made another call and did not log it, so that one must come first.
 */
bool once_awaits_other(const call_t *call);
/* If the dead incarnation made this call and did not log it, gives its outcome. */
bool once_recall(call_t *call, long *result);
/* These two go round the commit of the call's record. */
void once_before_commit(void);
void once_after_commit(void);
/* Waits for a dead incarnation's helper, or cancels it. */
void once_restart(void);
/* Called when a restarted rank has used up its log. */
void once_catch_up(void);

/* Forgets the dead incarnation's call. */
void once_roll_back(void);

/* changes.c */

typedef struct {
    undo_file_t *files[2];
    unsigned interval;
} change_t;

void changes_begin_interval(unsigned checkpoint, bool is_saved);
void changes_note_program_checkpoint(unsigned number);
unsigned changes_interval(void);
/* These two go round each new call. */
change_t changes_begin(const call_t *call);
void changes_end(const call_t *call, change_t change, long result);
void changes_note_mapping(const char *path, int64_t offset, int64_t length);
void changes_note_irreversible(const char *phrase);

/* file_locks.c */

void file_locks_note(const call_t *call);
/* Whether the program has ever locked a file. */
bool file_locks_are_used(void);
/* The locks that the descriptor holds, as text that the caller frees; or NULL. */
char *file_locks_list(int fd);
void file_locks_release(int fd);
void file_locks_take(int fd, const char *list);

/* open_files.c */

void open_files_save(void);
/* Keeps what was saved last, or what was saved before that. */
void open_files_settle(bool is_committed);
const char *open_files_restore(void);
/* If the file had no name at the snapshot, the descriptor that holds it open; or else -1. */
int open_files_spare_of(const descriptor_t *descriptor);
/* For an image. Returns NULL, or a phrase for what it will lack. */
const char *open_files_copy_nameless(void);
/* Of the program's descriptors, a restored rank has only those of carried.c. */
void open_files_arrive(void);
/* NULL, or a cause and its fix. */
const char *open_files_find_shortened(void);

/* moving.c has the functions of kernel_t from `loss` on. */

void moving_note_written(int fd, dev_t device);
bool moving_sync_files(void);
void moving_prepare(void);
const char *moving_loss(void);
kernel_mapping_t moving_classify(uintptr_t address);
const char *moving_arrive(int *kept, size_t count, bool is_forced);
void moving_settle(void);

/* carried.c */

/* These two return NULL, or a phrase for what the image will lack. */
const char *carried_save(void);
const char *carried_save_file(int spare);
void carried_discard(void);
bool carried_hold(uintptr_t address);
/* All numbers must be taken meanwhile. */
bool carried_restore(void);
/* False if the input ends too soon. */
bool carried_restore_stdin(int input);

/* steady.c */

void steady_shift(clockid_t clock, struct timespec *time);
/* The time by the kernel's clock. It lasts until the thread's next call. */
const struct timespec *steady_deadline(clockid_t clock, const struct timespec *time);
void steady_save(void);
/* A new process has used no processor time. */
void steady_restart(void);
/* Returns how far the kernel's monotonic clock has leapt. */
int64_t steady_arrive(void);
void steady_on_revival(void);

/* records.c: the logged calls that are still to come. */

typedef struct {
    const kernel_record_t *record;
    const kernel_record_t **pieces;
    uint64_t first, end; /* the numbers of its first piece, and of the next record */
    bool is_used;
} logged_t;

enum { RECORDS_WINDOW = 256 };

void records_open(const log_place_t *place, uint64_t number);
/* The one at that distance, which is below RECORDS_WINDOW, or NULL. Only later ones may be used. */
logged_t *records_peek(size_t distance);
void records_use(logged_t *logged);
/* The length of the stream, once records_peek has come to its end. */
uint64_t records_end(void);
/* If the next record is one that no call will come for, asks for attention after each MPI call. */
void records_look_ahead(void);
bool records_matches(const logged_t *logged, const call_t *call);
/* Gives the call its logged outputs and content, uses the record, and returns the result. */
long records_answer(logged_t *logged, call_t *call);
/* Whether a repeat may do without it. */
bool records_is_optional(const logged_t *logged);

/* repeat.c and replay.c */

/* False if the call is a new one. */
bool repeat_call(call_t *call, long *result);
/* Checks that no call was left out before this MPI call. */
void repeat_attend(void);
void repeat_start(void);
bool repeat_has_records(void);
/* Whether the rank is short of where a dead incarnation got to, in either log. */
bool repeat_is_under_way(void);
/* Called whenever a record has been used. */
void repeat_advance(void);

bool replay_call(call_t *call, long *result);
long replay_unrecorded(call_t *call);
void replay_pass_early_calls(void);
void replay_drop_old(bool even_other_threads);

/* overlay.c: the files as a replay has changed them, laid over the real ones. */

#define OVERLAY_VARIABLE "REPRISE_OVERLAY"

void overlay_start(const char *outputs);
bool overlay_has_outputs(void);
/* The caller frees it. */
char *overlay_absolute(int directory, const char *path);
void overlay_change_directory(const call_t *call);
/* Makes a call on the overlay. A file that it opens has at most `size` bytes of the real one. */
long overlay_make(call_t *call, int64_t size);
/* Puts the file in place of its stand-in. */
void overlay_materialize(int fd);
/* Has the commands that this process starts confined too. */
void overlay_confine_children(void);
void overlay_finish(void);

/* inputs.c */

bool inputs_is_large(int64_t size, int64_t modified);
void inputs_note_copied(size_t size);
/* Logs which file the descriptor is, or answers that. */
bool inputs_identify(int fd, kernel_identity_t *identity);
void inputs_open(int fd);
/* Copies an input into the log if the call may change it. */
void inputs_preserve(const call_t *call);
/* False for a call that is logged as usual. */
bool inputs_call(call_t *call, long *result);
/* A real descriptor for the file. */
int inputs_source(int fd);
/* Sets the real offsets, before a child or a copy shares them. */
void inputs_share(void);

/* mappings.c and heap.c */

long mappings_map_anonymous(call_t *call);
long mappings_map_file(call_t *call);
long mappings_remap(call_t *call);
void mappings_forget(uintptr_t start, size_t length);
/* A phrase for a mapping that others may change, or NULL. */
const char *mappings_unlogged(void);
/* A phrase for one that an image cannot hold, or NULL. */
const char *mappings_loss(void);
bool mappings_hold(uintptr_t address);
void mappings_finish(void);
void mappings_note_fork(void);
void mappings_note_lasting(const char *phrase);
/* Memory that other ranks share, and the phrase for it; or NULL if the program does not see it. */
void mappings_add_segment(uintptr_t start, size_t length, const char *phrase);
void mappings_remove_segment(uintptr_t start);
/* Whether the address is in one of those, or in a shared mapping of a file that may be written. */
bool mappings_is_writable_file(uintptr_t address);
void mappings_begin_interval(void);
void mappings_save(void);
void mappings_discard(void);
void mappings_restore(void);

/* Whether the program's heap is libc's, and so holds nothing of the runtime's. */
bool heap_is_split(void);
void heap_start(void);
bool side_heap_holds(const void *block);
void *side_heap_allocate(size_t size, size_t alignment);
size_t side_heap_size(const void *block);
void side_heap_free(void *block);
void side_heap_start(void);

/* segments.c */

void segments_add_window(void *address);
/* Exactly one of the next three follows each `save`, in the same worker or in a new one. */
void segments_save(unsigned checkpoint, bool is_saved);
void segments_discard(void);
void segments_restart(void);
/* Returns NULL, or a phrase that begins with "cannot". The files must have gone back. */
const char *segments_roll_back(unsigned checkpoint);
void segments_begin_interval(unsigned checkpoint);
/* For a snapshot that is saved. The first two are as in kernel_t. */
const char *segments_loss(void);
const char *segments_host(void);
bool segments_hold(uintptr_t address);
/* In a restored rank. Every rank must have called the first before any calls the second. */
bool segments_arrive(void);
void segments_settle(void);

/* system_v.c */

/* These two go round a call that cannot be logged. A rollback can take it back if both say so. */
bool system_v_is_reversible(const call_t *call);
bool system_v_note(const call_t *call, long result);
/* These two go round a snapshot. */
void system_v_hold(void);
void system_v_let_go(void);
void system_v_begin_interval(unsigned checkpoint);
void system_v_roll_back(unsigned checkpoint);
void system_v_arrive(void);

/* children.c */

/* False if the call is to be made where it stands. */
bool children_clone(call_t *call, bool is_programs, long *result);
void children_start(void);
long children_wait(call_t *call);
/* False unless the `waitid` only reaps one child, as posix_spawn's does. */
bool children_wait_plainly(const call_t *call, long *result);
long children_kill(call_t *call);
/* A call from a child of posix_spawn. */
long children_call_in_spawn(call_t *call);
bool children_are_running(void);
void children_note_orphan(pid_t child, int status);

/* signals.c */

long signals_set_action(call_t *call);
long signals_set_timer(call_t *call);
/* Runs the handlers that the log has at such a place, and perhaps those of new signals. The lock
 * must not be held. */
void signals_deliver(kernel_delivery_t place, bool takes_new);
void signals_deliver_before(const call_t *call);
/* For the keeper: the signal is the worker's, whichever incarnation takes it. */
void signals_pass_on(const siginfo_t *information);
/* Whether the handler that last interrupted this thread asks for calls to go on. */
bool signals_restart_calls(void);
void signals_look_ahead(void);
void signals_restart(void);
void signals_roll_back(void);
void signals_catch_up(void);
void signals_reserve(int signal);
/* The monotonic clock has leapt that far, and no signal is pending. */
void signals_arrive(int64_t leap);

/* seeds.c */

/* What a KERNEL_READING is of. The numbers are part of the log format. */
enum { SOURCE_CYCLES, SOURCE_RANDOM, SOURCE_CPU_CLOCK, SOURCE_REAL_CLOCK };

/* Keeps the CPU times in a call's outputs from going back after a restart. */
void seeds_note_cpu_time(const call_t *call, long result, bool is_live);

/* readings.c */

/* The value that the caller gets in place of `live`. Only the program's own calls are logged, and
 * only those of the thread that starts MPI. */
uint64_t reading_settle(const void *caller, event_kind_t kind, int detail, uint64_t live);
/* The same for bytes, in place. */
void reading_settle_bytes(const void *caller, event_kind_t kind, char *bytes, size_t length);
void readings_load_early(const log_place_t *place);
const event_t *readings_attach(kernel_settle_t *settle, size_t *early_count);

/* threads.c */

extern threads_t program_threads;
bool program_threads_stop(void);
bool program_threads_freeze(void);
void program_threads_resume(void);
int program_threads_revive(void);
/* Called by the thread that starts MPI, which will take the prompts. */
void program_threads_attach(void);
pid_t program_threads_prompted(void);
/* Whether the signal that stops threads could cut the call short. */
bool program_threads_could_interrupt(const call_t *call);

/* locks.c has its share of the hooks in threads_hooks_t. */

bool locks_may_stop(bool is_in_call);
void locks_on_revival(void);
/* Calls `work` from a signal handler, as if the thread were in no lock call. */
bool locks_set_aside_for(bool (*work)(void));

/* snapshots.c has the functions of kernel_t from `before_split` on. */

void snapshots_before_split(void);
void snapshots_after_split(void);
void snapshots_let_go(void);
void snapshots_spare_sockets(void);
void snapshots_prepare(unsigned checkpoint, bool is_saved);
void snapshots_resume(bool is_committed);
void snapshots_trim(void);
const char *snapshots_restart(void);
const char *snapshots_roll_back(void);
const char *snapshots_irreversible(unsigned checkpoint);
void snapshots_become_rank(void);
/* In a restored rank: puts a copy of `placeholder` at each of the runtime's numbers, and later
 * makes the spares that a restart needs. */
void snapshots_forget(int placeholder);
void snapshots_keep_descriptors(void);
/* Closes one of the runtime's descriptors. */
long snapshots_close(int fd);

#pragma GCC visibility pop
