/* Asking another program a question, which it may be slow to answer. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t pid;
    int output;
    uint64_t deadline;
} capture_t;

/* Starts the command, with no input and its stderr thrown away. `setting` is NULL, or a NAME=VALUE
 * that it gets in its environment. */
capture_t capture_start(char *const *command, char *setting, unsigned seconds);

/* Returns the first 64 KiB that it printed before it ended or its time was up, and ends it. The
 * caller frees them. */
char *capture_finish(capture_t capture);
