/* ballast MIB SECONDS: each rank holds that much memory, and writes to every page again and again.
 */
#include <mpi.h>
#include <stdlib.h>

enum { PAGE = 4096, PAGES_PER_BARRIER = 16384 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    const size_t pages = 3 == argc ? (strtoul(argv[1], NULL, 10) << 20) / PAGE : 0;
    volatile char *memory = 0 == pages ? NULL : malloc(pages * PAGE);
    if (NULL == memory) {
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    const double end = MPI_Wtime() + strtod(argv[2], NULL);
    for (int step = 1, goes_on = 1; goes_on; step++) {
        goes_on = MPI_Wtime() < end;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
        for (size_t page = 0; page < pages; page++) {
            memory[page * PAGE] = (char) step;
            if (0 == page % PAGES_PER_BARRIER) {
                MPI_Barrier(MPI_COMM_WORLD);
            }
        }
    }
    free((void *) memory);
    return MPI_Finalize();
}
