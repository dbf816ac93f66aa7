#include "lib/supervisor/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/report.h"

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum { STAT_FLAGS = 9, STAT_ARGUMENTS_START = 48, STAT_ARGUMENTS_END = 49 };
enum { FLAG_EXITING = 0x4 };

/* Returns `otherwise` if the task is gone. */
static unsigned long stat_field(const char *path, int field, unsigned long otherwise)
{
    char text[2048] = "";
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return otherwise;
    }
    const ssize_t length = read(fd, text, sizeof text - 1);
    (void) close(fd);

    /* The second field is the name, which may hold spaces. */
    const char *cursor = length > 0 ? strrchr(text, ')') : NULL;
    for (int passed = 2; NULL != cursor && passed < field; passed++) {
        cursor = strchr(cursor + 1, ' ');
    }
    return NULL == cursor ? otherwise : strtoul(cursor, NULL, 10);
}

static bool exits_cleanly(pid_t child)
{
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && EINTR == errno) {
    }
    return 0 == status; /* still 0 if the program ignores SIGCHLD */
}

void process_tie_to(pid_t keeper)
{
    if (0 != prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != keeper) {
        _exit(1);
    }
}

process_side_t process_fork_for(pid_t keeper, _Atomic pid_t *published)
{
    pid_t middle = fork();
    if (0 != middle) {
        return middle > 0 && exits_cleanly(middle) ? PROCESS_PARENT : PROCESS_FAILED;
    }

    middle = getpid();
    const pid_t child = fork();
    if (0 != child) {
        if (child > 0 && NULL != published) {
            *published = child;
        }
        _exit(child < 0);
    }
    while (getppid() == middle) {
        (void) usleep(100);
    }
    process_tie_to(keeper);
    return PROCESS_CHILD;
}

bool process_has_thread(pid_t thread)
{
    char path[64];
    (void) snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    /* A thread stays listed for a moment after it has been joined. */
    return 0 == (stat_field(path, STAT_FLAGS, FLAG_EXITING) & FLAG_EXITING);
}

static pid_t other_thread(void)
{
    DIR *tasks = opendir("/proc/self/task");
    if (NULL == tasks) {
        reprise_fatal("cannot read /proc/self/task: %s. Recovery needs /proc; mount it.",
                      strerror(errno));
    }
    pid_t found = 0;
    for (const struct dirent *task; 0 == found && NULL != (task = readdir(tasks));) {
        const pid_t thread = (pid_t) strtol(task->d_name, NULL, 10);
        if (0 != thread && gettid() != thread && process_has_thread(thread)) {
            found = thread;
        }
    }
    (void) closedir(tasks);
    return found;
}

pid_t process_shed_threads(void)
{
    if (0 == other_thread()) {
        return 0;
    }
    /* Only a fork runs the handlers of pthread_atfork. */
    const pid_t child = fork();
    if (0 == child) {
        _exit(0);
    }
    if (child > 0) {
        (void) exits_cleanly(child);
    }
    return other_thread();
}

static char *arguments(size_t *size)
{
    const unsigned long start = stat_field("/proc/self/stat", STAT_ARGUMENTS_START, 0);
    *size = stat_field("/proc/self/stat", STAT_ARGUMENTS_END, 0) - start;
    return 0 == start || 0 == *size ? NULL : (char *) start;
}

void process_disguise(const char *name, process_title_t *original)
{
    size_t size = 0;
    char *shown = arguments(&size);

    original->arguments = NULL;
    (void) prctl(PR_GET_NAME, original->name);
    (void) prctl(PR_SET_NAME, name);
    if (NULL != shown) {
        original->arguments = memcpy(reprise_must_have(malloc(size)), shown, size);
        memset(shown, 0, size);
        (void) snprintf(shown, size, "%s", name);
    }
}

void process_unmask(process_title_t *original)
{
    size_t size = 0;
    char *shown = arguments(&size);

    (void) prctl(PR_SET_NAME, original->name);
    if (NULL != shown && NULL != original->arguments) {
        memcpy(shown, original->arguments, size);
        free(original->arguments);
    }
}

void process_quote(FILE *line, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=./,:@";
    if ('\0' != *word && '\0' == word[strspn(word, plain)]) {
        (void) fprintf(line, " %s", word);
        return;
    }
    (void) fputs(" '", line);
    for (; '\0' != *word; word++) {
        (void) ('\'' == *word ? fputs("'\\''", line) : fputc(*word, line));
    }
    (void) fputc('\'', line);
}

void process_quote_command(FILE *line)
{
    size_t size = 0;
    const char *words = arguments(&size);
    for (size_t at = 0; NULL != words && at < size; at += strlen(words + at) + 1) {
        process_quote(line, words + at);
    }
}

uint64_t process_now(void)
{
    struct timespec now = {0};
    /* Not through the C library, whose clock a recorded run replaces. */
    (void) syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return (uint64_t) now.tv_sec * 1000000 + (uint64_t) now.tv_nsec / 1000;
}
