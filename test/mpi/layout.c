/* Prints what a rank makes of its job, through the calls in which that steers Open MPI's messages.
 * A rank that is replayed alone must print the same.
 *
 * With the argument "pause", it then waits for a signal if the file ./pause exists. With "abort",
 * the last rank calls MPI_Abort. */
#include <unistd.h>

#include "test/mpi/check.h"

static int sum_of_ranks(MPI_Comm comm)
{
    int sum = world_rank();
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_free(&comm);
    return sum;
}

static int sum_over_neighbours(int kind)
{
    MPI_Comm near = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, kind, 0, MPI_INFO_NULL, &near);
    return MPI_COMM_NULL == near ? -1 : sum_of_ranks(near);
}

/* The leaders tell each other the names of their processes. */
static int sum_over_merged_halves(void)
{
    const int side = world_rank() % 2;
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm both = MPI_COMM_NULL;
    MPI_Comm merged = MPI_COMM_NULL;
    int comparison = MPI_UNEQUAL;

    MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &both);
    MPI_Intercomm_merge(both, side, &merged);
    MPI_Comm_compare(merged, MPI_COMM_WORLD, &comparison);
    CHECK(MPI_UNEQUAL != comparison);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
    return sum_of_ranks(merged);
}

/* Reordering asks for every rank's node. Across hosts, Open MPI 4.1 fails at it. */
static int sum_over_ring(bool reorders)
{
    const int rank = world_rank();
    const int next = (rank + 1) % world_size();
    const int one = 1;
    MPI_Comm ring = MPI_COMM_NULL;

    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, reorders,
                          &ring);
    return sum_of_ranks(ring);
}

static int attribute(int key)
{
    int *value = NULL;
    int is_set = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, (void *) &value, &is_set);
    return is_set ? *value : -1;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    const char *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");

    MPI_Init(&argc, &argv);
    const int node = sum_over_neighbours(MPI_COMM_TYPE_SHARED);
    const int core = sum_over_neighbours(OMPI_COMM_TYPE_CORE);
    const int merged = sum_over_merged_halves();
    const int ring = sum_over_ring(node == merged);
    printf("rank %d of %d: node %d, core %d, merged %d, ring %d, local rank %s, app %d, universe "
           "%d\n",
           world_rank(), world_size(), node, core, merged, ring,
           NULL != local_rank ? local_rank : "unknown", attribute(MPI_APPNUM),
           attribute(MPI_UNIVERSE_SIZE));
    CHECK(0 == fflush(stdout));

    while (0 == strcmp(mode, "pause") && 0 == access("pause", F_OK)) {
        usleep(10000);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == strcmp(mode, "abort") && world_rank() == world_size() - 1) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
