/* This directory holds the parts of osc/pt2pt that need no Open MPI header, so that unit tests can
 * run them under the sanitizers without a launcher. Nothing here includes the parent directory.
 *
 * wire.h defines batches and replies. layout describes a datatype in a form that can be sent, and
 * catalog remembers which layouts a target has. epoch knows which calls may follow which, lock is
 * the queue behind MPI_Win_lock, and regions is the memory of a dynamic window. */
#pragma once

#include <stddef.h>
#include <string.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"

/* memcpy, without the call for the lengths of single numbers. */
static inline void pt2pt_copy(void *to, const void *from, size_t length)
{
    if (8 == length) {
        memcpy(to, from, 8);
    } else if (4 == length) {
        memcpy(to, from, 4);
    } else {
        memcpy(to, from, length);
    }
}
