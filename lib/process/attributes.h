/* What the kernel knows of a thread besides its registers, and a new thread does not inherit. */
#pragma once

#include <linux/futex.h>
#include <stdint.h>
#include <sys/types.h>

#include "lib/process/tasks.h"

enum { ATTRIBUTES_MOST_CPUS = 8192 };

typedef struct {
    /* Only the thread itself can tell these. */
    pid_t tid;
    pid_t *tid_field, *exit_word; /* Both are in libc's record of the thread. */
    uintptr_t thread_pointer;
    struct robust_list_head *robust_list;
    void *rseq; /* It is NULL if none is registered. */

    /* Other threads can change these, until all have stopped. */
    char name[TASK_NAME_SIZE];
    uint64_t pending_signals;
    uint64_t scheduling[6]; /* the kernel's struct sched_attr: policy, niceness and priority */
    uint8_t cpus[ATTRIBUTES_MOST_CPUS / 8];
} attributes_t;

/* Saves the first group, for the calling thread. Safe in a signal handler once glibc_layout has
 * succeeded. */
void attributes_save_own(attributes_t *attributes);
/* Adds the second group. */
void attributes_save_shared(attributes_t *attributes);
/* Keeps the kernel from writing to the calling thread's variables, which another is to have. */
void attributes_release(const attributes_t *attributes);
/* Gives both to the calling thread, which has been started with that thread pointer. */
void attributes_restore(const attributes_t *attributes);
