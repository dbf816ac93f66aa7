/* gpu_buffers CALL: rank 0 gives that call the mock GPU's memory, which must end the job. */
#include "test/mpi/check.h"
#include "test/mpi/mpi4/gpu.h"

static const char *chosen;

static int *buffer_for(const char *call)
{
    static int host[2];
    return 0 == world_rank() && 0 == strcmp(call, chosen) ? (int *) GPU_START : host;
}

static void send_messages(int peer)
{
    static char space[MPI_BSEND_OVERHEAD + sizeof(int)];
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message = MPI_MESSAGE_NULL;

    MPI_Send(buffer_for("send"), 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(buffer_for("recv"), 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    MPI_Buffer_attach(space, sizeof space);
    MPI_Bsend(buffer_for("bsend"), 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    MPI_Irecv(buffer_for("irecv"), 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Send_init(buffer_for("send_init"), 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    MPI_Mprobe(peer, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(buffer_for("mrecv"), 1, MPI_INT, &message, MPI_STATUS_IGNORE);
}

static void use_windows(int peer)
{
    MPI_Win window = MPI_WIN_NULL;

    MPI_Win_create(buffer_for("create"), sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(buffer_for("put") + 1, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Get(buffer_for("get") + 1, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    int result = 0;
    MPI_Compare_and_swap(&peer, buffer_for("compare") + 1, &result, MPI_INT, peer, 0, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, buffer_for("attach"), sizeof(int));
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    CHECK(2 == argc && 2 == world_size());
    chosen = argv[1];
    send_messages(1 - world_rank());
    use_windows(1 - world_rank());
    CHECK(counter("pml_custom_messages_sent") > 0 && counter("osc_pt2pt_operations") > 0);
    MPI_Finalize();
    return 0;
}
