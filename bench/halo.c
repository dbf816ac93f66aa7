/* In each step a rank writes to every page of its 4 MiB, exchanges 1 KiB with both neighbours in a
 * ring, and joins an allreduce. Rank 0 prints the number of each of the first 100 steps, and the
 * millisecond at which it ended. The job then goes on for as long as there is a file `hold`. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { PAGES = 1024, PAGE_WORDS = 1024, EDGE_WORDS = 256, TIMED_STEPS = 100 };

static int field[PAGES][PAGE_WORDS];

static void exchange(int to, int from, int step)
{
    int edge[EDGE_WORDS];

    MPI_Sendrecv(field[0], EDGE_WORDS, MPI_INT, to, 0, edge, EDGE_WORDS, MPI_INT, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (edge[0] != step) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void print_time(int step)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    printf("%d %.3f\n", step, 1e3 * (double) now.tv_sec + 1e-6 * (double) now.tv_nsec);
    (void) fflush(stdout);
}

int main(int argc, char **argv)
{
    int rank = 0;
    int ranks = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int left = (rank + ranks - 1) % ranks;
    const int right = (rank + 1) % ranks;

    for (int step = 1, goes_on = 1; goes_on; step++) {
        for (int page = 0; page < PAGES; page++) {
            field[page][0]++;
        }
        exchange(left, right, step);
        exchange(right, left, step);
        goes_on = 0 == rank && (step < TIMED_STEPS || 0 == access("hold", F_OK));
        MPI_Allreduce(MPI_IN_PLACE, &goes_on, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        if (0 == rank && step <= TIMED_STEPS) {
            print_time(step);
        }
    }
    return MPI_Finalize();
}
