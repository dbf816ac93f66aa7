/* The checkpoint that a resume or a replay starts from. */
#pragma once

#include "lib/log/position.h"
#include "ompi/mca/vprotocol/pessimist/pessimist.h"

typedef struct {
    checkpoint_t memory; /* its number is 0 if the run starts from the beginning */
    int origin;          /* the checkpoint that this recording began with, or 0 */
} source_t;

PESSIMIST_HIDDEN extern source_t source;

static inline checkpoint_series_t own_series(checkpoint_part_t part)
{
    return (checkpoint_series_t){pessimist.place.directory, pessimist.place.rank, part};
}
