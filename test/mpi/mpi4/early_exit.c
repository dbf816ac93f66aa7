/* MPI_Session_finalize waits for nobody, so rank 3 is gone before rank 0 takes its messages. The
 * two have not met before, and the messages are enough for rank 0 to owe credit. */
#include <signal.h>
#include <unistd.h>

#include "test/mpi/p2p.h"

enum { SENDER = 3, MESSAGES = 450, LENGTH = 8 };

static void wait_for_exit(pid_t pid)
{
    while (0 == kill(pid, 0)) {
        usleep(10000);
    }
}

int main(void)
{
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    int rank = 0;
    int pid = getpid();

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "world", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);

    if (SENDER == rank) {
        MPI_Send(&pid, 1, MPI_INT, 0, MESSAGES, comm);
    } else if (0 == rank) {
        MPI_Recv(&pid, 1, MPI_INT, SENDER, MESSAGES, comm, MPI_STATUS_IGNORE);
        wait_for_exit(pid);
    }
    for (int i = 0; i < MESSAGES; i++) {
        unsigned char *bytes = SENDER == rank ? new_pattern(i, LENGTH) : new_guarded(LENGTH);
        if (SENDER == rank) {
            MPI_Send(bytes, LENGTH, MPI_BYTE, 0, i, comm);
        } else if (0 == rank) {
            MPI_Recv(bytes, LENGTH, MPI_BYTE, SENDER, i, comm, MPI_STATUS_IGNORE);
            CHECK(has_pattern(bytes, i, LENGTH));
        }
        free(bytes);
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    return 0;
}
