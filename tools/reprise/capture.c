#include "tools/reprise/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/supervisor/process.h"
#include "tools/reprise/errors.h"

enum { MOST_OUTPUT = 64 << 10, TURN_US = 10000, GRACE_US = 2000000, US_PER_MS = 1000 };

/* In a group of its own, so that what it starts can be ended with it. */
static _Noreturn void become(char *const *command, char *setting, int output)
{
    const int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    (void) setpgid(0, 0);
    (void) dup2(output, STDOUT_FILENO);
    (void) dup2(null, STDIN_FILENO);
    (void) dup2(null, STDERR_FILENO);
    if (NULL != setting) {
        (void) putenv(setting);
    }
    (void) execvp(command[0], command);
    _exit(EXIT_FAILURE);
}

capture_t capture_start(char *const *command, char *setting, unsigned seconds)
{
    int ends[2];
    const pid_t pid = 0 == pipe2(ends, O_CLOEXEC) ? fork() : -1;

    if (pid < 0) {
        die("cannot start %s: %s. Check the limits that `ulimit -a` shows.", command[0],
            strerror(errno));
    }
    if (0 == pid) {
        become(command, setting, ends[1]);
    }
    (void) close(ends[1]);
    return (capture_t){pid, ends[0], process_now() + (uint64_t) seconds * US_PER_MS * US_PER_MS};
}

/* It is left unreaped, so that its number still names its group. */
static bool ends_by(pid_t pid, uint64_t deadline)
{
    for (;; (void) usleep(TURN_US)) {
        siginfo_t child = {0};
        if (0 != waitid(P_PID, pid, &child, WEXITED | WNOHANG | WNOWAIT) || 0 != child.si_pid) {
            return true;
        }
        if (process_now() >= deadline) {
            return false;
        }
    }
}

char *capture_finish(capture_t capture)
{
    char *text = must_have(calloc(1, MOST_OUTPUT + 1));
    struct pollfd output = {.fd = capture.output, .events = POLLIN};
    ssize_t part = 1;

    for (size_t length = 0; part > 0; length += (size_t) part) {
        const uint64_t now = process_now();
        const int left = now < capture.deadline ? (int) ((capture.deadline - now) / US_PER_MS) : 0;
        part =
            poll(&output, 1, left) > 0 ? read(output.fd, text + length, MOST_OUTPUT - length) : 0;
    }
    if (!ends_by(capture.pid, process_now() + (process_now() < capture.deadline ? GRACE_US : 0))) {
        (void) kill(-capture.pid, SIGTERM);
        (void) ends_by(capture.pid, process_now() + GRACE_US);
        (void) kill(-capture.pid, SIGKILL);
    }
    (void) waitpid(capture.pid, NULL, 0);
    (void) close(capture.output);
    return text;
}
