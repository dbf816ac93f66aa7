/* flood LINES: enlarges the pipe of its standard output, and prints the numbers below LINES there
 * in one write, as the last thing that it does. */
#include <fcntl.h>
#include <unistd.h>

#include "test/mpi/check.h"

int main(int argc, char **argv)
{
    static char text[1 << 20];
    size_t length = 0;

    MPI_Init(&argc, &argv);
    CHECK(2 == argc && counter("vprotocol_pessimist_snapshots") > 0);
    CHECK(fcntl(STDOUT_FILENO, F_SETPIPE_SZ, (int) sizeof text) > 0);
    for (long line = 0; line < strtol(argv[1], NULL, 10); line++) {
        length += (size_t) snprintf(text + length, sizeof text - length, "%ld\n", line);
        CHECK(length < sizeof text);
    }
    MPI_Finalize();
    _exit((ssize_t) length == write(STDOUT_FILENO, text, length) ? 0 : 1);
}
