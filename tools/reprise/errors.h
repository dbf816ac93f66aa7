/* Messages for the user. Each names the cause and the fix. */
#pragma once

#include <stddef.h>

/* Prints "reprise: " and the text on stderr. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, and exits with status 1. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Passes on an allocator's result, or dies if it is NULL. */
static inline void *must_have(void *memory)
{
    if (NULL == memory) {
        die("out of memory. Raise the memory limit, or use a machine that has more.");
    }
    return memory;
}
