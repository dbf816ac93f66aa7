/* The little that recovery needs to know and do about Linux processes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

typedef enum { PROCESS_PARENT, PROCESS_CHILD, PROCESS_FAILED } process_side_t;

/* Called in a child of `keeper`. Forks another child of the keeper, so that the program never meets
 * it in wait(). Its pid is in `published` before it runs. Other threads must be stopped. */
process_side_t process_fork_for(pid_t keeper, _Atomic pid_t *published);

/* Makes this child of `keeper` die with it. */
void process_tie_to(pid_t keeper);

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

/* The seconds since this process was forked. */
double process_age(void);

/* Microseconds on the monotonic clock. The reading is neither logged nor replayed. */
uint64_t process_now(void);
