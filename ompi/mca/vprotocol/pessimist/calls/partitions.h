/* Partitioned communication. Open MPI's own makes calls from inside progress, at moments that
 * cannot be logged. Ours sends the whole buffer as one logged message once its last partition is
 * ready, which is as early as MPI promises any of them. */
#pragma once

void partitions_take_over(void);
