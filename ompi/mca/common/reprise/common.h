/* This library is shared by pml/custom, osc/pt2pt and vprotocol/pessimist, which include nothing of
 * each other. They meet at run time through the tables of contract.h, which is the file to read
 * first.
 *
 * The compat files hide what differs between Open MPI 4.1 and 5.0, and no other file tests the
 * version. request.h has the states of a request, packer.h packs scattered data, counter.h
 * publishes MPI_T counters, placement.c describes where a rank runs, and patch.h redirects Open
 * MPI's functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "lib/base/export.h"

/* False if the user's `btl` list leaves out shared memory, which is how people ask for TCP only. */
REPRISE_EXPORT bool reprise_shared_memory_allowed(void);

/* This process's placement (lib/log/placement.h), which the caller frees. */
REPRISE_EXPORT char *reprise_placement_describe(size_t *length);
