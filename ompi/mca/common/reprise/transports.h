#pragma once

#include <stdbool.h>

#include "lib/base/export.h"

/* False if the user's `btl` list leaves out shared memory, which is how people ask for TCP only. */
REPRISE_EXPORT bool reprise_shared_memory_allowed(void);
