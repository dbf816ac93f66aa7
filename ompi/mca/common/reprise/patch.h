/* Redirects functions that no table lets a component change, through Open MPI's own patcher. */
#pragma once

#include <stdbool.h>

#include "lib/base/export.h"

typedef void reprise_function_t(void);

/* True also if there is no such function. The original can no longer be called. */
REPRISE_EXPORT bool reprise_patch(const char *name, reprise_function_t *replacement);

/* Called by each component that patched, before it is unloaded. */
REPRISE_EXPORT void reprise_patches_undo(void);
