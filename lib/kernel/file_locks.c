/* The program's locks on files. When the whole job rolls back, each rank gives up its own, and
 * takes those that it had at the checkpoint. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/state.h"

static bool are_used;

void file_locks_note(const call_t *call)
{
    are_used |=
        SYS_flock == call->number || (SYS_fcntl == call->number && call->syscall->may_block);
}

bool file_locks_are_used(void)
{
    return are_used;
}

typedef struct {
    void (*work)(void *);
    void *argument;
    bool is_done;
} errand_t;

static int run_errand(void *argument)
{
    errand_t *errand = argument;

    errand->work(errand->argument);
    errand->is_done = true;
    return 0;
}

/* A helper has a table of descriptors of its own. What stops a helper must stop the rank too. */
void file_locks_spare(void (*work)(void *), void *argument)
{
    errand_t errand = {work, argument, false};

    if (are_used) {
        (void) once_run_helper(run_errand, &errand, 0);
    }
    if (!errand.is_done) {
        work(argument);
    }
}

char *file_locks_list(int fd)
{
    char path[32];
    char *list = NULL;

    (void) snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    FILE *information = are_used ? fopen(path, "re") : NULL;
    if (NULL != information) {
        (void) !getdelim(&list, &(size_t){0}, '\0', information);
        (void) fclose(information);
    }
    return list;
}

void file_locks_release(int fd)
{
    const struct flock all = {.l_type = F_UNLCK};

    (void) flock(fd, LOCK_UN);
    (void) fcntl(fd, F_SETLK, &all);
    (void) fcntl(fd, F_OFD_SETLK, &all);
}

/* It waits, since another rank may have yet to give up a later lock. */
void file_locks_take(int fd, const char *list)
{
    char kind[16];
    char mode[16];
    char first[24];
    char last[24];

    for (const char *line = list; NULL != line && NULL != (line = strstr(line + 1, "lock:"));) {
        if (4 !=
            sscanf(line, "lock: %*s %15s %*s %15s %*s %*s %23s %23s", kind, mode, first, last)) {
            continue;
        }
        const bool is_shared = 0 == strcmp(mode, "READ");
        const off_t start = strtol(first, NULL, 10);
        const struct flock range = {
            .l_type = is_shared ? F_RDLCK : F_WRLCK,
            .l_start = start,
            .l_len = 0 == strcmp(last, "EOF") ? 0 : strtol(last, NULL, 10) - start + 1};
        if (0 == strcmp(kind, "FLOCK")) {
            (void) flock(fd, is_shared ? LOCK_SH : LOCK_EX);
        } else {
            (void) fcntl(fd, 0 == strcmp(kind, "POSIX") ? F_SETLKW : F_OFD_SETLKW, &range);
        }
    }
}
