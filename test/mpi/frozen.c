/* The program behind the recordings in test/fixtures. They hold its calls, so those must never
 * change. Each step's result depends on races and clocks, and a run prints another's lines only if
 * it replays them.
 *
 * It reads the file `input`, and writes each line that it prints to the file `results-RANK` too.
 * With the argument `lost`, all ranks exit without MPI_Finalize some steps after a checkpoint. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "include/reprise.h"
#include "test/mpi/check.h"

enum { RANKS = 3, STEPS = 10, STEPS_PER_CHECKPOINT = 4, LAST_STEP_IF_LOST = 6 };
enum { TAG_RACE, TAG_PROBED, TAG_LONG, TAG_NEVER_SENT };
enum { CELL_TICKET, CELL_SWAP, CELL_SUM, CELL_PUT, CELLS };
enum { LONG_WORDS = 10000 };

static struct {
    int64_t step;
    uint64_t hash;
    uint64_t cells[CELLS];
} state;

static int rank, left, right;
static MPI_Win window;

/* This does not use test/random.h, which is free to change. */
static void mix(uint64_t value)
{
    state.hash = (state.hash ^ value) * UINT64_C(0x100000001b3);
    state.hash ^= state.hash >> 29;
}

static void read_input(void)
{
    unsigned char byte = 0;
    const int input = open("input", O_RDONLY | O_CLOEXEC);
    CHECK(input >= 0 && 1 == pread(input, &byte, 1, state.step) && 0 == close(input));
    mix(byte);
}

static void read_clocks(void)
{
    struct timespec monotonic;
    struct timeval day;
    uint64_t drawn = 0;

    CHECK(0 == clock_gettime(CLOCK_MONOTONIC, &monotonic) && 0 == gettimeofday(&day, NULL));
    CHECK(sizeof drawn == getrandom(&drawn, sizeof drawn, 0));
    mix((uint64_t) monotonic.tv_nsec);
    mix((uint64_t) day.tv_usec);
    mix(drawn);
    mix((uint64_t) time(NULL));
    mix((uint64_t) (MPI_Wtime() * 1e9));
}

static void race(MPI_Comm comm)
{
    const uint64_t sent = state.hash;
    uint64_t received[RANKS];
    MPI_Request sends[RANKS];
    MPI_Request receives[RANKS];
    int index = 0;

    for (int peer = 0; peer < RANKS; peer++) {
        MPI_Irecv(&received[peer], 1, MPI_UINT64_T, MPI_ANY_SOURCE, TAG_RACE, comm,
                  &receives[peer]);
        MPI_Isend(&sent, 1, MPI_UINT64_T, peer, TAG_RACE, comm, &sends[peer]);
    }
    MPI_Waitany(RANKS, receives, &index, MPI_STATUS_IGNORE);
    mix((uint64_t) index);
    for (int is_done = 0; !is_done; mix(1)) {
        MPI_Testall(RANKS, receives, &is_done, MPI_STATUSES_IGNORE);
    }
    MPI_Waitall(RANKS, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < RANKS; i++) {
        mix(received[i]);
    }
}

