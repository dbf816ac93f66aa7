#!/bin/bash
# Carries an MPI program through any number of Slurm's time limits, preemptions and lost nodes:
#
#     sbatch --ntasks 64 --time 4:00:00 requeue.sbatch ./app ARGUMENT...
#
# Shortly before the limit the job is saved and ends with status 75, and this script puts it back in
# the queue. Slurm does that itself after a preemption or the loss of a node. Each time, the job goes
# on from its newest saved checkpoint, so the directory in which it is submitted must be on a file
# system that all nodes share.
#
#SBATCH --requeue
#SBATCH --open-mode=append

# A job keeps its number when it is requeued.
log=reprise-$SLURM_JOB_ID

reprise supervise -d "$log" -- srun --mpi=pmix --kill-on-bad-exit reprise protect -d "$log" "$@"
status=$?

if ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
