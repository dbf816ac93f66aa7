#include "lib/log/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"
#include "lib/base/text.h"
#include "lib/log/file.h"

#define RANK_PREFIX "rank-"

enum { SEGMENT_NAME_LENGTH = 16 };

static const log_name_row_t rows[LOG_NAME_COUNT] = {
    [LOG_NAME_CALLS] = {"calls", .form = LOG_FORM_STREAM, .content = LOG_CALLS},
    [LOG_NAME_CLOCK] = {"clock", .form = LOG_FORM_STREAM, .content = LOG_CLOCK},
    [LOG_NAME_KERNEL] = {"kernel", .form = LOG_FORM_STREAM, .content = LOG_KERNEL},
    [LOG_NAME_MATCHES] = {"matches", .form = LOG_FORM_STREAM, .content = LOG_MATCHES},
    [LOG_NAME_NAMES] = {"names", .form = LOG_FORM_STREAM, .content = LOG_NAMES},
    [LOG_NAME_TIMES] = {"times", .form = LOG_FORM_STREAM, .content = LOG_TIMES},
    [LOG_NAME_ENDS] = {"ends", .mark = LOG_MAGIC_TEXT},
    [LOG_NAME_FAILURES] = {"failures", .mark = "time_us\t"},
    [LOG_NAME_COSTS] = {"costs", .mark = "checkpoint\t"},
    [LOG_NAME_USAGE] = {"usage", .mark = "start_us\t"},
    [LOG_NAME_KEEPER] = {"keeper", .form = LOG_FORM_PROTECTED},
    [LOG_NAME_PID] = {"pid", .form = LOG_FORM_PROTECTED},
    [LOG_NAME_UNDO] = {"undo", .form = LOG_FORM_TREE},
    [LOG_NAME_INFO] = {"info", .mark = LOG_MAGIC_TEXT},
    [LOG_NAME_POSITION] = {"position-", .mark = LOG_MAGIC_TEXT, .is_numbered = true},
    [LOG_NAME_CHECKPOINT] = {"checkpoint-", .mark = LOG_MAGIC_TEXT, .is_numbered = true},
    [LOG_NAME_OLD_DRAFT] = {"draft", .mark = LOG_MAGIC_TEXT},
    [LOG_NAME_SPARE] = {"spare-", .form = LOG_FORM_SCRATCH, .is_numbered = true},
    [LOG_NAME_INPUT] = {"input-", .form = LOG_FORM_SCRATCH, .is_numbered = true},
    [LOG_NAME_SENT] = {"to-", .form = LOG_FORM_STREAM, .content = LOG_SENT, .is_numbered = true},
    [LOG_NAME_REPLAYED] = {"replayed-to-", .form = LOG_FORM_STREAM, .content = LOG_SENT,
                           .is_numbered = true},
};

const log_name_row_t *log_name_row(log_name_t name)
{
    REPRISE_ASSERT(name < LOG_NAME_COUNT && NULL != rows[name].text);
    return &rows[name];
}

log_name_t log_stream_name(log_content_t content)
{
    log_name_t name = 0;
    while (name < LOG_NAME_COUNT &&
           (LOG_FORM_STREAM != rows[name].form || content != rows[name].content)) {
        name++;
    }
    return name;
}

char *log_rank_path(const char *directory, int rank)
{
    return log_format("%s/" RANK_PREFIX "%d", directory, rank);
}

char *log_numbered_path(const char *directory, int rank, log_name_t name, int number)
{
    const log_name_row_t *row = log_name_row(name);
    return row->is_numbered
               ? log_format("%s/" RANK_PREFIX "%d/%s%d", directory, rank, row->text, number)
               : log_format("%s/" RANK_PREFIX "%d/%s", directory, rank, row->text);
}

char *log_segment_path(const char *stream_directory, uint64_t first, const char *suffix)
{
    return log_format("%s/%0*" PRIx64 "%s", stream_directory, SEGMENT_NAME_LENGTH, first, suffix);
}