static void probe_and_cancel(void)
{
    const uint64_t sent = state.hash;
    uint64_t received = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;

    MPI_Issend(&sent, 1, MPI_UINT64_T, right, TAG_PROBED, MPI_COMM_WORLD, &request);
    for (int is_found = 0; !is_found; mix(1)) {
        MPI_Iprobe(MPI_ANY_SOURCE, TAG_PROBED, MPI_COMM_WORLD, &is_found, &status);
    }
    MPI_Recv(&received, 1, MPI_UINT64_T, status.MPI_SOURCE, TAG_PROBED, MPI_COMM_WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    mix(received);

    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, TAG_NEVER_SENT, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The log keeps a long payload in a file of its own. */
static void pass_long_message(void)
{
    static uint64_t sent[LONG_WORDS];
    static uint64_t received[LONG_WORDS];

    sent[LONG_WORDS - 1] = state.hash;
    MPI_Sendrecv(sent, LONG_WORDS, MPI_UINT64_T, right, TAG_LONG, received, LONG_WORDS,
                 MPI_UINT64_T, left, TAG_LONG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    mix(received[LONG_WORDS - 1]);
}

/* The operands and results of the atomics on one target, which must outlive their epoch. */
typedef struct {
    uint64_t one, offered, expected, ticket, swapped;
} atomics_t;

static void start_atomics(atomics_t *atomics, int target)
{
    *atomics = (atomics_t){.one = 1, .offered = state.hash % 2, .expected = state.hash / 2 % 2};
    MPI_Fetch_and_op(&atomics->one, &atomics->ticket, MPI_UINT64_T, target, CELL_TICKET, MPI_SUM,
                     window);
    MPI_Compare_and_swap(&atomics->offered, &atomics->expected, &atomics->swapped, MPI_UINT64_T,
                         target, CELL_SWAP, window);
    MPI_Accumulate(&atomics->offered, 1, MPI_UINT64_T, target, CELL_SUM, 1, MPI_UINT64_T, MPI_SUM,
                   window);
}

static void mix_atomics(const atomics_t *atomics)
{
    mix(atomics->ticket);
    mix(atomics->swapped);
}

static void access_under_fences(void)
{
    const uint64_t put = state.hash;
    atomics_t atomics[RANKS];

    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    for (int target = 0; target < RANKS; target++) {
        start_atomics(&atomics[target], target);
    }
    MPI_Put(&put, 1, MPI_UINT64_T, 0 == state.step % 2 ? rank : right, CELL_PUT, 1, MPI_UINT64_T,
            window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int target = 0; target < RANKS; target++) {
        mix_atomics(&atomics[target]);
    }
}

static void access_under_locks(void)
{
    atomics_t atomics;
    uint64_t cells[CELLS];

    for (int target = 0; target < RANKS; target++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        start_atomics(&atomics, target);
        MPI_Win_flush(target, window);
        MPI_Get(cells, CELLS, MPI_UINT64_T, target, 0, CELLS, MPI_UINT64_T, window);
        MPI_Win_unlock(target, window);
        mix_atomics(&atomics);
        mix(cells[CELL_SUM] + cells[CELL_PUT]);
    }
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock_all(0, window);
    for (int target = 0; target < RANKS; target++) {
        start_atomics(&atomics, target);
        MPI_Win_flush_local(target, window);
        mix_atomics(&atomics);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void access_under_post_and_start(void)
{
    MPI_Group all = MPI_GROUP_NULL;
    atomics_t own;
    atomics_t other;

    MPI_Win_get_group(window, &all);
    MPI_Win_post(all, 0, window);
    MPI_Win_start(all, 0, window);
    start_atomics(&own, rank);
    start_atomics(&other, right);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    MPI_Group_free(&all);
    mix_atomics(&own);
    mix_atomics(&other);
}

/* Each step has its own place in the file, so a step that is repeated changes nothing. */
static void report(void)
{
    char name[32];
    char line[32];
    const int length =
        snprintf(line, sizeof line, "step %" PRId64 " %016" PRIx64 "\n", state.step, state.hash);

    (void) snprintf(name, sizeof name, "results-%d", rank);
    const int results = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    CHECK(results >= 0 && length == pwrite(results, line, (size_t) length, state.step * length));
    CHECK(0 == close(results));
    CHECK(fputs(line, stdout) >= 0 && 0 == fflush(stdout));
}

static void take_step(void)
{
    MPI_Comm brief = MPI_COMM_NULL;
    MPI_Request sum = MPI_REQUEST_NULL;
    uint64_t total = 0;

    read_input();
    read_clocks();
    MPI_Comm_dup(MPI_COMM_WORLD, &brief);
    race(brief);
    MPI_Comm_free(&brief);
    probe_and_cancel();
    pass_long_message();
    access_under_fences();
    access_under_locks();
    access_under_post_and_start();
    MPI_Iallreduce(&state.hash, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &sum);
    MPI_Wait(&sum, MPI_STATUS_IGNORE);
    mix(total);
    report();
}

/* The ranks meet through files, since a barrier would be in the log for a resumed run to repeat.
 * They exit and are not killed: a resume on another machine repeats only a log that has an end. */
static void exit_together(void)
{
    char name[32];

    (void) snprintf(name, sizeof name, "lost-%d", rank);
    CHECK(0 == symlink("input", name));
    for (int peer = 0; peer < RANKS; peer++) {
        (void) snprintf(name, sizeof name, "lost-%d", peer);
        while (0 != access(name, F_OK)) {
            usleep(1000);
        }
    }
    exit(3);
}

int main(int argc, char **argv)
{
    const bool is_lost = argc > 1 && 0 == strcmp(argv[1], "lost");

    mix((uint64_t) time(NULL));
    MPI_Init(&argc, &argv);
    CHECK(RANKS == world_size());
    rank = world_rank();
    left = (rank + RANKS - 1) % RANKS;
    right = (rank + 1) % RANKS;
    MPI_Win_create(state.cells, sizeof state.cells, sizeof *state.cells, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    CHECK(0 == reprise_protect(0, &state, sizeof state) && reprise_restore() >= 0);

    while (state.step < STEPS) {
        take_step();
        if (is_lost && LAST_STEP_IF_LOST == state.step) {
            exit_together();
        }
        if (0 == ++state.step % STEPS_PER_CHECKPOINT) {
            CHECK(reprise_checkpoint() > 0);
        }
    }

    MPI_Win_free(&window);
    CHECK(counter("osc_pt2pt_operations") > 0 && counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
