/* Tells the program's code from the runtime: Open MPI, what it runs on, and Reprise. */
#pragma once

#include <stdbool.h>
#include <ucontext.h>

#pragma GCC visibility push(hidden)

void callers_start(void);
bool callers_is_program_code(const void *address);
/* Looks up the stack past libc. `address` is a return address, and `stack` any place in its
 * callee's frame; together they key a cache. */
bool callers_include_program(const void *address, const void *stack);
/* Whether the program has asked for this very call, and not for formatted output or the like. */
bool callers_call_directly(const void *address);
/* Whether the program has called libc's function for that system call, which holds no lock. */
bool callers_use_wrapper(const void *address, const char *syscall);
/* As callers_include_program, but it also looks past the runtime's hooks on mmap. */
bool callers_map_for_program(const void *address, const void *stack);
/* For a signal handler: whether it has interrupted the program, outside MPI, at a place where the
 * runtime may use libc. A thread that `is_blocked` was asleep in a system call. */
bool callers_leave_runtime_free(const ucontext_t *context, bool is_blocked);
bool callers_have_own_allocator(void);
bool callers_allocate_for_program(const void *address, const void *stack);
/* Whether the nearest caller outside libc is the runtime. It works before callers_start too. */
bool callers_begin_in_runtime(const void *address);
/* Whether it is a BLAS that has called libc. */
bool callers_are_blas(const void *address);
/* As kernel_t.locks_repeatably. */
bool callers_lock_repeatably(const void *address);

#pragma GCC visibility pop
