/* The little that recovery needs to know and do about Linux processes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

typedef enum { PROCESS_PARENT, PROCESS_CHILD, PROCESS_FAILED } process_side_t;

/* Forks a process whose parent is `keeper`, a subreaper above us, so that the program never meets
 * it in wait(). Its pid is in `published`, if not NULL, before the keeper can reap it. */
process_side_t process_fork_for(pid_t keeper, _Atomic pid_t *published);

/* Makes this child of `keeper` die with it. */
void process_tie_to(pid_t keeper);

/* Stops the threads of libraries that prepare for a fork, as threaded BLAS does. Returns one of the
 * other threads that remain, which a fork would lose, or 0. */
pid_t process_shed_threads(void);

bool process_has_thread(pid_t thread);

typedef struct {
    char name[16];
    char *arguments;
} process_title_t;

/* Changes the name and command line that ps and pkill see, and changes them back. */
void process_disguise(const char *name, process_title_t *original);
void process_unmask(process_title_t *original);

/* Add a word, or the program's whole command line, to a line for a shell, after a space. */
void process_quote(FILE *line, const char *word);
void process_quote_command(FILE *line);

/* Microseconds on the monotonic clock. */
uint64_t process_now(void);
