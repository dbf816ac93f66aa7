/* What each system call reads, writes and does. A call that is not in the table is never guessed
 * at: the program may make it, but it counts as unlogged. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include "lib/base/syscall.h"
#include "lib/kernel/machine.h"

/* Calls that are newer than the headers of some systems. */
enum {
    NEW_pidfd_open = 434,
    NEW_clone3 = 435,
    NEW_close_range = 436,
    NEW_openat2 = 437,
    NEW_faccessat2 = 439,
    NEW_fchmodat2 = 452,
};

typedef enum {
    SYSCALL_UNKNOWN,
    /* It concerns only this process's memory or threads, so a replay makes it too. */
    SYSCALL_LOCAL,
    /* It makes a descriptor, such as a socket, whose calls cannot be logged. */
    SYSCALL_UNLOGGED_SOURCE,
    /* It changes nothing, and a repeat may make it more or less often. */
    SYSCALL_TIMING,
    /* It changes nothing. */
    SYSCALL_QUERY,
    /* Making it twice in a row does the same as making it once. */
    SYSCALL_IDEMPOTENT,
    /* It moves a file's offset, and is idempotent once that has been put back. */
    SYSCALL_POSITIONAL,
    /* It must be made exactly once. */
    SYSCALL_ONCE,
} syscall_effect_t;

/* What it does to the table of descriptors. */
typedef enum {
    FDS_NONE,
    FDS_OPENS,  /* returns a new one */
    FDS_PAIR,   /* fills in two */
    FDS_COPIES, /* returns a copy of its first argument */
    FDS_CLOSES,
} syscall_fds_t;

/* Each is a bit, so that one test finds any of several. */
typedef enum {
    ARG_IGNORED = 0,
    ARG_NUMBER = 1 << 0,
    ARG_PID = 1 << 1,
    ARG_FD = 1 << 2,
    ARG_CHANGED_FD = 1 << 3, /* the call changes that file */
    ARG_DIRECTORY = 1 << 4,  /* where the path in the next argument starts */
    ARG_PATH = 1 << 5,
    ARG_CHANGED_PATH = 1 << 6,
    ARG_TEXT = 1 << 7,
    ARG_DATA = 1 << 8,        /* bytes to write; the next argument is their length */
    ARG_DATA_VECTOR = 1 << 9, /* the same in pieces; the next argument is their count */
    ARG_BUFFER = 1 << 10,     /* gets as many bytes as the result says */
    ARG_BUFFER_VECTOR = 1 << 11,
    ARG_OUT = 1 << 12,      /* gets a structure of a fixed size, unless it is NULL */
    ARG_POLL_FDS = 1 << 13, /* the next argument is their count */
    ARG_FD_SET = 1 << 14,   /* the first argument is its size in bits */

    ARG_ANY_FD = ARG_FD | ARG_CHANGED_FD,
    ARG_ANY_PATH = ARG_PATH | ARG_CHANGED_PATH,
    ARG_ANY_OUTPUT = ARG_BUFFER | ARG_BUFFER_VECTOR | ARG_OUT | ARG_POLL_FDS | ARG_FD_SET,
} argument_kind_t;

typedef struct {
    uint16_t kind; /* argument_kind_t */
    uint16_t size; /* for ARG_OUT */
} argument_t;

typedef struct {
    const char *name;
    syscall_effect_t effect;
    argument_t arguments[6];
    syscall_fds_t fds;
    bool may_block; /* for as long as another process likes */
} syscall_t;

/* One call that is being made. */
typedef struct call {
    long number;
    long arguments[6];
    const syscall_t *syscall;
    const rewrite_frame_t *frame; /* NULL for a call of our own making */
    /* Takes the place of the plain system call, unless it is NULL. */
    long (*make)(struct call *call);
    /* The two fields of its record that kernel_log.h describes. */
    uint32_t key;
    uint64_t content;
    const char *routes;   /* see routes.c; or NULL */
    bool is_started_over; /* its thread was waiting in it at the snapshot */
} call_t;

/* The table's row, which for fcntl and ioctl depends on the command. */
const syscall_t *syscall_describe(long number, const long arguments[6]);
/* Rewrites the older forms of calls that open a file as openat, and those of fork as clone. */
void syscall_normalize(call_t *call);
/* Fills in rewrite_ignored. */
void syscall_ignore_local_ones(void);

static inline bool syscall_failed(long result)
{
    return (unsigned long) result > -4096UL;
}

static inline long call_make(call_t *call)
{
    return NULL != call->make ? call->make(call) : reprise_syscall(call->number, call->arguments);
}

static inline bool argument_is_fd(argument_t argument)
{
    return 0 != (argument.kind & ARG_ANY_FD);
}

static inline bool argument_is_path(argument_t argument)
{
    return 0 != (argument.kind & ARG_ANY_PATH);
}

