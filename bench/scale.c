/* What grows with the number of ranks on a node. Prints "name ranks value" rows. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { POLLS = 200000, MOST_RANKS = 1024, BLOCK = 1024, SHORT_LAPS = 200, FILLING_LAPS = 600 };

static int rank, ranks;

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double) now.tv_sec + 1e-9 * (double) now.tv_nsec;
}

/* The proportional set size, which splits shared pages among those who map them. */
static double memory_kib(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[128];
    double kib = 0;

    while (NULL != file && NULL != fgets(line, sizeof line, file)) {
        if (0 == strncmp(line, "Pss:", 4)) {
            kib = strtod(line + 4, NULL);
        }
    }
    if (NULL != file) {
        (void) fclose(file);
    }
    return kib;
}

static void print_mean(const char *name, double value)
{
    double sum = 0;
    MPI_Reduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (0 == rank) {
        printf("%s\t%d\t%.1f\n", name, ranks, sum / ranks);
    }
}

/* Every rank sends to every other, and not by a collective's shortcuts. */
static void all_pairs(int laps, int size)
{
    static char out[BLOCK];
    static char in[MOST_RANKS][BLOCK];
    static MPI_Request requests[2 * MOST_RANKS];

    for (int lap = 0; lap < laps; lap++) {
        for (int other = 0; other < ranks; other++) {
            MPI_Irecv(in[other], size, MPI_BYTE, other, 0, MPI_COMM_WORLD, &requests[other]);
            MPI_Isend(out, size, MPI_BYTE, other, 0, MPI_COMM_WORLD, &requests[ranks + other]);
        }
        MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    }
}

/* Rank 0 probes in vain while the others sleep outside MPI. */
static void print_idle_poll(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 != rank) {
        sleep(1);
        return;
    }
    const double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0, found = 0; i < POLLS; i++) {
        MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    printf("idle-poll-ns\t%d\t%.1f\n", ranks,
           1e9 * (seconds_on(CLOCK_THREAD_CPUTIME_ID) - start) / POLLS);
}

int main(int argc, char **argv)
{
    double start = seconds_on(CLOCK_MONOTONIC);
    MPI_Init(&argc, &argv);
    const double start_up = seconds_on(CLOCK_MONOTONIC) - start;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MOST_RANKS) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    print_mean("start-up-ms", 1e3 * start_up);
    print_mean("started-KiB", memory_kib());

    all_pairs(FILLING_LAPS, BLOCK);
    print_mean("all-pairs-KiB", memory_kib());
    MPI_Barrier(MPI_COMM_WORLD);
    start = seconds_on(CLOCK_MONOTONIC);
    all_pairs(SHORT_LAPS, 8);
    print_mean("all-pairs-us", 1e6 * (seconds_on(CLOCK_MONOTONIC) - start) / SHORT_LAPS);

    print_idle_poll();
    return MPI_Finalize();
}
