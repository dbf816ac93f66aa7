/* rma_long polls|away|refused_origin|refused_target: long puts and gets between two ranks of a
 * node, which the origin copies by itself, or with the help of a target that polls. */
#include <sys/stat.h>

#include "test/mpi/refusal.h"
#include "test/mpi/rma.h"
#include "test/random.h"

enum { SKIPPED = 77, SIZE = 1 << 20, SHORTEST = (16 << 10) + 1, ROUNDS = 300 };

static unsigned char model[SIZE], fetched[SIZE + 1];

static void put_and_get(MPI_Win win, uint64_t *random)
{
    const int length =
        SHORTEST + random_below(random, (SIZE - SHORTEST) >> random_below(random, 8));
    const int at = random_below(random, SIZE - length + 1);
    const int around = at < 100 ? 0 : at - 100;
    const int wider = (at + length + 100 > SIZE ? SIZE : at + length + 100) - around;
    const int salt = random_below(random, 256);

    for (int i = 0; i < length; i++) {
        model[at + i] = (unsigned char) (salt + i + i / 251);
    }
    MPI_Put(model + at, length, MPI_BYTE, 1, at, length, MPI_BYTE, win);
    MPI_Win_flush(1, win);
    memset(fetched, salt, wider + 1);
    MPI_Get(fetched, wider, MPI_BYTE, 1, around, wider, MPI_BYTE, win);
    MPI_Win_flush(1, win);
    CHECK(0 == memcmp(fetched, model + around, wider) && salt == fetched[wider]);
}

static uint64_t copies_by_origin(void)
{
    return counter("pml_custom_single_copies") + counter("pml_custom_staged_copies");
}

static void be_origin(MPI_Win win, const char *scene)
{
    const bool is_away = 0 == strcmp(scene, "away");
    uint64_t random = 1;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    put_and_get(win, &random);
    if (0 == copies_by_origin() && NULL == strstr(scene, "origin")) {
        MPI_Abort(MPI_COMM_WORLD, SKIPPED);
    }
    if (is_away) {
        signal_to(1);
        await_signal(1);
    }
    /* More rounds than a ring has slots, which offers to an absent target must not fill. */
    for (int i = 0; i < ROUNDS; i++) {
        put_and_get(win, &random);
    }
    if (is_away) {
        signal_to(1);
        CHECK(0 == mkdir("done", S_IRWXU));
    }
    /* On one core, the target helps only if the origin is preempted in mid-copy. */
    while (0 == strcmp(scene, "polls") &&
           (0 == counter("pml_custom_split_copies") || 0 == counter("pml_custom_staged_copies"))) {
        put_and_get(win, &random);
    }
    MPI_Win_unlock(1, win);
    CHECK((NULL != strstr(scene, "origin")) == (copies_by_origin() < ROUNDS));
    /* A refused origin learns of that during its first copy, which the target may help with. */
    CHECK(NULL == strstr(scene, "refused") ||
          counter("pml_custom_split_copies") <= (NULL != strstr(scene, "origin") ? 1U : 0U));
}

static void stay_away(void)
{
    await_signal(0);
    signal_to(0);
    while (0 != access("done", F_OK)) {
        usleep(1000);
    }
    await_signal(0);
}

/* A new epoch must not be let in by what the last one was told. */
static void respects_locks(MPI_Win win, const unsigned char *memory)
{
    if (1 == world_rank()) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        signal_to(0);
        await_signal(0);
        CHECK(0 == memcmp(memory, model, SIZE));
        MPI_Win_unlock(1, win);
    } else {
        await_signal(1);
        memset(fetched, 1, SIZE);
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Put(fetched, SIZE, MPI_BYTE, 1, 0, SIZE, MPI_BYTE, win);
        signal_to(1);
        MPI_Win_unlock(1, win);
    }
}

int main(int argc, char **argv)
{
    static unsigned char memory[SIZE];
    MPI_Win win = MPI_WIN_NULL;

    MPI_Init(&argc, &argv);
    CHECK(2 == argc && 2 == world_size());
    if (0 == strcmp(argv[1], 0 == world_rank() ? "refused_origin" : "refused_target")) {
        refuse_call(SYS_process_vm_readv, EPERM);
        refuse_call(SYS_process_vm_writev, EPERM);
    }
    MPI_Win_create(memory, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (0 == world_rank()) {
        be_origin(win, argv[1]);
    } else if (0 == strcmp(argv[1], "away")) {
        stay_away();
    }
    MPI_Bcast(model, SIZE, MPI_BYTE, 0, MPI_COMM_WORLD);
    respects_locks(win, memory);
    MPI_Win_free(&win);
    CHECK(counter("osc_pt2pt_windows") > 0);
    return MPI_Finalize();
}
