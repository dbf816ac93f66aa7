/* What the kernel knows of a process with one thread, and a fork inherits. It is no part of the
 * format: the code that reads it is in the same image. */
#pragma once

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "lib/image/machine.h"
#include "lib/process/attributes.h"

enum { STATE_LIMITS = 2 };

typedef struct {
    struct prctl_mm_map layout;
    __u64 auxiliary[128];
    uint64_t actions[NSIG][4]; /* each the kernel's struct sigaction */
    uint64_t blocked;
    stack_t signal_stack;
    attributes_t thread;
    struct rlimit limits[STATE_LIMITS];
    long personality, umask, avoids_huge_pages;
    image_machine_state_t machine;
} image_state_t;

bool image_state_save(image_state_t *state, image_error_t *error);
/* Ends the process if the kernel refuses something that it cannot do without. */
void image_state_restore(const image_state_t *state);

/* The kernel writes to addresses that a thread has given it, such as that of its restartable
 * sequences. Adds the steps that make it forget the calling thread's, and returns the next. */
image_step_t *image_state_forget(image_step_t *step);
enum { STATE_FORGET_STEPS = 4 };
