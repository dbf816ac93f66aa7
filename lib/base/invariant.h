/* lib/base holds small helpers that the plugins, the libraries and the command all use. It has only
 * headers, and includes nothing else of Reprise or of Open MPI, so any file may include it.
 *
 * Invariants are checked in a build that was configured with --enable-assertions, as the tests' is.
 * In any other they are compiled, so that they cannot rot, but never evaluated. */
#pragma once

#ifdef REPRISE_ASSERTIONS
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline void reprise_assert(_Bool holds, const char *condition, const char *file, int line)
{
    if (!holds) {
        (void) dprintf(STDERR_FILENO, "reprise: %s:%d: assertion failed: %s\n", file, line,
                       condition);
        abort();
    }
}

#define REPRISE_ASSERT(condition) reprise_assert(condition, #condition, __FILE__, __LINE__)
#else
#define REPRISE_ASSERT(condition) ((void) sizeof(!(condition)))
#endif
