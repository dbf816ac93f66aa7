/* Rewrites machine code, so that its system calls and readings of the cycle counter come to us.
 *
 * A jump at or just before each leads to a stub, which runs what the jump has replaced and calls a
 * handler. Unlike a trap, this costs a few nanoseconds, needs no privilege, and works under gdb and
 * valgrind. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

/* The registers at a system call. */
typedef struct {
    long number; /* and afterwards the result */
    long arguments[6];
    void *resume; /* the instruction after the call, or in libc's clone the call itself */
} rewrite_frame_t;

typedef struct {
    uint64_t count;
    uint64_t processor;
} rewrite_cycles_t;

enum { REWRITE_SYSCALL_LIMIT = 512 };

/* The user of this module defines these four. Only assembly refers to them. */
/* True for the system calls that need not come to the handler. */
extern bool rewrite_ignored[REWRITE_SYSCALL_LIMIT];
/* Returns false to have the call made as usual. Otherwise it has put the result in the frame. */
__attribute__((used)) bool rewrite_on_syscall(rewrite_frame_t *frame);
/* May change the reading before the code sees it. */
__attribute__((used)) void rewrite_on_cycles(rewrite_cycles_t *cycles);
/* It may be asked first, and returns true if it has dealt with the reading. Few registers are saved
 * for it, so it must not reach libc's functions for strings and memory. */
__attribute__((used)) bool rewrite_on_cycles_quickly(const rewrite_cycles_t *cycles);

typedef enum { REWRITE_SYSCALLS, REWRITE_CYCLES } rewrite_kind_t;

typedef struct {
    unsigned rewritten;
    unsigned ignored;    /* system calls that are always among rewrite_ignored */
    unsigned missed;     /* with no room for a jump */
    const char *failure; /* what could not be done, with errno set; or NULL */
} rewrite_outcome_t;

/* Rewrites every instruction of that kind in a loaded object. */
rewrite_outcome_t rewrite_object(const struct dl_phdr_info *object, rewrite_kind_t kind);

/* Makes the `clone` call in `frame`, whose child has a stack of its own and so cannot return
 * through C. The child calls `in_child`, and then goes on where the program made the call. */
long rewrite_clone(const rewrite_frame_t *frame, void (*in_child)(void *), void *argument);