/* Whether the call only looks at a descriptor, or disposes of it. */
static inline bool call_only_handles_fd(const call_t *call)
{
    return FDS_CLOSES == call->syscall->fds || SYS_fcntl == call->number ||
           FDS_COPIES == call->syscall->fds || SYS_fstat == call->number ||
           SYS_newfstatat == call->number;
}

/* On processors that lack `pause`, libc calls ppoll with no descriptors and no timeout. */
static inline bool call_awaits_signal(const call_t *call)
{
    return OLD_pause == call->number || SYS_rt_sigsuspend == call->number ||
           (SYS_ppoll == call->number && 0 == call->arguments[1] && 0 == call->arguments[2]);
}

static inline bool call_writes(const call_t *call)
{
    return 0 != (call->syscall->arguments[1].kind & (ARG_DATA | ARG_DATA_VECTOR));
}

/* Whether it works at the file's own offset, and moves that. */
static inline bool call_moves_offset(const call_t *call)
{
    return SYS_preadv2 == call->number || SYS_pwritev2 == call->number
               ? -1 == call->arguments[3]
               : SYSCALL_POSITIONAL == call->syscall->effect;
}

/* Whether it is told the number that its copy of a descriptor is to have. */
static inline bool call_names_its_copy(const call_t *call)
{
    return OLD_dup2 == call->number || SYS_dup3 == call->number;
}

static inline bool call_sets_flags(const call_t *call)
{
    return SYS_fcntl == call->number && F_SETFL == (int) call->arguments[1];
}

static inline bool call_reaches_memory(const call_t *call)
{
    return SYS_process_vm_readv == call->number || SYS_process_vm_writev == call->number;
}

static inline bool call_renames(const call_t *call)
{
    return OLD_rename == call->number || SYS_renameat == call->number ||
           SYS_renameat2 == call->number;
}

/* Whether any argument is of one of those kinds. */
static inline bool call_has(const call_t *call, unsigned kinds)
{
    uint64_t pairs[3];

    _Static_assert(sizeof pairs == sizeof call->syscall->arguments, "two arguments to a word");
    memcpy(pairs, call->syscall->arguments, sizeof pairs);
    return 0 != ((pairs[0] | pairs[1] | pairs[2]) & (kinds | (uint64_t) kinds << 32));
}

static inline bool call_changes_files(const call_t *call)
{
    return call_has(call, ARG_CHANGED_FD | ARG_CHANGED_PATH);
}

/* The directory that the path at `index` starts from, if it is relative. */
static inline int call_directory(const call_t *call, int index)
{
    return index > 0 && ARG_DIRECTORY == call->syscall->arguments[index - 1].kind
               ? (int) call->arguments[index - 1]
               : AT_FDCWD;
}

/* The index of the first argument of that kind, or -1. */
int call_find(const call_t *call, argument_kind_t kind);

/* The two descriptors of a call with FDS_PAIR. */
static inline int *call_pair(const call_t *call)
{
    return (int *) call->arguments[call_find(call, ARG_OUT)];
}

/* A `make` for a call of our own, whose buffer already holds what is to be logged. */
static inline long call_keep_buffer(call_t *call)
{
    return call->arguments[2];
}

/* Its first path, or NULL. */
static inline const char *call_path(const call_t *call)
{
    const argument_t *kinds = call->syscall->arguments;

    if (argument_is_fd(kinds[0])) {
        return NULL;
    }
#pragma GCC unroll 3
    for (int i = 0; i < 3; i++) {
        if (argument_is_path(kinds[i])) {
            return (const char *) call->arguments[i];
        }
    }
    return NULL;
}

/* The descriptor that the call acts on, or -1. A call that takes a path acts on none. */
static inline int call_fd(const call_t *call)
{
    const argument_t first = call->syscall->arguments[0];
    const char *path = (const char *) call->arguments[1];

    /* An empty path is how libc makes fstat. */
    return argument_is_fd(first) || (ARG_DIRECTORY == first.kind && (NULL == path || '\0' == *path))
               ? (int) call->arguments[0]
               : -1;
}

/* Whether a path whose last name is a symbolic link means the link's target. */
bool call_follows_link(const call_t *call);
/* A hash of the arguments that say what is asked, apart from the data to write. `key_of` gives what
 * stands for a descriptor. */
uint32_t call_key(const call_t *call, uint32_t (*key_of)(const call_t *call, int fd));
/* How many bytes the call asks to write, and a hash of the first `length` of them. */
size_t call_data_length(const call_t *call);
uint64_t call_data_hash(const call_t *call, size_t length);

/* Visits the memory that the kernel fills in when it returns `result`, and returns its size.
 * `visit` may be NULL. */
typedef void call_visitor_t(void *context, void *bytes, size_t length);
size_t call_visit_outputs(const call_t *call, long result, call_visitor_t *visit, void *context);

typedef struct {
    char text[320];
} call_text_t;

/* A phrase for the user, such as `unlink of "old.dat"`. */
call_text_t call_describe(const call_t *call);
