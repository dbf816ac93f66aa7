/* Lets whole jobs take turns on the same processors, as turns.h does for bench.c's patterns.
 *
 * referee 'PID PID...'...: each argument names the ranks of one job, which lead their process
 * groups and have stopped themselves. Prints the milliseconds for which each job ran until it
 * ended. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MOST_JOBS = 8, MOST_RANKS = 256, TURN_MS = 40 };

typedef struct {
    int size, ended;
    pid_t ranks[MOST_RANKS];
    int handles[MOST_RANKS];
    double milliseconds;
} job_t;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double) now.tv_sec * 1e3 + (double) now.tv_nsec / 1e6;
}

static void enlist(job_t *job, char *pids)
{
    for (pid_t pid; job->size < MOST_RANKS && 0 < (pid = (pid_t) strtol(pids, &pids, 10));
         job->size++) {
        job->ranks[job->size] = pid;
        job->handles[job->size] = (int) syscall(SYS_pidfd_open, pid, 0);
        if (job->handles[job->size] < 0 || getpgid(pid) != pid) {
            (void) fprintf(stderr, "referee: %d does not lead a process group.\n", pid);
            exit(EXIT_FAILURE);
        }
    }
}

static void signal_ranks(const job_t *job, int signal)
{
    for (int rank = job->ended; rank < job->size; rank++) {
        (void) kill(-job->ranks[rank], signal);
    }
}

static void give_turn(job_t *job)
{
    const double began = now_ms();
    signal_ranks(job, SIGCONT);
    while (job->ended < job->size &&
           0 < poll(&(struct pollfd){job->handles[job->ended], POLLIN, 0}, 1, TURN_MS)) {
        job->ended++;
    }
    signal_ranks(job, SIGSTOP);
    job->milliseconds += now_ms() - began;
}

int main(int argc, char **argv)
{
    static job_t jobs[MOST_JOBS];
    const int count = argc - 1;
    if (count > MOST_JOBS) {
        (void) fprintf(stderr, "referee: give at most %d jobs.\n", MOST_JOBS);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < count; i++) {
        enlist(&jobs[i], argv[i + 1]);
    }

    for (int running = count; running > 0;) {
        running = 0;
        for (job_t *job = jobs; job < jobs + count; job++) {
            if (job->ended < job->size) {
                give_turn(job);
                running++;
            }
        }
    }
    for (int i = 0; i < count; i++) {
        printf("%.0f\n", jobs[i].milliseconds);
    }
    return EXIT_SUCCESS;
}
