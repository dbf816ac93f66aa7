/* Checkpoints on disk, from which `reprise resume` restarts a job that was lost as a whole.
 *
 *     reprise_protect(0, &step, sizeof step);
 *     reprise_protect(1, grid, cells * sizeof *grid);
 *     reprise_restore();
 *     for (; step < steps; step++) {
 *         if (step % 100 == 0)
 *             reprise_checkpoint();
 *         ...
 *     }
 *
 * Build with `pkg-config --cflags --libs reprise`. Unless the program runs under `reprise record`,
 * `protect`, `resume` or `replay`, the calls do nothing and return 0. A call that returns -1 has
 * said why on stderr. Only one thread may make these calls at a time. */
#ifndef REPRISE_H
#define REPRISE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes `size` bytes at `address` part of this rank's checkpoints, under an `id` of 0 or more. It
 * replaces what had that id before, and a size of 0 just removes that. Returns 0 or -1. */
int reprise_protect(int id, void *address, size_t size);

/* Saves what every rank protects. All ranks of MPI_COMM_WORLD call it together, when every message
 * that was sent has been received. Returns the checkpoint's number, counted from 1, once it is on
 * disk on all ranks; or -1 on all ranks, and then the earlier checkpoints remain. */
int reprise_checkpoint(void);

/* Fills the protected memory from the checkpoint that this run starts from, and returns its number;
 * or 0 if the run starts from the beginning. All ranks call it together and once, after MPI_Init
 * and before the first checkpoint. It ends the job if the ids or sizes differ from those saved. */
int reprise_restore(void);

/* How many bytes reprise_restore will put into `id`, or 0. For memory whose size changes. */
size_t reprise_saved_size(int id);

#ifdef __cplusplus
}
#endif

#endif
