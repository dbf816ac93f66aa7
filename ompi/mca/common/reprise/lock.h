/* The lock over pml/custom. The logger takes the same one, and under a logger so does osc/pt2pt:
 * each of the three calls the others, so separate locks could have no order.
 *
 * It is recursive. Unlike a recursive mutex of libc's, it knows its owner by a name that a restart
 * does not change. */
#pragma once

#include <stdbool.h>

#include "lib/base/export.h"

REPRISE_EXPORT void reprise_lock(void);
REPRISE_EXPORT bool reprise_try_lock(void);
REPRISE_EXPORT void reprise_unlock(void);

/* Whether a thread is waiting for it. */
REPRISE_EXPORT bool reprise_lock_is_wanted(void);
