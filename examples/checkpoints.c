/* A computation that can be resumed after its whole job was lost. Run without Reprise, it takes no
 * checkpoints and gives the same answer.
 *
 *     mpicc -O2 checkpoints.c -o checkpoints $(pkg-config --cflags --libs reprise)
 *     mpirun -n 4 reprise record -d log ./checkpoints
 *     mpirun -n 4 reprise resume -d log ./checkpoints
 */
#include <mpi.h>
#include <reprise.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 1000, STEPS_BETWEEN_CHECKPOINTS = 400, MODULUS = 1000003 };

int main(int argc, char **argv)
{
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    /* All that the loop needs to go on from its top. */
    int step = 0;
    long value = rank + 1;
    reprise_protect(0, &step, sizeof step);
    reprise_protect(1, &value, sizeof value);
    if (reprise_restore() > 0 && 0 == rank) {
        printf("going on from step %d\n", step);
    }

    while (step < STEPS) {
        long sum = 0;
        MPI_Allreduce(&value, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        value = (value * value + sum) % MODULUS;
        if (0 == ++step % STEPS_BETWEEN_CHECKPOINTS) {
            reprise_checkpoint();
        }
    }

    if (0 == rank) {
        printf("value %ld after %d steps\n", value, step);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
