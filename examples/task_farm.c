/* A task farm that counts primes, and races on purpose.
 *
 * Rank 0 gives the next block of numbers to whichever worker asks first, through a persistent
 * wildcard receive. The workers put their counts straight into its window. So the schedule differs
 * from run to run, and the answer does not. For as long as the file HOLD exists, the run waits a
 * third of the way through, which leaves time to kill a rank.
 *
 *     mpicc -O2 task_farm.c -o task_farm
 *     mpirun -n 4 reprise run ./task_farm [TASKS [HOLD]]
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MANAGER = 0, TAG_ASK = 1, TAG_TASK = 2, NO_TASK = -1 };
enum { BLOCK = 10000, DEFAULT_TASKS = 200, MAX_TASKS = 100000, SHOWN = 48 };

static bool is_prime(int number)
{
    for (int divisor = 2; divisor * divisor <= number; divisor++) {
        if (0 == number % divisor) {
            return false;
        }
    }
    return number > 1;
}

static void work(MPI_Win counts)
{
    int task = NO_TASK;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Recv_init(&task, 1, MPI_INT, MANAGER, TAG_TASK, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(NULL, 0, MPI_INT, MANAGER, TAG_ASK, MPI_COMM_WORLD, &requests[1]);

    for (;;) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        if (NO_TASK == task) {
            break;
        }
        int count = 0;
        for (int number = task * BLOCK; number < (task + 1) * BLOCK; number++) {
            count += is_prime(number);
        }
        MPI_Win_lock(MPI_LOCK_SHARED, MANAGER, 0, counts);
        MPI_Put(&count, 1, MPI_INT, MANAGER, task, 1, MPI_INT, counts);
        MPI_Win_unlock(MANAGER, counts);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void manage(int tasks, int workers, const char *hold)
{
    char schedule[SHOWN + 1] = "";
    unsigned digest = 0;
    MPI_Request ask;
    MPI_Recv_init(NULL, 0, MPI_INT, MPI_ANY_SOURCE, TAG_ASK, MPI_COMM_WORLD, &ask);

    for (int turn = 0; turn < tasks + workers; turn++) {
        MPI_Status status;
        MPI_Start(&ask);
        MPI_Wait(&ask, &status);
        const int task = turn < tasks ? turn : NO_TASK;
        MPI_Send(&task, 1, MPI_INT, status.MPI_SOURCE, TAG_TASK, MPI_COMM_WORLD);

        digest = digest * 31 + (unsigned) status.MPI_SOURCE;
        if (turn < SHOWN) {
            schedule[turn] = (char) ('0' + status.MPI_SOURCE % 10);
        }
        if (turn == tasks / 3) {
            printf("a third of the tasks are handed out\n");
            (void) fflush(stdout);
            while (NULL != hold && 0 == access(hold, F_OK)) {
                usleep(10000);
            }
        }
    }
    MPI_Request_free(&ask);
    printf("schedule: %s... (digest %08x)\n", schedule, digest);
}

int main(int argc, char **argv)
{
    static int counts[MAX_TASKS];
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    const long tasks = argc > 1 ? strtol(argv[1], NULL, 10) : DEFAULT_TASKS;
    if (size < 2 || tasks < 1 || tasks > MAX_TASKS) {
        (void) fprintf(stderr, "task_farm needs 2 or more ranks, and 1 to %d tasks\n", MAX_TASKS);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    MPI_Win window;
    MPI_Win_create(counts, MANAGER == rank ? (MPI_Aint) sizeof counts : 0, sizeof counts[0],
                   MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (MANAGER == rank) {
        manage((int) tasks, size - 1, argc > 2 ? argv[2] : NULL);
    } else {
        work(window);
    }
    MPI_Win_free(&window);

    if (MANAGER == rank) {
        long primes = 0;
        for (int task = 0; task < tasks; task++) {
            primes += counts[task];
        }
        printf("answer: %ld primes below %ld\n", primes, tasks * BLOCK);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
