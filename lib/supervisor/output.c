#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/supervisor/dedup.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

/* One read empties a pipe of this size, so it never splits what a single short write put there. */
enum { PIPE_SIZE = 64 * 1024, TAG_SIZE = 384 };

/* A diagnostic is a line that Open MPI or Reprise wrote, and is known by the tag that it starts
 * with. A replay does not repeat those, so de-duplication must not count them. */
typedef enum { TEXT_PROGRAM, TEXT_DIAGNOSTIC } text_t;
enum { TAG_OURS, TAG_OPAL, TAG_BACKTRACE, TAG_BTL, TAG_COUNT };

typedef struct {
    int fd;
    int pipe[2];            /* They are -1 if the stream is closed, or shares the other's pipe. */
    char (*tags)[TAG_SIZE]; /* It is NULL for a stream that has no diagnostics. */
    text_t text;
    dedup_t dedup;
    size_t length; /* Of `batch`, which saves a write for each line. */
    char batch[PIPE_SIZE];
} stream_t;

enum { OUT, ERR, STREAM_COUNT };

struct output {
    stream_t streams[STREAM_COUNT];
    bool merged;
    const char *host;
    char tags[TAG_COUNT][TAG_SIZE];
    uint64_t started_at;      /* When the worker set out from its snapshot. */
    uint64_t repeating_until; /* A snapshot after this time ends the wait for repeated lines. */
};

static void show(void *context, const char *bytes, size_t length);

static void open_pipe(stream_t *stream)
{
    system_must(pipe2(stream->pipe, O_CLOEXEC), "make a pipe");
    (void) fcntl(stream->pipe[0], F_SETPIPE_SZ, PIPE_SIZE);
    (void) fcntl(stream->pipe[0], F_SETFL, O_NONBLOCK);
}

output_t *output_prepare(void)
{
    output_t *output = reprise_must_have(calloc(1, sizeof *output));
    stream_t *out = &output->streams[OUT];
    stream_t *err = &output->streams[ERR];
    struct stat first;
    struct stat second;

    output->started_at = process_now();
    *out = (stream_t){.fd = STDOUT_FILENO, .pipe = {-1, -1}};
    *err = (stream_t){.fd = STDERR_FILENO, .pipe = {-1, -1}, .tags = output->tags};
    out->dedup = (dedup_t){.show = show, .context = out};
    err->dedup = (dedup_t){.show = show, .context = err};
    const bool has_out = 0 == fstat(out->fd, &first);
    const bool has_err = 0 == fstat(err->fd, &second);

    /* Two pipes would lose the order between streams that end in one place. */
    output->merged =
        has_out && has_err && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
    if (has_err) {
        open_pipe(err);
    }
    if (has_out && !output->merged) {
        open_pipe(out);
    }
    /* Launchers give a terminal so that lines appear at once. */
    if (isatty(out->fd) && 0 == __fbufsize(stdout)) {
        (void) setvbuf(stdout, NULL, _IOLBF, 0);
    }
    return output;
}

void output_redirect(const output_t *output)
{
    const stream_t *out = &output->streams[OUT];
    const stream_t *err = &output->streams[ERR];

    if (err->pipe[1] >= 0) {
        (void) dup2(err->pipe[1], err->fd);
    }
    if (output->merged || out->pipe[1] >= 0) {
        (void) dup2(output->merged ? err->pipe[1] : out->pipe[1], out->fd);
    }
    for (int end = 0; end < 2; end++) {
        (void) close(out->pipe[end]);
        (void) close(err->pipe[end]);
    }
}

static void flush(stream_t *stream)
{
    const char *bytes = stream->batch;
    size_t length = stream->length;

    stream->length = 0;
    while (length > 0) {
        const ssize_t written = write(stream->fd, bytes, length);
        if (written >= 0) {
            bytes += written;
            length -= written;
        } else if (EAGAIN == errno) {
            (void) poll(&(struct pollfd){.fd = stream->fd, .events = POLLOUT}, 1, -1);
        } else if (EINTR != errno) {
            return;
        }
    }
}

static void show(void *context, const char *bytes, size_t length)
{
    stream_t *stream = context;

    _Static_assert(sizeof stream->batch >= DEDUP_LONGEST_LINE, "any line fits");
    if (stream->length + length > sizeof stream->batch) {
        flush(stream);
    }
    memcpy(stream->batch + stream->length, bytes, length);
    stream->length += length;
}

