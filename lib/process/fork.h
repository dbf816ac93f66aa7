#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "lib/process/attributes.h"

/* As fork, but the child is an exact copy: no handler of pthread_atfork runs, and libc goes on
 * believing in the other threads. Those must be stopped. The calling thread keeps the loader's
 * locks and the robust mutexes that it holds. */
pid_t process_fork(void);

/* The same, but the new process is a child of the caller's parent, so the caller never meets it in
 * wait(). Its id is in `published` before it runs. */
pid_t process_fork_sibling(_Atomic pid_t *published);

/* Gives the only thread of a copy of a process the place of the thread that it was copied from: in
 * libc's record, and as the owner of its locks. The forks above do this themselves. */
void process_take_over(const attributes_t *former);
