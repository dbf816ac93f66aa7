#include <event2/buffer.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lib/log/error.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/system.h"

struct input {
    int read_end;  /* -1 if stdin needs no relay */
    int write_end; /* -1 once the worker has been given the end of the input */
    bool exhausted;
    struct evbuffer *fed; /* since the snapshot */
    struct evbuffer *unfed;
    struct event *readable, *writable;
};

input_t *input_prepare(void)
{
    input_t *input = reprise_must_have(calloc(1, sizeof *input));
    struct stat status;
    int ends[2];

    input->read_end = -1;
    if (0 == fstat(STDIN_FILENO, &status) &&
        (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || isatty(STDIN_FILENO))) {
        system_must(pipe2(ends, O_CLOEXEC), "make a pipe");
        input->read_end = ends[0];
        input->write_end = ends[1];
    }
    return input;
}

void input_redirect(const input_t *input)
{
    if (input->read_end >= 0) {
        (void) dup2(input->read_end, STDIN_FILENO);
        (void) close(input->read_end);
        (void) close(input->write_end);
    }
}

/* Returns false if the pipe is full. */
static bool feed_piece(input_t *input)
{
    char piece[PIPE_BUF];
    const ssize_t length = evbuffer_copyout(input->unfed, piece, sizeof piece);

    if (length <= 0 || write(input->write_end, piece, length) != length) {
        return false;
    }
    (void) evbuffer_remove_buffer(input->unfed, input->fed, length);
    return true;
}

static void feed(input_t *input)
{
    while (evbuffer_get_length(input->unfed) > 0) {
        if (!feed_piece(input)) {
            (void) event_add(input->writable, NULL);
            return;
        }
    }
    if (input->exhausted) {
        (void) event_del(input->writable);
        (void) close(input->write_end);
        input->write_end = -1;
    } else {
        (void) event_add(input->readable, NULL);
    }
}

static void on_ready(int fd, short what, void *argument)
{
    input_t *input = argument;

    if (0 != (what & EV_READ)) {
        const int length = evbuffer_read(input->unfed, fd, -1);
        input->exhausted = 0 == length || (length < 0 && EAGAIN != errno && EINTR != errno);
    }
    feed(input);
}

static void start_feeding(input_t *input, struct event_base *base)
{
    (void) fcntl(input->write_end, F_SETFL, O_NONBLOCK);
    input->writable =
        reprise_must_have(event_new(base, input->write_end, EV_WRITE, on_ready, input));
    feed(input);
}

void input_relay(input_t *input, struct event_base *base)
{
    if (input->read_end >= 0) {
        input->fed = reprise_must_have(evbuffer_new());
        input->unfed = reprise_must_have(evbuffer_new());
        input->readable =
            reprise_must_have(event_new(base, STDIN_FILENO, EV_READ, on_ready, input));
        start_feeding(input, base);
    }
}

static size_t unread(const input_t *input)
{
    int count = 0;
    (void) ioctl(input->read_end, FIONREAD, &count);
    return count;
}

void input_mark_snapshot(input_t *input)
{
    if (input->read_end >= 0) {
        (void) evbuffer_drain(input->fed, evbuffer_get_length(input->fed) - unread(input));
    }
}

void input_roll_back(input_t *input)
{
    char piece[PIPE_BUF];

    if (input->read_end < 0) {
        return;
    }
    while (unread(input) > 0 && read(input->read_end, piece, sizeof piece) > 0) {
    }
    (void) evbuffer_prepend_buffer(input->unfed, input->fed);
    event_free(input->writable);
    if (input->write_end < 0) {
        /* Linux lets a pipe that has ended gain a new writer. */
        char *path = log_format("/proc/self/fd/%d", input->read_end);
        input->write_end = system_must(open(path, O_WRONLY | O_CLOEXEC), "reopen standard input");
        free(path);
    }
    start_feeding(input, event_get_base(input->readable));
}