static size_t pass_diagnostic(stream_t *stream, const char *bytes, size_t length)
{
    const char *newline = memchr(bytes, '\n', length);
    length = NULL == newline ? length : (size_t) (newline + 1 - bytes);

    show(stream, bytes, length);
    if (NULL != newline) {
        stream->text = TEXT_PROGRAM;
    }
    return length;
}

static size_t pass_program_text(stream_t *stream, const char *bytes, size_t length)
{
    size_t own = length;
    for (int tag = 0; NULL != stream->tags && tag < TAG_COUNT; tag++) {
        const char *diagnostic = memmem(bytes, own, stream->tags[tag], strlen(stream->tags[tag]));
        if (NULL != diagnostic) {
            own = diagnostic - bytes;
            stream->text = TEXT_DIAGNOSTIC;
        }
    }
    dedup_write(&stream->dedup, bytes, own);
    return own;
}

static void relay_once(stream_t *stream)
{
    char bytes[PIPE_SIZE];
    const ssize_t length = read(stream->pipe[0], bytes, sizeof bytes);

    for (ssize_t done = 0; done < length;) {
        done += TEXT_PROGRAM == stream->text
                    ? pass_program_text(stream, bytes + done, length - done)
                    : pass_diagnostic(stream, bytes + done, length - done);
    }
    flush(stream);
}

static void on_readable(int fd, short what, void *stream)
{
    (void) fd, (void) what;
    relay_once(stream);
}

static void tag_process(output_t *output, int tag, pid_t process)
{
    (void) snprintf(output->tags[tag], TAG_SIZE, "[%s:%05d]", output->host, process);
}

void output_note_worker(output_t *output, pid_t worker)
{
    tag_process(output, TAG_BACKTRACE, worker);
}

void output_relay(output_t *output, struct event_base *base, const keeper_settings_t *settings)
{
    output->host = settings->host;
    (void) snprintf(output->tags[TAG_OURS], TAG_SIZE, "reprise: rank ");
    tag_process(output, TAG_OPAL, getpid());
    tag_process(output, TAG_BACKTRACE, getpid());
    (void) snprintf(output->tags[TAG_BTL], TAG_SIZE, "[%s]%s", settings->host,
                    settings->process_name);
    for (stream_t *stream = output->streams; stream < output->streams + STREAM_COUNT; stream++) {
        if (stream->pipe[0] >= 0) {
            (void) system_watch(base, stream->pipe[0], on_readable, stream);
        }
    }
}

/* The program may have enlarged a pipe. A child of its may still write there, so this takes only
 * what is there now. */
void output_drain(output_t *output)
{
    for (stream_t *stream = output->streams; stream < output->streams + STREAM_COUNT; stream++) {
        int waiting = 0;
        (void) ioctl(stream->pipe[0], FIONREAD, &waiting);
        for (; waiting > 0; waiting -= PIPE_SIZE) {
            relay_once(stream);
        }
    }
}

static void expect_no_repeats(output_t *output)
{
    for (stream_t *stream = output->streams; stream < output->streams + STREAM_COUNT; stream++) {
        dedup_forget(&stream->dedup);
        flush(stream);
    }
}

void output_finish(output_t *output)
{
    output_drain(output);
    expect_no_repeats(output);
}

void output_mark_snapshot(output_t *output)
{
    output_drain(output);
    output->started_at = process_now();
    if (output->started_at > output->repeating_until) {
        expect_no_repeats(output);
    }
    for (stream_t *stream = output->streams; stream < output->streams + STREAM_COUNT; stream++) {
        dedup_mark_snapshot(&stream->dedup);
    }
}

/* A checkpoint may come before the new history is as far as the old one was. So repeats are
 * expected across checkpoints, for ten times what the old history took and a minute more. */
void output_roll_back(output_t *output)
{
    enum { SLOWDOWN = 10, MARGIN_US = 60000000 };
    const uint64_t now = process_now();

    output_drain(output);
    output->repeating_until = reprise_max(output->repeating_until,
                                          now + SLOWDOWN * (now - output->started_at) + MARGIN_US);
    output->started_at = now;
    for (stream_t *stream = output->streams; stream < output->streams + STREAM_COUNT; stream++) {
        dedup_roll_back(&stream->dedup);
        stream->text = TEXT_PROGRAM;
    }
}
