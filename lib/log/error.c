#include "lib/log/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void print_failure(const char *text)
{
    (void) fprintf(stderr, "reprise: %s\n", text);
}

void (*log_on_write_failure)(const char *text) = print_failure;

bool log_refuse(log_error_t *error, log_status_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->status = status;
    return false;
}

bool log_refuse_damaged(log_error_t *error, const char *path, const char *what)
{
    return log_refuse(error, LOG_DAMAGED,
                      "the log is damaged: %s %s. Restore it from a copy, or record again.", path,
                      what);
}

bool log_refuse_unreadable(log_error_t *error, const char *path)
{
    return log_refuse(error, ENOENT == errno ? LOG_MISSING : LOG_UNREADABLE, "cannot read %s: %s.",
                      path, strerror(errno));
}

void log_stop(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_on_write_failure(text);
    _exit(1);
}

void log_write_failed(const char *path, int cause)
{
    const bool is_full = ENOSPC == cause || EDQUOT == cause || EFBIG == cause;
    log_stop("cannot write the log %s: %s. %s", path, strerror(cause),
             is_full ? "What was recorded so far is readable. Make room, or choose another disk "
                       "with -d. `record --no-payloads` and `protect --log-limit` need less."
                     : "Choose another directory with -d.");
}

char *log_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return log_must_have(length < 0 ? NULL : text);
}