/* We never write a leading zero, so checkpoint-007 is not one of our names. */
static int number_before(const char *text, const char *suffix)
{
    const size_t digits = strspn(text, "0123456789");
    if (0 == digits || ('0' == text[0] && digits > 1) || 0 != strcmp(text + digits, suffix)) {
        return -1;
    }
    const long number = strtol(text, NULL, 10);
    return number < INT_MAX ? (int) number : -1;
}

int log_rank_of(const char *entry)
{
    return reprise_starts_with(entry, RANK_PREFIX) ? number_before(entry + strlen(RANK_PREFIX), "")
                                                   : -1;
}

int log_number_of(const char *entry, log_name_t name, const char *suffix)
{
    const log_name_row_t *row = log_name_row(name);
    if (!reprise_starts_with(entry, row->text)) {
        return -1;
    }
    const char *rest = entry + strlen(row->text);
    if (row->is_numbered) {
        return number_before(rest, suffix);
    }
    return 0 == strcmp(rest, suffix) ? 0 : -1;
}

bool log_is_segment_name(const char *entry, const char *suffix)
{
    return SEGMENT_NAME_LENGTH == strspn(entry, "0123456789abcdef") &&
           0 == strcmp(entry + SEGMENT_NAME_LENGTH, suffix);
}

static int fill_and_close(int descriptor, log_file_filler_t *fill, const void *context)
{
    FILE *file = fdopen(descriptor, "w");
    if (NULL == file) {
        const int cause = errno;
        (void) close(descriptor);
        return cause;
    }
    const int cause = fill(file, context) ? 0 : errno;
    return 0 != fclose(file) && 0 == cause ? errno : cause;
}

static int open_draft(const char *path)
{
    char *draft = log_format("%s" LOG_DRAFT_SUFFIX, path);
    const int descriptor = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);

    free(draft);
    return descriptor;
}

/* `cause` is why the draft could not be written, or 0. */
static int finish_draft(const char *path, int cause)
{
    char *draft = log_format("%s" LOG_DRAFT_SUFFIX, path);

    if (0 == cause && 0 != rename(draft, path)) {
        cause = errno;
    }
    if (0 != cause) {
        (void) unlink(draft);
    }
    free(draft);
    return cause;
}

int log_replace_file(const char *path, log_file_filler_t *fill, const void *context)
{
    const int descriptor = open_draft(path);
    return descriptor < 0 ? errno : finish_draft(path, fill_and_close(descriptor, fill, context));
}

/* A worker calls this at a checkpoint, when another thread may hold stdio's list of streams. */
static int replace_without_stdio(const char *path, const char *bytes, size_t size, bool syncs)
{
    const int descriptor = open_draft(path);
    int cause = 0;

    if (descriptor < 0) {
        return errno;
    }
    for (size_t done = 0; 0 == cause && done < size;) {
        const ssize_t part = write(descriptor, bytes + done, size - done);
        cause = part < 0 && EINTR != errno ? errno : 0;
        done += part < 0 ? 0 : (size_t) part;
    }
    if (0 == cause && syncs && 0 != fsync(descriptor)) {
        cause = errno;
    }
    return finish_draft(path, 0 != close(descriptor) && 0 == cause ? errno : cause);
}

int log_replace_bytes(const char *path, const void *bytes, size_t size)
{
    return reprise_fits_file_limit(size) ? replace_without_stdio(path, bytes, size, false) : EFBIG;
}

int log_replace_synced(const char *path, const void *bytes, size_t size)
{
    const int cause = replace_without_stdio(path, bytes, size, true);
    return 0 != cause || log_sync_name(path) ? cause : errno;
}

char *log_spare_path(const char *rank_directory, uint64_t number)
{
    return log_format("%s/%s%" PRIu64, rank_directory, log_name_row(LOG_NAME_SPARE)->text, number);
}
