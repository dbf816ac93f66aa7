/* A session outlives MPI_Finalize. Until then the ranks talk in pairs. Afterwards each talks to
 * all, and they leave a file open. With an argument, the session is never finalized, and rank 1
 * exits only once a file of that name exists. With a second, only rank 0 finalizes it. Needs an
 * even number of ranks. */
#include <unistd.h>

#include "test/mpi/check.h"

enum { ROUNDS = 40 };

static void exchange(MPI_Comm comm, int rank, int to, int from, int round)
{
    const int out[] = {rank, round};
    int in[2] = {0};

    MPI_Sendrecv(out, 2, MPI_INT, to, 0, in, 2, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
    CHECK(from == in[0] && round == in[1]);
}

int main(int argc, char **argv)
{
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_File file = MPI_FILE_NULL;

    MPI_Init(&argc, &argv);
    const int rank = world_rank();
    const int size = world_size();
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "late", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    for (int round = 0; round < ROUNDS; round++) {
        exchange(MPI_COMM_WORLD, rank, rank ^ 1, rank ^ 1, round);
    }
    CHECK(!is_logged() || counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();

    for (int round = 0; round < ROUNDS; round++) {
        exchange(comm, rank, (rank + round) % size, (rank + round * (size - 1)) % size, round);
    }
    CHECK(MPI_SUCCESS ==
          MPI_File_open(comm, "ranks", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    MPI_File_write_at(file, rank, &(char){(char) ('0' + rank)}, 1, MPI_CHAR, MPI_STATUS_IGNORE);
    (void) printf("rank %d is done\n", rank);
    if (1 == argc || (3 == argc && 0 == rank)) {
        return MPI_Session_finalize(&session);
    }
    CHECK(0 == fflush(stdout));
    while (1 == rank && 0 != access(argv[1], F_OK)) {
        usleep(10000);
    }
    return EXIT_SUCCESS;
}
