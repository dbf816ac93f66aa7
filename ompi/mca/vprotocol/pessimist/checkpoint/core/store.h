/* One rank's checkpoints, each a file DIRECTORY/rank-R/checkpoint-N. It gets that name only once it
 * is whole and synced. docs/checkpoints.md specifies the format. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/checkpoint/service.h"
#include "ompi/mca/vprotocol/pessimist/core/file.h"
#include "ompi/mca/vprotocol/pessimist/core/format.h"

/* The region in which the logger says where its streams stood. */
enum { CHECKPOINT_POSITION_ID = -1 };

typedef struct {
    log_place_t place; /* its job is that of the log which the position is in */
    int size;          /* of MPI_COMM_WORLD */
    int number;
    regions_t regions; /* when read, they point into the file */
    log_mapping_t file;
} checkpoint_t;

/* Returns 0, or an errno value and leaves nothing behind. */
int checkpoint_write(const checkpoint_t *checkpoint);

/* Verifies all of it. `checkpoint` keeps the `directory` pointer. */
bool checkpoint_read(checkpoint_t *checkpoint, const char *directory, int rank, int number,
                     log_error_t *error);
void checkpoint_close(checkpoint_t *checkpoint);

/* NULL if there is none with that id. */
const region_t *checkpoint_region(const checkpoint_t *checkpoint, int id);

/* The highest number below `limit` that has a file, sound or not; or 0. */
int checkpoint_before(const char *directory, int rank, int limit);

void checkpoint_delete(const char *directory, int rank, int number);
