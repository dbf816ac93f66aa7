/* A large message arrives while its sender is outside MPI, even if the sender was waiting for
 * something else at the moment of the match. Exits with 77 if the kernel allows no single copy. */
#include <sys/uio.h>
#include <unistd.h>

#include "test/mpi/p2p.h"

enum { LENGTH = 8 << 20, TAG_LARGE = 1, TAG_MATCHED, SKIPPED = 77 };

typedef enum { IN_RECV, IN_WAITALL, IN_TEST, WAYS } way_t;

static bool kernel_allows_single_copy(void)
{
    struct {
        pid_t pid;
        char *address;
    } sender = {getpid(), (char *) &sender};
    char byte = 0;

    MPI_Bcast(&sender, sizeof sender, MPI_BYTE, 0, MPI_COMM_WORLD);
    int allows = 1 == process_vm_readv(sender.pid, &(struct iovec){&byte, 1}, 1,
                                       &(struct iovec){sender.address, 1}, 1, 0);
    MPI_Allreduce(MPI_IN_PLACE, &allows, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return allows;
}

static void send_and_leave(way_t way)
{
    unsigned char *out = new_pattern((int) way, LENGTH);
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Request matched = MPI_REQUEST_NULL;

    MPI_Isend(out, LENGTH, MPI_BYTE, 1, TAG_LARGE, MPI_COMM_WORLD, &send);
    if (IN_RECV == way) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_MATCHED, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(NULL, 0, MPI_BYTE, 1, TAG_MATCHED, MPI_COMM_WORLD, &matched);
        for (int done = IN_TEST != way; !done;) {
            MPI_Test(&matched, &done, MPI_STATUS_IGNORE);
        }
        MPI_Waitall(1, &matched, MPI_STATUSES_IGNORE);
    }
    while (0 != unlink("received")) {
        usleep(1000);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
}

static void receive(way_t way)
{
    unsigned char *in = new_guarded(LENGTH);
    MPI_Request request = MPI_REQUEST_NULL;

    MPI_Probe(0, TAG_LARGE, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, LENGTH, MPI_BYTE, 0, TAG_LARGE, MPI_COMM_WORLD, &request);
    MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_MATCHED, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, (int) way, LENGTH));
    CHECK(way + 1 == counter("pml_custom_single_copies"));
    FILE *file = fopen("received", "w");
    CHECK(NULL != file && 0 == fclose(file));
    free(in);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    if (!kernel_allows_single_copy()) {
        MPI_Finalize();
        return SKIPPED;
    }
    for (way_t way = IN_RECV; way < WAYS; way++) {
        (0 == world_rank() ? send_and_leave : receive)(way);
    }
    return finalize_having_used_our_pml();
}
