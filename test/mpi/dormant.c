/* dormant SCENE: the ranks stay outside MPI until the file `go` exists, so a restart before then
 * leaves their pairs dormant. The scenes are:
 *
 *   untidy   MPI_Finalize finds two files open and a window not freed.
 *   send     Rank 0 sends a long message, and waits outside MPI until rank 1 has it. That one
 *            receives once the file `post` exists.
 *   append   Until `go`, rank 0 makes appends so long that each needs a helper process. */
#include <fcntl.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { WORDS = 1 << 20 };

static int words[WORDS];

static void say(const char *line)
{
    CHECK(puts(line) >= 0 && 0 == fflush(stdout));
}

static void await_file(const char *name)
{
    while (0 != access(name, F_OK)) {
        (void) usleep(5000);
    }
}

static void leave_handles(void)
{
    const int rank = world_rank();
    const char digit = (char) ('0' + rank);
    MPI_File file = MPI_FILE_NULL;
    MPI_File scratch = MPI_FILE_NULL;
    MPI_Win window = MPI_WIN_NULL;

    CHECK(MPI_SUCCESS == MPI_File_open(MPI_COMM_WORLD, "digits", MPI_MODE_CREATE | MPI_MODE_WRONLY,
                                       MPI_INFO_NULL, &file));
    CHECK(MPI_SUCCESS == MPI_File_open(MPI_COMM_WORLD, "scratch",
                                       MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE,
                                       MPI_INFO_NULL, &scratch));
    MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    say("ready");
    await_file("go");
    CHECK(MPI_SUCCESS == MPI_File_write_at(file, rank, &digit, 1, MPI_CHAR, MPI_STATUS_IGNORE));
}

static void send_late(void)
{
    say("ready");
    if (0 == world_rank()) {
        await_file("go");
        words[WORDS - 1] = WORDS;
        MPI_Send(words, WORDS, MPI_INT, 1, 0, MPI_COMM_WORLD);
        say("sent");
        await_file("received");
    } else {
        await_file("post");
        MPI_Recv(words, WORDS, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(WORDS == words[WORDS - 1] && 0 == close(creat("received", 0600)));
    }
}

static void append(void)
{
    say("ready");
    if (0 == world_rank()) {
        const int file = open("appended", O_WRONLY | O_CREAT | O_APPEND, 0600);
        while (0 != access("go", F_OK)) {
            CHECK(sizeof words == write(file, words, sizeof words) && 0 == ftruncate(file, 0));
        }
        CHECK(5 == write(file, "last\n", 5) && 0 == close(file));
    }
    await_file("go");
}

int main(int argc, char **argv)
{
    CHECK(2 == argc);
    MPI_Init(&argc, &argv);
    if (0 == strcmp(argv[1], "untidy")) {
        leave_handles();
    } else if (0 == strcmp(argv[1], "send")) {
        send_late();
    } else {
        append();
    }
    (void) printf("%llu restarts\n", counter("vprotocol_pessimist_restarts"));
    MPI_Finalize();
    return 0;
}
