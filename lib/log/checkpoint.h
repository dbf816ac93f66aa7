/* One rank's checkpoints, as files in its directory of the recording. A file gets its name only
 * once it is whole. docs/checkpoints.md specifies the format. */
#pragma once

#include "lib/base/regions.h"
#include "lib/log/file.h"
#include "lib/log/ownership.h"

typedef enum {
    CHECKPOINT_MEMORY,  /* what the program protects; synced */
    CHECKPOINT_POSITION /* where the log stood; no more durable than the log */
} checkpoint_part_t;

/* The files of one part, which differ by number. */
typedef struct {
    const char *directory; /* of the whole recording */
    int rank;
    checkpoint_part_t part;
} checkpoint_series_t;

typedef struct {
    uint64_t job; /* that wrote it */
    int size;     /* of MPI_COMM_WORLD */
    int number;
    regions_t regions; /* when read, they point into the file */
    log_mapping_t file;
} checkpoint_t;

/* The caller frees it. */
char *checkpoint_path(checkpoint_series_t series, int number);

/* Returns 0, or an errno value and leaves nothing behind. EEXIST means that a user's file has the
 * name. */
int checkpoint_write(checkpoint_series_t series, const checkpoint_t *checkpoint);

/* Verifies all of it. */
bool checkpoint_read(checkpoint_series_t series, int number, checkpoint_t *checkpoint,
                     log_error_t *error);
void checkpoint_close(checkpoint_t *checkpoint);

/* NULL if there is none with that id. */
const region_t *checkpoint_region(const checkpoint_t *checkpoint, int id);

/* Whether both are sound, and have the same regions with the same bytes. */
bool checkpoints_are_equal(checkpoint_series_t series, int number, int other_number);

/* The highest number below `limit` that has a file, sound or not; or 0. */
int checkpoint_before(checkpoint_series_t series, int limit);
int checkpoint_newest(checkpoint_series_t series);

/* Leaves a user's file of that name alone. */
void checkpoint_delete(checkpoint_series_t series, int number);

/* Deletes the memory of the later ones for good, so that no resume takes one that the job's files
 * have gone back behind. */
void checkpoint_delete_after(const char *directory, int rank, int number);
