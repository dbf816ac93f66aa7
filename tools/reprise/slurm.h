/* Stopping a protected job in time for Slurm's limit. */
#pragma once

/* Gives --stop-after its default, in a Slurm job whose log is in `directory`. It may run squeue, so
 * it comes before the environment is set up for the program. */
void slurm_plan_stop(const char *directory);
