/* Which launch has a log directory. */
#include "lib/log/ownership.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/proc_stat.h"
#include "lib/base/text.h"
#include "lib/base/thread.h"
#include "lib/base/times.h"
#include "lib/base/tree.h"
#include "lib/log/file.h"
#include "lib/log/saved.h"

#define LAUNCH_PREFIX "launch-"
/* Open MPI 4.1 draws it for each launch. */
#define RANDOM_VARIABLE "OMPI_MCA_orte_precondition_transports"

enum { PAUSE_US = 10000 };
/* A mark is abandoned once it is that old, and has stayed the same for that many pauses. */
enum { ABANDONED_SECONDS = 30, ABANDONED_PAUSES = 200 };

static uint64_t mix_variable(uint64_t launch, const char *name)
{
    const char *value = getenv(name);
    return NULL == value ? launch : XXH3_64bits_withSeed(value, strlen(value), launch);
}

/* In a container, each launch may get the same pid. */
static uint64_t own_process_id(void)
{
    const uint64_t process[] = {(uint64_t) getpid(), reprise_stat_field(STAT_START_TIME)};
    return XXH3_64bits_withSeed(process, sizeof process, log_boot_id());
}

static bool has_one_host(void)
{
    const char *all = getenv("OMPI_COMM_WORLD_SIZE");
    const char *here = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    return NULL != all && NULL != here && 0 == strcmp(all, here);
}

uint64_t log_launch_id(void)
{
    static const char *const variables[] = {"PMIX_NAMESPACE", RANDOM_VARIABLE,
                                            "SLURM_RESTART_COUNT"};
    uint64_t launch = NULL == getenv(variables[0]) ? own_process_id() : 0;

    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        launch = mix_variable(launch, variables[i]);
    }
    /* Open MPI 5 names a launch only by mpirun's host and pid. A server's port is random. */
    return has_one_host() ? mix_variable(launch, "PMIX_SERVER_URI2") : launch;
}

static bool may_repeat(void)
{
    return NULL != getenv("PMIX_NAMESPACE") && NULL == getenv(RANDOM_VARIABLE) && !has_one_host();
}

/* A length of 0 reaches to the end. */
static bool is_locked(int directory, off_t start, off_t length)
{
    struct flock probe = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    return 0 == fcntl(directory, F_OFD_GETLK, &probe) && F_UNLCK != probe.l_type;
}

/* Each launch locks a byte of its own for reading, and then looks for locks on any other. Of two
 * that do so at once, at least one sees the other. */
static bool try_to_claim(const char *directory, int *descriptor)
{
    const int held = *descriptor = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const struct flock own = {
        .l_type = F_RDLCK, .l_start = (off_t) (log_launch_id() >> 2) + 1, .l_len = 1};

    /* What is wrong with a directory that cannot be opened is reported when it is used. */
    if (held >= 0 && 0 == fcntl(held, F_OFD_SETLK, &own) &&
        (is_locked(held, 0, own.l_start) || is_locked(held, own.l_start + 1, 0))) {
        (void) close(held);
        return false;
    }
    return true;
}

bool log_claim(const char *directory, int *descriptor, log_error_t *error)
{
    /* The processes of a job that has just been killed take a moment to go. */
    enum { MOST_TRIES = 300 };

    for (int tries = 0; tries < MOST_TRIES; tries++) {
        if (try_to_claim(directory, descriptor)) {
            return true;
        }
        (void) usleep(PAUSE_US);
    }
    return log_refuse(error, LOG_UNREADABLE,
                      "a job is still writing to %s. End all of its processes first, or choose "
                      "another directory with -d.",
                      directory);
}

/* Listing a directory asks NFS's server afresh, which looking up a missing name does not. */
static bool is_empty(const char *path)
{
    DIR *names = opendir(path);
    int count = 0;

    if (NULL == names) {
        return false;
    }
    while (NULL != readdir(names)) {
        count++;
    }
    (void) closedir(names);
    return count <= 2;
}

static bool is_other_mark(const char *name, const void *own)
{
    return reprise_starts_with(name, LAUNCH_PREFIX) && 0 != strcmp(name, own);
}

void log_forget_act(const char *directory)
{
    char *store = log_format(SAVED_DIRECTORY, directory);

    reprise_remove_matching(store, is_other_mark, "");
    (void) rmdir(store);
    free(store);
}

typedef struct {
    const char *mark;
    atomic_bool is_done;
} heartbeat_t;

static void *beat(void *argument)
{
    heartbeat_t *heartbeat = argument;

    for (int pauses = 0; !heartbeat->is_done; pauses++) {
        (void) (0 == pauses % (ABANDONED_PAUSES / 10) &&
                utimensat(AT_FDCWD, heartbeat->mark, NULL, 0));
        (void) usleep(PAUSE_US);
    }
    return NULL;
}

static void act_under(const char *mark, const char *directory, void (*act)(const char *directory))
{
    heartbeat_t heartbeat = {mark, false};
    char *done = log_format("%s/done", mark);
    pthread_t thread;
    const bool beats =
        may_repeat() && 0 == reprise_thread_start(&thread, "reprise-mark", beat, &heartbeat);

    act(directory);
    log_directory_create(done);
    heartbeat.is_done = true;
    (void) (beats && pthread_join(thread, NULL));
    free(done);
}

/* An earlier launch with the same id may have ended as it acted. True for one rank, which is then
 * to act in its place, and false for the others once that is done. */
static bool await_or_take_over(const char *mark)
{
    int64_t seen = 0;
    bool takes_over = false;

    for (int pauses = 0; !takes_over && is_empty(mark); (void) usleep(PAUSE_US)) {
        struct stat status = {0};
        const bool is_there = may_repeat() && 0 == stat(mark, &status);
        const int64_t touched = reprise_nanoseconds(status.st_mtim);
        pauses = is_there && touched == seen ? pauses + 1 : 0;
        seen = touched;
        if (pauses >= ABANDONED_PAUSES && time(NULL) - status.st_mtime >= ABANDONED_SECONDS) {
            char *turn = log_format("%s-%" PRIx64, mark, (uint64_t) seen);
            takes_over = 0 == mkdir(turn, S_IRWXU);
            free(turn);
        }
    }
    return takes_over;
}

void log_act_once(const char *directory, void (*act)(const char *directory))
{
    char *store = log_format(SAVED_DIRECTORY, directory);
    char *mark = log_format("%s/" LAUNCH_PREFIX "%016" PRIx64, store, log_launch_id());

    log_directory_create(store);
    if (0 == mkdir(mark, S_IRWXU)) {
        reprise_remove_matching(store, is_other_mark, strrchr(mark, '/') + 1);
        act_under(mark, directory, act);
    } else if (EEXIST != errno) {
        log_write_failed(mark, errno);
    } else if (await_or_take_over(mark)) {
        act_under(mark, directory, act);
    }
    free(mark);
    free(store);
}
