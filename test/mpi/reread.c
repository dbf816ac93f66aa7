/* reread STEP...: the ranks take each step together, on the large file `restart`. A step is a rank,
 * or "a" for all, and a letter. Those before "init" come before MPI_Init, and every rank takes
 * them.
 *
 *   o  opens it for reading          w  opens it for writing
 *   r  prints a word of each of      W  writes over those words
 *      its next two MiB              u  removes it
 *   c  closes it                     p  waits for the file go-STEP, having made at-STEP
 */
#include <fcntl.h>
#include <unistd.h>

#include "test/mpi/check.h"

static int input = -1, output = -1;

static void await_script(int step)
{
    char name[32];

    (void) snprintf(name, sizeof name, "at-%d", step);
    CHECK(0 == close(creat(name, 0600)));
    (void) snprintf(name, sizeof name, "go-%d", step);
    while (0 != access(name, F_OK)) {
        (void) usleep(5000);
    }
}

static void take(char action, int step)
{
    enum { STRIDE = 1 << 20 };
    static char bytes[STRIDE];

    switch (action) {
    case 'o':
        CHECK((input = open("restart", O_RDONLY)) >= 0);
        break;
    case 'r':
        for (int i = 0; i < 2; i++) {
            CHECK(STRIDE == read(input, bytes, STRIDE));
            (void) printf("read %.4s\n", bytes);
        }
        CHECK(0 == fflush(stdout));
        break;
    case 'c':
        CHECK(0 == close(input));
        break;
    case 'w':
        CHECK((output = open("restart", O_WRONLY)) >= 0);
        break;
    case 'W':
        for (off_t i = 0; i < 4; i++) {
            CHECK(4 == pwrite(output, "over", 4, i * STRIDE));
        }
        break;
    case 'u':
        CHECK(0 == unlink("restart"));
        break;
    default:
        await_script(step);
    }
}

int main(int argc, char **argv)
{
    int step = 1;

    for (; 0 != strcmp(argv[step], "init"); step++) {
        take(argv[step][1], step);
    }
    MPI_Init(NULL, NULL);
    while (++step < argc) {
        if ('a' == *argv[step] || '0' + world_rank() == *argv[step]) {
            take(argv[step][1], step);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Sendrecv_replace(&step, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();
    return 0;
}
