/* Where a reading of the clock goes, before and after the component has loaded. */
#pragma once

#include "lib/preload/preload.h"

/* The value that the caller gets in place of `live`. Only the program's own calls are logged, and
 * only those of the thread that starts MPI. */
uint64_t reading_settle(const void *caller, event_kind_t kind, int detail, uint64_t live);

/* The same for bytes, in place. */
void reading_settle_bytes(const void *caller, event_kind_t kind, char *bytes, size_t length);
