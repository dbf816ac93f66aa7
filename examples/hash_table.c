/* A hash table spread over all ranks, which counts keys with no locks and no help from their
 * owners: compare-and-swap claims a slot, and accumulate counts in it.
 *
 *     mpicc -O2 hash_table.c -o hash_table
 *     mpirun -n 4 reprise run ./hash_table
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEYS = 500, SLOTS = 1024, EMPTY = 0 };

typedef struct {
    long key, count;
} slot_t;

static void count_key(MPI_Win table, int ranks, long key)
{
    const long empty = EMPTY;
    const long one = 1;
    const unsigned hash = (unsigned) key * 2654435761U >> 8;
    const int owner = (int) (hash % (unsigned) ranks);

    for (MPI_Aint slot = hash / (unsigned) ranks % SLOTS;; slot = (slot + 1) % SLOTS) {
        long found = EMPTY;
        MPI_Compare_and_swap(&key, &empty, &found, MPI_LONG, owner, 2 * slot, table);
        MPI_Win_flush(owner, table);
        if (EMPTY == found || key == found) {
            MPI_Accumulate(&one, 1, MPI_LONG, owner, 2 * slot + 1, 1, MPI_LONG, MPI_SUM, table);
            MPI_Win_flush_local(owner, table);
            return;
        }
    }
}

int main(int argc, char **argv)
{
    static slot_t slots[SLOTS];
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    /* Every rank counts the same keys, so they compete for every slot. */
    MPI_Win table;
    MPI_Win_create(slots, sizeof slots, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &table);
    MPI_Win_lock_all(0, table);
    for (long key = 1; key <= KEYS; key++) {
        count_key(table, ranks, key);
    }
    MPI_Win_unlock_all(table);
    MPI_Win_free(&table);

    long mine[2] = {0, 0};
    long all[2] = {0, 0};
    for (int slot = 0; slot < SLOTS; slot++) {
        mine[0] += EMPTY != slots[slot].key;
        mine[1] += slots[slot].count;
    }
    MPI_Reduce(mine, all, 2, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (0 == rank) {
        printf("%ld keys, counted %ld times\n", all[0], all[1]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
