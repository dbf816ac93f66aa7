/* bench SUITE [PATTERN...]: prints "pattern size nanoseconds" for each point, on two ranks. */
#include "bench/bench.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/turns.h"

enum { CACHE_LINE = 64, PAGE = 4096, ROUNDS = 3 };

static const double shortest_round = 0.004;
/* A round this long is not disturbed by noise, and is not repeated. */
static const double long_round = 0.3;

static const struct {
    const char *name;
    const pattern_t *patterns;
} suites[] = {
    {"logging", logging_patterns},   {"sizes", size_patterns},
    {"threads", thread_patterns},    {"small", small_patterns},
    {"matching", matching_patterns}, {"one-sided", one_sided_patterns},
};

int rank, peer;
unsigned char *outgoing, *incoming;
MPI_Win window;

static void give_up(const char *reason)
{
    (void) fprintf(stderr, "bench: %s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

void check_equal(int64_t found, int64_t expected)
{
    if (found != expected) {
        give_up("wrong data arrived");
    }
}

void stamp_lines(unsigned char *buffer, long size, long lap)
{
    for (long i = 0; i < size; i += CACHE_LINE) {
        buffer[i] = (unsigned char) lap;
    }
}

void check_lines(const unsigned char *buffer, long size, long lap)
{
    unsigned wrong = 0;
    for (long i = 0; i < size; i += CACHE_LINE) {
        wrong |= buffer[i] ^ (unsigned char) lap;
    }
    check_equal(wrong, 0);
}

/* The slower rank's seconds. */
static double time_round(const pattern_t *pattern, long laps, long size, long *operations)
{
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    *operations = pattern->run(laps, size);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *) a > *(const double *) b) -
           (*(const double *) a < *(const double *) b);
}

static double nanoseconds_each(const pattern_t *pattern, long size)
{
    double seconds[ROUNDS];
    long operations = 0;
    long laps = 1;

    const double warm_up = time_round(pattern, laps, size, &operations);
    if (warm_up > 4 * long_round) {
        return 1e9 * warm_up / (double) operations;
    }
    while ((seconds[0] = time_round(pattern, laps, size, &operations)) < shortest_round) {
        laps *= 2;
    }
    for (int i = 0; i < ROUNDS; i++) {
        seconds[i] =
            seconds[0] > long_round ? seconds[0] : time_round(pattern, laps, size, &operations);
    }
    qsort(seconds, ROUNDS, sizeof *seconds, by_value);
    return 1e9 * seconds[ROUNDS / 2] / (double) operations;
}

static void take_turn(void)
{
    if (!turn_take()) {
        give_up("$TURN names no FIFO");
    }
}

static void pass_turn(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (!turn_pass()) {
        give_up("$NEXT_TURN names no FIFO");
    }
}

/* No job gets past this while another is still before it. */
static void meet_other_jobs(void)
{
    take_turn();
    pass_turn();
}

static long number_in(const char *variable, long otherwise)
{
    const char *text = getenv(variable);
    return NULL == text ? otherwise : strtol(text, NULL, 10);
}

static void sweep(const pattern_t *pattern)
{
    for (long size = pattern->first; size <= pattern->last;
         size = 0 == size ? 1 : size * pattern->factor) {
        if (size < number_in("LEAST", 0) || size > number_in("MOST", LONG_MAX)) {
            continue;
        }
        take_turn();
        const double nanoseconds = nanoseconds_each(pattern, size);
        pass_turn();
        if (0 == rank) {
            printf("%s\t%ld\t%.1f\n", pattern->name, size, nanoseconds);
        }
    }
}

static const pattern_t *suite_named(const char *name)
{
    for (size_t i = 0; i < sizeof suites / sizeof *suites; i++) {
        if (0 == strcmp(suites[i].name, name)) {
            return suites[i].patterns;
        }
    }
    return NULL;
}

/* An empty list stands for every name. */
static bool is_among(const char *name, char **names)
{
    bool found = NULL == *names;
    for (; NULL != *names; names++) {
        found |= 0 == strcmp(name, *names);
    }
    return found;
}

static unsigned char *new_buffer(void)
{
    /* A strided message spans twice its size. */
    const size_t size = 2 * (size_t) LARGEST_MESSAGE;
    unsigned char *buffer = aligned_alloc(PAGE, size);
    if (NULL == buffer) {
        give_up("out of memory");
    }
    return buffer;
}

int main(int argc, char **argv)
{
    const pattern_t *patterns = argc > 1 ? suite_named(argv[1]) : NULL;
    const int level = thread_patterns == patterns ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided = MPI_THREAD_SINGLE;
    int ranks = 0;

    MPI_Init_thread(&argc, &argv, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (2 != ranks || NULL == patterns || provided < level) {
        give_up("run two ranks, and name a suite: sizes, threads, small, matching, one-sided or "
                "logging");
    }
    peer = 1 - rank;
    outgoing = new_buffer();
    incoming = new_buffer();
    if (one_sided_patterns == patterns) {
        MPI_Win_create(incoming, 1 << 20, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }

    meet_other_jobs();
    for (const pattern_t *pattern = patterns; NULL != pattern->name; pattern++) {
        if (is_among(pattern->name, argv + 2)) {
            sweep(pattern);
        }
    }
    meet_other_jobs();
    if (one_sided_patterns == patterns) {
        MPI_Win_free(&window);
    }
    return MPI_Finalize();
}
