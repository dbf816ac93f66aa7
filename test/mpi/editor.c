/* editor STEP...: changes files as the steps say. A step is RANK:VERB:PATH:TEXT, and the rank `*`
 * stands for all. A file that a rank has opened stays open until the step `close`. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "include/reprise.h"
#include "test/mpi/check.h"

static int fd = -1;
static int step_number;

static void pass_time(void)
{
    MPI_Sendrecv_replace(&(int){0}, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    (void) usleep(5000);
}

static bool put(const char *text)
{
    return (ssize_t) strlen(text) == write(fd, text, strlen(text));
}

static bool open_and_put(const char *path, int flags, const char *text)
{
    fd = open(path, O_CREAT | flags, 0644);
    return put(text);
}

/* Each rank has a part of its own, and leaves pauses of its own between its writes. */
static bool write_in_bursts(const char *path)
{
    const int rank = world_rank();
    bool is_done = true;

    fd = open(path, O_CREAT | O_WRONLY, 0644);
    for (int i = 0; i < 12; i++) {
        is_done &= 1 == pwrite(fd, "x", 1, 12 * rank + i);
        (void) usleep((useconds_t) (7 * i + 13 * rank) % 50 * 1000);
    }
    return is_done;
}

static bool count_in_mapping(const char *path)
{
    fd = open(path, O_RDWR);
    char *first = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    return MAP_FAILED != first && 0 != ++*first && 0 == munmap(first, 1);
}

static bool change(const char *verb, const char *path, const char *text)
{
    if (0 == strcmp(verb, "append")) {
        return open_and_put(path, O_WRONLY | O_APPEND, text);
    }
    if (0 == strcmp(verb, "update")) {
        return open_and_put(path, O_RDWR, text);
    }
    if (0 == strcmp(verb, "create")) {
        return open_and_put(path, O_WRONLY | O_TRUNC, text);
    }
    if (0 == strcmp(verb, "put")) {
        return put(path);
    }
    if (0 == strcmp(verb, "bursts")) {
        return write_in_bursts(path);
    }
    if (0 == strcmp(verb, "close")) {
        return 0 == close(fd);
    }
    if (0 == strcmp(verb, "rename")) {
        return 0 == rename(path, text);
    }
    if (0 == strcmp(verb, "swap")) {
        return 0 == renameat2(AT_FDCWD, path, AT_FDCWD, text, RENAME_EXCHANGE);
    }
    if (0 == strcmp(verb, "count")) {
        return count_in_mapping(path);
    }
    if (0 == strcmp(verb, "cut")) {
        return 0 == truncate(path, strtol(text, NULL, 10));
    }
    return 0 == strcmp(verb, "hide") && 0 == chmod(path, 0600);
}

static void take_step(const char *verb, const char *path, const char *text)
{
    if (0 == strcmp(verb, "await")) {
        while (0 != access(path, F_OK)) {
            pass_time();
        }
    } else if (0 == strcmp(verb, "pause")) {
        /* The log answers a sleep, so this holds up even a replay. */
        for (volatile long i = 0; i < 200000000; i++) {
        }
    } else if (0 == strcmp(verb, "meet")) {
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (0 == strcmp(verb, "restore")) {
        CHECK(0 == reprise_protect(0, &step_number, sizeof step_number) && reprise_restore() >= 0);
    } else if (0 == strcmp(verb, "checkpoint")) {
        CHECK(reprise_checkpoint() > 0);
    } else if (0 == strcmp(verb, "die")) {
        CHECK(counter("vprotocol_pessimist_restarts") > 0 || 0 == raise(SIGKILL));
    } else {
        check_that(change(verb, path, text), verb, __FILE__, __LINE__);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (step_number = 1; step_number < argc; step_number++) {
        char step[256];
        char *rest = step;
        (void) snprintf(step, sizeof step, "%s::", argv[step_number]);
        const char *rank = strsep(&rest, ":");
        const char *verb = strsep(&rest, ":");
        const char *path = strsep(&rest, ":");
        if ('*' == *rank || world_rank() == strtol(rank, NULL, 10)) {
            take_step(verb, path, strsep(&rest, ":"));
        }
    }
    pass_time();
    CHECK(counter("vprotocol_pessimist_events") > 0);
    return MPI_Finalize();
}
