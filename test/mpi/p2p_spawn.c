/* Talks to a spawned job, first through the parent communicator and then through a port. */
#include "test/mpi/p2p.h"

static void swap_with_all(MPI_Comm inter, int stamp)
{
    int remote_size = 0;
    MPI_Comm_remote_size(inter, &remote_size);
    for (int size = 1; size < 2000000; size *= 100) {
        for (int remote = 0; remote < remote_size; remote++) {
            unsigned char *bytes = new_pattern(stamp + world_rank(), size);
            MPI_Sendrecv_replace(bytes, size, MPI_BYTE, remote, 0, remote, 0, inter,
                                 MPI_STATUS_IGNORE);
            CHECK(has_pattern(bytes, stamp + remote, size));
            free(bytes);
        }
    }
}

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm family = MPI_COMM_NULL;
    MPI_Comm connected = MPI_COMM_NULL;

    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&family);
    if (MPI_COMM_NULL == family) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &family,
                       MPI_ERRCODES_IGNORE);
        if (0 == world_rank()) {
            MPI_Open_port(MPI_INFO_NULL, port);
            MPI_Send(port, sizeof port, MPI_CHAR, 0, 1, family);
        }
        swap_with_all(family, 10);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &connected);
    } else {
        if (0 == world_rank()) {
            MPI_Recv(port, sizeof port, MPI_CHAR, 0, 1, family, MPI_STATUS_IGNORE);
        }
        swap_with_all(family, 10);
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &connected);
    }
    swap_with_all(connected, 20);
    MPI_Comm_disconnect(&connected);
    MPI_Comm_disconnect(&family);
    return finalize_having_used_our_pml();
}
