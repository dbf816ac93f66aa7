#include "lib/supervisor/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/supervisor/system.h"
#include "lib/supervisor/tally.h"

/* One read empties a pipe, so it never splits what a single short write put there. */
enum { PIPE_SIZE = 64 * 1024, TAG_SIZE = 384 };

/* An aside is a line that Open MPI or we wrote. A replay does not repeat those, so they must stay
 * out of the tally. */
typedef enum { TEXT_PROGRAM, TEXT_ASIDE, TEXT_MUTED_ASIDE } text_t;

typedef struct {
    int fd;
    int pipe[2]; /* -1 if the stream is closed, or shares the other's */
    bool has_asides;
    text_t text;
    tally_t tally;
} stream_t;

static stream_t streams[] = {{.fd = STDOUT_FILENO, .pipe = {-1, -1}},
                             {.fd = STDERR_FILENO, .pipe = {-1, -1}, .has_asides = true}};
static stream_t *const out = &streams[0];
static stream_t *const err = &streams[1];
static bool merged;
static const char *host_name;

enum { TAG_OURS, TAG_OPAL, TAG_BACKTRACE, TAG_BTL, TAG_COUNT };
static char tags[TAG_COUNT][TAG_SIZE] = {"reprise: rank "};

static void open_pipe(stream_t *stream)
{
    system_must(pipe2(stream->pipe, O_CLOEXEC), "make a pipe");
    (void) fcntl(stream->pipe[0], F_SETPIPE_SZ, PIPE_SIZE);
    (void) fcntl(stream->pipe[0], F_SETFL, O_NONBLOCK);
}

void output_prepare(void)
{
    struct stat first;
    struct stat second;
    const bool has_out = 0 == fstat(out->fd, &first);
    const bool has_err = 0 == fstat(err->fd, &second);

    /* Two pipes would lose the order between streams that end in one place. */
    merged = has_out && has_err && system_is_same_file(&first, &second);
    if (has_err) {
        open_pipe(err);
    }
    if (has_out && !merged) {
        open_pipe(out);
    }
    /* Launchers give a terminal so that lines appear at once. */
    if (isatty(out->fd) && 0 == __fbufsize(stdout)) {
        (void) setvbuf(stdout, NULL, _IOLBF, 0);
    }
    (void) fflush(NULL);
}

void output_redirect(void)
{
    if (err->pipe[1] >= 0) {
        (void) dup2(err->pipe[1], err->fd);
    }
    if (merged || out->pipe[1] >= 0) {
        (void) dup2(merged ? err->pipe[1] : out->pipe[1], out->fd);
    }
}

static void show(const stream_t *stream, const char *bytes, size_t length)
{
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

static size_t pass_aside(stream_t *stream, const char *bytes, size_t length)
{
    const char *newline = memchr(bytes, '\n', length);
    length = NULL == newline ? length : (size_t) (newline + 1 - bytes);

    if (TEXT_ASIDE == stream->text) {
        show(stream, bytes, length);
    }
    if (NULL != newline) {
        stream->text = TEXT_PROGRAM;
    }
    return length;
}

/* btl/tcp complains of every write to a peer that has died, which is no error here. */
static bool tells_of_dead_peer(const char *aside, size_t length)
{
    static const char source[] = "/btl_tcp";
    const char *newline = memchr(aside, '\n', length);
    length = NULL == newline ? length : (size_t) (newline - aside);
    return NULL != memmem(aside, length, source, strlen(source)) &&
           NULL == memmem(aside, length, "_connect]", strlen("_connect]"));
}

static size_t pass_program_text(stream_t *stream, const char *bytes, size_t length)
{
    size_t own = length;
    for (int tag = 0; stream->has_asides && tag < TAG_COUNT; tag++) {
        const char *aside = memmem(bytes, own, tags[tag], strlen(tags[tag]));
        if (NULL != aside) {
            own = aside - bytes;
            stream->text = TAG_BTL == tag && tells_of_dead_peer(aside, length - own)
                               ? TEXT_MUTED_ASIDE
                               : TEXT_ASIDE;
        }
    }
    const size_t repeated = tally_count_repeated(&stream->tally, bytes, own);
    show(stream, bytes + repeated, own - repeated);
    return own;
}

static void pump(stream_t *stream)
{
    static char bytes[PIPE_SIZE];
    const ssize_t length = read(stream->pipe[0], bytes, sizeof bytes);

    for (ssize_t done = 0; done < length;) {
        done += TEXT_PROGRAM == stream->text
                    ? pass_program_text(stream, bytes + done, length - done)
                    : pass_aside(stream, bytes + done, length - done);
    }
}

static void on_readable(int fd, short what, void *stream)
{
    (void) fd, (void) what;
    pump(stream);
}

static void tag_process(int tag, pid_t process)
{
    (void) snprintf(tags[tag], TAG_SIZE, "[%s:%05d]", host_name, process);
}

void output_note_worker(pid_t worker)
{
    tag_process(TAG_BACKTRACE, worker);
}

void output_relay(struct event_base *base, const char *host, const char *process_name)
{
    host_name = host;
    tag_process(TAG_OPAL, getpid());
    tag_process(TAG_BACKTRACE, getpid());
    (void) snprintf(tags[TAG_BTL], TAG_SIZE, "[%s]%s", host, process_name);
    for (stream_t *stream = out; stream <= err; stream++) {
        if (stream->pipe[0] >= 0) {
            (void) system_watch(base, stream->pipe[0], on_readable, stream);
        }
    }
}

void output_drain(void)
{
    pump(out);
    pump(err);
}

void output_mark_snapshot(void)
{
    output_drain();
    for (stream_t *stream = out; stream <= err; stream++) {
        stream->tally.snapshot = stream->tally.worker;
    }
}

void output_roll_back(bool has_crashed)
{
    output_drain();
    err->tally.may_end_in_crash |= has_crashed;
    for (stream_t *stream = out; stream <= err; stream++) {
        stream->tally.worker = stream->tally.snapshot;
        stream->text = TEXT_PROGRAM;
    }
}
