/* How the log's readers and writers fail. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { LOG_OK, LOG_MISSING, LOG_DAMAGED, LOG_TOO_NEW, LOG_UNREADABLE } log_status_t;

typedef struct {
    log_status_t status;
    char text[1024]; /* for the user: the file, the cause and the fix */
} log_error_t;

/* Fills in `error` and returns false. */
bool log_refuse(log_error_t *error, log_status_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for a file that is `what` (such as "fails its checksum"), and for one that errno says
 * cannot be read. */
bool log_refuse_damaged(log_error_t *error, const char *path, const char *what);
bool log_refuse_unreadable(log_error_t *error, const char *path);

/* A run cannot go on without its log, so a failed write ends the process, after telling this. */
extern void (*log_on_write_failure)(const char *text);

_Noreturn void log_write_failed(const char *path, int cause);
_Noreturn void log_stop(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Passes on an allocator's result, or ends the process if it is NULL. */
static inline void *log_must_have(void *memory)
{
    if (NULL == memory) {
        log_stop("out of memory. Raise the memory limit, or use a machine that has more.");
    }
    return memory;
}

/* Like asprintf, but ends the process if memory has run out. */
char *log_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
