#pragma once

#include <sys/types.h>

/* As fork, but the child is an exact copy: no handler of pthread_atfork runs, and libc goes on
 * believing in the other threads. Those must be stopped. The calling thread keeps the loader's
 * locks and the robust mutexes that it holds. */
pid_t process_fork(void);
