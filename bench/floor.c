/* What this machine does with no MPI: one cache line handed between two processors, and a copy.
 * Prints rows as `bench` does. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { HANDOVERS = 200000, LINES = 512, COPIES = 200, COPY_SIZE = 1 << 20 };

static struct {
    _Alignas(64) atomic_long turn;
} lines[LINES];

static cpu_set_t allowed;

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double) now.tv_sec + (double) now.tv_nsec;
}

static void bind_to_allowed(int place)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && 0 == place--) {
            CPU_SET(cpu, &one);
        }
    }
    sched_setaffinity(0, sizeof one, &one);
}

/* Turn t waits for line t and writes line t + 1. */
static void *take_turns(void *first)
{
    bind_to_allowed(*(int *) first);
    for (long turn = *(int *) first; turn < HANDOVERS; turn += 2) {
        while (turn != atomic_load_explicit(&lines[turn % LINES].turn, memory_order_acquire)) {
        }
        atomic_store_explicit(&lines[(turn + 1) % LINES].turn, turn + 1, memory_order_release);
    }
    return NULL;
}

int main(void)
{
    static char buffers[2][COPY_SIZE];
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    int firsts[] = {0, 1};
    pthread_t other;

    if (0 != sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < 2 ||
        0 != pthread_create(&other, NULL, take_turns, &firsts[1])) {
        (void) fprintf(stderr, "floor: the benchmarks need two processors\n");
        return 1;
    }
    double start = nanoseconds();
    take_turns(&firsts[0]);
    pthread_join(other, NULL);
    printf("handover\t64\t%.1f\n", (nanoseconds() - start) / HANDOVERS);

    memset(buffers, 1, sizeof buffers);
    start = nanoseconds();
    for (int i = 0; i < COPIES; i++) {
        copy(buffers[0], buffers[1], COPY_SIZE);
    }
    printf("copy\t%d\t%.1f\n", COPY_SIZE, (nanoseconds() - start) / COPIES);
    return 0;
}
