#pragma once

#include "lib/base/export.h"
#include "lib/log/placement.h"

/* This process's placement, which the caller frees. */
REPRISE_EXPORT char *reprise_placement_describe(size_t *length);
