/* Heat spreads along a ring, with a persistent halo exchange: the four requests are set up once,
 * and each step only starts them.
 *
 *     mpicc -O2 halo.c -o halo
 *     mpirun -n 4 reprise run ./halo
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 16, STEPS = 1000, TAG_LEFTWARD = 1, TAG_RIGHTWARD = 2 };

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int left = (rank + size - 1) % size;
    const int right = (rank + 1) % size;

    /* The first and last cells mirror the neighbours' edges. All heat starts in one cell. */
    double heat[CELLS + 2] = {[1] = 0 == rank ? 1000 : 0};
    MPI_Request halo[4];
    MPI_Status statuses[4];
    MPI_Recv_init(&heat[0], 1, MPI_DOUBLE, left, TAG_RIGHTWARD, MPI_COMM_WORLD, &halo[0]);
    MPI_Recv_init(&heat[CELLS + 1], 1, MPI_DOUBLE, right, TAG_LEFTWARD, MPI_COMM_WORLD, &halo[1]);
    MPI_Send_init(&heat[1], 1, MPI_DOUBLE, left, TAG_LEFTWARD, MPI_COMM_WORLD, &halo[2]);
    MPI_Send_init(&heat[CELLS], 1, MPI_DOUBLE, right, TAG_RIGHTWARD, MPI_COMM_WORLD, &halo[3]);

    for (int step = 0; step < STEPS; step++) {
        MPI_Startall(4, halo);
        MPI_Waitall(4, halo, statuses);
        double next[CELLS];
        for (int cell = 1; cell <= CELLS; cell++) {
            next[cell - 1] = (heat[cell - 1] + 2 * heat[cell] + heat[cell + 1]) / 4;
        }
        memcpy(&heat[1], next, sizeof next);
    }
    for (int i = 0; i < 4; i++) {
        MPI_Request_free(&halo[i]);
    }

    double mine = 0;
    double total = 0;
    for (int cell = 1; cell <= CELLS; cell++) {
        mine += heat[cell];
    }
    MPI_Reduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (0 == rank) {
        printf("total heat %.3f, of which %.3f is where it started\n", total, heat[1]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
