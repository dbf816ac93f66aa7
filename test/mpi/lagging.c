/* lagging SCENE: two ranks, of which one is slower than the other by an amount that varies.
 *
 *   dup       Rank 0 waits in MPI_Comm_dup, and rank 1 joins it once there have been checkpoints.
 *   compute   Rank 0 polls and counts to 100, while rank 1 stays out of MPI until it has.
 *   write     Rank 0 writes a file, and both poll until the file `stop` exists.
 *   map       The same, but it first writes `mapped` through a shared mapping.
 *   unmap     The same, and it ends the mapping.
 *   remove    The same, but it first appends its restarts to `old/data`, and removes both names.
 *   polls     Each polls until its second thread is done, for as long as an unlogged clock says. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/syscall.h"
#include "test/mpi/check.h"

static void poll_once(void)
{
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    (void) usleep(1000);
}

static void await_checkpoints(unsigned count)
{
    const unsigned long long before = counter("vprotocol_pessimist_snapshots");

    while (counter("vprotocol_pessimist_snapshots") < before + count) {
        poll_once();
    }
}

static void wait_in_dup(void)
{
    MPI_Comm copy = MPI_COMM_NULL;

    if (1 == world_rank()) {
        await_checkpoints(3);
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
}

static void compute(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == world_rank()) {
        for (int step = 0; step < 100; step++) {
            poll_once();
        }
        FILE *file = fopen("counted", "w");
        CHECK(NULL != file && 0 == fclose(file));
    }
    while (0 != access("counted", F_OK)) {
        (void) usleep(10000);
    }
    await_checkpoints(1);
}

static void write_mapped(bool unmaps)
{
    const int fd = open("draft", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(0 == ftruncate(fd, 5));
    char *first = mmap(NULL, 5, PROT_WRITE, MAP_SHARED, fd, 0);
    char *second = mmap(NULL, 5, PROT_WRITE, MAP_SHARED, fd, 0);

    /* The file stays mapped for as long as either mapping does. */
    CHECK(MAP_FAILED != second && 0 == close(fd) && 0 == munmap(first, 5));
    CHECK(0 == rename("draft", "mapped") && 0 == usleep(100000));
    memcpy(second, (const char[]){'o', 'u', 'r', 's', '\n'}, 5);
    CHECK(!unmaps || 0 == munmap(second, 5));
}

static void append_and_remove(void)
{
    FILE *file = fopen("old/data", "a");

    CHECK(NULL != file && fprintf(file, "%llu", counter("vprotocol_pessimist_restarts")) > 0);
    CHECK(0 == fclose(file) && 0 == unlink("old/data") && 0 == rmdir("old"));
}

static void write_and_wait(const char *scene)
{
    if (0 == world_rank()) {
        if (NULL != strstr(scene, "map")) {
            write_mapped(0 == strcmp(scene, "unmap"));
        } else if (0 == strcmp(scene, "remove")) {
            append_and_remove();
        }
        FILE *file = fopen("counted", "w");
        CHECK(NULL != file && fputs("ours\n", file) >= 0 && 0 == fclose(file));
    }
    while (0 != access("stop", F_OK)) {
        poll_once();
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void *work(void *is_done)
{
    struct timespec pause = {0};

    (void) reprise_syscall(SYS_clock_gettime, (long[6]){CLOCK_MONOTONIC, (long) &pause});
    pause = (struct timespec){.tv_nsec = pause.tv_nsec % 1000 * 1000};
    (void) reprise_syscall(SYS_nanosleep, (long[6]){(long) &pause});
    *(atomic_bool *) is_done = true;
    return NULL;
}

static void poll_beside_thread(void)
{
    const int peer = 1 - world_rank();

    for (int step = 0; step < 30; step++) {
        atomic_bool is_done = false;
        MPI_Request request = MPI_REQUEST_NULL;
        pthread_t thread;
        int got = -1;

        MPI_Irecv(&got, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
        CHECK(0 == pthread_create(&thread, NULL, work, &is_done));
        while (!atomic_load(&is_done)) {
            int found = 0;
            int index = 0;
            if (0 == step % 2) {
                MPI_Iprobe(peer, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
                CHECK(!found);
            } else {
                MPI_Testany(1, &request, &index, &found, MPI_STATUS_IGNORE);
                CHECK(found || MPI_REQUEST_NULL != request);
            }
        }
        CHECK(0 == pthread_join(thread, NULL));
        const double now = MPI_Wtime();
        MPI_Send(&step, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(step == got);
        if (0 == world_rank()) {
            (void) printf("step %d at %.9f\n", step, now);
        }
    }
}

int main(int argc, char **argv)
{
    int level = 0;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    CHECK(2 == argc && 2 == world_size());
    if (0 == strcmp(argv[1], "dup")) {
        wait_in_dup();
    } else if (0 == strcmp(argv[1], "compute")) {
        compute();
    } else if (0 == strcmp(argv[1], "polls")) {
        poll_beside_thread();
    } else {
        write_and_wait(argv[1]);
    }
    CHECK(counter("vprotocol_pessimist_events") > 0);
    return MPI_Finalize();
}
