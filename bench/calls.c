/* Prints the nanoseconds that small file calls take, and those of a message to the rank itself. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CALLS = 20000, ROUNDS = 15, SIZE = 32 };

static char bytes[SIZE];
static int plain, appended;

static long write_small(void)
{
    return write(plain, bytes, SIZE);
}

static long read_small(void)
{
    return read(plain, bytes, SIZE);
}

static long pwrite_small(void)
{
    return pwrite(plain, bytes, SIZE, 0);
}

static long append_small(void)
{
    return write(appended, bytes, SIZE);
}

static long stat_by_name(void)
{
    return stat("plain", &(struct stat){0});
}

static long send_to_self(void)
{
    return MPI_Sendrecv_replace(bytes, SIZE, MPI_CHAR, 0, 0, 0, 0, MPI_COMM_SELF,
                                MPI_STATUS_IGNORE);
}

/* The best round is the one that the machine disturbed least. */
static void measure(const char *name, long (*call)(void))
{
    double best = 1;

    for (int round = 0; round < ROUNDS; round++) {
        (void) lseek(plain, 0, SEEK_SET);
        const double began = MPI_Wtime();
        for (int i = 0; i < CALLS; i++) {
            if (call() < 0) {
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
        }
        const double each = (MPI_Wtime() - began) / CALLS;
        best = each < best ? each : best;
    }
    printf("%s %.0f\n", name, best * 1e9);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    if (1 == argc) {
        plain = open("plain", O_RDWR | O_CREAT | O_TRUNC, 0600);
        appended = open("appended", O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
        measure("write", write_small);
        measure("read", read_small);
        measure("pwrite", pwrite_small);
        measure("append", append_small);
        measure("stat", stat_by_name);
        measure("message", send_to_self);
    }
    return MPI_Finalize();
}
