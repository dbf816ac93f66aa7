/* victim HOW STEPS: passes a token round a ring, and misbehaves on rank 1 as HOW says. With 0 steps
 * it goes on until the file `stop` exists. SIGUSR1 makes the file `signalled`. */
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { TROUBLE_STEP = 20, TOKEN_WORDS = 8192, FLOOD_COUNT = 64 };

static const char *how;
static volatile sig_atomic_t signals_caught;

static bool is(const char *name)
{
    return 0 == strcmp(how, name);
}

static void count_signal(int signal)
{
    (void) signal;
    signals_caught++;
    (void) close(creat("signalled", 0600));
}

static void give_up(int signal)
{
    (void) signal;
    exit(EXIT_SUCCESS); // NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp): programs do
}

/* Rank 1 never reaches MPI_Finalize, and the others tire of waiting there. */
static void try_patience(void)
{
    while (1 == world_rank()) {
        (void) pause();
    }
    CHECK(SIG_ERR != signal(SIGALRM, give_up));
    (void) alarm(1);
}

static void make_trouble(void)
{
    if (is("crash")) {
        (void) raise(SIGSEGV);
    } else if (is("stumble") && 0 == counter("vprotocol_pessimist_restarts")) {
        (void) fputs("something is\nwrong\n", stderr);
        abort();
    } else if (is("abort")) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    } else if (is("exit")) {
        exit(9);
    }
}

static void pass_token(int step)
{
    static int token[TOKEN_WORDS];
    const int rank = world_rank();
    const int size = world_size();
    /* The pid is one thing that a restart changes. */
    const int tag = is("wayward") && 1 == rank ? (int) syscall(SYS_gettid) : 0;

    token[0] = step;
    token[1] = is("fickle") && 1 == rank ? (int) syscall(SYS_gettid) : 0;
    MPI_Sendrecv_replace(token, TOKEN_WORDS, MPI_INT, (rank + 1) % size, tag,
                         (rank + size - 1) % size, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(step == token[0]);
}

/* Rank 0 runs far ahead of rank 1, so it has new messages waiting while it resends old ones. */
static void flood(int step)
{
    int numbers[FLOOD_COUNT];
    MPI_Request requests[FLOOD_COUNT];

    for (int i = 0; i < FLOOD_COUNT; i++) {
        numbers[i] = step * FLOOD_COUNT + i;
        if (0 == world_rank()) {
            MPI_Isend(&numbers[i], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(&numbers[i], 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(FLOOD_COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < FLOOD_COUNT; i++) {
        CHECK(step * FLOOD_COUNT + i == numbers[i]);
    }
}

static bool is_told_to_stop(void)
{
    int stop = 0 == world_rank() && 0 == access("stop", F_OK);
    (void) usleep(1000);
    MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return stop;
}

int main(int argc, char **argv)
{
    CHECK(3 == argc && SIG_ERR != signal(SIGUSR1, count_signal));
    how = argv[1];
    MPI_Init(&argc, &argv);

    const long steps = strtol(argv[2], NULL, 10);
    for (int step = 0; 0 == steps ? !is_told_to_stop() : step < steps; step++) {
        if (TROUBLE_STEP == step && 1 == world_rank()) {
            make_trouble();
        }
        if (is("stumble") && 1 == world_rank()) {
            (void) fprintf(stderr, "took step %d\n", step);
        }
        if (0 != steps) {
            (is("flood") ? flood : pass_token)(step);
        }
    }
    (void) printf("rank %d: %llu restarts, %llu snapshots, %d signals\n", world_rank(),
                  counter("vprotocol_pessimist_restarts"), counter("vprotocol_pessimist_snapshots"),
                  (int) signals_caught);
    if (is("late")) {
        try_patience();
    }
    MPI_Finalize();
    return is("status") ? 5 : 0;
}
