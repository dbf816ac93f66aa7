/* Messages for the user. They go straight to stderr: opal_show_help routes text through the
 * launcher, which can lose it when the job stops right afterwards. */
#pragma once

#include <stddef.h>

#include "lib/base/export.h"

/* Prints "reprise: rank N: " and the text, which names the cause and the fix. */
REPRISE_EXPORT void reprise_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, and ends the job with status 1. */
REPRISE_EXPORT _Noreturn void reprise_fatal(const char *format, ...)
    __attribute__((format(printf, 1, 2)));

static inline _Noreturn void reprise_out_of_memory(void)
{
    reprise_fatal("out of memory. Run fewer ranks on each node, or raise the memory limit.");
}

/* Passes on an allocator's result, or ends the job if it is NULL. For memory that is needed where
 * no caller could be given an error, as when a message arrives. */
static inline void *reprise_must_have(void *memory)
{
    if (NULL == memory) {
        reprise_out_of_memory();
    }
    return memory;
}
