/* bulk STEPS: neighbours exchange messages of up to 6 MiB and check every word, so that the sender
 * log goes through many large files of both kinds. */
#include "test/mpi/check.h"

enum { MOST_WORDS = 6 << 17, INLINE_WORDS = 500 };

static uint64_t word_at(int rank, long step, long index)
{
    return (uint64_t) rank << 60 | (uint64_t) step << 24 | (uint64_t) index;
}

static void exchange(long step, int words)
{
    static uint64_t out[MOST_WORDS];
    static uint64_t in[MOST_WORDS];
    const int rank = world_rank();
    const int previous = (rank + world_size() - 1) % world_size();
    uint64_t wrong = 0;

    for (int i = 0; i < words; i++) {
        out[i] = word_at(rank, step, i);
    }
    MPI_Sendrecv(out, words, MPI_UINT64_T, (rank + 1) % world_size(), 0, in, words, MPI_UINT64_T,
                 MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < words; i++) {
        wrong |= in[i] ^ word_at(previous, step, i);
    }
    CHECK(0 == wrong);
}

int main(int argc, char **argv)
{
    uint64_t plan = 1;

    MPI_Init(&argc, &argv);
    CHECK(2 == argc);
    const long steps = strtol(argv[1], NULL, 10);
    for (long step = 0; step < steps; step++) {
        const bool is_long = 1 == step / 3000 % 2 && 0 == step % 30;
        exchange(step, is_long ? random_below(&plan, MOST_WORDS >> random_below(&plan, 10))
                               : INLINE_WORDS);
    }
    CHECK(counter("vprotocol_pessimist_events") > 0);
    printf("rank %d checked %ld messages\n", world_rank(), steps);
    return MPI_Finalize();
}
